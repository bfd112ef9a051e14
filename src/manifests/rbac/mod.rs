//! What RBAC objects mean.

pub mod aggregate;
mod grantee;
mod rights;

use std::collections::HashMap;

use k8s_openapi::api::rbac::v1::Subject;
use serde_json::{Value, json};

pub use self::{
    grantee::Grantee,
    rights::{READS, Right, Rights, Target, WRITES},
};
use super::{document::Document, hooks};

pub const GROUP: &str = "rbac.authorization.k8s.io";

/// The API server keeps this ConfigMap in `kube-system`, for the servers behind APIServices.
pub const AUTHENTICATION_MAP: &str = "extension-apiserver-authentication";

pub fn is_cluster_role(document: &Document) -> bool {
    document.is(GROUP, "ClusterRole")
}

pub fn is_role(document: &Document) -> bool {
    document.is(GROUP, "Role") || is_cluster_role(document)
}

pub fn is_binding(document: &Document) -> bool {
    document.is(GROUP, "ClusterRoleBinding") || document.is(GROUP, "RoleBinding")
}

/// Whether this is a binding that takes a cluster-scoped object to install.
pub fn needs_conversion(binding: &Document, roles: &RoleIndex) -> bool {
    is_binding(binding)
        && binding.text(&["roleRef", "kind"]) == Some("ClusterRole")
        && (binding.kind() == "ClusterRoleBinding" || roles.of(binding).is_some())
}

/// The subjects of a binding.
pub fn bound(binding: &Document) -> anyhow::Result<Vec<Grantee>> {
    let subjects: Vec<Subject> = binding.parse(&["subjects"])?;
    Ok((subjects.iter().filter_map(|one| Grantee::of(one, binding))).collect())
}

pub fn object(kind: &str, metadata: Value) -> Document {
    Document::new("rbac.authorization.k8s.io/v1", kind, metadata)
}

pub fn role_ref(kind: &str, name: &str) -> Value {
    json!({"apiGroup": GROUP, "kind": kind, "name": name})
}

/// The roles among some documents. A large set has thousands, and as many bindings.
pub struct RoleIndex<'a> {
    documents: &'a [Document],
    /// By kind, namespace and name.
    index: HashMap<(String, String, String), Vec<&'a Document>>,
}

impl<'a> RoleIndex<'a> {
    pub fn new(documents: &'a [Document]) -> Self {
        let mut index: HashMap<_, Vec<_>> = HashMap::new();
        for role in documents.iter().filter(|one| is_role(one)) {
            let key = Self::key(role.kind(), role.name(), role);
            index.entry(key).or_default().push(role);
        }
        Self { documents, index }
    }

    fn key(kind: &str, name: &str, beside: &Document) -> (String, String, String) {
        let namespace = beside.namespace().filter(|_| kind == "Role");
        (
            kind.into(),
            namespace.unwrap_or_default().into(),
            name.into(),
        )
    }

    /// All the roles of the name that a binding refers to.
    pub fn namesakes(&self, binding: &Document) -> &[&'a Document] {
        let [kind, name] = reference(binding);
        let found = self.index.get(&Self::key(kind, name, binding));
        found.map_or(&[], Vec::as_slice)
    }

    /// Of two with one name the later stays in a cluster, but a hook has its own while it runs.
    pub fn of(&self, binding: &Document) -> Option<&'a Document> {
        let namesakes = self.namesakes(binding);
        let is_alike = |role: &&&Document| hooks::is_hook(role) == hooks::is_hook(binding);
        (namesakes.iter().rfind(is_alike).or(namesakes.last())).copied()
    }

    /// What a binding's role allows.
    pub fn rights_of(&self, binding: &Document) -> anyhow::Result<Rights> {
        match self.of(binding) {
            Some(role) => Ok(Rights::of(&aggregate::rules(role, self.documents)?)),
            None => Ok(rights_of_absent_role(binding)),
        }
    }
}

/// The kind and name of a binding's role.
pub fn reference(binding: &Document) -> [&str; 2] {
    ["kind", "name"].map(|key| binding.text(&["roleRef", key]).unwrap_or_default())
}

/// What a role outside the input holds, as far as we can know.
pub fn rights_of_absent_role(binding: &Document) -> Rights {
    let create = |resource| Right::new("create", Target::parse(resource));
    let is_in_kube_system = binding.namespace() == Some("kube-system");
    Rights::from_iter(match reference(binding) {
        ["ClusterRole", "cluster-admin"] => vec![Right::new("*", Target::resource("*", "*"))],
        ["ClusterRole", "system:auth-delegator"] => vec![
            create("tokenreviews.authentication.k8s.io"),
            create("subjectaccessreviews.authorization.k8s.io"),
        ],
        ["Role", "extension-apiserver-authentication-reader"] if is_in_kube_system => {
            let read = |verb| Right::new(verb, Target::parse("configmaps"));
            Vec::from(READS.map(|verb| read(verb).named(vec![AUTHENTICATION_MAP.into()])))
        }
        [kind, name] => {
            let (kind, name) = (kind.into(), name.into());
            vec![Right::new("*", Target::AbsentRole { kind, name })]
        }
    })
}

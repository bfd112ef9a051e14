//! Turns ClusterRoles and their bindings into Roles and RoleBindings.

mod aggregate;
mod convert;
mod grantee;
mod reach;
mod rules;
mod ungrantable;

use k8s_openapi::api::rbac::v1::Subject;
use serde_json::{Value, json};

pub use self::{convert::convert, grantee::Grantee, reach::Reach};
use super::document::Document;

const GROUP: &str = "rbac.authorization.k8s.io";

pub fn is_cluster_role(document: &Document) -> bool {
    document.is(GROUP, "ClusterRole")
}

pub fn is_binding(document: &Document) -> bool {
    document.is(GROUP, "ClusterRoleBinding") || document.is(GROUP, "RoleBinding")
}

/// Whether this is a binding that takes a cluster-scoped object to install.
pub fn needs_conversion(binding: &Document, documents: &[Document]) -> bool {
    bound_cluster_role(binding).is_some_and(|name| {
        binding.kind() == "ClusterRoleBinding" || find_cluster_role(documents, name).is_some()
    })
}

pub fn subjects(binding: &Document) -> anyhow::Result<Vec<Subject>> {
    binding.parse(&["subjects"])
}

pub fn object(kind: &str, metadata: Value) -> Document {
    Document::new("rbac.authorization.k8s.io/v1", kind, metadata)
}

pub fn role_ref(kind: &str, name: &str) -> Value {
    json!({"apiGroup": GROUP, "kind": kind, "name": name})
}

fn bound_cluster_role(binding: &Document) -> Option<&str> {
    let name = binding.text(&["roleRef", "name"])?;
    (is_binding(binding) && binding.text(&["roleRef", "kind"]) == Some("ClusterRole"))
        .then_some(name)
}

/// Of two with one name, the later is the one that stays in a cluster.
fn find_cluster_role<'a>(documents: &'a [Document], name: &str) -> Option<&'a Document> {
    (documents.iter()).rfind(|role| is_cluster_role(role) && role.name() == name)
}

//! Makes Roles and RoleBindings under names that are free.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::manifests::{
    document::{Document, Mapping},
    hooks,
    rbac::{self, GROUP, Grantee, Rights, Target, object, role_ref},
};

/// Kind, namespace and name.
type NameKey = (String, String, String);

fn name_key(kind: &str, namespace: Option<&str>, name: &str) -> NameKey {
    (
        kind.into(),
        namespace.unwrap_or_default().into(),
        name.into(),
    )
}

/// A binding of the input, for some of its subjects.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    /// None if the input lacks it.
    pub role: Option<&'a Document>,
    pub binding: &'a Document,
    pub grantees: &'a [Grantee],
    /// For the names of what is made.
    pub suffix: &'a str,
}

pub struct Maker {
    taken: BTreeSet<NameKey>,
    /// The roles made so far under each wanted name: their rules and timing, and the name that each got.
    roles: BTreeMap<NameKey, Vec<(Value, String)>>,
    pub made: Vec<Document>,
}

impl Maker {
    pub fn new(input: &[Document]) -> Self {
        Self {
            taken: (input.iter().filter(|document| document.group() == GROUP))
                .map(|known| name_key(known.kind(), known.namespace(), known.name()))
                .collect(),
            roles: BTreeMap::new(),
            made: Vec::new(),
        }
    }

    /// Frees the name of an object that leaves the output.
    pub fn release(&mut self, gone: &Document) {
        (self.taken).remove(&name_key(gone.kind(), gone.namespace(), gone.name()));
    }

    /// A role, unless it was made before, and then its binding. Someone who is not an
    /// administrator may only bind a role that exists.
    pub fn grant(&mut self, grant: Grant, namespace: &str, rights: &Rights) {
        let [kind, name] = rbac::reference(grant.binding);
        let is_absent = |target: &Target| matches!(target, Target::AbsentRole { .. });
        let mut wanted = suffixed(grant.binding, grant.suffix);
        let role_ref = match grant.role {
            Some(role) => role_ref("Role", &self.role(role, namespace, grant.suffix, rights)),
            None if kind == "Role" || rights.iter().any(|it| is_absent(&it.target)) => {
                role_ref(kind, name)
            }
            // This is for `cluster-admin`. A binding of the vendor's name may exist with that
            // role, and no update can change its roleRef.
            None => {
                wanted += "-nsmux";
                role_ref(
                    "Role",
                    &self.role(grant.binding, namespace, grant.suffix, rights),
                )
            }
        };
        let subjects: Vec<_> = grant.grantees.iter().map(Grantee::subject).collect();
        let binding = self.derive(grant.binding, "RoleBinding", namespace, &wanted);
        let binding = binding.with("roleRef", role_ref);
        self.made.push(binding.with("subjects", json!(subjects)));
    }

    /// Returns its name. A hook's role is deleted again, so it shares none with a lasting one.
    fn role(
        &mut self,
        original: &Document,
        namespace: &str,
        suffix: &str,
        rights: &Rights,
    ) -> String {
        let wanted = suffixed(original, suffix);
        let key = name_key("Role", Some(namespace), &wanted);
        let rules = json!(rights.rules());
        let contents = json!([rules, hooks::alongside(original)]);
        let mut namesakes = self.roles.get(&key).into_iter().flatten();
        if let Some((_, name)) = namesakes.find(|(known, _)| *known == contents) {
            return name.clone();
        }
        let role = self.derive(original, "Role", namespace, &wanted);
        let name = role.name().to_owned();
        (self.roles.entry(key).or_default()).push((contents, name.clone()));
        self.made.push(role.with("rules", rules));
        name
    }

    /// A new object with the labels and annotations of another, and a name that is free. Charts
    /// often have a Role and a ClusterRole of one name.
    fn derive(
        &mut self,
        original: &Document,
        kind: &str,
        namespace: &str,
        wanted: &str,
    ) -> Document {
        let mut name = wanted.to_owned();
        while !self.taken.insert(name_key(kind, Some(namespace), &name)) {
            name.push_str("-nsmux");
        }
        let mut metadata = Mapping::new();
        metadata.insert("name".into(), name.into());
        metadata.insert("namespace".into(), namespace.into());
        for key in ["labels", "annotations"] {
            let Some(Value::Object(entries)) = original.get(&["metadata", key]) else {
                continue;
            };
            let mut entries = entries.clone();
            entries.retain(|key, _| !describes_the_original(key));
            if !entries.is_empty() {
                metadata.insert(key.into(), entries.into());
            }
        }
        object(kind, metadata.into())
    }
}

fn suffixed(original: &Document, suffix: &str) -> String {
    let name = original.name();
    format!("{}{suffix}", name.strip_suffix(suffix).unwrap_or(name))
}

fn describes_the_original(key: &str) -> bool {
    key.starts_with("rbac.authorization.k8s.io/")
        || key.starts_with("rbac.authorization.kubernetes.io/")
        || key == "kubernetes.io/bootstrapping"
        || key == "kubectl.kubernetes.io/last-applied-configuration"
}

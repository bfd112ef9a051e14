//! Makes Roles and RoleBindings under names that are free.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::{Value, json};

use super::{GROUP, Grantee, object, role_ref};
use crate::manifests::document::{Document, Mapping};

/// Kind, namespace and name.
type NameKey = (String, String, String);

fn name_key(kind: &str, namespace: Option<&str>, name: &str) -> NameKey {
    (
        kind.into(),
        namespace.unwrap_or_default().into(),
        name.into(),
    )
}

/// A ClusterRole of the input, and a binding of it to some grantees.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    pub role: &'a Document,
    pub binding: &'a Document,
    pub grantees: &'a [Grantee],
}

pub struct Maker {
    taken: BTreeSet<NameKey>,
    /// The roles made so far under each wanted name, with the name that each got.
    roles: BTreeMap<NameKey, Vec<(Vec<PolicyRule>, String)>>,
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
    pub fn grant(&mut self, grant: Grant, namespace: &str, suffix: &str, rules: &[PolicyRule]) {
        let wanted = format!("{}{suffix}", grant.role.name());
        let key = name_key("Role", Some(namespace), &wanted);
        let mut namesakes = self.roles.get(&key).into_iter().flatten();
        let name = match namesakes.find(|(known, _)| known == rules) {
            Some((_, name)) => name.clone(),
            None => {
                let role = self.derive(grant.role, "Role", namespace, &wanted);
                let name = role.name().to_owned();
                let namesakes = self.roles.entry(key).or_default();
                namesakes.push((rules.to_vec(), name.clone()));
                self.made.push(role.with("rules", json!(rules)));
                name
            }
        };
        let target = role_ref("Role", &name);
        self.bind(grant.binding, namespace, suffix, target, grant.grantees);
    }

    pub fn bind(
        &mut self,
        original: &Document,
        namespace: &str,
        suffix: &str,
        role_ref: Value,
        grantees: &[Grantee],
    ) {
        let subjects: Vec<_> = grantees.iter().map(Grantee::subject).collect();
        let wanted = format!("{}{suffix}", original.name());
        let binding = self.derive(original, "RoleBinding", namespace, &wanted);
        let binding = binding.with("roleRef", role_ref);
        self.made.push(binding.with("subjects", json!(subjects)));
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

fn describes_the_original(key: &str) -> bool {
    key.starts_with("rbac.authorization.k8s.io/")
        || key.starts_with("rbac.authorization.kubernetes.io/")
        || key == "kubernetes.io/bootstrapping"
        || key == "kubectl.kubernetes.io/last-applied-configuration"
}

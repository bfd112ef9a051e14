//! Replaces each binding of a ClusterRole to a grantee, in its place among the documents.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};
use serde_json::{Value, json};

use super::{
    GROUP, Grantee, Reach, aggregate, bound_cluster_role, find_cluster_role, is_cluster_role,
    needs_conversion, object, role_ref,
    rules::{Sorter, lease_rules},
    subjects,
};
use crate::{
    manifests::{
        Notes,
        document::{Document, Mapping},
    },
    merge::Namespace,
};

/// Built-in ClusterRoles that grant nothing through a RoleBinding.
const CLUSTER_SCOPED_ROLES: [&str; 4] = [
    "system:auth-delegator",
    "system:discovery",
    "system:monitoring",
    "system:service-account-issuer-discovery",
];

pub struct Converted {
    pub documents: Vec<Document>,
    /// ClusterRoles and bindings with just the rules that no Role can grant.
    pub remainder: Vec<Document>,
    /// The Roles and RoleBindings among `documents` that the conversion made.
    pub made: Vec<Document>,
}

pub fn convert(
    input: Vec<Document>,
    grantees: &[Grantee],
    reach: &Reach,
    notes: &mut Notes,
) -> anyhow::Result<Converted> {
    let mut converter = Converter {
        input: &input,
        reach,
        notes,
        names: (input.iter().filter(|document| document.group() == GROUP))
            .map(|known| name_key(known.kind(), known.namespace(), known.name()))
            .collect(),
        roles: BTreeMap::new(),
        replaced: BTreeSet::new(),
        made: Vec::new(),
        remainder: Vec::new(),
    };
    let mut documents = Vec::new();
    for document in &input {
        let already_made = converter.made.len();
        documents.extend(converter.document(document, grantees)?);
        documents.extend(converter.made.iter().skip(already_made).cloned());
    }
    let obsolete = &converter.replaced - &still_needed(&documents, &converter.replaced)?;
    documents.retain(|role| !(is_cluster_role(role) && obsolete.contains(role.name())));
    Ok(Converted {
        documents,
        remainder: converter.remainder,
        made: converter.made,
    })
}

/// The ClusterRoles that something other than a converted binding depends on.
fn still_needed(
    documents: &[Document],
    replaced: &BTreeSet<String>,
) -> anyhow::Result<BTreeSet<String>> {
    let bound: BTreeSet<&str> = documents.iter().filter_map(bound_cluster_role).collect();
    let mut needed = BTreeSet::new();
    for role in documents.iter().filter(|role| is_cluster_role(role)) {
        if !replaced.contains(role.name())
            || bound.contains(role.name())
            || aggregate::extends_built_in_role(role)
        {
            let parts = aggregate::parts(role, documents)?;
            needed.extend(parts.iter().map(|part| part.name().to_owned()));
        }
    }
    Ok(needed)
}

/// Kind, namespace and name.
type NameKey = (String, String, String);

fn name_key(kind: &str, namespace: Option<&str>, name: &str) -> NameKey {
    (
        kind.into(),
        namespace.unwrap_or_default().into(),
        name.into(),
    )
}

struct Converter<'a> {
    input: &'a [Document],
    reach: &'a Reach<'a>,
    notes: &'a mut Notes,
    names: BTreeSet<NameKey>,
    /// The roles made so far under each wanted name, with the name that each got.
    roles: BTreeMap<NameKey, Vec<(Vec<PolicyRule>, String)>>,
    /// The ClusterRoles whose rules went into Roles.
    replaced: BTreeSet<String>,
    made: Vec<Document>,
    remainder: Vec<Document>,
}

/// A ClusterRole of the input, and a binding of it to some grantees.
#[derive(Clone, Copy)]
struct Grant<'a> {
    role: &'a Document,
    binding: &'a Document,
    grantees: &'a [Grantee],
}

impl Converter<'_> {
    /// Returns what is left of the document.
    fn document(
        &mut self,
        document: &Document,
        grantees: &[Grantee],
    ) -> anyhow::Result<Option<Document>> {
        let role = bound_cluster_role(document).filter(|role| {
            needs_conversion(document, self.input) && !CLUSTER_SCOPED_ROLES.contains(role)
        });
        let Some(role) = role else {
            return Ok(Some(document.clone()));
        };
        let (mut ours, mut others) = (Vec::new(), Vec::<Subject>::new());
        for subject in subjects(document)? {
            match Grantee::of(&subject, document).filter(|one| grantees.contains(one)) {
                Some(grantee) => ours.push(grantee),
                None => others.push(subject),
            }
        }
        if ours.is_empty() {
            return Ok(Some(document.clone()));
        }
        if others.is_empty() {
            let key = name_key(document.kind(), document.namespace(), document.name());
            self.names.remove(&key);
        }
        match find_cluster_role(self.input, role) {
            Some(role) => self.copy_rules(Grant {
                role,
                binding: document,
                grantees: &ours,
            })?,
            None => self.bind_existing_role(role, document, &ours),
        }
        Ok((!others.is_empty()).then(|| document.clone().with("subjects", json!(others))))
    }

    fn copy_rules(&mut self, grant: Grant) -> anyhow::Result<()> {
        let rules = self.rules_of(grant.role)?;
        let in_one_namespace = grant.binding.kind() == "RoleBinding";
        let only_in = grant.binding.namespace().filter(|_| in_one_namespace);
        let sorter = Sorter {
            role: grant.role.name(),
            reach: self.reach,
            only_in: only_in.map(Namespace::new),
            notes: self.notes,
        };
        let sorted = sorter.sort(&rules);
        for (namespace, rules) in &sorted.granted {
            let made = self.grant(grant, Some(namespace.as_str()), "", rules);
            self.made.extend(made);
        }
        if in_one_namespace {
            // A RoleBinding never granted the cluster-scoped rules, so nothing is lost.
            return Ok(());
        }
        self.keep_leases(grant, &rules, &sorted.granted);
        let remainder = (sorted.ungrantable).report(grant.role.name(), self.reach, self.notes);
        if !remainder.is_empty() {
            let made = self.grant(grant, None, "-cluster-scoped", &remainder);
            self.remainder.extend(made);
        }
        Ok(())
    }

    fn rules_of(&mut self, role: &Document) -> anyhow::Result<Vec<PolicyRule>> {
        let mut rules = Vec::new();
        for part in aggregate::parts(role, self.input)? {
            self.replaced.insert(part.name().to_owned());
            for rule in part.parse::<Vec<PolicyRule>>(&["rules"])? {
                if rule.verbs.is_empty() {
                    return Err(part.error("a rule has no verbs"));
                }
                if rule.non_resource_urls.is_none()
                    && (rule.api_groups.is_none() || rule.resources.is_none())
                {
                    return Err(part.error("a rule needs apiGroups and resources"));
                }
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
        }
        if role.get(&["aggregationRule"]).is_some() {
            self.notes.insert(format!(
                "{role} is aggregated; its Roles get only the rules that are in the input"
            ));
        }
        Ok(rules)
    }

    fn keep_leases(
        &mut self,
        grant: Grant,
        rules: &[PolicyRule],
        granted: &BTreeMap<Namespace, Vec<PolicyRule>>,
    ) {
        let leases = lease_rules(rules);
        let homes: BTreeSet<&str> = grant.grantees.iter().filter_map(Grantee::home).collect();
        for home in homes {
            let there = granted.get(&Namespace::new(home));
            if leases.is_empty() || there.is_some_and(|there| lease_rules(there) == leases) {
                continue;
            }
            let mut residents = grant.grantees.to_vec();
            residents.retain(|grantee| grantee.home() == Some(home));
            let grant = Grant {
                grantees: &residents,
                ..grant
            };
            let made = self.grant(grant, Some(home), "-leases", &leases);
            self.made.extend(made);
        }
    }

    /// A RoleBinding may refer to a ClusterRole, such as `view`, that the cluster already has.
    fn bind_existing_role(&mut self, role: &str, binding: &Document, grantees: &[Grantee]) {
        self.notes.insert(format!(
            "ClusterRole {role} is not in the input, so RoleBindings refer to it as it is: its \
             cluster-scoped rules are lost, and neither per-kind sets nor Lease rules are applied"
        ));
        for namespace in &self.reach.common {
            let target = role_ref("ClusterRole", role);
            let made = self.binding(binding, Some(namespace.as_str()), "", target, grantees);
            self.made.push(made);
        }
    }

    /// A role, unless it was made before, and then its binding. Someone who is not an
    /// administrator may only bind a role that exists.
    fn grant(
        &mut self,
        grant: Grant,
        namespace: Option<&str>,
        suffix: &str,
        rules: &[PolicyRule],
    ) -> Vec<Document> {
        let kind = namespace.map_or("ClusterRole", |_| "Role");
        let wanted = format!("{}{suffix}", grant.role.name());
        let key = name_key(kind, namespace, &wanted);
        let mut namesakes = self.roles.get(&key).into_iter().flatten();
        let mut made = Vec::new();
        let name = match namesakes.find(|(known, _)| known == rules) {
            Some((_, name)) => name.clone(),
            None => {
                let role = self.derive(grant.role, kind, namespace, &wanted);
                let name = role.name().to_owned();
                let namesakes = self.roles.entry(key).or_default();
                namesakes.push((rules.to_vec(), name.clone()));
                made.push(role.with("rules", json!(rules)));
                name
            }
        };
        let target = role_ref(kind, &name);
        made.push(self.binding(grant.binding, namespace, suffix, target, grant.grantees));
        made
    }

    fn binding(
        &mut self,
        original: &Document,
        namespace: Option<&str>,
        suffix: &str,
        role_ref: Value,
        grantees: &[Grantee],
    ) -> Document {
        let kind = namespace.map_or("ClusterRoleBinding", |_| "RoleBinding");
        let subjects: Vec<_> = grantees.iter().map(Grantee::subject).collect();
        self.derive(
            original,
            kind,
            namespace,
            &format!("{}{suffix}", original.name()),
        )
        .with("roleRef", role_ref)
        .with("subjects", json!(subjects))
    }

    /// A new object with the labels and annotations of another, and a name that is free. Charts
    /// often have a Role and a ClusterRole of one name.
    fn derive(
        &mut self,
        original: &Document,
        kind: &str,
        namespace: Option<&str>,
        wanted: &str,
    ) -> Document {
        let mut name = wanted.to_owned();
        while !self.names.insert(name_key(kind, namespace, &name)) {
            name.push_str("-nsmux");
        }
        let mut metadata = Mapping::new();
        metadata.insert("name".into(), name.into());
        metadata.extend(namespace.map(|namespace| ("namespace".into(), namespace.into())));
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

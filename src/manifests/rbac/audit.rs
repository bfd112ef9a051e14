//! Says what a finished install grants. It reads the output and not the steps that made it, so a
//! binding that no step knew about is named too.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{
    GROUP, Grantee, Rights, aggregate, bound, is_binding, is_cluster_role, meaning,
    rights::{Right, describe},
};
use crate::manifests::{Document, install::Install};

/// A heading, and the lines under it.
pub type Entries = IndexMap<String, Vec<String>>;

/// Each right that is bound outside the tenant's namespaces, by who holds it and where.
pub fn beyond(
    documents: &[Document],
    install: &Install,
    has_policy: bool,
) -> anyhow::Result<Entries> {
    let roles = Roles::new(documents);
    let mut held: IndexMap<String, (Rights, Vec<Right>)> = IndexMap::new();
    for binding in documents
        .iter()
        .filter(|one| is_binding(one) && install.is_outside(one))
    {
        let subjects = bound(binding)?;
        let holders: Vec<String> = subjects.iter().map(|one| holder(one, install)).collect();
        if holders.is_empty() {
            continue;
        }
        let place = match binding
            .namespace()
            .filter(|_| binding.kind() == "RoleBinding")
        {
            Some(namespace) => format!("in {namespace}"),
            None => "in the whole cluster".into(),
        };
        let heading = format!("{}, {place}", holders.join(" and "));
        let (rights, guarded) = held.entry(heading).or_default();
        let is_guarded = has_policy && Install::is_remainder(binding);
        for right in roles.rights_of(binding)?.iter() {
            if is_guarded && meaning::holds_ca_bundles(&right) && !right.only_reads() {
                guarded.push(right);
            } else {
                rights.add(right);
            }
        }
    }
    let entries = held.into_iter().map(|(heading, (rights, guarded))| {
        let all = Rights::from_iter(rights.iter().chain(guarded.iter().cloned()));
        let guard = "REQUIRED for its certificates; a policy lets it change only caBundle";
        let guarded = guarded.into_iter().map(|right| (right, guard.into()));
        let remarked = rights.iter().map(|right| {
            let remark = match meaning::danger(&right) {
                Some(why) => format!("DANGER, {why}"),
                None => {
                    let changes = meaning::changes_objects(&right)
                        .then(|| "may change what is not the tenant's".into());
                    let remarks = changes.into_iter().chain(meaning::need(&right, &all));
                    Vec::from_iter(remarks).join("; ")
                }
            };
            (right, remark)
        });
        (heading, describe(guarded.chain(remarked)))
    });
    Ok(entries.filter(|(_, lines)| !lines.is_empty()).collect())
}

/// The rights within the tenant's namespaces that amount to more than they seem to.
pub fn within(documents: &[Document], install: &Install) -> anyhow::Result<Entries> {
    let roles = Roles::new(documents);
    let mut held: IndexMap<Grantee, Rights> = IndexMap::new();
    for binding in documents
        .iter()
        .filter(|one| is_binding(one) && !install.is_outside(one))
    {
        let rights = roles.rights_of(binding)?;
        for subject in bound(binding)? {
            held.entry(subject).or_default().extend(rights.iter());
        }
    }
    let entries = held.into_iter().map(|(subject, rights)| {
        let remark = |right| meaning::local_danger(&right).map(|why| (right, why.to_owned()));
        (
            subject.to_string(),
            describe(rights.iter().filter_map(remark)),
        )
    });
    Ok(entries.filter(|(_, lines)| !lines.is_empty()).collect())
}

/// The ClusterRoles that take effect with no binding of the install's.
pub fn extensions(documents: &[Document]) -> anyhow::Result<Vec<String>> {
    let mut lines = Vec::new();
    for role in documents.iter().filter(|role| is_cluster_role(role)) {
        let extended = aggregate::extended_roles(role).join(", ");
        let effect = match role.name() {
            "admin" | "edit" | "view" | "cluster-admin" => "replaces the cluster's own".into(),
            name if name.starts_with("system:") => "may replace the cluster's own".into(),
            _ if extended.is_empty() => continue,
            _ => format!("adds to {extended}, for all who hold those"),
        };
        let rights = Rights::of(&aggregate::rules(role, documents)?);
        let mut groups: Vec<String> = (rights.iter())
            .map(|right| match right.target.parts() {
                Some((group, ..)) if group.contains('.') && !group.ends_with(".k8s.io") => {
                    group.into()
                }
                _ => format!("{} ({})", right.target, right.verbs.join(", ")),
            })
            .collect();
        groups.sort();
        groups.dedup();
        lines.push(format!("{role} {effect}: rights on {}", groups.join(", ")));
    }
    Ok(lines)
}

/// All that the ClusterRoles that add to the built-in `admin` allow.
pub fn added_to_admin(documents: &[Document]) -> anyhow::Result<Rights> {
    let mut rights = Rights::default();
    for role in documents.iter().filter(|role| is_cluster_role(role)) {
        let extended = aggregate::extended_roles(role);
        if extended.contains(&"admin") || extended.contains(&"edit") {
            rights.extend(Rights::of(&aggregate::rules(role, documents)?).iter());
        }
    }
    Ok(rights)
}

/// The roles among some documents. A large set has thousands, and as many bindings.
pub struct Roles<'a> {
    documents: &'a [Document],
    /// By kind, namespace and name.
    index: HashMap<(&'a str, Option<&'a str>, &'a str), &'a Document>,
}

impl<'a> Roles<'a> {
    pub fn new(documents: &'a [Document]) -> Self {
        let roles = documents
            .iter()
            .filter(|one| one.is(GROUP, "Role") || is_cluster_role(one));
        let entry = |role: &'a Document| (Self::key(role.kind(), role.name(), role), role);
        Self {
            documents,
            index: roles.map(entry).collect(),
        }
    }

    fn key(
        kind: &'a str,
        name: &'a str,
        beside: &'a Document,
    ) -> (&'a str, Option<&'a str>, &'a str) {
        (kind, beside.namespace().filter(|_| kind == "Role"), name)
    }

    /// What a binding's role allows.
    pub fn rights_of(&self, binding: &'a Document) -> anyhow::Result<Rights> {
        let [kind, name] =
            ["kind", "name"].map(|key| binding.text(&["roleRef", key]).unwrap_or_default());
        Ok(match self.index.get(&Self::key(kind, name, binding)) {
            Some(role) => Rights::of(&aggregate::rules(role, self.documents)?),
            None => Rights::of_absent_role(&format!("{kind} {name}")),
        })
    }
}

fn holder(subject: &Grantee, install: &Install) -> String {
    const EVERYBODY: [&str; 4] = [
        "system:anonymous",
        "system:authenticated",
        "system:serviceaccounts",
        "system:unauthenticated",
    ];
    match subject.home() {
        None if EVERYBODY.contains(&subject.name()) => format!("{subject} (every tenant)"),
        Some(home) if !install.namespaces.contains(home) => format!("{subject} (not the tenant's)"),
        _ => subject.to_string(),
    }
}

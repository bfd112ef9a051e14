//! Replaces each binding of a ClusterRole to a grantee, in its place among the documents.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};
use serde_json::json;

use super::{
    GROUP, Grantee, Grantees, Reach, Rights, aggregate, bound, bound_cluster_role,
    find_cluster_role, is_cluster_role,
    maker::{Grant, Maker},
    needs_conversion, role_ref,
    rules::{Sorted, Sorter, lease_rules},
    subjects,
};
use crate::{
    manifests::{Notes, document::Document},
    object::Namespace,
};

/// Built-in ClusterRoles that grant nothing through a RoleBinding.
const CLUSTER_SCOPED_ROLES: [&str; 4] = [
    "system:auth-delegator",
    "system:discovery",
    "system:monitoring",
    "system:service-account-issuer-discovery",
];

#[derive(Default)]
pub struct Converted {
    pub documents: Vec<Document>,
    /// The places in `documents` of the Roles and RoleBindings that the conversion made.
    pub made: Vec<usize>,
    /// What each grantee held that no Role can grant.
    pub lost: IndexMap<Grantee, Rights>,
    /// The resources that were taken to be namespaced, for want of their CRD.
    pub guessed: IndexSet<String>,
    /// The ClusterRoles that were taken out, though a grantee may bind them at run time.
    pub bindable: Vec<Document>,
}

pub fn convert(
    input: &[Document],
    grantees: &Grantees,
    reach: &Reach,
    notes: &mut Notes,
) -> anyhow::Result<Converted> {
    let mut converter = Converter {
        input,
        grantees,
        reach,
        notes,
        maker: Maker::new(input),
        replaced: BTreeSet::new(),
        held: IndexMap::new(),
        converted: Converted::default(),
    };
    // Each with whether the conversion made it.
    let mut documents = Vec::new();
    for document in input {
        documents.extend(converter.document(document)?.map(|rest| (rest, false)));
        documents.extend(converter.maker.made.drain(..).map(|made| (made, true)));
    }
    let (documents, are_made): (Vec<_>, Vec<_>) = documents.into_iter().unzip();
    let obsolete = &converter.replaced - &still_needed(&documents, &converter.replaced)?;
    let bindable = converter.bindable();
    let mut converted = converter.converted;
    for (document, is_made) in documents.into_iter().zip(are_made) {
        if is_made {
            converted.made.push(converted.documents.len());
        }
        if !is_cluster_role(&document) || !obsolete.contains(document.name()) {
            converted.documents.push(document);
        } else if bindable.contains(document.name()) {
            converted.bindable.push(document);
        }
    }
    Ok(converted)
}

/// Whether `convert` would replace this binding for some subject that `is_ours`.
pub fn converts(
    binding: &Document,
    input: &[Document],
    is_ours: impl Fn(&Grantee) -> bool,
) -> anyhow::Result<bool> {
    Ok(convertible_role(binding, input).is_some() && bound(binding)?.iter().any(is_ours))
}

fn convertible_role<'a>(binding: &'a Document, input: &[Document]) -> Option<&'a str> {
    bound_cluster_role(binding)
        .filter(|role| needs_conversion(binding, input) && !CLUSTER_SCOPED_ROLES.contains(role))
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
            || !aggregate::extended_roles(role).is_empty()
        {
            let parts = aggregate::parts(role, documents)?;
            needed.extend(parts.iter().map(|part| part.name().to_owned()));
        }
    }
    Ok(needed)
}

struct Converter<'a> {
    input: &'a [Document],
    grantees: &'a Grantees,
    reach: &'a Reach<'a>,
    notes: &'a mut Notes,
    maker: Maker,
    /// The ClusterRoles whose rules went into Roles.
    replaced: BTreeSet<String>,
    /// The names and rights of each grantee's ClusterRoles.
    held: IndexMap<Grantee, Vec<(String, Rights)>>,
    converted: Converted,
}

impl Converter<'_> {
    /// Returns what is left of the document.
    fn document(&mut self, document: &Document) -> anyhow::Result<Option<Document>> {
        let Some(role) = convertible_role(document, self.input) else {
            return Ok(Some(document.clone()));
        };
        let (mut ours, mut others) = (IndexSet::new(), Vec::<Subject>::new());
        for subject in subjects(document)? {
            match Grantee::of(&subject, document).filter(|one| self.grantees.includes(one)) {
                Some(grantee) => drop(ours.insert(grantee)),
                None => others.push(subject),
            }
        }
        let ours = Vec::from_iter(ours);
        if ours.is_empty() {
            return Ok(Some(document.clone()));
        }
        if others.is_empty() {
            self.maker.release(document);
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
        for grantee in grant.grantees {
            let held = self.held.entry(grantee.clone()).or_default();
            held.push((grant.role.name().into(), Rights::of(&rules)));
        }
        let in_one_namespace = grant.binding.kind() == "RoleBinding";
        let only_in = grant.binding.namespace().filter(|_| in_one_namespace);
        let sorted = self.sort(grant.role, &rules, only_in);
        self.converted.guessed.extend(sorted.guessed);
        let mut granted = sorted.granted;
        // A RoleBinding never granted more than its namespace, so then nothing is lost.
        let mut at_home = Vec::new();
        if !in_one_namespace {
            self.lose(grant.grantees, &sorted.cluster_scoped);
            at_home = self.rules_at_home(grant, &rules, &mut granted);
        }
        for (namespace, rules) in &granted {
            self.maker.grant(grant, namespace.as_str(), "", rules);
        }
        for (home, suffix, rules, residents) in at_home {
            let grantees = &residents;
            self.maker
                .grant(Grant { grantees, ..grant }, &home, suffix, &rules);
        }
        Ok(())
    }

    fn sort(&mut self, role: &Document, rules: &[PolicyRule], only_in: Option<&str>) -> Sorted {
        let sorter = Sorter {
            role: role.name(),
            reach: self.reach,
            only_in: only_in.map(Namespace::new),
            notes: self.notes,
        };
        sorter.sort(rules)
    }

    fn rules_of(&mut self, role: &Document) -> anyhow::Result<Vec<PolicyRule>> {
        let parts = aggregate::parts(role, self.input)?;
        (self.replaced).extend(parts.iter().map(|part| part.name().to_owned()));
        if role.get(&["aggregationRule"]).is_some() {
            self.notes.insert(format!(
                "{role} is aggregated; its Roles get only the rules that are in the input"
            ));
        }
        aggregate::rules(role, self.input)
    }

    /// The accounts of workloads among these subjects, also those that only a group names.
    fn workloads_among(&self, subjects: &[Grantee]) -> Vec<Grantee> {
        let mut workloads = self.grantees.workloads.clone();
        workloads.retain(|account| subjects.iter().any(|subject| subject.covers(account)));
        workloads
    }

    fn lose(&mut self, grantees: &[Grantee], rights: &Rights) {
        for grantee in grantees
            .iter()
            .cloned()
            .chain(self.workloads_among(grantees))
        {
            let lost = self.converted.lost.entry(grantee).or_default();
            lost.extend(rights.iter());
        }
    }

    /// What the grantees need in their own namespaces beyond `granted`. A workload keeps all its
    /// rules there, and any other account those for leader election.
    fn rules_at_home(
        &mut self,
        grant: Grant,
        rules: &[PolicyRule],
        granted: &mut BTreeMap<Namespace, Vec<PolicyRule>>,
    ) -> Vec<(String, &'static str, Vec<PolicyRule>, Vec<Grantee>)> {
        let workloads = self.workloads_among(grant.grantees);
        let homes: BTreeSet<&str> = grant.grantees.iter().filter_map(Grantee::home).collect();
        let mut at_home = Vec::new();
        for home in homes {
            let namespace = Namespace::new(home);
            let lives_here = |grantee: &&Grantee| grantee.home() == Some(home);
            let there = granted.get(&namespace).cloned().unwrap_or_default();

            let residents: Vec<_> = workloads.iter().filter(lives_here).cloned().collect();
            let mut sorted = self.sort(grant.role, rules, Some(home));
            let all = sorted.granted.remove(&namespace).unwrap_or_default();
            if !residents.is_empty() && all != there {
                if residents == grant.grantees {
                    granted.remove(&namespace);
                }
                at_home.push((home.into(), "", all, residents));
            }

            let others = grant.grantees.iter().filter(lives_here);
            let others: Vec<_> = (others.filter(|one| !workloads.contains(one)).cloned()).collect();
            let leases = lease_rules(rules);
            if !others.is_empty() && !leases.is_empty() && lease_rules(&there) != leases {
                at_home.push((home.into(), "-leases", leases, others));
            }
        }
        at_home
    }

    /// A RoleBinding may refer to a ClusterRole, such as `view`, that the cluster already has.
    fn bind_existing_role(&mut self, role: &str, binding: &Document, grantees: &[Grantee]) {
        if !self.reach.exceptions.is_empty() {
            self.notes.insert(format!(
                "ClusterRole {role} is not in the input, so its RoleBindings ignore per-kind sets"
            ));
        }
        self.lose(
            grantees,
            &Rights::of_absent_role(&format!("ClusterRole {role}")),
        );
        let mut subjects: BTreeMap<&str, Vec<Grantee>> = (self.reach.common.iter())
            .map(|namespace| (namespace.as_str(), grantees.to_vec()))
            .collect();
        let workloads = self.workloads_among(grantees);
        for account in &workloads {
            let there = subjects
                .entry(account.home().unwrap_or_default())
                .or_default();
            if !there.iter().any(|subject| subject.covers(account)) {
                there.push(account.clone());
            }
        }
        for (namespace, grantees) in subjects {
            self.maker.bind(
                binding,
                namespace,
                "",
                role_ref("ClusterRole", role),
                &grantees,
            );
        }
    }

    /// An operator may be given a ClusterRole only so that it can bind it to the pods that it
    /// starts. So one that may create RoleBindings needs its other ClusterRoles to exist.
    fn bindable(&self) -> BTreeSet<String> {
        let binds = |rights: &Rights| rights.allow(GROUP, "rolebindings", "create");
        let mut bindable = BTreeSet::new();
        for held in self.held.values() {
            if held.iter().any(|(_, rights)| binds(rights)) {
                let others = held.iter().filter(|(_, rights)| !binds(rights));
                bindable.extend(others.map(|(name, _)| name.clone()));
            }
        }
        bindable
    }
}

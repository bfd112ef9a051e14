//! Sorts a ClusterRole's rules by where they can be granted.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use k8s_openapi::api::rbac::v1::PolicyRule;

use super::{
    GROUP, Reach,
    rights::{Rights, Target},
};
use crate::{manifests::Notes, object::Namespace, wire::Resource};

const LEASE_GROUP: &str = "coordination.k8s.io";

/// Of one rule: the resources that go to one namespace, by group.
type Share = IndexMap<String, IndexSet<String>>;

#[derive(Default)]
pub struct Sorted {
    pub granted: BTreeMap<Namespace, Vec<PolicyRule>>,
    /// What no Role can grant.
    pub cluster_scoped: Rights,
    /// The resources that were taken to be namespaced, for want of their CRD.
    pub guessed: Vec<String>,
}

pub struct Sorter<'a> {
    pub role: &'a str,
    pub reach: &'a Reach<'a>,
    /// The namespace of a RoleBinding. It granted the rules there alone, and must not spread.
    pub only_in: Option<Namespace>,
    pub notes: &'a mut Notes,
}

impl Sorter<'_> {
    pub fn sort(mut self, rules: &[PolicyRule]) -> Sorted {
        let mut sorted = Sorted::default();
        for rule in rules {
            let mut shares = BTreeMap::new();
            for url in rule.non_resource_urls.iter().flatten() {
                sorted
                    .cluster_scoped
                    .add_rule(Target::Url(url.clone()), rule);
            }
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    self.place(rule, group, resource, &mut shares, &mut sorted);
                }
            }
            for (namespace, share) in shares {
                let granted = sorted.granted.entry(namespace).or_default();
                granted.extend(narrow(rule, share));
            }
        }
        sorted
    }

    fn place(
        &mut self,
        rule: &PolicyRule,
        group: &str,
        resource: &str,
        shares: &mut BTreeMap<Namespace, Share>,
        sorted: &mut Sorted,
    ) {
        let mut share = |namespaces: BTreeSet<Namespace>, group: &str, resource: &str| {
            for namespace in namespaces {
                let groups = shares.entry(namespace).or_default();
                groups
                    .entry(group.into())
                    .or_default()
                    .insert(resource.into());
            }
        };
        let (plural, subresource) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
        let kinds = self.reach.kinds;
        if !kinds.knows(group, plural) {
            sorted
                .guessed
                .push(Target::resource(group, plural).to_string());
        }
        if plural == "*" {
            share(self.common(), group, resource);
            for (kind, beyond) in self.wildcard_exceptions(group) {
                share(
                    beyond,
                    &kind.group,
                    &format!("{}{subresource}", kind.plural),
                );
            }
            if group == "*" {
                sorted
                    .cluster_scoped
                    .add_rule(Target::resource(group, resource), rule);
                return;
            }
            for kind in kinds.cluster_scoped_in(group) {
                let resource = format!("{}{subresource}", kind.plural);
                sorted
                    .cluster_scoped
                    .add_rule(Target::resource(group, &resource), rule);
            }
            return;
        }
        let kind = kinds.by_plural(group, plural);
        if kind.namespaced {
            share(self.namespaces_of(&kind), group, resource);
            return;
        }
        let mut rule = rule.clone();
        let within_a_namespace = match (kind.group.as_str(), resource) {
            // The API server counts a Namespace as lying in itself.
            ("", "namespaces") => Some("get"),
            // This is checked where the RoleBinding is made.
            (GROUP, "clusterroles") => Some("bind"),
            _ => None,
        };
        if let Some(verb) = within_a_namespace.filter(|verb| allows(&rule, verb)) {
            let local = PolicyRule {
                api_groups: Some(vec![kind.group.clone()]),
                resources: Some(vec![resource.into()]),
                verbs: vec![verb.into()],
                non_resource_urls: None,
                ..rule.clone()
            };
            for namespace in self.common() {
                let granted = sorted.granted.entry(namespace).or_default();
                granted.push(local.clone());
            }
            rule.verbs.retain(|known| known != verb);
        }
        sorted
            .cluster_scoped
            .add_rule(Target::resource(&kind.group, resource), &rule);
    }

    fn common(&self) -> BTreeSet<Namespace> {
        (self.only_in.clone()).map_or_else(|| self.reach.common.clone(), |only| [only].into())
    }

    fn namespaces_of(&self, kind: &Resource) -> BTreeSet<Namespace> {
        (self.only_in.clone()).map_or_else(|| self.reach.of(kind), |only| [only].into())
    }

    /// The kinds under a wildcard that have their own set, each with what that adds.
    fn wildcard_exceptions(&mut self, group: &str) -> Vec<(Resource, BTreeSet<Namespace>)> {
        let common = self.common();
        let mut exceptions = Vec::new();
        for kind in &self.reach.exceptions {
            if group != "*" && group != kind.group {
                continue;
            }
            let own = self.namespaces_of(kind);
            let excess: Vec<&str> = common.difference(&own).map(Namespace::as_str).collect();
            if !excess.is_empty() {
                self.notes.insert(format!(
                    "ClusterRole {}: its * also grants {kind} in {}, outside that kind's set, \
                     because RBAC cannot make exceptions; name the resources to avoid that",
                    self.role,
                    excess.join(", ")
                ));
            }
            exceptions.push((kind.clone(), &own - &common));
        }
        exceptions
    }
}

/// The rule cut down to a share. Groups that keep the same resources stay in one rule.
fn narrow(rule: &PolicyRule, share: Share) -> impl Iterator<Item = PolicyRule> {
    let mut groups_by_resources: IndexMap<Vec<String>, Vec<String>> = IndexMap::new();
    for (group, resources) in share {
        let resources = resources.into_iter().collect();
        groups_by_resources
            .entry(resources)
            .or_default()
            .push(group);
    }
    (groups_by_resources.into_iter()).map(|(resources, groups)| PolicyRule {
        api_groups: Some(groups),
        resources: Some(resources),
        non_resource_urls: None,
        ..rule.clone()
    })
}

/// What the rules say about Leases, which leader election keeps in the workload's own namespace.
pub fn lease_rules(rules: &[PolicyRule]) -> Vec<PolicyRule> {
    let names = |list: &Option<Vec<String>>, wanted: &str| {
        (list.iter().flatten()).any(|name| name == wanted || name == "*")
    };
    (rules.iter())
        .filter(|rule| names(&rule.api_groups, LEASE_GROUP) && names(&rule.resources, "leases"))
        .map(|rule| PolicyRule {
            api_groups: Some(vec![LEASE_GROUP.into()]),
            resources: Some(vec!["leases".into()]),
            ..rule.clone()
        })
        .collect()
}

fn allows(rule: &PolicyRule, verb: &str) -> bool {
    rule.verbs.iter().any(|known| known == verb || known == "*")
}

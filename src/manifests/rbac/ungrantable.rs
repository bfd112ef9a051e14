//! The rules of a ClusterRole that no Role can grant.

use indexmap::{IndexMap, IndexSet};
use k8s_openapi::api::rbac::v1::PolicyRule;

use super::Reach;
use crate::{
    config::WhenForbidden,
    manifests::{Notes, kinds::Kinds},
    wire::Resource,
};

#[derive(Default)]
pub struct Ungrantable {
    /// By kind and subresource, which is empty or begins with a slash.
    resources: IndexMap<(Resource, String), Vec<PolicyRule>>,
    urls: Vec<PolicyRule>,
    every_kind: bool,
}

impl Ungrantable {
    pub fn add(&mut self, rule: &PolicyRule, kind: Resource, subresource: &str) {
        // Every account may ask about itself.
        if rule.verbs.is_empty() || kind.plural.starts_with("selfsubject") {
            return;
        }
        let rule = PolicyRule {
            api_groups: Some(vec![kind.group.clone()]),
            resources: Some(vec![format!("{}{subresource}", kind.plural)]),
            ..rule.clone()
        };
        let key = (kind, subresource.to_owned());
        self.resources.entry(key).or_default().push(rule);
    }

    /// For a rule about all resources of a group.
    pub fn add_group(&mut self, rule: &PolicyRule, group: &str, kinds: &Kinds) {
        if group == "*" {
            self.every_kind = true;
            return;
        }
        for kind in kinds.in_group(group).filter(|kind| !kind.namespaced) {
            self.add(rule, kind.clone(), "");
        }
    }

    pub fn add_urls(&mut self, rule: &PolicyRule) {
        if rule.non_resource_urls.iter().flatten().next().is_some() {
            self.urls.push(PolicyRule {
                non_resource_urls: rule.non_resource_urls.clone(),
                verbs: rule.verbs.clone(),
                ..PolicyRule::default()
            });
        }
    }

    /// Notes each, and returns the rules that an administrator could grant in their place.
    pub fn report(self, role: &str, reach: &Reach, notes: &mut Notes) -> Vec<PolicyRule> {
        let mut note = |what: String| {
            notes.insert(format!("ClusterRole {role}: a Role cannot grant {what}"));
        };
        let mut remainder = Vec::new();
        for ((kind, subresource), mut rules) in self.resources {
            let verbs: IndexSet<&str> = (rules.iter().flat_map(|rule| &rule.verbs))
                .map(String::as_str)
                .collect();
            let lists = subresource.is_empty()
                && ["list", "watch", "*"]
                    .iter()
                    .any(|verb| verbs.contains(verb));
            let (option, in_use) = option_for(&kind, reach);
            let advice = match (lists, in_use) {
                (false, _) => String::new(),
                (true, false) => format!("; {option} covers list and watch"),
                (true, true) => "; nsmux is set to answer list and watch".into(),
            };
            let verbs = Vec::from_iter(verbs).join(", ");
            note(format!("{verbs} on {kind}{subresource}{advice}"));
            if lists && in_use {
                for rule in &mut rules {
                    rule.verbs.retain(|verb| verb != "list" && verb != "watch");
                }
            }
            remainder.extend(rules.into_iter().filter(|rule| !rule.verbs.is_empty()));
        }
        for rule in self.urls {
            let urls = rule.non_resource_urls.as_deref().unwrap_or_default();
            note(format!("{} on {}", rule.verbs.join(", "), urls.join(", ")));
            remainder.push(rule);
        }
        if self.every_kind {
            note(
                "the cluster-scoped kinds under its *; --virtual-namespaces, --empty and \
                 --static cover list and watch"
                    .into(),
            );
        }
        remainder
    }
}

/// The option that stands in for list and watch of a kind, and whether it is in use.
fn option_for(kind: &Resource, reach: &Reach) -> (String, bool) {
    let settings = reach.settings;
    let when_forbidden = settings.when_forbidden(&reach.kinds.catalog, kind);
    let answered = !matches!(when_forbidden, WhenForbidden::Fail);
    if kind.group.is_empty() && kind.plural == "namespaces" {
        let in_use = answered || settings.virtual_namespaces;
        ("--virtual-namespaces".into(), in_use)
    } else {
        (format!("--empty {kind} or --static FILE"), answered)
    }
}

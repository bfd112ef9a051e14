//! What the caller may do in one namespace, as the API server says.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::authorization::v1::ResourceRule;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    upstream::Upstream,
    wire::{Resource, Status},
};

const RULES_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";

/// The verbs for each resource.
#[derive(Clone, Default, PartialEq)]
pub struct Rights(BTreeMap<Target, BTreeSet<String>>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    group: String,
    /// As in a rule: `pods`, `pods/log` or `*`.
    resource: String,
    /// The only objects that the right covers, if it names any.
    names: Vec<String>,
}

#[derive(Deserialize)]
struct Review {
    status: Rules,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rules {
    resource_rules: Option<Vec<ResourceRule>>,
    #[serde(default)]
    incomplete: bool,
    #[serde(default)]
    evaluation_error: String,
}

impl Rights {
    /// Also tells whether an authorizer could not list its rules, as the webhooks of clouds cannot.
    pub async fn ask(upstream: &Upstream, namespace: &str) -> Result<(Self, bool), Status> {
        let spec = json!({"spec": {"namespace": namespace}});
        let Review { status } = upstream.review(RULES_REVIEWS, spec).await?;
        let mut rights = Self::default();
        for rule in status.resource_rules.into_iter().flatten() {
            rights.add(rule);
        }
        if status.incomplete || !status.evaluation_error.is_empty() {
            // Such an authorizer still answers a question, so ask the likeliest. If it is down,
            // this fails.
            let question = json!({"namespace": namespace, "verb": "list", "resource": "pods"});
            if upstream.may(question).await? {
                rights.add(ResourceRule {
                    api_groups: Some(vec![String::new()]),
                    resources: Some(vec!["pods".into()]),
                    verbs: vec!["list".into()],
                    resource_names: None,
                });
            }
        }
        Ok((rights, status.incomplete))
    }

    fn add(&mut self, rule: ResourceRule) {
        for group in rule.api_groups.iter().flatten() {
            // Everybody may ask about themselves.
            let is_own_review =
                |name: &str| group.ends_with(".k8s.io") && name.starts_with("selfsubject");
            for resource in rule
                .resources
                .iter()
                .flatten()
                .filter(|it| !is_own_review(it))
            {
                let target = Target {
                    group: group.clone(),
                    resource: resource.clone(),
                    names: rule.resource_names.clone().unwrap_or_default(),
                };
                self.0.entry(target).or_default().extend(rule.verbs.clone());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn without(mut self, others: &Self) -> Self {
        self.0.retain(|target, verbs| {
            verbs.retain(|verb| others.0.get(target).is_none_or(|it| !it.contains(verb)));
            !verbs.is_empty()
        });
        self
    }

    /// Whether any right is on a kind other than the one that lists namespaces.
    pub fn go_beyond_namespaces(&self) -> bool {
        self.0.keys().any(|target| target.resource != "namespaces")
    }

    pub fn allow_listing(&self, kind: &Resource) -> bool {
        let covers = |rule: &str, name: &str| rule == "*" || rule == name;
        self.0.iter().any(|(target, verbs)| {
            covers(&target.group, &kind.group)
                && covers(&target.resource, &kind.plural)
                && target.names.is_empty()
                && verbs.iter().any(|verb| covers(verb, "list"))
        })
    }

    /// The namespaces that rules name in their `resourceNames`.
    pub fn named_namespaces(&self) -> impl Iterator<Item = &String> {
        let is_namespaces =
            |target: &&Target| ["namespaces", "projects"].contains(&&*target.resource);
        self.0
            .keys()
            .filter(is_namespaces)
            .flat_map(|target| &target.names)
    }

    /// Each resource as `kubectl auth can-i --list` shows it, with its verbs.
    pub fn by_resource(&self) -> impl Iterator<Item = (String, &BTreeSet<String>)> {
        self.0.iter().map(|(target, verbs)| {
            let (plural, part) = target.resource.split_once('/').unzip();
            let mut name = plural.unwrap_or(&target.resource).to_owned();
            let names = target.names.join(",");
            for (open, text, close) in [
                (".", &*target.group, ""),
                ("/", part.unwrap_or(""), ""),
                ("[", &names, "]"),
            ] {
                if !text.is_empty() {
                    name.extend([open, text, close]);
                }
            }
            (name, verbs)
        })
    }
}

impl Serialize for Rights {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.by_resource())
    }
}

//! Aggregated ClusterRoles, which a controller fills in from other ClusterRoles.

use std::collections::BTreeMap;

use anyhow::ensure;
use k8s_openapi::{
    api::rbac::v1::{AggregationRule, PolicyRule},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{is_cluster_role, is_role};
use crate::manifests::Document;

type Labels = BTreeMap<String, String>;

/// Of one role. Each is judged alone, and a few lines can stand for billions.
const MAX_COMBINATIONS: usize = 50_000;
const MAX_COMBINATIONS_IN_ALL: usize = 5_000_000;
/// What a rule with a wildcard for its group or resource counts as.
const WILDCARD_WEIGHT: usize = 50;

pub fn check_size(documents: &[Document]) -> anyhow::Result<()> {
    let mut size = 0_usize;
    for role in documents.iter().filter(|one| is_role(one)) {
        let rules = role.parse::<Vec<PolicyRule>>(&["rules"])?;
        size = (rules.iter().map(combinations)).fold(size, usize::saturating_add);
    }
    ensure!(
        size <= MAX_COMBINATIONS_IN_ALL,
        "the input's rules make more than {MAX_COMBINATIONS_IN_ALL} combinations of group, resource, name and verb"
    );
    Ok(())
}

/// The role, then each ClusterRole of the input that is aggregated into it, however indirectly.
pub fn parts<'a>(
    role: &'a Document,
    documents: &'a [Document],
) -> anyhow::Result<Vec<&'a Document>> {
    let mut parts = vec![role];
    let mut next = 0;
    while let Some(part) = parts.get(next) {
        let rule: AggregationRule = part.parse(&["aggregationRule"])?;
        let selectors = rule.cluster_role_selectors.unwrap_or_default();
        next += 1;
        if selectors.is_empty() {
            continue;
        }
        for other in documents.iter().filter(|other| is_cluster_role(other)) {
            let labels: Labels = other.parse(&["metadata", "labels"])?;
            if selectors.iter().any(|selector| matches(selector, &labels))
                && !parts.iter().any(|known| known.name() == other.name())
            {
                parts.push(other);
            }
        }
    }
    Ok(parts)
}

/// The rules of the role and its parts.
pub fn rules(role: &Document, documents: &[Document]) -> anyhow::Result<Vec<PolicyRule>> {
    let (mut rules, mut size) = (Vec::new(), 0_usize);
    for part in parts(role, documents)? {
        for rule in part.parse::<Vec<PolicyRule>>(&["rules"])? {
            size = size.saturating_add(combinations(&rule));
            if size > MAX_COMBINATIONS {
                return Err(role.error(format!(
                    "its rules make more than {MAX_COMBINATIONS} combinations of group, resource, name and verb"
                )));
            }
            if rule.verbs.is_empty() {
                return Err(part.error("a rule has no verbs"));
            }
            if rule.non_resource_urls.is_none()
                && (rule.api_groups.is_none() || rule.resources.is_none())
            {
                return Err(part.error("a rule needs apiGroups and resources"));
            }
            rules.push(rule);
        }
    }
    Ok(rules)
}

fn combinations(rule: &PolicyRule) -> usize {
    let lists = [
        &rule.api_groups,
        &rule.resources,
        &rule.resource_names,
        &rule.non_resource_urls,
    ];
    let lengths = lists.map(|list| list.as_ref().map_or(1, Vec::len).max(1));
    let mut named = (rule.api_groups.iter().chain(&rule.resources)).flatten();
    let weight = if named.any(|it| it.starts_with('*')) {
        WILDCARD_WEIGHT
    } else {
        1
    };
    (lengths.into_iter()).fold(rule.verbs.len() * weight, usize::saturating_mul)
}

/// On a ClusterRole that adds to one of the cluster's own, whose name follows.
pub const LABEL_PREFIX: &str = "rbac.authorization.k8s.io/aggregate-to-";

/// Whether a label only says whose object it is. A cluster may aggregate by any other.
pub fn is_descriptive(label: &str) -> bool {
    label == "helm.sh/chart"
        || label.starts_with("app.kubernetes.io/")
        || label.starts_with("nsmux/")
}

/// The labels by which a ClusterRole may become part of another.
pub fn labels(role: &Document) -> Vec<&str> {
    let labels = role.get(&["metadata", "labels"]);
    let labels = labels.and_then(|labels| labels.as_object());
    let keys = labels.into_iter().flat_map(|labels| labels.keys());
    (keys.map(String::as_str).filter(|key| !is_descriptive(key))).collect()
}

fn matches(selector: &LabelSelector, labels: &Labels) -> bool {
    let mut equalities = selector.match_labels.iter().flatten();
    let mut expressions = selector.match_expressions.iter().flatten();
    equalities.all(|(key, value)| labels.get(key) == Some(value))
        && expressions.all(|expression| {
            let value = labels.get(&expression.key);
            let listed = (expression.values.iter().flatten()).any(|known| Some(known) == value);
            match expression.operator.as_str() {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => value.is_some(),
                "DoesNotExist" => value.is_none(),
                _ => false,
            }
        })
}

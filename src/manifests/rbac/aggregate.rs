//! Aggregated ClusterRoles, which a controller fills in from other ClusterRoles.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::rbac::v1::{AggregationRule, PolicyRule},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::is_cluster_role;
use crate::manifests::Document;

type Labels = BTreeMap<String, String>;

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
    let mut rules = Vec::new();
    for part in parts(role, documents)? {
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
    Ok(rules)
}

/// The cluster's own roles, such as `view`, that this one adds to.
pub fn extended_roles(role: &Document) -> Vec<&str> {
    let labels = role
        .get(&["metadata", "labels"])
        .and_then(|labels| labels.as_object());
    let keys = labels.into_iter().flat_map(|labels| labels.keys());
    keys.filter_map(|key| key.strip_prefix("rbac.authorization.k8s.io/aggregate-to-"))
        .collect()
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

//! Aggregated ClusterRoles, which a controller fills in from other ClusterRoles.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::rbac::v1::AggregationRule, apimachinery::pkg::apis::meta::v1::LabelSelector,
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

/// Whether the role also adds to one of the cluster's own, such as `view`.
pub fn extends_built_in_role(role: &Document) -> bool {
    let labels = role
        .get(&["metadata", "labels"])
        .and_then(|labels| labels.as_object());
    let mut keys = labels.into_iter().flat_map(|labels| labels.keys());
    keys.any(|key| key.starts_with("rbac.authorization.k8s.io/aggregate-to-"))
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

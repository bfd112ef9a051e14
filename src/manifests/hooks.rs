//! The annotations by which Helm and Argo CD create an object early or late, and delete it again.

use serde_json::Value;

use super::document::{Document, Mapping};

/// For each tool: what makes an object a hook, and what orders it.
const TOOLS: [(&str, &str); 2] = [
    ("helm.sh/hook", "helm.sh/hook-weight"),
    ("argocd.argoproj.io/hook", "argocd.argoproj.io/sync-wave"),
];

fn is_of_a_hook(key: &str) -> bool {
    TOOLS.iter().any(|(hook, _)| key.starts_with(hook))
}

fn annotations(document: &Document) -> impl Iterator<Item = (&String, &Value)> {
    let annotations = document.get(&["metadata", "annotations"]);
    annotations.and_then(Value::as_object).into_iter().flatten()
}

pub fn is_hook(document: &Document) -> bool {
    annotations(document).any(|(key, _)| is_of_a_hook(key))
}

/// The annotations for an object that must come and go with this one.
pub fn alongside(document: &Document) -> Mapping {
    let is_timing = |key: &str| is_of_a_hook(key) || TOOLS.iter().any(|(_, order)| key == *order);
    let timing = annotations(document).filter(|(key, _)| is_timing(key));
    (timing.map(|(key, value)| (key.clone(), value.clone()))).collect()
}

/// The annotations for an object that must exist whenever this one does. It takes no deletion
/// policy, since Helm would delete it as soon as it has "succeeded".
pub fn ahead_of(document: &Document) -> Mapping {
    let annotation = |key| document.text(&["metadata", "annotations", key]);
    let mut ahead = Mapping::new();
    for (hook, order) in TOOLS {
        ahead.extend(annotation(hook).map(|phases| (hook.into(), phases.into())));
        if annotation(hook).or(annotation(order)).is_some() {
            let place: i64 = (annotation(order).and_then(|text| text.parse().ok())).unwrap_or(0);
            ahead.insert(order.into(), place.saturating_sub(1).to_string().into());
        }
    }
    ahead
}

/// Makes a hook an ordinary object.
pub fn make_lasting(document: &mut Document) {
    document.retain("annotations", |key| !is_of_a_hook(key));
}

//! The namespaces that a tenant holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use serde_json::{Value, json};

use super::{
    document::{has, items, texts},
    rbac::Grantee,
    sections::join,
};
use crate::wire::LabelSelector;

/// The API server sets this on every namespace, and nobody can change it.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    pub namespaces: BTreeSet<String>,
    /// The labels by which an administrator gives the tenant further namespaces.
    pub selector: Option<Labels>,
}

/// A selector that only requires labels. Any other would match a namespace that nobody has
/// labelled, and so one to whose webhooks nobody has consented.
#[derive(Clone, Debug)]
pub struct Labels(BTreeMap<String, String>);

impl FromStr for Labels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        LabelSelector::parse(text).map_err(|why| why.to_string())?;
        let pair = |term: &str| {
            let (key, value) = term.split_once("==").or_else(|| term.split_once('='))?;
            (!key.ends_with('!')).then(|| (key.trim().to_owned(), value.trim().to_owned()))
        };
        let labels = text.split(',').map(pair).collect::<Option<_>>();
        labels.map(Self).ok_or_else(|| {
            "a tenant's namespaces are selected by labels that they have, as in tenant=shop".into()
        })
    }
}

impl Labels {
    /// Each as `key=value`.
    pub fn pairs(&self) -> Vec<String> {
        let pairs = self.0.iter().map(|(key, value)| format!("{key}={value}"));
        pairs.collect()
    }
}

impl Tenancy {
    pub fn holds(&self, namespace: &str) -> bool {
        self.namespaces.contains(namespace)
    }

    /// Whoever holds a namespace can create any account in it, and act as it.
    pub fn controls(&self, subject: &Grantee) -> bool {
        subject.home().is_some_and(|home| self.holds(home))
    }

    /// What a `namespaceSelector` must require to match only the tenant's namespaces.
    pub(super) fn expressions(&self) -> Vec<Value> {
        let expression = |key, values| json!({"key": key, "operator": "In", "values": values});
        match &self.selector {
            Some(labels) => (labels.0.iter())
                .map(|(key, value)| expression(key.as_str(), json!([value])))
                .collect(),
            None => vec![expression(NAME_LABEL, json!(self.namespaces))],
        }
    }

    /// The labels by which a selector can be held to the tenant's namespaces.
    pub(super) fn keys(&self) -> Vec<String> {
        let labels = self.selector.iter().flat_map(|labels| labels.0.keys());
        [NAME_LABEL.into()]
            .into_iter()
            .chain(labels.cloned())
            .collect()
    }

    /// Whether a `namespaceSelector` matches none but the tenant's namespaces.
    pub(super) fn bounds(&self, selector: Option<&Value>) -> bool {
        let required = items(selector.and_then(|selector| selector.get("matchExpressions")));
        let names_ours = |one: &Value| {
            has(one, "key", NAME_LABEL)
                && has(one, "operator", "In")
                && texts(one.get("values")).count() == items(one.get("values")).len()
                && texts(one.get("values")).all(|name| self.holds(name))
        };
        required.iter().any(names_ours)
            || self.expressions().iter().all(|one| required.contains(one))
    }
}

impl fmt::Display for Tenancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.namespaces))?;
        match &self.selector {
            Some(labels) => write!(f, ", and those labelled {}", labels.pairs().join(",")),
            None => Ok(()),
        }
    }
}

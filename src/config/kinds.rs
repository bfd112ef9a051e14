//! Kinds, written as kubectl accepts them.

use std::{fmt, sync::Arc};

use super::problems::{Place, near_miss, quote};
use crate::wire::Resource;

/// A plural, a singular, a Kind or a short name, then perhaps `.GROUP` or `.VERSION.GROUP`.
#[derive(Clone, Debug)]
pub struct KindName {
    written: String,
    spelling: Spelling,
    pub(super) place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spelling {
    name: String,
    /// What follows the first dot.
    qualifier: Option<String>,
}

impl KindName {
    pub fn parse(text: &str, place: impl Into<Place>) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let is_kind_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
        if !lower.starts_with(|c: char| c.is_ascii_lowercase()) || !lower.chars().all(is_kind_char)
        {
            return Err(format!(
                "{} is not a kind; write it as for kubectl get, such as nodes or deployments.apps",
                quote(text)
            ));
        }
        let (name, qualifier) = match lower.split_once('.') {
            Some((name, qualifier)) => (name, Some(qualifier)),
            None => (lower.as_str(), None),
        };
        Ok(Self {
            written: text.to_owned(),
            spelling: Spelling {
                name: name.to_owned(),
                qualifier: qualifier.map(Into::into),
            },
            place: place.into(),
        })
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl Spelling {
    /// `None` if this cannot mean the resource. Otherwise, lower is closer: the whole group comes
    /// before a prefix of it, and a full name before a short one.
    fn distance(&self, resource: &Resource) -> Option<(bool, bool)> {
        let is = |name: &String| name.eq_ignore_ascii_case(&self.name);
        let is_short = ![&resource.plural, &resource.singular, &resource.kind]
            .into_iter()
            .any(is);
        if is_short && !resource.short_names.iter().any(is) {
            return None;
        }
        let Some(qualifier) = &self.qualifier else {
            return Some((false, is_short));
        };
        // Every version serves the same objects, so a rule for one holds for all.
        let (first, rest) = qualifier.split_once('.').unwrap_or((qualifier, ""));
        let groups = [Some(qualifier.as_str()), is_version(first).then_some(rest)];
        let groups = || groups.into_iter().flatten();
        if groups().any(|group| group == resource.group) {
            return Some((false, is_short));
        }
        groups()
            .any(|group| !group.is_empty() && resource.group.starts_with(group))
            .then_some((true, is_short))
    }
}

fn is_version(text: &str) -> bool {
    text.strip_prefix('v')
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The kind that a name stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pick {
    Known {
        group: String,
        plural: String,
    },
    /// Not in the catalog, but its CRD may be installed later.
    Unknown(Spelling),
}

impl Pick {
    pub fn is(&self, resource: &Resource) -> bool {
        match self {
            Self::Known { group, plural } => *group == resource.group && *plural == resource.plural,
            Self::Unknown(spelling) => spelling.distance(resource).is_some(),
        }
    }
}

/// The known kinds, in the order in which kubectl prefers them.
#[derive(Clone, Debug, Default)]
pub struct Catalog(Vec<Arc<Resource>>);

impl Catalog {
    pub fn new(resources: Vec<Arc<Resource>>) -> Self {
        Self(resources)
    }

    /// The kind that kubectl would pick: `events` is the core group's, not `events.k8s.io`'s.
    pub fn find(&self, name: &KindName) -> Option<&Arc<Resource>> {
        self.0
            .iter()
            .filter_map(|resource| Some((name.spelling.distance(resource)?, resource)))
            .min_by_key(|(distance, _)| *distance)
            .map(|(_, resource)| resource)
    }

    pub fn pick(&self, name: &KindName) -> Pick {
        match self.find(name) {
            Some(resource) => Pick::Known {
                group: resource.group.clone(),
                plural: resource.plural.clone(),
            },
            None => Pick::Unknown(name.spelling.clone()),
        }
    }

    /// The kind that an unknown name most likely is a slip for.
    pub fn near_miss(&self, name: &KindName) -> Option<String> {
        let names = self.0.iter().flat_map(|kind| [&kind.plural, &kind.kind]);
        let meant = near_miss(&name.spelling.name, names)?;
        let namesakes = self
            .0
            .iter()
            .filter(|kind| [&kind.plural, &kind.kind].contains(&meant));
        let group = name.spelling.qualifier.as_deref().unwrap_or_default();
        let closest = namesakes.min_by_key(|kind| strsim::levenshtein(group, &kind.group))?;
        Some(closest.to_string())
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = &Resource> {
        self.0.iter().map(Arc::as_ref)
    }
}

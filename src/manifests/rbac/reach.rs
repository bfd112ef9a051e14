//! Where nsmux will read each kind, and so where the Roles must grant it.

use std::collections::BTreeSet;

use anyhow::bail;

use crate::{
    config::{Selection, Settings},
    manifests::{Notes, kinds::Kinds},
    object::Namespace,
    wire::Resource,
};

/// A pod can use every named set, so its account needs their union.
pub struct Reach<'a> {
    pub settings: &'a Settings,
    pub kinds: &'a Kinds,
    /// Where a kind is read unless it has a set of its own.
    pub common: BTreeSet<Namespace>,
    /// The kinds that have a set of their own.
    pub exceptions: Vec<Resource>,
}

impl<'a> Reach<'a> {
    pub fn new(
        settings: &'a Settings,
        kinds: &'a Kinds,
        notes: &mut Notes,
    ) -> anyhow::Result<Self> {
        notes.extend(settings.warnings.iter().cloned());
        notes.extend(settings.check_kinds(&kinds.catalog)?);
        let (mut common, mut exceptions) = (BTreeSet::new(), Vec::new());
        for set in settings.sets.values() {
            common.extend(require_names(&set.selection, &set.origin)?.iter().cloned());
            for rule in &set.kinds {
                let Some(selection) = &rule.selection else {
                    continue;
                };
                require_names(selection, &format!("{} of {}", rule.name, set.origin))?;
                exceptions.push(match kinds.catalog.find(&rule.name) {
                    Some(known) => Resource::clone(known),
                    None => as_plural(&rule.name.to_string(), kinds, notes)?,
                });
            }
        }
        Ok(Self {
            settings,
            kinds,
            common,
            exceptions,
        })
    }

    pub fn of(&self, resource: &Resource) -> BTreeSet<Namespace> {
        let sets = self.settings.sets.values();
        sets.filter_map(
            |set| match set.selection_for(&self.kinds.catalog, resource) {
                Selection::Named(names) => Some(names.iter().cloned()),
                _ => None,
            },
        )
        .flatten()
        .collect()
    }

    /// Where any kind is read.
    pub fn namespaces(&self) -> BTreeSet<String> {
        let of_kinds = self.exceptions.iter().flat_map(|kind| self.of(kind));
        let all = self.common.iter().cloned().chain(of_kinds);
        all.map(|namespace| namespace.as_str().into()).collect()
    }
}

fn require_names<'a>(
    selection: &'a Selection,
    origin: &str,
) -> anyhow::Result<&'a BTreeSet<Namespace>> {
    let why = match selection {
        Selection::Named(names) => return Ok(names),
        Selection::All { .. } => "all namespaces",
        Selection::Matching(matcher) if matcher.is_discovered => "discovered namespaces",
        Selection::Matching(_) => "a selector or pattern",
    };
    bail!(
        "{origin}: {why} cannot be turned into Roles offline, because only a cluster knows which \
         namespaces that means; name them with --namespaces or --namespaces-file"
    )
}

/// Rules name a kind by its plural, and without its CRD we cannot get that from another spelling.
fn as_plural(name: &str, kinds: &Kinds, notes: &mut Notes) -> anyhow::Result<Resource> {
    if name.contains(char::is_uppercase) {
        bail!(
            "{name} has a set of its own, but its CRD is not in the input; write it as plural.group"
        );
    }
    notes.insert(format!(
        "the Roles follow the set of {name} only if that name is its plural"
    ));
    let (plural, group) = name.split_once('.').unwrap_or((name, ""));
    Ok(kinds.by_plural(group, plural))
}

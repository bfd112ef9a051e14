//! Where nsmux will read each kind, and so where the Roles must grant it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{anyhow, bail};

use crate::{
    config::{Selection, Settings},
    manifests::{
        Notes,
        kinds::Kinds,
        rbac::{Right, Rights, Target},
        tenancy::Labels,
    },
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
    /// The labels of the default set's namespaces, if it follows any.
    pub selector: Option<Labels>,
}

impl<'a> Reach<'a> {
    pub fn new(
        settings: &'a Settings,
        kinds: &'a Kinds,
        notes: &mut Notes,
    ) -> anyhow::Result<Self> {
        notes.extend(settings.warnings.iter().cloned());
        notes.extend(settings.check_kinds(&kinds.catalog)?);
        let (mut common, mut exceptions) = (settings.included.clone(), Vec::new());
        let selector = settings.given_selector().map(str::parse).transpose();
        let selector = selector.map_err(|why| anyhow!("--namespace-selector: {why}"))?;
        for (name, set) in &settings.sets {
            if selector.is_none() || *name != settings.default_set {
                common.extend(require_names(&set.selection, &set.origin)?.iter().cloned());
            }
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
            selector,
        })
    }

    /// Each namespace's share of some rights.
    pub fn spread(&self, rights: &Rights) -> BTreeMap<String, Rights> {
        let (mut shares, mut known) = (BTreeMap::<String, Rights>::new(), HashMap::new());
        let mut share = |namespaces: &BTreeSet<Namespace>, right: &Right| {
            for namespace in namespaces {
                (shares.entry(namespace.as_str().into()).or_default()).add(right.clone());
            }
        };
        for right in rights.iter() {
            match self.exception(right) {
                Some(kind) => share(known.entry(kind).or_insert_with(|| self.of(kind)), right),
                None => share(&self.common, right),
            }
            // Only `nsmux rbac` keeps a wildcard, for someone who has asked for just that.
            for kind in self
                .exceptions
                .iter()
                .filter(|_| right.target.is_wildcard())
            {
                let target = Target::resource(&kind.group, &kind.plural);
                if right.target.covers(&target) {
                    share(
                        &(&self.of(kind) - &self.common),
                        &Right {
                            target,
                            ..right.clone()
                        },
                    );
                }
            }
        }
        shares
    }

    fn exception(&self, right: &Right) -> Option<&Resource> {
        let (group, plural, _) = right.target.parts()?;
        (self.exceptions.iter()).find(|kind| kind.group == group && kind.plural == plural)
    }

    /// Whether the right is needed in the namespaces that the selector adds.
    pub fn follows_selector(&self, right: &Right) -> bool {
        let is_named = |kind| {
            let set = self.settings.sets.get(&self.settings.default_set);
            set.is_some_and(|set| {
                matches!(
                    set.selection_for(&self.kinds.catalog, kind),
                    Selection::Named(_)
                )
            })
        };
        self.selector.is_some() && !self.exception(right).is_some_and(is_named)
    }

    fn of(&self, resource: &Resource) -> BTreeSet<Namespace> {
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
        Selection::Matching(_) => "a pattern, or a selector in the config file,",
    };
    bail!(
        "{origin}: {why} cannot be turned into Roles offline, because only a cluster knows which \
         namespaces that means; name them with --namespaces or --namespaces-file, or use --namespace-selector"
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

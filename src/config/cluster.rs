//! The rules for cluster-scoped kinds, from the flags and the file together.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use super::{
    kinds::{Catalog, Pick},
    rules::Filter,
    settings::Settings,
    statics::StaticObject,
};
use crate::wire::Resource;

/// How one cluster-scoped kind is served. An empty selector selects everything.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterKind {
    pub label_selector: String,
    pub field_selector: String,
    pub when_forbidden: WhenForbidden,
    /// If there are any, lists and watches show these objects alone.
    pub names: BTreeSet<Arc<str>>,
}

/// The answer when upstream refuses a list or watch with 403.
#[derive(Clone, Debug, PartialEq)]
pub enum WhenForbidden {
    Fail,
    Empty,
    /// Sorted by name.
    Static(Arc<[Value]>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterKinds {
    filters: Vec<(Pick, Filter)>,
    empty: Vec<Pick>,
    names: Vec<(Pick, Arc<str>)>,
    objects: Vec<StaticObject>,
}

impl Settings {
    pub fn when_forbidden(&self, catalog: &Catalog, resource: &Resource) -> WhenForbidden {
        ClusterKinds::new(self, catalog).when_forbidden(resource)
    }
}

impl ClusterKinds {
    pub fn new(settings: &Settings, catalog: &Catalog) -> Self {
        let rules = &settings.cluster_kinds;
        let empty = rules
            .iter()
            .filter(|rule| rule.empty)
            .map(|rule| &rule.name);
        let in_file = rules.iter().flat_map(|rule| {
            let pick = catalog.pick(&rule.name);
            rule.names.iter().map(move |name| (pick.clone(), name))
        });
        let in_flags = settings
            .names
            .iter()
            .map(|(kind, name)| (catalog.pick(kind), name));
        let names = in_file.chain(in_flags);
        Self {
            names: names
                .map(|(pick, name)| (pick, name.as_str().into()))
                .collect(),
            filters: rules
                .iter()
                .map(|rule| (catalog.pick(&rule.name), rule.filter.clone()))
                .collect(),
            empty: empty
                .chain(&settings.empty)
                .map(|name| catalog.pick(name))
                .collect(),
            objects: settings
                .static_objects
                .iter()
                .map(|object| object.value.clone())
                .collect(),
        }
    }

    /// `None` for a kind that stays untouched.
    pub fn get(&self, resource: &Resource) -> Option<ClusterKind> {
        let filter = self.filters.iter().find(|(pick, _)| pick.is(resource));
        let filter = filter.map(|(_, filter)| filter.clone()).unwrap_or_default();
        let when_forbidden = self.when_forbidden(resource);
        let names: BTreeSet<_> = self.names(resource).cloned().collect();
        let untouched = filter == Filter::default()
            && when_forbidden == WhenForbidden::Fail
            && names.is_empty();
        (!resource.namespaced && !untouched).then_some(ClusterKind {
            label_selector: filter.label_selector,
            field_selector: filter.field_selector,
            when_forbidden,
            names,
        })
    }

    fn names(&self, resource: &Resource) -> impl Iterator<Item = &Arc<str>> {
        let of_kind = self.names.iter().filter(|(pick, _)| pick.is(resource));
        of_kind.map(|(_, name)| name)
    }

    pub fn when_forbidden(&self, resource: &Resource) -> WhenForbidden {
        let is_of_kind = |object: &&StaticObject| {
            object.group() == resource.group && object.kind == resource.kind
        };
        let objects: Vec<_> = self.objects.iter().filter(is_of_kind).collect();
        let api_version = resource.api_version();
        if self.names(resource).next().is_some() {
            // The real objects were asked for, so nothing may stand in for them.
            return WhenForbidden::Fail;
        }
        if objects
            .iter()
            .any(|object| object.api_version != api_version)
        {
            // nsmux cannot convert between versions, and a shorter list would be a lie.
            WhenForbidden::Fail
        } else if !objects.is_empty() {
            WhenForbidden::Static(objects.iter().map(|object| object.json.clone()).collect())
        } else if self.empty.iter().any(|pick| pick.is(resource)) {
            WhenForbidden::Empty
        } else {
            WhenForbidden::Fail
        }
    }
}

//! What a set shows of one resource.

use std::{collections::BTreeSet, sync::Arc};

use crate::object::{Members, Namespace, Source};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// For all namespaces this is just [`Namespace::all`], and `field_selector` has the exclusions.
    pub namespaces: Arc<BTreeSet<Namespace>>,
    /// Cluster-scoped objects that are read one by one.
    pub names: BTreeSet<Arc<str>>,
    pub label_selector: String,
    pub field_selector: String,
    pub strip_managed_fields: bool,
    pub skip_forbidden: bool,
}

impl Scope {
    pub fn whole_cluster() -> Self {
        Self {
            namespaces: Arc::new([Namespace::all()].into()),
            ..Self::default()
        }
    }

    pub(in crate::cache) fn sources(&self) -> Members {
        let namespaces = self.namespaces.iter().cloned().map(Source::Namespace);
        Members::new(
            namespaces
                .chain(self.names.iter().cloned().map(Source::Name))
                .collect(),
        )
    }

    pub(in crate::cache) fn is_empty(&self) -> bool {
        self.namespaces.is_empty() && self.names.is_empty()
    }

    pub(in crate::cache) fn is_whole_cluster(&self) -> bool {
        self.namespaces.first().is_some_and(Namespace::is_all)
    }

    /// No rule for the kind hides objects, or parts of them.
    pub(in crate::cache) fn shows_objects_whole(&self) -> bool {
        self.label_selector.is_empty()
            && self.field_selector.is_empty()
            && !self.strip_managed_fields
    }

    /// Only such a change can be told to open watches as events.
    pub(in crate::cache) fn differs_in_sources_only(&self, other: &Self) -> bool {
        self.label_selector == other.label_selector
            && self.field_selector == other.field_selector
            && self.strip_managed_fields == other.strip_managed_fields
            && self.is_whole_cluster() == other.is_whole_cluster()
    }
}

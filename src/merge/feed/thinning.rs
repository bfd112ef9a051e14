//! Lets a feed go on without the content of its objects. A client that is itself a cache needs no
//! second copy, so the store keeps only keys and resourceVersions, and watchers read the journal.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    merge::{feed::Feed, journal::Change},
    object::Object,
};

/// What a thin feed keeps whole.
pub trait Thinning: Send + Sync {
    fn keeps(&self, object: &Object) -> bool;

    fn keeps_event(&self, change: &Change) -> bool;

    /// The object without its body.
    fn stub(&self, object: &Object) -> Object;
}

impl Feed {
    /// From now on it serves no list, and no further query.
    pub fn thin(&mut self, thinning: Arc<dyn Thinning>) {
        self.thinning = Some(thinning.clone());
        let unwanted = self.store.iter().filter(|object| !thinning.keeps(object));
        for stub in Vec::from_iter(unwanted.map(|object| thinning.stub(object))) {
            self.store.insert(stub);
        }
        self.journal.edit(|change| thin_event(&*thinning, change));
    }

    pub fn thinning(&self) -> Option<&Arc<dyn Thinning>> {
        self.thinning.as_ref()
    }

    /// Puts the object into the store, and gives the version that it replaces.
    pub(super) fn keep(&mut self, object: Object) -> Option<Object> {
        self.store.insert(match &self.thinning {
            Some(thinning) if !thinning.keeps(&object) => thinning.stub(&object),
            _ => object,
        })
    }

    /// The change as the journal is to keep it.
    pub(super) fn thinned(&self, mut change: Change) -> Change {
        if let Some(thinning) = &self.thinning {
            thin_event(&**thinning, &mut change);
        }
        change
    }
}

/// An event that nobody wants keeps its place, but has no frame.
fn thin_event(thinning: &dyn Thinning, change: &mut Change) {
    if !thinning.keeps_event(change) {
        change.event.object = thinning.stub(&change.event.object);
        (change.event.frame, change.relabelled) = (Bytes::new(), None);
    }
}

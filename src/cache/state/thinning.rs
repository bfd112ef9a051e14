//! Chooses what a feed still keeps whole once its objects no longer fit.

use std::sync::{Arc, atomic::Ordering};

use bytes::Bytes;

use super::{
    feed_handle::FeedHandle, locked::State, narrowing::Narrowing, query::Query,
    resource::ResourceCache,
};
use crate::{
    cache::memory::budget::Budget,
    merge::{Change, FeedId, LIST_PATIENCE, Thinning},
    object::{LabelBits, Object},
};

/// Keeps the objects that narrower queries select: when one leaves a selector, its watchers are
/// sent the version before.
struct KeepSelected {
    owner: Arc<Query>,
    narrower: Vec<Narrowing>,
    bytes: Arc<Budget>,
}

impl Thinning for KeepSelected {
    fn keeps(&self, object: &Object) -> bool {
        self.narrower.iter().any(|it| it.selects(object))
    }

    fn keeps_event(&self, change: &Change) -> bool {
        is_asked_for(&self.owner) || self.narrower.iter().any(|it| it.sees(change))
    }

    fn stub(&self, object: &Object) -> Object {
        let mut stub = Object {
            key: object.key.clone(),
            rv: object.rv,
            body: Bytes::new(),
            labels_at: 0..0,
            label_bits: LabelBits::default(),
        };
        stub.body = self.bytes.attach(Bytes::new(), stub.weight());
        stub
    }
}

/// Whether a client wants all that the query's feed has, or soon may again.
pub(super) fn is_asked_for(owner: &Query) -> bool {
    owner.has_clients.load(Ordering::Relaxed) && owner.idle_for() < LIST_PATIENCE
}

impl ResourceCache {
    /// For a feed that is to begin with no objects in memory.
    pub fn keep_nothing(&self, query: &Arc<Query>) -> Arc<dyn Thinning> {
        Arc::new(KeepSelected {
            owner: query.clone(),
            narrower: Vec::new(),
            bytes: self.context.bytes.clone(),
        })
    }

    /// Makes the feed thin, unless it is already, and gives what it keeps.
    pub fn thin_feed(&self, id: FeedId) -> Option<Arc<dyn Thinning>> {
        self.update(|state| {
            if let Some(thinning) = state.index.feed(id)?.thinning() {
                return Some(thinning.clone());
            }
            let handle = state.running.get(&id)?.handle.clone();
            let thinning: Arc<dyn Thinning> = Arc::new(KeepSelected {
                owner: handle.query.clone(),
                narrower: state.narrower_queries(&handle),
                bytes: self.context.bytes.clone(),
            });
            let resource = &state.resource;
            tracing::info!(set = self.set, %resource, "at --max-cache-bytes, a feed gives up its objects; its watches go on, and its lists are read upstream");
            state.index.feed_mut(id)?.thin(thinning.clone());
            Some(thinning)
        })
    }
}

impl State {
    fn narrower_queries(&self, feed: &FeedHandle) -> Vec<Narrowing> {
        let is_served = |query: &&Arc<Query>| {
            query.id != feed.query.id && self.index.feed_of(query.id) == Some(feed.id)
        };
        self.queries
            .iter()
            .filter(is_served)
            .filter_map(|query| feed.narrowing(query))
            .collect()
    }
}

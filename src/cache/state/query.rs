//! One query: a resource in one encoding, with one client's selectors.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    cache::source::{
        failure::Failure, paging::PageSize, portion::Stride, reader::Reader, snapshot::Listed,
    },
    merge::{Filter, QueryId, ReadGeneration},
    shared_read::SharedRead,
    wire::{Resource, Shape},
};

/// How long a list that did not fit is streamed without another try, which would waste a read.
const STREAMED_FOR: Duration = Duration::from_secs(300);

type FreshReads = SharedRead<Result<Fresh, Failure>>;

pub struct Query {
    pub id: QueryId,
    pub reader: Reader,
    /// One for whole lists, and one for the first pages of each size.
    fresh_reads: Mutex<BTreeMap<Option<PageSize>, Weak<FreshReads>>>,
    /// The whole lists that may still be in memory, the newest last.
    pub lists: Mutex<Vec<Weak<Listed>>>,
    pub feed_starts: SharedRead<Result<(), Failure>>,
    /// Of a feed that narrower queries want.
    pub wide_starts: SharedRead<()>,
    /// A client has made a request of it. The query of a wide feed may have had none.
    pub has_clients: AtomicBool,
    /// It has been watched, or listed in a way that memory can answer.
    pub wants_feed: AtomicBool,
    /// Kept for a moment, since the watch that follows a list can start its feed from it.
    pub last_list: Mutex<Option<(Fresh, Instant)>>,
    /// The highest resourceVersion from which a watch was refused.
    pub refused: AtomicU64,
    /// When its list last failed to fit into the cache.
    outgrew: Mutex<Option<Instant>>,
    pub stride: Stride,
    /// What requests that still hold a closed query are told.
    pub closed: OnceLock<Failure>,
    /// How many guards there are, and when the last was dropped.
    usage: Mutex<(usize, Instant)>,
}

/// A snapshot of the cluster as it was at some moment after `began`.
#[derive(Clone)]
pub struct Fresh {
    pub listed: Arc<Listed>,
    pub generation: ReadGeneration,
    pub began: std::time::Instant,
}

/// Keeps a query from being dropped as idle.
pub struct QueryGuard(Arc<Query>);

impl Query {
    pub fn new(id: QueryId, reader: Reader) -> Self {
        Self {
            id,
            reader,
            fresh_reads: Mutex::default(),
            lists: Mutex::default(),
            feed_starts: SharedRead::default(),
            wide_starts: SharedRead::default(),
            has_clients: AtomicBool::new(false),
            wants_feed: AtomicBool::new(false),
            last_list: Mutex::default(),
            refused: AtomicU64::new(0),
            outgrew: Mutex::default(),
            stride: Stride::default(),
            closed: OnceLock::new(),
            usage: Mutex::new((0, Instant::now())),
        }
    }

    pub fn fresh_reads(&self, page: Option<PageSize>) -> Arc<FreshReads> {
        let mut all = self.fresh_reads.lock();
        all.retain(|_, reads| reads.strong_count() > 0);
        let reads = all.get(&page).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(page, Arc::downgrade(&reads));
        reads
    }

    /// A Table has cells, such as Age, that change with no event.
    pub fn is_table(&self) -> bool {
        matches!(self.reader.spec.codec.encoding().shape, Shape::Table { .. })
    }

    /// Whether it is of this `version` of its resource, and that is `now` gone or another thing.
    pub fn is_outdated(&self, version: &Resource, now: Option<&Resource>) -> bool {
        let own = &self.reader.spec.resource;
        own.version == version.version
            && now.is_none_or(|now| (&now.kind, now.namespaced) != (&own.kind, own.namespaced))
    }

    /// Whether its list is taken not to fit into the cache.
    pub fn is_large(&self) -> bool {
        self.outgrew
            .lock()
            .is_some_and(|at| at.elapsed() < STREAMED_FOR)
    }

    pub fn set_large(&self, is_large: bool) {
        *self.outgrew.lock() = is_large.then(Instant::now);
    }

    pub fn guard(self: &Arc<Self>) -> QueryGuard {
        self.usage.lock().0 += 1;
        QueryGuard(self.clone())
    }

    pub fn idle_for(&self) -> Duration {
        match *self.usage.lock() {
            (0, last_used) => last_used.elapsed(),
            _ => Duration::ZERO,
        }
    }
}

/// Tells from a write's reply whether the reader's query selects the object.
pub fn filter(reader: &Reader) -> Filter {
    let (selectors, has_others) = (
        reader.selectors.clone(),
        !reader.spec.other_parameters.is_empty(),
    );
    Arc::new(move |key, object_labels| {
        let (labels, fields) = selectors.as_deref()?;
        if !labels.matches(object_labels) {
            return Some(false);
        }
        fields.matches_key(key).filter(|_| !has_others)
    })
}

impl Deref for QueryGuard {
    type Target = Arc<Query>;

    fn deref(&self) -> &Arc<Query> {
        &self.0
    }
}

impl Drop for QueryGuard {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        *usage = (usage.0 - 1, Instant::now());
    }
}

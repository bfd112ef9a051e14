//! What all the resources of one cache share.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio_util::sync::CancellationToken;

use super::{served::ServedResources, settings::Settings};
use crate::{
    cache::memory::{budget::Budget, eviction::Evictor},
    config::limits::Limits,
    merge::Rules,
};

pub struct Context {
    pub rules: Rules,
    pub limits: Limits,
    pub served: ServedResources,
    /// Ends watches cleanly.
    pub shutdown: CancellationToken,
    pub bytes: Arc<Budget>,
    pub feeds: Arc<Budget>,
    pub watchers: Arc<Budget>,
    pub upstream_watches: Arc<Budget>,
    pub evictor: Arc<Evictor>,
    serial: AtomicU64,
}

impl Context {
    pub fn new(
        Settings { rules, limits }: Settings,
        served: ServedResources,
        shutdown: CancellationToken,
    ) -> Self {
        let bytes = Budget::bytes(limits.max_cache_bytes());
        let evictor = Evictor::new(bytes.clone());
        Self {
            feeds: Budget::feeds(limits.max_feeds),
            watchers: Budget::watchers(limits.max_watchers),
            upstream_watches: Budget::upstream_watches(limits.max_upstream_watches),
            evictor,
            serial: AtomicU64::new(0),
            rules,
            limits,
            served,
            shutdown,
            bytes,
        }
    }

    /// What a journal must shrink to while memory is short. Old events are worth less than room
    /// for objects and lists, so the journals then share a quarter of the cache.
    pub fn journal_ration(&self) -> Option<usize> {
        let share = || self.bytes.most() / 4 / self.feeds.used().max(1);
        self.bytes.is_running_short().then(share)
    }

    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
}

/// The time for the merge core. It is tokio's, which a test can pause.
pub fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}

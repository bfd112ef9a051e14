//! When a feed's store may stand in for the API server.

use std::{sync::Arc, time::Instant};

use super::{
    failure::Failure,
    query::{Fresh, Query},
    running::Running,
    snapshot::{Listed, Versioning},
};
use crate::{
    merge::{Feed, Ledger, Owed, Rv, Snapshot},
    wire::{Shape, Version},
};

/// A store's snapshot, and whatever was taken from the ledger along with it.
pub struct Remembered<T> {
    pub running: Arc<Running>,
    pub listed: Arc<Listed>,
    pub along: T,
}

impl Query {
    /// Calls `take` if the store is good enough for `version`, after any wait that this needs.
    pub async fn remember<T>(
        &self,
        version: Version,
        take: impl FnOnce(&mut Ledger) -> Option<(Snapshot, T)>,
    ) -> Result<Option<Remembered<T>>, Failure> {
        let asked = Instant::now();
        let rules = self.mux.context.rules;
        let must_show_writes = version == Version::Unset;
        if must_show_writes && !rules.cached_reads {
            return Ok(None);
        }
        self.ticket().await?;
        // A stored Table is only better than none.
        let usable = |running: &Arc<Running>| !self.goes_stale() || running.warning().is_some();
        let Some(running) = self.running().filter(usable) else {
            return Ok(None);
        };
        if must_show_writes {
            // Past the cap, a fresh snapshot is the quicker way to show them.
            let shown = running.until(|feed| feed.owed(asked) != Owed::Soon);
            let _ = tokio::time::timeout(rules.write_wait, shown).await;
        }

        let taken = {
            let ledger = &mut self.mux.state.lock().ledger;
            let good = |feed: &Feed| !must_show_writes || feed.owed(asked) == Owed::Nothing;
            ledger
                .feed(running.id)
                .is_some_and(good)
                .then(|| take(ledger))
                .flatten()
        };
        let Some((snapshot, along)) = taken else {
            return Ok(None);
        };
        // It shares the feed's bytes, so only its index is charged.
        let charge = self
            .reader
            .bytes
            .charge(size_of_val(snapshot.objects.as_slice()))?;
        let listed = Listed {
            snapshot,
            versioning: Versioning::Exact,
            codec: running.codec(),
            charge: charge.into(),
        };
        Ok(Some(Remembered {
            running,
            listed: Arc::new(listed),
            along,
        }))
    }

    /// Starts a feed, if the next list like this one could then come from memory.
    pub async fn prepare_to_remember(self: &Arc<Self>, version: Version, fresh: &Fresh) {
        let wanted = version == Version::Any
            || (version == Version::Unset && self.mux.context.rules.cached_reads);
        if !wanted || self.goes_stale() || !self.reader.resource.supports("watch") {
            return;
        }
        match self.ensure_feed(fresh.listed.snapshot.rv).await {
            Ok(_) => self.compare_with_feed(fresh),
            // An account that may only list still gets its list.
            Err(failure) => tracing::debug!(
                "serving a list without caching it: {}",
                failure.status.message
            ),
        }
    }

    pub fn compare_with_feed(&self, fresh: &Fresh) {
        if self.mux.context.rules.cached_reads {
            self.mux.with_ledger(|ledger| {
                let feed = ledger
                    .feed_of(self.id)
                    .filter(|_| ledger.is_current(&fresh.ticket));
                if let Some(feed) = feed.and_then(|id| ledger.feed_mut(id)) {
                    feed.compare(&fresh.listed.snapshot, fresh.began, Instant::now());
                }
            });
        }
    }

    /// A Table has cells, such as Age, that change with no event.
    fn goes_stale(&self) -> bool {
        matches!(self.reader.encoding.shape, Shape::Table { .. })
    }
}

/// The oldest state that a request with this resourceVersion accepts.
pub fn oldest(version: Version) -> Rv {
    match version {
        Version::At(rv) => rv,
        Version::Unset | Version::Any => Rv(0),
    }
}

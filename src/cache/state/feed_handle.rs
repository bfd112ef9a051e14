//! What a running feed has besides its state in the merge core.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    context::Context, narrowing::Narrowing, notifier::Notifier, query::Query,
    thinning::is_asked_for,
};
use crate::{
    cache::{
        memory::budget::Charge,
        source::failure::{Failure, name_some},
    },
    merge::{Feed, FeedId, Gone},
    object::Source,
    shared_read::SharedRead,
    telemetry::{Share, metrics::METRICS},
    wire::Codec,
};

/// With more under way at once, one read of the feed's own query is the cheaper way for them all.
const NARROW_READS: usize = 2;

/// Held by the feed's tasks and watchers, also after it has ended.
pub struct FeedHandle {
    pub id: FeedId,
    pub query: Arc<Query>,
    pub codec: Mutex<Codec>,
    pub watchers: Arc<Notifier>,
    /// These want to know of a source's progress too, and not only of events.
    pub namespace_watchers: Arc<Notifier>,
    /// For the fresh reads that narrower queries make by themselves.
    pub narrow_reads: Semaphore,
    pub timer_moved: Notify,
    pub set_changed: Notify,
    /// Something may be waiting for a source's progress.
    pub progress_awaited: Notify,
    pub revision_checks: SharedRead<Result<(), Failure>>,
    pub ended: CancellationToken,
    cause: OnceLock<Gone>,
}

/// Dropped when the feed ends, which gives back its shares of the limits and the gauges.
pub struct RunningFeed {
    pub handle: Arc<FeedHandle>,
    /// The sources that have no upstream watch.
    pub troubles: BTreeMap<Source, Trouble>,
    _slot: Charge,
    /// One upstream watch for each source.
    pub watches: Charge,
    objects: Share,
    journal_bytes: Share,
    lagging: Share,
    timeout: Option<std::time::Instant>,
    was_paused: bool,
}

pub struct Trouble {
    pub since: Instant,
    pub failure: Failure,
}

impl FeedHandle {
    /// Why the feed ended. Ask only once it has.
    pub fn cause(&self) -> Gone {
        self.cause.get().copied().unwrap_or(Gone::Idle)
    }

    pub fn codec(&self) -> Codec {
        self.codec.lock().clone()
    }

    /// `None` for a query that this feed cannot serve.
    pub fn narrowing(&self, query: &Query) -> Option<Narrowing> {
        let own = &self.query.reader;
        match query.id == self.query.id {
            true => Some(Narrowing::none(own)),
            false => Narrowing::between(own, &query.reader),
        }
    }
}

impl RunningFeed {
    pub fn new(id: FeedId, query: Arc<Query>, codec: Codec, slot: Charge, watches: Charge) -> Self {
        let handle = FeedHandle {
            id,
            query,
            codec: Mutex::new(codec),
            watchers: Notifier::new(),
            namespace_watchers: Notifier::new(),
            narrow_reads: Semaphore::new(NARROW_READS),
            timer_moved: Notify::new(),
            set_changed: Notify::new(),
            progress_awaited: Notify::new(),
            revision_checks: SharedRead::default(),
            ended: CancellationToken::new(),
            cause: OnceLock::new(),
        };
        Self {
            handle: Arc::new(handle),
            troubles: BTreeMap::new(),
            _slot: slot,
            watches,
            objects: Share::of(&METRICS.cache_objects),
            journal_bytes: Share::of(&METRICS.journal_bytes),
            lagging: Share::of(&METRICS.lagging_namespaces),
            timeout: None,
            was_paused: false,
        }
    }

    /// Brings metrics, limits and the feed's tasks up to date after a change. Tells whether its
    /// watchers have something to read.
    pub fn after_change(&mut self, feed: &mut Feed, context: &Context) -> bool {
        // A feed that only narrower queries use makes room by becoming thin. A shorter journal could
        // cost them their watches, for events that they do not select.
        let can_thin = || feed.thinning().is_none() && !is_asked_for(&self.handle.query);
        if let Some(ration) = context.journal_ration().filter(|_| !can_thin()) {
            feed.trim_journal(ration);
        }
        let tally = feed.poll_tally();
        METRICS.events.inc_by(tally.released);
        METRICS.late_events.inc_by(tally.late);
        METRICS.write_waits_expired.inc_by(tally.waits_expired);
        self.objects.set(feed.objects());
        self.journal_bytes.set(feed.journal_bytes());

        let timeout = feed.poll_timeout();
        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.handle.timer_moved.notify_one();
        }
        if feed.is_paused() {
            self.handle.set_changed.notify_one();
        }
        if feed.may_await() {
            self.handle.progress_awaited.notify_waiters();
        }
        self.handle.namespace_watchers.notify();
        let was_paused = std::mem::replace(&mut self.was_paused, feed.is_paused());
        tally.released + tally.proofs > 0 || (was_paused && !feed.is_paused())
    }

    pub fn watchers(&self) -> usize {
        self.handle.watchers.listeners() + self.handle.namespace_watchers.listeners()
    }

    pub fn end(self, set: &str, cause: Gone) {
        let resource = &self.handle.query.reader.spec.resource;
        if cause == Gone::Idle {
            tracing::debug!(set, %resource, "dropped an idle feed");
        } else {
            tracing::warn!(set, %resource, cause = cause.label(), "ending the query's watches with a 410: {cause}");
        }
        self.handle.cause.get_or_init(|| cause);
        self.handle.ended.cancel();
        self.handle.watchers.notify_now();
        self.handle.namespace_watchers.notify_now();
    }

    pub fn set_trouble(&mut self, set: &str, source: &Source, trouble: Option<Trouble>) {
        let troubles = &mut self.troubles;
        if let Some(trouble) = trouble {
            // An outage hits every source alike, and one line says so.
            let refused = trouble.failure.forbidden.is_some() && !troubles.contains_key(source);
            if troubles.is_empty() || refused {
                tracing::warn!(set, "{}; retrying", trouble.failure.status.message);
            }
            troubles.insert(source.clone(), trouble);
        } else if troubles.remove(source).is_some() && troubles.is_empty() {
            let resource = &self.handle.query.reader.spec.resource;
            tracing::info!(set, %resource, "every namespace is watched again");
        }
        self.lagging.set(troubles.len());
    }

    /// The text of the Warning header that goes with a reply from a store that may be behind.
    pub fn warning(&self) -> Option<String> {
        let place = if self.troubles.contains_key(&Source::all()) {
            "all namespaces".into()
        } else {
            name_some(self.troubles.keys())?
        };
        let resource = &self.handle.query.reader.spec.resource;
        Some(format!(
            "nsmux cannot watch {resource} in {place} at present, so this reply may be stale"
        ))
    }
}

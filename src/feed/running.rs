//! A feed that is running: the handle through which its tasks and watchers reach the core.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{bell::Bell, budget::Charge, failure::Failure, query::Query, skip::name_some};
use crate::{
    merge::{Feed, FeedId, Gone, Ledger, Namespace},
    telemetry::{Share, metrics::METRICS},
    wire::Codec,
};

pub struct Running {
    pub id: FeedId,
    pub query: Arc<Query>,
    pub bell: Arc<Bell>,
    /// For the supervisor: a timer moved, or a namespace should be asked for a bookmark.
    pub chores: Notify,
    /// For the supervisor: the set is changing.
    pub pauses: Notify,
    pub retired: CancellationToken,

    /// Held while the revision is checked. It tells when the last good check began.
    pub checked: tokio::sync::Mutex<Option<Instant>>,
    /// Any change at all.
    activity: Notify,
    cause: OnceLock<Gone>,
    codec: Mutex<Codec>,
    accounts: Mutex<Option<Accounts>>,
    troubles: Mutex<Troubles>,
}

/// Given back when the epoch ends, though a stalled watcher may hold the handle for longer.
struct Accounts {
    _slot: Charge,
    bytes: Charge,
    objects: Share,
    journal_bytes: Share,
    timeout: Option<Instant>,
    was_paused: bool,
}

struct Troubles {
    by_namespace: BTreeMap<Namespace, Trouble>,
    gauge: Share,
}

/// Why a namespace has no upstream watch.
#[derive(Clone)]
pub struct Trouble {
    pub since: Instant,
    pub failure: Failure,
}

/// Who is to be woken, once the lock is free for them.
#[derive(Clone, Copy, Default)]
pub struct News {
    watchers: bool,
    supervisor: bool,
    paused: bool,
}

impl Running {
    pub fn new(id: FeedId, query: Arc<Query>, codec: Codec, slot: Charge, bytes: usize) -> Self {
        let mut accounts = Accounts {
            _slot: slot,
            bytes: query.reader.bytes.no_charge(),
            objects: Share::of(&METRICS.cache_objects),
            journal_bytes: Share::of(&METRICS.journal_bytes),
            timeout: None,
            was_paused: false,
        };
        accounts.bytes.take_over(bytes);
        let troubles = Troubles {
            by_namespace: BTreeMap::new(),
            gauge: Share::of(&METRICS.lagging_namespaces),
        };
        Self {
            id,
            query,
            bell: Bell::new(),
            chores: Notify::new(),
            pauses: Notify::new(),
            retired: CancellationToken::new(),

            checked: tokio::sync::Mutex::default(),
            activity: Notify::new(),
            cause: OnceLock::new(),
            codec: Mutex::new(codec),
            accounts: Mutex::new(Some(accounts)),
            troubles: Mutex::new(troubles),
        }
    }

    /// `None` once the epoch has ended.
    pub fn peek<T>(&self, look: impl FnOnce(&Feed) -> T) -> Option<T> {
        self.query.mux.state.lock().ledger.feed(self.id).map(look)
    }

    /// Changes this feed alone, at a cost that does not depend on the others.
    pub fn update<T>(&self, change: impl FnOnce(&mut Feed) -> T) -> Option<T> {
        let mut state = self.query.mux.state.lock();
        let result = state.ledger.feed_mut(self.id).map(change);
        let news = self.take_stock(&mut state.ledger);
        state.retire_ended();
        drop(state);
        self.announce(news);
        result
    }

    /// Waits until `holds` does, or the epoch has ended.
    pub async fn until(&self, holds: impl Fn(&Feed) -> bool) {
        loop {
            let activity = self.activity.notified();
            if self.peek(&holds) != Some(false) {
                return;
            }
            activity.await;
        }
    }

    pub fn end(&self, cause: Gone) {
        self.query
            .mux
            .with_ledger(|ledger| ledger.end_epoch(self.id, cause));
    }

    /// Why the epoch ended. Ask only once [`Self::peek`] has given `None`.
    pub fn cause(&self) -> Gone {
        self.cause.get().copied().unwrap_or(Gone::Idle)
    }

    pub fn codec(&self) -> Codec {
        self.codec.lock().clone()
    }

    pub fn set_codec(&self, codec: Codec) {
        *self.codec.lock() = codec;
    }

    /// Books what the last change did to the feed.
    pub fn take_stock(&self, ledger: &mut Ledger) -> News {
        let mut accounts = self.accounts.lock();
        let Some((feed, accounts)) = ledger.feed_mut(self.id).zip(accounts.as_mut()) else {
            return News::default();
        };
        if let Some(ration) = self.query.mux.context.journal_ration() {
            feed.trim_journal(ration);
        }
        let tally = feed.poll_tally();
        METRICS.events.inc_by(tally.released);
        METRICS.late_events.inc_by(tally.late);
        METRICS.write_waits_expired.inc_by(tally.waits_expired);
        accounts.objects.set(feed.objects());
        accounts.journal_bytes.set(feed.journal_bytes());

        let timeout = feed.poll_timeout();
        let timer_moved = std::mem::replace(&mut accounts.timeout, timeout) != timeout;
        let resumed =
            std::mem::replace(&mut accounts.was_paused, feed.is_paused()) && !feed.is_paused();
        let news = News {
            watchers: tally.released > 0 || resumed,
            supervisor: timer_moved || feed.lagging().next().is_some(),
            paused: feed.is_paused(),
        };
        if accounts.bytes.resize(feed.bytes()).is_err() {
            ledger.end_epoch(self.id, Gone::CacheFull);
        }
        news
    }

    pub fn announce(&self, news: News) {
        if news.watchers {
            self.bell.ring();
        }
        if news.supervisor {
            self.chores.notify_one();
        }
        if news.paused {
            self.pauses.notify_one();
        }
        self.activity.notify_waiters();
    }

    /// The ledger has dropped the feed.
    pub fn retire(&self, cause: Gone) {
        let (set, resource) = (&self.query.mux.set, &self.query.reader.resource);
        if cause == Gone::Idle {
            tracing::debug!(set, %resource, "dropped an idle feed");
        } else {
            tracing::warn!(set, %resource, cause = cause.label(), "ending the query's watches with a 410: {cause}");
        }
        self.cause.get_or_init(|| cause);
        self.accounts.lock().take();
        self.change_troubles(BTreeMap::clear);
        self.retired.cancel();
        self.bell.ring_now();
        self.activity.notify_waiters();
    }

    pub fn note_trouble(&self, namespace: &Namespace, trouble: Trouble) {
        if self.cause.get().is_some() {
            return;
        }
        self.change_troubles(|troubles| {
            // An outage hits every namespace alike, and one line says so.
            let refused = trouble.failure.refused.is_some() && !troubles.contains_key(namespace);
            if troubles.is_empty() || refused {
                tracing::warn!(
                    set = self.query.mux.set,
                    "{}; retrying",
                    trouble.failure.status.message
                );
            }
            troubles.insert(namespace.clone(), trouble);
        });
    }

    pub fn clear_trouble(&self, namespace: &Namespace) {
        self.change_troubles(|troubles| {
            if troubles.remove(namespace).is_some() && troubles.is_empty() {
                let resource = &self.query.reader.resource;
                tracing::info!(set = self.query.mux.set, %resource, "every namespace is watched again");
            }
        });
    }

    pub fn troubles(&self) -> BTreeMap<Namespace, Trouble> {
        self.troubles.lock().by_namespace.clone()
    }

    /// The text of the Warning header that goes with a reply from a store that may be behind.
    pub fn warning(&self) -> Option<String> {
        let troubles = self.troubles.lock();
        let names = name_some(troubles.by_namespace.keys().cloned())?;
        let place = if names.is_empty() {
            "all namespaces"
        } else {
            &names
        };
        Some(format!(
            "nsmux cannot watch {} in {place} at present, so this reply may be stale",
            self.query.reader.resource
        ))
    }

    fn change_troubles(&self, change: impl FnOnce(&mut BTreeMap<Namespace, Trouble>)) {
        let Troubles {
            by_namespace,
            gauge,
        } = &mut *self.troubles.lock();
        change(by_namespace);
        gauge.set(by_namespace.len());
    }
}

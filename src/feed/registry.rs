//! Finds the state behind a request, and tells it of writes, set changes and the passing of time.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use dashmap::DashMap;
use tokio_util::sync::CancellationToken;

use super::{
    ListReply, Options, Report, WatchReply, budget::Budget, failure::Failure, mux::Mux,
    pages::Pages, query::Lease,
};
use crate::{
    config::limits::Limits,
    merge::{Key, Namespace, Outcome, Rules, Write, WriteId},
    sets::Sets,
    upstream::{Discovery, Upstream},
    wire::{ListOptions, Offer, Resource, Status},
};

const SWEEP_PERIOD: Duration = Duration::from_secs(1);

pub struct Parts {
    pub upstream: Upstream,
    pub discovery: Discovery,
    pub sets: Sets,
    pub limits: Limits,
    pub merging: Options,
    /// The state folder shows an earlier process.
    pub restarted: bool,
    /// Ends merged watches cleanly.
    pub shutdown: CancellationToken,
}

/// What all feeds share.
pub struct Context {
    pub parts: Parts,
    pub rules: Rules,
    pub bytes: Arc<Budget>,
    pub feeds: Arc<Budget>,
    pub watchers: Arc<Budget>,
    pub pages: Pages,
    serial: AtomicU64,
}

impl Context {
    /// What a journal must shrink to while memory is short. Old events are worth less than room
    /// for objects and lists, so the journals then share a quarter of the cache.
    pub fn journal_ration(&self) -> Option<usize> {
        let share = self.parts.limits.max_cache_bytes / 4 / self.feeds.used().max(1);
        self.bytes.is_running_short().then_some(share)
    }

    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }
}

/// A merged request, apart from its options.
pub struct Target<'a> {
    pub set: &'a str,
    pub resource: &'a Arc<Resource>,
    /// The encodings that the client accepts, best first.
    pub offers: &'a [Offer],
}

/// A resource in all its versions and sets: whatever one write can show up in.
#[derive(Default)]
struct Family {
    muxes: Vec<Arc<Mux>>,
    /// For a mux that is made while they are under way.
    pending: BTreeMap<WriteId, Write>,
}

type GroupResource = (String, String);

pub struct Feeds {
    context: Arc<Context>,
    families: DashMap<GroupResource, Family>,
}

impl Feeds {
    pub fn start(parts: Parts) -> Arc<Self> {
        let sets = parts.sets.clone();
        let limits = &parts.limits;
        let bytes = Budget::bytes(limits.max_cache_bytes);
        let context = Context {
            rules: parts.merging.rules(limits),

            feeds: Budget::feeds(limits.max_feeds),
            watchers: Budget::watchers(limits.max_watchers),
            pages: Pages::new(limits.max_snapshots, bytes.clone()),
            bytes,
            serial: AtomicU64::new(0),
            parts,
        };
        let feeds = Arc::new(Self {
            context: Arc::new(context),
            families: DashMap::new(),
        });
        tokio::spawn(Self::keep_house(Arc::downgrade(&feeds), sets));
        feeds
    }

    pub async fn list(
        &self,
        target: Target<'_>,
        options: &ListOptions,
    ) -> Result<(Offer, ListReply), Status> {
        self.negotiate(
            target,
            options,
            |lease| async move { lease.list(options).await },
        )
        .await
    }

    pub async fn watch(
        &self,
        target: Target<'_>,
        options: &ListOptions,
    ) -> Result<(Offer, WatchReply), Status> {
        self.negotiate(target, options, |lease| lease.watch(options))
            .await
    }

    /// Call this before the write is sent.
    pub fn begin_write(
        self: &Arc<Self>,
        family: GroupResource,
        namespace: Namespace,
        key: Option<Key>,
        ordered: bool,
    ) -> WriteTicket {
        let id = WriteId(self.context.next_serial());
        let write = Write {
            id,
            namespace,
            key,
            began: Instant::now(),
            ordered,
        };
        let mut entry = self.families.entry(family.clone()).or_default();
        for mux in &entry.muxes {
            mux.with_ledger(|ledger| ledger.handle_write_began(write.clone()));
        }
        entry.pending.insert(id, write);
        WriteTicket {
            feeds: self.clone(),
            family,
            id,
            outcome: Outcome::Unknown,
        }
    }

    pub fn report(&self) -> Report {
        Report::gather(&self.context.parts.sets.current(), &self.muxes())
    }

    /// Only upstream knows which encodings a kind has, so each is tried until it does not say 406.
    async fn negotiate<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        target: Target<'_>,
        options: &ListOptions,
        answer: impl Fn(Lease) -> F,
    ) -> Result<(Offer, T), Status> {
        let mux = self.mux(target.set, target.resource);
        mux.follow_view();
        let mut refusal = Status::not_acceptable("none of the accepted media types can be served");
        for offer in mux.in_trial_order(target.offers) {
            let result = match mux.lease(target.resource, offer.encoding, options) {
                Ok(lease) => answer(lease).await,
                Err(status) => Err(status.into()),
            };
            let failure = match result {
                Ok(reply) => return Ok((offer, reply)),
                Err(failure) => failure,
            };
            mux.handle_failure(&failure);
            if failure.status.code != 406 {
                return Err(failure.status);
            }
            mux.remember_unacceptable(offer.encoding, &failure.status);
            refusal = failure.status;
        }
        Err(refusal)
    }

    fn mux(&self, set: &str, resource: &Arc<Resource>) -> Arc<Mux> {
        let mut family = self
            .families
            .entry((resource.group.clone(), resource.plural.clone()))
            .or_default();
        let known = family
            .muxes
            .iter()
            .find(|mux| mux.set == set && mux.resource.version == resource.version);
        if let Some(mux) = known {
            return mux.clone();
        }
        // A mux is never dropped: its floor is what keeps old resourceVersions from being believed.
        let mux = Mux::new(self.context.clone(), set, resource.clone());
        for write in family.pending.values() {
            mux.with_ledger(|ledger| ledger.handle_write_began(write.clone()));
        }
        family.muxes.push(mux.clone());
        mux
    }

    fn muxes(&self) -> Vec<Arc<Mux>> {
        self.families
            .iter()
            .flat_map(|family| family.muxes.clone())
            .collect()
    }

    async fn keep_house(feeds: Weak<Self>, sets: Sets) {
        let mut views = sets.subscribe();
        loop {
            tokio::select! {
                Ok(()) = views.changed() => {}
                () = tokio::time::sleep(SWEEP_PERIOD) => {}
            }
            let Some(feeds) = feeds.upgrade() else {
                return;
            };
            feeds.context.pages.sweep();
            for mux in feeds.muxes() {
                mux.follow_view();
                mux.sweep();
                mux.probe_in_background();
            }
        }
    }
}

/// A write under way. Dropping it without an outcome means that the outcome is unknown.
pub struct WriteTicket {
    feeds: Arc<Feeds>,
    family: GroupResource,
    id: WriteId,
    outcome: Outcome,
}

impl WriteTicket {
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for WriteTicket {
    fn drop(&mut self) {
        self.feeds
            .families
            .remove_if_mut(&self.family, |_, family| {
                family.pending.remove(&self.id);
                for mux in &family.muxes {
                    mux.with_ledger(|ledger| {
                        ledger.handle_write_ended(self.id, &self.outcome, Instant::now())
                    });
                }
                family.muxes.is_empty() && family.pending.is_empty()
            });
    }
}

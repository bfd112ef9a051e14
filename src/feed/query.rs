//! One query, and the fresh reads that its lists and watches begin with.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    failure::Failure,
    mux::Mux,
    reader::{At, Reader},
    running::Running,
    snapshot::Listed,
};
use crate::{
    merge::{Namespace, QueryId, Rv, Stale, Ticket},
    wire::{Codec, Encoding, Resource, Status},
};

/// How long a list waits for the cluster's revision to reach the floor, and a set change may take.
pub const PATIENCE: Duration = Duration::from_secs(15);
pub const REVISION_POLL: Duration = Duration::from_millis(200);
/// How long a fresh snapshot is kept for a feed to adopt. A watch follows its list at once.
const ADOPTION_WINDOW: Duration = Duration::from_secs(3);

pub struct Query {
    pub id: QueryId,
    /// Unique in the process, which `id` is not.
    pub serial: u64,
    pub mux: Arc<Mux>,
    pub reader: Reader,
    /// Held while the feed is being started. It tells when and how the last start failed.
    pub starting: tokio::sync::Mutex<Option<(Instant, Failure)>>,
    /// The highest resourceVersion from which a watch was refused.
    pub refused: Mutex<Option<Rv>>,
    /// Held during a fresh read. Lists that queue here share the next one.
    reading: tokio::sync::Mutex<()>,
    last_read: Mutex<Option<LastRead>>,
    usage: Mutex<Usage>,
    closed: AtomicBool,
}

/// A snapshot of the cluster as it was at some moment after `began`.
#[derive(Clone)]
pub struct Fresh {
    pub listed: Arc<Listed>,
    pub ticket: Ticket,
    pub began: Instant,
}

struct LastRead {
    began: Instant,
    ended: Instant,
    result: Result<Fresh, Failure>,
}

struct Usage {
    leases: usize,
    last_used: Instant,
}

/// Keeps a query from being dropped as idle.
pub struct Lease(Arc<Query>);

impl Query {
    pub fn new(id: QueryId, mux: Arc<Mux>, reader: Reader) -> Self {
        Self {
            id,
            serial: mux.context.next_serial(),
            mux,
            reader,
            starting: tokio::sync::Mutex::default(),
            refused: Mutex::default(),
            reading: tokio::sync::Mutex::default(),
            last_read: Mutex::default(),
            usage: Mutex::new(Usage {
                leases: 0,
                last_used: Instant::now(),
            }),
            closed: AtomicBool::new(false),
        }
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        self.usage.lock().leases += 1;
        Lease(self.clone())
    }

    pub fn idle_for(&self) -> Duration {
        let usage = self.usage.lock();
        if usage.leases == 0 {
            usage.last_used.elapsed()
        } else {
            Duration::ZERO
        }
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    pub fn running(&self) -> Option<Arc<Running>> {
        self.mux.state.lock().running_for(self)
    }

    /// Waits until it is settled which namespaces are to be read.
    pub async fn ticket(&self) -> Result<Ticket, Failure> {
        loop {
            self.mux.ensure_probed().await?;
            if let Some(running) = self.running() {
                running.until(|feed| !feed.is_paused()).await;
            }
            let state = self.mux.state.lock();
            if self.closed.load(Ordering::Relaxed) {
                return Err(
                    try_again("the settings for this resource changed during the request").into(),
                );
            }
            if state.has_untested() || state.ledger.is_paused(self.id) {
                continue;
            }
            if state.is_locked_out() {
                return Err(self.mux.all_forbidden(&state).into());
            }
            return Ok(state.ledger.ticket());
        }
    }

    /// A fresh snapshot that is not older than `oldest`, recorded as handed out. The flag tells
    /// whether a watch from it will be accepted, which is so unless the cluster stands still.
    pub async fn fresh_cut(&self, oldest: Rv) -> Result<(Fresh, bool), Failure> {
        let began = Instant::now();
        loop {
            let fresh = self.fresh().await?;
            let Some(cut) = fresh.listed.rv() else {
                return Ok((fresh, false));
            };
            let out_of_time = began.elapsed() >= PATIENCE;
            if cut < oldest {
                // Upstream waits a moment for that revision, and words the refusal.
                self.revision_at(&fresh.ticket, At::NotOlderThan(oldest))
                    .await?;
            } else {
                match self.mux.with_ledger(|ledger| {
                    ledger.offer_cut(self.id, &fresh.ticket, cut, Instant::now())
                }) {
                    Ok(()) => return Ok((fresh, true)),
                    Err(Stale::BelowFloor) if out_of_time && self.force_cut(&fresh.ticket, cut) => {
                        return Ok((fresh, false));
                    }
                    Err(Stale::BelowFloor) => {
                        self.await_floor(began + PATIENCE).await?;
                        continue;
                    }
                    Err(Stale::Members) => {}
                }
            }
            if began.elapsed() >= PATIENCE * 2 {
                return Err(try_again(
                    "no steady snapshot could be read, as the set kept changing",
                )
                .into());
            }
            tokio::time::sleep(REVISION_POLL / 10).await;
        }
    }

    pub fn force_cut(&self, ticket: &Ticket, cut: Rv) -> bool {
        self.mux
            .with_ledger(|ledger| ledger.force_cut(self.id, ticket, cut, Instant::now()))
            .is_ok()
    }

    /// The snapshot at exactly `rv`, as far as the kind can be listed so.
    pub async fn read_at(&self, ticket: &Ticket, rv: Rv) -> Result<Arc<Listed>, Failure> {
        if ticket.members.is_empty() {
            // No list is made that would show `rv` to lie in the future.
            self.revision_at(ticket, At::NotOlderThan(rv)).await?;
        }
        let empty = Listed::empty(&self.reader, self.reader.codec.clone(), Some(rv));
        Ok(Arc::new(
            empty
                .join(&self.reader, ticket.members.iter().cloned().collect())
                .await?,
        ))
    }

    /// The last fresh snapshot, if it is at `rv` and of the present set.
    pub fn adopt(&self, rv: Rv) -> Option<Arc<Listed>> {
        let fresh = self
            .last_read
            .lock()
            .as_ref()?
            .result
            .as_ref()
            .ok()?
            .clone();
        let current = self.mux.state.lock().ledger.is_current(&fresh.ticket);
        (current && fresh.listed.rv() == Some(rv)).then_some(fresh.listed)
    }

    /// An adopted snapshot would otherwise keep objects alive after the feed has replaced them.
    pub fn forget_read_at(&self, rv: Rv) {
        let adopted = |read: &mut LastRead| {
            read.result
                .as_ref()
                .is_ok_and(|fresh| fresh.listed.rv() == Some(rv))
        };
        self.last_read.lock().take_if(adopted);
    }

    pub fn forget_old_read(&self) {
        self.last_read
            .lock()
            .take_if(|read| read.ended.elapsed() >= ADOPTION_WINDOW);
    }

    /// Reads the cluster's revision, and reports it to the ledger.
    pub async fn revision(&self, ticket: &Ticket) -> Result<(Option<Rv>, Codec), Failure> {
        let (revision, codec) = self.revision_at(ticket, At::Latest).await?;
        self.report_revision(ticket, revision);
        Ok((revision, codec))
    }

    async fn revision_at(&self, ticket: &Ticket, at: At) -> Result<(Option<Rv>, Codec), Failure> {
        let mut refusal = None;
        // Any namespace can tell, and one that is forbidden must not keep others from joining.
        for namespace in ticket.members.iter() {
            match self.reader.revision(namespace, at).await {
                Err(failure) if failure.refused.is_some() => refusal = refusal.or(Some(failure)),
                other => return other,
            }
        }
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        // Only a selector or pattern can match nothing, and they come with this right.
        let (revision, _) = self
            .namespace_reader()
            .revision(&Namespace::all(), at)
            .await?;
        Ok((revision, self.reader.codec.clone()))
    }

    pub fn report_revision(&self, ticket: &Ticket, revision: Option<Rv>) {
        if let Some(revision) = revision {
            self.mux
                .with_ledger(|ledger| ledger.handle_revision(ticket, revision));
        }
    }

    async fn await_floor(&self, deadline: Instant) -> Result<(), Failure> {
        while Instant::now() < deadline {
            let (revision, _) = self.revision(&self.ticket().await?).await?;
            if revision
                .is_none_or(|revision| revision >= self.mux.state.lock().ledger.floor_of(self.id))
            {
                break;
            }
            tokio::time::sleep(REVISION_POLL).await;
        }
        Ok(())
    }

    async fn fresh(&self) -> Result<Fresh, Failure> {
        let asked = Instant::now();
        let _turn = self.reading.lock().await;
        {
            // A read that began before the request came could miss a write that preceded it.
            let mut last_read = self.last_read.lock();
            match last_read.as_ref().filter(|read| read.began > asked) {
                Some(read) => return read.result.clone(),
                None => *last_read = None,
            }
        }
        let began = Instant::now();
        let mut result = self.read_latest(began).await;
        // The revision was compacted between the first namespace and a later one.
        for _ in 0..2 {
            if result.as_ref().is_err_and(Failure::is_expired) {
                result = self.read_latest(began).await;
            }
        }
        *self.last_read.lock() = Some(LastRead {
            began,
            ended: Instant::now(),
            result: result.clone(),
        });
        result
    }

    async fn read_latest(&self, began: Instant) -> Result<Fresh, Failure> {
        let ticket = self.ticket().await?;
        let mut namespaces = ticket.members.iter();
        let first = match namespaces.next() {
            Some(namespace) => {
                Listed::from_first(&self.reader, self.reader.list(namespace, At::Latest).await?)
            }
            None => {
                let (revision, codec) = self.revision_at(&ticket, At::Latest).await?;
                Listed::empty(&self.reader, codec, revision)
            }
        };
        self.report_revision(&ticket, first.rv());
        let listed = Arc::new(
            first
                .join(&self.reader, namespaces.cloned().collect())
                .await?,
        );
        Ok(Fresh {
            listed,
            ticket,
            began,
        })
    }

    fn namespace_reader(&self) -> Reader {
        let resource = Resource {
            version: "v1".into(),
            plural: "namespaces".into(),
            kind: "Namespace".into(),
            ..Resource::default()
        };
        let encoding = Encoding::JSON;
        Reader {
            codec: Codec::new(&resource, encoding, false, usize::MAX),
            resource: Arc::new(resource),
            encoding,
            label_selector: String::new(),
            field_selector: String::new(),
            ..self.reader.clone()
        }
    }
}

pub fn try_again(reason: &str) -> Status {
    Status::unavailable(format!("nsmux: {reason}; try again"))
        .with_retry_after(Duration::from_secs(1))
}

impl Deref for Lease {
    type Target = Arc<Query>;

    fn deref(&self) -> &Arc<Query> {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.leases -= 1;
        usage.last_used = Instant::now();
    }
}

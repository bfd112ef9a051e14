//! A fake API server for the real cache: its latencies, its bookmarks and its faults.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

use super::{
    cluster::{Cluster, Revision, SPACES, Selector, Set, Space},
    proofs::{Proofs, QueryKey, query_key},
    record::Trouble,
};
use crate::{
    cache::{At, Events, ListerWatcher, Pieces, QuerySpec, ReadError, Reading, in_one_piece},
    object::{Rv, Source},
    wire::{Decoded, Encoding, Format, List, Status},
};

/// How long a list waits for a revision that the watch cache has not reached.
const CACHE_WAIT: Duration = Duration::from_secs(3);
const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);
const HISTORY: Duration = Duration::from_secs(30);

/// What kind of cluster it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// Without one, a kind's watches get no bookmarks and cannot start from a compacted revision.
    pub watch_cache: bool,
    /// Compacts what is older than [`HISTORY`].
    pub compacts: bool,
    /// Other kinds are written, so the revision moves by itself.
    pub busy: bool,
    /// The most milliseconds that a request, a reply or an event is on its way.
    pub latency: u64,
}

pub struct Server {
    pub cluster: Cluster,
    pub habits: Habits,
    /// What new requests in each namespace are answered with.
    pub errors: [Option<u16>; SPACES],
    /// The namespaces whose watches bring only what is let through.
    pub stalled: Set,
    pub is_down: bool,
    pub refuses_metadata: bool,
    /// Set while the watch cache lags, to the revision at which it stopped.
    pub cache_stopped_at: Option<Revision>,
    /// Nothing below this can be listed or watched from.
    pub forgotten: Revision,
    /// The next event makes the task that reads it panic.
    pub panics: bool,
    /// The lists and watches that were refused as too old.
    pub expiries: Vec<(Trouble, Instant)>,
    pub proofs: Proofs,
    pub arrivals: Vec<(Selector, Revision, Instant)>,
    /// When each revision was reached.
    times: Vec<(Instant, Revision)>,
    watches: BTreeMap<u64, Watch>,
    last_id: u64,
}

struct Watch {
    selector: Selector,
    query: QueryKey,
    space: Space,
    /// The index in the selector's history of the first change that was not yet sent or passed.
    next: usize,
    let_through: usize,
    delay: Duration,
    next_bookmark: Instant,
    last_bookmark: Option<Instant>,
    ends: Instant,
    sent_rv: Revision,
    error: Option<ReadError>,
    has_failed: bool,
    /// Dead once the cache has dropped the stream.
    reader: Weak<()>,
}

#[derive(Clone)]
pub struct ApiServer(Arc<(Mutex<Server>, Notify)>);

impl ApiServer {
    pub fn new(habits: Habits) -> Self {
        let server = Server {
            cluster: Cluster::new(),
            habits,
            errors: [None; SPACES],
            stalled: Set(0),
            is_down: false,
            refuses_metadata: false,
            cache_stopped_at: None,
            forgotten: 0,
            panics: false,
            expiries: Vec::new(),
            proofs: Proofs::new(),
            arrivals: Vec::new(),
            times: vec![(Instant::now(), 1)],
            watches: BTreeMap::new(),
            last_id: 0,
        };
        Self(Arc::new((Mutex::new(server), Notify::new())))
    }

    pub fn state(&self) -> MutexGuard<'_, Server> {
        self.0.0.lock()
    }

    /// Makes a change that open watches may have to act on.
    pub fn change<T>(&self, change: impl FnOnce(&mut Server) -> T) -> T {
        let mut server = self.state();
        let result = change(&mut server);
        server.note_time();
        self.0.1.notify_waiters();
        result
    }

    async fn travel(&self) {
        let latency = self.state().habits.latency;
        if latency > 0 && fastrand::bool() {
            sleep(Duration::from_millis(fastrand::u64(1..=latency))).await;
        }
    }

    async fn next_event(&self, id: u64) -> Option<Result<Decoded, ReadError>> {
        loop {
            let changed = self.0.1.notified();
            let next = self.state().poll_watch(id);
            match next {
                Ok(event) => return event,
                Err(until) => _ = timeout_at(until, changed).await,
            }
        }
    }
}

impl ListerWatcher for ApiServer {
    fn list<'a>(
        &'a self,
        spec: &'a QuerySpec,
        source: &'a Source,
        at: At<'a>,
        limit: Option<usize>,
    ) -> Pieces<'a> {
        in_one_piece(async move {
            self.travel().await;
            self.state().admit(spec, source)?;
            if self.state().must_wait_for(at) {
                sleep(CACHE_WAIT).await;
            }
            let list = self.state().list(spec, source, at, limit);
            self.travel().await;
            list
        })
    }

    fn watch<'a>(
        &'a self,
        spec: &'a QuerySpec,
        source: &'a Source,
        from: Rv,
        timeout: Duration,
    ) -> Reading<'a, Events> {
        Box::pin(async move {
            self.travel().await;
            let reader = Arc::new(());
            let id = self.state().open(spec, source, from.0, timeout, &reader)?;
            self.travel().await;
            let events = stream::unfold((self.clone(), reader), move |open| async move {
                Some((open.0.next_event(id).await?, open))
            });
            Ok(events.boxed())
        })
    }
}

impl Server {
    /// Ends the open watches of `spaces`.
    pub fn cut(&mut self, spaces: Set, error: &ReadError) {
        for watch in self
            .watches
            .values_mut()
            .filter(|watch| spaces.has(watch.space))
        {
            watch.error = Some(error.clone());
        }
    }

    /// Lets stalled watches bring one event. With `all` unset, each may stay stalled.
    pub fn let_through(&mut self, space: Space, all: bool) {
        for watch in self
            .watches
            .values_mut()
            .filter(|watch| watch.space == space)
        {
            watch.let_through = usize::from(all || fastrand::bool());
        }
    }

    pub fn send_bookmarks(&mut self, space: Space) {
        for watch in self
            .watches
            .values_mut()
            .filter(|watch| watch.space == space)
        {
            watch.next_bookmark = Instant::now();
        }
    }

    /// Goes back to a backup of the cluster.
    pub fn restore(&mut self, backup: Cluster) {
        self.times = vec![(Instant::now(), backup.revision)];
        self.forgotten = self.forgotten.min(backup.revision);
        self.cluster = backup;
    }

    fn note_time(&mut self) {
        if self
            .times
            .last()
            .is_some_and(|(_, last)| *last < self.cluster.revision)
        {
            self.times.push((Instant::now(), self.cluster.revision));
        }
    }

    fn write_other_kinds(&mut self) {
        let is_due = |(at, _): &(Instant, _)| at.elapsed() >= Duration::from_secs(1);
        if self.habits.busy && self.times.last().is_some_and(is_due) {
            self.cluster.revision += 1;
            self.note_time();
        }
    }

    fn compacted(&self) -> Revision {
        let old = self
            .times
            .partition_point(|(at, _)| at.elapsed() >= HISTORY);
        let last_old = self.times[..old].last().filter(|_| self.habits.compacts);
        last_old
            .map_or(0, |(_, revision)| *revision)
            .max(self.forgotten)
    }

    fn admit(&self, spec: &QuerySpec, source: &Source) -> Result<(), ReadError> {
        let encoding = spec.codec.encoding();
        let refused = encoding.format == Format::Protobuf
            || (encoding == Encoding::METADATA && self.refuses_metadata);
        match Space::of(source).and_then(|space| self.errors[space.0]) {
            _ if self.is_down => Err(ReadError::Lost(Status::unavailable("it is down"))),
            Some(429) => Err(Status::too_many_requests("not now").into()),
            Some(code) => Err(Status::with_code(code, "no").into()),
            None if refused => Err(Status::not_acceptable("not in this encoding").into()),
            None => Ok(()),
        }
    }

    fn cache_revision(&self) -> Revision {
        self.cache_stopped_at.unwrap_or(self.cluster.revision)
    }

    fn must_wait_for(&self, at: At) -> bool {
        match at {
            At::Latest => self.cache_stopped_at.is_some(),
            At::Exactly(rv) | At::NotOlderThan(rv) => rv.0 > self.cache_revision(),
            At::Continue(token) => read_token(token).0 > self.cache_revision(),
        }
    }

    fn list(
        &mut self,
        spec: &QuerySpec,
        source: &Source,
        at: At,
        limit: Option<usize>,
    ) -> Result<List, ReadError> {
        self.write_other_kinds();
        // Revisions, proofs and the pages of a client have small limits, and feeds start from no such list.
        let is_partial = limit.is_some_and(|limit| limit < 500);
        let (at, sent) = match at {
            At::Continue(token) => (At::Exactly(Rv(read_token(token).0)), read_token(token).1),
            other => (other, 0),
        };
        let rv = match at {
            At::Latest => self.cluster.revision,
            _ if self.must_wait_for(at) => {
                return Err(Status::timeout("too large resource version").into());
            }
            At::Exactly(rv) if rv.0 < self.compacted() => {
                self.expiries
                    .extend((!is_partial).then(|| (Trouble::HistoryLost, Instant::now())));
                return Err(Status::expired("compacted").into());
            }
            At::Exactly(rv) => rv.0,
            At::NotOlderThan(_) | At::Continue(_) => self.cache_revision(),
        };
        let mut objects = Vec::new();
        if let Some(space) = Space::of(source) {
            objects = self.cluster.list(selector_of(spec), space, rv);
            let is_metadata = spec.codec.encoding() == Encoding::METADATA || self.refuses_metadata;
            if is_partial && is_metadata && Some(objects.len()) < limit {
                self.note_proof(spec, space, rv);
            }
        }
        objects.drain(..sent.min(objects.len()));
        // A server may send fewer than the limit, and whole lists are then read in pages too.
        let length = match limit {
            Some(_) if !is_partial && fastrand::u8(..4) == 0 => 1,
            _ => limit.unwrap_or(usize::MAX),
        };
        let remaining = objects.len().saturating_sub(length);
        objects.truncate(length);
        let counts = remaining > 0 && selector_of(spec) == Selector::Everything;
        Ok(List {
            codec: spec.codec.clone(),
            rv: Some(Rv(rv)),
            continue_token: (remaining > 0).then(|| format!("{rv}/{}", sent + length)),
            remaining: counts.then_some(remaining),
            objects,
        })
    }

    /// nsmux may take this list as proof for each feed with these selectors.
    fn note_proof(&mut self, spec: &QuerySpec, space: Space, rv: Revision) {
        let mut furthest = BTreeMap::new();
        let open = self
            .watches
            .values()
            .filter(|watch| watch.space == space && watch.reader.strong_count() > 0);
        for watch in open.filter(|watch| watch.query.0 == query_key(spec).0) {
            let next = furthest.entry(&watch.query).or_default();
            *next = watch.next.max(*next);
        }
        let changes = self.cluster.changes(selector_of(spec));
        for (query, next) in furthest {
            self.proofs.note(query, space, &changes[next..], rv);
        }
    }

    fn open(
        &mut self,
        spec: &QuerySpec,
        source: &Source,
        from: Revision,
        timeout: Duration,
        reader: &Arc<()>,
    ) -> Result<u64, ReadError> {
        self.admit(spec, source)?;
        self.write_other_kinds();
        let (selector, query, now) = (selector_of(spec), query_key(spec), Instant::now());
        let space = Space::of(source).expect("a namespace of the model");
        self.watches.retain(|_, watch| {
            watch.reader.strong_count() > 0 || watch.ends + Duration::from_secs(1) > now
        });
        let oldest = if self.habits.watch_cache {
            self.forgotten
        } else {
            self.compacted()
        };
        let is_expired = from != 0 && from < oldest;
        let mut earlier = self.watches.values().filter(|watch| {
            !watch.has_failed && (watch.reader.strong_count() > 0 || watch.ends <= now)
        });
        let renews = earlier.any(|watch| (&watch.query, watch.space) == (&query, space));
        match (is_expired, renews) {
            (true, true) => self.expiries.push((Trouble::RenewalRefused, now)),
            (true, false) => self.expiries.push((Trouble::HistoryLost, now)),
            (false, _) => self.proofs.handle_open(&query, space, from),
        }

        // Like the real one, it sometimes leaves out the bookmark before a timeout.
        let last_bookmark = timeout
            .checked_sub(Duration::from_secs(2))
            .filter(|_| fastrand::u8(..4) != 0);
        let watch = Watch {
            selector,
            query,
            space,
            next: self
                .cluster
                .changes(selector)
                .partition_point(|change| change.rv <= from),
            let_through: 0,
            delay: Duration::from_millis(fastrand::u64(..=self.habits.latency)),
            next_bookmark: now + BOOKMARK_PERIOD,
            last_bookmark: last_bookmark.map(|after| now + after),
            ends: now + timeout,
            sent_rv: from,
            error: is_expired.then(|| Status::expired("too old resource version").into()),
            has_failed: is_expired,
            reader: Arc::downgrade(reader),
        };
        self.last_id += 1;
        self.watches.insert(self.last_id, watch);
        Ok(self.last_id)
    }

    /// The watch's next item, or the time at which it may have one.
    fn poll_watch(&mut self, id: u64) -> Result<Option<Result<Decoded, ReadError>>, Instant> {
        let (now, visible) = (Instant::now(), self.cache_revision());
        let watch = self.watches.get_mut(&id).expect("an open watch");
        if let Some(error) = watch.error.take() {
            watch.ends = now;
            return Ok(Some(Err(error)));
        } else if now >= watch.ends {
            return Ok(None);
        }
        let changes = self.cluster.changes(watch.selector);
        watch.next += changes[watch.next..]
            .iter()
            .take_while(|change| change.id.space() != watch.space)
            .count();
        if let Some(change) = changes
            .get(watch.next)
            .filter(|change| change.rv <= visible)
        {
            let committed = self
                .times
                .get(self.times.partition_point(|(_, rv)| *rv < change.rv));
            let due = committed.map_or(now, |(at, _)| *at + watch.delay);
            if self.stalled.has(watch.space) && watch.let_through == 0 {
                return Err(watch.ends);
            } else if now < due {
                return Err(due);
            }
            assert!(
                !std::mem::take(&mut self.panics),
                "a panic that the schedule asked for"
            );
            (watch.next, watch.let_through, watch.sent_rv) = (watch.next + 1, 0, change.rv);
            self.proofs.handle_arrival(&watch.query, *change);
            self.arrivals.push((watch.selector, change.rv, now));
            return Ok(Some(Ok(Decoded::Event(self.cluster.event(*change)))));
        }
        let due = watch
            .next_bookmark
            .min(watch.last_bookmark.unwrap_or(watch.ends));
        if !self.habits.watch_cache || visible < watch.sent_rv {
            return Err(watch.ends);
        } else if now < due {
            return Err(due);
        }
        watch.next_bookmark = now + BOOKMARK_PERIOD;
        watch.last_bookmark.take_if(|due| *due <= now);
        watch.sent_rv = visible;
        Ok(Some(Ok(Decoded::Bookmark(Rv(visible)))))
    }
}

/// A continue token's revision, and how many objects were sent before it.
fn read_token(token: &str) -> (Revision, usize) {
    let (rv, sent) = token.split_once('/').expect("a token of this server");
    (
        rv.parse().expect("a revision"),
        sent.parse().expect("a count"),
    )
}

fn selector_of(spec: &QuerySpec) -> Selector {
    match (
        spec.label_selector.contains("x=y"),
        spec.field_selector.contains("spec."),
    ) {
        (true, _) => Selector::Label,
        (_, true) => Selector::Field,
        _ => Selector::Everything,
    }
}

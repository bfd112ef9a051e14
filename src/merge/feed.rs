//! One query's store, sequencer and journal.

pub mod one_source;
pub mod set_change;
pub mod thinning;
mod waiting;
mod writes;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use self::thinning::Thinning;
use super::{
    cached_lists::CachedLists,
    journal::{Change, Journal, cursor::Cursor},
    ledger::Ledger,
    progress::Progress,
    rules::{Gone, Order, Rules},
    sequencer::{Sequencer, Waiting},
    store::Store,
    write::Filter,
};
use crate::object::{Event, EventType, Key, Members, Object, Rv, Snapshot, Source};

/// For each source, the highest resourceVersion of an object that a client got in a list. Each list
/// from upstream raises it. If one showed b/x at 14, no list proves b complete until b14 has arrived.
pub type NewestListed = HashMap<Source, Rv>;

/// What happened since the last look, for metrics and for waking watchers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub released: u64,
    pub late: u64,
    pub waits_expired: u64,
    /// Requests for a source's progress that were met.
    pub proofs: u64,
}

pub struct Feed {
    rules: Rules,
    filter: Filter,
    members: Members,
    progress: Progress,
    sequencer: Sequencer,
    ledger: Ledger,
    store: Store,
    journal: Journal,
    thinning: Option<Arc<dyn Thinning>>,
    /// Every event up to here is in the journal. `release` raises it to the lowest progress: after b12,
    /// with a still at 10, it is 10.
    low_mark: Rv,
    /// No watcher holds more than this from a list. Each watch that begins raises it. After a watch from
    /// 20, a namespace leaves only once it is complete to 20, so that all its objects are sent as deleted.
    watched_list_rv: Rv,
    /// The store may hold versions up to here that its events have yet to bring, so it is no list until
    /// the low mark gets here. A start or a join from an inexact list raises it: with a read at 10 and
    /// b at 14, it is 14.
    inexact_through: Rv,
    /// Up to here the journal may lack an object that came and went. `skip_to_listed` raises it: if b's
    /// events after 10 were compacted and a list at 30 took their place, it is 30.
    skipped_through: Rv,
    pub(super) newest_listed: NewestListed,
    pub(super) cached_lists: CachedLists,
    /// Since when a watch has waited for a source, or for all, to be complete up to a resourceVersion.
    requested: BTreeMap<(Source, Rv), Instant>,
    /// During a set change: the members to come, and the lowest revision at which they may.
    change: Option<(Members, Rv)>,
    tally: Tally,
}

impl Feed {
    pub(super) fn new(
        rules: Rules,
        filter: Filter,
        members: Members,
        start: Snapshot,
        now: Instant,
    ) -> Self {
        let mut feed = Self {
            rules,
            filter,
            members: members.clone(),
            progress: Progress::default(),
            sequencer: Sequencer::new(rules.order),
            ledger: Ledger::new(rules.write_wait),
            store: Store::new(start.objects),
            journal: Journal::new(start.rv, rules.journal_bytes),
            thinning: None,
            low_mark: start.rv,
            watched_list_rv: start.newest,

            inexact_through: start.newest,
            skipped_through: Rv(0),
            newest_listed: NewestListed::new(),
            cached_lists: CachedLists::default(),
            requested: BTreeMap::new(),
            change: None,
            tally: Tally::default(),
        };
        for source in members.iter() {
            feed.follow(source, start.rv, now);
        }
        feed
    }

    pub fn handle_event(
        &mut self,
        source: &Source,
        event: Event,
        now: Instant,
    ) -> Result<(), Gone> {
        // Some aggregated servers send a deletion with the object's last resourceVersion, which
        // would pass for a repeat.
        let stored = self.store.get(&event.object.key);
        if event.kind == EventType::Deleted
            && stored.is_some_and(|object| object.rv == event.object.rv)
        {
            return Err(Gone::BadEvent);
        }
        let was_listed = self.progress.complete(source) > self.progress.received(source);
        if self.progress.take(source, &event) {
            // A list stood in for this event, and clients may have been told that none is due.
            if was_listed && event.object.rv <= self.low_mark {
                return Err(Gone::BadEvent);
            }
            // That list hid an object, whose other events are now due as well.
            self.progress.withdraw_list(source);
            self.sequencer.push(Waiting {
                source: source.clone(),
                event,
                arrived: now,
            });
            self.release(now);
        }
        Ok(())
    }

    pub fn handle_bookmark(&mut self, source: &Source, rv: Rv, now: Instant) {
        self.progress.receive(source, rv);
        self.release(now);
    }

    /// Takes a list of one source at `rv` as proof that no event up to there is missing, if it
    /// equals what has been taken in. Tells whether the source is complete that far.
    pub fn handle_list(
        &mut self,
        source: &Source,
        rv: Rv,
        listed: &[Object],
        now: Instant,
    ) -> bool {
        // An object that a client has listed may have come and gone unseen, and would never go.
        let has_seen_listed =
            self.progress.received(source) >= self.newest_listed.get(source).copied();
        let versions = listed.iter().map(|object| (&object.key, object.rv));
        if has_seen_listed && self.versions(source) == versions.collect() {
            self.progress.complete_through(source, rv);
            self.release(now);
        }
        self.progress.complete(source) >= Some(rv)
    }

    /// The objects of a source as its events left them, those that still wait included.
    pub fn versions<'a>(&'a self, source: &'a Source) -> BTreeMap<&'a Key, Rv> {
        let stored = self.store.objects_in(source);
        let mut versions: BTreeMap<_, _> = stored.map(|object| (&object.key, object.rv)).collect();
        for Event { kind, object, .. } in self.sequencer.events_from(source) {
            match kind {
                EventType::Deleted => versions.remove(&object.key),
                _ => versions.insert(&object.key, object.rv),
            };
        }
        versions
    }

    /// Upstream no longer has the events after [`Self::resume_rv`]. Moves that up to the last list
    /// which proved the source complete, and tells whether there was one.
    pub fn skip_to_listed(&mut self, source: &Source) -> bool {
        let (received, complete) = (
            self.progress.received(source),
            self.progress.complete(source),
        );
        // A later page of a list can show an object that the proof had hidden.
        let has_seen_listed = received >= self.newest_listed.get(source).copied();
        let listed = complete.filter(|_| complete > received && has_seen_listed);
        self.skipped_through = self.skipped_through.max(listed.unwrap_or_default());
        listed
            .inspect(|rv| self.progress.start(source.clone(), *rv))
            .is_some()
    }

    pub fn handle_timeout(&mut self, now: Instant) -> Result<(), Gone> {
        self.release(now);
        self.journal.evict_due(now);
        match self.release_deadline() {
            Some(deadline) if deadline <= now => Err(Gone::HeldTooLong),
            _ => Ok(()),
        }
    }

    /// Evicts as the journal's limit does, but down to `bytes` and only once.
    pub fn trim_journal(&mut self, bytes: usize) {
        self.journal.trim(bytes);
    }

    /// Call this now and then.
    pub fn age_journal(&mut self, now: Instant) {
        self.journal.evict_old(now);
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let times = [self.release_deadline(), self.journal.next_eviction()];
        times.into_iter().flatten().min()
    }

    /// When the oldest event that is still waiting arrived.
    pub fn held_since(&self) -> Option<Instant> {
        self.sequencer.oldest_arrival()
    }

    /// A set change has a limit of its own.
    fn release_deadline(&self) -> Option<Instant> {
        let wait = match self.rules.order {
            Order::Arrival => self.rules.write_wait,
            Order::Strict => self.rules.strict_wait,
        };
        Some(self.held_since().filter(|_| !self.is_paused())? + wait)
    }

    pub fn poll_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    pub fn bookmark(&self, cursor: &mut Cursor) -> Rv {
        self.journal.bookmark(cursor, self.low_mark)
    }

    /// Where a source's upstream watch resumes, or `None` if it is not a member.
    pub fn resume_rv(&self, source: &Source) -> Option<Rv> {
        self.progress.received(source)
    }

    /// No event of the source is missing up to here.
    pub fn complete_rv(&self, source: &Source) -> Option<Rv> {
        self.progress.complete(source)
    }

    /// Whether the store is a list that is not older than `oldest`.
    pub fn can_list(&self, oldest: Rv) -> bool {
        oldest.max(self.inexact_through) <= self.low_mark && self.thinning.is_none()
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    pub fn is_paused(&self) -> bool {
        self.change.is_some()
    }

    pub fn low_mark(&self) -> Rv {
        self.low_mark
    }

    pub fn high_mark(&self) -> Rv {
        self.low_mark.max(self.journal.high())
    }

    /// A revision that the cluster has reached, though other sources may lag far behind it.
    pub fn highest_seen(&self) -> Rv {
        self.high_mark().max(self.progress.highest())
    }

    pub fn objects(&self) -> usize {
        self.store.len()
    }

    pub fn journal_bytes(&self) -> usize {
        self.journal.bytes()
    }

    pub fn bytes(&self) -> usize {
        self.store.bytes() + self.journal.bytes() + self.sequencer.bytes()
    }

    /// The `selected` part of the store as a list, and the cursor that follows it.
    pub(super) fn list(&mut self, selected: impl Fn(&Object) -> bool) -> (Snapshot, Cursor) {
        let rv = self.high_mark();
        self.cached_lists.record(rv, self.low_mark);
        // In two steps, so that the large vector is allocated once.
        let objects: Vec<_> = self.store.iter().filter(|it| selected(it)).collect();
        (
            Snapshot::exact(rv, objects.into_iter().cloned().collect()),
            self.journal.cursor_at_end(rv),
        )
    }

    /// From where the journal tells rightly which objects entered or left a selector, if it can
    /// serve a watch from `from` of a query whose clients have `listed` these.
    pub(super) fn shareable_from(&self, from: Rv, listed: &NewestListed) -> Option<Rv> {
        // A list that stood in for events may have hidden one of those objects.
        let may_hide = |(source, rv): (&Source, &Rv)| {
            let received = self.progress.received(source);
            *rv <= self.skipped_through
                || (received < Some(*rv) && received < self.progress.complete(source))
        };
        let is_whole = from >= self.skipped_through && !listed.iter().any(may_hide);
        let is_fit = is_whole && !self.is_paused() && self.can_list(Rv(0));
        is_fit.then_some(self.inexact_through)
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.journal
    }

    pub(super) fn note_watched_list_rv(&mut self, rv: Rv) {
        self.watched_list_rv = self.watched_list_rv.max(rv);
    }

    fn follow(&mut self, source: &Source, from: Rv, now: Instant) {
        self.progress.start(source.clone(), from);
        if self.rules.cached_reads {
            self.ledger.follow(source.clone(), now);
        }
    }

    fn release(&mut self, now: Instant) {
        self.ledger.prune(&self.progress, now);
        if self.is_paused() {
            return;
        }
        let lowest_progress = self.progress.lowest();
        let cap = self.rules.write_wait;
        let due = match self.rules.order {
            Order::Strict => lowest_progress,
            Order::Arrival => self
                .sequencer
                .highest_overdue(|arrived| arrived + cap <= now),
        };
        let mut waited_in_vain = false;
        while let Some(waiting) = self.sequencer.pop_if(
            |Waiting {
                 source,
                 event,
                 arrived,
             }| {
                let rv = event.object.rv;
                if self.rules.order == Order::Strict {
                    return Some(rv) <= due;
                }
                waited_in_vain = self
                    .ledger
                    .blocks(Some(source), rv, *arrived, &self.progress);
                !waited_in_vain || Some(rv) <= due
            },
        ) {
            self.tally.waits_expired += u64::from(waited_in_vain);
            self.publish(waiting, now);
        }

        let below_waiting = self.sequencer.lowest().map_or(Rv::MAX, Rv::previous);
        let complete = lowest_progress
            .unwrap_or(self.journal.high())
            .min(below_waiting);
        self.low_mark = self.low_mark.max(complete);
        self.drop_met_requests();
    }

    fn publish(&mut self, waiting: Waiting, now: Instant) {
        let event = waiting.event;
        let (kind, object) = (event.kind, event.object.clone());
        self.tally.released += 1;
        self.tally.late += u64::from(object.rv < self.journal.high());
        if kind == EventType::Added {
            self.ledger.handle_added(&waiting.source, object.rv);
        }
        self.cached_lists
            .note_lack(&waiting.source, object.rv.previous());
        // A deletion carries the version before it.
        let previous = match kind {
            EventType::Deleted => {
                self.store.remove(&object.key);
                None
            }
            _ => self.keep(object),
        };
        let relabelled = previous.filter(|it| it.is_stub() || it.labels() != event.object.labels());
        let relabelled = relabelled.map(Box::new);
        let change = self.thinned(Change { event, relabelled });
        self.journal.push_change(change, waiting.arrived, now);
    }
}

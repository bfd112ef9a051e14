//! One query's store, sequencer and journal.

use std::time::Instant;

use bytes::Bytes;

use super::{
    Cursor, Delivery, Event, EventType, Filter, Gone, Members, Namespace, Object, Order, Outcome,
    Owed, Rules, Rv, Snapshot, Write,
    barrier::Barrier,
    debts::Debts,
    journal::Journal,
    progress::Progress,
    sequencer::{Sequencer, Waiting},
    sort_for_events,
    store::Store,
    write::Effect,
};

/// What happened since the last look, for metrics and for waking watchers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub released: u64,
    pub late: u64,
    pub waits_expired: u64,
}

/// Why a set change cannot take effect yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeBlocked {
    /// The set changed again, or the revision is not above all that was handed out. Start over.
    Stale,
    /// A write may still have a lower revision. This passes by itself.
    Write,
    /// A watcher's list may hold objects of a leaving namespace that the store lacks, so they
    /// could not be sent as deleted. This passes if that namespace catches up.
    Leaver,
}

pub struct Feed {
    rules: Rules,
    filter: Filter,
    members: Members,
    progress: Progress,
    sequencer: Sequencer,
    barrier: Barrier,
    debts: Debts,
    store: Store,
    journal: Journal,
    /// Every event up to here has been released.
    low_mark: Rv,
    /// The highest resourceVersion of a list that a watcher may have started from.
    watched_cut: Rv,
    /// The highest resourceVersion that a watch began from before the feed had come that far. It
    /// came from elsewhere, such as a write's reply, and stays a cut when an entry takes it too.
    early_cut: Rv,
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
            barrier: Barrier::new(rules.write_wait),
            debts: Debts::default(),
            store: Store::new(start.objects),
            journal: Journal::new(start.rv, rules.journal_bytes),
            low_mark: start.rv,
            watched_cut: Rv(0),
            early_cut: Rv(0),
            change: None,
            tally: Tally::default(),
        };
        for namespace in members.iter() {
            feed.follow(namespace, start.rv, now);
        }
        feed
    }

    pub fn handle_event(
        &mut self,
        source: &Namespace,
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
        if self.progress.take(source, &event) {
            self.sequencer.push(Waiting {
                source: source.clone(),
                event,
                arrived: now,
            });
            self.release(now);
        }
        Ok(())
    }

    pub fn handle_bookmark(&mut self, source: &Namespace, rv: Rv, now: Instant) {
        self.progress.advance(source, rv);
        self.release(now);
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.release(now);
        self.journal.evict_due(now);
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
        let capped = self.rules.order == Order::Arrival && !self.is_paused();
        let oldest = self.sequencer.oldest_arrival().filter(|_| capped);
        let overdue = oldest.map(|arrived| arrived + self.barrier.cap());
        overdue
            .into_iter()
            .chain(self.journal.next_eviction())
            .min()
    }

    pub fn poll_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    /// The namespaces that something waits for. Each should be asked for a bookmark.
    pub fn lagging(&self) -> impl Iterator<Item = &Namespace> {
        let (awaited, staying) = match (&self.change, self.rules.order) {
            (Some((members, _)), _) => (Some(self.watched_cut), Some(members)),
            (None, Order::Strict) => (self.sequencer.highest(), None),
            (None, Order::Arrival) => (None, None),
        };
        let behind = self.progress.below(awaited.unwrap_or_default());
        behind.filter(move |namespace| staying.is_none_or(|members| !members.contains(namespace)))
    }

    pub fn read(&self, cursor: &mut Cursor) -> Result<Option<Delivery>, Gone> {
        self.journal.read(cursor)
    }

    pub fn bookmark(&self, cursor: &mut Cursor) -> Rv {
        self.journal.bookmark(cursor, self.low_mark)
    }

    /// Where a namespace's upstream watch resumes, or `None` if it is not a member.
    pub fn progress(&self, namespace: &Namespace) -> Option<Rv> {
        self.progress.through(namespace)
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

    pub fn objects(&self) -> usize {
        self.store.len()
    }

    pub fn journal_bytes(&self) -> usize {
        self.journal.bytes()
    }

    pub fn bytes(&self) -> usize {
        self.store.bytes() + self.journal.bytes() + self.sequencer.bytes()
    }

    /// What a cached read that arrived at `asked` has to wait for.
    pub fn owed(&self, asked: Instant) -> Owed {
        self.debts.owed(asked)
    }

    /// Shows the feed a fresh snapshot, so that later cached reads need none.
    pub fn compare(&mut self, fresh: &Snapshot, read_began: Instant, now: Instant) {
        let version = |object: &Object| (object.key.clone(), object.rv);
        self.debts.compare(fresh.rv, read_began, |namespace| {
            let stored = self.store.objects_in(namespace).map(version);
            stored.eq(fresh.objects_in(namespace).map(version))
        });
        self.release(now);
    }

    #[cfg(test)]
    pub(super) fn holds_events(&self) -> bool {
        self.sequencer.lowest().is_some()
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot {
            rv: self.high_mark(),
            objects: self.store.to_vec(),
        }
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.journal
    }

    pub(super) fn cursor_from(&mut self, from: Rv, reach: Rv) -> Cursor {
        if from > self.high_mark() {
            self.early_cut = self.early_cut.max(from);
        }
        self.journal.cursor_from(from, reach.max(self.early_cut))
    }

    pub(super) fn note_watched_cut(&mut self, cut: Rv) {
        self.watched_cut = self.watched_cut.max(cut);
    }

    pub(super) fn handle_write_began(&mut self, write: &Write) {
        self.barrier.begin(write);
        if self.rules.cached_reads {
            self.debts.begin(write);
        }
    }

    pub(super) fn handle_write_ended(&mut self, write: &Write, outcome: &Outcome, now: Instant) {
        let (key, effect, removes) = match outcome {
            Outcome::Unchanged => (None, Effect::None, false),
            Outcome::Unknown => (None, Effect::Unknown, false),
            Outcome::Removed => match &write.key {
                Some(key) if self.store.get(key).is_none() => (Some(key), Effect::Absent, true),
                key => (key.as_ref(), Effect::Unknown, true),
            },
            Outcome::Wrote {
                key,
                rv,
                labels,
                may_remove,
            } => {
                // An object that the query no longer selects leaves it with an event.
                let was_selected = || {
                    self.store.get(key).is_some()
                        || self.sequencer.holds(key)
                        || self.barrier.awaits(key)
                        || self.debts.awaits(key)
                };
                let effect = match labels
                    .as_ref()
                    .and_then(|labels| (self.filter)(key, labels))
                {
                    Some(true) => Effect::Event(*rv),
                    Some(false) if !was_selected() => Effect::Excluded(*rv),
                    _ => Effect::PossibleEvent(*rv),
                };
                (Some(key), effect, *may_remove)
            }
        };
        let source = self.members.first().filter(|first| first.is_all());
        let source = source.unwrap_or(&write.namespace).clone();
        self.barrier.end(write.id, key, effect, now);
        self.debts.end(write.id, source, key, effect, removes, now);
        self.release(now);
    }

    /// Holds everything still until the members become `members`, at `lowest` or above.
    pub(super) fn pause(&mut self, members: Members, lowest: Rv) {
        self.change = Some((members, lowest));
    }

    /// The lowest revision at which the pending set change may take effect.
    pub fn change_floor(&self) -> Option<Rv> {
        self.change.as_ref().map(|(_, lowest)| *lowest)
    }

    pub(super) fn change_members(
        &mut self,
        joined: &Snapshot,
        read_at: Instant,
        frame: impl Fn(EventType, &Object) -> Bytes,
        now: Instant,
    ) -> Result<(), ChangeBlocked> {
        let rv = joined.rv;
        let Some((members, _)) = self.change.clone().filter(|(_, lowest)| *lowest <= rv) else {
            return Err(ChangeBlocked::Stale);
        };
        if self.lagging().next().is_some() {
            return Err(ChangeBlocked::Leaver);
        }
        if now < read_at + self.barrier.cap()
            && self.barrier.blocks(None, rv, read_at, &self.progress)
        {
            return Err(ChangeBlocked::Write);
        }
        while let Some(waiting) = self
            .sequencer
            .pop_if(|waiting| waiting.event.object.rv < rv)
        {
            self.publish(waiting, now);
        }

        let before = std::mem::replace(&mut self.members, members.clone());
        let mut left = Vec::new();
        for namespace in before.difference(&members) {
            left.extend(self.store.objects_in(namespace).cloned());
            self.progress.remove(namespace);
            self.sequencer.drop_source(namespace);
        }
        for namespace in members.difference(&before) {
            self.follow(namespace, rv, now);
        }
        // Only the last event of the burst can then carry `rv`, from which a client may resume.
        let mut came = joined.objects.clone();
        sort_for_events(&mut came);
        let deleted = left
            .iter()
            .map(|object| (object.rv, frame(EventType::Deleted, object)));
        let added = came
            .iter()
            .map(|object| (object.rv, frame(EventType::Added, object)));
        self.journal.push_burst(deleted.chain(added), rv, now);
        left.iter()
            .for_each(|object| self.store.remove(&object.key));
        came.into_iter()
            .for_each(|object| self.store.insert(object));

        self.change = None;
        self.release(now);
        Ok(())
    }

    fn follow(&mut self, namespace: &Namespace, from: Rv, now: Instant) {
        self.progress.add(namespace.clone(), from);
        if self.rules.cached_reads {
            self.debts.doubt(namespace.clone(), now);
        }
    }

    fn release(&mut self, now: Instant) {
        self.barrier.prune(&self.progress, now);
        if self.is_paused() {
            return;
        }
        let lowest_progress = self.progress.lowest();
        let cap = self.barrier.cap();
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
                    .barrier
                    .blocks(Some(source), rv, *arrived, &self.progress);
                !waited_in_vain || Some(rv) <= due
            },
        ) {
            self.tally.waits_expired += u64::from(waited_in_vain);
            self.publish(waiting, now);
        }

        let below_waiting = self.sequencer.lowest().map_or(Rv(u64::MAX), Rv::previous);
        let complete = lowest_progress.unwrap_or_default().min(below_waiting);
        self.low_mark = self.low_mark.max(complete);
        let released =
            |namespace: &Namespace| Some(self.progress.latest(namespace)?.min(below_waiting));
        self.debts.prune(released, now);
    }

    fn publish(&mut self, waiting: Waiting, now: Instant) {
        let Event {
            kind,
            object,
            frame,
        } = waiting.event;
        self.tally.released += 1;
        self.tally.late += u64::from(object.rv < self.journal.high());
        self.journal
            .push_change(object.rv, frame, waiting.arrived, now);
        self.debts.handle_release(kind, &object);
        if kind == EventType::Deleted {
            self.store.remove(&object.key);
        } else {
            self.store.insert(object);
        }
    }
}

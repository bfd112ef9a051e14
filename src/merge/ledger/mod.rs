//! Which resourceVersions nsmux can explain, for one resource in one set.
//!
//! A journal explains only what it handed out. When it is lost, the floor rises above all of that,
//! because an old 12 with a hole behind it looks just like a new, complete 12.

mod start;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use bytes::Bytes;

use super::{
    ChangeBlocked, Cursor, EventType, Feed, Filter, Gone, LIST_PATIENCE, Members, Object, Outcome,
    Rules, Rv, Snapshot, Write, WriteId,
};

/// How many finished writes are kept for feeds that start from an earlier list.
const RECENT_WRITES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(u64);

/// Names one epoch of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeedId(u64);

/// Taken before an upstream read, and shown with its result.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub members: Members,
    generation: u64,
    seen: Rv,
}

/// Why the result of an upstream read may not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stale {
    /// The set changed, or is changing.
    Members,
    /// A watch from it would be refused. Read again once the cluster's revision has moved.
    BelowFloor,
}

struct Query {
    filter: Filter,
    /// A query's own, so that another query's epoch does not end this one's.
    floor: Rv,
    /// Lists whose watch may yet come, and until when.
    awaiting: BTreeMap<Rv, Instant>,
    feed: Option<FeedId>,
}

pub struct Ledger {
    rules: Rules,
    members: Members,
    generation: u64,
    /// An earlier process may have handed out the first revision that this one reads.
    restarted: bool,
    /// For queries yet to come. Unknown until the first revision has been read.
    floor: Option<Rv>,
    /// The highest resourceVersion of any list, or of any snapshot sent as events. Queries share
    /// it, because clients do watch one query from another's list.
    reach: Rv,
    highest_read: Rv,
    /// The highest resourceVersion from before an etcd restore.
    void_through: Rv,
    queries: BTreeMap<QueryId, Query>,
    feeds: BTreeMap<FeedId, (QueryId, Feed)>,
    ended: Vec<(FeedId, Gone)>,
    pending_writes: BTreeMap<WriteId, Write>,
    recent_writes: VecDeque<(Write, Outcome, Instant)>,
    last_id: u64,
}

impl Ledger {
    pub fn new(rules: Rules, members: Members, restarted: bool) -> Self {
        Self {
            rules,
            members,
            generation: 0,
            restarted,
            floor: None,
            reach: Rv(0),
            highest_read: Rv(0),
            void_through: Rv(0),
            queries: BTreeMap::new(),
            feeds: BTreeMap::new(),
            ended: Vec::new(),
            pending_writes: BTreeMap::new(),
            recent_writes: VecDeque::new(),
            last_id: 0,
        }
    }

    pub fn open_query(&mut self, filter: Filter) -> QueryId {
        self.last_id += 1;
        let id = QueryId(self.last_id);
        let floor = self.floor.unwrap_or_default();
        self.queries.insert(
            id,
            Query {
                filter,
                floor,
                awaiting: BTreeMap::new(),
                feed: None,
            },
        );
        id
    }

    /// Forgets a query that nobody has used for longer than [`LIST_PATIENCE`].
    pub fn close_query(&mut self, id: QueryId) {
        if let Some(feed) = self.feed_of(id) {
            self.end_epoch(feed, Gone::Idle);
        }
        self.queries.remove(&id);
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    pub fn feed_of(&self, query: QueryId) -> Option<FeedId> {
        self.queries.get(&query)?.feed
    }

    pub fn feed(&self, id: FeedId) -> Option<&Feed> {
        self.feeds.get(&id).map(|(_, feed)| feed)
    }

    pub fn feed_mut(&mut self, id: FeedId) -> Option<&mut Feed> {
        self.feeds.get_mut(&id).map(|(_, feed)| feed)
    }

    /// While this holds, new lists and watches of the query wait.
    pub fn is_paused(&self, query: QueryId) -> bool {
        self.query_feed(query).is_some_and(Feed::is_paused)
    }

    pub fn ticket(&self) -> Ticket {
        Ticket {
            members: self.members.clone(),
            generation: self.generation,
            seen: self.seen(),
        }
    }

    pub fn is_current(&self, ticket: &Ticket) -> bool {
        ticket.generation == self.generation
    }

    /// Reports the cluster's revision, from a consistent read that began after `ticket` was taken.
    pub fn handle_revision(&mut self, ticket: &Ticket, revision: Rv) {
        // The first revision counts even if the set changed meanwhile: without a floor, a feed could
        // start from what an earlier process handed out.
        if !self.is_current(ticket) && self.floor.is_some() {
            return;
        }
        if revision < ticket.seen {
            self.void_through = self.void_through.max(self.seen());
            self.end_all(Gone::Restored);
            (self.reach, self.highest_read) = (Rv(0), Rv(0));
            // What was handed out before is of another history, so `revision` itself is suspect.
            self.reset_floors(revision.next());
        } else if self.floor.is_none() {
            self.reset_floors(if self.restarted {
                revision.next()
            } else {
                revision
            });
        }
        self.highest_read = self.highest_read.max(revision);
    }

    /// Asks to serve a fresh snapshot. If it may be served, a watch from `cut` will be accepted.
    pub fn offer_cut(
        &mut self,
        query: QueryId,
        ticket: &Ticket,
        cut: Rv,
        now: Instant,
    ) -> Result<(), Stale> {
        if self.is_current(ticket) && !self.is_paused(query) && cut < self.floor_of(query) {
            return Err(Stale::BelowFloor);
        }
        self.force_cut(query, ticket, cut, now)
    }

    /// Records a snapshot that is served even if a watch from it will be refused.
    pub fn force_cut(
        &mut self,
        query: QueryId,
        ticket: &Ticket,
        cut: Rv,
        now: Instant,
    ) -> Result<(), Stale> {
        if !self.is_current(ticket) || self.is_paused(query) {
            return Err(Stale::Members);
        }
        self.reach = self.reach.max(cut);
        if let Some(query) = self
            .queries
            .get_mut(&query)
            .filter(|query| query.feed.is_none())
        {
            query.awaiting.retain(|_, until| now <= *until);
            query.awaiting.insert(cut, now + LIST_PATIENCE);
        }
        Ok(())
    }

    /// A list from memory that is not older than `oldest`, if there is one to watch from.
    pub fn list_from_store(&self, query: QueryId, oldest: Rv) -> Option<Snapshot> {
        let feed = self.query_feed(query)?;
        let usable = !feed.is_paused()
            && oldest <= feed.low_mark()
            && self.floor_of(query) <= feed.high_mark();
        usable.then(|| feed.snapshot())
    }

    /// The same, to be sent as events, with the cursor that follows it.
    pub fn watch_from_store(
        &mut self,
        query: QueryId,
        oldest: Rv,
    ) -> Option<(Snapshot, FeedId, Cursor)> {
        let snapshot = self.list_from_store(query, oldest)?;
        let id = self.feed_of(query)?;
        let cursor = self.feed(id)?.journal().cursor_at_end(snapshot.rv);
        self.reach = self.reach.max(snapshot.rv);
        Some((snapshot, id, cursor))
    }

    /// Admits a watch from a resourceVersion that the client gave. `None` if the query has no feed,
    /// or a paused one.
    pub fn watch_from(
        &mut self,
        query: QueryId,
        from: Rv,
    ) -> Option<Result<(FeedId, Cursor), Gone>> {
        let reach = self.reach;
        self.admit(query, from, |feed| feed.cursor_from(from, reach))
    }

    /// Admits a watch that follows a fresh snapshot on the same stream.
    pub fn watch_after_cut(
        &mut self,
        query: QueryId,
        cut: Rv,
    ) -> Option<Result<(FeedId, Cursor), Gone>> {
        self.admit(query, cut, |feed| feed.journal().cursor_at_cut(cut))
    }

    /// Drops the feed. Its watches end with a 410, and so does any that tries to resume.
    pub fn end_epoch(&mut self, id: FeedId, cause: Gone) {
        let Some((query, feed)) = self.feeds.remove(&id) else {
            return;
        };
        self.highest_read = self.highest_read.max(feed.high_mark());
        let floor = self.reach.max(feed.high_mark()).next();
        self.floor = self.floor.max(Some(floor));
        if let Some(query) = self.queries.get_mut(&query) {
            query.floor = query.floor.max(floor);
            query.feed = None;
        }
        self.ended.push((id, cause));
    }

    /// Ends every epoch, and voids every list and every read under way.
    pub fn end_all(&mut self, cause: Gone) {
        while let Some((&id, _)) = self.feeds.first_key_value() {
            self.end_epoch(id, cause);
        }
        self.set_members(self.members.clone());
    }

    pub fn poll_ended(&mut self) -> Option<(FeedId, Gone)> {
        self.ended.pop()
    }

    /// Changes the set. Each feed pauses until [`Self::change_feed`] has brought it along.
    pub fn set_members(&mut self, members: Members) {
        self.members = members;
        self.generation += 1;
        let highs = self.feeds.values().map(|(_, feed)| feed.high_mark());
        let floor = highs.fold(self.reach, Rv::max).next();
        self.floor = self.floor.map(|old| old.max(floor));
        for query in self.queries.values_mut() {
            query.floor = query.floor.max(floor);
        }
        for (_, feed) in self.feeds.values_mut() {
            feed.pause(self.members.clone(), floor);
        }
    }

    /// Completes a feed's set change. `joined` holds the namespaces of `ticket` that the feed lacks,
    /// at a revision that was read after the ticket was taken and known at `read_at`.
    pub fn change_feed(
        &mut self,
        id: FeedId,
        ticket: &Ticket,
        joined: &Snapshot,
        read_at: Instant,
        frame: impl Fn(EventType, &Object) -> Bytes,
        now: Instant,
    ) -> Result<(), ChangeBlocked> {
        let current = self.is_current(ticket);
        let (query, feed) = self
            .feeds
            .get_mut(&id)
            .filter(|_| current)
            .ok_or(ChangeBlocked::Stale)?;
        feed.change_members(joined, read_at, frame, now)?;
        if let Some(query) = self.queries.get_mut(query) {
            query.floor = query.floor.max(joined.rv);
        }
        Ok(())
    }

    pub fn handle_write_began(&mut self, write: Write) {
        for (_, feed) in self.feeds.values_mut() {
            feed.handle_write_began(&write);
        }
        self.pending_writes.insert(write.id, write);
    }

    pub fn handle_write_ended(&mut self, id: WriteId, outcome: &Outcome, now: Instant) {
        let Some(write) = self.pending_writes.remove(&id) else {
            return;
        };
        for (_, feed) in self.feeds.values_mut() {
            feed.handle_write_ended(&write, outcome, now);
        }
        // Even with no query open, a watch may resume from before the write within the cap.
        let lifetime = if self.queries.is_empty() {
            self.rules.write_wait
        } else {
            LIST_PATIENCE.max(self.rules.write_wait)
        };
        let recent = &mut self.recent_writes;
        while recent
            .pop_front_if(|(.., ended)| *ended + lifetime < now)
            .is_some()
        {}
        if write.ordered && !matches!(outcome, Outcome::Unchanged) {
            if recent.len() == RECENT_WRITES {
                recent.pop_front();
            }
            recent.push_back((write, outcome.clone(), now));
        }
    }

    fn admit(
        &mut self,
        query: QueryId,
        from: Rv,
        cursor: impl FnOnce(&mut Feed) -> Cursor,
    ) -> Option<Result<(FeedId, Cursor), Gone>> {
        let id = self.feed_of(query).filter(|_| !self.is_paused(query))?;
        if let Err(cause) = self.check_start(query, from) {
            return Some(Err(cause));
        }
        let possible_cut = from.min(self.reach);
        let feed = self.feed_mut(id)?;
        feed.note_watched_cut(possible_cut);
        Some(Ok((id, cursor(feed))))
    }

    fn check_start(&self, id: QueryId, from: Rv) -> Result<(), Gone> {
        if self.queries.get(&id).is_none_or(|query| from < query.floor) {
            Err(Gone::BelowFloor)
        } else if from < self.floor_of(id) {
            Err(Gone::Evicted)
        } else if from <= self.void_through && from > self.seen() {
            Err(Gone::Restored)
        } else {
            Ok(())
        }
    }

    /// The lowest resourceVersion from which a watch of the query may start.
    pub fn floor_of(&self, query: QueryId) -> Rv {
        let evicted = self.query_feed(query).map(|feed| feed.journal().floor());
        let own = self.queries.get(&query).map(|query| query.floor);
        own.max(evicted).unwrap_or_default()
    }

    fn query_feed(&self, query: QueryId) -> Option<&Feed> {
        self.feed(self.feed_of(query)?)
    }

    /// A revision that the cluster is known to have reached.
    fn seen(&self) -> Rv {
        let highs = self.feeds.values().map(|(_, feed)| feed.high_mark());
        highs.fold(self.highest_read.max(self.reach), Rv::max)
    }

    fn reset_floors(&mut self, floor: Rv) {
        self.floor = Some(floor);
        for query in self.queries.values_mut() {
            query.floor = floor;
            query.awaiting.clear();
        }
    }
}

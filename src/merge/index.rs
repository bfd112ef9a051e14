//! Which resourceVersions a watch may resume from, for one resource in one set.
//!
//! A journal explains only what it handed out. When it is lost, the oldest resumable
//! resourceVersion rises above all of that, because an old 12 with a hole behind it looks just like
//! a new, complete 12.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use bytes::Bytes;

use super::{
    cached_lists::{CachedLists, SafeStart},
    feed::{Feed, NewestListed, set_change::ChangeBlocked},
    journal::Cursor,
    rules::{Gone, LIST_PATIENCE, Order, Rules},
    write::{Filter, Outcome, Write, WriteId},
};
use crate::object::{EventType, Members, Object, Rv, Snapshot, Source};

/// How many finished writes are kept for feeds that start from an earlier list.
const RECENT_WRITES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(u64);

/// Names one epoch of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeedId(u64);

/// Taken before an upstream read, whose result is void if the set changes meanwhile.
#[derive(Clone, Debug)]
pub struct ReadGeneration {
    pub members: Members,
    /// A consistent read should not be below this, which also counts the writes through nsmux.
    pub expected: Rv,
    number: u64,
    seen: Rv,
}

struct Query {
    filter: Filter,
    /// A query's own, so that another query's epoch does not end this one's.
    oldest_resumable_rv: Rv,
    /// Above all that its ended feeds handed out.
    ended_rv: Rv,
    /// Lists whose watch may yet come, and until when.
    awaiting: BTreeMap<Rv, Instant>,
    /// Kept here until there is a feed.
    newest_listed: NewestListed,
    /// Its own, or a wider query's. It keeps that one until either ends, because only one journal
    /// can explain the resourceVersions of its events.
    feed: Option<FeedId>,
    /// A wider query's feed had come this far before it served this one.
    shared_at: Rv,
    was_watched: bool,
}

impl Query {
    /// Where a feed must reach back to, to serve `from` and every list that still awaits its watch.
    fn oldest_needed(&self, from: Rv, now: Instant) -> Rv {
        let usable =
            |(rv, until): &(&Rv, &Instant)| self.oldest_resumable_rv <= **rv && now <= **until;
        let oldest_list = self.awaiting.iter().find(usable);
        oldest_list.map_or(from, |(rv, _)| from.min(*rv))
    }
}

pub struct ResumeIndex {
    rules: Rules,
    members: Members,
    generation: u64,
    /// Set if an earlier process served this resource: how high its incomplete lists went.
    earlier: Option<Rv>,
    /// For queries yet to come. Unknown until the first revision has been read.
    oldest_resumable_rv: Option<Rv>,
    /// Of the lists from upstream and the snapshots sent as events. Queries share it, because
    /// clients do watch one query from another's list.
    highest_list_rv: Rv,
    highest_read: Rv,
    highest_written: Rv,
    /// Up to here, a resourceVersion that the cluster has not reached is of another history.
    void_through: Rv,
    queries: BTreeMap<QueryId, Query>,
    feeds: BTreeMap<FeedId, (QueryId, Feed)>,
    ended: Vec<(FeedId, Gone)>,
    /// Those of feeds that have ended.
    cached_lists: CachedLists,
    pending_writes: BTreeMap<WriteId, Write>,
    recent_writes: VecDeque<(Write, Outcome, Instant)>,
    last_id: u64,
}

impl ResumeIndex {
    pub fn new(rules: Rules, earlier: Option<Rv>) -> Self {
        Self {
            rules,
            members: Members::default(),
            generation: 0,
            earlier,
            oldest_resumable_rv: None,
            highest_list_rv: Rv(0),
            highest_read: Rv(0),
            highest_written: Rv(0),
            // The earlier process may have served another cluster.
            void_through: earlier.map_or(Rv(0), |_| Rv::MAX),
            queries: BTreeMap::new(),
            feeds: BTreeMap::new(),
            ended: Vec::new(),
            cached_lists: CachedLists::default(),
            pending_writes: BTreeMap::new(),
            recent_writes: VecDeque::new(),
            last_id: 0,
        }
    }

    /// For an upstream inside this process. A revision that it has not reached is not its own.
    pub fn with_own_revisions(mut rules: Rules) -> Self {
        (rules.order, rules.cached_reads) = (Order::Arrival, false);
        Self {
            void_through: Rv::MAX,
            ..Self::new(rules, None)
        }
    }

    pub fn open_query(&mut self, filter: Filter) -> QueryId {
        self.last_id += 1;
        let id = QueryId(self.last_id);
        let query = Query {
            filter,
            oldest_resumable_rv: self.oldest_resumable_rv.unwrap_or_default(),
            ended_rv: Rv(0),
            awaiting: BTreeMap::new(),
            newest_listed: NewestListed::new(),
            feed: None,
            shared_at: Rv(0),
            was_watched: false,
        };
        self.queries.insert(id, query);
        id
    }

    /// Forgets a query. Its clients may move to `successors`, which cannot explain its events.
    pub fn close_query(&mut self, id: QueryId, cause: Gone, successors: &[QueryId]) {
        if let Some(feed) = self.feed_of(id)
            && let Some((owner, running)) = self.feeds.get(&feed)
        {
            if *owner == id {
                self.end_epoch(feed, cause);
            } else if self.queries.get(&id).is_some_and(|query| query.was_watched) {
                self.void_handed_out(running.high_mark(), |other, _| other == id);
            }
        }
        if let Some(closed) = self.queries.remove(&id) {
            successors
                .iter()
                .for_each(|next| self.refuse_below(*next, closed.ended_rv));
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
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

    pub fn query_feed(&self, query: QueryId) -> Option<&Feed> {
        self.feed(self.feed_of(query)?)
    }

    /// While this holds, new lists and watches of the query wait.
    pub fn is_paused(&self, query: QueryId) -> bool {
        self.query_feed(query).is_some_and(Feed::is_paused)
    }

    pub fn generation(&self) -> ReadGeneration {
        let seen = self.seen();
        ReadGeneration {
            members: self.members.clone(),
            expected: seen.max(self.highest_written),
            number: self.generation,
            seen,
        }
    }

    pub fn is_current(&self, generation: &ReadGeneration) -> bool {
        generation.number == self.generation
    }

    /// Whether a revision must be read before `rv` can be judged.
    pub fn needs_revision(&self, rv: Rv) -> bool {
        self.oldest_resumable_rv.is_none() || rv > self.seen()
    }

    /// Reports the cluster's revision, from a consistent read that began after `generation`.
    pub fn handle_revision(&mut self, generation: &ReadGeneration, revision: Rv) {
        // The first revision counts even if the set changed meanwhile, or a feed could start from
        // what an earlier process handed out.
        if !self.is_current(generation) && self.oldest_resumable_rv.is_some() {
            return;
        }
        if revision < generation.seen {
            self.void_through = self.void_through.max(self.seen());
            self.end_all(Gone::Restored);
            (
                self.highest_list_rv,
                self.highest_read,
                self.highest_written,
            ) = Default::default();
            self.cached_lists = CachedLists::default();
            // What was handed out before is of another history, so `revision` itself is suspect.
            self.begin_history(revision.next());
        } else if self.oldest_resumable_rv.is_none() {
            self.begin_history(self.earlier.map_or(revision, |_| revision.next()));
            self.cached_lists
                .forget_through(revision.min(self.earlier.unwrap_or_default()));
        }
        self.highest_read = self.highest_read.max(revision);
    }

    /// Records a snapshot from upstream as handed out. False if the set changed, or is changing.
    pub fn record_list(
        &mut self,
        id: QueryId,
        generation: &ReadGeneration,
        snapshot: &Snapshot,
        now: Instant,
    ) -> bool {
        let usable = self.is_current(generation) && !self.is_paused(id);
        let Some(query) = self.queries.get_mut(&id).filter(|_| usable) else {
            return false;
        };
        self.highest_list_rv = self.highest_list_rv.max(snapshot.rv);
        let newest_listed = match query.feed.and_then(|feed| self.feeds.get_mut(&feed)) {
            Some((_, feed)) => &mut feed.newest_listed,
            None => {
                query.awaiting.retain(|_, until| now <= *until);
                query.awaiting.insert(snapshot.rv, now + LIST_PATIENCE);
                &mut query.newest_listed
            }
        };
        for source in generation.members.iter() {
            if let Some(rv) = snapshot.objects_in(source).map(|object| object.rv).max() {
                let newest = newest_listed.entry(source.clone()).or_default();
                *newest = rv.max(*newest);
            }
        }
        true
    }

    /// The `selected` part of the store of the query's feed, and the cursor that follows it.
    pub fn list_from_store(
        &mut self,
        id: QueryId,
        as_events: bool,
        selected: impl Fn(&Object) -> bool,
    ) -> Option<(Snapshot, Cursor)> {
        let (query, feed) = self.served(id)?;
        query.was_watched |= as_events;
        let (snapshot, cursor) = feed.list(selected);
        if as_events {
            // A client that is cut off among them resumes from any object's resourceVersion.
            self.highest_list_rv = self.highest_list_rv.max(snapshot.rv);
        }
        Some((snapshot, cursor))
    }

    /// Where a watch from `from` has to start, if that may be a cached list of a feed other than
    /// that of its `own` query. Asks those feeds for the progress that would settle it.
    pub fn safe_start(
        &mut self,
        own: Option<QueryId>,
        from: Rv,
        watched: &Source,
    ) -> Option<SafeStart> {
        let own = own.and_then(|query| self.feed_of(query));
        let others = self.feeds.iter_mut().filter(|(id, _)| Some(**id) != own);
        let starts = others.filter_map(|(_, (_, feed))| feed.safe_start(from, watched));
        starts
            .chain(self.cached_lists.safe_start(from, watched, from))
            .reduce(SafeStart::and)
    }

    /// Whether only the cluster's revision can tell if `rv` is from an earlier process.
    pub fn is_unsure_of(&self, rv: Rv) -> bool {
        self.earlier.is_some() && self.needs_revision(rv)
    }

    /// Whether that revision is needed to tell that `rv` is no incomplete list of an earlier process.
    pub fn may_be_earlier_list(&self, rv: Rv) -> bool {
        self.oldest_resumable_rv.is_none() && Some(rv) <= self.earlier
    }

    /// No cached list that lacks a change has a higher resourceVersion.
    pub fn highest_incomplete_list(&self) -> Rv {
        let of_ended = match self.oldest_resumable_rv {
            Some(_) => self.cached_lists.highest_incomplete(Rv::MAX),
            None => self.earlier.unwrap_or_default(),
        };
        let of_feed = |(_, feed): &(_, Feed)| feed.cached_lists.highest_incomplete(feed.low_mark());
        self.feeds.values().map(of_feed).fold(of_ended, Rv::max)
    }

    /// The cursor for a client that says `from`, and may lack changes above `safe_start`.
    pub fn watch_from(&mut self, id: QueryId, from: Rv, safe_start: Option<Rv>) -> Option<Cursor> {
        let highest_list_rv = self.highest_list_rv;
        let (query, feed) = self.served(id)?;
        query.was_watched = true;
        let may_be_list = from <= highest_list_rv.max(query.shared_at) || safe_start.is_some();
        feed.note_watched_list_rv(if may_be_list { from } else { highest_list_rv });
        let mut cursor = feed.cursor_from(from, may_be_list);
        if let Some(rv) = safe_start {
            feed.journal().rewind(&mut cursor, rv);
        }
        Some(cursor)
    }

    /// The cursor that follows a fresh snapshot on the same stream.
    pub fn watch_after_snapshot(&mut self, id: QueryId, rv: Rv) -> Option<Cursor> {
        let (query, feed) = self.served(id)?;
        query.was_watched = true;
        feed.note_watched_list_rv(rv);
        Some(feed.journal().cursor_after_snapshot(rv))
    }

    /// Why no watch of the query can start from `from`, if none can.
    pub fn check_start(&self, id: QueryId, from: Rv) -> Result<(), Gone> {
        if self
            .queries
            .get(&id)
            .is_none_or(|query| from < query.oldest_resumable_rv)
        {
            Err(Gone::TooOld)
        } else if from < self.oldest_resumable_rv(id) {
            Err(Gone::Evicted)
        } else if from <= self.void_through && from > self.seen() {
            Err(Gone::Restored)
        } else {
            Ok(())
        }
    }

    pub fn oldest_resumable_rv(&self, query: QueryId) -> Rv {
        let evicted = self
            .query_feed(query)
            .map(|feed| feed.journal().oldest_resumable_rv());
        let own = self
            .queries
            .get(&query)
            .map(|query| query.oldest_resumable_rv);
        own.max(evicted).unwrap_or_default()
    }

    pub fn refuse_below(&mut self, id: QueryId, rv: Rv) {
        if let Some(query) = self.queries.get_mut(&id) {
            query.oldest_resumable_rv = query.oldest_resumable_rv.max(rv);
        }
    }

    /// The lower of `from` and the query's oldest list that still awaits its watch.
    pub fn oldest_needed(&self, id: QueryId, from: Rv, now: Instant) -> Rv {
        let query = self.queries.get(&id);
        query.map_or(from, |query| query.oldest_needed(from, now))
    }

    /// Serves a query that has no feed from that of a `wider` one, if it reaches back as far as a
    /// feed of its own would have to.
    pub fn share_feed(
        &mut self,
        id: QueryId,
        wider: QueryId,
        from: Rv,
        now: Instant,
    ) -> Option<FeedId> {
        let (feed_id, oldest) = (self.feed_of(wider)?, self.oldest_resumable_rv(wider));
        let (_, feed) = self.feeds.get_mut(&feed_id)?;
        let query = self
            .queries
            .get_mut(&id)
            .filter(|query| query.feed.is_none())?;
        let oldest = feed.shareable_from(&query.newest_listed)?.max(oldest);
        if query.oldest_needed(from, now) < oldest {
            return None;
        }
        query.oldest_resumable_rv = query.oldest_resumable_rv.max(oldest);
        query.awaiting.clear();
        for (source, rv) in std::mem::take(&mut query.newest_listed) {
            let newest = feed.newest_listed.entry(source).or_default();
            *newest = rv.max(*newest);
        }
        (query.feed, query.shared_at) = (Some(feed_id), feed.high_mark());
        query.feed
    }

    /// Chooses where the query's feed starts, so that it serves a watch from `from` and every list
    /// that still awaits its watch. Lists below that point are refused from now on.
    pub fn choose_start(&mut self, id: QueryId, from: Rv, now: Instant) -> Option<Rv> {
        self.check_start(id, from).ok()?;
        let start = self.oldest_needed(id, from.min(self.seen()), now);
        self.refuse_below(id, start);
        Some(start)
    }

    /// Starts the feed from a snapshot at the chosen point, unless the set changed meanwhile.
    pub fn start_feed(
        &mut self,
        id: QueryId,
        generation: &ReadGeneration,
        start: Snapshot,
        now: Instant,
    ) -> Option<FeedId> {
        let usable = self.is_current(generation) && self.feed_of(id).is_none();
        let query = self.queries.get_mut(&id).filter(|_| usable)?;
        query.oldest_resumable_rv = query.oldest_resumable_rv.max(start.rv);
        query.awaiting.clear();
        let mut newest_listed = std::mem::take(&mut query.newest_listed);
        newest_listed.retain(|_, rv| *rv > start.rv);
        newest_listed.shrink_to_fit();

        let mut feed = Feed::new(
            self.rules,
            query.filter.clone(),
            self.members.clone(),
            start,
            now,
        );
        feed.newest_listed = newest_listed;
        // The feed is about to replay these, with each source at its own pace.
        for (write, outcome, _) in &self.recent_writes {
            feed.handle_write_began(write);
            feed.handle_write_ended(write, outcome, now);
        }
        self.pending_writes
            .values()
            .for_each(|write| feed.handle_write_began(write));

        self.last_id += 1;
        let feed_id = FeedId(self.last_id);
        query.feed = Some(feed_id);
        self.feeds.insert(feed_id, (id, feed));
        Some(feed_id)
    }

    /// Drops the feed. Its watches end with a 410, and so does any that tries to resume.
    pub fn end_epoch(&mut self, id: FeedId, cause: Gone) {
        let Some((_, feed)) = self.feeds.remove(&id) else {
            return;
        };
        let (low_mark, high_mark) = (feed.low_mark(), feed.high_mark());
        self.highest_read = self.highest_read.max(feed.highest_seen());
        self.cached_lists.absorb(feed.cached_lists, low_mark);
        self.void_handed_out(high_mark, |_, query| query.feed == Some(id));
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
        let above = highs.fold(self.highest_list_rv, Rv::max).next();
        // Feeds that have ended handed out lists of the old set too.
        let above = above.max(self.oldest_resumable_rv.unwrap_or_default());
        self.oldest_resumable_rv = self.oldest_resumable_rv.map(|_| above);
        for query in self.queries.values_mut() {
            query.oldest_resumable_rv = query.oldest_resumable_rv.max(above);
        }
        for (_, feed) in self.feeds.values_mut() {
            feed.pause(self.members.clone(), above);
        }
    }

    /// Completes a feed's set change. `joined` holds the sources of `generation` that the feed
    /// lacks, at a revision that was read after `generation` was taken and known at `read_at`.
    pub fn change_feed(
        &mut self,
        id: FeedId,
        generation: &ReadGeneration,
        joined: &Snapshot,
        read_at: Instant,
        frame: impl Fn(EventType, &Object) -> Bytes,
        now: Instant,
    ) -> Result<(), ChangeBlocked> {
        let current = self.is_current(generation);
        let feed = self.feeds.get_mut(&id).filter(|_| current);
        let (_, feed) = feed.ok_or(ChangeBlocked::Stale)?;
        feed.change_members(joined, read_at, frame, now)?;
        for query in self.queries.values_mut().filter(|it| it.feed == Some(id)) {
            query.oldest_resumable_rv = query.oldest_resumable_rv.max(joined.rv);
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
        if let Outcome::Wrote { rv, .. } = outcome {
            self.highest_written = self.highest_written.max(*rv);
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

    fn served(&mut self, id: QueryId) -> Option<(&mut Query, &mut Feed)> {
        let query = self.queries.get_mut(&id)?;
        let (_, feed) = self.feeds.get_mut(&query.feed?)?;
        Some((query, feed))
    }

    /// Parts the `leaving` queries from a feed that has come to `high_mark`. Neither they nor queries
    /// yet to come accept what it has handed out.
    fn void_handed_out(&mut self, high_mark: Rv, leaving: impl Fn(QueryId, &Query) -> bool) {
        let above = self.highest_list_rv.max(high_mark).next();
        self.oldest_resumable_rv = self.oldest_resumable_rv.max(Some(above));
        for (_, query) in self
            .queries
            .iter_mut()
            .filter(|(id, query)| leaving(**id, query))
        {
            query.oldest_resumable_rv = query.oldest_resumable_rv.max(above);
            (query.feed, query.ended_rv, query.shared_at) = (None, above, Rv(0));
        }
    }

    /// A revision that the cluster is known to have reached.
    fn seen(&self) -> Rv {
        let highs = self.feeds.values().map(|(_, feed)| feed.highest_seen());
        highs.fold(self.highest_read.max(self.highest_list_rv), Rv::max)
    }

    fn begin_history(&mut self, oldest_resumable_rv: Rv) {
        self.oldest_resumable_rv = Some(oldest_resumable_rv);
        for query in self.queries.values_mut() {
            (query.oldest_resumable_rv, query.ended_rv) = (oldest_resumable_rv, Rv(0));
            query.awaiting.clear();
            query.newest_listed.clear();
        }
    }
}

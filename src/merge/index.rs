//! Which resourceVersions a watch may resume from, for one resource in one set.
//!
//! A journal explains only what it handed out. When it is lost, the oldest resumable
//! resourceVersion rises above all of that, because an old 12 with a hole behind it looks just like
//! a new, complete 12.

mod feeds;
pub mod lists;
mod writes;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Instant,
};

use super::{
    cached_lists::CachedLists,
    feed::{Feed, NewestListed},
    overlaps::Overlaps,
    rules::{Gone, Order, Rules},
    write::{Filter, Outcome, Write, WriteId},
};
use crate::object::{Members, Rv};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(u64);

/// Names one epoch of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FeedId(u64);

/// Taken before an upstream read, to tell afterwards whether the set has changed meanwhile.
#[derive(Clone, Debug)]
pub struct ReadGeneration {
    pub members: Members,
    /// A consistent read should not be below this, which also counts the writes through nsmux.
    pub expected: Rv,
    number: u64,
    history: u64,
    seen: Rv,
}

impl ReadGeneration {
    /// Whether at most the set has changed since, so that what was read then still holds.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.history == earlier.history
    }
}

struct Query {
    filter: Filter,
    /// No watch of this query starts below it. The start of its feed, the end of that feed and a set
    /// change raise it: if a feed that had sent 12 ends, it is 13, and other queries' stay as they are.
    oldest_resumable_rv: Rv,
    /// Above all that its ended feeds handed out: 13 in that example. If the query closes, this is
    /// where the queries that its clients may move to begin.
    ended_rv: Rv,
    /// Lists whose watch may yet come, and until when.
    awaiting: BTreeMap<Rv, Instant>,
    /// Kept here until there is a feed.
    newest_listed: NewestListed,
    /// Its own, or a wider query's. It keeps that one until either ends, because only one journal
    /// can explain the resourceVersions of its events.
    feed: Option<FeedId>,
    was_watched: bool,
}

pub struct ResumeIndex {
    rules: Rules,
    members: Members,
    /// Counts the set changes.
    generation: u64,
    /// Counts the times that all which had been read became void.
    history: u64,
    /// Set if an earlier process served this resource: how high its incomplete lists went.
    earlier: Option<Rv>,
    /// Where queries yet to come begin. The first revision that is read sets it, and the end of any
    /// feed or a set change raises it: if a feed that had sent 12 ends, it is 13.
    oldest_resumable_rv: Option<Rv>,
    /// No list from upstream, and no snapshot that was sent as events, is higher. Each raises it. After
    /// a list at 20, a feed that had only sent 12 leaves 21 as the oldest resumable.
    highest_list_rv: Rv,
    /// The cluster has reached this. Consistent reads and ending feeds raise it. If it is 20, a
    /// consistent read at 15 means that etcd was restored.
    highest_read: Rv,
    /// No write through nsmux was answered with more. Each reply raises it. If it is 20, an empty list
    /// at 19 is stale, and is read again.
    highest_written: Rv,
    /// Up to here, a resourceVersion that the cluster has not reached is of another history. A restore
    /// raises it, and a restart to the top: after a restore from 20 to 15, a watch from 18 is refused.
    void_through: Rv,
    queries: BTreeMap<QueryId, Query>,
    feeds: BTreeMap<FeedId, (QueryId, Feed)>,
    ended: Vec<(FeedId, Gone)>,
    /// Those of feeds that have ended.
    cached_lists: CachedLists,
    overlaps: Overlaps,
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
            history: 0,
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
            overlaps: Overlaps::default(),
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
            history: self.history,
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
            (self.cached_lists, self.overlaps) = Default::default();
            // What was handed out before is of another history, so `revision` itself is suspect.
            self.begin_history(revision.next());
        } else if self.oldest_resumable_rv.is_none() {
            self.begin_history(self.earlier.map_or(revision, |_| revision.next()));
            self.cached_lists
                .forget_through(revision.min(self.earlier.unwrap_or_default()));
        }
        self.highest_read = self.highest_read.max(revision);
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

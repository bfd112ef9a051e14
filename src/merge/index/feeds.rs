//! Starts, shares and ends feeds, and brings them through set changes.

use std::time::Instant;

use bytes::Bytes;

use crate::{
    merge::{
        feed::{Feed, set_change::ChangeBlocked},
        index::{FeedId, Query, QueryId, ReadGeneration, ResumeIndex},
        rules::Gone,
    },
    object::{EventType, Members, Object, Rv, Snapshot},
};

impl Query {
    /// Where a feed must reach back to, to serve `from` and every list that still awaits its watch.
    fn oldest_needed(&self, from: Rv, now: Instant) -> Rv {
        let usable =
            |(rv, until): &(&Rv, &Instant)| self.oldest_resumable_rv <= **rv && now <= **until;
        let oldest_list = self.awaiting.iter().find(usable);
        oldest_list.map_or(from, |(rv, _)| from.min(*rv))
    }
}

impl ResumeIndex {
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
        let oldest = feed.shareable_from(from, &query.newest_listed)?.max(oldest);
        if query.oldest_needed(from, now) < oldest {
            return None;
        }
        query.oldest_resumable_rv = query.oldest_resumable_rv.max(oldest);
        query.awaiting.clear();
        for (source, rv) in std::mem::take(&mut query.newest_listed) {
            let newest = feed.newest_listed.entry(source).or_default();
            *newest = rv.max(*newest);
        }
        query.feed = Some(feed_id);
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

    /// Starts the feed from a snapshot at the chosen point, unless that is void by now. If the set
    /// has changed meanwhile, the feed begins with that change.
    pub fn start_feed(
        &mut self,
        id: QueryId,
        generation: &ReadGeneration,
        start: Snapshot,
        now: Instant,
    ) -> Option<FeedId> {
        let usable = generation.history == self.history && self.feed_of(id).is_none();
        let is_current = self.is_current(generation);
        let query = self.queries.get_mut(&id).filter(|_| usable)?;
        query.oldest_resumable_rv = query.oldest_resumable_rv.max(start.rv);
        query.awaiting.clear();
        let mut newest_listed = std::mem::take(&mut query.newest_listed);
        newest_listed.retain(|_, rv| *rv > start.rv);
        newest_listed.shrink_to_fit();

        let lowest_change = query.oldest_resumable_rv.max(start.newest.next());
        let mut feed = Feed::new(
            self.rules,
            query.filter.clone(),
            generation.members.clone(),
            start,
            now,
        );
        if !is_current {
            feed.pause(self.members.clone(), lowest_change);
        }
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
        self.history += 1;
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

    /// Parts the `leaving` queries from a feed that has come to `high_mark`. Neither they nor queries
    /// yet to come accept what it has handed out.
    pub(super) fn void_handed_out(
        &mut self,
        high_mark: Rv,
        leaving: impl Fn(QueryId, &Query) -> bool,
    ) {
        let above = self.highest_list_rv.max(high_mark).next();
        self.oldest_resumable_rv = self.oldest_resumable_rv.max(Some(above));
        for (_, query) in self
            .queries
            .iter_mut()
            .filter(|(id, query)| leaving(**id, query))
        {
            query.oldest_resumable_rv = query.oldest_resumable_rv.max(above);
            (query.feed, query.ended_rv) = (None, above);
        }
    }
}

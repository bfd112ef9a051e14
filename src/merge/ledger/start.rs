//! Where and how a query's feed starts.

use std::time::Instant;

use super::{FeedId, Ledger, QueryId, Stale, Ticket};
use crate::merge::{Feed, Gone, Rv, Snapshot};

impl Ledger {
    /// Whether a revision must be read before a feed can be planned for a watch from `from`.
    pub fn needs_revision(&self, from: Rv) -> bool {
        self.floor.is_none() || from > self.seen()
    }

    /// Chooses where the query's feed starts, so that it serves a watch from `from` and every list
    /// that still awaits its watch. Lists below that point are refused from now on.
    pub fn plan_feed(&mut self, id: QueryId, from: Rv, now: Instant) -> Result<Rv, Gone> {
        self.check_start(id, from)?;
        let latest = from.min(self.seen());
        let query = self.queries.get_mut(&id).ok_or(Gone::Idle)?;
        query
            .awaiting
            .retain(|cut, until| query.floor <= *cut && now <= *until);
        let start = query
            .awaiting
            .keys()
            .next()
            .map_or(latest, |oldest| latest.min(*oldest));
        query.floor = query.floor.max(start);
        Ok(start)
    }

    /// Reports that upstream can no longer list or watch at `start`.
    pub fn handle_expired_start(&mut self, id: QueryId, start: Rv) {
        if let Some(query) = self.queries.get_mut(&id) {
            query.floor = query.floor.max(start.next());
        }
    }

    /// Starts the feed from a snapshot at the planned point, read after `ticket` was taken.
    pub fn start_feed(
        &mut self,
        id: QueryId,
        ticket: &Ticket,
        start: Snapshot,
        now: Instant,
    ) -> Result<FeedId, Stale> {
        let current = self.is_current(ticket);
        let query = self
            .queries
            .get_mut(&id)
            .filter(|query| current && query.feed.is_none());
        let query = query.ok_or(Stale::Members)?;
        query.floor = query.floor.max(start.rv);
        let mut feed = Feed::new(
            self.rules,
            query.filter.clone(),
            self.members.clone(),
            start,
            now,
        );
        // The feed is about to replay these, with each namespace at its own pace.
        for (write, outcome, _) in &self.recent_writes {
            feed.handle_write_began(write);
            feed.handle_write_ended(write, outcome, now);
        }
        self.pending_writes
            .values()
            .for_each(|write| feed.handle_write_began(write));

        self.last_id += 1;
        let feed_id = FeedId(self.last_id);
        query.awaiting.clear();
        query.feed = Some(feed_id);
        self.feeds.insert(feed_id, (id, feed));
        Ok(feed_id)
    }
}

//! Notes the lists that are handed out, and finds where a watch goes on from one.

use std::time::Instant;

use crate::{
    merge::{
        cached_lists::SafeStart,
        feed::Feed,
        index::{Query, QueryId, ReadGeneration, ResumeIndex},
        journal::Cursor,
        rules::LIST_PATIENCE,
    },
    object::{Object, Rv, Snapshot, Source},
};

impl ResumeIndex {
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

    fn served(&mut self, id: QueryId) -> Option<(&mut Query, &mut Feed)> {
        let query = self.queries.get_mut(&id)?;
        let (_, feed) = self.feeds.get_mut(&query.feed?)?;
        Some((query, feed))
    }
}

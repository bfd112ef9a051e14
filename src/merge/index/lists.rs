//! Notes the lists that are handed out, and finds where a watch goes on from one.

use std::time::Instant;

use crate::{
    merge::{
        cached_lists::SafeStart,
        feed::Feed,
        index::{Query, QueryId, ReadGeneration, ResumeIndex},
        journal::cursor::Cursor,
        rules::LIST_PATIENCE,
    },
    object::{Object, Rv, Snapshot, Source},
};

/// Where a watch of one namespace has to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamespaceStart {
    pub from: Rv,
    /// If this is higher, only a feed can serve the watch: the API server would take objects backwards.
    pub may_hold: Rv,
}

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
        self.overlaps.note(snapshot.rv, snapshot.newest);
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
        now: Instant,
    ) -> Option<SafeStart> {
        let own = own.and_then(|query| self.feed_of(query));
        let others = self.feeds.iter_mut().filter(|(id, _)| Some(**id) != own);
        let starts = others.filter_map(|(_, (_, feed))| feed.safe_start(from, watched, now));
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

    /// For a watch of `namespace` whose client says `from`, and may lack changes above `lowest`.
    pub fn namespace_start(&mut self, namespace: &Source, from: Rv, lowest: Rv) -> NamespaceStart {
        self.overlaps.note(lowest.next(), from);
        let was_listed = self.members.contains(namespace) || self.members.contains(&Source::all());
        NamespaceStart {
            from: lowest,
            may_hold: if was_listed {
                self.overlaps.top(from)
            } else {
                from
            },
        }
    }

    /// The cursor for a client that says `from`, and may lack changes above `lowest`.
    pub fn watch_from(&mut self, id: QueryId, from: Rv, lowest: Rv) -> Option<Cursor> {
        self.overlaps.note(lowest.next(), from);
        let cursor = self
            .query_feed(id)?
            .journal()
            .cursor_from(from, lowest, &self.overlaps);
        // A revision that the cluster has yet to reach is no list's.
        let listed = from.max(cursor.may_hold()).min(self.seen());
        let (query, feed) = self.served(id)?;
        query.was_watched = true;
        feed.note_watched_list_rv(listed);
        Some(cursor)
    }

    /// The cursor that follows a fresh snapshot on the same stream.
    pub fn watch_after_snapshot(&mut self, id: QueryId, rv: Rv, newest: Rv) -> Option<Cursor> {
        let (query, feed) = self.served(id)?;
        query.was_watched = true;
        feed.note_watched_list_rv(newest);
        Some(feed.journal().cursor_after_snapshot(rv, newest))
    }

    fn served(&mut self, id: QueryId) -> Option<(&mut Query, &mut Feed)> {
        let query = self.queries.get_mut(&id)?;
        let (_, feed) = self.feeds.get_mut(&query.feed?)?;
        Some((query, feed))
    }
}

//! Operations that start, share, read and change feeds.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    context::now,
    feed_handle::{FeedHandle, RunningFeed},
    locked::State,
    narrowing::Narrowing,
    query::{Fresh, Query},
    resource::ResourceCache,
};
use crate::{
    cache::{
        memory::budget::Charge,
        source::snapshot::{Extent, Listed},
    },
    merge::{ChangeBlocked, Feed, ReadGeneration, Thinning},
    object::{Members, Object, Rv, Snapshot, Source},
};

/// So many selectors of one resource get feeds of their own. One more opens the wide feed.
const NARROW_FEEDS: usize = 3;
/// How long the wide feed is not tried again after it was forbidden or too large.
const WIDE_RETRY: Duration = Duration::from_secs(300);

impl ResourceCache {
    /// Its own, or a wider query's.
    pub fn feed_of(&self, query: &Query) -> Option<Arc<FeedHandle>> {
        self.with(|state| Some(state.running_for(query.id)?.handle.clone()))
    }

    pub fn is_thin(&self, feed: &FeedHandle) -> bool {
        self.with_feed(feed.id, |feed| feed.thinning().is_some()) == Some(true)
    }

    /// Where a feed of the query has to start to serve a watch from `from`, unless that is too old.
    pub fn choose_start(&self, query: &Query, from: Rv) -> Option<Rv> {
        self.with(|state| state.index.choose_start(query.id, from, now()))
    }

    /// `None` if the list is void by now. The caller must start the feed's tasks.
    pub fn start_feed(
        &self,
        query: &Arc<Query>,
        generation: &ReadGeneration,
        listed: &Listed,
        thinning: Option<Arc<dyn Thinning>>,
        (slot, watches): (Charge, Charge),
    ) -> Option<Arc<FeedHandle>> {
        let snapshot = listed.snapshot.clone();
        self.update(|state| {
            let id = state
                .index
                .start_feed(query.id, generation, snapshot, now())?;
            if let Some(thinning) = thinning {
                state.index.feed_mut(id)?.thin(thinning);
            }
            let running = RunningFeed::new(id, query.clone(), listed.codec.clone(), slot, watches);
            let handle = running.handle.clone();
            state.running.insert(id, running);
            Some(handle)
        })
    }

    /// Tells whether the query has a feed now that serves a watch from `from`.
    pub fn join_running_feed(&self, query: &Query, from: Rv) -> bool {
        self.with(|State { index, running, .. }| {
            let mut wider = running.values().map(|running| &running.handle.query);
            index.feed_of(query.id).is_some()
                || wider.any(|wide| {
                    covers(wide, query)
                        && index.share_feed(query.id, wide.id, from, now()).is_some()
                })
        })
    }

    pub fn has_many_queries(&self) -> bool {
        self.with(|state| state.queries.iter().nth(NARROW_FEEDS).is_some())
    }

    /// Whether the feed without selectors should be opened now, for `query` among others.
    pub fn wants_wide_feed(&self, wide: &Query, query: &Query) -> bool {
        let is_crowded = |state: &mut State| state.crowd(wide).nth(NARROW_FEEDS).is_some();
        wide.id != query.id
            && covers(wide, query)
            && self.may_open_wide_feed(wide)
            && self.with(is_crowded)
    }

    pub fn may_open_wide_feed(&self, wide: &Query) -> bool {
        self.with(|state| {
            let is_refused = state
                .wide_refused
                .is_some_and(|at| at.elapsed() < WIDE_RETRY);
            !is_refused && state.index.feed_of(wide.id).is_none()
        })
    }

    /// Low enough for `from` and for the lists of all who want the wide feed, if it can be.
    pub fn wide_feed_start(&self, wide: &Query, from: Rv, revision: Rv) -> Rv {
        self.with(|state| {
            let needed =
                |from, query: &Arc<Query>| state.index.oldest_needed(query.id, from, now());
            let oldest = state.index.oldest_resumable_rv(wide.id).min(revision);
            state
                .crowd(wide)
                .fold(from.min(revision), needed)
                .max(oldest)
        })
    }

    pub fn note_wide_feed_refused(&self) {
        self.with(|state| state.wide_refused = Some(tokio::time::Instant::now()));
    }

    /// Shows a fresh snapshot to the query's own feed, so that later cached reads need none.
    pub fn compare_with_feed(&self, query: &Query, fresh: &Fresh) {
        if self.context.rules.cached_reads && fresh.listed.extent == Extent::Whole {
            self.update(|state| {
                let own = state
                    .running_for(query.id)
                    .filter(|feed| feed.handle.query.id == query.id);
                let id = own
                    .filter(|_| state.index.is_current(&fresh.generation))?
                    .handle
                    .id;
                state
                    .index
                    .feed_mut(id)?
                    .compare(&fresh.listed.snapshot, fresh.began);
                Some(())
            });
        }
    }

    /// Lets a watcher read the journal. `None` once the feed has ended.
    pub fn read_journal<T>(&self, feed: &FeedHandle, read: impl FnOnce(&Feed) -> T) -> Option<T> {
        self.with_feed(feed.id, read)
    }

    /// For a watcher that is held. It is woken once the source is complete up to `rv`.
    pub fn request_proof(&self, feed: &FeedHandle, source: Source, rv: Rv) {
        let is_new = self.with_feed(feed.id, |feed| !feed.is_requested(&source, rv));
        if is_new == Some(true) {
            self.update_feed(feed.id, |feed| {
                feed.request(source, rv, now());
                Ok(())
            });
            feed.progress_awaited.notify_waiters();
        }
    }

    /// The first answer from the feeds that follow `namespace` and show its objects whole. Each comes
    /// with its member that holds the namespace.
    pub fn find_in_feeds<T>(
        &self,
        namespace: &Source,
        answer: impl Fn(&Arc<FeedHandle>, &Feed, &Source) -> Option<T>,
    ) -> Option<T> {
        self.with(|state| {
            state.scope.as_ref().filter(|it| it.shows_objects_whole())?;
            state.running.iter().find_map(|(id, running)| {
                let feed = state.index.feed(*id)?;
                let member = feed.member_for(namespace);
                let member = member.filter(|member| !running.troubles.contains_key(member))?;
                answer(&running.handle, feed, member)
            })
        })
    }

    /// `None` once the feed has ended.
    pub fn members_of(&self, feed: &FeedHandle) -> Option<Members> {
        self.with_feed(feed.id, |feed| feed.members().clone())
    }

    /// The lowest revision at which the feed's set change may take effect, if one is under way.
    pub fn earliest_change(&self, feed: &FeedHandle) -> Option<Rv> {
        self.with_feed(feed.id, Feed::earliest_change)?
    }

    /// Completes a set change with the sources that `joined`, at a revision known at `read_at`.
    pub fn change_members(
        &self,
        feed: &FeedHandle,
        generation: &ReadGeneration,
        joined: &Snapshot,
        read_at: Instant,
    ) -> Result<(), ChangeBlocked> {
        let codec = feed.codec();
        let frame = |kind, object: &Object| {
            if object.is_stub() {
                return Bytes::new();
            }
            let frame = codec.event(kind, object);
            self.context.bytes.attach(frame.clone(), frame.len())
        };
        self.update(|state| {
            state
                .index
                .change_feed(feed.id, generation, joined, read_at, frame, now())
        })
    }

    /// Leaves the feed with one upstream watch's share for each of its `members`.
    pub fn recount_watches(&self, feed: &FeedHandle, more: Charge, members: usize) {
        self.with(|state| {
            if let Some(RunningFeed { watches, .. }) = state.running.get_mut(&feed.id) {
                watches.absorb(more);
                watches.set(watches.amount().min(members));
            }
        });
    }

    /// When [`Self::handle_timeout`] is next due, if at all. `None` once the feed has ended.
    pub fn next_timeout(&self, feed: &FeedHandle) -> Option<Option<Instant>> {
        self.with_feed(feed.id, Feed::poll_timeout)
    }

    pub fn handle_timeout(&self, feed: &FeedHandle) {
        self.update_feed(feed.id, |feed| feed.handle_timeout(now()));
    }
}

impl State {
    /// The queries in the encoding of `wide` that want a feed, and could do with that one's.
    fn crowd<'a>(&'a self, wide: &'a Query) -> impl Iterator<Item = &'a Arc<Query>> {
        self.queries.iter().filter(|query| {
            query.wants_feed.load(Ordering::Relaxed)
                && query.id != wide.id
                && query.reader.spec.codec.encoding() == wide.reader.spec.codec.encoding()
                && covers(wide, query)
        })
    }
}

fn covers(wide: &Query, narrow: &Query) -> bool {
    Narrowing::between(&wide.reader, &narrow.reader).is_some()
}

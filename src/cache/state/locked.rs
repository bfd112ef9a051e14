//! All that changes about one resource in one set. [`super::resource`] holds it under its lock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    context::now, feed_handle::RunningFeed, obstacles::Obstacles, open_queries::Queries,
    scope::Scope, stranded::Stranded,
};
use crate::{
    cache::source::failure::Failure,
    merge::{FeedId, Gone, LIST_PATIENCE, NamespaceAccess, QueryId, ResumeIndex, SafeStart},
    object::{Rv, Source},
    telemetry::{Share, metrics::METRICS},
    wire::Resource,
};

/// How long a fresh snapshot is kept for a feed to start from. A watch follows its list at once.
const LAST_LIST_LIFETIME: Duration = Duration::from_secs(3);

pub struct State {
    pub index: ResumeIndex,
    pub queries: Queries,
    pub running: BTreeMap<FeedId, RunningFeed>,
    /// In the version that was last asked for.
    pub resource: Arc<Resource>,
    /// `None` once the set is no longer configured.
    pub scope: Option<Scope>,
    /// Present if forbidden namespaces are skipped.
    pub access: Option<NamespaceAccess>,
    pub probed: Option<Instant>,
    /// The source that a fresh list begins with, because it had objects last time.
    pub first_source: Option<Source>,
    /// Upstream has sent a bookmark for this resource, so it has a watch cache.
    pub has_bookmarks: bool,
    /// When the feed without selectors was last found to be forbidden or too large.
    pub wide_refused: Option<Instant>,
    pub obstacles: Obstacles,
    /// By namespace.
    pub stranded: BTreeMap<String, Stranded>,
    skipped: Share,
}

impl State {
    pub fn new(index: ResumeIndex, resource: Arc<Resource>) -> Self {
        Self {
            index,
            queries: Queries::default(),
            running: BTreeMap::new(),
            resource,
            scope: None,
            access: None,
            probed: None,
            first_source: None,
            has_bookmarks: false,
            wide_refused: None,
            obstacles: Obstacles::default(),
            stranded: BTreeMap::new(),
            skipped: Share::of(&METRICS.skipped_namespaces),
        }
    }

    pub fn running_for(&self, query: QueryId) -> Option<&RunningFeed> {
        self.running.get(&self.index.feed_of(query)?)
    }

    /// As [`ResumeIndex::safe_start`], and wakes the reflectors that can settle it.
    pub fn safe_start(
        &mut self,
        own: Option<QueryId>,
        from: Rv,
        watched: &Source,
    ) -> Option<SafeStart> {
        let start = self.index.safe_start(own, from, watched, now())?;
        if start.may_rise {
            let handles = self.running.values().map(|running| &running.handle);
            handles.for_each(|handle| handle.progress_awaited.notify_waiters());
        }
        Some(start)
    }

    pub fn set_scope(&mut self, scope: Option<Scope>, forbidden_grace: Duration) {
        let both = self.scope.as_ref().zip(scope.as_ref());
        if !both.is_some_and(|(old, new)| old.differs_in_sources_only(new)) {
            self.close_queries(Gone::SetChanged, &Failure::settings_changed());
        }
        match scope
            .as_ref()
            .filter(|scope| scope.skip_forbidden && !scope.is_whole_cluster())
        {
            Some(scope) => {
                let access = self
                    .access
                    .get_or_insert_with(|| NamespaceAccess::new(forbidden_grace));
                access.want(&scope.sources(), self.index.members());
            }
            None => self.access = None,
        }
        self.scope = scope;
        // One change serves both the namespaces that leave and those that pass their probe.
        if !self.has_untested() {
            self.update_members();
        }
    }

    pub fn update_members(&mut self) {
        let members = match (&self.access, &self.scope) {
            (Some(access), _) => access.members(),
            (None, scope) => scope.as_ref().map(Scope::sources).unwrap_or_default(),
        };
        self.skipped.set(self.skipped_sources().count());
        if members != *self.index.members() {
            self.note_stranded(&members);
            self.index.set_members(members);
            if self.is_locked_out() {
                self.index.end_all(Gone::Forbidden);
            }
        }
    }

    pub fn skipped_sources(&self) -> impl Iterator<Item = Source> {
        self.access.iter().flat_map(NamespaceAccess::skipped)
    }

    pub fn has_untested(&self) -> bool {
        self.access
            .iter()
            .flat_map(NamespaceAccess::untested)
            .next()
            .is_some()
    }

    /// The set has namespaces, but none may be read. That must never look like an empty list.
    pub fn is_locked_out(&self) -> bool {
        self.index.members().is_empty()
            && self.scope.as_ref().is_some_and(|scope| !scope.is_empty())
    }

    pub fn close_queries(&mut self, cause: Gone, failure: &Failure) {
        self.index.end_all(cause);
        self.queries
            .close(&mut self.index, cause, failure, |_| true);
    }

    /// For each feed, how long none of the queries that it serves has been used.
    pub fn unused_feeds(&self) -> BTreeMap<FeedId, Duration> {
        let mut unused = BTreeMap::new();
        for query in self.queries.iter() {
            if let Some(id) = self.index.feed_of(query.id) {
                let least = unused.entry(id).or_insert(Duration::MAX);
                *least = query.idle_for().min(*least);
            }
        }
        unused
    }

    /// Drops what has gone unused.
    pub fn sweep(&mut self, idle_timeout: Duration) {
        self.obstacles.sweep();
        self.sweep_stranded();
        for query in self.queries.iter() {
            query
                .last_list
                .lock()
                .take_if(|(_, read)| read.elapsed() >= LAST_LIST_LIFETIME);
        }
        for (id, unused) in self.unused_feeds() {
            if unused >= idle_timeout {
                self.index.end_epoch(id, Gone::Idle);
            } else if let Some(feed) = self.index.feed_mut(id) {
                feed.age_journal(now());
            }
        }
        let owners: BTreeSet<_> = self.running.values().map(|it| it.handle.query.id).collect();
        let (kept, failure) = (
            idle_timeout.max(LIST_PATIENCE),
            Failure::try_again("the query was idle"),
        );
        self.queries
            .close(&mut self.index, Gone::Idle, &failure, |query| {
                query.idle_for() > kept && !owners.contains(&query.id)
            });
    }
}

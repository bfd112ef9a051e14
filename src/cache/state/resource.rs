//! One resource in one set. This file holds its lock, and wakes whoever waits on a change.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, futures::Notified};

use super::{
    context::{Context, now},
    feed_handle::FeedHandle,
    locked::State,
    open_queries::Selectors,
    query::{Query, QueryGuard, filter},
    scope::Scope,
    thinning::is_asked_for,
};
use crate::{
    cache::{
        memory::eviction::{Claim, Holder, Holding, Usage},
        source::{
            failure::Failure,
            lister_watcher::{ListerWatcher, QuerySpec},
            reader::Reader,
        },
    },
    merge::{Feed, FeedId, Gone, Outcome, ResumeIndex, Write, WriteId},
    telemetry::metrics::Limit,
    wire::{Codec, Encoding, FieldSelector, LabelSelector, Offer, Resource, Status, all_of},
};

/// Where a resource's objects come from, and which of them are shown.
pub struct Backing {
    pub upstream: Arc<dyn ListerWatcher>,
    /// `None` once the resource is no longer configured.
    pub scope: Box<dyn Fn() -> Option<Scope> + Send + Sync>,
    /// Its revisions are nsmux's own, and its objects may show other resourceVersions.
    pub is_stand_in: bool,
}

pub struct ResourceCache {
    pub context: Arc<Context>,
    pub set: String,
    pub backing: Backing,
    /// Held during a round of access probes.
    pub probing: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<State>,
    changed: Notify,
}

impl ResourceCache {
    pub fn new(
        context: Arc<Context>,
        set: &str,
        resource: &Arc<Resource>,
        backing: Backing,
    ) -> Self {
        let index = match backing.is_stand_in {
            true => ResumeIndex::with_own_revisions(context.rules),
            false => ResumeIndex::new(context.rules, context.served.earlier_use(set, resource)),
        };
        Self {
            state: Mutex::new(State::new(index, resource.clone())),
            context,
            set: set.to_owned(),
            backing,
            probing: Arc::default(),
            changed: Notify::new(),
        }
    }

    /// For a look, or a change that nobody waits for.
    pub(super) fn with<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        look(&mut self.state.lock())
    }

    /// A look that changes nothing. `None` once the feed has ended.
    pub(super) fn with_feed<T>(&self, id: FeedId, look: impl FnOnce(&Feed) -> T) -> Option<T> {
        self.state.lock().index.feed(id).map(look)
    }

    /// Makes a change that may concern any feed.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let feeds: Vec<_> = state.running.keys().copied().collect();
        let with_news: Vec<_> = feeds
            .into_iter()
            .filter_map(|id| self.after_change(&mut state, id))
            .collect();
        self.drop_ended(&mut state);
        drop(state);
        self.wake(with_news);
        result
    }

    /// Changes one feed, at a cost that does not depend on the others. An error ends the feed.
    /// `None` if it has ended.
    pub(super) fn update_feed<T>(
        &self,
        id: FeedId,
        change: impl FnOnce(&mut Feed) -> Result<T, Gone>,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let result = change(state.index.feed_mut(id)?);
        let result = result
            .map_err(|cause| state.index.end_epoch(id, cause))
            .ok();
        let with_news = self.after_change(&mut state, id);
        self.drop_ended(&mut state);
        drop(state);
        self.wake(with_news);
        result
    }

    pub fn end_feed(&self, id: FeedId, cause: Gone) {
        self.update_feed(id, |_| Err::<(), _>(cause));
    }

    /// Resolves at the next update. Call it before looking at the state.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    pub fn begin_write(&self, write: &Write) {
        if !self.backing.is_stand_in {
            self.with(|state| state.index.handle_write_began(write.clone()));
        }
    }

    pub fn end_write(&self, id: WriteId, outcome: &Outcome) {
        self.update(|state| state.index.handle_write_ended(id, outcome, now()));
    }

    /// Drops what has gone unused.
    pub fn sweep(&self) {
        self.update(|state| {
            state.sweep(self.context.limits.idle_timeout);
            state.log_holds(&self.set);
        });
    }

    pub fn shut_down(&self) {
        let failure = Failure::try_again("it is shutting down");
        self.update(|state| state.close_queries(Gone::Idle, &failure));
    }

    /// Catches up with the settings.
    pub fn follow_scope(&self) {
        // Read under the lock, so that an older scope cannot replace a newer one.
        if self.with(|state| state.scope != (self.backing.scope)()) {
            let grace = self.context.limits.forbidden_grace;
            self.update(|state| state.set_scope((self.backing.scope)(), grace));
        }
    }

    /// Ends what was served of this resource under another scope or Kind, as before its CRD was made anew.
    pub fn follow_resource(&self, resource: &Resource) {
        if self.with(|state| {
            state
                .queries
                .iter()
                .any(|query| query.is_outdated(resource, Some(resource)))
        }) {
            self.close_version(
                resource,
                Some(resource),
                &Failure::try_again("the resource has changed"),
            );
        }
    }

    /// The versions of the resource that have queries, as those know them.
    pub fn versions_in_use(&self) -> Vec<Arc<Resource>> {
        self.with(|state| {
            let all = state
                .queries
                .iter()
                .map(|query| &query.reader.spec.resource);
            let versions: BTreeMap<_, _> = all.map(|it| (&it.version, it.clone())).collect();
            versions.into_values().collect()
        })
    }

    fn close_version(&self, version: &Resource, now: Option<&Resource>, failure: &Failure) {
        self.update(|State { queries, index, .. }| {
            queries.close(index, Gone::ResourceRemoved, failure, |query| {
                query.is_outdated(version, now)
            });
        });
    }

    /// The query for the best of `offers` that upstream has not `refused`, if one is left.
    pub fn query(
        &self,
        resource: &Arc<Resource>,
        selectors: &Selectors,
        offers: &[Offer],
        refused: &[Encoding],
    ) -> Result<Option<(Offer, QueryGuard)>, Status> {
        let state = &mut *self.state.lock();
        // The request was routed here before a reload. A 404 would say that the kind is gone.
        let scope = state.scope.as_ref();
        let scope = scope.ok_or_else(|| Failure::settings_changed().status)?;
        state.resource = resource.clone();
        let open = |encoding| {
            let reader = self.reader(scope, resource, selectors, encoding);
            Query::new(state.index.open_query(filter(&reader)), reader)
        };
        let prefer_json = scope.is_empty() || self.backing.is_stand_in;
        let chosen = state
            .queries
            .choose(selectors, offers, refused, prefer_json, open);
        Ok(chosen.map(|(offer, query)| (offer, query.guard())))
    }

    pub fn reader(
        &self,
        scope: &Scope,
        resource: &Arc<Resource>,
        selectors: &Selectors,
        encoding: Encoding,
    ) -> Reader {
        let largest = self.context.limits.max_object_bytes;
        let label_selector = all_of([scope.label_selector.as_str(), &selectors.labels]);
        let field_selector = all_of([scope.field_selector.as_str(), &selectors.fields]);
        let labels = LabelSelector::parse(&label_selector).ok();
        let fields = FieldSelector::parse(&field_selector).ok();
        Reader {
            selectors: labels.zip(fields).map(Arc::new),
            upstream: self.backing.upstream.clone(),
            evictor: self.context.evictor.clone(),
            find_copy: None,
            allowance: None,
            claim: Claim::Unused,
            thinning: None,
            throttling: Arc::default(),
            spec: QuerySpec {
                resource: resource.clone(),
                codec: Codec::new(resource, encoding, scope.strip_managed_fields, largest),
                label_selector,
                field_selector,
                other_parameters: selectors.others.clone(),
                asked: now().into(),
            },
        }
    }

    /// Learns from a failed read of `query`.
    pub fn handle_failure(&self, query: &Query, failure: &Failure) {
        match (failure.status.code, &failure.forbidden) {
            (404, _) => self.close_version(&query.reader.spec.resource, None, failure),
            (406, _) => self.update(|State { queries, index, .. }| {
                queries.close(index, Gone::NotAcceptable, failure, |other| {
                    other.id == query.id
                });
            }),
            (_, Some(source)) => self.with(|state| {
                state
                    .access
                    .iter_mut()
                    .for_each(|access| access.handle_refusal(source, now()));
            }),
            _ => {}
        }
    }

    /// Keeps the record for a later process current. Writing it is slow, so it falls only if told to.
    pub fn note_served(&self, may_fall: bool) {
        if !self.backing.is_stand_in {
            let resource = self.with(|state| state.resource.clone());
            self.context.served.note(&self.set, &resource, |known| {
                let highest = self.with(|state| state.index.highest_incomplete_list());
                if may_fall {
                    highest
                } else {
                    highest.max(known)
                }
            });
        }
    }

    /// Gives the feed's handle if its watchers are to be woken.
    fn after_change(&self, state: &mut State, id: FeedId) -> Option<Arc<FeedHandle>> {
        let running = state.running.get_mut(&id)?;
        let has_news = running.after_change(state.index.feed_mut(id)?, &self.context);
        has_news.then(|| running.handle.clone())
    }

    fn drop_ended(&self, state: &mut State) {
        while let Some((id, cause)) = state.index.poll_ended() {
            if let Some(running) = state.running.remove(&id) {
                running.end(&self.set, cause);
            }
        }
    }

    /// Called with the lock free, since those who wake up need it.
    fn wake(&self, with_news: impl IntoIterator<Item = Arc<FeedHandle>>) {
        with_news
            .into_iter()
            .for_each(|feed| feed.watchers.notify());
        self.changed.notify_waiters();
    }
}

impl Holder for ResourceCache {
    fn holdings(self: Arc<Self>) -> Vec<Holding> {
        let state = self.state.lock();
        let last_lists = state.queries.iter().cloned().filter_map(|query| {
            let bytes = query.last_list.lock().as_ref()?.0.listed.bytes();
            Some(Holding {
                usage: Usage::Spare,
                bytes,
                evict: Box::new(move |_| *query.last_list.lock() = None),
            })
        });
        let feeds = state.unused_feeds().into_iter().filter_map(|(id, unused)| {
            let cache = self.clone();
            let evict = move |limit| match limit {
                Limit::CacheBytes => cache.end_feed(id, Gone::CacheFull),
                _ => cache.end_feed(id, Gone::Idle),
            };
            let feed = state.index.feed(id)?;
            // A thin feed serves no list, so a list of its query is no reason to keep it.
            let is_needed = feed.thinning().is_none() || state.running.get(&id)?.watchers() > 0;
            Some(Holding {
                usage: if unused.is_zero() && is_needed {
                    Usage::WatchedFeed
                } else {
                    Usage::UnusedFeed(unused)
                },
                bytes: feed.bytes(),
                evict: Box::new(evict),
            })
        });
        let contents = state.running.iter().filter_map(|(&id, running)| {
            let (cache, feed) = (self.clone(), state.index.feed(id)?);
            // A stand-in has its objects in memory anyway.
            (feed.thinning().is_none() && !self.backing.is_stand_in).then(|| Holding {
                usage: match is_asked_for(&running.handle.query) {
                    true => Usage::Content,
                    false => Usage::Unselected,
                },
                bytes: feed.bytes(),
                evict: Box::new(move |_| drop(cache.thin_feed(id))),
            })
        });
        last_lists.chain(feeds).chain(contents).collect()
    }
}

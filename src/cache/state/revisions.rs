//! Operations on what is known of the cluster's revisions, and of the lists that were handed out.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{context::now, query::Query, resource::ResourceCache};
use crate::{
    merge::{NamespaceStart, ReadGeneration, SafeStart},
    object::{Object, Rv, Snapshot, Source},
};

impl ResourceCache {
    /// The members as they are now, even in the middle of a set change.
    pub fn generation(&self) -> ReadGeneration {
        self.with(|state| state.index.generation())
    }

    pub fn is_current(&self, generation: &ReadGeneration) -> bool {
        self.with(|state| state.index.is_current(generation))
    }

    /// Whether a revision must be read before `rv` can be judged.
    pub fn needs_revision(&self, rv: Rv) -> bool {
        self.with(|state| state.index.needs_revision(rv))
    }

    /// Whether only the cluster's revision can tell if `rv` is from an earlier process.
    pub fn is_unsure_of(&self, rv: Rv) -> bool {
        self.with(|state| state.index.is_unsure_of(rv))
    }

    /// Whether that revision is needed to tell that `rv` is no incomplete list of an earlier process.
    pub fn may_be_earlier_list(&self, rv: Rv) -> bool {
        self.with(|state| state.index.may_be_earlier_list(rv))
    }

    /// From a consistent read that began after `generation` was taken.
    pub fn note_revision(&self, generation: &ReadGeneration, revision: Rv) {
        self.update(|state| state.index.handle_revision(generation, revision));
    }

    pub fn oldest_resumable_rv(&self, query: &Query) -> Rv {
        self.with(|state| state.index.oldest_resumable_rv(query.id))
    }

    pub fn refuse_below(&self, query: &Query, rv: Rv) {
        self.with(|state| state.index.refuse_below(query.id, rv));
    }

    /// Records a list as handed out, and tells whether a watch from it will be accepted. `None` if
    /// it must not be handed out: the set is changing, or it `must_be_watchable` and is not.
    pub fn record_list(
        &self,
        query: &Query,
        generation: &ReadGeneration,
        snapshot: &Snapshot,
        must_be_watchable: bool,
    ) -> Option<bool> {
        self.with(|state| {
            let is_watchable = snapshot.rv >= state.index.oldest_resumable_rv(query.id);
            // A set change that still waits for its probes counts too.
            let is_wanted = (is_watchable || !must_be_watchable) && !state.has_untested();
            (is_wanted
                && state
                    .index
                    .record_list(query.id, generation, snapshot, now()))
            .then_some(is_watchable)
        })
    }

    /// Where a watch of `watched` has to start, if `from` may be a cached list's.
    pub fn safe_start(&self, watched: &Source, from: Rv) -> Option<SafeStart> {
        self.with(|state| state.safe_start(None, from, watched))
    }

    /// For a watch of `namespace` whose client says `from`, and may lack changes above `lowest`.
    pub fn namespace_start(&self, namespace: &Source, from: Rv, lowest: Rv) -> NamespaceStart {
        self.with(|state| state.index.namespace_start(namespace, from, lowest))
    }

    /// The source that a fresh list begins with: one that had objects last time, since the revision
    /// of an empty reply can be stale.
    pub fn first_source<'a>(&self, generation: &'a ReadGeneration) -> Option<&'a Source> {
        let had_objects = self.with(|state| state.first_source.clone());
        let members = &generation.members;
        had_objects
            .and_then(|it| members.get(&it))
            .or(members.first())
    }

    pub fn choose_first_source(&self, generation: &ReadGeneration, snapshot: &Snapshot) {
        if let Some(object) = snapshot.objects.first() {
            let source = (generation.members.iter()).find(|source| source.holds(&object.key));
            self.with(|state| state.first_source = source.cloned());
        }
    }

    /// Tells whether two pages cover the same part of the cluster, also across a restart.
    pub fn fingerprint(&self, generation: &ReadGeneration) -> u64 {
        let mut hasher = DefaultHasher::new();
        generation.members.hash(&mut hasher);
        self.with(|state| {
            let scope = state.scope.as_ref();
            let selectors = scope.map(|scope| (&scope.label_selector, &scope.field_selector));
            selectors.hash(&mut hasher);
        });
        hasher.finish()
    }

    /// This very object, if the query's feed holds it.
    pub fn stored_copy(&self, query: &Query, object: &Object) -> Option<Object> {
        self.with(|state| {
            let stored = state.index.query_feed(query.id)?.get(&object.key);
            stored.filter(|stored| *stored == object).cloned()
        })
    }
}

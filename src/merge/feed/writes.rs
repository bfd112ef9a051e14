//! What the writes that pass through nsmux mean for a feed.

use std::time::Instant;

use crate::{
    merge::{
        feed::Feed,
        pending_writes::ReadReadiness,
        write::{Effect, Outcome, Write},
    },
    object::{Object, Snapshot},
};

impl Feed {
    /// What a cached read that arrived at `asked` has to wait for.
    pub fn readiness(&self, asked: Instant) -> ReadReadiness {
        self.pending_writes.readiness(asked)
    }

    /// Shows the feed a fresh snapshot, so that later cached reads need none.
    pub fn compare(&mut self, fresh: &Snapshot, read_began: Instant, now: Instant) {
        let version = |object: &Object| (object.key.clone(), object.rv);
        self.pending_writes.compare(fresh.rv, read_began, |source| {
            let stored = self.store.objects_in(source).map(version);
            stored.eq(fresh.objects_in(source).map(version))
        });
        self.release(now);
    }

    pub(in crate::merge) fn handle_write_began(&mut self, write: &Write) {
        self.barrier.begin(write);
        if self.rules.cached_reads {
            self.pending_writes.begin(write);
        }
    }

    pub(in crate::merge) fn handle_write_ended(
        &mut self,
        write: &Write,
        outcome: &Outcome,
        now: Instant,
    ) {
        let (key, effect, removes) = match outcome {
            Outcome::Unchanged => (None, Effect::None, false),
            Outcome::Unknown => (None, Effect::Unknown, false),
            Outcome::Removed => match &write.key {
                Some(key) if self.store.get(key).is_none() => (Some(key), Effect::Absent, true),
                key => (key.as_ref(), Effect::Unknown, true),
            },
            Outcome::Wrote {
                key,
                rv,
                labels,
                may_remove,
            } => {
                // An object that the query no longer selects leaves it with an event.
                let was_selected = || {
                    self.store.get(key).is_some()
                        || self.sequencer.holds(key)
                        || self.barrier.awaits(key)
                        || self.pending_writes.awaits(key)
                };
                let effect = match labels
                    .as_ref()
                    .and_then(|labels| (self.filter)(key, labels))
                {
                    Some(true) => Effect::Event(*rv),
                    Some(false) if !was_selected() => Effect::Excluded(*rv),
                    _ => Effect::PossibleEvent(*rv),
                };
                (Some(key), effect, *may_remove)
            }
        };
        let source = self.members.first().filter(|first| first.is_all());
        let source = source.unwrap_or(&write.source).clone();
        self.barrier.end(write.id, key, effect, now);
        self.pending_writes
            .end(write.id, source, key, effect, removes, now);
        self.release(now);
    }
}

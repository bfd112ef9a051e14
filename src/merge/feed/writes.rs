//! What the writes that pass through nsmux mean for a feed.

use std::time::Instant;

use crate::{
    merge::{
        feed::Feed,
        ledger::ReadReadiness,
        write::{Effect, Outcome, Write},
    },
    object::{Object, Rv, Snapshot, Source},
};

impl Feed {
    /// What a cached read that arrived at `asked` has to wait for.
    pub fn readiness(&self, asked: Instant) -> ReadReadiness {
        self.ledger
            .readiness(asked, |source| self.stored_through(source))
    }

    /// Shows the feed a fresh snapshot, so that later cached reads need none.
    pub fn compare(&mut self, fresh: &Snapshot, read_began: Instant) {
        let version = |object: &Object| (object.key.clone(), object.rv);
        self.ledger.compare(fresh.rv, read_began, |source| {
            let stored = self.store.objects_in(source).map(version);
            stored.eq(fresh.objects_in(source).map(version))
        });
    }

    pub(in crate::merge) fn handle_write_began(&mut self, write: &Write) {
        self.ledger.begin(write);
    }

    pub(in crate::merge) fn handle_write_ended(
        &mut self,
        write: &Write,
        outcome: &Outcome,
        now: Instant,
    ) {
        let (key, effect) = match outcome {
            Outcome::Unchanged => (None, Effect::None),
            Outcome::Unknown => (None, Effect::Unknown),
            // The event often beats the reply.
            Outcome::Removed => match &write.key {
                Some(key) if self.store.get(key).is_none() => (None, Effect::Excluded(Rv::MAX)),
                _ => (None, Effect::Unknown),
            },
            Outcome::Wrote {
                key, rv, labels, ..
            } => {
                let selects = labels
                    .as_ref()
                    .and_then(|labels| (self.filter)(key, labels));
                // An object that the query no longer selects leaves it with an event.
                let was_selected = || {
                    self.store.get(key).is_some()
                        || self.sequencer.holds(key)
                        || self.ledger.awaits(key)
                };
                match selects {
                    Some(false) if !was_selected() => (Some(key), Effect::Excluded(*rv)),
                    _ => (Some(key), Effect::Event(*rv)),
                }
            }
        };
        self.ledger.end(write.id, key, effect, now);

        let all = self.members.first().filter(|first| first.is_all());
        let source = all.unwrap_or(&write.source);
        let effect = match outcome {
            Outcome::Wrote {
                may_remove: true, ..
            } => Effect::Unknown,
            _ => effect,
        };
        let stored = self.stored_through(source);
        self.ledger.add_written(source, effect, stored, now);
        self.release(now);
    }

    /// The highest resourceVersion of the source that the store has taken in.
    fn stored_through(&self, source: &Source) -> Rv {
        let below_waiting = self.sequencer.lowest().map_or(Rv::MAX, Rv::previous);
        self.progress
            .latest(source)
            .unwrap_or_default()
            .min(below_waiting)
    }
}

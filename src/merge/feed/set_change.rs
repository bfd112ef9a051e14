//! Brings a feed over to other sources.

use std::time::Instant;

use bytes::Bytes;

use crate::{
    merge::{feed::Feed, journal::Change},
    object::{Event, EventType, Members, Object, Rv, Snapshot, Source, sort_for_events},
};

/// Why a set change cannot take effect yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeBlocked {
    /// The set changed again, or the revision is not above all that was handed out. Start over.
    Stale,
    /// A write may still have a lower revision. This passes by itself.
    Write,
    /// A watcher's list may hold objects of a leaving namespace that the store lacks, so they
    /// could not be sent as deleted. This passes if that namespace catches up.
    Leaver,
}

impl Feed {
    /// Holds everything still until the members become `members`, at `lowest` or above.
    pub(in crate::merge) fn pause(&mut self, members: Members, lowest: Rv) {
        self.change = Some((members, lowest));
    }

    /// The lowest revision at which the pending set change may take effect.
    pub fn earliest_change(&self) -> Option<Rv> {
        self.change.as_ref().map(|(_, lowest)| *lowest)
    }

    pub(in crate::merge) fn change_members(
        &mut self,
        joined: &Snapshot,
        read_at: Instant,
        frame: impl Fn(EventType, &Object) -> Bytes,
        now: Instant,
    ) -> Result<(), ChangeBlocked> {
        let rv = joined.rv;
        let Some((members, _)) = self.change.clone().filter(|(_, lowest)| *lowest <= rv) else {
            return Err(ChangeBlocked::Stale);
        };
        let is_behind = |source| self.progress.complete(source) < self.awaited_to_leave(source);
        if self.members.iter().any(is_behind) {
            return Err(ChangeBlocked::Leaver);
        }
        if now < read_at + self.rules.write_wait
            && self.ledger.blocks(None, rv, read_at, &self.progress)
        {
            return Err(ChangeBlocked::Write);
        }
        while let Some(waiting) = self
            .sequencer
            .pop_if(|waiting| waiting.event.object.rv < rv)
        {
            self.publish(waiting, now);
        }

        let before = std::mem::replace(&mut self.members, members.clone());
        let mut left = Vec::new();
        for source in before.difference(&members) {
            left.extend(self.store.objects_in(source).cloned());
            let complete = self.released_through(source).unwrap_or_default();
            self.cached_lists.note_lack(source, complete);
            self.ledger.forget(source);

            self.newest_listed.remove(source);
            self.progress.remove(source);
            self.sequencer.drop_source(source);
        }
        for source in members.difference(&before) {
            self.follow(source, rv, now);
        }
        // Only the last event of the burst can then carry `rv`, from which a client may resume.
        let mut came = joined.objects.clone();
        sort_for_events(&mut came);
        let event = |kind, object: &Object| {
            let event = Event {
                kind,
                frame: frame(kind, object),
                object: object.clone(),
            };
            self.thinned(Change {
                event,
                relabelled: None,
            })
        };
        let deleted = left.iter().map(|object| event(EventType::Deleted, object));
        let added = came.iter().map(|object| event(EventType::Added, object));
        let changes = deleted.chain(added).collect();
        self.journal.push_burst(changes, rv, now);
        left.iter()
            .for_each(|object| self.store.remove(&object.key));
        came.into_iter().for_each(|object| _ = self.keep(object));

        self.inexact_through = self.inexact_through.max(if joined.newest > rv {
            joined.newest
        } else {
            Rv(0)
        });
        self.change = None;
        self.release(now);
        Ok(())
    }

    pub(super) fn awaited_to_leave(&self, source: &Source) -> Option<Rv> {
        self.change
            .as_ref()
            .filter(|(members, _)| !members.contains(source))?;
        let listed = self.newest_listed.get(source).copied();
        listed.max(Some(self.watched_list_rv))
    }
}

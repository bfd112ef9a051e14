//! What a feed can tell of one namespace, in resourceVersions that the API server would accept too.

use crate::{
    merge::{feed::Feed, journal::cursor::Cursor},
    object::{Key, Object, Rv, Source},
};

/// How far the released events of one source go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Released {
    /// As its upstream watches have shown.
    pub received: Rv,
    /// `received`, or the revision of a later list that equalled what they brought.
    pub complete: Rv,
}

impl Feed {
    /// The member that holds `namespace`, unless the set is changing or the feed is thin.
    pub fn member_for(&self, namespace: &Source) -> Option<&Source> {
        let all = self.members.first().filter(|first| first.is_all());
        let member = all.or_else(|| self.members.get(namespace));
        member.filter(|_| !self.is_paused() && self.thinning.is_none())
    }

    pub fn released(&self, member: &Source) -> Option<Released> {
        let complete = self.released_through(member)?;
        let received = self.progress.received(member)?.min(complete);
        Some(Released { received, complete })
    }

    /// The revision at which the store equals the member. There is none while an event waits, or
    /// after a deletion that may yet have siblings.
    pub fn exact_rv(&self, member: &Source) -> Option<Rv> {
        let latest = self.progress.latest(member)?.max(self.inexact_through);
        self.released_through(member).filter(|rv| *rv >= latest)
    }

    /// A cursor that passes every change of the member above `from`, if the journal has them all.
    /// Up to `may_hold`, it passes only each object's last.
    pub fn cursor_above(&self, member: &Source, from: Rv, may_hold: Rv) -> Option<Cursor> {
        let began = self.progress.listed(member)?.max(self.inexact_through);
        let is_kept = from >= self.journal.oldest_resumable_rv()
            || Some(from) >= self.progress.latest(member);
        (from >= began && is_kept).then(|| self.journal.cursor_after_snapshot(from, may_hold))
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.store.get(key)
    }

    pub fn objects_in<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = &'a Object> {
        self.store.objects_in(source)
    }
}

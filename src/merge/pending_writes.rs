//! Writes that a store may not show yet. A cached read waits until there are none.

use std::time::Instant;

use super::write::{Effect, Write, WriteId};
use crate::object::{EventType, Key, Object, Rv, Source};

/// With more pending writes than this, one comparison is cheaper than keeping count.
const MOST: usize = 256;

/// Stands for a revision that no reply told.
const UNBOUNDED: Rv = Rv::MAX;

/// What stands between a store and a read that must show the writes before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadReadiness {
    Ready,
    /// A reply or an event that should be on its way.
    AwaitsEvent,
    /// Only a fresh snapshot can tell.
    NeedsList,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ClearedBy {
    Reply,
    /// The release of an event that is sure to come.
    Event(Rv),
    /// The namespace's passing this resourceVersion, or a comparison.
    Progress(Rv),
    /// The release of a deletion of the object that is not below this resourceVersion, if the reply
    /// told one, or a comparison.
    Deletion(Option<Rv>),
    /// A fresh snapshot that equals the store.
    Comparison,
    /// None for now: the store looks right. But it may be right by lagging, with an object's
    /// creation and its removal both still to come. So an ADDED up to here makes it pending again.
    Dormant(Rv),
}

struct PendingWrite {
    write: Option<WriteId>,
    source: Source,
    key: Option<Key>,
    began: Instant,
    ended: Instant,
    cleared_by: ClearedBy,
    /// The event often beats the reply.
    saw_deletion: Option<Rv>,
}

#[derive(Default)]
pub struct PendingWrites(Vec<PendingWrite>);

impl PendingWrites {
    /// Nothing is known about the writes to `source` before `now`.
    pub fn add_unknown(&mut self, source: Source, now: Instant) {
        self.0.push(PendingWrite {
            write: None,
            source,
            key: None,
            began: now,
            ended: now,
            cleared_by: ClearedBy::Comparison,
            saw_deletion: None,
        });
    }

    pub fn begin(&mut self, write: &Write) {
        self.0.push(PendingWrite {
            write: Some(write.id),
            source: write.source.clone(),
            key: write.key.clone(),
            began: write.began,
            ended: write.began,
            cleared_by: ClearedBy::Reply,
            saw_deletion: None,
        });
    }

    pub fn end(
        &mut self,
        id: WriteId,
        source: Source,
        key: Option<&Key>,
        effect: Effect,
        removes: bool,
        now: Instant,
    ) {
        let Some(index) = self.0.iter().rposition(|pending| pending.write == Some(id)) else {
            return;
        };
        let mut pending = self.0.swap_remove(index);
        pending.cleared_by = match effect {
            Effect::None => return,
            Effect::Excluded(rv) => ClearedBy::Dormant(rv),
            Effect::Absent => ClearedBy::Dormant(UNBOUNDED),
            Effect::Event(rv) | Effect::PossibleEvent(rv) if removes => {
                ClearedBy::Deletion(Some(rv))
            }
            Effect::Unknown if removes => ClearedBy::Deletion(None),
            Effect::Event(rv) => ClearedBy::Event(rv),
            Effect::PossibleEvent(rv) => ClearedBy::Progress(rv),
            Effect::Unknown => ClearedBy::Comparison,
        };
        self.0.push(PendingWrite {
            source,
            key: key.cloned(),
            ended: now,
            ..pending
        });
    }

    pub fn handle_release(&mut self, kind: EventType, object: &Object) {
        for pending in &mut self.0 {
            let named = pending.key.as_ref() == Some(&object.key);
            let covered = named || (pending.key.is_none() && pending.source.holds(&object.key));
            match (kind, pending.cleared_by) {
                // It may be the deletion of an earlier object of that name.
                (EventType::Deleted, ClearedBy::Deletion(None)) if named => {
                    pending.cleared_by = ClearedBy::Dormant(UNBOUNDED);
                }
                (EventType::Deleted, _) if named => pending.saw_deletion = Some(object.rv),
                (EventType::Added, ClearedBy::Dormant(through))
                    if covered && object.rv <= through =>
                {
                    pending.cleared_by = ClearedBy::Comparison;
                }
                _ => {}
            }
        }
    }

    pub fn awaits(&self, key: &Key) -> bool {
        self.0.iter().any(|pending| {
            !matches!(pending.cleared_by, ClearedBy::Reply | ClearedBy::Dormant(_))
                && pending.key.as_ref() == Some(key)
        })
    }

    /// Drops what the store shows. `released` gives the resourceVersion up to which a namespace is in the
    /// store, or `None` for one that is not merged.
    pub fn prune(&mut self, released: impl Fn(&Source) -> Option<Rv>, now: Instant) {
        self.0.retain(
            |pending| match (pending.cleared_by, released(&pending.source)) {
                (ClearedBy::Reply, _)
                | (ClearedBy::Comparison | ClearedBy::Deletion(None), Some(_)) => true,
                (_, None) => false,
                (
                    ClearedBy::Event(rv) | ClearedBy::Progress(rv) | ClearedBy::Dormant(rv),
                    Some(released),
                ) => released < rv,
                (ClearedBy::Deletion(written), Some(_)) => pending.saw_deletion < written,
            },
        );
        let itemised = |pending: &PendingWrite| {
            pending.write.is_some() && pending.cleared_by != ClearedBy::Reply
        };
        if self.0.iter().filter(|pending| itemised(pending)).count() > MOST {
            let finished = self
                .0
                .extract_if(.., |pending| pending.cleared_by != ClearedBy::Reply);
            let mut sources: Vec<_> = finished.map(|pending| pending.source).collect();
            sources.sort();
            sources.dedup();
            sources
                .into_iter()
                .for_each(|source| self.add_unknown(source, now));
        }
    }

    /// What a read that arrived at `asked` has to wait for.
    pub fn readiness(&self, asked: Instant) -> ReadReadiness {
        let earlier = self
            .0
            .iter()
            .filter(|pending| pending.write.is_none() || pending.began <= asked);
        let each = earlier.map(|pending| match pending.cleared_by {
            ClearedBy::Comparison => ReadReadiness::NeedsList,
            ClearedBy::Dormant(_) => ReadReadiness::Ready,
            _ => ReadReadiness::AwaitsEvent,
        });
        each.max().unwrap_or(ReadReadiness::Ready)
    }

    /// Uses a fresh snapshot at `listed`, whose read began at `read_began`, to settle the pending writes for
    /// which no event may ever come. `same` tells whether a namespace is alike in it and the store.
    pub fn compare(&mut self, listed: Rv, read_began: Instant, same: impl Fn(&Source) -> bool) {
        for pending in self
            .0
            .iter_mut()
            .filter(|pending| pending.ended < read_began)
        {
            pending.cleared_by = match pending.cleared_by {
                ClearedBy::Reply | ClearedBy::Event(_) => continue,
                ClearedBy::Dormant(through) => ClearedBy::Dormant(through.min(listed)),
                _ if same(&pending.source) => ClearedBy::Dormant(listed),
                ClearedBy::Progress(rv) => ClearedBy::Progress(rv),
                ClearedBy::Comparison | ClearedBy::Deletion(_) => ClearedBy::Progress(listed),
            };
        }
    }
}

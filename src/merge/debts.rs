//! Writes that a store may not show yet. A cached read waits until there are none.

use std::time::Instant;

use super::{EventType, Key, Namespace, Object, Rv, Write, WriteId, write::Effect};

/// With more debts than this, one comparison is cheaper than keeping count.
const MOST: usize = 256;

/// Stands for a revision that no reply told.
const UNBOUNDED: Rv = Rv(u64::MAX);

/// What stands between a store and a read that must show the writes before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owed {
    Nothing,
    /// A reply or an event that should be on its way.
    Soon,
    /// Only a fresh snapshot can tell.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Proof {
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
    /// creation and its removal both still to come. So an ADDED up to here revives the debt.
    Dormant(Rv),
}

struct Debt {
    write: Option<WriteId>,
    source: Namespace,
    key: Option<Key>,
    began: Instant,
    ended: Instant,
    proof: Proof,
    /// The event often beats the reply.
    saw_deletion: Option<Rv>,
}

#[derive(Default)]
pub struct Debts(Vec<Debt>);

impl Debts {
    /// Nothing is known about the writes to `source` before `now`.
    pub fn doubt(&mut self, source: Namespace, now: Instant) {
        self.0.push(Debt {
            write: None,
            source,
            key: None,
            began: now,
            ended: now,
            proof: Proof::Comparison,
            saw_deletion: None,
        });
    }

    pub fn begin(&mut self, write: &Write) {
        self.0.push(Debt {
            write: Some(write.id),
            source: write.namespace.clone(),
            key: write.key.clone(),
            began: write.began,
            ended: write.began,
            proof: Proof::Reply,
            saw_deletion: None,
        });
    }

    pub fn end(
        &mut self,
        id: WriteId,
        source: Namespace,
        key: Option<&Key>,
        effect: Effect,
        removes: bool,
        now: Instant,
    ) {
        let Some(index) = self.0.iter().rposition(|debt| debt.write == Some(id)) else {
            return;
        };
        let mut debt = self.0.swap_remove(index);
        debt.proof = match effect {
            Effect::None => return,
            Effect::Excluded(rv) => Proof::Dormant(rv),
            Effect::Absent => Proof::Dormant(UNBOUNDED),
            Effect::Event(rv) | Effect::PossibleEvent(rv) if removes => Proof::Deletion(Some(rv)),
            Effect::Unknown if removes => Proof::Deletion(None),
            Effect::Event(rv) => Proof::Event(rv),
            Effect::PossibleEvent(rv) => Proof::Progress(rv),
            Effect::Unknown => Proof::Comparison,
        };
        self.0.push(Debt {
            source,
            key: key.cloned(),
            ended: now,
            ..debt
        });
    }

    pub fn handle_release(&mut self, kind: EventType, object: &Object) {
        for debt in &mut self.0 {
            let named = debt.key.as_ref() == Some(&object.key);
            let covered = named || (debt.key.is_none() && debt.source.holds(&object.key));
            match (kind, debt.proof) {
                // It may be the deletion of an earlier object of that name.
                (EventType::Deleted, Proof::Deletion(None)) if named => {
                    debt.proof = Proof::Dormant(UNBOUNDED);
                }
                (EventType::Deleted, _) if named => debt.saw_deletion = Some(object.rv),
                (EventType::Added, Proof::Dormant(through)) if covered && object.rv <= through => {
                    debt.proof = Proof::Comparison;
                }
                _ => {}
            }
        }
    }

    pub fn awaits(&self, key: &Key) -> bool {
        self.0.iter().any(|debt| {
            !matches!(debt.proof, Proof::Reply | Proof::Dormant(_))
                && debt.key.as_ref() == Some(key)
        })
    }

    /// Drops what is paid. `released` gives the resourceVersion up to which a namespace is in the
    /// store, or `None` for one that is not merged.
    pub fn prune(&mut self, released: impl Fn(&Namespace) -> Option<Rv>, now: Instant) {
        self.0
            .retain(|debt| match (debt.proof, released(&debt.source)) {
                (Proof::Reply, _) | (Proof::Comparison | Proof::Deletion(None), Some(_)) => true,
                (_, None) => false,
                (Proof::Event(rv) | Proof::Progress(rv) | Proof::Dormant(rv), Some(released)) => {
                    released < rv
                }
                (Proof::Deletion(written), Some(_)) => debt.saw_deletion < written,
            });
        let itemised = |debt: &Debt| debt.write.is_some() && debt.proof != Proof::Reply;
        if self.0.iter().filter(|debt| itemised(debt)).count() > MOST {
            let finished = self.0.extract_if(.., |debt| debt.proof != Proof::Reply);
            let mut sources: Vec<_> = finished.map(|debt| debt.source).collect();
            sources.sort();
            sources.dedup();
            sources
                .into_iter()
                .for_each(|source| self.doubt(source, now));
        }
    }

    /// What a read that arrived at `asked` has to wait for.
    pub fn owed(&self, asked: Instant) -> Owed {
        let earlier = self
            .0
            .iter()
            .filter(|debt| debt.write.is_none() || debt.began <= asked);
        let owed = earlier.map(|debt| match debt.proof {
            Proof::Comparison => Owed::Unknown,
            Proof::Dormant(_) => Owed::Nothing,
            _ => Owed::Soon,
        });
        owed.max().unwrap_or(Owed::Nothing)
    }

    /// Uses a fresh snapshot at `cut`, whose read began at `read_began`, to settle the debts for
    /// which no event may ever come. `same` tells whether a namespace is alike in it and the store.
    pub fn compare(&mut self, cut: Rv, read_began: Instant, same: impl Fn(&Namespace) -> bool) {
        for debt in self.0.iter_mut().filter(|debt| debt.ended <= read_began) {
            debt.proof = match debt.proof {
                Proof::Reply | Proof::Event(_) => continue,
                Proof::Dormant(through) => Proof::Dormant(through.min(cut)),
                _ if same(&debt.source) => Proof::Dormant(cut),
                Proof::Progress(rv) => Proof::Progress(rv),
                Proof::Comparison | Proof::Deletion(_) => Proof::Progress(cut),
            };
        }
    }
}

//! Writes that pass through nsmux.

use super::{
    cluster::{Id, Revision},
    record::OwnWrite,
    world::World,
};
use crate::merge::{Outcome, Rv, Write, WriteId, write::Labels};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A create or an update, with or without the label.
    Put(bool),
    /// The same, but the reply cannot be read.
    PutUnanswered(bool),
    Refused,
    /// A delete that is answered with a Status.
    Delete,
    /// A delete that is answered with the object as it last was.
    DeleteAndShow,
    /// A delete that only marks the object, which has a finalizer.
    Terminate,
}

pub struct PendingWrite {
    write: WriteId,
    id: Id,
    operation: Operation,
    /// Once it is committed: its outcome, and its place in the record if it took effect.
    done: Option<(Outcome, Option<usize>)>,
}

impl World {
    pub fn begin_write(&mut self, id: Id, operation: Operation) {
        let write = WriteId(self.time);
        let ordered = matches!(
            operation,
            Operation::Put(_) | Operation::PutUnanswered(_) | Operation::Refused
        );
        let creates = ordered && self.cluster.get(id).is_none();
        self.ledger.handle_write_began(Write {
            id: write,
            namespace: id.space().namespace().clone(),
            key: (!creates).then(|| id.key()),
            began: self.now(),
            ordered,
        });
        self.writes.push(PendingWrite {
            write,
            id,
            operation,
            done: None,
        });
    }

    pub fn advance_write(&mut self, which: usize) {
        let Some(index) = which.checked_rem(self.writes.len()) else {
            return;
        };
        let PendingWrite {
            write,
            id,
            operation,
            ..
        } = self.writes[index];
        if let Some((outcome, recorded)) = self.writes[index].done.take() {
            self.writes.remove(index);
            self.ledger.handle_write_ended(write, &outcome, self.now());
            if let Some(recorded) = recorded {
                self.record.writes[recorded].answered = Some(self.time);
            }
            for query in 0..self.queries.len() {
                self.with_feed(self.queries[query].selector, |_, _| {});
            }
            return;
        }
        let (outcome, rv) = self.commit(id, operation);
        let recorded = rv.map(|rv| {
            let ordered = matches!(operation, Operation::Put(_) | Operation::PutUnanswered(_));
            self.record.writes.push(OwnWrite {
                id,
                rv,
                ordered,
                committed: self.time,
                answered: None,
            });
            self.record.writes.len() - 1
        });
        self.writes[index].done = Some((outcome, recorded));
    }

    fn commit(&mut self, id: Id, operation: Operation) -> (Outcome, Option<Revision>) {
        let wrote = |rv, labelled: bool, may_remove| Outcome::Wrote {
            key: id.key(),
            rv: Rv(rv),
            labels: Some(Labels::from_iter(labelled.then(Default::default))),
            may_remove,
        };
        let cluster = &mut self.cluster;
        match (operation, cluster.get(id)) {
            _ if cluster.is_full() => (Outcome::Unchanged, None),
            (Operation::Put(labelled), _) => {
                let rv = cluster.put(id, labelled);
                (wrote(rv, labelled, false), Some(rv))
            }
            (Operation::PutUnanswered(labelled), _) => {
                (Outcome::Unknown, Some(cluster.put(id, labelled)))
            }
            (Operation::Refused, _) | (_, None) => (Outcome::Unchanged, None),
            (Operation::Delete, _) => (Outcome::Removed, Some(cluster.delete([id]))),
            (Operation::DeleteAndShow, Some((last, labelled))) => {
                (wrote(last, labelled, true), Some(cluster.delete([id])))
            }
            (Operation::Terminate, Some((_, labelled))) => {
                let rv = cluster.put(id, labelled);
                (wrote(rv, labelled, true), Some(rv))
            }
        }
    }
}

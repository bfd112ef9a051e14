//! Writes that pass through nsmux.

use std::sync::Arc;

use super::cluster::{Cluster, Id, Revision};
use crate::{
    cache::{Cache, WriteGuard},
    merge::Outcome,
    object::{Rv, Source},
    wire::Resource,
};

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
    pub guard: WriteGuard,
    pub id: Id,
    pub operation: Operation,
    /// Once it is committed: its outcome, and its place in the record if it took effect.
    pub done: Option<(Outcome, Option<usize>)>,
}

impl Operation {
    pub fn is_ordered(self) -> bool {
        matches!(self, Self::Put(_) | Self::PutUnanswered(_) | Self::Refused)
    }
}

impl PendingWrite {
    pub fn begin(
        cache: &Arc<Cache>,
        resource: &Resource,
        cluster: &Cluster,
        id: Id,
        operation: Operation,
    ) -> Self {
        let creates = operation.is_ordered() && cluster.get(id).is_none();
        let guard = cache.begin_write(
            (resource.group.clone(), resource.plural.clone()),
            Source::Namespace(id.space().namespace().clone()),
            (!creates).then(|| id.key()),
            operation.is_ordered(),
        );
        Self {
            guard,
            id,
            operation,
            done: None,
        }
    }

    pub fn commit(&self, cluster: &mut Cluster) -> (Outcome, Option<Revision>) {
        let Self { id, operation, .. } = *self;
        let wrote = |rv, labelled: bool, may_remove| Outcome::Wrote {
            key: id.key(),
            rv: Rv(rv),
            labels: Some(
                labelled
                    .then(|| ("x".into(), "y".into()))
                    .into_iter()
                    .collect(),
            ),
            may_remove,
        };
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

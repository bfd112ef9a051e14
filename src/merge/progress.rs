//! How far each namespace's upstream watch has come.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Event, EventType, Key, Namespace, Rv};

#[derive(Default)]
pub struct Progress {
    marks: HashMap<Namespace, Mark>,
    /// Keeps the cost of an event independent of the number of namespaces.
    slowest_first: BTreeSet<(Rv, Namespace)>,
}

struct Mark {
    /// Every event up to here has been taken in.
    through: Rv,
    /// The revision of the list that the namespace began with, which shows all its deletes.
    listed: Rv,
    /// Deletes can share a revision, so one of them does not show that the revision is complete.
    /// These two tell a repeat from a sibling.
    last_delete: Rv,
    deleted: HashSet<Key>,
}

impl Progress {
    pub fn add(&mut self, namespace: Namespace, through: Rv) {
        self.slowest_first.insert((through, namespace.clone()));
        let mark = Mark {
            through,
            listed: through,
            last_delete: Rv(0),
            deleted: HashSet::new(),
        };
        self.marks.insert(namespace, mark);
    }

    pub fn remove(&mut self, namespace: &Namespace) {
        if let Some(mark) = self.marks.remove(namespace) {
            self.slowest_first
                .remove(&(mark.through, namespace.clone()));
        }
    }

    /// Where the namespace's upstream watch resumes.
    pub fn through(&self, namespace: &Namespace) -> Option<Rv> {
        self.marks.get(namespace).map(|mark| mark.through)
    }

    /// The highest resourceVersion that came from the namespace.
    pub fn latest(&self, namespace: &Namespace) -> Option<Rv> {
        self.marks
            .get(namespace)
            .map(|mark| mark.through.max(mark.last_delete))
    }

    pub fn lowest(&self) -> Option<Rv> {
        self.slowest_first.first().map(|(through, _)| *through)
    }

    pub fn below(&self, rv: Rv) -> impl Iterator<Item = &Namespace> {
        let behind = self
            .slowest_first
            .iter()
            .take_while(move |(through, _)| *through < rv);
        behind.map(|(_, namespace)| namespace)
    }

    /// Takes an event in, unless it was seen before. Any number of upstream watches may feed one
    /// namespace, if each began at or below its progress.
    pub fn take(&mut self, namespace: &Namespace, event: &Event) -> bool {
        let Some(mark) = self.marks.get_mut(namespace) else {
            return false;
        };
        let rv = event.object.rv;
        if event.kind != EventType::Deleted {
            return self.advance(namespace, rv);
        }
        // A delete at the mark itself can be new: a bookmark may come between two siblings.
        if rv <= mark.listed || rv < mark.through.max(mark.last_delete) {
            return false;
        }
        if rv > mark.last_delete {
            mark.last_delete = rv;
            mark.deleted = HashSet::new();
        }
        let new = mark.deleted.insert(event.object.key.clone());
        self.advance(namespace, rv.previous());
        new
    }

    /// Moves the mark up to `through`, and tells whether it moved.
    pub fn advance(&mut self, namespace: &Namespace, through: Rv) -> bool {
        let Some(mark) = self
            .marks
            .get_mut(namespace)
            .filter(|mark| mark.through < through)
        else {
            return false;
        };
        self.slowest_first
            .remove(&(mark.through, namespace.clone()));
        self.slowest_first.insert((through, namespace.clone()));
        mark.through = through;
        true
    }
}

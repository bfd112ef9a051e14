//! How far each source has come.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::object::{Event, EventType, Key, Rv, Source};

#[derive(Default)]
pub struct Progress {
    marks: HashMap<Source, Mark>,
    /// Keeps the cost of an event independent of the number of sources.
    slowest_first: BTreeSet<(Rv, Source)>,
    /// No source has reported more. Each event, bookmark and proof raises it: after b12 it is 12.
    highest: Rv,
}

struct Mark {
    /// Every event up to here has been taken in. Events and bookmarks raise it: b12 makes it 12, but a
    /// deletion at 12 only 11, since deletions can share a revision.
    received: Rv,
    /// `received`, or the revision of a later list that equalled what was taken in: 30, if b has been
    /// quiet since 12 and is the same at 30. The next event brings it back to `received`.
    complete: Rv,
    /// The revision of the list that the source's watch began from. Only `start` sets it. If it is 10,
    /// a deletion at 10 is no news.
    listed: Rv,
    /// No deletion that was taken in is higher, and `deleted` has the keys at it. Each deletion raises
    /// it. After b/x went at 12, b/x at 12 is a repeat and b/y at 12 is news.
    last_delete: Rv,
    deleted: HashSet<Key>,
}

impl Progress {
    /// Begins, or begins again, with a list of `source` at `listed`.
    pub fn start(&mut self, source: Source, listed: Rv) {
        self.remove(&source);
        self.slowest_first.insert((listed, source.clone()));
        let mark = Mark {
            received: listed,
            complete: listed,
            listed,
            last_delete: Rv(0),
            deleted: HashSet::new(),
        };
        self.marks.insert(source, mark);
    }

    pub fn remove(&mut self, source: &Source) {
        if let Some(mark) = self.marks.remove(source) {
            self.slowest_first.remove(&(mark.complete, source.clone()));
        }
    }

    pub fn received(&self, source: &Source) -> Option<Rv> {
        self.marks.get(source).map(|mark| mark.received)
    }

    pub fn listed(&self, source: &Source) -> Option<Rv> {
        self.marks.get(source).map(|mark| mark.listed)
    }

    pub fn complete(&self, source: &Source) -> Option<Rv> {
        self.marks.get(source).map(|mark| mark.complete)
    }

    /// The highest resourceVersion that came from the source.
    pub fn latest(&self, source: &Source) -> Option<Rv> {
        let mark = self.marks.get(source)?;
        Some(mark.received.max(mark.last_delete))
    }

    pub fn lowest(&self) -> Option<Rv> {
        self.slowest_first.first().map(|(complete, _)| *complete)
    }

    pub fn highest(&self) -> Rv {
        self.highest
    }

    /// Takes an event in, unless it was seen before. Any number of upstream watches may feed one
    /// source, if each began at or below what was received.
    pub fn take(&mut self, source: &Source, event: &Event) -> bool {
        let Some(mark) = self.marks.get_mut(source) else {
            return false;
        };
        let rv = event.object.rv;
        if event.kind != EventType::Deleted {
            return self.receive(source, rv);
        }
        // A delete at the mark itself can be new: a bookmark may come between two siblings.
        if rv <= mark.listed || rv < mark.received.max(mark.last_delete) {
            return false;
        }
        if rv > mark.last_delete {
            mark.last_delete = rv;
            mark.deleted = HashSet::new();
        }
        self.highest = self.highest.max(rv);
        let new = mark.deleted.insert(event.object.key.clone());
        self.receive(source, rv.previous());
        new
    }

    /// Tells whether `rv` is news.
    pub fn receive(&mut self, source: &Source, rv: Rv) -> bool {
        let Some(mark) = self.marks.get_mut(source).filter(|mark| mark.received < rv) else {
            return false;
        };
        mark.received = rv;
        self.complete_through(source, rv);
        true
    }

    /// Takes back what a list has proved.
    pub fn withdraw_list(&mut self, source: &Source) {
        self.set_complete(source, |mark| mark.received);
    }

    pub fn complete_through(&mut self, source: &Source, rv: Rv) {
        self.set_complete(source, |mark| mark.complete.max(rv));
    }

    fn set_complete(&mut self, source: &Source, rv: impl FnOnce(&Mark) -> Rv) {
        if let Some(mark) = self.marks.get_mut(source)
            && let rv = rv(mark)
            && rv != mark.complete
        {
            self.slowest_first.remove(&(mark.complete, source.clone()));
            self.slowest_first.insert((rv, source.clone()));
            mark.complete = rv;
            self.highest = self.highest.max(rv);
        }
    }
}

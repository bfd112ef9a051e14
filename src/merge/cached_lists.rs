//! What the lists that came from a store lacked.
//!
//! Such a list carries the highest resourceVersion released, though a slower source may still have
//! changes below it. The list's own feed knows that number as a place in its journal. Any other
//! watch from it has to start below the first change that the list lacked.

use std::collections::BTreeMap;

use crate::object::{Rv, Source};

/// How many lists of distinct resourceVersions are told apart.
const MOST: usize = 8192;

#[derive(Default)]
pub struct CachedLists {
    /// For each list, the sources in which it lacked a change, and how far it was complete in them.
    lists: BTreeMap<Rv, BTreeMap<Source, Rv>>,
    /// No list that lacked a change is higher. A late event raises it: a11, after a list at 12, to 12.
    highest_incomplete: Rv,
    /// Any resourceVersion up to here may be a list's. Dropping the oldest of `lists` raises it: once
    /// the list at 12 is dropped, 11 and 12 are taken for lists' too.
    forgotten: Rv,
    /// Any up to here may be that of a list which lacked a change, so no other watch starts from it.
    /// Dropping such a list raises it, and so does an earlier process's record: to 12, in that example.
    forgotten_incomplete: Rv,
}

/// Where a watch has to start if its resourceVersion is that of a cached list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SafeStart {
    /// Zero if that is no longer known.
    pub rv: Rv,
    /// A source has yet to show whether the list lacked anything, so `rv` may still rise.
    pub may_rise: bool,
}

impl SafeStart {
    pub fn and(self, other: Self) -> Self {
        Self {
            rv: self.rv.min(other.rv),
            may_rise: self.may_rise || other.may_rise,
        }
    }
}

impl CachedLists {
    pub fn record(&mut self, rv: Rv, low_mark: Rv) {
        self.lists.entry(rv).or_default();
        while self.lists.len() > MOST
            && let Some((oldest, lacked)) = self.lists.pop_first()
        {
            self.forgotten = self.forgotten.max(oldest);
            if oldest > low_mark || !lacked.is_empty() {
                self.forget_through(oldest);
            }
        }
    }

    pub fn forget_through(&mut self, rv: Rv) {
        self.forgotten_incomplete = self.forgotten_incomplete.max(rv);
        self.highest_incomplete = self.highest_incomplete.max(rv);
    }

    /// The lists so far may lack any change of `source` above `complete`.
    pub fn note_lack(&mut self, source: &Source, complete: Rv) {
        for (rv, lacked) in self.lists.range_mut(complete.next()..) {
            let known = lacked.entry(source.clone()).or_insert(complete);
            *known = complete.min(*known);
            self.highest_incomplete = self.highest_incomplete.max(*rv);
        }
    }

    /// Takes over the lists of a feed that ended at `low_mark`.
    pub fn absorb(&mut self, mut ended: Self, low_mark: Rv) {
        ended.note_lack(&Source::all(), low_mark);
        self.forget_through(ended.forgotten_incomplete);
        self.forgotten = self.forgotten.max(ended.forgotten);
        for (rv, lacked) in ended.lists {
            for (source, complete) in lacked {
                let known = self.lists.entry(rv).or_default();
                let known = known.entry(source).or_insert(complete);
                *known = complete.min(*known);
            }
            self.record(rv, rv);
        }
        self.highest_incomplete = self.highest_incomplete.max(ended.highest_incomplete);
    }

    /// For a watch of `watched` from `from`, given that the feed is `complete` there so far.
    /// `None` if no list had that resourceVersion.
    pub fn safe_start(&self, from: Rv, watched: &Source, complete: Rv) -> Option<SafeStart> {
        let settled = |rv| SafeStart {
            rv,
            may_rise: false,
        };
        if from <= self.forgotten_incomplete {
            return Some(settled(Rv(0)));
        }
        let Some(lacked) = self.lists.get(&from) else {
            return (from <= self.forgotten).then(|| settled(from));
        };
        let overlaps = |source: &Source| source == watched || source.is_all() || watched.is_all();
        let known = lacked.iter().filter(|(source, _)| overlaps(source));
        let known = known.map(|(_, complete)| *complete).fold(from, Rv::min);
        Some(SafeStart {
            rv: known.min(complete),
            may_rise: complete < known,
        })
    }

    /// No list that lacks a change is higher. While that is open for one, there is no such bound.
    pub fn highest_incomplete(&self, low_mark: Rv) -> Rv {
        match self.lists.last_key_value() {
            Some((newest, _)) if *newest > low_mark => Rv::MAX,
            _ => self.highest_incomplete,
        }
    }
}

//! Released events in release order.

pub mod cursor;

use std::{collections::VecDeque, time::Instant};

use super::rules::JOURNAL_LIFETIME;
use crate::object::{Event, Object, Rv};

/// This much of an orderly journal never ages out. A client without bookmarks resumes from its
/// last event, however long ago that was.
const TIMELESS_BYTES: usize = 256 * 1024;

/// Counts entries since the journal began, evicted ones too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Position(u64);

impl Position {
    const NEVER: Self = Self(u64::MAX);

    fn plus(self, entries: usize) -> Self {
        Self(self.0 + entries as u64)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// An event from upstream.
    Change,
    /// An object that came or went with its namespace. It keeps its own, old resourceVersion.
    Burst,
    /// The end of a set change.
    Marker,
}

/// A released event, with what it takes to tell whether the object entered or left a selector.
pub struct Change {
    pub event: Event,
    /// The version before it, if that had other labels or was not kept.
    pub relabelled: Option<Box<Object>>,
}

struct Entry {
    kind: Kind,
    rv: Rv,
    /// The highest resourceVersion up to and including this entry.
    high: Rv,
    arrived: Instant,
    /// A marker has none.
    change: Option<Change>,
}

impl Entry {
    fn weight(&self) -> usize {
        let held = self.change.as_ref().map(|Change { event, relabelled }| {
            // Only the object of an event from upstream is a slice of its frame.
            let apart = (self.kind == Kind::Burst).then_some(&event.object);
            let apart = apart.or(relabelled.as_deref());
            event.frame.len() + apart.map_or(0, Object::weight)
        });
        held.unwrap_or_default() + size_of::<Self>()
    }
}

pub struct Journal {
    entries: VecDeque<Entry>,
    first: Position,
    /// No entry is higher. Each entry raises it: after b12 and a11 it is 12.
    high: Rv,
    /// No evicted entry is higher, so a watch can start only above it. Eviction raises it: once b12
    /// is gone it is 12, though a11 may still be there.
    highest_evicted: Option<Rv>,
    /// When to evict everything before each position.
    evictions: VecDeque<(Instant, Position)>,
    limit: usize,
    bytes: usize,
    /// Exempt from the limit, or a large namespace that joins would push every watcher off the end.
    burst_bytes: usize,
}

impl Journal {
    pub fn new(start: Rv, limit: usize) -> Self {
        Self {
            entries: VecDeque::new(),
            first: Position(0),
            high: start,
            highest_evicted: None,
            evictions: VecDeque::new(),
            limit,
            bytes: 0,
            burst_bytes: 0,
        }
    }

    pub fn high(&self) -> Rv {
        self.high
    }

    pub fn oldest_resumable_rv(&self) -> Rv {
        self.highest_evicted.map_or(Rv(0), Rv::next)
    }

    pub fn bytes(&self) -> usize {
        self.bytes + self.burst_bytes
    }

    pub fn push_change(&mut self, change: Change, arrived: Instant, now: Instant) {
        let rv = change.event.object.rv;
        let disorderly = rv <= self.high;
        self.push(Kind::Change, rv, Some(change), arrived);
        if disorderly {
            self.evictions
                .push_back((now + JOURNAL_LIFETIME, self.end()));
        }
        self.trim(self.limit);
    }

    /// Evicts the oldest entries until the changes take at most `bytes`. The newest entry stays.
    pub fn trim(&mut self, bytes: usize) {
        while self.bytes > bytes && self.entries.len() > 1 {
            self.evict_first();
        }
    }

    /// Evicts what nobody is likely to ask for again, or every busy feed would grow to the limit.
    pub fn evict_old(&mut self, now: Instant) {
        let is_old = |entry: &Entry| entry.arrived + JOURNAL_LIFETIME <= now;
        while self.bytes > TIMELESS_BYTES
            && self.entries.len() > 1
            && self.entries.front().is_some_and(is_old)
        {
            self.evict_first();
        }
    }

    /// Records a set change that took effect at `rv`.
    pub fn push_burst(&mut self, changes: Vec<Change>, rv: Rv, now: Instant) {
        for change in changes {
            self.push(Kind::Burst, change.event.object.rv, Some(change), now);
        }
        self.evictions
            .push_back((now + JOURNAL_LIFETIME, self.end()));
        self.push(Kind::Marker, rv, None, now);
    }

    pub fn edit(&mut self, edit: impl Fn(&mut Change)) {
        let mut entries = std::mem::take(&mut self.entries);
        for entry in &mut entries {
            *self.account(entry.kind) -= entry.weight();
            entry.change.iter_mut().for_each(&edit);
            *self.account(entry.kind) += entry.weight();
        }
        self.entries = entries;
    }

    pub fn next_eviction(&self) -> Option<Instant> {
        self.evictions.front().map(|(due, _)| *due)
    }

    pub fn evict_due(&mut self, now: Instant) {
        while let Some((_, before)) = self.evictions.pop_front_if(|(due, _)| *due <= now) {
            while self.first < before {
                self.evict_first();
            }
        }
    }

    fn end(&self) -> Position {
        self.first.plus(self.entries.len())
    }

    fn push(&mut self, kind: Kind, rv: Rv, change: Option<Change>, arrived: Instant) {
        self.high = self.high.max(rv);
        let entry = Entry {
            kind,
            rv,
            high: self.high,
            arrived,
            change,
        };
        *self.account(kind) += entry.weight();
        self.entries.push_back(entry);
    }

    fn evict_first(&mut self) {
        self.first = self.first.plus(1);
        if let Some(entry) = self.entries.pop_front() {
            *self.account(entry.kind) -= entry.weight();
            // Nobody resumes from inside a burst: nothing below its marker is resumable.
            if entry.kind != Kind::Burst {
                self.highest_evicted = self.highest_evicted.max(Some(entry.rv));
            }
        }
        while self
            .evictions
            .pop_front_if(|(_, before)| *before <= self.first)
            .is_some()
        {}
    }

    fn account(&mut self, kind: Kind) -> &mut usize {
        match kind {
            Kind::Burst => &mut self.burst_bytes,
            Kind::Change | Kind::Marker => &mut self.bytes,
        }
    }
}

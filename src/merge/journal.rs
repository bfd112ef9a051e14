//! Released events in release order, and the cursors that watchers read them with.

use std::{collections::VecDeque, time::Instant};

use bytes::Bytes;

use super::rules::{Gone, JOURNAL_LIFETIME};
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
    /// The version before it, if that had other labels.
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

/// A watcher's place in a journal. It holds no events, so a slow watcher costs no memory.
#[derive(Clone, Debug)]
pub struct Cursor {
    next: Position,
    /// The client has the changes up to this resourceVersion from a list...
    listed_through: Rv,
    /// ...but from here on nothing may be assumed, and every change is sent.
    send_all_from: Position,
    /// The journal's end when the watch began.
    opened_at: Position,
    /// No bookmark may be lower.
    high: Rv,
    /// What the client would resume from.
    last_sent: Rv,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Event {
        frame: Bytes,
        /// When it came from upstream, unless it is replayed from before the watch began.
        live_since: Option<Instant>,
    },
    /// Only for watchers that asked for bookmarks.
    Bookmark(Rv),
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
    pub fn push_burst(&mut self, events: impl Iterator<Item = Event>, rv: Rv, now: Instant) {
        for event in events {
            let (own_rv, relabelled) = (event.object.rv, None);
            self.push(Kind::Burst, own_rv, Some(Change { event, relabelled }), now);
        }
        self.evictions
            .push_back((now + JOURNAL_LIFETIME, self.end()));
        self.push(Kind::Marker, rv, None, now);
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

    /// For a client that holds exactly the changes up to `rv`.
    pub fn cursor_after_snapshot(&self, rv: Rv) -> Cursor {
        let start = self.entries.partition_point(|entry| entry.high <= rv);
        self.cursor(self.first.plus(start), rv)
    }

    /// Makes a new cursor bring every change above `rv` as well.
    pub fn rewind(&self, cursor: &mut Cursor, rv: Rv) {
        cursor.next = cursor.next.min(self.cursor_after_snapshot(rv).next);
        cursor.listed_through = cursor.listed_through.min(rv);
    }

    /// For a client that holds everything released so far, labelled `high`.
    pub fn cursor_at_end(&self, high: Rv) -> Cursor {
        Cursor {
            send_all_from: self.end(),
            ..self.cursor(self.end(), high)
        }
    }

    /// For a client that says `from`. If that may be a list's resourceVersion as well as an
    /// entry's, the client gets what it would lack in either case.
    pub fn cursor_from(&self, from: Rv, may_be_list: bool) -> Cursor {
        let start = self.entries.partition_point(|entry| entry.high < from);
        let mut candidates = self.entries.range(start..).zip(start..);
        let Some((entry, index)) = candidates.find(|(entry, _)| entry.rv == from) else {
            return self.cursor_after_snapshot(from);
        };
        let after = self.first.plus(index + 1);
        if may_be_list {
            Cursor {
                send_all_from: after,
                ..self.cursor(self.first.plus(start), from)
            }
        } else {
            Cursor {
                send_all_from: after,
                high: entry.high,
                ..self.cursor(after, from)
            }
        }
    }

    /// What the watcher gets next, or `None` if it has caught up. `frame` gives a change as this
    /// watcher sees it, if it does.
    pub fn read(
        &self,
        cursor: &mut Cursor,
        mut frame: impl FnMut(&Change) -> Result<Option<Bytes>, Gone>,
    ) -> Result<Option<Delivery>, Gone> {
        loop {
            let position = cursor.next;
            let index = position
                .0
                .checked_sub(self.first.0)
                .ok_or(Gone::FellBehind)?;
            let Some(entry) = self.entries.get(index as usize) else {
                // After late events, leave the client with the highest resourceVersion. Doing so
                // any earlier would send a client that is cut off back to the start of the run.
                let behind = cursor.last_sent < cursor.high;
                return Ok(behind.then(|| Delivery::Bookmark(cursor.bookmark(Rv(0)))));
            };
            cursor.next = position.plus(1);
            let live = position >= cursor.opened_at;
            let wanted = match entry.kind {
                Kind::Change => {
                    position >= cursor.send_all_from || entry.rv > cursor.listed_through
                }
                Kind::Burst | Kind::Marker => live,
            };
            if !wanted {
                continue;
            }
            let Some(change) = &entry.change else {
                return Ok(Some(Delivery::Bookmark(cursor.bookmark(entry.rv))));
            };
            let was_behind = cursor.last_sent < cursor.high;
            cursor.high = cursor.high.max(entry.rv);
            if let Some(frame) = frame(change)? {
                cursor.last_sent = entry.rv;
                let live_since = live.then_some(entry.arrived);
                return Ok(Some(Delivery::Event { frame, live_since }));
            } else if !was_behind {
                // What the watcher does not select must not cost it a bookmark.
                cursor.last_sent = cursor.high;
            }
        }
    }

    /// A bookmark for this moment. The low mark vouches only for a watcher that has caught up.
    pub fn bookmark(&self, cursor: &mut Cursor, low_mark: Rv) -> Rv {
        let caught_up = cursor.next == self.end();
        cursor.bookmark(if caught_up { low_mark } else { Rv(0) })
    }

    fn end(&self) -> Position {
        self.first.plus(self.entries.len())
    }

    fn cursor(&self, next: Position, from: Rv) -> Cursor {
        Cursor {
            next,
            listed_through: from,
            send_all_from: Position::NEVER,
            opened_at: self.end(),
            high: from,
            last_sent: from,
        }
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

impl Cursor {
    fn bookmark(&mut self, at_least: Rv) -> Rv {
        self.high = self.high.max(at_least);
        self.last_sent = self.high;
        self.high
    }
}

//! Where a watcher stands in a journal, and the one rule for where it resumes.
//!
//! A resourceVersion does not tell where a client got it. With b12 and then a11 in the journal, 11
//! may be the event's, whose client has b12, or a GET's, whose client has not. So a watch gets every
//! change that any client could lack: all above its resourceVersion, and all after that entry.
//!
//! Another client may hold some of those, or later versions of them, and must not go backwards. So
//! up to the highest version that any may hold, only each object's last change is sent.

use std::{collections::HashMap, time::Instant};

use bytes::Bytes;

use super::{Change, Journal, Kind, Position};
use crate::{
    merge::{overlaps::Overlaps, rules::Gone},
    object::{EventType, Key, Rv, Source},
};

/// A watcher's place in a journal. It holds no events, so a slow watcher costs little memory.
#[derive(Clone, Debug)]
pub struct Cursor {
    next: Position,
    /// The client has the changes up to this resourceVersion...
    listed_through: Rv,
    /// ...but from here on nothing may be assumed, and every change is sent.
    send_all_from: Position,
    /// The journal's end when the watch began.
    opened_at: Position,
    /// No bookmark may be lower. Each entry that the cursor passes raises it: after b12 and a11, it is 12.
    high: Rv,
    /// What the client would resume from: 11 in that example.
    last_sent: Rv,
    /// The client holds no change above this, but may hold any up to it. It is fixed at the start:
    /// 12, for a watch from 11 in that example. Zero if what the client holds is known.
    may_hold: Rv,
    /// A source that is complete up to here has no more changes up to `may_hold`.
    settled_at: Rv,
    last_changes: Option<Box<LastChanges>>,
}

/// Where each object's last change up to `may_hold` lies, among the entries before `end`.
#[derive(Clone, Debug)]
struct LastChanges {
    places: HashMap<Key, Position>,
    end: Position,
}

/// What one watcher sees of the changes.
pub trait Viewer {
    fn sees(&self, change: &Change) -> bool;

    /// Called for each change that is to be sent, if the watcher sees it.
    fn frame(&mut self, change: &Change) -> Result<Option<Bytes>, Gone>;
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
    /// Nothing more can be sent until this source is known to be complete up to here.
    Held(Source, Rv),
}

impl Journal {
    /// For a client that holds the changes up to `rv`, and perhaps some up to `newest`.
    pub fn cursor_after_snapshot(&self, rv: Rv, newest: Rv) -> Cursor {
        let start = self.entries.partition_point(|entry| entry.high <= rv);
        let mut cursor = self.cursor(self.first.plus(start), rv);
        if newest > rv {
            (cursor.may_hold, cursor.settled_at) = (newest, self.settled_at(newest));
        }
        cursor
    }

    /// For a client that holds everything released so far, labelled `high`.
    pub fn cursor_at_end(&self, high: Rv) -> Cursor {
        Cursor {
            send_all_from: self.end(),
            ..self.cursor(self.end(), high)
        }
    }

    /// For a client that says `from`, and may lack any change above `lowest` too.
    pub fn cursor_from(&self, from: Rv, lowest: Rv, overlaps: &Overlaps) -> Cursor {
        let start = self.entries.partition_point(|entry| entry.high < from);
        let later = || {
            self.entries
                .range(start..)
                .zip(start..)
                .filter(|(entry, _)| entry.kind != Kind::Burst)
        };
        let own = later().find(|(entry, _)| entry.rv == from);
        let mut cursor = self.cursor_after_snapshot(lowest, lowest);
        (cursor.high, cursor.last_sent) = (from, from);
        if let Some((_, index)) = own {
            cursor.send_all_from = self.first.plus(index + 1);
            cursor.next = cursor.next.min(cursor.send_all_from);
        }
        let mut may_hold = overlaps.top(from);
        if own.is_some() || lowest < from || may_hold > from {
            // A client that got a late event holds what overtook it, and may have come back here since.
            for (entry, _) in later() {
                if entry.rv <= may_hold {
                    may_hold = may_hold.max(overlaps.top(entry.high));
                }
            }
            (cursor.may_hold, cursor.settled_at) = (may_hold, self.settled_at(may_hold));
        }
        cursor
    }

    /// What the watcher gets next, or `None` if it has caught up. `lagging` gives the source of an
    /// object, unless that is complete up to a resourceVersion.
    pub fn read(
        &self,
        cursor: &mut Cursor,
        viewer: &mut impl Viewer,
        lagging: impl Fn(&Key, Rv) -> Option<Source>,
    ) -> Result<Option<Delivery>, Gone> {
        loop {
            let position = cursor.next;
            let index = position
                .0
                .checked_sub(self.first.0)
                .ok_or(Gone::FellBehind)? as usize;
            let Some(entry) = self.entries.get(index) else {
                cursor.last_changes = None;
                // After late events, leave the client with the highest resourceVersion. Doing so
                // any earlier would send a client that is cut off back to the start of the run.
                let behind = cursor.last_sent < cursor.high;
                return Ok(behind.then(|| Delivery::Bookmark(cursor.bookmark(Rv(0)))));
            };
            let live = position >= cursor.opened_at;
            let mut wanted = match entry.kind {
                Kind::Change => {
                    position >= cursor.send_all_from || entry.rv > cursor.listed_through
                }
                Kind::Burst | Kind::Marker => live,
            };
            if wanted
                && entry.rv < cursor.may_hold
                && entry.kind == Kind::Change
                && let Some(change) = entry.change.as_ref().filter(|it| viewer.sees(it))
            {
                let key = &change.event.object.key;
                wanted = self.is_last_change(cursor, key, viewer);
                if wanted && let Some(source) = lagging(key, cursor.settled_at) {
                    return Ok(Some(Delivery::Held(source, cursor.settled_at)));
                }
            }
            cursor.next = position.plus(1);
            if !wanted {
                continue;
            }
            let Some(change) = &entry.change else {
                return Ok(Some(Delivery::Bookmark(cursor.bookmark(entry.rv))));
            };
            let was_behind = cursor.last_sent < cursor.high;
            cursor.high = cursor.high.max(entry.rv);
            if let Some(frame) = viewer.frame(change)? {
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

    /// Of the entry at the cursor, and as far as the journal goes. Each entry is looked at once.
    fn is_last_change(&self, cursor: &mut Cursor, key: &Key, viewer: &impl Viewer) -> bool {
        let (places, end) = (HashMap::new(), cursor.next);
        let known = cursor
            .last_changes
            .get_or_insert_with(|| Box::new(LastChanges { places, end }));
        let start = (known.end.max(cursor.next).0 - self.first.0) as usize;
        for (entry, index) in self.entries.range(start..).zip(start..) {
            let is_in_doubt = entry.kind == Kind::Change && entry.rv <= cursor.may_hold;
            if let Some(change) = entry
                .change
                .as_ref()
                .filter(|it| is_in_doubt && viewer.sees(it))
            {
                known
                    .places
                    .insert(change.event.object.key.clone(), self.first.plus(index));
            }
        }
        known.end = self.end();
        known.places.get(key) == Some(&cursor.next)
    }

    /// Only deletions share a resourceVersion, so any other change is known to be alone at its own.
    fn settled_at(&self, rv: Rv) -> Rv {
        let first = self
            .entries
            .get(self.entries.partition_point(|entry| entry.high < rv));
        let change = first.filter(|entry| entry.rv == rv && entry.kind == Kind::Change);
        match change.and_then(|entry| entry.change.as_ref()) {
            Some(change) if change.event.kind != EventType::Deleted => rv.previous(),
            _ => rv,
        }
    }

    fn cursor(&self, next: Position, from: Rv) -> Cursor {
        Cursor {
            next,
            listed_through: from,
            send_all_from: Position::NEVER,
            opened_at: self.end(),
            high: from,
            last_sent: from,
            may_hold: Rv(0),
            settled_at: Rv(0),
            last_changes: None,
        }
    }
}

impl Cursor {
    /// Zero if what the client holds is known.
    pub fn may_hold(&self) -> Rv {
        self.may_hold
    }

    fn bookmark(&mut self, at_least: Rv) -> Rv {
        self.high = self.high.max(at_least);
        self.last_sent = self.high;
        self.high
    }
}

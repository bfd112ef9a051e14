//! What the clients saw, and what was done to nsmux meanwhile. Nothing here judges.

use std::time::Duration;

use super::cluster::{Change, Id, Revision, Selector, Set, Space, State};
use crate::merge::{Gone, Order};

/// Microseconds since the schedule began. No two steps share one.
pub type Time = u64;

pub const fn micros(duration: Duration) -> Time {
    duration.as_micros() as Time
}

pub const WRITE_WAIT: Duration = Duration::from_millis(250);
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Record {
    pub order: Order,
    pub exchanges: Vec<Exchange>,
    pub forwarded: Vec<Forwarded>,
    /// Every set that was configured, and since when.
    pub sets: Vec<(Time, Set)>,
    /// The namespaces that have been forbidden under `--on-forbidden skip`, and so come and go.
    pub skippable: Set,
    pub writes: Vec<OwnWrite>,
    pub troubles: Vec<Troubled>,
    pub hidden: Vec<Hidden>,
    /// The revisions of the events that reached nsmux, in the order in which they did.
    pub arrivals: Vec<(Selector, Revision, Time)>,
}

/// What can be a reason for a 410, or for a list that is not exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Stall,
    Cut,
    Forbidden,
    NotFound,
    /// An outage, or any other error.
    Failing,
    /// The watch cache is behind, or answers as if it were.
    Lag,
    NoMetadata,
    Compaction,
    /// A list, or a watch that renewed none, was refused as too old.
    HistoryLost,
    RenewalRefused,
    Restart,
    Restore,
    /// Set changes and restarts wait for the revision to move.
    StillRevision,
    SmallJournal,
    SmallCache,
    FewFeeds,
}

#[derive(Clone, Copy, Debug)]
pub struct Troubled {
    pub kind: Trouble,
    /// `None` for all namespaces.
    pub space: Option<Space>,
    pub began: Time,
    pub ended: Time,
}

/// An object that had come and gone, unseen by one feed, when a list was taken as that feed's proof.
#[derive(Clone, Copy, Debug)]
pub struct Hidden {
    pub id: Id,
    pub came: Revision,
    pub went: Revision,
    pub at: Time,
    /// That feed opened a watch from above it.
    pub was_skipped: bool,
    /// A watch of that feed brought it after all, and when.
    pub has_arrived: bool,
    pub arrived_at: Time,
}

/// What a client asks for. nsmux chooses among the encodings that it accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Query {
    pub selector: Selector,
    /// Any but zero adds a term that every object meets, and so makes a narrower query.
    pub spelling: u8,
    pub accept: Accept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accept {
    Json,
    MetadataOrJson,
    /// The kind has no protobuf.
    ProtobufOrJson,
}

/// One list, with all its pages, or one watch.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub query: Query,
    /// Which encoding was chosen: requests that accept different ones may be the same query.
    pub is_metadata: bool,
    pub asked: Time,
    pub start: Start,
    pub items: Vec<(Time, Item)>,
    pub end: Option<(Time, End)>,
}

/// A watch of one namespace from a list's resourceVersion, which nsmux sent upstream from `start`.
#[derive(Clone, Copy, Debug)]
pub struct Forwarded {
    pub list: usize,
    pub space: Space,
    pub start: Revision,
}

#[derive(Clone, Debug)]
pub enum Start {
    List(Listing),
    /// A watch that begins with a snapshot, sent as events.
    Snapshot(Listing),
    Resume(Point),
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub promise: Promise,
    pub served: Time,
    pub rv: Revision,
    /// The client wanted nothing older than this.
    pub oldest: Revision,
    pub objects: Vec<(Id, Revision)>,
    /// The namespaces that a Warning header named as left out.
    pub skipped: Set,
}

/// What the request entitles a client to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    Fresh,
    Exact,
    /// The client has its resourceVersion from the API server, as from a GET, and nsmux never saw it.
    Elsewhere,
    /// It may come from memory.
    Any,
    /// It may come from memory, but shows the writes that were made through nsmux.
    OwnWrites,
}

/// A moment in an exchange: the client has its first `items`, and would resume from `rv`.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub exchange: usize,
    pub items: usize,
    pub rv: Revision,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    Initial(Id, Revision),
    /// The bookmark that ends a streaming list's snapshot.
    Synced(Revision),
    Change(Change),
    /// An object that came or went with its namespace.
    Moved(Change),
    Bookmark(Revision),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Cut,
    /// By nsmux, after a closing bookmark if the client takes them.
    Closed,
    /// With a 410, before the watch began.
    Refused(Gone),
    Gone(Gone),
    /// Still open when nothing was left to happen.
    AtRest,
}

/// A write through nsmux that took effect.
#[derive(Clone, Copy, Debug)]
pub struct OwnWrite {
    pub id: Id,
    pub rv: Revision,
    /// A create, update or patch.
    pub ordered: bool,
    pub committed: Time,
    pub answered: Option<Time>,
}

impl Record {
    pub fn new(order: Order, set: Set) -> Self {
        Self {
            order,
            exchanges: Vec::new(),
            sets: vec![(0, set)],
            writes: Vec::new(),
            forwarded: Vec::new(),
            skippable: Set(0),
            troubles: Vec::new(),
            hidden: Vec::new(),
            arrivals: Vec::new(),
        }
    }

    /// Begins a trouble that lasts, or ends it.
    pub fn switch(&mut self, kind: Trouble, space: Option<Space>, on: bool, now: Time) {
        let same = self
            .troubles
            .iter_mut()
            .filter(|it| (it.kind, it.space) == (kind, space));
        same.for_each(|it| it.ended = it.ended.min(now));
        self.troubles.extend(on.then_some(Troubled {
            kind,
            space,
            began: now,
            ended: Time::MAX,
        }));
    }

    pub fn note(&mut self, kind: Trouble, at: Time) {
        self.troubles.push(Troubled {
            kind,
            space: None,
            began: at,
            ended: at,
        });
    }

    pub fn set_at(&self, time: Time) -> Set {
        let latest = self.sets.iter().rfind(|(since, _)| *since <= time);
        latest.expect("the first set has no beginning").1
    }

    /// The namespaces that were members all the way from `from` to `to`.
    pub fn steady(&self, from: Time, to: Time) -> Set {
        let later = self
            .sets
            .iter()
            .filter(|(since, _)| from < *since && *since <= to);
        let first = Set(self.set_at(from).0 & !self.skippable.0);
        later.fold(first, |steady, (_, set)| Set(steady.0 & set.0))
    }

    /// Every set that was configured at some time from `from` to `to`.
    pub fn sets_during(&self, from: Time, to: Time) -> impl Iterator<Item = Set> {
        let later = self
            .sets
            .iter()
            .filter(move |(since, _)| from < *since && *since <= to);
        later.map(|(_, set)| *set).chain([self.set_at(from)])
    }

    /// Whether the point is the end of a list, from which any query may be watched.
    pub fn is_list_end(&self, point: Point) -> bool {
        let Exchange { start, items, .. } = &self.exchanges[point.exchange];
        matches!(start, Start::List(_))
            || matches!(items[..point.items].last(), Some((_, Item::Synced(_))))
    }

    /// Where a client stands that has the first `items` of an exchange, if it can resume there.
    pub fn point(&self, exchange: usize, items: usize) -> Option<Point> {
        let Exchange {
            start, items: all, ..
        } = &self.exchanges[exchange];
        let rv = match (all[..items].last(), start) {
            (Some((_, item)), _) => item.rv(),
            (None, Start::List(listing)) => listing.rv,
            (None, Start::Resume(point)) => point.rv,
            (None, Start::Snapshot(_)) => return None,
        };
        Some(Point {
            exchange,
            items,
            rv,
        })
    }
}

impl Listing {
    pub fn from_elsewhere(rv: Revision, state: State) -> Self {
        let objects = state.into_iter().enumerate().filter(|(_, rv)| *rv != 0);
        Self {
            promise: Promise::Elsewhere,
            served: 0,
            rv,
            oldest: rv,
            objects: objects.map(|(id, rv)| (Id(id), rv)).collect(),
            skipped: Set(0),
        }
    }
}

impl Exchange {
    pub fn has_query_of(&self, other: &Self) -> bool {
        (self.query.selector, self.query.spelling) == (other.query.selector, other.query.spelling)
            && self.is_metadata == other.is_metadata
    }

    pub fn listing(&self) -> Option<&Listing> {
        match &self.start {
            Start::List(listing) | Start::Snapshot(listing) => Some(listing),
            Start::Resume(_) => None,
        }
    }

    pub fn changes(&self) -> impl Iterator<Item = (Time, Change)> {
        self.items.iter().filter_map(|(at, item)| match item {
            Item::Change(change) => Some((*at, *change)),
            _ => None,
        })
    }

    pub fn ended(&self) -> Time {
        self.end.map_or(Time::MAX, |(at, _)| at)
    }

    pub fn is_at_rest(&self) -> bool {
        matches!(self.end, Some((_, End::AtRest)))
    }
}

impl Item {
    pub fn rv(self) -> Revision {
        match self {
            Self::Initial(_, rv) | Self::Synced(rv) | Self::Bookmark(rv) => rv,
            Self::Change(change) | Self::Moved(change) => change.rv,
        }
    }
}

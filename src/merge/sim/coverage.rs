//! Counts what the schedules reach, so that a generator that goes blunt fails a test.

use std::collections::BTreeMap;

use super::{
    record::{End, Exchange, Item, Source, Start},
    world::World,
};
use crate::merge::{EventType, Gone};

/// Each of these must be seen at least this often in 10,000 schedules.
const EXPECTED: &[(&str, u64)] = &[
    ("410: below the floor", 10_000),
    ("410: evicted", 1_000),
    ("410: fell behind", 700),
    ("410: set change timed out", 100),
    ("410: upstream", 900),
    ("bookmarks", 9_000),
    ("events: initial", 7_000),
    ("events: joined", 500),
    ("events: late", 10_000),
    ("events: left", 700),
    ("events: sharing a revision", 2_500),
    ("lists: cached", 3_000),
    ("lists: exact", 1_500),
    ("lists: forced", 50),
    ("lists: fresh", 14_000),
    ("lists: from the store", 1_800),
    ("own writes", 10_000),
    ("resumes: from a bookmark", 2_000),
    ("resumes: from a snapshot's object", 300),
    ("resumes: from an event", 2_000),
    ("snapshots: fresh", 5_000),
    ("snapshots: from the store", 1_800),
    ("watches at rest", 18_000),
];

#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn add(&mut self, world: &World) {
        *self.0.entry("steps").or_default() += world.steps.len() as u64;
        *self.0.entry("own writes").or_default() += world.record.writes.len() as u64;
        for exchange in &world.record.exchanges {
            self.add_start(exchange);
            self.add_items(exchange);
            match exchange.end {
                Some((_, End::Refused(Gone::Evicted))) => self.count("410: evicted"),
                Some((_, End::Refused(_))) => self.count("410: below the floor"),
                Some((_, End::Gone(Gone::FellBehind))) => self.count("410: fell behind"),
                Some((_, End::Gone(Gone::SetChanged))) => self.count("410: set change timed out"),
                Some((_, End::Gone(_))) => self.count("410: upstream"),
                Some((_, End::AtRest)) => self.count("watches at rest"),
                _ => {}
            }
            if let Start::Resume(point) = exchange.start
                && !matches!(exchange.end, Some((_, End::Refused(_))))
            {
                let earlier = &world.record.exchanges[point.exchange].items[..point.items];
                self.count(match earlier.last() {
                    None => "resumes: before any item",
                    Some((_, Item::Initial(..))) => "resumes: from a snapshot's object",
                    Some((_, Item::Change(_) | Item::Moved(_))) => "resumes: from an event",
                    Some(_) => "resumes: from a bookmark",
                });
            }
        }
    }

    pub fn assert_sufficient(&self, schedules: u64) {
        for (what, least) in EXPECTED {
            let seen = self.0.get(what).copied().unwrap_or(0);
            assert!(
                seen >= least * schedules / 10_000,
                "too few of {what:?}: {self:#?}"
            );
        }
    }

    fn add_start(&mut self, exchange: &Exchange) {
        match &exchange.start {
            Start::List(listing) => self.count(match listing.source {
                Source::Fresh => "lists: fresh",
                Source::Forced => "lists: forced",
                Source::Exact => "lists: exact",
                Source::Store => "lists: from the store",
                Source::Cached => "lists: cached",
            }),
            Start::Snapshot(listing) if listing.source == Source::Store => {
                self.count("snapshots: from the store")
            }
            Start::Snapshot(_) => self.count("snapshots: fresh"),
            Start::Resume(_) => {}
        }
    }

    fn add_items(&mut self, exchange: &Exchange) {
        let (mut highest, mut last) = (0, 0);
        for (_, item) in &exchange.items {
            self.count(match item {
                Item::Change(change) if change.rv == last => "events: sharing a revision",
                Item::Change(change) if change.rv < highest => "events: late",
                Item::Change(_) => "events: in order",
                Item::Moved(change) if change.kind == EventType::Added => "events: joined",
                Item::Moved(_) => "events: left",
                Item::Initial(..) => "events: initial",
                Item::Synced(_) | Item::Bookmark(_) => "bookmarks",
            });
            highest = highest.max(item.rv());
            last = item.rv();
        }
    }

    fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }
}

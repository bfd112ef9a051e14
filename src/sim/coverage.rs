//! Counts what the schedules reach, so that a generator that goes blunt fails a test.

use std::collections::BTreeMap;

use super::{
    cluster::Selector,
    random::Schedule,
    record::{End, Exchange, Item, Record, Start},
    world::Client,
};
use crate::object::EventType;

/// Each of these must be seen at least this often in 10,000 schedules.
const EXPECTED: &[(&str, u64)] = &[
    ("410: below_floor", 13_000),
    ("410: evicted", 2_000),
    ("410: fell_behind", 700),
    ("410: held_too_long", 50),
    ("410: upstream", 350),
    ("bookmarks", 12_000),
    ("errors: 403", 1_000),
    ("errors: 404", 600),
    ("errors: 429", 30),
    ("errors: 503", 1_500),
    ("errors: 504", 150),
    ("events: initial", 6_000),
    ("events: joined", 800),
    ("events: late", 15_000),
    ("events: left", 700),
    ("events: sharing a revision", 8_000),
    ("forwarded: as it came", 3_500),
    ("forwarded: from lower", 30),
    ("lists: Any", 8_000),
    ("lists: Exact", 1_500),
    ("lists: Fresh", 5_000),
    ("lists: OwnWrites", 10_000),
    ("lists: with a skipped namespace", 100),
    ("one namespace: items", 12_000),
    ("one namespace: lists", 2_000),
    ("own writes", 12_000),
    ("restores", 70),
    ("resumes: from a bookmark", 4_000),
    ("resumes: from a snapshot's object", 700),
    ("resumes: from an event", 14_000),
    ("resumes: in another feed", 600),
    ("schedules with a wide feed that no client asked for", 300),
    ("schedules with a thin feed", 400),
    ("schedules without a fault", 800),
    ("snapshots: Any", 3_500),
    ("snapshots: Fresh", 1_800),
    ("watches at rest", 27_000),
];

/// Each excuse may be taken in at most so many of 10,000 schedules, and one that is not here in none.
const EXCUSED: &[(&str, u64)] = &[
    ("a 410 follows its cause", 2_900),
    ("a hidden object is lost", 10),
    ("a hidden object is overtaken", 30),
    ("a refusal follows a feed's end", 1_700),
    ("a refusal follows a list that waited in vain", 50),
    ("a refusal follows a set change", 2_500),
    ("a refusal follows another encoding's feed", 30),
    ("a refusal follows its cause", 1_400),
    ("a refusal follows one for a doubtful list", 10),
    ("a refusal names a doubtful list", 30),
    ("a repeat follows a doubtful list", 50),
];

#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<String, u64>);

impl Coverage {
    pub fn add(
        &mut self,
        Schedule {
            world, restores, ..
        }: &Schedule,
    ) {
        let record = &world.record;
        self.count("steps", world.steps.len() as u64);
        self.count("own writes", record.writes.len() as u64);
        self.count("restores", *restores);
        self.count(
            "schedules without a fault",
            record.troubles.is_empty().into(),
        );
        world
            .excuses
            .iter()
            .for_each(|name| self.count(&format!("excused: {name}"), 1));
        world
            .errors
            .iter()
            .for_each(|code| self.count(&format!("errors: {code}"), 1));
        for watch in &record.forwarded {
            let listed = record.exchanges[watch.list]
                .listing()
                .map(|listing| listing.rv);
            self.count(
                if listed == Some(watch.start) {
                    "forwarded: as it came"
                } else {
                    "forwarded: from lower"
                },
                1,
            );
        }
        for (read, _) in &world.in_namespace {
            let read = read.lock();
            self.count("one namespace: lists", read.objects.is_some().into());
            self.count("one namespace: items", read.items.len() as u64);
        }
        let is_narrow = |client: &Client| {
            client.query.spelling != 0 || client.query.selector != Selector::Everything
        };
        let feeds = world.nsmux.cache.report().feeds;
        self.count(
            "schedules with a thin feed",
            feeds.iter().any(|feed| feed.keys_only).into(),
        );
        let has_wide = feeds
            .iter()
            .any(|feed| feed.label_selector.is_empty() && feed.field_selector.is_empty());
        self.count(
            "schedules with a wide feed that no client asked for",
            (world.clients.iter().all(is_narrow) && has_wide).into(),
        );
        for exchange in &record.exchanges {
            self.add_start(record, exchange);
            self.add_items(exchange);
            match exchange.end {
                Some((_, End::Refused(cause) | End::Gone(cause))) => {
                    self.count(&format!("410: {}", cause.label()), 1)
                }
                Some((_, End::AtRest)) => self.count("watches at rest", 1),
                _ => {}
            }
        }
    }

    pub fn absorb(&mut self, other: Self) {
        other
            .0
            .into_iter()
            .for_each(|(what, times)| self.count(&what, times));
    }

    pub fn assert_sufficient(&self, schedules: u64) {
        for (what, taken) in &self.0 {
            if let Some(excuse) = what.strip_prefix("excused: ") {
                let most = EXCUSED.iter().find(|(name, _)| *name == excuse);
                let most = most.map_or(0, |(_, most)| (most * schedules).div_ceil(10_000));
                assert!(*taken <= most, "too many of {what:?}: {self:#?}");
            }
        }
        for (what, least) in EXPECTED {
            let seen = self.0.get(*what).copied().unwrap_or(0);
            assert!(
                seen >= least * schedules / 10_000,
                "too few of {what:?}: {self:#?}"
            );
        }
    }

    fn add_start(&mut self, record: &Record, exchange: &Exchange) {
        let what = match &exchange.start {
            Start::List(listing) | Start::Snapshot(listing) if listing.skipped.0 != 0 => {
                "lists: with a skipped namespace"
            }
            Start::List(listing) => &format!("lists: {:?}", listing.promise),
            Start::Snapshot(listing) => &format!("snapshots: {:?}", listing.promise),
            Start::Resume(_) if matches!(exchange.end, Some((_, End::Refused(_)))) => return,
            Start::Resume(point) => match &record.exchanges[point.exchange] {
                earlier if !earlier.has_query_of(exchange) => "resumes: in another feed",
                earlier => match earlier.items[..point.items].last() {
                    None => "resumes: before any item",
                    Some((_, Item::Initial(..))) => "resumes: from a snapshot's object",
                    Some((_, Item::Change(_) | Item::Moved(_))) => "resumes: from an event",
                    Some(_) => "resumes: from a bookmark",
                },
            },
        };
        self.count(what, 1);
    }

    fn add_items(&mut self, exchange: &Exchange) {
        let (mut highest, mut last) = (0, 0);
        for (_, item) in &exchange.items {
            let what = match item {
                Item::Change(change) if change.rv == last => "events: sharing a revision",
                Item::Change(change) if change.rv < highest => "events: late",
                Item::Change(_) => "events: in order",
                Item::Moved(change) if change.kind == EventType::Added => "events: joined",
                Item::Moved(_) => "events: left",
                Item::Initial(..) => "events: initial",
                Item::Synced(_) | Item::Bookmark(_) => "bookmarks",
            };
            self.count(what, 1);
            highest = highest.max(item.rv());
            last = item.rv();
        }
    }

    fn count(&mut self, what: &str, times: u64) {
        match self.0.get_mut(what) {
            Some(count) => *count += times,
            None => _ = self.0.insert(what.into(), times),
        }
    }
}

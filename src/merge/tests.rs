//! The core alone: what the simulator's fake API server does not reach.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use proptest::{collection::vec, prop_assert, prop_assert_eq, proptest};

use super::*;
use crate::object::{EventType::*, *};

/// An index whose one query has a feed that began at 10, with no objects.
struct Fixture {
    index: ResumeIndex,
    query: QueryId,
    feed: FeedId,
    now: Instant,
}

impl Fixture {
    fn new(namespaces: &[&str]) -> Self {
        let rules = Rules {
            order: Order::Arrival,
            write_wait: Duration::from_millis(250),
            strict_wait: Duration::from_secs(30),
            journal_bytes: 1 << 20,
            cached_reads: true,
        };
        let now = Instant::now();
        let mut index = ResumeIndex::new(rules, None);
        index.set_members(members(namespaces));
        let query = index.open_query(Arc::new(|_, _| Some(true)));
        let generation = index.generation();
        index.handle_revision(&generation, Rv(10));
        let feed = index
            .start_feed(query, &generation, snapshot(10, &[]), now)
            .unwrap();
        Self {
            index,
            query,
            feed,
            now,
        }
    }

    fn feed(&mut self) -> &mut Feed {
        self.index.feed_mut(self.feed).unwrap()
    }

    fn send(&mut self, from: &str, kind: EventType, key: &str, rv: u64) -> Result<(), Gone> {
        let (object, now) = (object(key, rv), self.now);
        let event = Event {
            kind,
            frame: frame(kind, &object),
            object,
        };
        self.feed().handle_event(&source(from), event, now)
    }

    fn watch(&mut self, from: u64) -> Result<Cursor, Gone> {
        self.index.check_start(self.query, Rv(from))?;
        Ok(self
            .index
            .watch_from(self.query, Rv(from), Rv(from))
            .unwrap())
    }

    fn events(&mut self, cursor: &mut Cursor) -> Vec<String> {
        let now = self.now;
        let deliveries =
            std::iter::from_fn(|| self.feed().read(cursor, &mut Everything, now).unwrap());
        let deliveries = deliveries.take_while(|delivery| !matches!(delivery, Delivery::Held(..)));
        let events = deliveries.filter_map(|delivery| match delivery {
            Delivery::Event { frame, .. } => String::from_utf8(frame.into()).ok(),
            _ => None,
        });
        events.collect()
    }

    fn write(&mut self, id: u64, key: &str, outcome: &Outcome) {
        let key = object(key, 0).key;
        self.index.handle_write_began(Write {
            id: WriteId(id),
            source: source(key.namespace()),
            key: Some(key),
            began: self.now,
            ordered: !matches!(outcome, Outcome::Removed),
        });
        self.index
            .handle_write_ended(WriteId(id), outcome, self.now);
    }

    fn compare(&mut self, fresh: &Snapshot) {
        self.now += Duration::from_millis(1);
        let now = self.now;
        self.feed().compare(fresh, now);
    }

    fn readiness(&mut self) -> ReadReadiness {
        let now = self.now;
        self.feed().readiness(now)
    }
}

struct Everything;

impl Viewer for Everything {
    fn sees(&self, _: &Change) -> bool {
        true
    }

    fn frame(&mut self, change: &Change) -> Result<Option<Bytes>, Gone> {
        Ok(Some(change.event.frame.clone()))
    }
}

fn source(name: &str) -> Source {
    Source::Namespace(Namespace::new(name))
}

fn members(names: &[&str]) -> Members {
    Members::new(names.iter().map(|name| source(name)).collect())
}

fn object(key: &str, rv: u64) -> Object {
    let (namespace, name) = key.split_once('/').unwrap();
    Object {
        key: Key::new(namespace, name),
        rv: Rv(rv),
        body: Bytes::from_static(b"{}"),
        labels_at: 0..0,
        label_bits: Default::default(),
    }
}

fn snapshot(rv: u64, objects: &[(&str, u64)]) -> Snapshot {
    Snapshot::exact(
        Rv(rv),
        objects.iter().map(|(key, rv)| object(key, *rv)).collect(),
    )
}

fn frame(kind: EventType, object: &Object) -> Bytes {
    format!("{kind:?} {}/{}", object.key.namespace(), object.key.name()).into()
}

fn wrote(key: &str, rv: u64) -> Outcome {
    Outcome::Wrote {
        key: object(key, rv).key,
        rv: Rv(rv),
        labels: Some(write::Labels::new()),
        may_remove: false,
    }
}

#[test]
fn a_list_is_no_longer_proof_once_an_object_that_it_hid_appears() {
    // While a lags, no client is told how far b has come.
    let mut fixture = Fixture::new(&["a", "b"]);
    let (b, now) = (source("b"), fixture.now);
    assert!(fixture.feed().handle_list(&b, Rv(30), &[], now));
    assert_eq!(fixture.send("b", Added, "b/gone-by-30", 20), Ok(()));
    // To go on from 30 would lose its deletion.
    assert!(!fixture.feed().skip_to_listed(&b));
    assert_eq!(fixture.feed().complete_rv(&b), Some(Rv(20)));
}

#[test]
fn a_revision_that_goes_backwards_ends_the_epoch_and_voids_what_was_handed_out() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.send("a", Added, "a/x", 20).unwrap();
    let Fixture {
        mut index,
        query,
        feed,
        now,
    } = fixture;
    index.handle_revision(&index.generation(), Rv(5));
    assert_eq!(index.poll_ended(), Some((feed, Gone::Restored)));
    assert_eq!(index.check_start(query, Rv(20)), Err(Gone::Restored));
    assert_eq!(index.check_start(query, Rv(5)), Err(Gone::TooOld));

    let generation = index.generation();
    index.handle_revision(&generation, Rv(6));
    assert!(index.record_list(query, &generation, &snapshot(6, &[]), now));
    assert_eq!(index.choose_start(query, Rv(6), now), Some(Rv(6)));
}

#[test]
fn a_slow_read_is_not_taken_for_a_restore() {
    let mut fixture = Fixture::new(&["a"]);
    let generation = fixture.index.generation();
    fixture.send("a", Added, "a/x", 20).unwrap();
    fixture.index.handle_revision(&generation, Rv(15));
    assert_eq!(fixture.index.poll_ended(), None);
}

#[test]
fn a_deletion_with_the_objects_own_revision_is_refused() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.send("a", Added, "a/x", 11).unwrap();
    assert_eq!(fixture.send("a", Deleted, "a/x", 11), Err(Gone::BadEvent));
}

#[test]
fn a_bookmark_between_deletes_that_share_a_revision_hides_neither() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.send("a", Added, "a/x", 11).unwrap();
    fixture.send("a", Added, "a/y", 12).unwrap();
    let (mut cursor, now) = (fixture.watch(12).unwrap(), fixture.now);
    fixture.send("a", Deleted, "a/x", 13).unwrap();
    fixture.feed().handle_bookmark(&source("a"), Rv(13), now);
    fixture.send("a", Deleted, "a/y", 13).unwrap();
    assert_eq!(fixture.events(&mut cursor), ["Deleted a/x", "Deleted a/y"]);
}

#[test]
fn a_deletion_that_the_first_list_showed_is_not_sent_again() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.send("a", Deleted, "a/x", 10).unwrap();
    assert_eq!(fixture.feed().poll_tally().released, 0);
}

#[test]
fn a_watch_from_ahead_of_the_feed_can_resume_from_there() {
    let mut fixture = Fixture::new(&["a", "b"]);
    fixture.watch(12).unwrap();
    fixture.send("b", Added, "b/x", 13).unwrap();
    fixture.send("a", Added, "a/x", 12).unwrap();
    let mut resumed = fixture.watch(12).unwrap();
    assert_eq!(fixture.events(&mut resumed), ["Added b/x"]);
}

#[test]
fn one_watch_of_all_namespaces_waits_for_no_write_but_cached_reads_do() {
    let mut fixture = Fixture::new(&[""]);
    let mut cursor = fixture.watch(10).unwrap();
    fixture.compare(&snapshot(10, &[]));
    fixture.write(1, "a/x", &wrote("a/x", 12));
    fixture.send("", Added, "b/x", 11).unwrap();
    assert_eq!(fixture.events(&mut cursor), ["Added b/x"]);
    assert_eq!(fixture.readiness(), ReadReadiness::AwaitsEvent);
    fixture.send("", Added, "a/x", 12).unwrap();
    assert_eq!(fixture.readiness(), ReadReadiness::Ready);
}

#[test]
fn no_list_is_served_while_the_feed_is_paused() {
    let Fixture {
        mut index,
        query,
        now,
        ..
    } = Fixture::new(&["a"]);
    index.set_members(members(&["a", "b"]));
    let generation = index.generation();
    assert!(!index.record_list(query, &generation, &snapshot(11, &[]), now));
}

#[test]
fn a_trimmed_journal_keeps_its_newest_entry_and_then_grows_again() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.send("a", Added, "a/x", 11).unwrap();
    fixture.send("a", Added, "a/y", 12).unwrap();
    fixture.feed().trim_journal(0);
    fixture.send("a", Added, "a/z", 13).unwrap();
    assert_eq!(fixture.watch(11).err(), Some(Gone::Evicted));
    let mut cursor = fixture.watch(12).unwrap();
    assert_eq!(fixture.events(&mut cursor), ["Added a/z"]);
}

#[test]
fn a_burst_does_not_count_against_the_journal_limit() {
    let mut fixture = Fixture::new(&["a"]);
    let (mut cursor, now) = (fixture.watch(10).unwrap(), fixture.now);
    fixture.index.set_members(members(&["a", "b"]));
    let generation = fixture.index.generation();
    let joined = snapshot(11, &[("b/x", 2), ("b/y", 3)]);
    let huge = |_, _: &Object| Bytes::from(vec![b'x'; 1 << 20]);
    let changed = fixture
        .index
        .change_feed(fixture.feed, &generation, &joined, now, huge, now);
    assert_eq!(changed, Ok(()));
    fixture.send("a", Added, "a/x", 12).unwrap();
    assert_eq!(fixture.events(&mut cursor).len(), 3);
}

#[test]
fn cached_reads_need_no_snapshot_once_own_writes_have_come_back() {
    let mut fixture = Fixture::new(&["a"]);
    assert_eq!(fixture.readiness(), ReadReadiness::NeedsList);
    fixture.compare(&snapshot(10, &[]));
    assert_eq!(fixture.readiness(), ReadReadiness::Ready);

    fixture.write(1, "a/x", &wrote("a/x", 11));
    assert_eq!(fixture.readiness(), ReadReadiness::AwaitsEvent);
    fixture.send("a", Added, "a/x", 11).unwrap();
    assert_eq!(fixture.readiness(), ReadReadiness::Ready);
}

#[test]
fn a_cached_read_after_a_deletion_needs_one_snapshot_unless_the_event_came_first() {
    let mut fixture = Fixture::new(&["a"]);
    fixture.send("a", Added, "a/x", 11).unwrap();
    fixture.send("a", Added, "a/y", 12).unwrap();
    fixture.write(1, "a/x", &Outcome::Removed);
    assert_eq!(fixture.readiness(), ReadReadiness::NeedsList);
    fixture.compare(&snapshot(13, &[("a/y", 12)]));
    assert_eq!(fixture.readiness(), ReadReadiness::AwaitsEvent);
    fixture.send("a", Deleted, "a/x", 13).unwrap();
    assert_eq!(fixture.readiness(), ReadReadiness::Ready);

    fixture.send("a", Deleted, "a/y", 14).unwrap();
    fixture.write(2, "a/y", &Outcome::Removed);
    assert_eq!(fixture.readiness(), ReadReadiness::Ready);
}

#[test]
fn an_old_journal_shrinks_but_keeps_its_newest_entries() {
    let mut fixture = Fixture::new(&["a"]);
    let key = format!("a/{}", "x".repeat(100 << 10));
    for rv in 11..=16 {
        fixture.send("a", Modified, &key, rv).unwrap();
    }
    let now = fixture.now;
    fixture
        .feed()
        .age_journal(now + rules::JOURNAL_LIFETIME / 2);
    assert!(fixture.watch(10).is_ok());

    fixture.feed().age_journal(now + rules::JOURNAL_LIFETIME);
    assert_eq!(fixture.watch(14).err(), Some(Gone::Evicted));
    let mut cursor = fixture.watch(15).unwrap();
    assert_eq!(fixture.events(&mut cursor).len(), 1);
}

#[test]
fn a_cached_list_that_is_no_longer_told_apart_is_never_taken_for_whole() {
    let mut fixture = Fixture::new(&["a", "b"]);
    for rv in 11..10_000 {
        fixture.send("a", Modified, "a/x", rv).unwrap();
        fixture
            .index
            .list_from_store(fixture.query, false, |_| true);
    }
    let mut start = |rv| {
        fixture
            .index
            .safe_start(None, Rv(rv), &source("b"), fixture.now)
            .map(|start| start.rv)
    };
    assert_eq!(
        [start(11), start(9_999), start(10_000)],
        [Some(Rv(0)), Some(Rv(10)), None]
    );
}

proptest! {
    /// However the sources race, and wherever a client is cut off, it ends up with every change.
    #[test]
    fn a_resume_from_any_event_or_cached_list_brings_the_rest(
        writes in vec(0..3_usize, 1..20),
        arrivals in vec(0..3_usize, 0..20),
    ) {
        const NAMES: [&str; 3] = ["a", "b", "c"];
        let mut fixture = Fixture::new(&NAMES);
        let mut unsent = NAMES.map(|_| VecDeque::new());
        (11..).zip(&writes).for_each(|(rv, from)| unsent[*from].push_back(rv));
        let (mut sent, mut lists) = (Vec::new(), Vec::new());
        for from in arrivals.into_iter().chain(writes) {
            if let Some(rv) = unsent[from].pop_front() {
                let key = format!("{}/{rv}", NAMES[from]);
                fixture.send(NAMES[from], Added, &key, rv).unwrap();
                sent.push((rv, format!("Added {key}")));
                lists.push(fixture.index.list_from_store(fixture.query, false, |_| true).unwrap().0.rv);
            }
        }
        let now = fixture.now;
        NAMES.iter().for_each(|name| fixture.feed().handle_bookmark(&source(name), Rv(100), now));
        for (place, list_rv) in lists.into_iter().enumerate() {
            let rest = Vec::from_iter(sent[place + 1..].iter().map(|(_, event)| event.clone()));
            let mut cursor = fixture.watch(sent[place].0).unwrap();
            let overtakers = sent[..place].iter().filter(|(rv, _)| *rv > sent[place].0);
            let due = overtakers.map(|(_, event)| event.clone()).chain(rest.clone());
            prop_assert_eq!(fixture.events(&mut cursor), Vec::from_iter(due));
            let mut cursor = fixture.watch(list_rv.0).unwrap();
            prop_assert!(fixture.events(&mut cursor).ends_with(&rest));

            let start = fixture.index.safe_start(None, list_rv, &Source::all(), fixture.now).unwrap().rv;
            prop_assert!(sent[place + 1..].iter().all(|(rv, _)| *rv > start.0));
        }
    }
}

//! Each check rejects a history that breaks its promise. Each history is a good one, spoilt.

use super::{
    checks::{self, Check},
    client::Ask,
    cluster::{Cluster, Set},
    holdings::History,
    record::{End, Forwarded, Item, Listing, OwnWrite, Promise, Record, Start, Time, Trouble},
    rest::come_to_rest,
    script::{A, ALL, B, FIRST, SECOND, Script, setup},
};
use crate::merge::{Gone, Order};

const LIST: usize = 0;
const WATCH: usize = 1;
const OTHER_WATCH: usize = 3;
const RESUMED: usize = 4;
const STORE_LIST: usize = 5;

/// Two clients list a2 and b3 at 10, and get a11, a12, b13 and a bookmark. The second resumes.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn good() -> (Cluster, Record) {
    let mut world = Script::followed(setup(), &[A, B]).await;
    world.clients[SECOND].timeout = Some(std::time::Duration::from_secs(30));
    world.follow(SECOND).await;
    world.put(&[A, A, B]).await;
    world.arrive(&[A, A, B]).await;
    world.pass(30).await;
    for client in [FIRST, SECOND] {
        assert_eq!(world.drain(client), "a11 a12 b13 @13");
    }
    world.clients[SECOND].timeout = None;
    world.resume(SECOND).await;
    let reader = world.add_client(ALL, false);
    world.ask(reader, Ask::NotOlderThan(12)).await;
    assert_eq!(come_to_rest(&mut world, Vec::new()).await, Ok(()));
    let cluster = world.server.state().cluster.clone();
    (
        cluster,
        Record {
            troubles: Vec::new(),
            ..world.record.clone()
        },
    )
}

#[track_caller]
fn assert_rejects(check: Check, complaint: &str, spoil: impl FnOnce(&mut Record)) {
    let (cluster, mut record) = good();
    assert_eq!(checks::judge(&cluster, &record), Ok([].into()));
    spoil(&mut record);
    let history = History::new(&cluster, &record);
    let verdict = history
        .exchanges()
        .try_for_each(|(index, exchange)| check(&history, index, exchange));
    let found = verdict.expect_err("the check saw nothing wrong");
    assert!(found.contains(complaint), "{found}");
}

fn listing(record: &mut Record, exchange: usize) -> &mut Listing {
    match &mut record.exchanges[exchange].start {
        Start::List(listing) => listing,
        other => panic!("not a list: {other:?}"),
    }
}

#[test]
fn true_lists_rejects_a_short_list() {
    assert_rejects(checks::true_lists, "lists [", |record| {
        _ = listing(record, LIST).objects.pop()
    });
}

#[test]
fn true_lists_rejects_a_shuffled_list() {
    assert_rejects(checks::true_lists, "out of order", |record| {
        listing(record, LIST).objects.reverse()
    });
}

#[test]
fn true_lists_rejects_a_store_older_than_was_asked() {
    assert_rejects(checks::true_lists, "lists [11,", |record| {
        listing(record, STORE_LIST).objects[0].1 = 11
    });
}

#[test]
fn no_silent_loss_rejects_a_gap() {
    assert_rejects(checks::no_silent_loss, "skips", |record| {
        _ = record.exchanges[WATCH].items.remove(0)
    });
}

#[test]
fn no_silent_loss_rejects_a_missing_last_event() {
    assert_rejects(checks::no_silent_loss, "never gets", |record| {
        _ = record.exchanges[WATCH].items.remove(2)
    });
}

#[test]
fn order_rejects_a_swap_within_a_namespace() {
    assert_rejects(checks::order, "namespace's order", |record| {
        record.exchanges[WATCH].items.swap(0, 1)
    });
}

#[test]
fn order_rejects_watchers_that_disagree() {
    assert_rejects(checks::order, "different orders", |record| {
        record.exchanges[OTHER_WATCH].items.swap(1, 2)
    });
}

#[test]
fn no_repeats_rejects_a_repeat_on_one_stream() {
    assert_rejects(checks::no_repeats, "twice", |record| {
        record.exchanges[WATCH].items.extend_from_within(2..3)
    });
}

#[test]
fn no_repeats_rejects_a_resume_that_repeats_an_orderly_event() {
    assert_rejects(checks::no_repeats, "came in order", |record| {
        let repeat = record.exchanges[OTHER_WATCH].items[2];
        record.exchanges[RESUMED].items.push(repeat);
    });
}

#[test]
fn never_backwards_rejects_an_older_version_after_a_resume() {
    assert_rejects(checks::never_backwards, "though it holds 12", |record| {
        let older = record.exchanges[OTHER_WATCH].items[0];
        record.exchanges[RESUMED].items.push(older);
    });
}

#[test]
fn a_stall_or_an_earlier_fault_excuses_no_410_for_lost_history() {
    assert_rejects(checks::no_unprovoked_410, "ends with a 410", |record| {
        record.note(Trouble::HistoryLost, 0);
        record.switch(Trouble::Stall, Some(A), true, 0);
        let watch = &mut record.exchanges[RESUMED];
        watch.end = Some((watch.asked, End::Gone(Gone::Upstream)));
    });
}

#[test]
fn monotonic_bookmarks_rejects_a_bookmark_that_falls() {
    assert_rejects(checks::monotonic_bookmarks, "12 after 13", |record| {
        record.exchanges[WATCH].items[3].1 = Item::Bookmark(12)
    });
}

#[test]
fn own_writes_are_not_overtaken_rejects_a_higher_event_first() {
    assert_rejects(checks::own_writes_are_not_overtaken, "before", |record| {
        record.writes.push(own_write_at_12());
        record.exchanges[WATCH].items.swap(1, 2);
    });
}

#[test]
fn no_needless_410_rejects_a_refusal_after_a_list_or_a_closing_bookmark() {
    for exchange in [WATCH, RESUMED] {
        assert_rejects(checks::no_needless_410, "is refused", |record| {
            let watch = &mut record.exchanges[exchange];
            watch.end = Some((watch.asked, End::Refused(Gone::TooOld)));
        });
    }
}

#[test]
fn no_unprovoked_410_rejects_an_open_watch_that_expires() {
    assert_rejects(checks::no_unprovoked_410, "ends with a 410", |record| {
        record.exchanges[WATCH].end = Some((1_000, End::Gone(Gone::Upstream)));
    });
}

#[test]
fn forwarded_watches_lose_nothing_rejects_a_start_above_what_the_list_showed() {
    assert_rejects(
        checks::forwarded_watches_lose_nothing,
        "never gets",
        |record| {
            record.forwarded.push(Forwarded {
                list: LIST,
                space: A,
                start: 11,
            });
        },
    );
}

#[test]
fn strict_order_rejects_a_swap_across_namespaces() {
    assert_rejects(checks::strict_order, "in place of", |record| {
        record.order = Order::Strict;
        record.exchanges[WATCH].items.swap(1, 2);
    });
}

#[test]
fn convergence_rejects_an_object_that_stays_after_its_namespace_left() {
    assert_rejects(checks::convergence, "leaves the cache", |record| {
        record.sets.push((Time::MAX - 1, Set::of(&[A])))
    });
}

#[test]
fn cached_reads_show_own_writes_rejects_an_older_version() {
    assert_rejects(
        checks::cached_reads_show_own_writes,
        "does not show",
        |record| {
            record.writes.push(own_write_at_12());
            let listing = listing(record, STORE_LIST);
            listing.promise = Promise::OwnWrites;
            listing.objects[0].1 = 11;
        },
    );
}

fn own_write_at_12() -> OwnWrite {
    OwnWrite {
        id: A.object(0),
        rv: 12,
        ordered: true,
        committed: Time::MAX / 2,
        answered: Some(0),
    }
}

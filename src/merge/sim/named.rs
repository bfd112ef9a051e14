//! Schedules that break simpler rules than the core's.

use std::time::Duration;

use super::{
    cluster::Set,
    record::End,
    requests::Ask,
    script::{A, ALL, B, C, FIRST, PLAIN, SECOND, setup},
    world::{Setup, Step, World},
    writes::Operation,
};
use crate::merge::{Gone, Order};

/// A snapshot as events: fresh, and from the store.
fn snapshots(streaming: bool) -> [Ask; 2] {
    [None, Some(0)].map(|not_older_than| Ask::Snapshot {
        streaming,
        not_older_than,
    })
}

#[test]
fn a_late_event_reaches_a_client_that_resumed_above_it() {
    let mut world = World::followed(setup(), &[]);
    world.put(&[A, B]);
    world.arrive(&[B]);
    assert_eq!(world.drain(FIRST), "b12");
    world.resume(FIRST);
    world.arrive(&[A]);
    assert_eq!(world.drain(FIRST), "a11 @12");
    world.assert_promises_kept();
}

#[test]
fn a_list_after_a_restart_does_not_vouch_for_an_old_resume() {
    let mut world = World::followed(setup(), &[]);
    world.put(&[A, B]);
    world.arrive(&[B]);
    assert_eq!(world.drain(FIRST), "b12");
    world.step(Step::Restart);
    assert_eq!(world.list(SECOND), None);
    world.step(Step::Pass(Duration::from_secs(16)));
    assert_eq!(world.list(SECOND), Some(12));
    world.resume(FIRST);
    assert!(world.was_refused());
    world.assert_promises_kept();
}

#[test]
fn a_feed_starts_at_the_oldest_list_that_awaits_its_watch() {
    let mut world = World::scripted(setup(), &[]);
    assert_eq!(world.list(FIRST), Some(10));
    world.put(&[A]);
    world.follow(SECOND);
    world.resume(FIRST);
    world.arrive(&[A]);
    assert_eq!(world.drain(FIRST), "a11");
    assert_eq!(world.drain(SECOND), "");
    world.assert_promises_kept();
}

#[test]
fn a_bookmark_stays_below_an_event_that_waits_for_a_write() {
    let mut world = World::followed(setup(), &[]);
    world.step(Step::BeginWrite(B.object(0), Operation::Refused));
    world.put(&[A]);
    world.arrive(&[A]);
    world.step(Step::Bookmark(ALL, B));
    assert_eq!(world.drain(FIRST), "");
    assert_eq!(world.bookmark(FIRST), "@10");
    world.resume(FIRST);
    world.play(&[Step::AdvanceWrite(0); 2]);
    assert_eq!(world.drain(FIRST), "a11");
    world.assert_promises_kept();
}

#[test]
fn a_bookmark_does_not_run_ahead_of_its_watcher() {
    let mut world = World::overtaken();
    world.put(&[B]);
    world.arrive(&[B]);
    world.step(Step::Bookmark(ALL, A));
    assert_eq!(world.take(FIRST, 2), "b12 a11");
    assert_eq!(world.bookmark(FIRST), "@12");
    world.resume(FIRST);
    assert_eq!(world.drain(FIRST), "a11 b13");
    world.assert_promises_kept();
}

#[test]
fn a_reconnect_between_deletes_that_share_a_revision_loses_neither() {
    let mut world = World::scripted(setup(), &[A]);
    world.step(Step::Put(A.object(1), true));
    world.follow(FIRST);
    world.step(Step::DeleteTogether(0b11));
    world.arrive(&[A]);
    world.step(Step::Reconnect(ALL, A));
    world.exhaust(Step::Deliver(ALL, A));
    assert_eq!(world.drain(FIRST), "-a12 -a12");
    world.assert_promises_kept();
}

#[test]
fn a_streaming_list_does_not_repeat_a_late_event() {
    for ask in snapshots(true) {
        let mut world = World::overtaken();
        world.request(SECOND, ask);
        assert_eq!(world.drain(SECOND), "a11 b12 @12");
        world.assert_promises_kept();
    }
}

#[test]
fn a_bookmark_does_not_fall_after_a_streaming_list_ahead_of_the_feed() {
    let mut world = World::followed(setup(), &[]);
    world.put(&[A]);
    world.request(SECOND, snapshots(true)[0]);
    assert_eq!(world.drain(SECOND), "a11 @11");
    assert_eq!(world.bookmark(FIRST), "@10");
    assert_eq!(world.bookmark(SECOND), "@11");
    world.assert_promises_kept();
}

#[test]
fn a_client_without_bookmarks_does_not_swing_for_ever() {
    let mut world = World::overtaken();
    assert_eq!(world.list(PLAIN), Some(12));
    for expected in ["a11", "b12"].repeat(5) {
        world.resume(PLAIN);
        assert_eq!(world.drain(PLAIN), expected);
        world.step(Step::Pass(Duration::from_secs(30)));
    }
    world.resume(PLAIN);
    assert!(world.was_refused());
    world.step(Step::Tick);
    world.follow(PLAIN);
    world.resume(PLAIN);
    assert!(!world.was_refused());
    assert_eq!(world.drain(PLAIN), "");
    world.assert_promises_kept();
}

#[test]
fn a_client_that_is_cut_often_gets_through_a_run_of_late_events() {
    let mut world = World::followed(setup(), &[]);
    world.put(&[[B; 20], [A; 20]].concat());
    world.arrive(&[[A; 20], [B; 20]].concat());
    for _ in 0..13 {
        world.take(FIRST, 3);
        world.resume(FIRST);
    }
    assert_eq!(world.drain(FIRST), "b30 @50");
    world.assert_promises_kept();
}

#[test]
fn a_watch_cut_inside_its_snapshot_gets_the_rest() {
    for ask in snapshots(false) {
        let mut world = World::overtaken();
        world.request(PLAIN, ask);
        assert_eq!(world.take(PLAIN, 1), "a11");
        world.resume(PLAIN);
        assert_eq!(world.drain(PLAIN), "b12");
        world.assert_promises_kept();
    }
}

#[test]
fn a_second_watch_brings_its_events_before_its_bookmark() {
    let mut world = World::followed(
        Setup {
            order: Order::Strict,
            ..setup()
        },
        &[],
    );
    world.put(&[B, A]);
    world.arrive(&[A]);
    assert_eq!(world.drain(FIRST), "");
    world.exhaust(Step::Prod(ALL, B));
    world.arrive(&[B]);
    assert_eq!(world.drain(FIRST), "b11 a12");
    world.assert_promises_kept();
}

#[test]
fn a_leaving_object_older_than_the_list_is_still_deleted() {
    let mut world = World::followed(setup(), &[B]);
    world.play(&[Step::SetMembers(Set::of(&[A])), Step::Tick]);
    world.exhaust(Step::AdvanceChange(ALL));
    assert_eq!(world.drain(FIRST), "-b2 @11");
    world.assert_promises_kept();
}

#[test]
fn an_object_that_only_a_list_has_seen_does_not_outlive_its_namespace() {
    let blocked = || {
        let mut world = World::followed(setup(), &[]);
        world.put(&[B]);
        world.follow(SECOND);
        world.play(&[Step::SetMembers(Set::of(&[A])), Step::Tick]);
        world.exhaust(Step::AdvanceChange(ALL));
        assert_eq!(world.drain(SECOND), "");
        world
    };

    let mut catches_up = blocked();
    catches_up.exhaust(Step::Prod(ALL, B));
    catches_up.exhaust(Step::AdvanceChange(ALL));
    assert_eq!(catches_up.drain(SECOND), "-b11 @12");
    catches_up.assert_promises_kept();

    let mut stalls = blocked();
    stalls.play(&[
        Step::Pass(Duration::from_secs(16)),
        Step::AdvanceChange(ALL),
    ]);
    let watch = stalls.record.exchanges.last().unwrap();
    assert!(matches!(watch.end, Some((_, End::Gone(Gone::SetChanged)))));
    stalls.assert_promises_kept();
}

#[test]
fn a_list_waits_until_the_feed_has_listed_a_joining_namespace() {
    let mut world = World::followed(setup(), &[C]);
    world.play(&[Step::SetMembers(Set::of(&[A, B, C])), Step::Tick]);
    assert_eq!(world.list(SECOND), None);
    world.step(Step::Delete(C.object(0)));
    world.exhaust(Step::AdvanceChange(ALL));
    assert_eq!(world.list(SECOND), Some(12));
    world.assert_promises_kept();
}

#[test]
fn a_set_change_during_the_first_read_does_not_lose_the_floor() {
    let mut world = World::followed(setup(), &[B]);
    world.play(&[Step::Restart, Step::Ask(FIRST, Ask::Resume)]);
    world.play(&[Step::Serve(FIRST); 3]);
    world.step(Step::SetMembers(Set::of(&[A])));
    world.exhaust(Step::Serve(FIRST));
    assert!(world.was_refused());
    world.assert_promises_kept();
}

#[test]
fn a_feed_waits_for_a_write_that_ended_before_it_began() {
    for operation in [Operation::Put(true), Operation::PutUnanswered(true)] {
        let mut world = World::scripted(setup(), &[]);
        world.list(FIRST);
        world.step(Step::Pass(Duration::from_secs(61)));
        assert!(world.queries.is_empty());
        world.step(Step::BeginWrite(A.object(0), operation));
        world.play(&[Step::AdvanceWrite(0); 2]);
        world.put(&[B]);
        world.resume(FIRST);
        world.arrive(&[B]);
        assert_eq!(world.drain(FIRST), "");
        world.assert_promises_kept();
    }
}

#[test]
fn a_cached_list_does_not_bring_back_what_an_own_write_deleted() {
    for lists_between in [false, true] {
        let mut world = World::followed(
            Setup {
                cached_reads: true,
                ..setup()
            },
            &[A],
        );
        world.list(SECOND);
        world.step(Step::Delete(A.object(0)));
        world.put(&[A]);
        world.step(Step::BeginWrite(A.object(0), Operation::Delete));
        world.play(&[Step::AdvanceWrite(0); 2]);
        world.arrive(&[A]);
        if lists_between {
            world.list(SECOND);
        }
        world.arrive(&[A]);
        assert_eq!(world.list(SECOND), Some(13));
        world.assert_promises_kept();
    }
}

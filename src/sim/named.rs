//! Schedules that break simpler rules than the cache's.

use super::{
    client::Ask,
    cluster::Set,
    faults::Fault,
    nsmux::Setup,
    record::{Accept, Query},
    script::{A, ALL, B, C, FIRST, LABELLED, PLAIN, SECOND, Script, setup},
    world::Step,
    writes::Operation,
};
use crate::merge::{Gone, Order};

const CACHED: Ask = Ask::NotOlderThan(0);

/// A snapshot as events: fresh, and from the store.
fn snapshots(streaming: bool) -> [Ask; 2] {
    [None, Some(0)].map(|not_older_than| Ask::Snapshot {
        streaming,
        not_older_than,
    })
}

/// The second client has a list from memory at 12, which lacks a11.
async fn incomplete_list() -> Script {
    let mut world = Script::followed(setup(), &[]).await;
    world.put(&[A, B]).await;
    world.arrive(&[B]).await;
    world.ask(SECOND, CACHED).await;
    assert_eq!(world.listed(SECOND), Some(12));
    world
}

#[tokio::test(start_paused = true)]
async fn a_late_event_reaches_a_client_that_resumed_above_it() {
    let mut world = Script::followed(setup(), &[]).await;
    world.put(&[A, B]).await;
    world.arrive(&[B]).await;
    assert_eq!(world.drain(FIRST), "b12");
    world.resume(FIRST).await;
    world.arrive(&[A]).await;
    assert_eq!(world.drain(FIRST), "a11 @12");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_another_query_brings_what_a_cached_list_lacked() {
    for other in [
        LABELLED,
        Query {
            accept: Accept::MetadataOrJson,
            ..ALL
        },
    ] {
        let mut world = incomplete_list().await;
        world.clients[SECOND].query = other;
        world.resume(SECOND).await;
        world.pass(4).await;
        world.arrive(&[A]).await;
        assert_eq!(world.events(SECOND), "a11");
        world.assert_promises_kept().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_one_namespace_starts_lower_only_where_a_cached_list_lacked_a_change() {
    let mut world = incomplete_list().await;
    world.arrive(&[A]).await;
    world
        .play(&[Step::Forward(SECOND, A), Step::Forward(SECOND, B)])
        .await;
    assert!(
        world
            .record
            .forwarded
            .iter()
            .map(|watch| watch.start)
            .eq([10, 12])
    );

    // A new process cannot tell, and sends neither on.
    world
        .play(&[Step::Fault(Fault::Restart), Step::Forward(SECOND, A)])
        .await;
    world.pass(5).await;
    assert_eq!(world.record.forwarded.len(), 2);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_cached_list_that_lacked_nothing_costs_other_queries_no_repeat() {
    let mut world = Script::followed(setup(), &[]).await;
    world.flow();
    world.clients[PLAIN].query = LABELLED;
    world.follow(PLAIN).await;
    world.put(&[A, A]).await;
    assert_eq!(world.drain(PLAIN), "a11 a12");
    world.ask(SECOND, CACHED).await;
    world.resume(PLAIN).await;
    world.pass(2).await;
    world.put(&[B]).await;
    assert_eq!(world.drain(PLAIN), "b13");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_client_keeps_its_encoding_while_its_feed_lives() {
    let mut world = Script::new(setup(), &[]).await;
    world.clients[FIRST].query.accept = Accept::MetadataOrJson;
    world.step(Step::Fault(Fault::RefuseMetadata(true))).await;
    world.follow(FIRST).await;
    world.put(&[A, B]).await;
    world.arrive(&[B]).await;
    assert_eq!(world.drain(FIRST), "b12");
    world.step(Step::Fault(Fault::RefuseMetadata(false))).await;
    world.resume(FIRST).await;
    world.arrive(&[A]).await;
    assert_eq!(world.events(FIRST), "a11");

    world.step(Step::HangUp(FIRST)).await;
    world.pass(200).await;
    world.step(Step::Tick).await;
    world.list(FIRST).await;
    assert!(world.record.exchanges.last().unwrap().is_metadata);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_reflector_that_dies_ends_the_watches() {
    let mut world = Script::followed(setup(), &[]).await;
    world.server.state().panics = true;
    world.put(&[A]).await;
    world.arrive(&[A]).await;
    assert_eq!(world.drain(FIRST), "");
    assert_eq!(world.expired(), [Gone::TaskEnded]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_is_noticed_though_only_a_bookmark_went_beyond_the_backup() {
    let mut world = Script::followed(setup(), &[]).await;
    let backup = world.server.state().cluster.clone();
    world
        .play(&[
            Step::Tick,
            Step::Bookmark(A),
            Step::Fault(Fault::Outage(true)),
        ])
        .await;
    world.server.change(|server| server.restore(backup));
    world.step(Step::Fault(Fault::Outage(false))).await;
    world.pass(5).await;
    world.drain(FIRST);
    assert_eq!(world.expired(), [Gone::Restored]);
}

#[tokio::test(start_paused = true)]
async fn a_list_after_a_restart_does_not_vouch_for_an_old_resume() {
    let mut world = Script::followed(setup(), &[]).await;
    world.put(&[A, B]).await;
    world.arrive(&[B]).await;
    assert_eq!(world.drain(FIRST), "b12");
    world.step(Step::Fault(Fault::Restart)).await;
    assert_eq!(world.list(SECOND).await, None);
    world.pass(16).await;
    assert_eq!(world.listed(SECOND), Some(12));
    world.resume(FIRST).await;
    assert_eq!(world.expired(), [Gone::TooOld]);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_feed_starts_at_the_oldest_list_that_awaits_its_watch() {
    let mut world = Script::new(setup(), &[]).await;
    assert_eq!(world.list(FIRST).await, Some(10));
    world.put(&[A]).await;
    world.follow(SECOND).await;
    world.resume(FIRST).await;
    world.arrive(&[A]).await;
    assert_eq!(world.drain(FIRST), "a11");
    assert_eq!(world.drain(SECOND), "");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_stays_below_an_event_that_waits_for_a_write() {
    let mut world = Script::new(setup(), &[]).await;
    world.clients[FIRST].timeout = Some(std::time::Duration::from_millis(4));
    world.follow(FIRST).await;
    world
        .step(Step::BeginWrite(B.object(0), Operation::Refused))
        .await;
    world.put(&[A]).await;
    world.arrive(&[A]).await;
    world.step(Step::Bookmark(B)).await;
    assert_eq!(world.drain(FIRST), "@10");
    world.resume(FIRST).await;
    world.play(&[Step::AdvanceWrite(0); 2]).await;
    assert_eq!(world.drain(FIRST), "a11");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_reconnect_between_deletes_that_share_a_revision_loses_neither() {
    let mut world = Script::new(setup(), &[A]).await;
    world.step(Step::Put(A.object(1), true)).await;
    world.follow(FIRST).await;
    world.step(Step::DeleteTogether(0b11)).await;
    world.arrive(&[A]).await;
    world.step(Step::Fault(Fault::Cut(A, None))).await;
    world.flow();
    world.pass(1).await;
    assert_eq!(world.drain(FIRST), "-a12 -a12");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_does_not_repeat_a_late_event() {
    for ask in snapshots(true) {
        let mut world = Script::overtaken().await;
        world.ask(SECOND, ask).await;
        assert_eq!(world.drain(SECOND), "a11 b12 @12");
        world.assert_promises_kept().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_bookmark_does_not_fall_after_a_streaming_list_ahead_of_the_feed() {
    let mut world = Script::followed(setup(), &[]).await;
    world.put(&[A]).await;
    world.ask(SECOND, snapshots(true)[0]).await;
    assert_eq!(world.drain(SECOND), "a11 @11");
    world.pass(30).await;
    assert_eq!(world.drain(FIRST), "@10");
    assert_eq!(world.drain(SECOND), "@11");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_client_without_bookmarks_does_not_swing_for_ever() {
    let mut world = Script::overtaken().await;
    assert_eq!(world.list(PLAIN).await, Some(12));
    for expected in ["a11", "b12"].repeat(5) {
        world.resume(PLAIN).await;
        assert_eq!(world.drain(PLAIN), expected);
        world.pass(30).await;
    }
    world.resume(PLAIN).await;
    assert_eq!(world.expired(), [Gone::Evicted]);
    world.step(Step::Tick).await;
    world.follow(PLAIN).await;
    world.resume(PLAIN).await;
    assert!(world.clients[PLAIN].is_watching());
    assert_eq!(world.drain(PLAIN), "");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_cut_often_gets_through_a_run_of_late_events() {
    let mut world = Script::followed(setup(), &[]).await;
    world.put(&[[B; 20], [A; 20]].concat()).await;
    world.arrive(&[[A; 20], [B; 20]].concat()).await;
    for _ in 0..13 {
        world.take(FIRST, 3);
        world.resume(FIRST).await;
        // For proof that b30 is that object's last change below a50.
        world.pass(2).await;
    }
    assert_eq!(world.drain(FIRST), "b30 @50");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_cut_inside_its_snapshot_gets_the_rest() {
    for ask in snapshots(false) {
        let mut world = Script::overtaken().await;
        world.ask(PLAIN, ask).await;
        assert_eq!(world.take(PLAIN, 1), "a11");
        world.resume(PLAIN).await;
        assert_eq!(world.drain(PLAIN), "b12");
        world.assert_promises_kept().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_leaving_object_older_than_the_list_is_still_deleted() {
    let mut world = Script::followed(setup(), &[B]).await;
    world
        .play(&[Step::Tick, Step::SetMembers(Set::of(&[A]))])
        .await;
    assert_eq!(world.drain(FIRST), "-b2 @11");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_only_a_list_has_seen_does_not_outlive_its_namespace() {
    let blocked = async || {
        let mut world = Script::followed(setup(), &[]).await;
        world.put(&[B]).await;
        world.follow(SECOND).await;
        world
            .play(&[Step::Tick, Step::SetMembers(Set::of(&[A]))])
            .await;
        world.pass(5).await;
        assert_eq!(world.drain(SECOND), "");
        world
    };

    let mut catches_up = blocked().await;
    catches_up.arrive(&[B]).await;
    catches_up.pass(1).await;
    assert_eq!(catches_up.drain(SECOND), "-b11 @12");
    catches_up.assert_promises_kept().await;

    let mut stalls = blocked().await;
    stalls.pass(11).await;
    stalls.drain(SECOND);
    assert_eq!(stalls.expired(), [Gone::SetChanged]);
    stalls.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_list_waits_until_the_feed_has_listed_a_joining_namespace() {
    let mut world = Script::followed(setup(), &[C]).await;
    world.step(Step::SetMembers(Set::of(&[A, B, C]))).await;
    assert_eq!(world.list(SECOND).await, None);
    world.step(Step::Delete(C.object(0))).await;
    world.pass(1).await;
    assert_eq!(world.listed(SECOND), Some(11));
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_feed_waits_for_a_write_that_ended_before_it_began() {
    for operation in [Operation::Put(true), Operation::PutUnanswered(true)] {
        let mut world = Script::new(setup(), &[]).await;
        world.list(FIRST).await;
        world.pass(125).await;
        world.step(Step::BeginWrite(A.object(0), operation)).await;
        world.play(&[Step::AdvanceWrite(0); 2]).await;
        world.put(&[B]).await;
        world.resume(FIRST).await;
        world.arrive(&[B]).await;
        assert_eq!(world.drain(FIRST), "");
        world.assert_promises_kept().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cached_list_does_not_bring_back_what_an_own_write_deleted() {
    for lists_between in [false, true] {
        let mut world = Script::followed(
            Setup {
                cached_reads: true,
                ..setup()
            },
            &[A],
        )
        .await;
        world.list(SECOND).await;
        world.step(Step::Delete(A.object(0))).await;
        world.put(&[A]).await;
        world
            .step(Step::BeginWrite(A.object(0), Operation::Delete))
            .await;
        world.play(&[Step::AdvanceWrite(0); 2]).await;
        world.arrive(&[A]).await;
        if lists_between {
            world.list(SECOND).await;
        }
        world.arrive(&[A]).await;
        world.list(SECOND).await;
        world.pass(1).await;
        assert_eq!(world.listed(SECOND), Some(13));
        world.assert_promises_kept().await;
    }
}

#[tokio::test(start_paused = true)]
async fn strict_order_holds_an_event_for_a_stalled_namespace_but_not_for_ever() {
    let mut world = Script::followed(
        Setup {
            order: Order::Strict,
            ..setup()
        },
        &[],
    )
    .await;
    world.put(&[B, A]).await;
    world.arrive(&[A]).await;
    world.pass(29).await;
    let holding = world.nsmux.cache.report().troubles;
    assert!(
        holding
            .iter()
            .map(|it| (&*it.namespace, &*it.state))
            .eq([("b", "holding")])
    );
    assert_eq!((world.events(FIRST), world.expired()), ("".into(), vec![]));
    world.pass(2).await;
    assert_eq!(
        (world.events(FIRST), world.expired()),
        ("".into(), vec![Gone::HeldTooLong])
    );
    world.assert_promises_kept().await;
}

//! Schedules for a kind that never sends a bookmark, in a cluster that compacts.

use std::time::Duration;

use super::{
    api_server::Habits,
    cluster::Set,
    faults::Fault,
    nsmux::Setup,
    script::{A, B, FIRST, LABELLED, SECOND, Script, setup},
    world::Step,
};
use crate::merge::{Gone, Order};

/// The first client watches, and b stays quiet.
async fn events(order: Order) -> Script {
    let habits = Habits {
        watch_cache: false,
        compacts: true,
        busy: true,
        latency: 0,
    };
    let world = Script::followed(
        Setup {
            habits,
            order,
            ..setup()
        },
        &[B],
    )
    .await;
    world.flow();
    world
}

#[tokio::test(start_paused = true)]
async fn a_watch_outlasts_renewals_and_compaction() {
    let mut world = events(Order::Arrival).await;
    for _ in 0..60 {
        world.put(&[A]).await;
        assert_eq!(world.events(FIRST), format!("a{}", world.revision()));
        world.pass(60).await;
        assert!(world.nsmux.cache.report().troubles.is_empty());
    }
    assert_eq!(world.expired(), []);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn strict_order_releases_an_event_within_two_seconds() {
    let mut world = events(Order::Strict).await;
    for pause in [0, 1, 7, 100] {
        world.put(&[A]).await;
        let written = world.revision();
        world.pass(2).await;
        assert_eq!(world.events(FIRST), format!("a{written}"));
        world.pass(pause).await;
    }
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_quiet_namespace_leaves_within_two_seconds() {
    let mut world = events(Order::Arrival).await;
    world.put(&[A]).await;
    world.follow(SECOND).await;
    world
        .play(&[Step::Tick, Step::SetMembers(Set::of(&[A]))])
        .await;
    world.pass(2).await;
    assert_eq!(world.events(SECOND), "-b2");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn history_that_is_really_lost_still_gives_a_410() {
    let mut world = events(Order::Arrival).await;
    world.step(Step::Fault(Fault::Outage(true))).await;
    world.put(&[B]).await;
    world
        .play(&[
            Step::Tick,
            Step::Fault(Fault::Compact(0)),
            Step::Fault(Fault::Outage(false)),
        ])
        .await;
    world.pass(5).await;
    assert_eq!(
        (world.events(FIRST), world.expired()),
        ("".into(), vec![Gone::Upstream])
    );
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_list_is_no_proof_while_an_object_that_a_client_has_listed_is_unseen() {
    let mut world = events(Order::Arrival).await;
    world
        .play(&[
            Step::Fault(Fault::Stall(A, true)),
            Step::Put(A.object(0), true),
        ])
        .await;
    world.follow(SECOND).await;
    world.step(Step::Delete(A.object(0))).await;
    world.pass(400).await;
    world.drain(SECOND);
    assert_eq!(world.expired(), [Gone::Upstream]);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn an_event_that_a_list_stood_in_for_never_comes_out_of_order() {
    let mut world = events(Order::Strict).await;
    world
        .play(&[
            Step::Fault(Fault::Stall(B, true)),
            Step::Put(B.object(1), true),
            Step::Delete(B.object(1)),
        ])
        .await;
    world.put(&[A]).await;
    world.pass(2).await;
    assert_eq!(world.events(FIRST), "a13");
    world.flow();
    world.step(Step::Pass(Duration::from_millis(1))).await;
    assert_eq!(
        (world.events(FIRST), world.expired()),
        ("".into(), vec![Gone::BadEvent])
    );
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_comes_and_goes_while_a_quiet_watch_is_renewed_is_not_dropped() {
    let mut world = events(Order::Arrival).await;
    world
        .play(&[
            Step::Fault(Fault::Stall(B, true)),
            Step::Put(B.object(1), true),
            Step::Delete(B.object(1)),
        ])
        .await;
    while !world
        .server
        .state()
        .proofs
        .hidden
        .iter()
        .any(|(_, it)| it.was_skipped)
    {
        world.pass(1).await;
    }
    world.flow();
    world.pass(1).await;
    // They come, or a 410 does if a bookmark has passed them.
    assert!(world.events(FIRST) == "b11 -b12" || world.expired() == [Gone::BadEvent]);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_skipped_an_object_is_not_shared_with_a_query_that_listed_it() {
    let mut world = events(Order::Strict).await;
    world.clients[SECOND].query = LABELLED;
    let stall = Step::Fault(Fault::Stall(A, true));
    world.play(&[stall, Step::Put(A.object(0), true)]).await;
    world.list(SECOND).await;
    world.step(Step::Delete(A.object(0))).await;
    world.step(Step::Fault(Fault::Compact(0))).await;
    world.put(&[B]).await;
    world.pass(2).await;
    world.step(Step::Fault(Fault::Cut(A, None))).await;
    world.pass(5).await;
    assert_eq!(
        (world.events(FIRST), world.expired()),
        ("b13".into(), vec![])
    );
    world.resume(SECOND).await;
    assert_eq!(world.expired(), [Gone::TooOld]);
    world.assert_promises_kept().await;
}

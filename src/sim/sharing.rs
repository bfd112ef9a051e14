//! Schedules in which one feed serves several queries.

use std::time::Duration;

use super::{
    client::Ask,
    cluster::Set,
    faults::Fault,
    one_namespace::Opening,
    record::{End, Item, Query},
    script::{A, ALL, B, FIRST, LABELLED, SECOND, Script, setup},
    world::Step,
};
use crate::merge::Gone;

fn feeds(world: &Script) -> Vec<String> {
    let feeds = world.nsmux.cache.report().feeds.into_iter();
    feeds
        .map(|feed| feed.label_selector + &feed.field_selector)
        .collect()
}

/// The revisions of the events that the latest watch of one namespace got, and how it ended.
fn in_namespace(world: &Script) -> (Vec<u64>, Option<End>) {
    let read = world.in_namespace.last().expect("a read").0.lock();
    assert!(read.is_watched);
    let changes = read
        .items
        .iter()
        .filter(|item| matches!(item, Item::Change(_)));
    (changes.map(|item| item.rv()).collect(), read.end)
}

#[tokio::test(start_paused = true)]
async fn an_object_enters_and_leaves_a_selector_with_an_event() {
    let mut world = Script::followed(setup(), &[]).await;
    world.flow();
    world.clients[SECOND].query = LABELLED;
    world.follow(SECOND).await;
    let puts = [false, true, true, false, false].map(|labelled| Step::Put(A.object(0), labelled));
    world.play(&puts).await;
    assert_eq!(world.drain(SECOND), "a12 a13 -a14");
    assert_eq!(feeds(&world), [""]);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn the_fourth_selector_opens_the_wide_feed_which_lives_while_any_is_watched() {
    let mut world = Script::new(setup(), &[A]).await;
    let mut last = FIRST;
    for spelling in 1..=6 {
        last = world.add_client(Query { spelling, ..ALL }, true);
        world.follow(last).await;
        assert_eq!(feeds(&world).len(), usize::from(spelling).min(4));
        assert_eq!(feeds(&world).contains(&String::new()), spelling >= 4);
    }
    (0..last).for_each(|client| world.hang_up(client, End::Cut));
    world.pass(400).await;
    assert_eq!(feeds(&world), [""]);
    assert_eq!(world.expired(), []);
    world.hang_up(last, End::Cut);
    world.pass(125).await;
    assert_eq!(feeds(&world), [""; 0]);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_list_from_before_the_wide_feed_is_still_followed_by_its_watch() {
    let mut world = Script::new(setup(), &[]).await;
    world.flow();
    world.clients[SECOND].query = LABELLED;
    world.list(SECOND).await;
    world.put(&[A]).await;
    world.follow(FIRST).await;
    world.resume(SECOND).await;
    assert_eq!(world.events(SECOND), "a11");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn an_event_of_a_shared_feed_is_not_taken_to_another() {
    let mut world = Script::followed(setup(), &[]).await;
    world.clients[SECOND].query = LABELLED;
    world.follow(SECOND).await;
    world.put(&[A, B]).await;
    world.arrive(&[B]).await;
    assert_eq!(world.drain(SECOND), "b12");
    world
        .play(&[Step::HangUp(SECOND), Step::Pass(Duration::from_secs(125))])
        .await;
    world.resume(SECOND).await;
    assert_eq!(world.expired(), [Gone::TooOld]);
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_one_namespace_goes_on_upstream_below_what_overtook_it() {
    for end in [
        Step::SetMembers(Set::of(&[B])),
        Step::Fault(Fault::Cut(B, Some(410))),
    ] {
        let mut world = Script::followed(setup(), &[A]).await;
        world.step(Step::InNamespace(FIRST, A, Opening::List)).await;
        world.pass(1).await;
        world.put(&[A, A, B]).await;
        world.arrive(&[A, B]).await;
        world.step(end).await;
        world.pass(1).await;
        assert_eq!(in_namespace(&world), (vec![11], None));
        world.flow();
        world.step(Step::Pass(Duration::from_millis(100))).await;
        assert_eq!(in_namespace(&world), (vec![11, 12], None));
        world.ask(FIRST, Ask::List).await;
        world.assert_promises_kept().await;
    }
}

//! Schedules in which a resourceVersion could be an event's or a list's.

use super::{
    client::Ask,
    one_namespace::Opening,
    record::{End, Item},
    script::{A, B, FIRST, LABELLED, SECOND, Script, setup},
    world::Step,
};
use crate::{merge::Gone, object::Rv};

/// b/x is deleted at 11 and made again at 12, and only a13 has reached nsmux.
async fn reborn() -> Script {
    let mut world = Script::followed(setup(), &[B]).await;
    world.step(Step::Delete(B.object(0))).await;
    world.put(&[B, A]).await;
    world.arrive(&[A]).await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_watch_from_the_version_of_a_get_brings_what_overtook_it() {
    let mut world = Script::overtaken().await;
    world.step(Step::Borrow(SECOND, 11)).await;
    world.resume(SECOND).await;
    assert_eq!(world.events(SECOND), "b12");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn neither_a_list_nor_a_resume_is_followed_by_the_deletion_of_a_live_object() {
    let mut world = reborn().await;
    assert_eq!(world.drain(FIRST), "a13");
    assert_eq!(world.list(SECOND).await, Some(13));
    for client in [FIRST, SECOND] {
        world.resume(client).await;
    }
    for expected in ["", "b12"] {
        world.arrive(&[B]).await;
        assert_eq!([FIRST, SECOND].map(|it| world.events(it)), [expected; 2]);
    }
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_held_for_proof_shows_in_the_status_and_ends_in_time() {
    let mut world = reborn().await;
    world.follow(SECOND).await;
    world.arrive(&[B]).await;
    assert_eq!(world.events(SECOND), "");
    let troubles = world.nsmux.cache.report().troubles;
    assert!(
        troubles
            .iter()
            .map(|it| (&*it.namespace, &*it.state))
            .eq([("b", "holding")])
    );
    world.pass(60).await;
    assert_eq!(
        (world.events(SECOND), world.expired()),
        ("".into(), vec![Gone::HeldTooLong])
    );
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_change_that_a_selector_does_not_see_hides_none_that_it_does() {
    let mut world = Script::followed(setup(), &[B]).await;
    world.clients[SECOND].query = LABELLED;
    world.follow(SECOND).await;
    world.play(&[Step::Put(B.object(0), false); 2]).await;
    world.put(&[A]).await;
    world.arrive(&[A]).await;
    assert_eq!(world.events(SECOND), "a13");
    world.resume(SECOND).await;
    world.arrive(&[B, B]).await;
    assert_eq!(world.events(SECOND), "-b11");
    world.assert_promises_kept().await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_one_namespace_from_an_incomplete_list_gets_only_last_states() {
    let mut world = reborn().await;
    world.ask(SECOND, Ask::NotOlderThan(0)).await;
    world.arrive(&[B, B]).await;
    let start = world
        .nsmux
        .target()
        .safe_start(B.namespace().clone(), Rv(13))
        .await;
    let start = start.unwrap().unwrap();
    assert_eq!((start.from, start.may_hold), (Rv(10), Rv(13)));
    world
        .step(Step::InNamespace(SECOND, B, Opening::Within(10, 13)))
        .await;
    world.pass(1).await;
    let read = world.in_namespace.pop().unwrap().0.lock().clone();
    let changes = read
        .items
        .iter()
        .filter(|item| matches!(item, Item::Change(_)));
    assert_eq!(
        (Vec::from_iter(changes.map(|item| item.rv())), read.end),
        (vec![12], None::<End>)
    );
}

//! Late events, resumed watches and bookmarks.

use std::collections::HashSet;

use futures::future::join_all;

use super::scene::*;
use crate::support::hop::Rule;
use crate::support::*;

/// Has `watch` receive a's event while b's, which is older, is kept back. Returns the
/// resourceVersion that a client would resume from.
async fn overtake(scene: &Scene, watch: &mut Watch) -> (Rule, u64) {
    let stall = scene.stall(&scene.b);
    scene.create(&scene.b, "late").await;
    let early = scene.create(&scene.a, "early").await;
    expect(watch, &["ADDED early"]).await;
    (stall, early)
}

#[tokio::test]
async fn a_client_that_resumes_from_a_later_event_still_gets_the_stalled_one() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let (stall, from) = overtake(&scene, &mut watch).await;
    drop(watch);

    let mut with_bookmarks = scene.resume(from).await;
    let mut without = scene.watch(&format!("resourceVersion={from}")).await;
    drop(stall);
    expect(&mut with_bookmarks, &["ADDED late"]).await;
    expect(&mut without, &["ADDED late"]).await;
    scene.assert_live(&mut without).await;
    assert_eq!(scene.metric("nsmux_late_events_total").await, 1);
}

#[tokio::test]
async fn a_late_event_that_came_while_the_client_was_away_is_replayed() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let (stall, from) = overtake(&scene, &mut watch).await;
    drop((watch, stall));
    scene.until_metric("nsmux_late_events_total", 1).await;

    expect(&mut scene.resume(from).await, &["ADDED late"]).await;
    // From now on that resourceVersion may be a list's too, and that must change nothing.
    scene.list("").await;
    expect(&mut scene.resume(from).await, &["ADDED late"]).await;
}

#[tokio::test]
async fn a_watch_from_a_get_brings_what_overtook_that_version() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    drop(overtake(&scene, &mut watch).await);
    expect(&mut watch, &["ADDED late"]).await;

    let late = scene
        .client
        .get(&CONFIGMAPS.object(&scene.b, "late"))
        .await
        .ok();
    expect(&mut scene.resume(rv(&late)).await, &["ADDED early"]).await;
}

#[tokio::test]
async fn an_object_that_was_made_again_is_not_deleted_for_a_client_that_holds_it() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.b, "x").await;
    let mut first = scene.follow().await;
    let stall = scene.stall(&scene.b);
    scene
        .cluster
        .admin()
        .delete(CONFIGMAPS, &scene.b, "x")
        .await;
    scene.create(&scene.b, "x").await;
    let from = scene.create(&scene.a, "y").await;
    expect(&mut first, &["ADDED y"]).await;

    let exact = format!("resourceVersion={from}&resourceVersionMatch=Exact");
    assert_eq!(names(&scene.list(&exact).await), ["y", "x"]);
    let mut second = scene.resume(from).await;
    drop(stall);
    expect(&mut first, &["DELETED x", "ADDED x"]).await;
    expect(&mut second, &["ADDED x"]).await;
    scene.assert_live(&mut second).await;
}

#[tokio::test]
async fn a_watch_after_a_list_from_memory_brings_what_the_list_lacked() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let (stall, _) = overtake(&scene, &mut watch).await;

    let list = scene.list("resourceVersion=0").await;
    assert_eq!(names(&list), ["early"]);
    drop(stall);
    expect(&mut scene.resume(rv(&list)).await, &["ADDED late"]).await;
}

#[tokio::test]
async fn a_list_that_is_not_older_than_an_event_holds_the_stalled_one_too() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let (_stall, from) = overtake(&scene, &mut watch).await;

    let query = format!("resourceVersion={from}&resourceVersionMatch=NotOlderThan");
    assert_eq!(names(&scene.list(&query).await), ["early", "late"]);
}

#[tokio::test]
async fn a_fresh_list_holds_a_stalled_event_and_its_stream_does_not_repeat_it() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let (stall, _) = overtake(&scene, &mut watch).await;
    scene.cluster.nudge().await;

    let list = scene.list("").await;
    assert_eq!(names(&list), ["early", "late"]);
    let mut after_list = scene.resume(rv(&list)).await;
    let mut streamed = scene.watch(STREAMING_LIST).await;
    expect(&mut streamed, &["ADDED late", "ADDED early"]).await;
    assert!(streamed.next().await.ends_initial_events());

    drop(stall);
    scene.create(&scene.b, "next").await;
    expect(&mut after_list, &["ADDED next"]).await;
    expect(&mut streamed, &["ADDED next"]).await;
}

#[tokio::test]
async fn a_client_that_is_cut_off_among_its_initial_events_gets_the_rest() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    drop(overtake(&scene, &mut watch).await);
    expect(&mut watch, &["ADDED late"]).await;

    for query in ["", "resourceVersion=0"] {
        let first = scene.watch(query).await.next_change().await;
        assert_eq!(brief(&first), "ADDED late");
        expect(&mut scene.resume(first.rv()).await, &["ADDED early"]).await;
    }
}

#[tokio::test]
async fn a_bookmark_after_a_late_event_leaves_the_client_with_the_highest_version() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let from = rv(&scene.list("").await);
    let mut unasked = scene.watch(&format!("resourceVersion={from}")).await;
    let (stall, highest) = overtake(&scene, &mut watch).await;
    drop(stall);

    expect(&mut watch, &["ADDED late"]).await;
    let bookmark = watch.next().await;
    assert!(bookmark.is_bookmark(), "{bookmark:?}");
    assert!(bookmark.rv() >= highest, "{bookmark:?} is below {highest}");
    assert_eq!(bookmark.object["kind"], "ConfigMap");
    assert_eq!(bookmark.object["apiVersion"], "v1");

    scene.create(&scene.a, "next").await;
    for expected in ["ADDED early", "ADDED late", "ADDED next"] {
        assert_eq!(brief(&unasked.next().await), expected);
    }
}

#[tokio::test]
async fn a_bookmark_does_not_fall_below_a_streaming_list_that_is_ahead_of_the_feed() {
    let scene = Scene::start(&[]).await;
    let _feed = scene.follow().await;
    let _stalls = (scene.stall(&scene.a), scene.stall(&scene.b));
    scene.create(&scene.a, "x").await;

    let query = format!("{STREAMING_LIST}&timeoutSeconds=3");
    let events = scene.watch(&query).await.rest().await;
    assert!(events.len() > 2, "no closing bookmark in {events:?}");
    assert!(events.is_sorted_by_key(Event::rv), "{events:?}");
}

#[tokio::test]
async fn watchers_see_one_order_with_no_repeats_and_rising_bookmarks() {
    const EACH: usize = 30;
    let scene = Scene::start(&[]).await;
    let mut watches = vec![scene.follow().await];
    for _ in 0..4 {
        watches.push(scene.follow().await);
    }
    let write = async |namespace: &String| {
        let mut written = Vec::new();
        for round in 0..EACH / 5 {
            let _stall = fastrand::bool().then(|| scene.stall(namespace));
            for index in 0..5 {
                written.push(scene.create(namespace, &format!("x{round}-{index}")).await);
            }
        }
        written
    };
    let stall = scene.stall(&scene.b);
    let written = join_all([&scene.a, &scene.b].map(write)).await;
    scene.until_metric("nsmux_events_total", EACH).await;
    drop(stall);

    let mut orders = HashSet::new();
    for watch in &mut watches {
        let (mut order, mut high) = (Vec::new(), 0);
        while order.len() < 2 * EACH {
            let event = watch.next().await;
            if event.is_bookmark() {
                assert!(event.rv() >= high, "{event:?} after {high}");
            } else {
                order.push(event.rv());
            }
            high = high.max(event.rv());
        }
        for of_namespace in &written {
            let seen = order.iter().filter(|rv| of_namespace.contains(rv));
            assert!(seen.eq(of_namespace), "{order:?} against {of_namespace:?}");
        }
        orders.insert(order);
    }
    assert_eq!(orders.len(), 1, "{orders:?}");
}

#[tokio::test]
async fn a_watch_from_an_earlier_list_is_accepted_after_a_later_one_began_the_feed() {
    let scene = Scene::start(&[]).await;
    let earlier = rv(&scene.list("").await);
    scene.create(&scene.b, "between").await;
    let mut later = scene.follow().await;

    expect(&mut scene.resume(earlier).await, &["ADDED between"]).await;
    scene.assert_live(&mut later).await;
}

#[tokio::test]
async fn a_watch_from_a_closing_bookmark_is_accepted_and_misses_nothing() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let (stall, from) = overtake(&scene, &mut watch).await;
    drop(watch);

    let query = format!("resourceVersion={from}&allowWatchBookmarks=true&timeoutSeconds=3");
    let closing = scene.watch(&query).await.rest().await.pop();
    let closing = closing.expect("a closing bookmark");
    assert!(closing.is_bookmark(), "{closing:?}");
    drop(stall);
    let mut watch = scene.resume(closing.rv()).await;
    expect(&mut watch, &["ADDED late"]).await;
    scene.assert_live(&mut watch).await;
    assert_eq!(scene.metric("nsmux_expired_total").await, 0);
}

#[tokio::test]
async fn many_watchers_get_the_same_bytes_of_a_burst_of_large_events_however_late_they_read() {
    const SIZES: [usize; 4] = [10, 20_000, 200_000, 900_000];
    const EVENTS: usize = 16;
    let scene = Scene::start(&[]).await;
    let direct = format!("{}?watch=1", CONFIGMAPS.within(&scene.a));
    let mut direct = scene.cluster.admin().watch(&direct).await;
    scene.create(&scene.a, "x").await;
    expect(&mut direct, &["ADDED x"]).await;
    let from = rv(&scene.list("").await);
    let watches = join_all((0..8).map(|_| scene.resume(from))).await;
    let mut expected = Vec::new();
    for bytes in SIZES.into_iter().cycle().take(EVENTS) {
        scene.fill(&scene.a, "x", bytes).await;
        expected.push(direct.next_change().await.raw);
    }
    for mut watch in watches {
        for (number, raw) in expected.iter().enumerate() {
            assert!(watch.next_change().await.raw == raw, "event {number}");
        }
    }
}

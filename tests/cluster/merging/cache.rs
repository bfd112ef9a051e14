//! What the cache saves the API server, and hides from clients.

use super::scene::*;
use crate::support::hop::{Cut, Hangup, Hop};
use crate::support::*;

#[tokio::test]
async fn watchers_of_one_query_share_one_upstream_watch_per_namespace() {
    const WATCHERS: usize = 40;
    let scene = Scene::start(&[]).await;
    let from = format!("resourceVersion={}", rv(&scene.list("").await));
    let forms = [from.as_str(), "", "resourceVersion=0", STREAMING_LIST];
    // All at once, so that they also race to start the feed.
    let opening = forms.iter().cycle().take(WATCHERS);
    let mut watches = futures::future::join_all(opening.map(|form| scene.watch(form))).await;

    for namespace in [&scene.a, &scene.b] {
        scene.create(namespace, "x").await;
        for watch in &mut watches {
            let summary = watch.next_change().await.summary();
            assert_eq!(summary, format!("ADDED {namespace}/x"));
        }
        let upstream = scene.hop.seen(&scene.watches().within(namespace));
        assert_eq!(upstream.len(), 1, "{upstream:?}");
    }
    assert_eq!(scene.metric("nsmux_feeds").await, 1);
    assert_eq!(scene.metric("nsmux_watchers").await, WATCHERS);
    assert_eq!(scene.metric("nsmux_events_total").await, 2);
    drop(watches);
    scene.until_metric("nsmux_watchers", 0).await;
}

#[tokio::test]
async fn a_list_and_its_watch_cost_one_upstream_list_per_namespace() {
    for query in ["", "resourceVersion=0"] {
        let scene = Scene::start(&[]).await;
        let mut watch = scene.resume(rv(&scene.list(query).await)).await;
        scene.assert_live(&mut watch).await;
        let lists = scene.hop.seen(&scene.lists());
        assert_eq!(lists.len(), 2, "for {query:?}: {lists:?}");
    }
}

#[tokio::test]
async fn lists_at_version_zero_come_from_memory_and_follow_changes() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.b, "old").await;
    assert_eq!(names(&scene.list("resourceVersion=0").await), ["old"]);
    scene.hop.until_open(&scene.watches(), 2).await;
    scene.hop.forget();

    let written = scene.create(&scene.a, "new").await;
    let list = eventually("the new object", async || {
        let list = scene.list("resourceVersion=0").await;
        (names(&list) == ["new", "old"]).then_some(list)
    })
    .await;
    assert!(rv(&list) >= written);
    let mut watch = scene.watch("resourceVersion=0").await;
    expect(&mut watch, &["ADDED old", "ADDED new"]).await;
    let upstream = scene.hop.seen(&scene.reads());
    assert!(upstream.is_empty(), "{upstream:?}");
}

#[tokio::test]
async fn upstream_reconnects_over_http2_are_invisible() {
    let cluster = Cluster::shared().await;
    reconnects_are_invisible(Hop::start(&cluster).await, cluster).await;
}

#[tokio::test]
async fn upstream_reconnects_over_http1_are_invisible() {
    let cluster = Cluster::shared().await;
    reconnects_are_invisible(Hop::start_http1(&cluster).await, cluster).await;
}

async fn reconnects_are_invisible(hop: Hop, cluster: Cluster) {
    let scene = Scene::through(hop, cluster, CONFIGMAPS, &[]).await;
    let mut watch = scene.follow().await;
    scene.hop.forget();
    let cuts = [
        Cut::End,
        Cut::Reset,
        Cut::InsideFrame,
        Cut::EndInsideFrame,
        Cut::Error(500),
    ];
    for cut in cuts {
        // This event is lost with the stream, so the next stream has to bring it.
        let stall = scene.stall(&scene.b);
        let name = unique("x");
        scene.create(&scene.b, &name).await;
        assert_eq!(scene.hop.cut(&scene.watches().within(&scene.b), cut), 1);
        drop(stall);
        expect(&mut watch, &[&format!("ADDED {name}")]).await;
        scene.assert_live(&mut watch).await;
    }
    for how in [Hangup::Reset, Hangup::HalfClose] {
        scene.hop.hang_up(how);
        scene.assert_live(&mut watch).await;
    }
    assert_eq!(scene.hop.count(&scene.whole_lists()), 0, "it listed again");
    scene.hop.until_open(&scene.watches(), 2).await;
}

#[tokio::test]
async fn half_a_protobuf_frame_never_reaches_a_client() {
    let scene = Scene::start(&[]).await;
    let path = format!("{}?watch=1", CONFIGMAPS.all());
    let mut watch = scene.client.accept(PROTOBUF).watch(&path).await;
    let direct = scene.cluster.admin().accept(PROTOBUF);
    let path = format!("{}?watch=1", CONFIGMAPS.within(&scene.b));
    let mut direct = direct.watch(&path).await;

    let of_b = scene.watches().within(&scene.b);
    for cut in [Cut::InsideFrame, Cut::EndInsideFrame, Cut::End] {
        assert_eq!(scene.hop.cut(&of_b, cut), 1);
        scene.create(&scene.b, &unique("x")).await;
        let expected = direct.frame_within(PATIENCE).await.expect("an event");
        assert_eq!(watch.frame_within(PATIENCE).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_reconnect_after_a_deletion_does_not_repeat_it() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.a, "x").await;
    let mut watch = scene.follow().await;
    let admin = scene.cluster.admin();
    admin.delete(CONFIGMAPS, &scene.a, "x").await;
    expect(&mut watch, &["DELETED x"]).await;
    scene.hop.cut(&scene.watches(), Cut::End);
    scene.assert_live(&mut watch).await;
}

#[tokio::test]
async fn a_feed_is_dropped_once_nobody_uses_it() {
    let scene = Scene::start(&["--idle-timeout=1s"]).await;
    scene.create(&scene.a, "x").await;
    let mut kept = scene.follow().await;
    // The other feed's end shows that the timeout has passed for the quiet, watched one too.
    drop(scene.watch("own=feed").await);
    scene.hop.until_seen(&scene.watches(), 4).await;
    scene.until_metric("nsmux_feeds", 1).await;
    scene.assert_live(&mut kept).await;

    let last = scene.create(&scene.a, "last").await;
    expect(&mut kept, &["ADDED last"]).await;
    drop(kept);
    scene.hop.until_open(&scene.watches(), 0).await;
    for gauge in ["nsmux_feeds", "nsmux_cache_objects", "nsmux_cache_bytes"] {
        scene.until_metric(gauge, 0).await;
    }
    expect_expired(&mut scene.resume(last).await).await;
    scene.assert_live(&mut scene.follow().await).await;
}

#[tokio::test]
async fn a_short_idle_timeout_does_not_cost_a_list_its_watch() {
    let scene = Scene::start(&["--idle-timeout=100ms"]).await;
    let list = scene.list("").await;
    drop(scene.watch("labelSelector=other").await);
    scene.hop.until_seen(&scene.watches(), 2).await;
    scene.until_metric("nsmux_feeds", 0).await;

    let mut watch = scene.resume(rv(&list)).await;
    scene.assert_live(&mut watch).await;
}

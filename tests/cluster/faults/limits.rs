//! Each limit on merged requests: its flag, its refusal and its metric.

use std::sync::Arc;

use serde_json::Value;

use crate::merging::scene::*;
use crate::support::hop::Fault;
use crate::support::*;

pub const KIB: usize = 1024;

pub async fn hits(scene: &Scene, limit: &str) -> usize {
    let labels = [("limit", limit)];
    scene.nsmux.metric("nsmux_limits_hit_total", &labels).await as usize
}

#[track_caller]
pub fn assert_refused(reply: &Reply, flag: &str) {
    assert_eq!(reply.status, 429, "{reply:?}");
    assert_eq!(reply.reason(), "TooManyRequests");
    assert!(reply.message().contains(flag), "{reply:?}");
    assert!(reply.header("retry-after").is_some(), "{reply:?}");
}

#[tokio::test]
async fn a_watcher_over_the_limit_is_refused_until_another_leaves() {
    let scene = Scene::start(&["--max-watchers=2"]).await;
    let (mut first, second) = (scene.follow().await, scene.follow().await);
    let refusal = scene.try_watch("").await.expect_err("a refusal");
    assert_refused(&refusal, "--max-watchers");
    assert_eq!(hits(&scene, "watchers").await, 1);
    scene.try_watch("").await.expect_err("a refusal");
    assert_eq!(
        scene.until_trouble("refusing").await["remedy"],
        "raise --max-watchers"
    );
    assert_eq!(scene.nsmux.logs().matches("is refused").count(), 1);
    scene.assert_live(&mut first).await;

    drop(second);
    scene.until_metric("nsmux_watchers", 1).await;
    scene.assert_live(&mut scene.follow().await).await;
}

#[tokio::test]
async fn a_feed_over_the_limit_is_refused_and_its_lists_still_work() {
    let scene = Scene::start(&["--max-feeds=1", "--idle-timeout=1s"]).await;
    scene.create(&scene.a, "x").await;
    let mut first = scene.follow().await;
    let refusal = scene.try_watch("own=feed").await;
    assert_refused(&refusal.expect_err("a refusal"), "--max-feeds");
    assert_eq!(hits(&scene, "feeds").await, 1);
    let list = scene.list("own=feed&resourceVersion=0").await;
    assert_eq!(names(&list), ["x"]);
    assert_eq!(scene.hop.open(&scene.watches()), 2);
    scene.assert_live(&mut first).await;

    drop(first);
    scene.until_metric("nsmux_feeds", 0).await;
    expect(&mut scene.watch("own=feed").await, &["ADDED x"]).await;
}

#[tokio::test]
async fn feeds_that_nobody_watches_make_room_and_the_longest_unused_goes_first() {
    for limit in ["--max-feeds=3", "--max-upstream-watches=6"] {
        // No feed can serve another's selector on this field.
        let scene = Scene::on(Cluster::shared().await, SECRETS, &[limit]).await;
        let mut watched = scene.watch("fieldSelector=type!=watched").await;
        for name in ["old", "new", "uncached", "old"] {
            scene
                .list(&format!("fieldSelector=type!={name}&resourceVersion=0"))
                .await;
        }
        let mut next = scene.watch("fieldSelector=type!=next").await;

        let status = scene.nsmux.admin().get("/status").await.ok();
        let feeds = status["feeds"].as_array().expect("feeds").iter();
        let kept: Vec<_> = feeds.map(|feed| &feed["fieldSelector"]).collect();
        assert_eq!(kept, ["type!=next", "type!=old", "type!=watched"]);
        scene.hop.until_open(&scene.watches(), 6).await;
        scene.create(&scene.b, "x").await;
        expect(&mut watched, &["ADDED x"]).await;
        expect(&mut next, &["ADDED x"]).await;
    }
}

#[tokio::test]
async fn upstream_watches_over_the_limit_are_refused_before_any_is_opened() {
    let scene = Scene::start(&["--max-upstream-watches=3"]).await;
    let mut first = scene.watch("fieldSelector=metadata.name!=x").await;
    let refusal = scene.try_watch("fieldSelector=metadata.name!=y").await;
    assert_refused(&refusal.expect_err("a refusal"), "--max-upstream-watches");
    assert_eq!(hits(&scene, "upstream_watches").await, 1);
    assert_eq!(scene.hop.count(&scene.watches()), 2);
    assert_eq!(scene.metric("nsmux_upstream_watches").await, 2);
    scene.assert_live(&mut first).await;

    let admin = format!("http://{}", scene.nsmux.admin_address());
    let status = Nsmux::command()
        .args(["status", "--admin-url", &admin])
        .output();
    let status = String::from_utf8(status.unwrap().stdout).unwrap();
    let row = ["--max-upstream-watches", "2", "3"];
    assert!(
        status.lines().any(|line| line.split_whitespace().eq(row)),
        "{status}"
    );
}

#[tokio::test]
async fn upstream_watches_follow_the_set_and_a_feed_that_no_longer_fits_ends() {
    let cluster = Cluster::shared().await;
    let (account, [a, b, c]) = cluster.tenant(["a", "b", "c"], &[CONFIGMAPS]).await;
    let file = scratch().join("namespaces");
    let set = |names: &[&str]| {
        let next = file.with_extension("next");
        std::fs::write(&next, names.join(",")).unwrap();
        std::fs::rename(next, &file).unwrap();
    };
    set(&[&a]);
    let nsmux = Nsmux::builder(account.kubeconfig());
    let nsmux = nsmux.args(["--max-upstream-watches=2", "--namespaces-file"]);
    let nsmux = nsmux.args([&file]).start().await;
    let path = format!("{}?watch=1", CONFIGMAPS.all());
    let mut watch = nsmux.client().watch(&path).await;
    let until_open = async |count: f64| {
        until("the upstream watches", async || {
            cluster.nudge().await;
            nsmux.metric("nsmux_upstream_watches", &[]).await == count
        })
        .await
    };
    set(&[&a, &b]);
    cluster.admin().create(CONFIGMAPS, &b, named("x")).await;
    expect(&mut watch, &["ADDED x"]).await;
    until_open(2.0).await;
    set(&[&a]);
    until_open(1.0).await;
    expect(&mut watch, &["DELETED x"]).await;

    set(&[&a, &b, &c]);
    until_open(0.0).await;
    expect_expired(&mut watch).await;
    nsmux.logged("--max-upstream-watches").await;
}

#[tokio::test]
async fn strict_order_does_without_second_watches_at_the_limit() {
    let scene = Scene::start(&["--max-upstream-watches=2", "--order=strict"]).await;
    let mut watch = scene.follow().await;
    scene.assert_live(&mut watch).await;
    assert_eq!(scene.hop.count(&scene.watches()), 2);
}

#[tokio::test]
async fn an_object_that_is_larger_than_the_cache_is_refused_and_told() {
    let scene = Scene::start(&["--max-cache-bytes=100KiB"]).await;
    scene.create(&scene.b, "y").await;
    scene.create(&scene.a, "x").await;
    scene.fill(&scene.a, "x", 120 * KIB).await;
    for query in ["", "resourceVersion=0", "limit=2", "watch=1"] {
        assert_refused(&scene.get(query).await, "--max-cache-bytes");
    }
    assert!(hits(&scene, "cache_bytes").await >= 4);
    scene.until_trouble("refusing").await;
    scene.until_metric("nsmux_cache_bytes", 0).await;
    let narrower = scene.list("fieldSelector=metadata.name=y").await;
    assert_eq!(names(&narrower), ["y"]);
}

#[tokio::test]
async fn an_event_that_is_larger_than_the_cache_ends_its_feed_with_a_410_and_spares_the_others() {
    let scene = Scene::start(&["--max-cache-bytes=100KiB"]).await;
    scene.create(&scene.a, "big").await;
    let mut other = scene.watch("fieldSelector=metadata.name!=big").await;
    let mut growing = scene.follow().await;
    scene.fill(&scene.a, "big", 120 * KIB).await;

    expect_expired(&mut growing).await;
    assert_eq!(scene.expired("cache_full").await, 1);
    scene.assert_live(&mut other).await;
}

#[tokio::test]
async fn a_journal_gives_way_before_it_fills_the_cache() {
    let scene = Scene::start(&["--max-cache-bytes=200KiB"]).await;
    scene.create(&scene.a, "x").await;
    let mut watch = scene.follow().await;
    for _ in 0..30 {
        scene.fill(&scene.a, "x", 10 * KIB).await;
        expect(&mut watch, &["MODIFIED x"]).await;
    }
    assert!(scene.metric("nsmux_cache_bytes").await <= 200 * KIB);
}

#[tokio::test]
async fn an_object_over_the_limit_fails_the_list_and_ends_the_watch() {
    let scene = Scene::start(&["--max-object-bytes=20KiB"]).await;
    scene.create(&scene.b, "big").await;
    let mut watch = scene.follow().await;
    scene.fill(&scene.b, "big", 30 * KIB).await;
    expect_expired(&mut watch).await;
    assert_eq!(hits(&scene, "object_bytes").await, 1);

    for query in ["", "resourceVersion=0"] {
        let reply = scene.get(query).await;
        assert_eq!(reply.status, 502, "{reply:?}");
        for word in ["--max-object-bytes", &scene.b] {
            assert!(reply.message().contains(word), "{reply:?}");
        }
    }
    let by_name = CONFIGMAPS.object(&scene.b, "big");
    assert_eq!(scene.client.get(&by_name).await.status, 200);
    scene.fill(&scene.b, "big", 10 * KIB).await;
    assert_eq!(names(&scene.list("").await), ["big"]);
}

#[tokio::test]
async fn the_list_of_a_server_that_ignores_limits_comes_whole() {
    let scene = Scene::start(&[]).await;
    let unlimited = |target: &str| target.replace("limit=", "ignored=");
    let _rule = scene
        .hop
        .on(scene.lists(), Fault::RewriteTarget(Arc::new(unlimited)));
    scene.create(&scene.a, "w").await;
    scene.create(&scene.a, "x").await;
    scene.create(&scene.b, "y").await;
    let list = scene.list("limit=1").await;
    assert_eq!(names(&list), ["w", "x", "y"]);
    assert_eq!(list["metadata"]["continue"], Value::Null);
}

#[tokio::test]
async fn a_watch_from_before_the_journal_gets_a_410() {
    let scene = Scene::start(&["--max-journal-bytes=30KiB"]).await;
    scene.create(&scene.a, "x").await;
    let mut watch = scene.follow().await;
    let mut versions = Vec::new();
    for _ in 0..6 {
        scene.fill(&scene.a, "x", 10 * KIB).await;
        versions.push(watch.next_change().await.rv());
    }
    assert!(scene.metric("nsmux_journal_bytes").await <= 30 * KIB);

    expect_expired(&mut scene.resume(versions[0]).await).await;
    assert_eq!(scene.expired("evicted").await, 1);
    let mut recent = scene.resume(versions[4]).await;
    assert_eq!(recent.next_change().await.rv(), versions[5]);
}

#[tokio::test]
async fn a_reader_that_stops_reading_delays_no_one_and_holds_no_memory() {
    // Well over what the sockets between the two can hold.
    const EVENTS: usize = 30;
    const SIZE: usize = 400 * KIB;
    let scene = Scene::start(&["--max-journal-bytes=1MiB"]).await;
    scene.create(&scene.a, "x").await;
    let from = rv(&scene.list("").await);
    let path = format!("{}?watch=1&resourceVersion={from}", CONFIGMAPS.all());
    let mut reading = scene.client.watch(&path).await;
    let stopped = [
        scene.client.watch(&path).await,
        scene.client.http2().watch(&path).await,
    ];

    let mut frames = Vec::new();
    for _ in 0..EVENTS {
        scene.fill(&scene.a, "x", SIZE).await;
        frames.push(reading.frame_within(PATIENCE).await.expect("an event"));
    }
    assert!(scene.metric("nsmux_journal_bytes").await <= 1024 * KIB);
    // Each stopped connection keeps the write that it is in.
    assert!(scene.metric("nsmux_cache_bytes").await <= 1024 * KIB + 8 * SIZE);

    // What they were spared was dropped, not queued: they get a whole prefix, then a 410.
    for mut watch in stopped {
        let mut expected = frames.iter();
        let last = loop {
            let frame = watch.frame_within(PATIENCE).await.expect("a frame");
            if Some(&frame) != expected.next() {
                break Event::parse(frame);
            }
            assert!(expected.len() > 0, "nsmux kept every event");
        };
        assert_eq!(last.error_code(), Some(410), "{last:?}");
        assert!(watch.rest().await.is_empty());
    }
    assert_eq!(scene.expired("fell_behind").await, 2);
    assert_eq!(hits(&scene, "journal_bytes").await, 2);
}

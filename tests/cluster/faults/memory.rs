//! What goes at --max-cache-bytes, and in which order.

use serde_json::json;

use super::limits::{KIB, hits};
use crate::merging::scene::*;
use crate::support::*;

const SIZE: usize = 900 * KIB;
/// Together, well over what the sockets between a client and nsmux can hold.
const OBJECTS: usize = 16;

async fn large_scene(limit: &str) -> Scene {
    let scene = Scene::start(&[limit]).await;
    for index in 0..OBJECTS {
        let object =
            json!({"metadata": {"name": format!("x{index}")}, "data": {"b": "x".repeat(SIZE)}});
        scene
            .cluster
            .admin()
            .create(CONFIGMAPS, &scene.a, object)
            .await;
    }
    scene
}

/// A reply of which only the head is read.
async fn begin(client: &Client, query: &str) -> reqwest::Response {
    let path = format!("{}?{query}", CONFIGMAPS.all());
    let response = client.request(Method::GET, &path).send().await.unwrap();
    assert_eq!(response.status(), 200);
    response
}

#[tokio::test]
async fn lists_share_their_objects_with_each_other_and_with_the_feed() {
    let scene = large_scene("--max-cache-bytes=24MiB").await;
    let mut unread = Vec::new();
    for round in 0..3 {
        scene.fill(&scene.a, &format!("x{round}"), SIZE).await;
        unread.push(begin(&scene.nsmux.client(), "").await);
    }
    let _feed = scene.follow().await;
    unread.push(begin(&scene.nsmux.client(), "").await);
    unread.push(begin(&scene.nsmux.client(), "resourceVersion=0").await);
    for response in unread {
        assert_eq!(items(&response.json().await.unwrap()).len(), OBJECTS);
    }
    assert_eq!(hits(&scene, "cache_bytes").await, 0);
}

#[tokio::test]
async fn a_list_of_what_the_feed_holds_needs_little_room_however_many_namespaces_it_has() {
    let cluster = Cluster::shared().await;
    let stems = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    let (account, set) = cluster.tenant(stems, &[CONFIGMAPS]).await;
    for namespace in &set {
        let object = json!({"metadata": {"name": "x"}, "data": {"b": "x".repeat(SIZE)}});
        cluster.admin().create(CONFIGMAPS, namespace, object).await;
    }
    let nsmux = Nsmux::builder(account.kubeconfig()).namespaces(&set);
    let nsmux = nsmux.args(["--max-cache-bytes=16MiB"]).start().await;
    let (client, all) = (nsmux.client(), CONFIGMAPS.all());
    let from = rv(&client.list(&all).await);
    let _feed = client
        .watch(&format!("{all}?watch=1&resourceVersion={from}"))
        .await;
    assert_eq!(items(&client.list(&all).await).len(), set.len());
}

#[tokio::test]
async fn a_stalled_reader_is_cut_off_before_anyone_is_refused() {
    let scene = large_scene("--max-cache-bytes=24MiB").await;
    // Another encoding shares nothing with the stalled list.
    let healthy = async || {
        let client = scene.nsmux.client().accept(PROTOBUF);
        let reply = client.get(&CONFIGMAPS.all()).await;
        assert_eq!(reply.status, 200, "{reply:?}");
    };
    // Each has a new connection: one that has been read from quickly has grown its buffers.
    for client in [scene.nsmux.client(), scene.nsmux.client().http2()] {
        let stalled = begin(&client, "").await;
        healthy().await;
        assert!(
            stalled.bytes().await.is_err(),
            "a short list passed for a whole one"
        );
    }

    // Its feed takes the objects over, and then drops them.
    let mut streaming = scene
        .nsmux
        .client()
        .watch(&format!("{}?watch=1&{STREAMING_LIST}", CONFIGMAPS.all()))
        .await;
    let all = CONFIGMAPS.within(&scene.a);
    let emptied = json!({"data": null});
    for index in 0..OBJECTS {
        let (admin, path) = (scene.cluster.admin(), format!("{all}/x{index}"));
        admin.send(Method::PATCH, &path, Some(&emptied)).await.ok();
        let name = format!("y{index}");
        scene.create(&scene.b, &name).await;
        scene.fill(&scene.b, &name, SIZE).await;
    }
    let all_cut_off = async || scene.nsmux.logs().matches("cutting off").count() == 3;
    until("the third reader to be cut off", all_cut_off).await;
    let events = streaming.rest().await;
    assert!(events.len() <= OBJECTS && !events.iter().any(Event::ends_initial_events));
    assert_eq!(events.last().and_then(Event::error_code), Some(410));
}

/// Three feeds that select one object each, of these sizes in KiB. Each selector is a field's, so
/// that no wider feed can stand in.
async fn three_feeds(sizes: [usize; 3]) -> (Scene, [Watch; 3]) {
    let scene = Scene::on(
        Cluster::shared().await,
        SECRETS,
        &["--max-cache-bytes=400KiB"],
    )
    .await;
    let mut watches = Vec::new();
    for (index, size) in sizes.into_iter().enumerate() {
        create_secret(&scene, index, size).await;
        let mut watch = scene.watch(&format!("fieldSelector=type=t{index}")).await;
        watch.next_change().await;
        watches.push(watch);
    }
    (scene, watches.try_into().expect("three"))
}

async fn create_secret(scene: &Scene, index: usize, kib: usize) {
    let data = json!({"a": "x".repeat(kib * KIB)});
    let secret =
        json!({"metadata": {"name": unique("x")}, "type": format!("t{index}"), "data": data});
    scene
        .cluster
        .admin()
        .create(SECRETS, &scene.a, secret)
        .await;
}

#[tokio::test]
async fn at_the_limit_the_largest_feed_gives_up_its_objects_and_no_watch_ends() {
    let (scene, mut watches) = three_feeds([4, 240, 100]).await;
    for (index, kib) in [80, 4, 4].into_iter().enumerate() {
        create_secret(&scene, index, kib).await;
        assert_eq!(watches[index].next_change().await.kind, "ADDED");
    }
    assert_eq!(keys_only(&scene).await, [false, true, false]);
}

/// For each feed, in the order of their selectors.
pub async fn keys_only(scene: &Scene) -> Vec<bool> {
    let status = scene.nsmux.admin().get("/status").await.ok();
    let feeds = status["feeds"].as_array().expect("feeds").iter();
    feeds.map(|feed| feed["keysOnly"] == true).collect()
}

#[tokio::test]
async fn at_the_limit_an_unused_feed_goes_before_a_larger_one() {
    let (scene, [mut small, mut large, unused]) = three_feeds([4, 240, 100]).await;
    drop(unused);
    scene.until_metric("nsmux_watchers", 2).await;
    create_secret(&scene, 0, 80).await;
    small.next_change().await;
    create_secret(&scene, 1, 4).await;
    large.next_change().await;
    assert_eq!(scene.metric("nsmux_feeds").await, 2);
    assert_eq!(scene.expired("cache_full").await, 0);
}

#[tokio::test]
async fn a_list_takes_the_room_of_an_unused_feed_and_leaves_the_watched_ones_whole() {
    let (scene, [_small, large, mut medium]) = three_feeds([4, 240, 100]).await;
    create_secret(&scene, 3, 100).await;
    drop(large);
    scene.until_metric("nsmux_watchers", 2).await;
    assert_eq!(items(&scene.list("fieldSelector=type=t3").await).len(), 1);
    create_secret(&scene, 2, 4).await;
    assert_eq!(medium.next_change().await.error_code(), None);
    assert_eq!(keys_only(&scene).await, [false, false]);
}

//! Fresh lists that share an upstream read, and `--reads cached`.

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::scene::*;
use crate::support::hop::Fault;
use crate::support::*;

const CACHED: &str = "--reads=cached";

#[tokio::test]
async fn fresh_lists_that_arrive_together_share_a_read_that_began_after_them() {
    const TOGETHER: usize = 20;
    let scene = Scene::start(&[]).await;
    let hold = scene.hop.on(scene.lists(), Fault::HoldReply);
    let (first, others) = tokio::join!(scene.list(""), async {
        until("the first read to fix its revision", async || {
            let lists = scene.hop.seen(&scene.lists());
            lists.iter().any(|list| list.answered().is_some())
        })
        .await;
        scene.create(&scene.b, "x").await;
        let before = scene.metric("nsmux_requests_total").await;
        let lists = join_all((0..TOGETHER).map(|_| scene.list("")));
        let release = async {
            let arrived = before + TOGETHER;
            scene.until_metric("nsmux_requests_total", arrived).await;
            sleep(A_WHILE).await;
            drop(hold);
        };
        tokio::join!(lists, release).0
    });

    assert!(names(&first).is_empty(), "{first}");
    for list in &others {
        assert_eq!(names(list), ["x"], "a list from before its request");
    }
    let lists = scene.hop.seen(&scene.lists().within(&scene.b));
    assert_eq!(lists.len(), 2, "{lists:?}");
}

#[tokio::test]
async fn a_shared_read_outlives_the_client_that_began_it() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.b, "x").await;
    let hold = scene.hop.on(scene.lists(), Fault::HoldReply);
    let impatient = async {
        tokio::select! {
            list = scene.list("") => panic!("the reply got through: {list}"),
            () = scene.until_metric("nsmux_requests_total", 2) => drop(hold),
        }
    };
    let patient = async {
        scene.hop.until_seen(&scene.lists(), 1).await;
        scene.list("").await
    };
    assert_eq!(names(&tokio::join!(impatient, patient).1), ["x"]);
}

#[tokio::test]
async fn by_default_a_list_is_exact_whatever_the_feed_holds() {
    let scene = Scene::start(&[]).await;
    let _feed = scene.follow().await;
    let _stall = scene.stall(&scene.a);
    scene.create(&scene.a, "x").await;
    assert_eq!(names(&scene.list("").await), ["x"]);
}

/// Polls until the feed is up and a poll no longer reaches the API server.
async fn warm_up(scene: &Scene, query: &str) {
    until("a poll from memory", async || {
        scene.hop.forget();
        scene.list(query).await;
        scene.hop.count(&scene.reads()) == 0
    })
    .await;
}

#[tokio::test]
async fn cached_polling_costs_the_api_server_nothing() {
    // Past that wait a poll does ask upstream, which a slow machine must not cause.
    let scene = Scene::start(&[CACHED, "--write-wait=10m"]).await;
    scene.create(&scene.a, "old").await;
    warm_up(&scene, "").await;

    scene.create(&scene.b, "theirs").await;
    let shown = async || names(&scene.list("").await) == ["old", "theirs"];
    until("a poll to show another writer's object", shown).await;
    let client = &scene.client;
    client.create(CONFIGMAPS, &scene.b, named("own")).await;
    for round in 0..10 {
        assert_eq!(
            names(&scene.list("limit=500").await),
            ["old", "own", "theirs"]
        );
        let patch = json!({"data": {"round": round.to_string()}});
        let patched = client.patch(CONFIGMAPS, &scene.b, "own", patch).await;
        assert_eq!(rv(&items(&scene.list("").await)[1]), rv(&patched));
    }
    let mut streamed = scene.watch(STREAMING_LIST).await;
    expect(&mut streamed, &["ADDED old", "ADDED theirs", "ADDED own"]).await;
    assert!(streamed.next().await.ends_initial_events());
    let upstream = scene.hop.seen(&scene.reads());
    assert!(upstream.is_empty(), "{upstream:?}");

    // A deletion's reply tells no revision, so it can cost one list.
    client.delete(CONFIGMAPS, &scene.b, "own").await;
    assert_eq!(names(&scene.list("").await), ["old", "theirs"]);
    assert!(scene.hop.count(&scene.lists().within(&scene.b)) <= 1);
}

fn coloured(colour: &str) -> Value {
    json!({"metadata": {"name": "x", "labels": {"colour": colour}}})
}

#[tokio::test]
async fn a_cached_read_shows_own_writes_whose_events_are_late() {
    const RED: &str = "labelSelector=colour=red";
    let scene = Scene::start(&[CACHED]).await;
    let (collection, x) = (
        CONFIGMAPS.within(&scene.a),
        CONFIGMAPS.object(&scene.a, "x"),
    );
    let mut filled = coloured("red");
    filled["data"] = json!({"a": "b"});
    for (method, path, body, listed) in [
        (Method::POST, &collection, Some(coloured("red")), true),
        (Method::PUT, &x, Some(filled), true),
        (Method::PATCH, &x, Some(coloured("blue")), false),
        (Method::PATCH, &x, Some(coloured("red")), true),
        (Method::DELETE, &x, None, false),
        (Method::POST, &collection, Some(coloured("red")), true),
        (Method::DELETE, &collection, None, false),
    ] {
        warm_up(&scene, RED).await;
        let case = format!("after {method} {path} {body:?}");
        let stall = scene.stall(&scene.a);
        let written = scene.client.send(method, path, body.as_ref()).await.ok();
        let expected = Vec::from_iter(listed.then(|| rv(&written)));

        let streamed = async {
            let mut watch = scene.watch(&format!("{RED}&{STREAMING_LIST}")).await;
            let mut events = watch.until(Event::ends_initial_events).await;
            events.pop();
            events.iter().map(Event::rv).collect::<Vec<_>>()
        };
        let (list, streamed, ()) = tokio::join!(scene.list(RED), streamed, async {
            sleep(A_WHILE).await;
            drop(stall);
        });
        let versions: Vec<_> = items(&list).iter().map(rv).collect();
        assert_eq!(versions, expected, "the list {case}");
        assert_eq!(streamed, expected, "the streaming list {case}");
    }
}

#[tokio::test]
async fn a_cached_read_asks_upstream_if_an_own_write_never_shows() {
    let scene = Scene::start(&[CACHED]).await;
    warm_up(&scene, "").await;
    let _stall = scene.stall(&scene.a);
    scene.client.create(CONFIGMAPS, &scene.a, named("x")).await;
    for _ in 0..2 {
        assert_eq!(names(&scene.list("").await), ["x"]);
    }
}

#[tokio::test]
async fn a_cached_read_shows_own_writes_from_before_its_feed() {
    let scene = Scene::start(&[CACHED]).await;
    // This list awaits its watch, so the feed starts from it, below the write.
    scene.list("resourceVersion=1").await;
    let _stall = scene.stall(&scene.a);
    scene.client.create(CONFIGMAPS, &scene.a, named("x")).await;
    for _ in 0..2 {
        assert_eq!(names(&scene.list("").await), ["x"]);
    }
}

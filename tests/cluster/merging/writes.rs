//! Writes made through nsmux are not overtaken.

use serde_json::json;

use super::scene::*;
use crate::support::hop::{Fault, Requests};
use crate::support::*;

/// Longer than any wait of a test, so that an event that comes was not released by the cap.
const NO_CAP: &str = "--write-wait=10m";
const EXPIRED: &str = "nsmux_write_waits_expired_total";

#[tokio::test]
async fn a_create_an_update_and_a_patch_reach_watchers_before_any_later_event() {
    let scene = Scene::start(&[NO_CAP]).await;
    let mut watch = scene.follow().await;
    let object = CONFIGMAPS.object(&scene.a, "own");
    let (collection, json) = (CONFIGMAPS.within(&scene.a), "application/json");
    for (method, path, format, expected) in [
        (Method::POST, &collection, json, "ADDED own"),
        (Method::PUT, &object, json, "MODIFIED own"),
        (Method::PATCH, &object, json, "MODIFIED own"),
        (Method::PUT, &object, PROTOBUF, "MODIFIED own"),
    ] {
        let stall = scene.stall(&scene.a);
        let body = json!({"metadata": {"name": "own"}, "data": {"by": method.as_str()}});
        let client = scene.client.accept(format);
        let reply = client.send(method, path, Some(&body)).await;
        assert!(reply.status < 300, "{reply:?}");
        assert_eq!(reply.header("content-type"), Some(format));
        let later = unique("later");
        scene.create(&scene.b, &later).await;
        expect_no_change(&mut watch).await;
        drop(stall);
        expect(&mut watch, &[expected, &format!("ADDED {later}")]).await;
    }
    assert_eq!(scene.metric(EXPIRED).await, 0);
}

#[tokio::test]
async fn a_write_whose_reply_is_still_on_its_way_is_not_overtaken() {
    let scene = Scene::start(&[NO_CAP]).await;
    let mut watch = scene.follow().await;
    let stall = scene.stall(&scene.a);
    let hold = scene.hop.on(Requests::writes(CONFIGMAPS), Fault::HoldReply);
    let write = scene.client.create(CONFIGMAPS, &scene.a, named("own"));
    tokio::join!(write, async {
        until_written(&scene).await;
        scene.create(&scene.b, "later").await;
        expect_no_change(&mut watch).await;
        drop(hold);
    });
    expect_no_change(&mut watch).await;
    drop(stall);
    expect(&mut watch, &["ADDED own", "ADDED later"]).await;
}

#[tokio::test]
async fn a_write_whose_client_hung_up_is_not_overtaken() {
    let scene = Scene::start(&[NO_CAP]).await;
    let mut watch = scene.follow().await;
    let stall = scene.stall(&scene.a);
    let hold = scene.hop.on(Requests::writes(CONFIGMAPS), Fault::HoldReply);
    tokio::select! {
        _ = scene.client.create(CONFIGMAPS, &scene.a, named("own")) => panic!("the reply got through"),
        () = until_written(&scene) => {}
    }
    scene.create(&scene.b, "later").await;
    expect_no_change(&mut watch).await;
    drop((hold, stall));
    expect(&mut watch, &["ADDED own"]).await;
}

#[tokio::test]
async fn the_wait_for_a_write_is_capped_and_each_expiry_is_counted() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let stall = scene.stall(&scene.a);
    let hold = scene.hop.on(Requests::writes(CONFIGMAPS), Fault::HoldReply);
    let write = scene.client.create(CONFIGMAPS, &scene.a, named("own"));
    tokio::join!(write, async {
        until_written(&scene).await;
        scene.create(&scene.b, "later").await;
        expect(&mut watch, &["ADDED later"]).await;
        drop(hold);
    });
    assert_eq!(scene.metric(EXPIRED).await, 1);
    drop(stall);
    expect(&mut watch, &["ADDED own"]).await;
}

#[tokio::test]
async fn writes_that_bring_no_event_hold_nothing_back() {
    let scene = Scene::start(&[NO_CAP]).await;
    let (client, admin) = (&scene.client, scene.cluster.admin());
    let red = |name: &str| json!({"metadata": {"name": name, "labels": {"colour": "red"}}});
    admin.create(CONFIGMAPS, &scene.a, red("old")).await;
    let mut watch = scene.watch("labelSelector=colour=red").await;
    expect(&mut watch, &["ADDED old"]).await;
    let _stall = scene.stall(&scene.a);

    let collection = CONFIGMAPS.within(&scene.a);
    let dry_run = format!("{collection}?dryRun=All");
    let old = CONFIGMAPS.object(&scene.a, "old");
    for (case, method, path, body, status) in [
        ("refused", Method::POST, &collection, red("old"), 409),
        ("unselected", Method::POST, &collection, named("x"), 201),
        ("dry", Method::POST, &dry_run, red("dry"), 201),
        ("unchanged", Method::PATCH, &old, red("old"), 200),
    ] {
        assert_eq!(client.send(method, path, Some(&body)).await.status, status);
        admin.create(CONFIGMAPS, &scene.b, red(case)).await;
        expect(&mut watch, &[&format!("ADDED {case}")]).await;
    }
}

async fn until_written(scene: &Scene) {
    until("the API server to take the write", async || {
        let writes = scene.hop.seen(&Requests::writes(CONFIGMAPS));
        writes.iter().any(|write| write.answered() == Some(201))
    })
    .await;
}

#[tokio::test]
async fn a_write_that_asks_for_gzip_or_cbor_holds_no_later_event_back() {
    let scene = Scene::start(&[NO_CAP]).await;
    let mut watch = scene.follow().await;
    let client = scene.client.with_header("accept-encoding", "gzip");
    let client = client.accept("application/cbor,application/json;q=0.9");
    let large = json!({"metadata": {"name": "own"}, "data": {"a": "x".repeat(200 << 10)}});
    client.create(CONFIGMAPS, &scene.a, large).await;
    scene.create(&scene.b, "later").await;
    expect(&mut watch, &["ADDED own", "ADDED later"]).await;
    let sent = &scene.hop.seen(&Requests::writes(CONFIGMAPS))[0];
    assert_eq!(sent.header("accept"), Some("application/json;q=0.9"));
}

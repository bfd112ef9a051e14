//! Servers that know more, or keep less, than the one in the tests. The hop stands in for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::scene::*;
use crate::support::hop::{Cut, Fault};
use crate::support::*;

const SHARD: &str = "shardRange(object.metadata.uid, '0x0000000000000000', '0x8000000000000000')";

#[tokio::test]
async fn a_parameter_that_nsmux_does_not_know_narrows_lists_and_watches() {
    for parameter in ["shardSelector", "laterSelector"] {
        let scene = Scene::start(&[]).await;
        let narrowed = scene.reads().that("have it", move |seen| {
            seen.parameter(parameter).as_deref() == Some(SHARD)
        });
        let by_name = |target: &str| format!("{target}&fieldSelector=metadata.name!=other");
        let shard_info =
            |list: &mut Value| list["metadata"]["shardInfo"] = json!({"selector": SHARD});
        let _rules = (
            scene
                .hop
                .on(narrowed.clone(), Fault::RewriteTarget(Arc::new(by_name))),
            scene.hop.on(
                narrowed.that("list", |seen| !seen.is_watch()),
                Fault::RewriteReply(Arc::new(shard_info)),
            ),
        );
        for (namespace, name) in [(&scene.a, "other"), (&scene.a, "x"), (&scene.b, "y")] {
            scene.create(namespace, name).await;
        }
        let _unnarrowed = scene.follow().await;

        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair(parameter, SHARD)
            .finish();
        for version in ["", "0", "0"] {
            let list = scene
                .list(&format!("{query}&resourceVersion={version}"))
                .await;
            assert_eq!(names(&list), ["x", "y"]);
            assert_eq!(list["metadata"]["shardInfo"]["selector"], SHARD);
        }
        let mut watch = scene.watch(&query).await;
        expect(&mut watch, &["ADDED x", "ADDED y"]).await;
        scene.create(&scene.b, "other").await;
        scene.assert_live(&mut watch).await;
    }
}

/// As kine answers, with several servers on one database.
#[tokio::test]
async fn an_empty_namespace_that_answers_at_a_stale_revision_hides_no_write() {
    let scene = Scene::start(&[]).await;
    let stale = rv(&scene.list("").await);
    let stale_replies = Arc::new(AtomicUsize::new(2));
    let left = stale_replies.clone();
    let go_back = move |list: &mut Value| {
        if left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| {
                left.checked_sub(1)
            })
            .is_ok()
        {
            list["metadata"]["resourceVersion"] = stale.to_string().into();
        }
    };
    let latest = scene
        .lists()
        .within(&scene.a)
        .that("are consistent", |seen| {
            seen.parameter("resourceVersion").is_none()
        });
    let _rule = scene.hop.on(latest, Fault::RewriteReply(Arc::new(go_back)));

    scene
        .client
        .create(CONFIGMAPS, &scene.b, named("own"))
        .await;
    assert_eq!(names(&scene.list("").await), ["own"]);

    // From now on, lists begin with the namespace that has objects.
    stale_replies.store(usize::MAX, Ordering::Relaxed);
    let mut watch = scene.follow().await;
    scene.create(&scene.b, "theirs").await;
    assert_eq!(names(&scene.list("").await), ["own", "theirs"]);
    expect(&mut watch, &["ADDED theirs"]).await;
}

#[tokio::test]
async fn a_version_that_goes_down_within_a_stream_ends_the_watch() {
    assert_a_lower_version_ends(Scene::follow).await;
}

#[tokio::test]
async fn a_version_that_goes_down_ends_a_watch_that_has_outlived_its_feed() {
    assert_a_lower_version_ends(async |scene: &Scene| {
        let mut wide = scene.follow().await;
        let path = format!("{}?watch=1&resourceVersion=0", CONFIGMAPS.within(&scene.b));
        let mut watch = scene.client.watch(&path).await;
        expect(&mut watch, &["ADDED doomed"]).await;
        assert_eq!(scene.hop.count(&scene.watches().within(&scene.b)), 1);
        scene
            .hop
            .cut(&scene.watches().within(&scene.a), Cut::Error(410));
        expect_expired(&mut wide).await;
        watch
    })
    .await;
}

async fn assert_a_lower_version_ends(open: impl AsyncFn(&Scene) -> Watch) {
    for (change, lower_by) in [("ADDED", 0), ("ADDED", 1), ("DELETED", 1)] {
        let scene = Scene::start(&[]).await;
        scene.create(&scene.b, "doomed").await;
        let last = AtomicUsize::new(0);
        let go_back = move |event: &mut Value| match name(&event["object"]) {
            "first" => last.store(rv(&event["object"]) as usize, Ordering::Relaxed),
            "" => {}
            _ => {
                event["object"]["metadata"]["resourceVersion"] =
                    (last.load(Ordering::Relaxed) - lower_by).to_string().into()
            }
        };
        let _rule = scene
            .hop
            .on(scene.watches(), Fault::RewriteReply(Arc::new(go_back)));
        let mut watch = open(&scene).await;
        scene.cluster.nudge().await;
        scene.create(&scene.b, "first").await;
        expect(&mut watch, &["ADDED first"]).await;
        match change {
            "ADDED" => drop(scene.create(&scene.b, "second").await),
            _ => drop(
                scene
                    .cluster
                    .admin()
                    .delete(CONFIGMAPS, &scene.b, "doomed")
                    .await,
            ),
        }
        expect_expired(&mut watch).await;
        assert_eq!(scene.expired("bad_event").await, 1);
    }
}

#[tokio::test]
async fn a_406_is_not_remembered_beyond_the_query_that_took_its_place() {
    let scene = Scene::start(&[]).await;
    let content_type = async |accept: &str, query: &str| {
        let reply = scene
            .client
            .accept(accept)
            .get(&format!("{}?{query}", CONFIGMAPS.all()))
            .await;
        (reply.status == 200).then(|| reply.header("content-type").unwrap().to_owned())
    };
    let either = format!("{PROTOBUF},application/json");
    let protobuf = scene.reads().that("ask for protobuf", |seen| {
        seen.header("accept") == Some(PROTOBUF)
    });
    let refusal = scene.hop.on(protobuf, Fault::Answer(406));
    assert_eq!(content_type(PROTOBUF, "").await, None);
    assert_eq!(content_type(&either, "").await.unwrap(), "application/json");

    drop(refusal);
    assert_eq!(content_type(PROTOBUF, "").await.unwrap(), PROTOBUF);
    assert_eq!(
        content_type(&either, "labelSelector=new").await.unwrap(),
        PROTOBUF
    );
    assert_eq!(content_type(&either, "").await.unwrap(), "application/json");
}

#[tokio::test]
async fn a_server_that_answers_json_whatever_is_asked_is_taken_at_its_word() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.b, "x").await;
    let _rule = scene.hop.on(scene.reads(), Fault::OnlyJson);
    for preferred in [PROTOBUF, "application/json;as=Table;g=meta.k8s.io;v=v1"] {
        let client = scene
            .client
            .accept(&format!("{preferred},application/json"));
        assert_eq!(names(&client.list(&CONFIGMAPS.all()).await), ["x"]);
    }
}

#[tokio::test]
async fn an_error_without_a_code_makes_the_client_list_again() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    scene.hop.cut(
        &scene.watches().within(&scene.b),
        crate::support::hop::Cut::Error(0),
    );
    expect_expired(&mut watch).await;
    scene.assert_live(&mut scene.follow().await).await;
}

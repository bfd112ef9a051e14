//! Lists and feeds that do not fit into --max-cache-bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::limits::KIB;
use super::memory::keys_only;
use crate::merging::scene::*;
use crate::support::hop::Fault;
use crate::support::*;

const SMALL_CACHE: &str = "--max-cache-bytes=400KiB";
/// Five times that.
const OBJECTS: usize = 40;
const SIZE: usize = 50 * KIB;
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// The bulk is in an annotation, so that metadata and Tables are as large as the objects.
async fn create_large(scene: &Scene, namespace: &str, name: &str) {
    let object = json!({"metadata": {"name": name, "annotations": {"a": "x".repeat(SIZE)}}});
    scene
        .cluster
        .admin()
        .create(scene.kind, namespace, object)
        .await;
}

async fn fill(scene: &Scene) {
    for index in 0..OBJECTS {
        let namespace = [&scene.a, &scene.b][index % 2];
        create_large(scene, namespace, &format!("x{index:02}")).await;
    }
}

async fn large_scene() -> Scene {
    let scene = Scene::start(&[SMALL_CACHE]).await;
    fill(&scene).await;
    scene
}

#[tokio::test]
async fn a_list_is_the_same_in_every_encoding_whether_or_not_it_fits() {
    let cluster = Cluster::shared().await;
    for kind in [CONFIGMAPS, cluster.custom_kind().await] {
        let scene = Scene::on(cluster.clone(), kind, &[SMALL_CACHE]).await;
        fill(&scene).await;
        let roomy = Nsmux::serve(&scene.account, &[&scene.a, &scene.b]).await;
        let rv = rv(&roomy.client().list(&kind.all()).await);
        let exact = format!(
            "{}?resourceVersion={rv}&resourceVersionMatch=Exact",
            kind.all()
        );
        let protobuf = format!("{PROTOBUF},application/json");
        let protobuf_metadata = METADATA.replace("application/json", PROTOBUF);
        for accept in ["application/json", &protobuf, METADATA, &protobuf_metadata] {
            let streamed = scene.client.accept(accept).get(&exact).await;
            let whole = roomy.client().accept(accept).get(&exact).await;
            assert_eq!(
                (streamed.status, streamed.header("content-length")),
                (200, None)
            );
            assert!(streamed.body == whole.body, "{kind} as {accept}");
        }
        let table = scene.client.accept(TABLE).list(&kind.all()).await;
        assert_eq!(table["rows"].as_array().map(Vec::len), Some(OBJECTS));
        let yaml = scene
            .client
            .accept("application/yaml")
            .get(&kind.all())
            .await;
        assert_eq!(
            items(&serde_saphyr::from_str(&yaml.text()).unwrap()).len(),
            OBJECTS
        );
        for output in ["-oname", "-owide"] {
            let get = ["get", &kind.to_string(), "-A", "--no-headers", output];
            let printed = run(&mut kubectl(scene.nsmux.kubeconfig(), get)).await.ok();
            assert_eq!(printed.lines().count(), OBJECTS);
        }
        scene.until_metric("nsmux_cache_bytes", 0).await;
    }
}

#[tokio::test]
async fn an_informer_syncs_and_follows_and_each_object_is_read_about_once() {
    let scene = large_scene().await;
    let read = Arc::new(AtomicUsize::new(0));
    let tally = read.clone();
    let count = move |list: &mut Value| {
        if list["kind"] == "ConfigMapList" {
            tally.fetch_add(items(list).len(), Ordering::Relaxed);
        }
    };
    // The try that finds the list too large is given up inside a reply, which the hop counts whole.
    assert_eq!(items(&scene.list("").await).len(), OBJECTS);
    let _rule = scene
        .hop
        .on(scene.lists(), Fault::RewriteReply(Arc::new(count)));

    let (mut listed, mut query) = (0, "limit=500&resourceVersion=0".to_owned());
    let from = loop {
        let page = scene.list(&query).await;
        listed += items(&page).len();
        match page["metadata"]["continue"].as_str() {
            Some(token) => query = format!("limit=500&continue={token}"),
            None => break rv(&page),
        }
    };
    assert_eq!(listed, OBJECTS);
    let mut first = scene.resume(from).await;
    let mut second = scene.watch(STREAMING_LIST).await;
    assert_eq!(
        second.until(Event::ends_initial_events).await.len(),
        OBJECTS + 1
    );
    let read = read.load(Ordering::Relaxed);
    assert!(
        read <= 2 * OBJECTS + OBJECTS / 5,
        "{read} objects for two lists"
    );

    assert_eq!(keys_only(&scene).await, [true]);
    create_large(&scene, &scene.a, "new").await;
    scene
        .cluster
        .admin()
        .delete(CONFIGMAPS, &scene.a, "x00")
        .await;
    for watch in [&mut first, &mut second] {
        expect(watch, &["ADDED new", "DELETED x00"]).await;
    }
    assert_eq!(items(&scene.list("resourceVersion=0").await).len(), OBJECTS);
}

#[tokio::test]
async fn a_reply_that_fails_midway_is_broken_off() {
    let scene = large_scene().await;
    assert_eq!(items(&scene.list("").await).len(), OBJECTS);
    let _feed = scene.follow().await;
    let _rule = scene
        .hop
        .on(scene.lists().within(&scene.b), Fault::Answer(500));
    for client in [scene.client.clone(), scene.client.http2()] {
        let response = client
            .request(Method::GET, &CONFIGMAPS.all())
            .send()
            .await
            .unwrap();
        assert_eq!(response.status(), 200);
        assert!(
            response.bytes().await.is_err(),
            "a short list passed for a whole one"
        );
    }
    let events = scene.watch(STREAMING_LIST).await.rest().await;
    assert!(!events.iter().any(Event::ends_initial_events));
    assert_eq!(events.last().and_then(Event::error_code), Some(410));
    // They did not come in the order of their versions.
    expect_expired(&mut scene.resume(events[0].rv()).await).await;
}

#[tokio::test]
async fn a_leave_ends_the_watches_of_a_feed_of_keys_with_one_410() {
    let scene = large_scene().await;
    let file = scratch().join("namespaces");
    std::fs::write(&file, format!("{},{}", scene.a, scene.b)).unwrap();
    let nsmux = Nsmux::builder(scene.account.kubeconfig()).args([SMALL_CACHE, "--namespaces-file"]);
    let nsmux = nsmux.args([&file]).start().await;
    let path = format!("{}?watch=1&{STREAMING_LIST}", CONFIGMAPS.all());
    let mut watch = nsmux.client().watch(&path).await;
    watch.until(Event::ends_initial_events).await;

    std::fs::write(file.with_extension("next"), &scene.a).unwrap();
    std::fs::rename(file.with_extension("next"), &file).unwrap();
    expect_expired(&mut watch).await;
    let mut watch = nsmux.client().watch(&path).await;
    assert_eq!(
        watch.until(Event::ends_initial_events).await.len(),
        OBJECTS / 2 + 1
    );
}

#[tokio::test]
async fn objects_that_nobody_selects_cost_no_client_its_watch_or_its_sync() {
    let scene = Scene::start(&[SMALL_CACHE]).await;
    scene
        .account
        .grant(&[&scene.a, &scene.b], &[SECRETS], READ)
        .await;
    let mut watches = Vec::new();
    for team in 0..6 {
        let selector = format!("labelSelector=team=t{team}");
        let from = rv(&scene.list(&selector).await);
        watches.push(
            scene
                .watch(&format!("{selector}&resourceVersion={from}"))
                .await,
        );
    }
    let (admin, label) = (
        scene.cluster.admin(),
        |team| json!({"metadata": {"name": "own", "labels": {"team": team}}}),
    );
    admin.create(CONFIGMAPS, &scene.a, label("t5")).await;
    // They come all at once, before any watcher has had its turn.
    let stall = scene.hop.on(scene.watches(), Fault::Stall);
    fill(&scene).await;
    drop(stall);
    until("the wide feed to drop them", async || {
        keys_only(&scene).await.contains(&true)
    })
    .await;

    let secret = json!({"metadata": {"name": "s"}, "stringData": {"a": "x".repeat(2 * SIZE)}});
    admin.create(SECRETS, &scene.a, secret).await;
    let path = format!("{}?watch=1", SECRETS.all());
    expect(&mut scene.client.watch(&path).await, &["ADDED s"]).await;

    admin.patch(CONFIGMAPS, &scene.a, "own", label("t4")).await;
    expect(&mut watches[4], &["ADDED own"]).await;
    expect(&mut watches[5], &["ADDED own"]).await;
    let left = watches[5].next_change().await;
    assert_eq!(
        (&*left.kind, &left.object["metadata"]["labels"]["team"]),
        ("DELETED", &json!("t5"))
    );
    assert_eq!(scene.metric("nsmux_expired_total").await, 0);
}

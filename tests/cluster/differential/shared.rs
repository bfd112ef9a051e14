//! Replies that are cut from a wider query's feed.

use serde_json::{Value, json};

use super::content::{self, assert_same};
use super::forms::*;
use super::scene::{Scene, Watches, exactly};
use crate::support::*;

on_both_kinds!(
    narrower_queries_look_the_same_from_a_wide_feed,
    a_selectors_feed_serves_a_longer_selector,
    one_namespace_looks_the_same_from_a_wide_feed,
);

const METADATA: Form = FORMS[6];
const PROTOBUF_METADATA: Form = FORMS[7];
const SELECTORS: [&str; 5] = [
    "",
    "labelSelector=tier=web",
    "labelSelector=tier notin (db),!absent",
    "fieldSelector=metadata.name!=x",
    "labelSelector=tier&fieldSelector=metadata.namespace!=other,metadata.name!=y",
];

/// Starts the wide feeds, and gives the forms that they serve. A custom resource has protobuf only
/// for its metadata.
async fn wide_feeds(scene: &Scene) -> Vec<Form> {
    for namespace in &scene.set {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "u", "controller": true, "blockOwnerDeletion": false});
        let metadata = json!({"ownerReferences": [owner], "finalizers": ["example.com/a"]});
        let patch = json!({"metadata": metadata});
        scene
            .cluster
            .admin()
            .patch(scene.kind, namespace, "y", patch)
            .await;
    }
    let protobuf = if scene.kind == PODS {
        PROTOBUF
    } else {
        PROTOBUF_METADATA
    };
    for form in [JSON, protobuf] {
        scene.same_list(form, "", "resourceVersion=0").await;
    }
    vec![JSON, PROTOBUF, METADATA, PROTOBUF_METADATA]
}

/// Takes an object out of `tier=web` by a write that changes more than its labels.
async fn change(scene: &Scene, namespace: &str) -> String {
    let patch = json!({"metadata": {"labels": {"tier": "db"}, "annotations": {"left": "yes"}}});
    scene
        .cluster
        .admin()
        .patch(scene.kind, namespace, "y", patch)
        .await;
    scene.change(namespace).await
}

async fn feeds(scene: &Scene) -> f64 {
    scene.nsmux.metric("nsmux_feeds", &[]).await
}

async fn narrower_queries_look_the_same_from_a_wide_feed(scene: Scene) {
    let mut pairs = Vec::new();
    for form in wide_feeds(&scene).await {
        for selectors in SELECTORS {
            let from = rv(&scene.same_list(form, selectors, "resourceVersion=0").await);
            let query = format!("{selectors}&resourceVersion={from}");
            pairs.push(scene.watches(form, &query).await);
            pairs.push(scene.list_and_watch(form, selectors).await);
        }
    }
    for namespace in &scene.set {
        let last = change(&scene, namespace).await;
        for pair in &mut pairs {
            pair.assert_same_through(&last).await;
        }
    }
    assert_eq!(feeds(&scene).await, 2.0);
}

async fn a_selectors_feed_serves_a_longer_selector(scene: Scene) {
    let mut pairs = Vec::new();
    for (form, selectors) in [
        (JSON, "labelSelector=tier in (web,db)"),
        (JSON, "labelSelector=tier=web,tier in (web,db)"),
        (
            METADATA,
            "labelSelector=tier in (web,db)&fieldSelector=metadata.name!=x",
        ),
    ] {
        pairs.push(scene.list_and_watch(form, selectors).await);
    }
    scene.assert_same_changes(&mut pairs).await;
    assert_eq!(feeds(&scene).await, 1.0);

    // Neither a wider query nor a Table follows from it.
    let _others = [
        scene.list_and_watch(JSON, "labelSelector=tier").await,
        scene
            .list_and_watch(TABLE, "labelSelector=tier in (web,db)")
            .await,
    ];
    assert_eq!(feeds(&scene).await, 3.0);
}

async fn one_namespace_looks_the_same_from_a_wide_feed(scene: Scene) {
    let (forms, admin, namespace) = (
        wide_feeds(&scene).await,
        scene.cluster.admin(),
        &scene.set[1],
    );
    let forwarded = async || {
        scene
            .nsmux
            .metric("nsmux_requests_total", &[("answer", "forwarded")])
            .await
    };
    let before = forwarded().await;
    let path = |query: String| {
        format!(
            "{}?{}",
            scene.kind.within(namespace),
            query.replace(' ', "+")
        )
    };
    let mut pairs = Vec::new();
    for form in forms {
        let object = scene.kind.object(namespace, "y") + "?resourceVersion=0";
        let ours = form.watcher(&scene.client).get(&object).await;
        let theirs = form.watcher(admin).get(&object).await;
        assert_eq!(ours.header("content-type"), theirs.header("content-type"));
        assert_eq!(
            (ours.status, &ours.body),
            (200, &theirs.body),
            "{}",
            form.name
        );

        for selectors in SELECTORS {
            let what = format!("{} with {selectors:?}", form.name);
            let cached = path(format!("{selectors}&resourceVersion=0"));
            let list: Value = content::list(&form.lister(&scene.client).get(&cached).await);
            let exact = path(format!("{selectors}&{}", exactly(rv(&list))));
            assert_same(
                &what,
                &list,
                &content::list(&form.lister(admin).get(&exact).await),
            );

            let watch = path(format!("{selectors}&watch=1&resourceVersion={}", rv(&list)));
            let ours = form.watcher(&scene.client).watch(&watch).await;
            pairs.push(Watches::new(
                what,
                ours,
                form.watcher(admin).watch(&watch).await,
            ));
        }
    }
    change(&scene, &scene.set[0]).await;
    let last = change(&scene, namespace).await;
    for pair in &mut pairs {
        pair.assert_same_through(&last).await;
    }
    assert_eq!(forwarded().await, before);
}

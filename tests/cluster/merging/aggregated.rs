//! Kinds that an aggregated server serves with less than the API server's own storage offers.
//! The hop stands in for such a server.

use std::sync::Arc;

use serde_json::Value;

use super::scene::*;
use crate::support::hop::{Fault, Requests, Rule};
use crate::support::*;

async fn scene_with_objects() -> Scene {
    let scene = Scene::start(&[]).await;
    for (namespace, name) in [(&scene.b, "z"), (&scene.a, "y"), (&scene.a, "x")] {
        scene.create(namespace, name).await;
    }
    scene
}

fn rewrite(scene: &Scene, requests: Requests, change: fn(&mut Value)) -> Rule {
    let fault = Fault::RewriteReply(Arc::new(change));
    scene.hop.on(requests, fault)
}

/// Makes the server list its latest state, whatever version is asked for.
fn ignore_versions(scene: &Scene) -> Rule {
    let fault = Fault::RewriteTarget(Arc::new(|target| {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let kept = query
            .split('&')
            .filter(|pair| !pair.starts_with("resourceVersion"));
        format!("{path}?{}", kept.collect::<Vec<_>>().join("&"))
    }));
    scene.hop.on(scene.lists(), fault)
}

/// As metrics-server answers.
fn remove_versions(list: &mut Value) {
    let remove = |object: &mut Value| {
        let metadata = object["metadata"].as_object_mut().expect("metadata");
        metadata.remove("resourceVersion");
    };
    remove(list);
    let items = list["items"].as_array_mut().expect("items");
    items.iter_mut().for_each(remove);
}

async fn pages(scene: &Scene) -> Vec<String> {
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let page = scene.list(&format!("limit=1&continue={token}")).await;
        all.extend(names(&page).into_iter().map(String::from));
        match page["metadata"]["continue"].as_str() {
            Some(next) if !next.is_empty() => token = next.into(),
            _ => return all,
        }
    }
}

#[tokio::test]
async fn a_kind_without_versions_is_joined_and_never_cached() {
    let scene = scene_with_objects().await;
    let _rules = (
        ignore_versions(&scene),
        rewrite(&scene, scene.lists(), remove_versions),
        scene.hop.on(scene.watches(), Fault::Answer(405)),
    );
    for query in ["", "resourceVersion=0"] {
        let list = scene.list(query).await;
        assert_eq!(names(&list), ["x", "y", "z"]);
        let version = list["metadata"]["resourceVersion"].as_str();
        assert_eq!(version.unwrap_or_default(), "", "an invented version");
    }
    assert_eq!(pages(&scene).await, ["x", "y", "z"]);

    scene.create(&scene.b, "zz").await;
    let list = scene.list("resourceVersion=0").await;
    assert_eq!(names(&list), ["x", "y", "z", "zz"]);
    assert_eq!(scene.metric("nsmux_feeds").await, 0);
    let refusal = scene.try_watch("").await.expect_err("a refusal");
    assert_eq!(refusal.status, 405, "{refusal:?}");
}

#[tokio::test]
async fn a_kind_that_refuses_exact_lists_is_joined() {
    for code in [400, 422] {
        let scene = scene_with_objects().await;
        let exact = scene.lists().that("are exact", |seen| {
            seen.parameter("resourceVersionMatch").is_some()
        });
        let _rule = scene.hop.on(exact, Fault::Answer(code));
        assert_eq!(names(&scene.list("").await), ["x", "y", "z"]);
        assert_eq!(pages(&scene).await, ["x", "y", "z"]);
    }
}

#[tokio::test]
async fn a_watch_after_a_joined_list_loses_nothing() {
    let scene = scene_with_objects().await;
    let _rule = ignore_versions(&scene);
    // a changes after it was listed and before b is, so their lists are of different revisions.
    let of_b = scene.lists().within(&scene.b);
    let hold = scene.hop.on(of_b.clone(), Fault::HoldRequest);
    let (list, ()) = tokio::join!(scene.list(""), async {
        scene.hop.until_seen(&of_b, 1).await;
        scene.create(&scene.a, "between").await;
        drop(hold);
    });
    assert!(names(&list).ends_with(&["x", "y", "z"]), "{list}");

    let mut watch = scene.resume(rv(&list)).await;
    scene.create(&scene.a, "last").await;
    let events = watch.until(|event| brief(event) == "ADDED last").await;
    let watched = events.iter().any(|event| brief(event) == "ADDED between");
    assert!(watched || names(&list).contains(&"between"), "{events:?}");
}

#[tokio::test]
async fn lists_stay_fresh_for_an_account_that_may_not_watch() {
    let scene = scene_with_objects().await;
    for namespace in [&scene.a, &scene.b] {
        scene.account.revoke(namespace).await;
        let grant = [namespace];
        scene.account.grant(&grant, &[CONFIGMAPS], &["list"]).await;
    }
    let list = scene.list("resourceVersion=0").await;
    assert_eq!(names(&list), ["x", "y", "z"]);
    scene.create(&scene.b, "zz").await;
    let list = scene.list("resourceVersion=0").await;
    assert_eq!(names(&list), ["x", "y", "z", "zz"]);

    let from = format!("resourceVersion={}", rv(&list));
    let refusal = scene.try_watch(&from).await.expect_err("a refusal");
    assert_eq!(refusal.status, 403, "{refusal:?}");
    assert!(refusal.message().contains("watch"), "{refusal:?}");
}

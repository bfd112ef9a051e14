//! What sharing a feed spares the API server, and when a request still goes there.

use futures::future::join_all;
use serde_json::json;

use super::scene::{STREAMING_LIST, Scene};
use crate::support::hop::{Cut, Requests};
use crate::support::*;

async fn informer(scene: &Scene, selector: &str) -> Watch {
    let list = scene.list(&format!("{selector}&resourceVersion=0")).await;
    scene
        .watch(&format!("{selector}&resourceVersion={}", rv(&list)))
        .await
}

fn without_selectors(scene: &Scene) -> Requests {
    Requests::reads(scene.kind).that("select nothing", |seen| !seen.target.contains("Selector="))
}

/// Each watch is of the label `n` with its index, and must get the one object that has it.
async fn assert_each_gets_its_own(scene: &Scene, watches: &mut [Watch]) {
    for n in 0..watches.len() {
        let object = json!({"metadata": {"name": format!("n{n}"), "labels": {"n": n.to_string()}}});
        scene
            .cluster
            .admin()
            .create(scene.kind, &scene.a, object)
            .await;
    }
    for (n, watch) in watches.iter_mut().enumerate() {
        assert_eq!(
            watch.next_change().await.summary(),
            format!("ADDED {}/n{n}", scene.a)
        );
    }
}

#[tokio::test]
async fn many_selectors_cost_a_few_upstream_watches() {
    for streaming in [false, true] {
        let scene = &Scene::start(&[]).await;
        let start = async |n| match streaming {
            true => {
                scene
                    .watch(&format!("labelSelector=n%3D{n}&{STREAMING_LIST}"))
                    .await
            }
            false => informer(scene, &format!("labelSelector=n%3D{n}")).await,
        };
        let mut watches = join_all((0..60).map(start)).await;
        assert_each_gets_its_own(scene, &mut watches).await;
        assert!(scene.nsmux.metric("nsmux_feeds", &[]).await <= 4.0);
        let lists = scene
            .hop
            .count(&Requests::lists(scene.kind).within(&scene.b));
        assert!(lists < 30, "{lists} lists for 60 informers");
    }
}

#[tokio::test]
async fn a_few_narrow_watches_and_any_number_of_plain_lists_stay_narrow() {
    let scene = Scene::on(Cluster::shared().await, SECRETS, &[]).await;
    for n in 10..20 {
        scene.list(&format!("labelSelector=n%3D{n}")).await;
    }
    let mut watches = Vec::new();
    for n in 0..3 {
        watches.push(informer(&scene, &format!("labelSelector=n%3D{n}")).await);
    }
    assert_each_gets_its_own(&scene, &mut watches).await;
    assert_eq!(scene.hop.count(&without_selectors(&scene)), 0);
}

#[tokio::test]
async fn narrow_feeds_go_on_if_the_wide_one_is_forbidden() {
    let scene = Scene::start(&[]).await;
    let names = Vec::from_iter((0..6).map(|n| format!("n{n}")));
    let rule =
        json!({"apiGroups": [""], "resources": ["secrets"], "verbs": READ, "resourceNames": names});
    for namespace in [&scene.a, &scene.b] {
        let role = json!({"metadata": {"name": "by-name"}, "rules": [rule]});
        let binding = json!({
            "metadata": {"name": "by-name"},
            "roleRef": {"kind": "Role", "name": "by-name"},
            "subjects": [{"kind": "User", "name": scene.account.user()}],
        });
        scene.cluster.admin().create(ROLES, namespace, role).await;
        scene
            .cluster
            .admin()
            .create(ROLE_BINDINGS, namespace, binding)
            .await;
        let (direct, path) = (scene.account.client(), SECRETS.object(namespace, "n0"));
        until("the Role", async || direct.get(&path).await.status == 404).await;
    }
    let scene = Scene {
        kind: SECRETS,
        ..scene
    };
    let mut watches = Vec::new();
    for name in &names {
        watches.push(informer(&scene, &format!("fieldSelector=metadata.name%3D{name}")).await);
    }
    assert_each_gets_its_own(&scene, &mut watches).await;
    assert_eq!(
        scene.hop.count(&without_selectors(&scene).within(&scene.a)),
        1
    );
}

#[tokio::test]
async fn narrow_feeds_go_on_if_the_wide_one_is_too_large() {
    let scene = Scene::start(&["--max-cache-bytes=2MiB"]).await;
    scene.create(&scene.b, "large").await;
    scene.fill(&scene.b, "large", 600_000).await;
    let mut watches = Vec::new();
    for n in 0..6 {
        watches.push(informer(&scene, &format!("labelSelector=n%3D{n}")).await);
    }
    assert_each_gets_its_own(&scene, &mut watches).await;
    assert_eq!(scene.nsmux.metric("nsmux_feeds", &[]).await, 6.0);
    scene
        .nsmux
        .logged("each selector keeps upstream watches of its own")
        .await;
}

#[tokio::test]
async fn a_field_that_needs_a_schema_keeps_a_feed_of_its_own() {
    let scene = Scene::on(Cluster::shared().await, SECRETS, &[]).await;
    let _wide = scene.follow().await;
    let mut typed = informer(&scene, "fieldSelector=type%3Dexample.com/x").await;
    scene.create(&scene.a, "opaque").await;
    let object = json!({"metadata": {"name": "typed"}, "type": "example.com/x"});
    scene
        .cluster
        .admin()
        .create(SECRETS, &scene.a, object)
        .await;
    assert_eq!(
        typed.next_change().await.key(),
        format!("{}/typed", scene.a)
    );
}

#[tokio::test]
async fn what_memory_cannot_answer_exactly_is_forwarded() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.a, "x").await;
    let _wide = scene.follow().await;
    let (list, [x, missing]) = (
        CONFIGMAPS.within(&scene.a),
        ["x", "y"].map(|name| CONFIGMAPS.object(&scene.a, name)),
    );
    let table = scene
        .client
        .accept("application/json;as=Table;v=v1;g=meta.k8s.io,application/json");
    let (own, stranger) = (&scene.client, scene.client.with_token("a-strangers-token"));
    let outside = CONFIGMAPS.within("default");
    for (client, path, status, is_forwarded) in [
        (own, format!("{list}?resourceVersion=0"), 200, false),
        (own, format!("{x}?resourceVersion=0"), 200, false),
        (own, list.clone(), 200, true),
        (own, x.clone(), 200, true),
        (own, format!("{missing}?resourceVersion=0"), 404, true),
        (own, format!("{x}?resourceVersion=0&pretty=true"), 200, true),
        (
            own,
            format!("{list}?resourceVersion=0&unknown=1"),
            200,
            true,
        ),
        (
            own,
            format!("{list}?resourceVersion=0&fieldSelector=a%3Db"),
            400,
            true,
        ),
        (own, format!("{outside}?resourceVersion=0"), 403, true),
        (&table, format!("{list}?resourceVersion=0"), 200, true),
        (&stranger, format!("{list}?resourceVersion=0"), 401, true),
        (&stranger, format!("{x}?resourceVersion=0"), 401, true),
    ] {
        let sent = path.clone();
        let upstream = Requests::all().that("are forwarded", move |seen| seen.target == sent);
        let before = scene.hop.count(&upstream);
        assert_eq!(client.get(&path).await.status, status, "{path}");
        assert_eq!(scene.hop.count(&upstream) > before, is_forwarded, "{path}");
    }
}

#[tokio::test]
async fn a_watch_of_one_namespace_outlives_its_feed() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.a, "old").await;
    let mut wide = scene.follow().await;
    let path = format!(
        "{}?watch=1&resourceVersion=0&{STREAMING_LIST}",
        CONFIGMAPS.within(&scene.a)
    );
    let mut watch = scene.client.watch(&path).await;
    assert_eq!(watch.next().await.key(), format!("{}/old", scene.a));
    assert!(watch.next().await.ends_initial_events());
    scene
        .cluster
        .admin()
        .delete(CONFIGMAPS, &scene.a, "old")
        .await;
    assert_eq!(watch.next_change().await.kind, "DELETED");
    assert_eq!(scene.hop.count(&scene.watches().within(&scene.a)), 1);

    // b overtakes a, whose event the feed never gets.
    let stalled = scene
        .hop
        .on(scene.watches().within(&scene.a), hop::Fault::Stall);
    scene.create(&scene.a, "late").await;
    scene.create(&scene.b, "early").await;
    wide.until(|event| event.key().ends_with("early")).await;
    scene
        .hop
        .cut(&scene.watches().within(&scene.b), Cut::Error(410));
    assert_eq!(wide.rest().await.last().unwrap().error_code(), Some(410));
    drop(stalled);
    scene.create(&scene.a, "new").await;
    let changes = watch.changes(2).await;
    let summaries = Vec::from_iter(changes.iter().map(Event::summary));
    assert_eq!(
        summaries,
        ["late", "new"].map(|name| format!("ADDED {}/{name}", scene.a))
    );
}

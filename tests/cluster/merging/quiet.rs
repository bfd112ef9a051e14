//! Events have no watch cache, so their watches never get a bookmark.

use std::time::Duration;

use serde_json::Value;

use super::scene::*;
use crate::support::hop::{Cut, Fault};
use crate::support::*;

/// Far below the minute until a watch cache's next bookmark.
const STRICT: [&str; 2] = ["--order=strict", "--strict-wait=20s"];

#[tokio::test]
async fn a_quiet_namespace_outlasts_compaction_until_history_is_really_lost() {
    let scene = Scene::on(Cluster::private().await, EVENTS, &["--watch-renewal=4s"]).await;
    scene.create(&scene.b, "old").await;
    let mut watch = scene.follow().await;
    let of_b = scene.watches().within(&scene.b);
    let proofs = scene
        .lists()
        .within(&scene.b)
        .that("are proofs", |seen| !seen.wants_all());
    while scene.hop.count(&proofs) < 3 {
        let name = unique("x");
        scene.create(&scene.a, &name).await;
        expect(&mut watch, &[&format!("ADDED {name}")]).await;
        scene.cluster.compact().await;
        // This paces the compactions.
        assert_eq!(
            watch
                .next_within(Duration::from_secs(1))
                .await
                .err()
                .unwrap_or(Stop::Silent),
            Stop::Silent
        );
    }
    scene.assert_live(&mut watch).await;
    assert_eq!(scene.metric("nsmux_upstream_errors_total").await, 0);
    assert_eq!(scene.metric("nsmux_expired_total").await, 0);

    let refusal = scene.hop.on(of_b.clone(), Fault::Answer(500));
    scene.hop.cut(&of_b, Cut::Reset);
    scene.until_metric("nsmux_lagging_namespaces", 1).await;
    scene.create(&scene.b, "lost").await;
    scene.cluster.compact().await;
    drop(refusal);
    expect_expired(&mut watch).await;
    assert_eq!(scene.expired("upstream").await, 1);
}

#[tokio::test]
async fn strict_order_releases_events_and_cached_lists_show_them() {
    let scene = Scene::on(Cluster::shared().await, EVENTS, &STRICT).await;
    let mut watch = scene.follow().await;
    for name in ["x", "y", "z"] {
        scene.create(&scene.a, name).await;
        expect(&mut watch, &[&format!("ADDED {name}")]).await;
    }
    assert_eq!(
        names(&scene.list("resourceVersion=0").await),
        ["x", "y", "z"]
    );
    assert_eq!(scene.metric("nsmux_upstream_errors_total").await, 0);
}

#[tokio::test]
async fn strict_order_releases_a_lone_write_in_a_cluster_that_writes_only_leases() {
    let scene = Scene::on(Cluster::private().await, CONFIGMAPS, &STRICT).await;
    let mut watch = scene.follow().await;
    for name in ["x", "y", "z"] {
        scene.create(&scene.a, name).await;
        scene
            .cluster
            .admin()
            .create(LEASES, &scene.a, named(name))
            .await;
        expect(&mut watch, &[&format!("ADDED {name}")]).await;
    }
}

#[tokio::test]
async fn status_names_the_namespace_that_holds_an_event_and_the_wait_has_a_bound() {
    let scene = Scene::start(&["--order=strict", "--strict-wait=10s"]).await;
    let mut watch = scene.follow().await;
    let _stall = scene.stall(&scene.b);
    scene.create(&scene.b, "first").await;
    scene.create(&scene.a, "second").await;
    let trouble: Value = eventually("a namespace that holds an event", async || {
        scene.nsmux.admin().list("/status").await["troubles"]
            .get(0)
            .cloned()
    })
    .await;
    assert_eq!(
        (&trouble["state"], &trouble["namespace"]),
        (&"holding".into(), &scene.b.as_str().into())
    );
    expect_expired(&mut watch).await;
    assert_eq!(scene.expired("held_too_long").await, 1);
}

#[tokio::test]
async fn a_quiet_namespace_leaves_without_a_410() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[EVENTS]).await;
    let create = async |namespace, name| {
        cluster
            .admin()
            .create(EVENTS, namespace, sample(EVENTS, namespace, name))
            .await
    };
    create(&b, "old").await;
    let file = scratch().join("namespaces");
    std::fs::write(&file, format!("{a},{b}")).unwrap();
    let nsmux =
        Nsmux::builder(account.kubeconfig()).args(["--namespaces-file".as_ref(), file.as_os_str()]);
    let nsmux = nsmux.start().await;
    let path = format!("{}?watch=1", EVENTS.all());
    let _feed = nsmux.client().watch(&path).await;
    // This watch begins with a later list, which the quiet namespace has yet to reach.
    create(&a, "x").await;
    let mut watch = nsmux.client().watch(&path).await;
    expect(&mut watch, &["ADDED old", "ADDED x"]).await;

    std::fs::write(&file, &a).unwrap();
    expect(&mut watch, &["DELETED old"]).await;
    create(&a, "y").await;
    expect(&mut watch, &["ADDED y"]).await;
}

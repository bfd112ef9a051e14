//! An open watch outlives its RoleBinding, so nsmux renews its own.

use std::time::{Duration, Instant};

use crate::merging::scene::*;
use crate::support::*;

#[tokio::test]
async fn upstream_watches_are_asked_to_end_after_five_to_ten_minutes() {
    let scene = Scene::start(&[]).await;
    let _watch = scene.follow().await;
    for watch in scene.hop.until_seen(&scene.watches(), 2).await {
        let seconds = watch.parameter("timeoutSeconds").expect("a timeout");
        let seconds: u64 = seconds.parse().expect("a number");
        assert!((300..=600).contains(&seconds), "{watch:?}");
    }
}

#[tokio::test]
async fn renewals_are_invisible() {
    let scene = Scene::start(&["--watch-renewal=1s"]).await;
    let mut watch = scene.follow().await;
    scene.hop.forget();
    until("three renewals of each", async || {
        scene.assert_live(&mut watch).await;
        scene.hop.count(&scene.watches()) >= 6
    })
    .await;
    assert_eq!(scene.hop.count(&scene.whole_lists()), 0);
}

#[tokio::test]
async fn revoked_rights_end_the_watch_and_empty_the_cache() {
    const GRACE: Duration = Duration::from_secs(2);
    let scene = Scene::start(&["--watch-renewal=1s", "--forbidden-grace=2s"]).await;
    scene.create(&scene.b, "secret").await;
    let mut watch = scene.follow().await;
    let began = Instant::now();
    scene.account.revoke(&scene.b).await;

    // A client would take DELETED events for real deletions.
    expect_expired(&mut watch).await;
    assert!(began.elapsed() >= GRACE, "after {:?}", began.elapsed());
    assert_eq!(scene.expired("forbidden").await, 1);
    for query in ["", "resourceVersion=0", "watch=1&resourceVersion=0"] {
        let reply = scene.get(query).await;
        assert_eq!(reply.status, 403, "{reply:?}");
        assert!(reply.message().contains(&scene.b), "{reply:?}");
    }
    assert_eq!(scene.metric("nsmux_cache_objects").await, 0);

    scene.account.grant(&[&scene.b], &[CONFIGMAPS], READ).await;
    scene.assert_live(&mut scene.follow().await).await;
}

#[tokio::test]
async fn rights_that_return_within_the_grace_cost_the_client_nothing() {
    let scene = Scene::start(&["--watch-renewal=1s", "--forbidden-grace=10m"]).await;
    let mut watch = scene.follow().await;
    scene.account.revoke(&scene.b).await;
    let refused = scene
        .watches()
        .that("got a 403", |seen| seen.answered() == Some(403));
    scene.hop.until_seen(&refused, 1).await;

    scene.create(&scene.b, "unseen").await;
    scene.create(&scene.a, "seen").await;
    expect(&mut watch, &["ADDED seen"]).await;
    expect_no_change(&mut watch).await;
    let cached = scene.get("resourceVersion=0").await;
    let warning = cached.header("warning").expect("a Warning header");
    assert!(warning.contains(&scene.b), "{warning}");

    scene.account.grant(&[&scene.b], &[CONFIGMAPS], READ).await;
    expect(&mut watch, &["ADDED unseen"]).await;
}

//! The end of nsmux, of the API server, and of etcd's history.

use super::storage::{STILL_KINDS, Storage};
use crate::merging::scene::*;
use crate::support::hop::{Cut, Requests};
use crate::support::*;

#[tokio::test]
async fn sigterm_ends_merged_watches_cleanly_at_once() {
    let mut scene = Scene::start(&["--shutdown-grace=10m"]).await;
    let mut watch = scene.follow().await;
    let mut without_bookmarks = scene.watch("").await;
    let path = format!("{}?watch=1", CONFIGMAPS.all());
    let mut over_http2 = scene.client.http2().watch(&path).await;
    let last = scene.create(&scene.a, "x").await;
    for watch in [&mut watch, &mut without_bookmarks, &mut over_http2] {
        expect(watch, &["ADDED x"]).await;
    }

    scene.nsmux.signal(Signal::SIGTERM);
    let rest = watch.rest().await;
    let closes = |event: &Event| event.is_bookmark() && event.rv() >= last;
    assert!(rest.iter().all(closes), "{rest:?}");
    assert!(without_bookmarks.rest().await.is_empty());
    assert!(over_http2.rest().await.is_empty());
    assert!(scene.nsmux.exited().await.success());
}

/// Returns the resourceVersion that the client holds, which has a hole behind it.
async fn kill_with_an_event_on_its_way(scene: &mut Scene) -> u64 {
    let mut watch = scene.follow().await;
    let _stall = scene.stall(&scene.a);
    scene.create(&scene.a, "late").await;
    let with_hole = scene.create(&scene.b, "early").await;
    expect(&mut watch, &["ADDED early"]).await;
    scene.nsmux.restart().await;
    scene.client = scene.nsmux.client();
    with_hole
}

#[tokio::test]
async fn after_kill_9_in_a_still_cluster_no_old_version_is_believed() {
    let (_storage, cluster) = Storage::with_cluster().await;
    let mut scene = Scene::on(cluster, CONFIGMAPS, &[]).await;
    let with_hole = kill_with_an_event_on_its_way(&mut scene).await;

    // Other clients come first. A complete list now has the same version as the one with a hole,
    // so they wait for the revision to move, in vain.
    let (list, streamed) = tokio::join!(scene.list(""), scene.try_watch(STREAMING_LIST));
    assert_eq!(
        (names(&list), rv(&list)),
        (vec!["late", "early"], with_hole)
    );
    let refusal = streamed.expect_err("a refusal");
    assert_eq!(refusal.status, 503, "{refusal:?}");
    expect_expired(&mut scene.resume(with_hole).await).await;

    // As client-go does after a 410. This time a write elsewhere ends the wait.
    scene.hop.forget();
    let query = format!("resourceVersion={with_hole}");
    let (list, ()) = tokio::join!(scene.list(&query), async {
        scene.hop.until_seen(&scene.lists(), 3).await;
        scene.create("default", "elsewhere").await;
    });
    assert_eq!(names(&list), ["late", "early"]);
    assert!(rv(&list) > with_hole, "{list}");
    let mut watch = scene.resume(rv(&list)).await;
    expect_expired(&mut scene.resume(with_hole).await).await;
    scene.assert_live(&mut watch).await;
}

#[tokio::test]
async fn after_a_restart_one_move_of_the_revision_serves_every_kind() {
    let (_storage, cluster) = Storage::with_cluster().await;
    let mut scene = Scene::on(cluster, CONFIGMAPS, &[]).await;
    scene
        .account
        .grant(&[&scene.a, &scene.b], &STILL_KINDS, READ)
        .await;
    let [unused, served @ ..] = STILL_KINDS;
    for kind in served {
        scene.client.list(&kind.all()).await;
    }
    scene.hop.forget();
    scene.nsmux.restart().await;
    // Without a revision above the last process's, a streaming list ends in a 503.
    let stream = async |kind: Kind| {
        let path = format!("{}?watch=1&{STREAMING_LIST}", kind.all());
        assert!(
            scene
                .nsmux
                .client()
                .watch(&path)
                .await
                .next()
                .await
                .ends_initial_events()
        );
    };
    stream(unused).await;

    for kind in served {
        let answered =
            Requests::lists(kind).that("were answered", |seen| seen.answered().is_some());
        scene.hop.until_seen(&answered, 1).await;
    }
    scene.create("default", "elsewhere").await;
    for kind in served {
        stream(kind).await;
    }
}

#[tokio::test]
async fn a_watch_that_resumes_first_after_kill_9_gets_a_410() {
    let mut scene = Scene::start(&[]).await;
    let with_hole = kill_with_an_event_on_its_way(&mut scene).await;

    expect_expired(&mut scene.resume(with_hole).await).await;
    assert_eq!(scene.expired("below_floor").await, 1);
    scene.assert_live(&mut scene.follow().await).await;
}

#[tokio::test]
async fn an_upstream_410_in_one_namespace_ends_the_epoch() {
    let scene = Scene::start(&[]).await;
    let mut watch = scene.follow().await;
    let stall = scene.stall(&scene.a);
    scene.create(&scene.a, "lost").await;
    let with_hole = scene.create(&scene.b, "early").await;
    expect(&mut watch, &["ADDED early"]).await;
    let of_a = scene.watches().within(&scene.a);
    scene.hop.cut(&of_a, Cut::Error(410));
    expect_expired(&mut watch).await;
    assert_eq!(scene.expired("upstream").await, 1);
    drop(stall);

    let list = scene.list(&format!("resourceVersion={with_hole}")).await;
    assert_eq!(names(&list), ["lost", "early"]);
    let mut watch = scene.resume(rv(&list)).await;
    expect_expired(&mut scene.resume(with_hole).await).await;
    scene.assert_live(&mut watch).await;
}

#[tokio::test]
async fn an_etcd_restore_ends_open_watches_and_lists_work_again() {
    let (mut storage, cluster) = Storage::with_cluster().await;
    let scene = Scene::on(cluster, CONFIGMAPS, &[]).await;
    scene.create(&scene.a, "kept").await;
    storage.back_up().await;
    let mut watch = scene.follow().await;
    let mut undone = 0;
    for index in 0..20 {
        undone = scene.create(&scene.b, &format!("undone-{index}")).await;
    }
    scene
        .cluster
        .admin()
        .delete(CONFIGMAPS, &scene.a, "kept")
        .await;
    watch.changes(21).await;

    scene.cluster.stop_api_server().await;
    scene.hop.go_down().await;
    storage.restore().await;
    scene.cluster.start_api_server().await;
    scene.hop.come_up().await;

    // The API server accepts a watch from its future, and says nothing. No client lists.
    expect_expired(&mut watch).await;
    assert_eq!(scene.expired("restored").await, 1);
    let now = scene.create(&scene.b, "new").await;
    assert!(now < undone, "the revision did not go back");
    let list = scene.list("resourceVersion=0").await;
    assert_eq!(names(&list), ["kept", "new"]);
    expect_expired(&mut scene.resume(undone).await).await;
    scene.assert_live(&mut scene.resume(rv(&list)).await).await;

    // client-go lists again with the refused version, and drops it only if it is told this.
    let reply = scene.get(&format!("resourceVersion={undone}")).await;
    let cause = &reply.json()["details"]["causes"][0]["reason"];
    assert_eq!(cause, "ResourceVersionTooLarge", "{reply:?}");
}

#[tokio::test]
async fn a_deleted_crd_ends_its_watches_and_a_reinstalled_one_works() {
    let cluster = Cluster::shared().await;
    let kind = cluster.custom_kind().await;
    let scene = Scene::on(cluster, kind, &[]).await;
    scene.create(&scene.a, "old").await;
    let mut watch = scene.follow().await;

    scene.cluster.uninstall(kind).await;
    expect(&mut watch, &["DELETED old"]).await;
    expect_expired(&mut watch).await;
    for query in ["", "resourceVersion=0", "watch=1"] {
        let reply = scene.get(query).await;
        assert_eq!(reply.status, 404, "{reply:?}");
    }
    scene.until_metric("nsmux_feeds", 0).await;

    scene.cluster.install(kind).await;
    scene.create(&scene.b, "new").await;
    assert_eq!(names(&scene.list("resourceVersion=0").await), ["new"]);
    scene.assert_live(&mut scene.follow().await).await;
}

//! `--order strict`.

use futures::future::join_all;
use serde_json::json;

use super::scene::*;
use crate::support::hop::{Cut, Fault};
use crate::support::*;

#[tokio::test]
async fn a_strict_stream_equals_the_administrators() {
    const ROUNDS: usize = 8;
    let cluster = Cluster::shared().await;
    // A kind of its own, so that the administrator's stream holds nothing else.
    let kind = cluster.custom_kind().await;
    let scene = Scene::on(cluster, kind, &["--order=strict"]).await;
    let admin = scene.cluster.admin();
    let from = rv(&scene.list("").await);
    let path = format!("{}?watch=1&resourceVersion={from}", kind.all());
    let mut expected = admin.watch(&path).await;
    let mut merged = scene.client.watch(&path).await;

    let write = async |(namespace, writer): (&String, &str)| {
        for round in 0..ROUNDS {
            let _stall = (round % 3 == 0).then(|| scene.stall(namespace));
            let name = format!("{writer}-{round}");
            scene.create(namespace, &name).await;
            let patch = json!({"spec": {"size": round}});
            admin.patch(kind, namespace, &name, patch).await;
            admin.delete(kind, namespace, &name).await;
            if round == 3 {
                let watches = scene.watches().within(namespace);
                scene.hop.cut(&watches, Cut::Reset);
            }
        }
    };
    let writers = [(&scene.a, "x"), (&scene.a, "y"), (&scene.b, "z")];
    join_all(writers.map(write)).await;

    for _ in 0..3 * ROUNDS * writers.len() {
        let (ours, theirs) = (merged.next().await, expected.next().await);
        assert_eq!((ours.kind, ours.object), (theirs.kind, theirs.object));
    }
    assert_eq!(scene.metric("nsmux_late_events_total").await, 0);
}

#[tokio::test]
async fn a_strict_stream_waits_for_a_stalled_namespace() {
    let scene = Scene::start(&["--order=strict"]).await;
    let mut watch = scene.follow().await;
    let stall = scene.stall(&scene.b);
    scene.create(&scene.b, "first").await;
    scene.create(&scene.a, "second").await;
    expect_no_change(&mut watch).await;
    drop(stall);
    expect(&mut watch, &["ADDED first", "ADDED second"]).await;
}

#[tokio::test]
async fn a_second_watch_gets_past_a_stalled_one_and_skips_nothing() {
    let scene = Scene::start(&["--order=strict"]).await;
    let mut watch = scene.follow().await;
    let now = std::time::Instant::now();
    let open_now = scene.watches().that("are open", move |seen| seen.at < now);
    let stall = scene.hop.on(open_now.within(&scene.b), Fault::Stall);
    scene.create(&scene.b, "first").await;
    scene.create(&scene.a, "second").await;
    expect(&mut watch, &["ADDED first", "ADDED second"]).await;

    drop(stall);
    scene.assert_live(&mut watch).await;
    scene.hop.until_open(&scene.watches(), 2).await;
}

//! While the API server cannot be reached.

use std::time::{Duration, Instant};

use crate::merging::scene::*;
use crate::support::hop::{Cut, Fault, Hangup, Hop, Requests};
use crate::support::*;

const LAGGING: &str = "nsmux_lagging_namespaces";

#[tokio::test]
async fn in_an_outage_watches_stay_open_and_cached_lists_carry_a_warning() {
    let scene = Scene::start(&[]).await;
    scene.create(&scene.a, "old").await;
    let mut watch = scene.follow().await;
    assert_eq!(scene.get("resourceVersion=0").await.header("warning"), None);

    scene.hop.go_down().await;
    scene.until_metric(LAGGING, 2).await;
    scene.create(&scene.b, "meanwhile").await;
    let cached = scene.get("resourceVersion=0").await;
    assert_eq!(names(&cached.ok()), ["old"]);
    let warning = cached.header("warning").expect("a Warning header");
    assert!(warning.starts_with("299 - \""), "{warning}");
    let mut newcomer = scene.resume(rv(&cached.ok())).await;

    let (client, one) = (&scene.client, CONFIGMAPS.within(&scene.a));
    for reply in [
        scene.get("").await,
        scene.get("resourceVersion=0&own=feed").await,
        scene.get(&format!("watch=1&{STREAMING_LIST}")).await,
        client.get(&SECRETS.all()).await,
        client.get(&DEPLOYMENTS.all()).await,
        client.get(&one).await,
        client.post(&one, &named("x")).await,
    ] {
        assert_eq!(reply.status, 503, "{reply:?}");
        assert_eq!(reply.reason(), "ServiceUnavailable");
    }
    // A restart would only lose the cache.
    assert_eq!(scene.nsmux.admin().get("/healthz").await.status, 200);

    scene.hop.come_up().await;
    expect(&mut watch, &["ADDED meanwhile"]).await;
    expect(&mut newcomer, &["ADDED meanwhile"]).await;
    scene.until_metric(LAGGING, 0).await;
    assert_eq!(scene.get("resourceVersion=0").await.header("warning"), None);
}

#[tokio::test]
async fn an_outage_beyond_the_grace_ends_the_epoch() {
    const GRACE: Duration = Duration::from_secs(2);
    let scene = Scene::start(&["--outage-grace=2s"]).await;
    let mut watch = scene.follow().await;
    let last = scene.create(&scene.a, "x").await;
    expect(&mut watch, &["ADDED x"]).await;

    let began = Instant::now();
    scene.hop.go_down().await;
    expect_expired(&mut watch).await;
    assert!(began.elapsed() >= GRACE, "after {:?}", began.elapsed());
    assert_eq!(scene.expired("unreachable").await, 1);
    assert_eq!(scene.get("resourceVersion=0").await.status, 503);
    scene.until_metric(LAGGING, 0).await;

    scene.hop.come_up().await;
    until("a list", async || scene.get("").await.status == 200).await;
    expect_expired(&mut scene.resume(last).await).await;
    scene.assert_live(&mut scene.follow().await).await;
}

#[tokio::test]
async fn one_namespace_without_a_watch_ends_the_epoch_after_the_grace() {
    // An upstream that hangs, and one that accepts each watch and ends it at once.
    let error = Fault::Cut(Cut::Error(500));
    for fault in [Fault::Answer(500), Fault::HoldRequest, error] {
        let scene = Scene::start(&["--outage-grace=1s"]).await;
        let mut watch = scene.follow().await;
        let of_b = scene.watches().within(&scene.b);
        let _rule = scene.hop.on(of_b.clone(), fault);
        scene.hop.cut(&of_b, Cut::Reset);
        expect_expired(&mut watch).await;
        assert_eq!(scene.expired("unreachable").await, 1);
    }
}

#[tokio::test]
async fn a_silent_connection_is_noticed_within_45_seconds() {
    let cluster = Cluster::shared().await;
    let (http2, http1) = (Hop::start(&cluster), Hop::start_http1(&cluster));
    tokio::join!(
        notices_silence(http2.await, &cluster),
        notices_silence(http1.await, &cluster)
    );
}

async fn notices_silence(hop: Hop, cluster: &Cluster) {
    let scene = Scene::through(hop, cluster.clone(), CONFIGMAPS, &[]).await;
    let mut watch = scene.follow().await;
    scene.assert_live(&mut watch).await;
    scene.hop.forget();
    let began = Instant::now();
    scene.hop.hang_up(Hangup::Silence);
    scene.hop.until_open(&Requests::all(), 0).await;

    scene.assert_live(&mut watch).await;
    let noticed = scene.hop.connections()[0] - began;
    assert!(noticed <= Duration::from_secs(45), "after {noticed:?}");
}

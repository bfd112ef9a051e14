//! Where two mechanisms meet: limits and paging, set changes and refusals, epochs and relists.

use futures::future::join_all;
use serde_json::json;

use crate::merging::scene::{STREAMING_LIST, Scene, expect, expect_expired, names};
use crate::support::hop::{Fault, Hop, Requests};
use crate::support::*;

const KIB: usize = 1024;

#[tokio::test]
async fn abandoned_pages_make_room_for_lists_and_feeds() {
    let scene = Scene::start(&["--max-cache-bytes=1MiB"]).await;
    for name in ["x", "y"] {
        scene.create(&scene.a, name).await;
        scene.fill(&scene.a, name, 50 * KIB).await;
    }
    let mut watch = scene.follow().await;
    for _ in 0..20 {
        scene.cluster.nudge().await;
        assert_eq!(names(&scene.list("limit=1").await), ["x"]);
    }
    scene.assert_live(&mut watch).await;
}

#[tokio::test]
async fn a_streaming_list_and_its_feed_are_charged_once_for_their_objects() {
    // More than sockets hold, so that the snapshot is still on its way when an event comes.
    const OBJECTS: usize = 24;
    let scene = Scene::start(&["--max-cache-bytes=36MiB"]).await;
    for index in 0..OBJECTS {
        let (namespace, name) = ([&scene.a, &scene.b][index % 2], format!("o{index}"));
        scene.create(namespace, &name).await;
        scene.fill(namespace, &name, 900 * KIB).await;
    }
    let mut watch = scene.watch(STREAMING_LIST).await;
    scene.create(&scene.a, "later").await;
    scene.until_metric("nsmux_events_total", 1).await;
    assert_eq!(
        watch.until(Event::ends_initial_events).await.len(),
        OBJECTS + 1
    );
    expect(&mut watch, &["ADDED later"]).await;
}

#[tokio::test]
async fn a_paged_relist_at_a_refused_revision_is_sent_on_to_the_present() {
    let mut scene = Scene::start(&[]).await;
    let old = scene.create(&scene.a, "x").await;
    let paged = format!("limit=500&resourceVersion={old}");
    scene.nsmux.restart().await;
    scene.client = scene.nsmux.client();
    assert_eq!(names(&scene.list(&paged).await), ["x"]);

    expect_expired(&mut scene.resume(old).await).await;
    assert_eq!(scene.get(&paged).await.reason(), "Expired");
}

#[tokio::test]
async fn watchers_that_queue_behind_a_failed_start_share_its_failure() {
    const WATCHERS: usize = 20;
    let scene = Scene::start(&[]).await;
    let from = format!("resourceVersion={}", rv(&scene.list("").await));
    let held = scene
        .hop
        .on(scene.watches().within(&scene.a), Fault::HoldRequest);
    let attempts = join_all((0..WATCHERS).map(|_| scene.try_watch(&from)));
    let refuse = async {
        scene.until_metric("nsmux_watchers", WATCHERS).await;
        scene.account.revoke(&scene.a).await;
        drop(held);
    };
    for attempt in tokio::join!(attempts, refuse).0 {
        assert_eq!(attempt.err().map(|reply| reply.status), Some(403));
    }
    assert_eq!(scene.hop.count(&scene.watches().within(&scene.a)), 1);
}

/// nsmux over the namespaces that have a label, with no namespace labelled yet.
struct Selected {
    cluster: Cluster,
    hop: Hop,
    nsmux: Nsmux,
    label: String,
    namespaces: [String; 2],
}

impl Selected {
    async fn start() -> Self {
        let cluster = Cluster::shared().await;
        let (account, namespaces) = cluster.tenant(["a", "b"], &[CONFIGMAPS]).await;
        account.grant_cluster(&[NAMESPACES], READ).await;
        for namespace in &namespaces {
            cluster
                .admin()
                .create(CONFIGMAPS, namespace, named("x"))
                .await;
        }
        let (hop, label) = (Hop::start(&cluster).await, unique("member"));
        let nsmux = Nsmux::builder(account.kubeconfig_via(hop.address()));
        let nsmux = nsmux.args(["--namespace-selector", &label]).start().await;
        Self {
            cluster,
            hop,
            nsmux,
            label,
            namespaces,
        }
    }

    async fn admit(&self, namespace: &str) {
        let patch = json!({"metadata": {"labels": {&self.label: "yes"}}});
        self.cluster
            .admin()
            .patch(NAMESPACES, "", namespace, patch)
            .await;
    }

    async fn watch(&self) -> Watch {
        let path = format!("{}?watch=1", CONFIGMAPS.all());
        self.nsmux.client().watch(&path).await
    }
}

#[tokio::test]
async fn a_request_keeps_its_encoding_when_an_empty_set_fills() {
    let set = Selected::start().await;
    let client = set
        .nsmux
        .client()
        .accept("application/vnd.kubernetes.protobuf, */*");
    let before = client.get(&CONFIGMAPS.all()).await;
    let mut watch = set.watch().await;
    set.admit(&set.namespaces[0]).await;
    expect(&mut watch, &["ADDED x"]).await;

    let after = client.get(&CONFIGMAPS.all()).await;
    assert_eq!(after.status, 200);
    assert_eq!(after.header("content-type"), before.header("content-type"));
}

#[tokio::test]
async fn an_empty_set_refuses_a_list_from_the_future() {
    let set = Selected::start().await;
    let path = format!(
        "{}?resourceVersion=999999999&resourceVersionMatch=Exact",
        CONFIGMAPS.all()
    );
    assert_eq!(set.nsmux.client().get(&path).await.status, 504);
}

#[tokio::test]
async fn a_namespace_joins_while_another_refuses_lists() {
    let set = Selected::start().await;
    let [a, b] = &set.namespaces;
    let mut watch = set.watch().await;
    set.admit(a).await;
    assert_eq!(watch.next_change().await.summary(), format!("ADDED {a}/x"));

    let _refusal = set
        .hop
        .on(Requests::lists(CONFIGMAPS).within(a), Fault::Answer(403));
    set.admit(b).await;
    assert_eq!(watch.next_change().await.summary(), format!("ADDED {b}/x"));
}

//! `--on-leave read-only`, which is the default.

use reqwest::Method;
use serde_json::json;

use super::*;
use crate::support::hop::{Fault, Hop, Requests};

struct Scene {
    cluster: Cluster,
    account: Account,
    hop: Hop,
    nsmux: Nsmux,
    config: PathBuf,
    a: String,
    b: String,
}

impl Scene {
    /// The set has `a`, `b` and the account's own namespace. `b` holds a ConfigMap `x`.
    async fn new() -> Self {
        let cluster = Cluster::shared().await;
        let (account, [a, b]) = cluster.tenant(["a", "b"], &[]).await;
        let all = [&a, &b, &account.namespace];
        account.grant(&all, &[CONFIGMAPS, LEASES], ALL).await;
        cluster.admin().create(CONFIGMAPS, &b, named("x")).await;
        let config = json!({"sets": {"default": {"namespaces": all}}});
        let config = new_file("config.json", &config.to_string());
        let hop = Hop::start(&cluster).await;
        let builder = Nsmux::builder(account.kubeconfig_via(hop.address()));
        let builder = builder.env("NSMUX_CONFIG", &config);
        let nsmux = builder.start().await;
        Self {
            cluster,
            account,
            hop,
            nsmux,
            config,
            a,
            b,
        }
    }

    fn set(&self, set: Value) {
        replace(&self.config, &json!({"sets": {"default": set}}).to_string());
    }

    async fn leave_only_a(&self) {
        self.set(json!({"namespaces": [self.a]}));
        self.nsmux.logged("left set default").await;
    }

    async fn create(&self, kind: Kind, namespace: &str) -> Reply {
        let (client, object) = (self.nsmux.client(), named(&unique("new")));
        client.post(&kind.within(namespace), &object).await
    }

    async fn until_create_gets(&self, kind: Kind, namespace: &str, code: u16) {
        until(&format!("a {code}"), async || {
            self.create(kind, namespace).await.status == code
        })
        .await;
    }

    async fn patch(&self, path: &str, media_type: &str, patch: Value) -> Reply {
        let request = self.nsmux.client().request(Method::PATCH, path);
        let request = request.header("content-type", format!("application/{media_type}+json"));
        Reply::of(request.body(patch.to_string())).await
    }
}

#[track_caller]
fn assert_read_only(reply: Reply) {
    let is_ours = reply.status == 403 && reply.message().contains("--on-leave read-only");
    assert!(is_ours, "{reply:?}");
}

#[tokio::test]
async fn writes_are_refused_from_before_the_first_deleted_event_until_the_rejoin() {
    let scene = Scene::new().await;
    let Scene { a, b, account, .. } = &scene;
    let client = scene.nsmux.client();
    let listed = rv(&client.list(&CONFIGMAPS.all()).await);
    let mut watch = resume(&client, CONFIGMAPS, listed).await;
    scene.set(json!({"namespaces": [a]}));
    assert_eq!(changes(&mut watch, 1).await, ["DELETED x"]);

    let x = CONFIGMAPS.object(b, "x");
    assert_read_only(client.send(Method::DELETE, &x, None).await);
    assert_read_only(
        client
            .send(Method::DELETE, &CONFIGMAPS.within(b), None)
            .await,
    );
    assert_read_only(client.put(&x, &named("x")).await);
    assert_read_only(client.put(&x.replace('-', "%2D"), &named("x")).await);
    assert_read_only(
        scene
            .patch(&x, "merge-patch", json!({"data": {"k": "v"}}))
            .await,
    );
    assert_read_only(client.get(&format!("{}/exec", PODS.object(b, "x"))).await);
    assert_read_only(scene.create(LEASES, b).await);
    assert_read_only(scene.create(CONFIGMAPS, &account.namespace).await);
    assert_eq!(scene.hop.count(&Requests::writes(CONFIGMAPS)), 0);

    assert_eq!(client.get(&x).await.status, 200);
    let [never_in] = scene.cluster.namespaces(["never-in"]).await;
    account.grant(&[&never_in], &[LEASES], ALL).await;
    for namespace in [a, &account.namespace, &never_in] {
        scene.create(LEASES, namespace).await.ok();
    }

    scene.set(json!({"namespaces": [a, b]}));
    assert_eq!(changes(&mut watch, 1).await, ["ADDED x"]);
    client.delete(CONFIGMAPS, b, "x").await;
}

#[tokio::test]
async fn on_request_writes_pass_after_a_leave() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[CONFIGMAPS]).await;
    let names = new_file("names", &format!("{a},{b}"));
    let builder = Nsmux::builder(account.kubeconfig()).env("NSMUX_NAMESPACES_FILE", &names);
    let nsmux = builder.args(["--on-leave=allow"]).start().await;
    replace(&names, &a);
    nsmux.logged("left set default").await;
    nsmux.client().create(CONFIGMAPS, &b, named("x")).await;
}

#[tokio::test]
async fn a_write_under_way_finishes_before_the_namespace_leaves() {
    let scene = Scene::new().await;
    let Scene { a, b, hop, .. } = &scene;
    let client = scene.nsmux.client();
    let listed = rv(&client.list(&CONFIGMAPS.all()).await);
    let mut watch = resume(&client, CONFIGMAPS, listed).await;
    let hold = hop.on(Requests::writes(CONFIGMAPS), Fault::HoldRequest);
    let leave = async {
        hop.until_seen(&Requests::writes(CONFIGMAPS), 1).await;
        scene.set(json!({"namespaces": [a]}));
        scene.until_create_gets(LEASES, b, 403).await;
        // The gate is closed, and still `b` is shown.
        let seen = scene.cluster.admin().create(CONFIGMAPS, b, named("seen"));
        seen.await;
        assert_eq!(changes(&mut watch, 1).await, ["ADDED seen"]);
        assert!(!scene.nsmux.logs().contains("left set"));
        drop(hold);
    };
    tokio::join!(client.create(CONFIGMAPS, b, named("slow")), leave);
    watch
        .until(|event| event.summary() == format!("DELETED {b}/x"))
        .await;
}

#[tokio::test]
async fn finalizers_can_be_removed_from_what_is_being_deleted_and_nothing_else_changed() {
    let scene = Scene::new().await;
    let (admin, b) = (scene.cluster.admin(), &scene.b);
    scene
        .account
        .grant(&[b], &[SECRETS], &["list", "patch"])
        .await;
    let finalizers = ["example.com/a", "example.com/b", "example.com/c"];
    let held = |name: &str| json!({"metadata": {"name": name, "finalizers": finalizers}});
    admin.create(CONFIGMAPS, b, held("alive")).await;
    for kind in [CONFIGMAPS, SECRETS] {
        admin.create(kind, b, held("dying")).await;
        admin.delete(kind, b, "dying").await;
    }
    scene.leave_only_a().await;

    let dying = CONFIGMAPS.object(b, "dying");
    let none = json!({"metadata": {"finalizers": null}});
    let alive = CONFIGMAPS.object(b, "alive");
    assert_read_only(scene.patch(&alive, "merge-patch", none.clone()).await);
    for patch in [
        json!({"data": {"k": "v"}}),
        json!({"data": {"k": "v"}, "metadata": {"finalizers": finalizers[1..]}}),
        json!({"metadata": {"labels": {"k": "v"}, "finalizers": null}}),
    ] {
        assert_read_only(scene.patch(&dying, "merge-patch", patch).await);
    }

    let mut stale = admin.get(&dying).await.ok();
    let first = json!([{"op": "remove", "path": "/metadata/finalizers/0"}]);
    let mut object = scene.patch(&dying, "json-patch", first).await.ok();
    assert_eq!(object["metadata"]["finalizers"], json!(finalizers[1..]));
    for object in [&mut stale, &mut object] {
        object["metadata"]["finalizers"] = json!(finalizers[2..]);
    }
    let client = scene.nsmux.client().accept(PROTOBUF);
    assert_eq!(client.put(&dying, &stale).await.status, 409);
    assert_eq!(client.put(&dying, &object).await.status, 200);
    // The Secret may be listed but not read by name.
    for path in [dying, SECRETS.object(b, "dying")] {
        scene.patch(&path, "merge-patch", none.clone()).await.ok();
        assert_eq!(admin.get(&path).await.status, 404);
    }
}

#[tokio::test]
async fn a_namespace_that_leaves_one_kind_is_closed_for_that_kind() {
    let scene = Scene::new().await;
    let Scene { a, b, .. } = &scene;
    let with =
        |own: &[&String]| json!({"namespaces": [a, b], "kinds": {"cm": {"namespaces": own}}});
    scene.set(with(&[a]));
    scene.nsmux.logged("reloaded the settings").await;
    assert_read_only(scene.create(CONFIGMAPS, b).await);
    scene.create(LEASES, b).await.ok();
    scene.set(with(&[b]));
    scene.until_create_gets(CONFIGMAPS, b, 201).await;
    assert_read_only(scene.create(CONFIGMAPS, a).await);
}

#[tokio::test]
async fn an_exclusion_from_all_namespaces_is_a_leave() {
    let scene = Scene::new().await;
    let Scene { a, b, .. } = &scene;
    scene.set(json!({"allNamespaces": true, "exclude": [b]}));
    scene.nsmux.logged("reloaded the settings").await;
    assert_read_only(scene.create(CONFIGMAPS, b).await);
    scene.create(CONFIGMAPS, a).await.ok();
}

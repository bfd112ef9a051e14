//! Kinds that come late, or cannot be watched.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::content::assert_same;
use super::forms::*;
use super::scene::{Scene, TOTAL};
use crate::support::*;

const POD_METRICS: Kind = Kind::new("metrics.k8s.io", "v1beta1", "pods", "PodMetrics");
const API_SERVICES: Kind = Kind::new("apiregistration.k8s.io", "v1", "apiservices", "APIService");

#[tokio::test]
async fn a_kind_installed_after_it_was_asked_for_is_merged() {
    let cluster = Cluster::shared().await;
    let kind = cluster.new_kind();
    let scene = Scene::empty(cluster, kind).await;
    assert_eq!(scene.client.get(&kind.all()).await.status, 404);

    scene.cluster.install(kind).await;
    scene.populate().await;
    let mut pairs = [scene.list_and_watch(JSON, "").await];
    scene.assert_same_changes(&mut pairs).await;
}

#[tokio::test]
async fn an_account_that_may_not_watch_still_lists() {
    let scene = Scene::built_in().await;
    for namespace in &scene.set {
        scene.account.revoke(namespace).await;
    }
    scene.account.grant(&scene.set, &[PODS], &["list"]).await;

    for options in ["", "resourceVersion=0"] {
        assert_eq!(
            items(&scene.same_list(JSON, "", options).await).len(),
            TOTAL
        );
    }
    // With no watch to keep a cache up to date, a list must not come from one.
    let written = rv(&scene.create(&scene.set[0], "z", "web").await);
    until("the list to show the new object", async || {
        rv(&scene.same_list(JSON, "", "resourceVersion=0").await) >= written
    })
    .await;

    for query in [
        "watch=1",
        &format!(
            "watch=1&resourceVersion={}",
            rv(&scene.same_list(JSON, "", "").await)
        ),
    ] {
        let refusal = scene
            .client
            .try_watch(&scene.ours(JSON, query))
            .await
            .unwrap_err();
        assert_eq!(refusal.status, 403, "{refusal:?}");
        assert!(refusal.message().contains("watch"), "{refusal:?}");
    }
}

/// As metrics-server's are: aggregated, with no resourceVersions and no watch. The API server has
/// no such namespaced kind of its own. A private one, since discovery suffers when the backend ends.
#[tokio::test]
async fn a_kind_without_versions_is_listed_and_joined() {
    let cluster = Cluster::private().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[POD_METRICS]).await;
    aggregate_metrics(&cluster, [a.clone(), b.clone()]).await;
    let nsmux = Nsmux::serve(&account, &[&a, &b]).await;
    let (ours, theirs) = (nsmux.client(), cluster.admin());

    for query in ["", "resourceVersion=0", "limit=500"] {
        let path = format!("{}?{query}", POD_METRICS.all());
        let list = ours.list(&path).await;
        assert_same(&path, &list, &theirs.list(&path).await);
        assert_eq!(items(&list).len(), 4);
    }

    let mut paged = Vec::new();
    let mut token = Some(String::new());
    while let Some(next) = token {
        let page = ours
            .list(&format!("{}?limit=3&continue={next}", POD_METRICS.all()))
            .await;
        paged.extend(keys(&page));
        token = page["metadata"]["continue"].as_str().map(String::from);
    }
    assert_eq!(paged, keys(&theirs.list(&POD_METRICS.all()).await));

    let watch = format!("{}?watch=1", POD_METRICS.all());
    let (ours, theirs) = (ours.get(&watch).await, theirs.get(&watch).await);
    assert_eq!(
        (ours.status, ours.reason()),
        (theirs.status, theirs.reason())
    );
}

/// Puts a stand-in for metrics-server behind the API server, for as long as the test runs.
async fn aggregate_metrics(cluster: &Cluster, namespaces: [String; 2]) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let tls = TlsAcceptor::from(Arc::new(cluster.pki().server_config()));
    let service = hyper::service::service_fn(move |request: Request<_>| {
        let (code, body) = metrics_reply(request.uri(), &namespaces);
        let response = Response::builder()
            .status(code)
            .header("content-type", "application/json");
        let response = response.body(Full::new(Bytes::from(body.to_string())));
        async { Ok::<_, Infallible>(response.unwrap()) }
    });
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (handshake, service) = (tls.accept(socket), service.clone());
            tokio::spawn(async move {
                let socket = TokioIo::new(handshake.await.ok()?);
                http1::Builder::new()
                    .serve_connection(socket, service)
                    .await
                    .ok()
            });
        }
    });

    let admin = cluster.admin();
    let backend = json!({"metadata": {"name": "metrics"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    admin.create(SERVICES, "default", backend).await;
    let registration = json!({
        "metadata": {"name": "v1beta1.metrics.k8s.io"},
        "spec": {
            "group": POD_METRICS.group,
            "version": POD_METRICS.version,
            "service": {"namespace": "default", "name": "metrics", "port": port},
            "insecureSkipTLSVerify": true,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        },
    });
    admin.create(API_SERVICES, "", registration).await;
    until("the aggregated API", async || {
        admin.answers(&POD_METRICS.all()).await
    })
    .await;
}

fn metrics_reply(uri: &http::Uri, namespaces: &[String]) -> (u16, Value) {
    let status = |code: u16, reason| {
        (
            code,
            json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": reason, "code": code}),
        )
    };
    if uri.path() == POD_METRICS.root() {
        let pods = json!({"name": "pods", "singularName": "", "namespaced": true, "kind": "PodMetrics", "verbs": ["get", "list"]});
        return (
            200,
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": POD_METRICS.api_version(), "resources": [pods]}),
        );
    }
    if uri.query().is_some_and(|query| query.contains("watch=")) {
        return status(405, "MethodNotAllowed");
    }
    let asked = |namespace: &&String| {
        [POD_METRICS.all(), POD_METRICS.within(namespace)].contains(&uri.path().into())
    };
    let items: Vec<_> = namespaces
        .iter()
        .filter(asked)
        .flat_map(|namespace| {
            ["x", "y"].map(
                |name| json!({"metadata": {"name": name, "namespace": namespace}, "window": "15s"}),
            )
        })
        .collect();
    if items.is_empty() {
        return status(404, "NotFound");
    }
    (
        200,
        json!({"kind": "PodMetricsList", "apiVersion": POD_METRICS.api_version(), "metadata": {}, "items": items}),
    )
}

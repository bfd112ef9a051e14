//! The program in the test pods. It is this test binary, so that it needs no build of its own.

use std::{collections::BTreeSet, env, pin::pin, time::Duration};

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube_client::{
    Api, Client, Config, ResourceExt,
    api::{ListParams, Patch, PatchParams},
    client::Body,
    config::KubeConfigOptions,
};
use kube_runtime::{WatchStreamExt, reflector, watcher};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_tungstenite::{WebSocketStream, tungstenite::protocol::Role};

async fn client(settings: &str) -> Client {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let config = match settings {
        "in-cluster" => Config::incluster().unwrap(),
        _ => (Config::from_kubeconfig(&KubeConfigOptions::default()).await).unwrap(),
    };
    config.try_into().unwrap()
}

/// Holds a Lease, and prints the ConfigMaps in its cache after each change.
#[tokio::test]
#[ignore = "not a test: it runs in a pod"]
async fn controller() {
    let settings = env::var("SETTINGS").unwrap();
    let mut terminated = signal(SignalKind::terminate()).unwrap();
    let client = client(&settings).await;
    let config_maps = Api::<ConfigMap>::all(client.clone());
    // One try only: a start before nsmux is ready shows as a restart.
    config_maps.list(&ListParams::default()).await.unwrap();

    let leases = Api::<Lease>::default_namespaced(client);
    let hold = async |holder: &str| {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": settings},
            "spec": {"holderIdentity": holder},
        });
        let manager = PatchParams::apply("app");
        leases
            .patch(&settings, &manager, &Patch::Apply(lease))
            .await
            .unwrap();
    };
    hold("app").await;
    tokio::select! {
        () = print_changes(config_maps) => {}
        _ = terminated.recv() => {}
    }
    // Long enough for a sidecar that got the same signal to be gone.
    tokio::time::sleep(Duration::from_secs(2)).await;
    hold("released").await;
}

async fn print_changes(config_maps: Api<ConfigMap>) {
    let (cache, writer) = reflector::store();
    let events = watcher(config_maps, watcher::Config::default().labels("watched"));
    let mut events = pin!(events.default_backoff().reflect(writer));
    while let Some(event) = events.next().await {
        if let Err(error) = event {
            println!("{error}");
        }
        let key = |map: &ConfigMap| format!("{}/{}", map.namespace().unwrap(), map.name_any());
        let keys: BTreeSet<String> = cache.state().iter().map(|map| key(map)).collect();
        println!("sees {}", Vec::from_iter(keys).join(" "));
    }
}

/// Follows the log at `LOG_PATH` over a WebSocket, which kubectl cannot do.
#[tokio::test]
#[ignore = "not a test: it runs in a pod"]
async fn websocket_logs() {
    let request = http::Request::get(env::var("LOG_PATH").unwrap())
        .header("Connection", "Upgrade")
        .header("Upgrade", "websocket")
        .header("Sec-WebSocket-Version", "13")
        .header("Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==")
        .header("Sec-WebSocket-Protocol", "binary.k8s.io")
        .body(Body::empty());
    let reply = client("in-cluster").await.send(request.unwrap()).await;
    let socket = TokioIo::new(hyper::upgrade::on(reply.unwrap()).await.unwrap());
    let mut messages = WebSocketStream::from_raw_socket(socket, Role::Client, None).await;
    while let Some(message) = messages.next().await {
        print!("{}", message.unwrap().into_text().unwrap());
    }
}

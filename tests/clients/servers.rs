//! Prometheus and Traefik, with in-cluster settings only, as they run in a pod.

use std::{collections::BTreeSet, convert::Infallible, fs, path::Path, process::Command};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Response, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    programs::{in_pod, installed, is_refused},
    stage::Stage,
    support::*,
};

const INGRESSES: Kind = Kind::new("networking.k8s.io", "v1", "ingresses", "Ingress");
const ENDPOINT_SLICES: Kind =
    Kind::new("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice");

/// `program` in a pod whose service variables lead to the API server, or to nsmux if it is given.
fn pod(stage: &Stage, program: &str, nsmux: Option<&Nsmux>) -> Command {
    let (address, ca_file) = match nsmux {
        Some(nsmux) => (nsmux.address(), nsmux.state_dir().join("ca.crt")),
        None => (stage.cluster.address(), stage.cluster.pki().ca_file.clone()),
    };
    in_pod(
        &installed(program),
        address.port(),
        &ca_file,
        &stage.account,
    )
}

/// Stands in for a pod's container: answers every request with `body`, on a loopback port.
pub async fn backend(body: impl Into<Bytes>) -> u16 {
    let body = Full::new(body.into());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let body = body.clone();
            let answer = service_fn(move |_| {
                std::future::ready(Ok::<_, Infallible>(Response::new(body.clone())))
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), answer));
        }
    });
    port
}

/// The body of a 200, or nothing for any other answer and for a server that is not up yet.
async fn fetch(port: &Port, path: &str) -> Option<String> {
    let client = Client::new(format!("http://{}", port.address()), None);
    let reply = client.request(http::Method::GET, path).send().await.ok()?;
    reply.error_for_status().ok()?.text().await.ok()
}

fn write_json(folder: &Path, name: &str, content: &Value) -> String {
    let file = folder.join(name);
    fs::write(&file, content.to_string()).unwrap();
    file.display().to_string()
}

async fn run_pod(stage: &Stage, namespace: &str, name: &str) {
    let port = backend("answer 42\n").await;
    let container = json!({"name": "app", "image": "app", "ports": [{"containerPort": port}]});
    let pod = json!({"metadata": {"name": name}, "spec": {"containers": [container]}});
    let admin = stage.cluster.admin();
    let mut pod = admin.create(PODS, namespace, pod).await;
    pod["status"] =
        json!({"phase": "Running", "podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]});
    admin
        .put(&format!("{}/status", PODS.object(namespace, name)), &pod)
        .await
        .ok();
}

fn prometheus(stage: &Stage, nsmux: Option<&Nsmux>, port: &Port) -> Command {
    let folder = scratch();
    let config = json!({
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{
            "job_name": "pods",
            "kubernetes_sd_configs": [{"role": "pod"}],
            "relabel_configs": [{
                "source_labels": ["__meta_kubernetes_namespace", "__meta_kubernetes_pod_name"],
                "separator": "/",
                "target_label": "pod",
            }],
        }],
    });
    let mut command = pod(stage, "conda/bin/prometheus", nsmux);
    command.arg(format!(
        "--config.file={}",
        write_json(&folder, "prometheus.yml", &config)
    ));
    command
        .arg(format!("--web.listen-address={}", port.address()))
        .current_dir(folder);
    command
}

/// Waits until the pods that Prometheus has scraped are just those with these names in the set.
async fn scraped(stage: &Stage, port: &Port, names: &[&str]) {
    let keys_in = |namespace| names.iter().map(move |name| format!("{namespace}/{name}"));
    let expected: BTreeSet<_> = stage.set().into_iter().flat_map(keys_in).collect();
    eventually(&format!("samples from {expected:?}"), async || {
        let reply: Value =
            serde_json::from_str(&fetch(port, "/api/v1/query?query=answer==42").await?).unwrap();
        let series = reply["data"]["result"].as_array()?.iter();
        let pods: BTreeSet<_> = series
            .map(|series| series["metric"]["pod"].as_str().unwrap().to_owned())
            .collect();
        (pods == expected).then_some(())
    })
    .await;
}

#[tokio::test]
async fn prometheus_discovers_and_scrapes_pods() {
    let stage = Stage::new(&[PODS]).await;
    for namespace in stage.everywhere() {
        run_pod(&stage, namespace, "early").await;
    }
    is_refused(&mut prometheus(&stage, None, &Port::reserve())).await;

    let nsmux = stage.nsmux(&["--tls"]).await;
    let port = Port::reserve();
    let _prometheus = Process::spawn(&mut prometheus(&stage, Some(&nsmux), &port));
    scraped(&stage, &port, &["early"]).await;

    for namespace in stage.everywhere() {
        run_pod(&stage, namespace, "late").await;
    }
    scraped(&stage, &port, &["early", "late"]).await;
    assert!(
        !fetch(&port, "/api/v1/targets")
            .await
            .unwrap()
            .contains(&stage.outside)
    );
}

fn traefik(stage: &Stage, nsmux: Option<&Nsmux>, port: &Port) -> Command {
    let mut command = pod(stage, "conda/bin/traefik", nsmux);
    command.args([
        "--global.checkNewVersion=false",
        "--global.sendAnonymousUsage=false",
    ]);
    // An EndpointSlice may not hold a loopback address, so the Services name the backends themselves.
    command.arg("--providers.kubernetesIngress.allowExternalNameServices=true");
    command.arg(format!("--entryPoints.web.address={}", port.address()));
    command
}

/// Makes an Ingress of `class` that leads `/NAMESPACE/NAME` to a backend which answers with that path.
async fn expose(stage: &Stage, namespace: &str, name: &str, class: &str) {
    let path = format!("/{namespace}/{name}");
    let port = backend(path.clone()).await;
    let admin = stage.cluster.admin();
    let service =
        json!({"type": "ExternalName", "externalName": "127.0.0.1", "ports": [{"port": port}]});
    admin
        .create(
            SERVICES,
            namespace,
            json!({"metadata": {"name": name}, "spec": service}),
        )
        .await;

    let route = json!({"path": path, "pathType": "Exact", "backend": {"service": {"name": name, "port": {"number": port}}}});
    let ingress = json!({"ingressClassName": class, "rules": [{"http": {"paths": [route]}}]});
    admin
        .create(
            INGRESSES,
            namespace,
            json!({"metadata": {"name": name}, "spec": ingress}),
        )
        .await;
}

#[tokio::test]
async fn traefik_routes_an_ingress_that_names_its_class() {
    let stage = Stage::new(&[INGRESSES, SERVICES, ENDPOINT_SLICES, SECRETS]).await;
    is_refused(&mut traefik(&stage, None, &Port::reserve())).await;

    let class = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IngressClass",
        "metadata": {"name": "traefik"},
        "spec": {"controller": "traefik.io/ingress-controller"},
    });
    let class = write_json(&scratch(), "class.yaml", &class);
    let nsmux = stage
        .nsmux(&["--tls", "--empty=nodes", "--static", &class])
        .await;
    let port = Port::reserve();
    expose(&stage, &stage.outside, "web", "traefik").await;
    expose(&stage, &stage.a, "foreign", "another").await;
    let _traefik = Process::spawn(&mut traefik(&stage, Some(&nsmux), &port));

    // Traefik is running by the second round, so that Ingress comes by a watch.
    for namespace in stage.set() {
        expose(&stage, namespace, "web", "traefik").await;
        let path = format!("/{namespace}/web");
        assert_eq!(
            eventually(&path, async || fetch(&port, &path).await).await,
            path
        );
    }
    assert_eq!(fetch(&port, &format!("/{}/web", stage.outside)).await, None);
    assert_eq!(fetch(&port, &format!("/{}/foreign", stage.a)).await, None);
}

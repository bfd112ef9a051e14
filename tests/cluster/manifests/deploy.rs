use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{as_kubectl_reads, kubectl_on, nsmux, read, repository};
use crate::support::*;

const INJECT: &str = "--namespaces team-a,team-b --image registry.example/nsmux:0.2.0";

async fn kustomized(cluster: &Cluster) -> String {
    let mut kustomize = kubectl(cluster.admin_kubeconfig(), ["kustomize"]);
    run(kustomize.arg(repository("deploy/kustomize/example")))
        .await
        .ok()
}

/// What the Helm plugin's command makes of the cluster-wide install.
async fn post_rendered(options: &str) -> String {
    let plugin: Value = serde_saphyr::from_str(&read("deploy/helm/plugin.yaml")).unwrap();
    let command = &plugin["runtimeConfig"]["platformCommand"][0];
    assert_eq!(command["command"], "nsmux");
    let args = format!(
        "{} {INJECT} {options}",
        command["args"][0].as_str().unwrap()
    );
    nsmux(&args, read("deploy/plain/cluster-wide.yaml"))
        .await
        .ok()
}

/// The Deployment that OLM would create.
fn olm_deployment() -> Value {
    let version: Value =
        serde_saphyr::from_str(&read("deploy/olm/clusterserviceversion.yaml")).unwrap();
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "operator", "namespace": "operators"},
        "spec": version["spec"]["install"]["spec"]["deployments"][0]["spec"],
    })
}

async fn pod_in(cluster: &Cluster, manifests: &str) -> Value {
    let mut objects = as_kubectl_reads(cluster, manifests).await.into_iter();
    let mut deployment = objects.find(|one| one["kind"] == "Deployment").unwrap();
    deployment["spec"]["template"]["spec"].take()
}

#[tokio::test]
async fn every_example_passes_a_server_side_dry_run_under_restricted_pod_security() {
    let cluster = Cluster::shared().await;
    let restricted = json!({"pod-security.kubernetes.io/warn": "restricted"});
    for namespace in ["operators", "team-a", "team-b"] {
        cluster
            .create_namespace(namespace, restricted.clone())
            .await;
    }
    // Stand-ins that take any fields, since these CRDs belong to other projects.
    for (group, version, plural, kind) in [
        (
            "operators.coreos.com",
            "v1alpha1",
            "clusterserviceversions",
            "ClusterServiceVersion",
        ),
        (
            "operators.coreos.com",
            "v1",
            "operatorgroups",
            "OperatorGroup",
        ),
        ("monitoring.coreos.com", "v1", "podmonitors", "PodMonitor"),
        (
            "monitoring.coreos.com",
            "v1",
            "prometheusrules",
            "PrometheusRule",
        ),
    ] {
        cluster
            .install(Kind::new(group, version, plural, kind))
            .await;
    }

    let mut examples = vec![
        kustomized(&cluster).await,
        post_rendered("").await,
        post_rendered("--ordinary-container").await,
        olm_deployment().to_string(),
    ];
    for folder in ["deploy/plain", "deploy/olm", "deploy/prometheus"] {
        let files = std::fs::read_dir(repository(folder)).unwrap();
        let files = files.map(|file| file.unwrap().path());
        let files = files.filter(|file| !file.ends_with("kustomization.yaml"));
        examples.extend(files.map(|file| std::fs::read_to_string(file).unwrap()));
    }
    let kubeconfig = cluster.admin_kubeconfig();
    let dry_run = "apply --dry-run=server --validate=strict --warnings-as-errors";
    kubectl_on(&kubeconfig, dry_run, &examples.join("\n---\n"))
        .await
        .ok();

    let lax = post_rendered("")
        .await
        .replace("Escalation: false", "Escalation: true");
    let refused = kubectl_on(&kubeconfig, dry_run, &lax).await;
    assert!(refused.stderr.contains("PodSecurity"), "{refused:?}");
}

#[tokio::test]
async fn the_generated_examples_are_up_to_date() {
    assert_eq!(
        read("deploy/plain/roles-only.yaml"),
        post_rendered("").await
    );
    let rbac =
        "rbac --namespaces-file deploy/kustomize/example/namespaces deploy/plain/cluster-wide.yaml";
    assert_eq!(
        read("deploy/kustomize/example/roles.yaml"),
        nsmux(rbac, "").await.ok()
    );
}

#[tokio::test]
async fn the_written_out_sidecars_differ_from_injects_only_in_their_set() {
    let cluster = Cluster::shared().await;
    let without_set = |mut pod: Value| {
        let is_shared = |one: &Value| {
            one["name"] != "nsmux-config"
                && !one
                    .as_str()
                    .is_some_and(|arg| arg.contains("namespaces") || arg == "--granted-only")
        };
        for list in [
            "/volumes",
            "/initContainers/0/volumeMounts",
            "/initContainers/0/args",
        ] {
            pod.pointer_mut(list)
                .unwrap()
                .as_array_mut()
                .unwrap()
                .retain(is_shared);
        }
        let sidecar = &mut pod["initContainers"][0];
        (sidecar["env"], sidecar["image"]) = (Value::Null, Value::Null);
        pod
    };
    let injected = without_set(pod_in(&cluster, &post_rendered("").await).await);
    for manifests in [kustomized(&cluster).await, olm_deployment().to_string()] {
        assert_eq!(without_set(pod_in(&cluster, &manifests).await), injected);
    }
}

#[test]
fn the_manual_lists_every_metric_and_the_alerts_use_no_other() {
    let metrics = |path: &str| -> BTreeSet<String> {
        let text = read(path);
        let words = text.split(|c: char| !c.is_ascii_lowercase() && c != '_');
        let names = words.filter(|word| word.starts_with("nsmux_") && word.len() > 6);
        names
            .map(|name| name.trim_end_matches("_bucket").to_owned())
            .collect()
    };
    let exported = metrics("src/telemetry/metrics.rs");
    assert_eq!(metrics("docs/metrics.md"), exported);
    let alerted = metrics("deploy/prometheus/alerts.yaml");
    assert!(
        !alerted.is_empty() && alerted.is_subset(&exported),
        "{alerted:?}"
    );
}

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;

use super::*;

const API: &str = "monitoring.coreos.com/v1";

/// What the operator wrote for the Prometheus in a namespace.
async fn configuration(operator: &Operator, namespace: &str) -> String {
    let secret = operator.get(namespace, "secret/prometheus-main").await;
    let mut text = String::new();
    if let Some(data) = secret["data"]["prometheus.yaml.gz"].as_str() {
        let packed = BASE64_STANDARD.decode(data).unwrap();
        GzDecoder::new(&*packed).read_to_string(&mut text).unwrap();
    }
    text
}

#[tokio::test]
async fn prometheus_operator_configures_a_prometheus_from_the_monitors_of_the_set() {
    let operator = Operator::new("prometheus-operator").await;
    let manifests = operator.manifests("bundle.yaml", "default");
    let image = "quay.io/prometheus-operator/prometheus-operator:v0.95.2";
    operator.install(&manifests, image).await;

    let [outside, a, b] = operator.namespaces();
    for namespace in [outside, a, b] {
        let monitor = json!({
            "apiVersion": API, "kind": "ServiceMonitor", "metadata": {"name": "web"},
            "spec": {"selector": {}, "endpoints": [{"port": "metrics"}]},
        });
        operator.apply(namespace, monitor).await;
        // It selects the monitors of all namespaces. The node has no image for it to run.
        let prometheus = json!({
            "apiVersion": API, "kind": "Prometheus", "metadata": {"name": "main"},
            "spec": {"replicas": 0, "serviceMonitorSelector": {}, "serviceMonitorNamespaceSelector": {}},
        });
        operator.apply(namespace, prometheus).await;
    }
    let job = |namespace: &str| format!("serviceMonitor/{namespace}/web/0");
    for namespace in [a, b] {
        let owner = "/metadata/ownerReferences/0/kind";
        operator
            .wait_for(
                namespace,
                "statefulset/prometheus-main",
                owner,
                "Prometheus",
            )
            .await;
        patiently("both monitors to be scraped, and the status", async || {
            let text = configuration(&operator, namespace).await;
            assert!(!text.contains(&job(outside)), "{text}");
            let prometheus = operator.get(namespace, "prometheus/main").await;
            let conditions = prometheus["status"]["conditions"].as_array();
            let reconciled = |one: &Value| one["type"] == "Reconciled" && one["status"] == "True";
            text.contains(&job(a))
                && text.contains(&job(b))
                && conditions.is_some_and(|all| all.iter().any(reconciled))
        })
        .await;
    }
    let delete = ["delete", "servicemonitor/web", "-n", b];
    operator.tenant.kubectl(&delete).await.ok();
    patiently("the deleted monitor to go", async || {
        !configuration(&operator, a).await.contains(&job(b))
    })
    .await;

    assert!(
        operator
            .get(outside, "statefulset/prometheus-main")
            .await
            .is_null()
    );
    assert!(operator.get(outside, "prometheus/main").await["status"].is_null());
    operator.assert_never_restarted().await;
}

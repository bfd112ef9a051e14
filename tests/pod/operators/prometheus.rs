use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;

use super::*;
use crate::page;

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

/// Runs the commands of the manual's guide, as they are written.
async fn installed_by_the_guide() -> Operator {
    let namespaces = ["ops", "team-a", "team-b", "team-c"].map(String::from);
    let operator = Operator::within(namespaces, "prometheus-operator").await;
    let bundle = fs::read_to_string(operator.module.join("bundle.yaml")).unwrap();
    let image = "quay.io/prometheus-operator/prometheus-operator:v0.95.2";
    let folder = scratch();
    fs::write(
        folder.join("bundle.yaml"),
        with_local_image(&bundle, image, operator.name),
    )
    .unwrap();
    for step in page::steps("docs/operators.md", "") {
        let user = if step.is_administrators() {
            "admin"
        } else {
            "deployer"
        };
        let mut shell = operator.tenant.node.shell(user, &step.command);
        let process = Process::spawn(shell.env("NSMUX_IMAGE", IMAGE).current_dir(&folder));
        patiently(&step.command, async || !process.is_running()).await;
        step.check(&process.output().await);
        if step.is_administrators() {
            operator.crds_are_served().await;
        }
    }
    operator
}

#[tokio::test]
async fn prometheus_operator_installed_by_the_guide_configures_a_prometheus_from_the_monitors_of_the_set()
 {
    let operator = installed_by_the_guide().await;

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

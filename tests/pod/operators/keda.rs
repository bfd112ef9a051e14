use super::*;

const API_SERVICE: &str = "apiservice/v1beta1.external.metrics.k8s.io";

fn scaled_object(name: &str) -> Value {
    let hours = json!({"timezone": "UTC", "start": "0 0 * * *", "end": "59 23 * * *", "desiredReplicas": "1"});
    json!({
        "apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": name},
        "spec": {"scaleTargetRef": {"name": "web"}, "triggers": [{"type": "cron", "metadata": hours}]},
    })
}

/// The node routes no Service's address, so the adapter cannot ask the operator for a metric.
#[tokio::test]
#[ignore = "builds an operator that CI does not"]
async fn keda_serves_its_api_and_makes_the_autoscaler_of_a_scaled_object() {
    let operator = Operator::new("keda-operator").await;
    operator.import(&["keda-adapter", "keda-webhooks"]).await;
    let mut manifests = operator.kustomized("config/default").await;
    for (image, name) in [
        ("keda", "keda-operator"),
        ("keda-metrics-apiserver", "keda-adapter"),
        ("keda-admission-webhooks", "keda-webhooks"),
    ] {
        manifests = with_local_image(&manifests, &format!("ghcr.io/kedacore/{image}:main"), name);
    }
    let folder = operator
        .install_all(&manifests, &[&format!("--grant {API_SERVICE}")])
        .await;
    for deployment in ["keda-operator", "keda-metrics-apiserver", "keda-admission"] {
        operator.is_ready(deployment).await;
    }
    let [outside, a, b] = operator.namespaces();
    operator
        .wait_for(a, API_SERVICE, "/status/conditions/0/status", "True")
        .await;

    let labels = json!({"app": "web"});
    let pod = json!({"containers": [{"name": "web", "image": "localhost/sandbox:test"}]});
    let web = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    for namespace in [outside, a, b] {
        operator.apply_as_tenant(namespace, web.clone()).await.ok();
        operator
            .apply_as_tenant(namespace, scaled_object("web"))
            .await
            .ok();
    }
    for namespace in [a, b] {
        operator
            .wait_for(
                namespace,
                "hpa/keda-hpa-web",
                "/spec/scaleTargetRef/name",
                "web",
            )
            .await;
        let finalizer = "/metadata/finalizers/0";
        operator
            .wait_for(
                namespace,
                "scaledobject/web",
                finalizer,
                "finalizer.keda.sh",
            )
            .await;
        let second = operator
            .apply_as_tenant(namespace, scaled_object("second"))
            .await;
        assert!(
            second.stderr.contains("is already managed by"),
            "{second:?}"
        );
    }
    operator
        .apply_as_tenant(outside, scaled_object("second"))
        .await
        .ok();
    assert!(operator.get(outside, "hpa/keda-hpa-web").await.is_null());

    // In the printed order, its finalizers run, and no APIService is left to hold up the others.
    let uninstall = format!(
        "kubectl delete scaledobjects --all -n {a}; kubectl delete scaledobjects --all -n {b}; \
         kubectl delete -f install.yaml"
    );
    operator.shell("deployer", &folder, &uninstall).await;
    operator.run_printed(&folder, "To uninstall").await;
    assert!(operator.get(a, API_SERVICE).await.is_null());
}

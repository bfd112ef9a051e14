use std::os::unix::fs::PermissionsExt;

use super::*;

fn cluster(namespace: &str, name: &str, parameters: Value) -> Value {
    json!({
        "apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "instances": 1, "imageName": "localhost/postgres:17", "storage": {"size": "1Gi"},
            "postgresql": {"parameters": parameters},
        },
    })
}

/// The node has no provisioner.
async fn add_volume(operator: &Operator, namespace: &str) {
    let folder = scratch();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": namespace},
        "spec": {
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": folder}, "claimRef": {"namespace": namespace, "name": "db-1"},
        },
    });
    operator
        .tenant
        .apply("admin", &volume.to_string())
        .await
        .ok();
}

#[tokio::test]
async fn cloudnative_pg_runs_postgres_and_its_webhooks_judge_only_the_set() {
    let operator = Operator::new("cloudnative-pg").await;
    let tenant = &operator.tenant;
    tenant
        .node
        .import(&built("postgres").await.join("image.tar"))
        .await;
    let manifests = operator.manifests("releases/cnpg-1.30.2.yaml");
    let image = "ghcr.io/cloudnative-pg/cloudnative-pg:1.30.2";
    let options = [
        "--empty nodes",
        "--grant read:podmonitors.monitoring.coreos.com",
        "--grant read:volumesnapshots.snapshot.storage.k8s.io",
    ];
    operator.install(&manifests, image, &options).await;

    let [outside, a, b] = operator.namespaces();
    // Only the validating webhook knows that this parameter is fixed.
    let try_invalid = async |namespace| {
        let invalid = cluster(namespace, "invalid", json!({"port": "1"}));
        tenant.apply("admin", &invalid.to_string()).await
    };
    for namespace in [a, b] {
        patiently("the webhook to refuse a Cluster", async || {
            let output = try_invalid(namespace).await;
            assert!(!output.status.success(), "{output:?}");
            output.stderr.contains("fixed configuration parameter")
        })
        .await;
    }
    try_invalid(outside).await.ok();

    for namespace in [outside, a, b] {
        add_volume(&operator, namespace).await;
        operator
            .apply(namespace, cluster(namespace, "db", json!({})))
            .await;
    }
    for namespace in [a, b] {
        let healthy = "Cluster in healthy state";
        operator
            .wait_for(namespace, "cluster/db", "/status/phase", healthy)
            .await;
        let exec = ["exec", "db-1", "-n", namespace, "-c=postgres", "--"];
        let query = ["psql", "-tA", "app", "-c", "select current_database()"];
        assert_eq!(
            tenant
                .kubectl(&[exec.as_slice(), &query].concat())
                .await
                .ok(),
            "app\n"
        );
    }

    // The mutating webhook fills this in.
    let bootstrap =
        async |namespace| operator.get(namespace, "cluster/db").await["spec"]["bootstrap"].take();
    assert!(bootstrap(a).await.is_object() && bootstrap(outside).await.is_null());
    assert!(operator.get(outside, "cluster/db").await["status"].is_null());
    assert!(operator.get(outside, "secret/db-ca").await.is_null());

    let children = "configmaps,secrets,services";
    let before = operator.versions(b, children).await;
    operator.leave_only_the_first().await;
    let delete = ["delete", "service/db-ro", "-n", a];
    tenant.kubectl(&delete).await.ok();
    operator
        .wait_for(a, "service/db-ro", "/kind", "Service")
        .await;
    assert_eq!(operator.versions(b, children).await, before);
    operator.assert_never_restarted().await;
}

//! A tenant's install: trying it first, and quotas.

use serde_json::{Value, json};

use super::{kubectl_on, nsmux, read, tenant::Tenant};
use crate::support::*;

fn plain_operator(tenant: &Tenant) -> String {
    read("deploy/plain/cluster-wide.yaml").replace("operators", &tenant.home)
}

#[tokio::test]
async fn check_says_what_would_be_refused_and_changes_nothing() {
    let cluster = Cluster::shared().await;
    let tenant = Tenant::new(&cluster).await;
    let (home, [a, b]) = (&tenant.home, &tenant.set);
    let inject = format!("inject --image nsmux:test --namespaces {a},{b}");
    let plain = plain_operator(&tenant);
    let output = tenant.check(&plain, "").await;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(
        output.stdout.starts_with("ClusterRole operator: "),
        "{output:?}"
    );
    assert!(
        output.stdout.contains("2 of 4 objects would be refused"),
        "{output:?}"
    );

    // A binding of a Role that the dry run did not store is not refused.
    let injected = nsmux(&inject, &plain).await.ok();
    assert!(
        tenant
            .check(&injected, "")
            .await
            .ok()
            .starts_with("0 of 9 objects")
    );
    assert_eq!(
        cluster
            .admin()
            .get(&DEPLOYMENTS.object(home, "operator"))
            .await
            .status,
        404
    );

    let widget = "---\n{apiVersion: absent.example.com/v1, kind: Widget, metadata: {name: w}}\n";
    let more = injected
        .replace("  - pods\n", "  - widgets\n")
        .replace("serviceAccountName", "serviceAccountname");
    let findings = tenant.check(&(more + widget), "-o json").await.stdout;
    let findings: Value = serde_json::from_str(&findings).unwrap();
    let reason = |kind: &str| {
        let mut objects = findings["objects"].as_array().unwrap().iter();
        let row = objects.find(|row| row["kind"] == kind).unwrap();
        assert_eq!(row["result"], "refused", "{row}");
        row["reason"].as_str().unwrap()
    };
    assert!(reason("Role").contains("not currently held"));
    assert!(reason("Deployment").contains("unknown field"));
    assert!(reason("Widget").contains("no such kind"));

    kubectl_on(&tenant.user.kubeconfig(), "apply", &injected)
        .await
        .ok();
    assert_eq!(
        tenant.check(&injected, "").await.ok(),
        "0 of 9 objects would be refused.\n"
    );
    let neighbours = injected.replace(&format!("nsmux/home: {home}"), "nsmux/home: other");
    let output = tenant.check(&neighbours, "").await;
    assert!(
        output
            .stdout
            .contains(&format!("it belongs to the install in {home}")),
        "{output:?}"
    );
}

#[tokio::test]
async fn the_injected_pod_passes_a_quota_on_limits_and_check_finds_one_that_does_not() {
    let cluster = Cluster::shared().await;
    let tenant = Tenant::new(&cluster).await;
    let quotas = Kind::new("", "v1", "resourcequotas", "ResourceQuota");
    let hard = json!({"limits.cpu": "4", "limits.memory": "4Gi"});
    let quota = json!({"metadata": {"name": "limits"}, "spec": {"hard": hard}});
    let mut quota = cluster.admin().create(quotas, &tenant.home, quota).await;
    quota["status"] = json!({"hard": hard, "used": {"limits.cpu": "0", "limits.memory": "0"}});
    let status = quotas.object(&tenant.home, "limits") + "/status";
    cluster.admin().put(&status, &quota).await.ok();

    let limits = "limits: {cpu: 200m, memory: 64Mi}\n          requests:";
    let vendor = plain_operator(&tenant).replace("requests:", limits);
    let inject = format!("inject --image nsmux:test --namespaces {}", tenant.set[0]);
    let unlimited = nsmux(&format!("{inject} --sidecar-limits none"), &vendor)
        .await
        .ok();
    until("the quota to take effect", async || {
        let output = tenant.check(&unlimited, "").await;
        output.stdout.contains("its pod: ")
            && output.stdout.contains("must specify limits.cpu for: nsmux")
    })
    .await;
    tenant
        .check(&nsmux(&inject, &vendor).await.ok(), "")
        .await
        .ok();
}

#[tokio::test]
async fn the_api_server_puts_the_injected_pod_in_the_class_of_the_original() {
    let cluster = Cluster::shared().await;
    let [home] = cluster.namespaces(["home"]).await;
    Account::create(&cluster, &home, "operator").await;
    let both = json!({"cpu": "1", "memory": "1Gi"});
    let (requests, limits) = (json!({"requests": both}), json!({"limits": both}));
    let mut cases = vec![
        (json!({}), Value::Null),
        (requests.clone(), Value::Null),
        (limits.clone(), Value::Null),
    ];
    if cluster.minor() >= 34 {
        cases.extend([
            (requests.clone(), requests.clone()),
            (requests, limits.clone()),
            (limits.clone(), limits),
        ]);
    }
    for (of_app, of_pod) in cases {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": home}, "spec": {
            "serviceAccountName": "operator", "containers": [{"name": "app", "image": "app", "resources": of_app}],
        }});
        if !of_pod.is_null() {
            pod["spec"]["resources"] = of_pod;
        }
        let class = async |manifests: &str| {
            let create = "create --dry-run=server -o=jsonpath={.status.qosClass}";
            kubectl_on(&cluster.admin_kubeconfig(), create, manifests)
                .await
                .ok()
        };
        let injected = nsmux("inject --image nsmux:test --namespaces a", pod.to_string()).await;
        assert_eq!(
            class(&injected.ok()).await,
            class(&pod.to_string()).await,
            "{pod}"
        );
    }
}

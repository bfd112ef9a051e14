//! A tenant's install: trying it first, quotas, and a smaller set.

use serde_json::{Value, json};

use super::{kubectl_on, nsmux, read, tenant::Tenant};
use crate::support::*;

fn plain_operator(tenant: &Tenant) -> String {
    read("deploy/plain/cluster-wide.yaml").replace("operators", &tenant.home)
}

#[tokio::test]
async fn the_administrators_command_prunes_the_roles_of_a_larger_set() {
    let cluster = Cluster::shared().await;
    let (tenant, neighbour) = (Tenant::new(&cluster).await, Tenant::new(&cluster).await);
    let (operator, _) = tenant.install(&plain_operator(&tenant)).await;
    neighbour.install(&plain_operator(&neighbour)).await;
    let [a, b] = &tenant.set;
    operator.client().list(&PODS.within(b)).await;

    let smaller = tenant
        .inject(&plain_operator(&tenant), &tenant.set[..1])
        .await;
    tenant.approve(&smaller).await.ok();
    for (namespace, status) in [
        (a, 200),
        (&tenant.home, 200),
        (b, 404),
        (&neighbour.set[1], 200),
    ] {
        for kind in [ROLES, ROLE_BINDINGS] {
            let reply = cluster
                .admin()
                .get(&kind.object(namespace, "operator"))
                .await;
            assert_eq!(reply.status, status, "{namespace}");
        }
    }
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
            .starts_with("0 of 8 objects")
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
        "0 of 8 objects would be refused.\n"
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

    let limits = "- name: manager\n        resources: {limits: {cpu: 200m, memory: 64Mi}}";
    let vendor = plain_operator(&tenant).replace("- name: manager", limits);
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

use std::fs;

use serde_json::{Value, json};

use super::{assert_fails_saying, cells, kubectl_on, nsmux};
use crate::support::*;

async fn check(account: &Account, args: &str) -> Output {
    let kubeconfig = account.kubeconfig();
    nsmux(
        &format!("check --kubeconfig {} {args}", kubeconfig.display()),
        "",
    )
    .await
}

#[tokio::test]
async fn check_marks_missing_grants_and_its_advice_adds_them() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[PODS]).await;
    account.grant(&[&a], &[DEPLOYMENTS], READ).await;
    account.grant(&[&b], &[DEPLOYMENTS], &["list"]).await;
    let args = format!("--namespaces {a},{b} --resources pods,deployments.apps");

    let output = check(&account, &args).await;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    let expected = [
        "NAMESPACE RESOURCE LIST WATCH".to_owned(),
        format!("{a} pods yes yes"),
        format!("{a} deployments.apps yes yes"),
        format!("{b} pods yes yes"),
        format!("{b} deployments.apps yes NO"),
    ];
    assert_eq!(cells(&output.stdout)[..5], expected);

    let advice = output.stdout.lines().last().unwrap();
    let rbac = advice.strip_prefix("  nsmux ").unwrap();
    let roles = nsmux(rbac.strip_suffix(" | kubectl apply -f -").unwrap(), "")
        .await
        .ok();
    kubectl_on(&cluster.admin_kubeconfig(), "apply", &roles)
        .await
        .ok();
    until("check to pass", async || {
        check(&account, &args).await.status.success()
    })
    .await;
}

#[tokio::test]
async fn check_follows_per_kind_sets_and_stand_ins_and_prints_json() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[PODS]).await;
    account.grant(&[&a], &[SECRETS], READ).await;
    let config = scratch().join("nsmux.json");
    let set = json!({"namespaces": [a, b], "kinds": {"secrets": {"namespaces": [a]}}});
    fs::write(&config, json!({"sets": {"default": set}}).to_string()).unwrap();
    let args = format!(
        "--config {} --resources secrets,no --verbs list -o json",
        config.display()
    );

    let findings = check(&account, &format!("{args} --empty nodes")).await.ok();
    let expected = json!({
        "user": account.user(),
        "allowed": true,
        "grants": [
            {"namespace": "", "resource": "nodes", "verbs": {"list": "covered"}},
            {"namespace": a, "resource": "secrets", "verbs": {"list": "yes"}},
        ],
        "fixes": [],
    });
    assert_eq!(serde_json::from_str::<Value>(&findings).unwrap(), expected);
    assert_eq!(check(&account, &args).await.status.code(), Some(1));
}

#[tokio::test]
async fn check_suggests_the_kind_that_was_meant() {
    let account = Cluster::shared().await.account().await;
    let output = check(&account, "--resources deploymnets").await;
    assert_fails_saying(&output, "did you mean deployments.apps?");
}

#[tokio::test]
async fn check_asks_about_each_name_of_a_kind_that_is_served_by_name() {
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[PODS]).await;
    let rule =
        json!({"apiGroups": [""], "resources": ["nodes"], "resourceNames": ["x"], "verbs": READ});
    account.grant_rules(&[""], json!([rule])).await;
    let args = format!("--namespaces {a} --resources nodes --names nodes/x");
    assert_eq!(
        cells(&check(&account, &args).await.ok())[1],
        "(cluster) nodes covered covered"
    );
    let output = check(&account, &format!("{args},nodes/y")).await;
    assert_eq!(cells(&output.stdout)[1], "(cluster) nodes NO NO");
}

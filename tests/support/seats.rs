//! An account with a small share in Priority and Fairness.

use serde_json::json;

use super::{Account, CONFIGMAPS, Cluster, until};

const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

/// Whatever finds no seat gets a 429 at once. For a private cluster, since every level shrinks.
pub async fn give_two_seats(cluster: &Cluster, account: &Account) {
    let admin = cluster.admin();
    let add_level = async |name: &str, shares: u32| {
        let limited = json!({
            "nominalConcurrencyShares": shares,
            "borrowingLimitPercent": 0,
            "limitResponse": {"type": "Reject"},
        });
        let level =
            json!({"metadata": {"name": name}, "spec": {"type": "Limited", "limited": limited}});
        let levels = format!("{FLOW_CONTROL}/prioritylevelconfigurations");
        admin.post(&levels, &level).await.ok()
    };
    // With the built-in levels that is one share in 306, of 600 seats, rounded up.
    add_level("unused", 60).await;
    let level = add_level("two", 1).await;
    let rule = json!({
        "subjects": [{"kind": "User", "user": {"name": account.user()}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "two"}, "matchingPrecedence": 500, "rules": [rule]});
    let schema = json!({"metadata": {"name": "two"}, "spec": spec});
    admin
        .post(&format!("{FLOW_CONTROL}/flowschemas"), &schema)
        .await
        .ok();

    until("the priority level to apply", async || {
        let reply = account.client().get(&CONFIGMAPS.within("default")).await;
        reply.header("x-kubernetes-pf-prioritylevel-uid") == level["metadata"]["uid"].as_str()
    })
    .await;
    let seats = r#"apiserver_flowcontrol_nominal_limit_seats{priority_level="two"} 2"#;
    let metrics = admin.get("/metrics").await.text();
    assert!(metrics.lines().any(|line| line == seats));
}

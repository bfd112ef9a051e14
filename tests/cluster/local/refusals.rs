//! What was refused shows in the log and in `status`, with its remedy.

use serde_json::json;

use super::{reviews::review, *};

async fn refusals(nsmux: &Nsmux) -> Vec<Value> {
    let status = nsmux.admin().get("/status").await.ok();
    status["refusals"].as_array().unwrap().clone()
}

#[tokio::test]
async fn each_kind_of_refusal_is_logged_once_and_listed_with_its_remedy() {
    let cluster = Cluster::shared().await;
    let (account, [a, z]) = cluster.tenant(["a", "z"], &[DEPLOYMENTS, ROLES]).await;
    let own = &account.namespace;
    let nsmux = serve(&account, &[&a], &[]).await;
    let client = nsmux.client();
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    for _ in 0..3 {
        for path in [
            CONFIGMAPS.object(own, "settings"),
            SECRETS.within(&a),
            LEASES.within(&z),
            PODS.all(),
            NODES.all(),
            NAMESPACES.all(),
            INGRESS_CLASSES.object("", "nginx"),
        ] {
            let reply = client.accept(&format!("{PROTOBUF}, */*")).get(&path).await;
            assert!(
                reply.status == 403 && reply.text().contains("forbidden"),
                "{reply:?}"
            );
        }
        let role = json!({"metadata": {"name": "more"}, "rules": rules});
        assert_eq!(client.post(&ROLES.within(&a), &role).await.status, 403);
        let asked = json!({"verb": "get", "group": "apps", "resource": "deployments"});
        assert_eq!(review(&client, asked).await["allowed"], false);
    }

    let expected = [
        (
            "configmaps",
            format!("grant get on configmaps with a Role in {own}"),
        ),
        ("deployments.apps", "use --reviews all-verbs".into()),
        (
            "ingressclasses.networking.k8s.io",
            "resourceNames: [nginx]".into(),
        ),
        (
            "leases.coordination.k8s.io",
            format!("{z} is outside the set"),
        ),
        ("namespaces", "use --virtual-namespaces".into()),
        ("nodes", "use --empty nodes".into()),
        (
            "pods",
            "grant list on pods with a Role in each namespace".into(),
        ),
        (
            "roles.rbac.authorization.k8s.io",
            "every right that it hands out".into(),
        ),
        (
            "secrets",
            format!("grant list on secrets with a Role in {a}"),
        ),
    ];
    let listed = refusals(&nsmux).await;
    assert_eq!(listed.len(), expected.len(), "{listed:#?}");
    let mut status = Nsmux::command();
    status.args(["status", "--admin-url", &nsmux.admin_address().to_string()]);
    let table = run(&mut status).await.ok();
    nsmux
        .logged("a review of get on deployments.apps at cluster scope was refused")
        .await;
    for (refusal, (resource, remedy)) in listed.iter().zip(expected) {
        assert_eq!(
            (&refusal["resource"], &refusal["count"]),
            (&json!(resource), &json!(3))
        );
        let is_row = |row: &str| row.contains(resource) && row.contains(&remedy);
        assert!(table.lines().any(is_row), "{remedy} in\n{table}");
        assert_eq!(nsmux.logs().matches(&remedy).count(), 1, "{remedy}");
    }
}

#[tokio::test]
async fn what_nsmux_serves_or_no_right_would_mend_is_not_listed() {
    let cluster = Cluster::shared().await;
    let (account, [a, z]) = cluster.tenant(["a", "z"], &[PODS]).await;
    let nsmux = serve(&account, &[&a], &["--empty=nodes", "--confine"]).await;
    let client = nsmux.client();
    client.list(&NODES.all()).await;
    let asked = json!({"verb": "list", "resource": "pods"});
    assert_eq!(review(&client, asked).await["allowed"], true);
    let stranger = client.with_token(&cluster.account().await.token);
    assert_eq!(stranger.get(&PODS.within(&a)).await.status, 403);
    let level =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.admin().patch(NAMESPACES, "", &a, level).await;
    until("admission to refuse a pod", async || {
        client
            .post(&PODS.within(&a), &pod(&unique("x")))
            .await
            .status
            == 403
    })
    .await;
    assert_eq!(refusals(&nsmux).await, [] as [Value; 0]);

    assert_eq!(client.get(&PODS.within(&z)).await.status, 403);
    let remedy = format!("add {z} to the set, or drop --confine");
    assert_eq!(refusals(&nsmux).await[0]["remedy"], remedy);
}

#[tokio::test]
async fn a_denial_by_a_policy_of_inject_is_listed_and_another_invalid_write_is_not() {
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[CONFIGMAPS]).await;
    let (name, root) = (
        format!("nsmux.{a}"),
        "/apis/admissionregistration.k8s.io/v1",
    );
    let policy = json!({"metadata": {"name": name}, "spec": {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": a}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
        },
        "validations": [{"expression": "false", "message": "the selector must stay"}],
    }});
    let binding = json!({"metadata": {"name": name}, "spec": {"policyName": name, "validationActions": ["Deny"]}});
    let nsmux = serve(&account, &[&a], &[]).await;
    let (client, path) = (nsmux.client(), CONFIGMAPS.within(&a));
    assert_eq!(client.post(&path, &named("Not A Name")).await.status, 422);
    assert!(refusals(&nsmux).await.is_empty());

    for (plural, object) in [("policies", policy), ("policybindings", binding)] {
        cluster
            .admin()
            .post(&format!("{root}/validatingadmission{plural}"), &object)
            .await
            .ok();
    }
    until("the policy to take effect", async || {
        client.post(&path, &named(&unique("x"))).await.status == 422
    })
    .await;
    let [refusal] = &refusals(&nsmux).await[..] else {
        panic!("not one refusal");
    };
    let remedy = refusal["remedy"].as_str().unwrap();
    assert!(remedy.ends_with(": the selector must stay"), "{remedy}");
}

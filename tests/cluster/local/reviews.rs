//! A review says yes exactly when the request that it asks about is served.

use serde_json::json;

use super::*;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

pub async fn review(client: &Client, attributes: Value) -> Value {
    let question = json!({"spec": {"resourceAttributes": attributes}});
    let reply = client.post(REVIEWS, &question).await;
    assert_eq!(reply.status, 201, "{}", reply.text());
    reply.json()["status"].take()
}

/// Whether list and watch are allowed, having checked each verdict against the request itself.
async fn verdicts(client: &Client, kind: Kind) -> [bool; 2] {
    let listed = client.get(&kind.all()).await.status == 200;
    let watch = format!("{}?watch=1", kind.all());
    let served = [listed, client.try_watch(&watch).await.is_ok()];
    for (verb, served) in ["list", "watch"].into_iter().zip(served) {
        for version in ["", "*", kind.version] {
            let asked = json!({"verb": verb, "group": kind.group, "version": version, "resource": kind.plural});
            let status = review(client, asked).await;
            assert_eq!(status["allowed"], served, "{verb} {kind}: {status}");
        }
    }
    served
}

#[tokio::test]
async fn a_merged_kind_needs_its_rights_in_every_namespace_or_with_skip_in_one() {
    let cluster = Cluster::shared().await;
    let custom = cluster.custom_kind().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[custom]).await;
    account.grant(&[&a], &[SECRETS], READ).await;
    account.grant(&[&a, &b], &[DEPLOYMENTS], &["list"]).await;
    account.grant(&[&a, &b], &[SERVICES], &["watch"]).await;
    account.grant(&[&a], &[LEASES], &["list"]).await;
    account.grant(&[&b], &[LEASES], READ).await;
    let strict = serve(&account, &[&a, &b], &[]).await;
    let skipping = serve(&account, &[&a, &b], &["--on-forbidden", "skip"]).await;

    for (kind, by_default, with_skip) in [
        (custom, [true, true], [true, true]),
        (SECRETS, [false, false], [true, true]),
        (DEPLOYMENTS, [true, false], [true, false]),
        (SERVICES, [false, false], [false, false]),
        (LEASES, [true, false], [true, true]),
        (PODS, [false, false], [false, false]),
    ] {
        assert_eq!(verdicts(&strict.client(), kind).await, by_default, "{kind}");
        assert_eq!(
            verdicts(&skipping.client(), kind).await,
            with_skip,
            "{kind}"
        );
    }
    let refusal = review(
        &strict.client(),
        json!({"verb": "list", "resource": "secrets"}),
    )
    .await;
    assert!(
        refusal["reason"].as_str().unwrap().contains(&b),
        "{refusal}"
    );
}

#[tokio::test]
async fn a_review_follows_its_set_and_the_kinds_own_namespaces() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[]).await;
    account.grant(&[&a], &[SECRETS, PODS], READ).await;
    let config = json!({"defaultSet": "both", "sets": {
        "both": {"namespaces": [a, b], "kinds": {"secrets": {"namespaces": [a]}}},
        "one": {"namespaces": [a]},
        "all": {"allNamespaces": true},
    }});
    let config = new_file("config.json", &config.to_string());
    let builder = Nsmux::builder(account.kubeconfig()).env("NSMUX_CONFIG", config);
    let nsmux = builder.start().await;
    let client = nsmux.client();
    assert_eq!(verdicts(&client, SECRETS).await, [true, true]);
    assert_eq!(verdicts(&client, PODS).await, [false, false]);
    assert_eq!(
        verdicts(&client.under("/sets/one"), PODS).await,
        [true, true]
    );
    assert_eq!(
        verdicts(&client.under("/sets/all"), PODS).await,
        [false, false]
    );
}

#[tokio::test]
async fn a_cluster_scoped_kind_is_allowed_where_an_option_covers_it() {
    let cluster = Cluster::shared().await;
    let (account, [a]) = cluster.tenant(["a"], &[]).await;
    let plain = serve(&account, &[&a], &[]).await;
    let covered = serve(
        &account,
        &[&a],
        &["--virtual-namespaces", "--empty", "nodes"],
    )
    .await;
    for (kind, is_covered) in [(NAMESPACES, true), (NODES, true), (INGRESS_CLASSES, false)] {
        assert_eq!(verdicts(&plain.client(), kind).await, [false; 2]);
        assert_eq!(verdicts(&covered.client(), kind).await, [is_covered; 2]);
    }
}

#[tokio::test]
async fn other_reviews_and_other_identities_get_the_api_servers_answer() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[PODS]).await;
    let nsmux = serve(&account, &[&a], &["--empty", "nodes"]).await;
    for asked in [
        json!({"verb": "get", "resource": "pods"}),
        json!({"verb": "*", "resource": "pods"}),
        json!({"verb": "list", "resource": "*"}),
        json!({"verb": "list", "resource": "pods", "group": "*"}),
        json!({"verb": "list", "resource": "pods", "group": "../..", "version": "v1"}),
        json!({"verb": "list", "resource": "pods", "subresource": "log"}),
        json!({"verb": "list", "resource": "pods", "namespace": b}),
        json!({"verb": "list", "resource": "pods", "namespace": "kube-system"}),
        json!({"verb": "get", "resource": "nodes", "name": "any"}),
        json!({"verb": "list", "resource": "nodes", "name": "any"}),
        json!({"verb": "get", "resource": "nodes", "subresource": "proxy"}),
        json!({"verb": "get", "resource": "persistentvolumes"}),
    ] {
        let direct = review(&account.client(), asked.clone()).await;
        assert_eq!(
            review(&nsmux.client(), asked.clone()).await,
            direct,
            "{asked}"
        );
    }
    let stranger = nsmux.client().with_token(&cluster.account().await.token);
    assert_eq!(verdicts(&stranger, PODS).await, [false, false]);
    assert_eq!(verdicts(&stranger, NODES).await, [false, false]);

    let health = json!({"spec": {"nonResourceAttributes": {"verb": "get", "path": "/healthz"}}});
    let reply = nsmux.client().post(REVIEWS, &health).await.ok();
    assert_eq!(reply["status"]["allowed"], true);
    assert_eq!(nsmux.client().post(REVIEWS, &json!({})).await.status, 422);
}

#[tokio::test]
async fn a_review_of_get_says_yes_for_a_stand_in_and_grants_nothing() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[PODS]).await;
    let nsmux = serve(&account, &[&a], &["--empty=nodes", "--virtual-namespaces"]).await;
    let client = nsmux.client();
    for (resource, name, expected) in [
        ("nodes", "", true),
        ("namespaces", "", true),
        ("namespaces", &a, true),
        ("namespaces", &b, false),
    ] {
        let asked = json!({"verb": "get", "resource": resource, "name": name});
        assert_eq!(
            review(&client, asked).await["allowed"],
            expected,
            "{resource} {name}"
        );
    }
    for path in [NAMESPACES.object("", &b), NODES.object("", "any")] {
        assert_eq!(client.get(&path).await.status, 403, "{path}");
    }
}

/// kubectl asks in protobuf.
#[tokio::test]
async fn kubectl_can_i_says_yes_only_through_nsmux() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[DEPLOYMENTS]).await;
    let nsmux = serve(&account, &[&a, &b], &[]).await;
    for (kubeconfig, kind, expected) in [
        (account.kubeconfig(), "deployments", "no"),
        (nsmux.kubeconfig(), "deployments", "yes"),
        (
            nsmux.kubeconfig(),
            "secrets",
            "no - nsmux may not list secrets in namespace",
        ),
    ] {
        let output = run(&mut kubectl(
            kubeconfig,
            ["auth", "can-i", "watch", kind, "-A"],
        ))
        .await;
        assert!(output.stdout.starts_with(expected), "{}", output.stdout);
    }
    let question = json!({"spec": {"resourceAttributes": {"verb": "list", "group": "apps", "resource": "deployments"}}});
    let reply = nsmux
        .client()
        .accept(PROTOBUF)
        .post(REVIEWS, &question)
        .await;
    assert_eq!(reply.header("content-type"), Some(PROTOBUF));
    assert!(reply.body.starts_with(b"k8s\0") && reply.text().contains("\x08\x01\x12"));
    assert!(reply.text().contains("nsmux merges deployments.apps"));
}

#[tokio::test]
async fn with_all_verbs_a_right_counts_if_every_namespace_of_the_kind_has_it() {
    let cluster = Cluster::shared().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[]).await;
    let everything = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    account.grant_rules(&[&a], json!([everything])).await;
    let some = json!([
        {"apiGroups": ["apps"], "resources": ["deployments/status"], "verbs": ["update"]},
        {"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["x"], "verbs": ["patch"]},
    ]);
    account.grant_rules(&[&b], some).await;
    let config = json!({"defaultSet": "both", "sets": {
        "both": {"namespaces": [a, b], "onForbidden": "skip", "kinds": {"secrets": {"namespaces": [a]}}},
        "one": {"namespaces": [a]},
        "all": {"allNamespaces": true},
        "none": {"namespacePattern": "no-such-*"},
    }});
    account.grant_cluster(&[NAMESPACES], READ).await;
    let config = new_file("config.json", &config.to_string());
    let builder = Nsmux::builder(account.kubeconfig()).env("NSMUX_CONFIG", config);
    let nsmux = builder.args(["--reviews", "all-verbs"]).start().await;

    for (set, verb, resource, name, expected) in [
        ("both", "get", "pods", "", true),
        ("both", "delete", "pods", "", false),
        ("both", "get", "pods/log", "", false),
        ("both", "update", "deployments.apps/status", "", true),
        ("both", "update", "deployments.apps", "", false),
        ("both", "patch", "configmaps", "x", true),
        ("both", "patch", "configmaps", "", false),
        ("both", "delete", "secrets", "", true),
        ("both", "list", "pods", "", true),
        ("both", "get", "nodes", "", false),
        ("one", "get", "pods/log", "", true),
        ("one", "*", "pods", "", false),
        ("one", "get", "*", "", false),
        ("one", "get", "pods.*", "", false),
        ("one", "get", "pods/*", "", false),
        ("one", "get", "unknowns", "", false),
        ("all", "get", "pods", "", false),
        ("none", "get", "pods", "", false),
    ] {
        let (kind, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let (plural, group) = kind.split_once('.').unwrap_or((kind, ""));
        let asked = json!({"verb": verb, "group": group, "resource": plural, "subresource": subresource, "name": name});
        let status = review(&nsmux.client().under(&format!("/sets/{set}")), asked).await;
        assert_eq!(
            status["allowed"], expected,
            "{set} {verb} {resource}: {status}"
        );
    }
    for (resource, expected) in [("deployments/status", true), ("deployments/*", false)] {
        let asked = json!({"verb": "update", "group": "apps", "resource": resource});
        let status = review(&nsmux.client().under("/sets/one"), asked).await;
        assert_eq!(status["allowed"], expected, "{resource}");
    }
    let can_i = ["auth", "can-i", "delete", "pods", "-A"];
    let said = run(&mut kubectl(nsmux.kubeconfig(), can_i)).await.stdout;
    assert_eq!(
        said,
        format!("no - nsmux may not delete pods in namespace {b:?}\n")
    );
}

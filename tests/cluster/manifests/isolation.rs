//! What an installed operator can reach of other tenants.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    kubectl_on, serve_as_sidecar,
    tenant::{Files, Tenant, grants_for, has_policies},
};
use crate::support::*;

const MUTATING: Kind = Kind::new(
    "admissionregistration.k8s.io",
    "v1",
    "mutatingwebhookconfigurations",
    "MutatingWebhookConfiguration",
);
const API_SERVICES: Kind = Kind::new("apiregistration.k8s.io", "v1", "apiservices", "APIService");

/// Applies a JSON patch that sets one value, in a dry run.
async fn try_to_set(account: &Account, path: &str, field: &str, value: Value) -> Reply {
    let patch = json!([{"op": "add", "path": field, "value": value}]);
    let request = account
        .client()
        .request(Method::PATCH, &format!("{path}?dryRun=All"));
    let request = request.header("content-type", "application/json-patch+json");
    Reply::of(request.body(patch.to_string())).await
}

/// Whether a webhook that is down keeps such an object from being created.
async fn is_hooked(cluster: &Cluster, kind: Kind, namespace: &str) -> bool {
    let object = json!({"metadata": {"name": "x", "labels": {"hooked": "demo"}}});
    let path = format!("{}?dryRun=All", kind.within(namespace));
    let reply = cluster.admin().post(&path, &object).await;
    assert!(
        reply.status == 201 || reply.message().contains("failed calling webhook"),
        "{reply:?}"
    );
    reply.status != 201
}

/// These need a cluster of their own: an APIService that is down holds up every namespace's deletion.
#[tokio::test]
async fn an_operator_with_webhooks_reaches_no_other_tenant() {
    let cluster = Cluster::private().await;
    let (first, second) = (Tenant::new(&cluster).await, Tenant::new(&cluster).await);
    let (operator, files) = first
        .install(
            &first.webhook_operator("demo"),
            &grants_for("demo", &cluster),
        )
        .await;

    its_webhooks_apply_to_its_namespaces_alone(&first, &second).await;
    an_account_that_the_input_never_creates_gets_only_roles(&first, &second).await;
    it_may_write_only_its_own_objects(&cluster, &operator).await;
    its_sidecar_lists_just_those(&cluster, &operator, &files).await;
    if has_policies(&cluster) {
        it_may_register_its_webhook_but_not_widen_it(&first, &operator).await;
        a_second_tenant_overwrites_nothing(&first, &second).await;
    }
}

async fn its_webhooks_apply_to_its_namespaces_alone(tenant: &Tenant, other: &Tenant) {
    let cluster = &tenant.cluster;
    for kind in [CONFIGMAPS, SECRETS] {
        for namespace in tenant.set.iter().chain([&tenant.home]) {
            until("the webhook to take effect", async || {
                is_hooked(cluster, kind, namespace).await
            })
            .await;
        }
        assert!(!is_hooked(cluster, kind, &other.home).await);
    }
}

async fn an_account_that_the_input_never_creates_gets_only_roles(tenant: &Tenant, other: &Tenant) {
    tenant
        .user
        .client()
        .create(SERVICE_ACCOUNTS, &tenant.home, named("absent"))
        .await;
    let absent = Account::existing(&tenant.cluster, &tenant.home, "absent")
        .await
        .client();
    absent.list(&SECRETS.within(&tenant.set[0])).await;
    for path in [
        SECRETS.all(),
        SECRETS.within(&other.home),
        MUTATING.object("", "demo"),
    ] {
        assert_eq!(absent.get(&path).await.status, 403, "{path}");
    }
}

async fn it_may_write_only_its_own_objects(cluster: &Cluster, operator: &Account) {
    cluster.admin().create(MUTATING, "", named("theirs")).await;
    let theirs = MUTATING.object("", "theirs");
    assert_eq!(
        try_to_set(operator, &theirs, "/webhooks", json!([]))
            .await
            .status,
        403
    );
    let client = operator.client();
    assert_eq!(
        client.post(&MUTATING.all(), &named("more")).await.status,
        403
    );
    let own = MUTATING.object("", "demo");
    assert_eq!(client.send(Method::DELETE, &own, None).await.status, 403);
    client.get(&own).await.ok();
}

async fn its_sidecar_lists_just_those(cluster: &Cluster, operator: &Account, files: &Files) {
    let sidecar = serve_as_sidecar(cluster, &files.for_user, operator).await;
    for (kind, own) in [
        (MUTATING, "demo"),
        (CRDS, "widgets.demo.example.com"),
        (API_SERVICES, "v1.api.demo.example.com"),
    ] {
        assert_eq!(operator.client().get(&kind.all()).await.status, 403);
        let list = sidecar.client().list(&kind.all()).await;
        let names: Vec<&Value> = items(&list)
            .iter()
            .map(|one| &one["metadata"]["name"])
            .collect();
        assert_eq!(names, [own]);
    }
}

fn ca_bundle(cluster: &Cluster) -> Value {
    use base64::prelude::*;
    BASE64_STANDARD.encode(&cluster.pki().ca_pem).into()
}

async fn it_may_register_its_webhook_but_not_widen_it(tenant: &Tenant, operator: &Account) {
    let cluster = &tenant.cluster;
    let webhook = MUTATING.object("", "demo");
    let crd = CRDS.object("", "widgets.demo.example.com");
    let service = API_SERVICES.object("", "v1.api.demo.example.com");
    until("the policy to take effect", async || {
        try_to_set(
            operator,
            &webhook,
            "/webhooks/0/namespaceSelector",
            json!({}),
        )
        .await
        .status
            == 403
    })
    .await;

    let owner =
        |kind, name: &str| json!([{"apiVersion": "v1", "kind": kind, "name": name, "uid": "0"}]);
    let rule = |group, resources: &[&str]| json!([{"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources}]);
    let mut another = operator.client().get(&webhook).await.ok()["webhooks"][0].take();
    another["name"] = "another.example.com".into();
    let (selector, rules) = (
        "/webhooks/0/namespaceSelector/matchExpressions",
        "/webhooks/0/rules",
    );
    let conversion = "/spec/conversion/webhook/clientConfig";
    let (owners, url) = (
        "/metadata/ownerReferences",
        json!({"url": "https://hooks.example"}),
    );
    for (path, field, value, why) in [
        (&webhook, selector, json!([]), "widen its namespaceSelector"),
        (
            &webhook,
            &format!("{selector}/0/values/-"),
            json!("other"),
            "widen its namespaceSelector",
        ),
        (&webhook, "/webhooks/-", another, "may not add a webhook"),
        (
            &webhook,
            rules,
            rule("", &["namespaces"]),
            "only the resources",
        ),
        (&webhook, rules, rule("", &["*"]), "only the resources"),
        (&webhook, rules, rule("*", &["pods"]), "only the resources"),
        (
            &webhook,
            rules,
            rule("rbac.authorization.k8s.io", &["rolebindings"]),
            "only the resources",
        ),
        (
            &webhook,
            "/webhooks/0/clientConfig/service/name",
            json!("other"),
            "only caBundle",
        ),
        (&webhook, "/webhooks/0/clientConfig", url, "only caBundle"),
        (
            &webhook,
            "/metadata/annotations",
            json!({"a": "b"}),
            "the metadata",
        ),
        (
            &webhook,
            owners,
            owner("Namespace", "default"),
            "only the account's Namespace",
        ),
        (
            &webhook,
            owners,
            owner("Node", &tenant.home),
            "only the account's Namespace",
        ),
        (
            &crd,
            owners,
            owner("Namespace", &tenant.home),
            "only a webhook configuration",
        ),
        (&crd, "/spec/versions/0/served", json!(false), "of a CRD"),
        (
            &crd,
            "/spec/conversion",
            json!({"strategy": "None"}),
            "of a CRD",
        ),
        (
            &crd,
            &format!("{conversion}/service/name"),
            json!("other"),
            "of a CRD",
        ),
        (
            &service,
            "/spec/insecureSkipTLSVerify",
            json!(true),
            "of an APIService",
        ),
        (
            &service,
            "/spec/service/name",
            json!("other"),
            "of an APIService",
        ),
    ] {
        let reply = try_to_set(operator, path, field, value).await;
        assert!(reply.message().contains(why), "{field}: {reply:?}");
    }
    // What the webhooks of Knative's library write.
    let excluded = json!({"key": "webhooks.knative.dev/exclude", "operator": "DoesNotExist"});
    for (path, field, value) in [
        (
            &webhook,
            "/webhooks/0/clientConfig/caBundle",
            ca_bundle(cluster),
        ),
        (
            &webhook,
            "/webhooks/0/clientConfig/service/path",
            json!("/defaulting"),
        ),
        (
            &webhook,
            "/webhooks/0/reinvocationPolicy",
            json!("IfNeeded"),
        ),
        (&webhook, &format!("{selector}/-"), excluded),
        (
            &webhook,
            rules,
            rule("demo.example.com", &["widgets", "widgets/status"]),
        ),
        (&webhook, rules, rule("", &["configmaps/*"])),
        (&webhook, owners, owner("Namespace", &tenant.home)),
        (&crd, &format!("{conversion}/caBundle"), ca_bundle(cluster)),
        (
            &crd,
            &format!("{conversion}/service/path"),
            json!("/conversion"),
        ),
        (&service, "/spec/caBundle", ca_bundle(cluster)),
    ] {
        try_to_set(operator, path, field, value).await.ok();
    }
    let mut updated = operator.client().get(&webhook).await.ok();
    updated["webhooks"][0]["clientConfig"]["caBundle"] = ca_bundle(cluster);
    operator.client().put(&webhook, &updated).await.ok();
}

async fn a_second_tenant_overwrites_nothing(first: &Tenant, second: &Tenant) {
    let cluster = &first.cluster;
    let of_first = async || {
        let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,crds,apiservices,clusterrolebindings";
        let selector = format!("nsmux/home={}", first.home);
        let fields = "jsonpath={range .items[*]}{.metadata.name}{.webhooks}{.spec}{.subjects}{end}";
        let args = ["get", kinds, "-l", &selector, "-o", fields];
        run(&mut kubectl(cluster.admin_kubeconfig(), args))
            .await
            .ok()
    };
    let before = of_first().await;
    assert!(
        before.contains(":operator:operator") && before.contains("secrets.example.com"),
        "{before}"
    );

    let options = format!("{} {}", second.whole_set(), grants_for("demo", cluster));
    let files = second
        .inject(&second.webhook_operator("demo"), &options)
        .await;
    let belongs = format!("belongs to the install in {}", first.home);
    let stopped = second.approve(&files).await;
    assert_eq!(stopped.stdout.matches(&belongs).count(), 3, "{stopped:?}");
    assert!(!stopped.status.success() && !stopped.stdout.contains("applied"));
    // A GitOps tool runs no such command, and meets the first's policy.
    let refused = kubectl_on(
        &cluster.admin_kubeconfig(),
        "apply --server-side",
        &files.for_admin,
    )
    .await;
    assert_eq!(refused.stderr.matches(&belongs).count(), 3, "{refused:?}");
    assert_eq!(of_first().await, before);
    // The webhook that could be renamed now exists for both.
    until("the second webhook to take effect", async || {
        is_hooked(cluster, SECRETS, &second.home).await
    })
    .await;

    let operator = Account::create(cluster, &second.home, "operator").await;
    let (webhook, field) = (
        MUTATING.object("", "demo"),
        "/webhooks/0/clientConfig/caBundle",
    );
    until(
        "the second operator to be kept from the first's webhook",
        async || {
            let reply = try_to_set(&operator, &webhook, field, json!("")).await;
            reply.status == 403 && reply.message().contains("belongs to another install")
        },
    )
    .await;
}

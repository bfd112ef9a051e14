//! What an installed operator can reach of other tenants.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    serve_as_sidecar,
    tenant::{Files, Tenant, has_policies},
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
    let (operator, files) = first.install(&first.webhook_operator("demo")).await;

    its_webhooks_apply_to_its_namespaces_alone(&first, &second).await;
    an_account_that_the_input_never_creates_gets_only_roles(&first, &second).await;
    it_may_write_only_its_own_objects(&cluster, &operator).await;
    its_sidecar_lists_just_those(&cluster, &operator, &files).await;
    if has_policies(&cluster) {
        it_may_change_only_ca_bundles(&cluster, &operator).await;
        a_second_tenant_overwrites_nothing(&first, &second).await;
    } else {
        assert!(
            files
                .for_admin
                .contains("DANGER, can have every tenant's writes")
        );
        assert!(
            files
                .for_admin
                .contains("another's file would overwrite it")
        );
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

async fn it_may_change_only_ca_bundles(cluster: &Cluster, operator: &Account) {
    let webhook = MUTATING.object("", "demo");
    let crd = CRDS.object("", "widgets.demo.example.com");
    let service = API_SERVICES.object("", "v1.api.demo.example.com");
    until("the policy to take effect", async || {
        try_to_set(operator, &webhook, "/webhooks", json!([]))
            .await
            .status
            == 403
    })
    .await;

    let owner = json!([{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "0"}]);
    for (path, field, value) in [
        (&webhook, "/webhooks/0/namespaceSelector", json!({})),
        (&webhook, "/webhooks/0/rules/0/resources/-", json!("pods")),
        (
            &webhook,
            "/webhooks/0/clientConfig/service/name",
            json!("other"),
        ),
        (
            &webhook,
            "/webhooks/0/matchConditions",
            json!([{"name": "c", "expression": "true"}]),
        ),
        (&webhook, "/metadata/annotations", json!({"a": "b"})),
        (&crd, "/metadata/ownerReferences", owner),
        (&crd, "/spec/versions/0/served", json!(false)),
        (&crd, "/spec/conversion", json!({"strategy": "None"})),
        (
            &crd,
            "/spec/conversion/webhook/clientConfig/service/name",
            json!("other"),
        ),
        (&service, "/spec/insecureSkipTLSVerify", json!(true)),
        (&service, "/spec/service/name", json!("other")),
    ] {
        let reply = try_to_set(operator, path, field, value).await;
        assert!(
            reply.message().contains("may change only caBundle"),
            "{field}: {reply:?}"
        );
    }
    for (path, field) in [
        (&webhook, "/webhooks/0/clientConfig/caBundle"),
        (&crd, "/spec/conversion/webhook/clientConfig/caBundle"),
        (&service, "/spec/caBundle"),
    ] {
        try_to_set(operator, path, field, ca_bundle(cluster))
            .await
            .ok();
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
        before.contains("demo-reviews") && before.contains("secrets.example.com"),
        "{before}"
    );

    let files = second
        .inject(&second.webhook_operator("demo"), &second.set)
        .await;
    let refused = second.approve(&files).await;
    let belongs = format!("belongs to the install in {}", first.home);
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

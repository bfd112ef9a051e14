//! Installs by tenants who hold the built-in `admin` role, with an administrator's file.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};

use super::{kubectl_on, nsmux, read, serve_as_sidecar};
use crate::support::*;

const MUTATING: Kind = Kind::new(
    "admissionregistration.k8s.io",
    "v1",
    "mutatingwebhookconfigurations",
    "MutatingWebhookConfiguration",
);
const API_SERVICES: Kind = Kind::new("apiregistration.k8s.io", "v1", "apiservices", "APIService");

struct Tenant {
    cluster: Cluster,
    user: Account,
    home: String,
    set: [String; 2],
}

/// What `inject` makes.
struct Files {
    for_user: String,
    for_admin: String,
}

impl Tenant {
    async fn new(cluster: &Cluster) -> Self {
        let [home, a, b] = cluster.namespaces(["home", "a", "b"]).await;
        let user = cluster.account().await;
        // Without a controller manager, `admin` itself is empty.
        let mut rules = Vec::new();
        for part in ["view", "edit", "admin"] {
            let path = CLUSTER_ROLES.object("", &format!("system:aggregate-to-{part}"));
            let role = cluster.admin().get(&path).await.ok();
            rules.extend_from_slice(role["rules"].as_array().unwrap());
        }
        user.grant_rules(&[&home, &a, &b], rules.into()).await;
        Self {
            cluster: cluster.clone(),
            user,
            home,
            set: [a, b],
        }
    }

    fn webhook_operator(&self, name: &str) -> String {
        let manifests = include_str!("webhook-operator.yaml");
        manifests.replace("NAME", name).replace("HOME", &self.home)
    }

    async fn inject(&self, manifests: &str, set: &[String]) -> Files {
        let file = scratch().join("admin.yaml");
        let inject = format!(
            "inject --image nsmux:test -n {} --namespaces {} --admin-output {} --admin-roles --stand-ins {}",
            self.home,
            set.join(","),
            file.display(),
            if has_policies(&self.cluster) {
                ""
            } else {
                "--no-policies"
            }
        );
        Files {
            for_user: nsmux(&inject, manifests).await.ok(),
            for_admin: fs::read_to_string(file).unwrap(),
        }
    }

    /// Runs the command that the administrator's file ends its report with.
    async fn approve(&self, files: &Files) -> Output {
        let mut lines = files.for_admin.lines();
        let command = lines
            .find_map(|line| line.strip_prefix("#   kubectl "))
            .unwrap();
        let mut last = None;
        for step in command.split(" && kubectl ") {
            let args = step.split(' ').map(|word| word.trim_matches('\''));
            let output = run(&mut kubectl(self.cluster.admin_kubeconfig(), args)).await;
            if !output.status.success() {
                return output;
            }
            last = Some(output);
        }
        last.unwrap()
    }

    /// Returns the operator's account, once its Roles are in effect.
    async fn install(&self, manifests: &str) -> (Account, Files) {
        let files = self.inject(manifests, &self.set).await;
        self.approve(&files).await.ok();
        kubectl_on(&self.user.kubeconfig(), "apply", &files.for_user)
            .await
            .ok();
        let operator = Account::existing(&self.cluster, &self.home, "operator").await;
        // The authorizer learns of bindings in the order of their writes.
        operator.grant_cluster(&[], READ).await;
        operator.grant(&[&self.home], &[], READ).await;
        (operator, files)
    }

    async fn check(&self, manifests: &str, options: &str) -> Output {
        let kubeconfig = self.user.kubeconfig();
        let check = format!("check --kubeconfig {} {options} -", kubeconfig.display());
        nsmux(&check, manifests).await
    }
}

fn has_policies(cluster: &Cluster) -> bool {
    cluster.minor() >= 30
}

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

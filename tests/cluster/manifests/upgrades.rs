//! The printed commands, from the first install through upgrades to the uninstall.

use serde_json::json;

use super::{
    kubectl_on, printed_command, read,
    tenant::{Tenant, grants_for, has_policies},
};
use crate::support::*;

const EVERY_KIND: &str = "clusterroles,clusterrolebindings,roles,rolebindings,crds,apiservices,\
                          mutatingwebhookconfigurations,validatingwebhookconfigurations";

fn plain_operator(tenant: &Tenant) -> String {
    read("deploy/plain/cluster-wide.yaml").replace("operators", &tenant.home)
}

fn crd(group: &str) -> String {
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("widgets.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"}, "versions": [version]},
    });
    format!("---\n{crd}\n")
}

/// A Deployment whose name is shorter than the operator's.
fn second_workload(tenant: &Tenant) -> String {
    let plain = plain_operator(tenant);
    let deployment = plain.rsplit("---\n").next().unwrap();
    format!(
        "---\n{}",
        deployment.replace("  name: operator", "  name: ui")
    )
}

impl Tenant {
    /// What is labelled as the tenant's, without the tenant's own part.
    async fn labelled(&self) -> String {
        let policies = ",validatingadmissionpolicies,validatingadmissionpolicybindings";
        let policies = if has_policies(&self.cluster) {
            policies
        } else {
            ""
        };
        let get = format!(
            "kubectl get {EVERY_KIND}{policies} -A -l nsmux/home={} -o name",
            self.home
        );
        self.as_administrator(&get).await.ok()
    }
}

#[tokio::test]
async fn the_administrators_command_prunes_the_roles_of_a_larger_set() {
    let cluster = Cluster::shared().await;
    let (tenant, neighbour) = (Tenant::new(&cluster).await, Tenant::new(&cluster).await);
    let (operator, _) = tenant.install(&plain_operator(&tenant), "").await;
    neighbour.install(&plain_operator(&neighbour), "").await;
    let [a, b] = &tenant.set;
    operator.client().list(&PODS.within(b)).await;

    let smaller = format!("--namespaces {a}");
    let smaller = tenant.inject(&plain_operator(&tenant), &smaller).await;
    tenant.approve(&smaller).await.ok();
    for (namespace, status) in [
        (a, 200),
        (&tenant.home, 200),
        (b, 404),
        (&neighbour.set[1], 200),
    ] {
        for kind in [ROLES, ROLE_BINDINGS] {
            let path = kind.object(namespace, "operator");
            assert_eq!(
                cluster.admin().get(&path).await.status,
                status,
                "{namespace}"
            );
        }
    }
}

/// It needs a cluster of its own: an APIService that is down holds up every namespace's deletion.
#[tokio::test]
async fn an_upgrade_revokes_all_that_it_no_longer_has_and_the_uninstall_spares_the_crds() {
    let cluster = Cluster::private().await;
    let tenant = Tenant::new(&cluster).await;
    let own_role = "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: own}, rules: []}\n";
    let first = tenant.webhook_operator("demo") + own_role;
    let grants = grants_for("demo", &cluster);
    let (operator, _) = tenant.install(&first, &grants).await;
    assert!(
        tenant
            .labelled()
            .await
            .contains("role.rbac.authorization.k8s.io/own")
    );

    // The operator takes over a field of its webhook, which a plain apply would conflict with.
    let hooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/demo";
    let mut managed = operator.client().get(hooks).await.ok();
    managed["webhooks"][0]["rules"][0]["resources"] = json!(["pods"]);
    operator.client().put(hooks, &managed).await.ok();
    let smaller = format!("--namespaces {} {grants}", tenant.set[0]);
    tenant
        .approve(&tenant.inject(&first, &smaller).await)
        .await
        .ok();
    let in_second = ROLES.object(&tenant.set[1], "demo");
    assert_eq!(cluster.admin().get(&in_second).await.status, 404);

    // This one has a shorter workload, and none of the webhooks, reviews and APIService.
    let second = plain_operator(&tenant) + &second_workload(&tenant);
    let second = tenant.inject(&second, &tenant.whole_set()).await;
    tenant.approve(&second).await.ok();
    let definition = "customresourcedefinition.apiextensions.k8s.io/widgets.demo.example.com\n";
    let roles = ["role", "rolebinding"]
        .map(|kind| format!("{kind}.rbac.authorization.k8s.io/operator\n").repeat(3));
    assert_eq!(tenant.labelled().await, roles.concat() + definition);

    let uninstall = printed_command(&second.for_admin, "To uninstall");
    tenant.as_administrator(&uninstall).await.ok();
    assert_eq!(tenant.labelled().await, definition);
}

#[tokio::test]
async fn an_install_that_would_be_taken_for_a_new_one_stops_and_asks_for_its_name() {
    let tenant = Tenant::new(&Cluster::shared().await).await;
    tenant.install(&plain_operator(&tenant), "").await;
    let renamed = plain_operator(&tenant).replace(
        "Deployment\nmetadata:\n  name: operator",
        "Deployment\nmetadata:\n  name: manager",
    );
    let stopped = tenant
        .approve(&tenant.inject(&renamed, &tenant.whole_set()).await)
        .await;
    assert!(
        stopped.stdout.contains("run inject with --name operator"),
        "{stopped:?}"
    );
    assert!(!stopped.status.success());
    tenant.install(&renamed, "--name operator").await;
}

#[tokio::test]
async fn the_command_stops_before_it_changes_a_crd_that_is_not_the_installs() {
    let cluster = Cluster::shared().await;
    let tenant = Tenant::new(&cluster).await;
    let group = format!("{}.example.com", unique("theirs"));
    let definition = crd(&group);
    cluster
        .install_crd(serde_json::from_str(&definition[4..]).unwrap())
        .await;
    let attempt = async |definition: &str| {
        let files = tenant
            .inject(&(plain_operator(&tenant) + definition), &tenant.whole_set())
            .await;
        let output = tenant.approve(&files).await;
        (files, output)
    };
    let (_, stopped) = attempt(&definition.replace("widgets", "gadgets")).await;
    assert!(
        stopped
            .stdout
            .contains(&format!("the cluster serves widgets.{group} already")),
        "{stopped:?}"
    );
    let (files, stopped) = attempt(&definition).await;
    assert!(
        stopped.stdout.contains("is not labelled as this install's"),
        "{stopped:?}"
    );
    assert_eq!(tenant.labelled().await, "");

    // The first release left CRDs without labels.
    let adopt = printed_command(&stopped.stdout, "Only if an earlier version");
    tenant.as_administrator(&adopt).await.ok();
    tenant.approve(&files).await.ok();
}

#[tokio::test]
async fn the_command_stops_before_it_fills_a_role_that_the_cluster_binds() {
    let cluster = Cluster::shared().await;
    let tenant = Tenant::new(&cluster).await;
    let role = format!("nsmux-set:{}:operator", tenant.home);
    let binding = json!({"metadata": {"name": unique("left")}, "roleRef": {"kind": "ClusterRole", "name": role}});
    cluster
        .admin()
        .create(CLUSTER_ROLE_BINDINGS, "", binding)
        .await;
    let files = tenant
        .inject(&plain_operator(&tenant), "--namespace-selector tenant=x")
        .await;
    let stopped = tenant.approve(&files).await;
    assert!(
        stopped
            .stdout
            .contains("would grant it in the whole cluster"),
        "{stopped:?}"
    );
}

#[tokio::test]
async fn the_first_releases_install_fails_the_audit_and_is_replaced_whole() {
    let cluster = Cluster::shared().await;
    let tenant = Tenant::new(&cluster).await;
    let [a, b] = &tenant.set;
    let released = include_str!("released-admin.yaml")
        .replace("team-a", a)
        .replace("team-b", b);
    let released = released.replace("operators", &tenant.home);
    let audit = super::nsmux(
        &format!("audit --namespaces {},{a},{b}", tenant.home),
        &released,
    )
    .await;
    assert!(
        audit.stdout.contains("write:persistentvolumes") && !audit.status.success(),
        "{audit:?}"
    );
    kubectl_on(
        &cluster.admin_kubeconfig(),
        "apply --server-side",
        &released,
    )
    .await
    .ok();

    let upgrade = plain_operator(&tenant) + &second_workload(&tenant);
    tenant
        .approve(&tenant.inject(&upgrade, &format!("--namespaces {a}")).await)
        .await
        .ok();
    let roles = ["role", "rolebinding"]
        .map(|kind| format!("{kind}.rbac.authorization.k8s.io/operator\n").repeat(2));
    assert_eq!(tenant.labelled().await, roles.concat());
}

//! kube-controller-manager, of the control plane's own release.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    programs::{is_refused, isolated},
    stage::Stage,
    support::*,
};

const EVERYTHING: Kind = Kind::new("*", "v1", "*", "");

fn controller_manager(stage: &Stage, kubeconfig: &Path) -> Command {
    let mut command = isolated(stage.cluster.assets().sibling("kube-controller-manager"));
    command.arg("--kubeconfig").arg(kubeconfig);
    command.args([
        "--controllers=deployment,replicaset,garbagecollector",
        "--leader-elect=false",
        "--secure-port=0",
    ]);
    command
}

fn deployment() -> Value {
    let labels = json!({"app": "web"});
    json!({
        "metadata": {"name": "web"},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web"}]}},
        },
    })
}

fn owned_by(name: &str, kind: &str, owner: &Value) -> Value {
    let Value::Object(owner) = &owner["metadata"] else {
        panic!("{owner} has no metadata")
    };
    let reference =
        json!({"apiVersion": "v1", "kind": kind, "name": owner["name"], "uid": owner["uid"]});
    json!({"metadata": {"name": name, "ownerReferences": [reference]}})
}

/// The garbage collector watches every kind, and waits 30 s for any that it cannot list.
async fn cluster_scoped_kinds(cluster: &Cluster) -> String {
    let args = [
        "api-resources",
        "--namespaced=false",
        "--verbs=list,watch",
        "--output=name",
    ];
    let kinds = run(&mut kubectl(cluster.admin_kubeconfig(), args))
        .await
        .ok();
    kinds.lines().collect::<Vec<_>>().join(",")
}

async fn count(stage: &Stage, kind: Kind, namespace: &str) -> usize {
    items(&stage.cluster.admin().list(&kind.within(namespace)).await).len()
}

async fn becomes(stage: &Stage, kind: Kind, namespace: &str, expected: usize) {
    let what = format!("{expected} {kind} in {namespace}");
    until(&what, async || {
        count(stage, kind, namespace).await == expected
    })
    .await;
}

#[tokio::test]
async fn deployments_scale_and_garbage_goes_but_not_what_an_unreadable_node_owns() {
    let stage = Stage::new(&[EVERYTHING]).await;
    let admin = stage.cluster.admin();
    let node_name = unique("node");
    let node = admin.create(NODES, "", named(&node_name)).await;
    admin
        .create(CONFIGMAPS, &stage.a, owned_by("spared", "Node", &node))
        .await;
    for namespace in stage.everywhere() {
        admin.create(DEPLOYMENTS, namespace, deployment()).await;
        let owner = admin.create(SECRETS, namespace, named("owner")).await;
        admin
            .create(CONFIGMAPS, namespace, owned_by("garbage", "Secret", &owner))
            .await;
        admin.delete(SECRETS, namespace, "owner").await;
    }
    is_refused(&mut controller_manager(&stage, &stage.account.kubeconfig())).await;

    let nsmux = stage
        .nsmux(&["--empty", &cluster_scoped_kinds(&stage.cluster).await])
        .await;
    let manager = Process::spawn(&mut controller_manager(&stage, &nsmux.kubeconfig()));
    for namespace in stage.set() {
        becomes(&stage, PODS, namespace, 1).await;
        for replicas in [3, 2] {
            admin
                .patch(
                    DEPLOYMENTS,
                    namespace,
                    "web",
                    json!({"spec": {"replicas": replicas}}),
                )
                .await;
            becomes(&stage, PODS, namespace, replicas).await;
        }
    }

    // The Pods go only once their ReplicaSet has.
    manager.printed("all resource monitors have synced").await;
    for namespace in stage.set() {
        admin.delete(DEPLOYMENTS, namespace, "web").await;
        becomes(&stage, PODS, namespace, 0).await;
    }

    // The Node is missing from the collector's list, so it asks by name, and must not hear "not found".
    manager
        .printed(&format!(r#"nodes \"{node_name}\" is forbidden"#))
        .await;
    becomes(&stage, CONFIGMAPS, &stage.b, 0).await;
    becomes(&stage, CONFIGMAPS, &stage.a, 1).await;
    admin.get(&CONFIGMAPS.object(&stage.a, "spared")).await.ok();

    assert_eq!(count(&stage, PODS, &stage.outside).await, 0);
    assert_eq!(count(&stage, CONFIGMAPS, &stage.outside).await, 1);
}

#[tokio::test]
async fn what_a_live_owner_owns_is_spared_where_a_stand_in_shows_that_owner() {
    let stage = Stage::new(&[CONFIGMAPS, SECRETS]).await;
    let (admin, a) = (stage.cluster.admin(), &stage.a);
    let mut owners = vec![("Namespace", admin.get(&NAMESPACES.object("", a)).await.ok())];
    let mut stand_ins = Vec::new();
    for uid in [None, Some("of-an-earlier-node")] {
        let name = unique("node");
        owners.push(("Node", admin.create(NODES, "", named(&name)).await));
        let metadata = json!({"name": name, "uid": uid});
        stand_ins.push(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}));
    }
    let name = |owner: &Value| owner["metadata"]["name"].as_str().unwrap().to_owned();
    for (kind, owner) in &owners {
        admin
            .create(CONFIGMAPS, a, owned_by(&name(owner), kind, owner))
            .await;
    }
    let gone = admin.create(SECRETS, a, named("owner")).await;
    admin
        .create(CONFIGMAPS, a, owned_by("garbage", "Secret", &gone))
        .await;
    admin.delete(SECRETS, a, "owner").await;

    // A wildcard would let the account read the real Namespace.
    let resources = [
        "api-resources",
        "--namespaced",
        "--verbs=list,watch",
        "--output=name",
    ];
    let resources = run(&mut kubectl(stage.cluster.admin_kubeconfig(), resources))
        .await
        .ok();
    let plurals = resources.lines().map(|name| name.split('.').next());
    let rule = json!({"apiGroups": ["*"], "resources": Vec::from_iter(plurals), "verbs": ALL});
    stage.account.grant_rules(&stage.set(), json!([rule])).await;
    let file = scratch().join("nodes.json");
    std::fs::write(&file, json!(stand_ins).to_string()).unwrap();
    let empty = cluster_scoped_kinds(&stage.cluster).await;
    let args = [
        "--virtual-namespaces",
        "--static",
        file.to_str().unwrap(),
        "--empty",
        &empty,
    ];
    let nsmux = stage.nsmux(&args).await;

    let manager = Process::spawn(&mut controller_manager(&stage, &nsmux.kubeconfig()));
    becomes(&stage, CONFIGMAPS, a, owners.len()).await;
    for (kind, owner) in &owners {
        let (plural, name) = (format!("{}s", kind.to_lowercase()), name(owner));
        nsmux
            .client()
            .get(&format!("/api/v1/{plural}/{name}"))
            .await
            .ok();
        manager
            .printed(&format!(r#"{plural} \"{name}\" is forbidden"#))
            .await;
        admin.get(&CONFIGMAPS.object(a, &name)).await.ok();
    }
}

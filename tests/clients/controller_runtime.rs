//! controller-runtime with its default, cluster-wide cache. The program is in `go/`.

use std::{path::Path, process::Command, time::Duration};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    programs::{installed, is_refused, with_kubeconfig},
    stage::Stage,
    support::*,
    widgets::{self, WIDGETS, while_b_churns, widget},
};

fn controller(kubeconfig: &Path, args: [&str; 3]) -> Command {
    let mut command = with_kubeconfig(installed("go/controller"), kubeconfig);
    // client-go then panics if a streaming list differs from a list at exactly its version.
    command
        .args(args)
        .env("KUBE_WATCHLIST_INCONSISTENCY_DETECTOR", "true");
    command
}

/// Waits for a Widget's ConfigMap to hold this message, this color and this author.
async fn child(stage: &Stage, namespace: &str, [message, color, by]: [&str; 3]) -> Value {
    let data = json!({"message": message, "color": color, "by": by});
    eventually(
        &format!("a ConfigMap in {namespace} with {data}"),
        async || {
            let child = stage
                .cluster
                .admin()
                .get(&CONFIGMAPS.object(namespace, "w"))
                .await
                .json();
            (child["data"] == data).then_some(child)
        },
    )
    .await
}

async fn reconciles(flags: &[&str]) {
    widgets::install().await;
    let stage = Stage::new(&[WIDGETS, CONFIGMAPS, SECRETS, LEASES, EVENTS]).await;
    let admin = stage.cluster.admin();
    for namespace in stage.everywhere() {
        admin.create(WIDGETS, namespace, widget("w", "hello")).await;
        let secret = json!({"metadata": {"name": "w", "labels": {"color": "red"}}});
        admin.create(SECRETS, namespace, secret).await;
    }
    is_refused(&mut controller(
        &stage.account.kubeconfig(),
        ["reconcile", &stage.b, "direct"],
    ))
    .await;

    let nsmux = stage.nsmux(flags).await;
    let replica = |identity| {
        Process::spawn(&mut controller(
            &nsmux.kubeconfig(),
            ["reconcile", &stage.a, identity],
        ))
    };
    let leader = replica("first");
    for namespace in stage.set() {
        child(&stage, namespace, ["hello", "red", "first"]).await;
    }
    let standby = replica("second");
    standby.printed("Attempting to acquire leader lease").await;

    // Each change reaches the controller by another watch: JSON, protobuf, and metadata only.
    for namespace in stage.set() {
        admin
            .patch(WIDGETS, namespace, "w", widget("w", "again"))
            .await;
        let before = child(&stage, namespace, ["again", "red", "first"]).await;

        admin.delete(CONFIGMAPS, namespace, "w").await;
        let after = child(&stage, namespace, ["again", "red", "first"]).await;
        assert_ne!(before["metadata"]["uid"], after["metadata"]["uid"]);

        admin
            .patch(
                SECRETS,
                namespace,
                "w",
                json!({"metadata": {"labels": {"color": "blue"}}}),
            )
            .await;
        child(&stage, namespace, ["again", "blue", "first"]).await;
    }

    assert!(
        !standby.logs().contains("Starting workers"),
        "two replicas lead"
    );
    leader.signal(Signal::SIGTERM);
    assert!(leader.exited().await.success(), "{}", leader.logs());
    for namespace in stage.set() {
        child(&stage, namespace, ["again", "blue", "second"]).await;
    }

    for log in [leader.logs(), standby.logs()] {
        let checks = log.matches("data consistency check is enabled").count();
        assert!(checks >= 3, "not every informer was checked:\n{log}");
    }
    assert!(standby.is_running());
    assert!(items(&admin.list(&CONFIGMAPS.within(&stage.outside)).await).is_empty());
}

#[tokio::test]
async fn replicas_elect_a_leader_that_reconciles_over_http() {
    reconciles(&[]).await;
}

#[tokio::test]
async fn replicas_elect_a_leader_that_reconciles_over_tls() {
    reconciles(&["--tls"]).await;
}

#[tokio::test]
async fn no_read_is_stale_in_a_thousand_writes_beside_other_writers() {
    let stage = Stage::new(&[CONFIGMAPS]).await;
    let args = ["read-your-writes", &stage.a, "1000"];
    is_refused(&mut controller(&stage.account.kubeconfig(), args)).await;

    // The default cap is for a machine that has time for nsmux and the API server.
    let nsmux = stage.nsmux(&["--write-wait=30s"]).await;
    let program = Process::spawn(&mut controller(&nsmux.kubeconfig(), args));
    while_b_churns(&stage, async {
        // This may outlast the usual deadline; the writers have a limit of their own.
        while program.is_running() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
    assert_eq!(
        program.output().await.ok().trim(),
        "0 stale reads in 1000 writes"
    );
}

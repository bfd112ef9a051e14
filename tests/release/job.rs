//! nsmux's main job: a cluster-wide list and watch for an account that holds only Roles.

use std::process::Command;

use crate::{
    stage::{REFUSAL, Stage},
    support::*,
};

const COLUMNS: &str = "--output=jsonpath={.metadata.namespace}/{.metadata.name}{\"\\n\"}";

/// `nsmux` is the binary, without arguments.
pub async fn is_done_by(nsmux: Command) {
    is_done_on(&Stage::new(&[CONFIGMAPS]).await, nsmux).await;
}

pub async fn is_done_on(stage: &Stage, mut nsmux: Command) {
    nsmux
        .args(["run", "--"])
        .arg(&stage.cluster.assets().kubectl);
    is_done_through(stage, nsmux).await;
}

/// `wrapped` takes kubectl's arguments.
pub async fn is_done_through(stage: &Stage, mut wrapped: Command) {
    let (admin, kubeconfig) = (stage.cluster.admin(), stage.account.kubeconfig());
    let direct = run(&mut kubectl(&kubeconfig, ["get", "configmaps", "-A"])).await;
    assert!(direct.stderr.contains(REFUSAL), "{direct:?}");

    let create = async |name: &str| {
        for namespace in [&stage.outside, &stage.a, &stage.b] {
            admin.create(CONFIGMAPS, namespace, named(name)).await;
        }
    };
    create("listed").await;
    let watch = Process::spawn(
        wrapped
            .env("KUBECONFIG", kubeconfig)
            .env("NSMUX_NAMESPACES", stage.set().join(","))
            .args(["get", "configmaps", "-A", "--watch", COLUMNS]),
    );
    let sees = async |name: &str| {
        for namespace in stage.set() {
            watch.printed(&format!("{namespace}/{name}\n")).await;
        }
    };
    sees("listed").await;
    create("watched").await;
    sees("watched").await;
    assert_eq!(watch.stdout().lines().count(), 4, "{}", watch.logs());
}

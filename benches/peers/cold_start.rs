//! From nothing to a synced controller-runtime cache, over ten times the usual namespaces.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    method::percentile,
    results::{Bound, Results},
    stage::{Stage, rest},
    support::{scratch, within},
};

const PEER: &str = "multi-namespace cache";

pub async fn cold_start(stage: &mut Stage, results: &mut Results) {
    let Some(client) = build_client() else {
        return results.note("Cold start was not measured: it needs Go.");
    };
    stage.grow_namespaces(stage.options.namespaces * 10).await;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 1..=stage.options.rounds {
        let kubeconfig = stage.tenant.kubeconfig();
        let builder = stage.nsmux(&stage.namespaces);
        let began = Instant::now();
        let nsmux = builder.spawn();
        within("nsmux to write its kubeconfig", async {
            while !nsmux.kubeconfig().exists() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
        .await;
        ours.push(sync(stage, &client, &nsmux.kubeconfig(), &[], began).await);
        drop(nsmux);
        rest().await;
        theirs.push(
            sync(
                stage,
                &client,
                &kubeconfig,
                &stage.namespaces,
                Instant::now(),
            )
            .await,
        );
        rest().await;
        eprintln!(
            "cold start, round {round}: nsmux {:.0} ms, {PEER} {:.0} ms",
            ours[round - 1],
            theirs[round - 1]
        );
    }
    let work = format!(
        "cold start to a synced client, {} namespaces",
        stage.namespaces.len()
    );
    let figures = [
        ("nsmux", percentile(&mut ours, 0.5)),
        (PEER, percentile(&mut theirs, 0.5)),
    ];
    results
        .row(work, "ms", figures)
        .against(PEER, Bound::AtMost(1.0));
}

async fn sync(
    stage: &Stage,
    client: &Path,
    kubeconfig: &Path,
    namespaces: &[String],
    began: Instant,
) -> f64 {
    // The namespaces that were added hold one each.
    let objects = stage.options.objects + stage.namespaces.len() - stage.options.namespaces;
    let mut command = tokio::process::Command::new(client);
    let output = command
        .env("KUBECONFIG", kubeconfig)
        .args(namespaces)
        .kill_on_drop(true)
        .output();
    let output = within("the client to sync", output)
        .await
        .expect("run the client");
    let took = began.elapsed();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout).trim(),
        objects.to_string(),
        "{output:?}"
    );
    took.as_secs_f64() * 1e3
}

pub fn build_client() -> Option<PathBuf> {
    eprintln!("building the controller-runtime client");
    let binary = scratch().join("coldstart");
    let status = Command::new("go")
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients/go"))
        .env("CGO_ENABLED", "0")
        .args(["build", "-o"])
        .args([binary.as_os_str(), "./coldstart".as_ref()])
        .status();
    assert!(status.ok()?.success(), "go build failed");
    Some(binary)
}

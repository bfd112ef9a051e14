//! `nsmux run -- kubectl get pods -A`, from start to exit, beside kubectl with a ClusterRole.

use std::{process::Command, time::Instant};

use crate::{
    contender::Contender,
    method::percentile,
    results::{Bound, Results},
    stage::Stage,
    support::{Nsmux, PODS, READ, items, kubectl, pod, scratch, within},
};

const NAMESPACES: usize = 10;
const PODS_EACH: usize = 10;
const RUNS_A_ROUND: usize = 10;
const GET_PODS: [&str; 3] = ["get", "pods", "-A"];

pub async fn get_pods(stage: &Stage, results: &mut Results) {
    let namespaces: Vec<_> = stage.namespaces.iter().take(NAMESPACES).cloned().collect();
    stage.tenant.grant(&namespaces, &[PODS], READ).await;
    create_pods(stage).await;

    // Each keeps its home, and with it kubectl's cache, as on a laptop.
    let direct = kubectl(stage.privileged.kubeconfig(), GET_PODS);
    let mut through = Nsmux::command();
    through
        .args(["run", "--namespaces", &namespaces.join(","), "--"])
        .arg(direct.get_program())
        .args(GET_PODS)
        .env("KUBECONFIG", stage.tenant.kubeconfig())
        .env("HOME", scratch());
    let [direct, through] = take_turns(stage, [direct, through]).await;
    let peer = Contender::ApiServer.name();
    let work = format!(
        "kubectl get pods -A, start to exit, {} namespaces",
        namespaces.len()
    );
    results
        .row(
            work,
            "ms",
            [(Contender::Nsmux.name(), through), (peer, direct)],
        )
        .against(peer, Bound::AtMost(1.5));
}

/// In the first namespaces, unless they are there already.
pub async fn create_pods(stage: &Stage) {
    let admin = stage.cluster.admin();
    if !items(&admin.list(&PODS.all()).await).is_empty() {
        return;
    }
    stage.privileged.grant_cluster(&[PODS], READ).await;
    for namespace in stage.namespaces.iter().take(NAMESPACES) {
        for number in 0..PODS_EACH {
            admin
                .create(PODS, namespace, pod(&format!("pod-{number}")))
                .await;
        }
    }
}

/// The median milliseconds of commands that each print every pod.
pub async fn take_turns(stage: &Stage, commands: [Command; 2]) -> [f64; 2] {
    let mut timings = commands.map(|command| (command.into(), Vec::new()));
    for run in 0..=stage.options.rounds * RUNS_A_ROUND {
        for (command, samples) in &mut timings {
            let took = time(command, stage.namespaces.len().min(NAMESPACES) * PODS_EACH).await;
            // The first run fills the cache.
            samples.extend((run > 0).then_some(took));
        }
    }
    timings.map(|(_, mut samples)| percentile(&mut samples, 0.5))
}

async fn time(command: &mut tokio::process::Command, pods: usize) -> f64 {
    let began = Instant::now();
    let output = within("kubectl to end", command.kill_on_drop(true).output()).await;
    let (took, output) = (began.elapsed(), output.expect("run kubectl"));
    let rows = String::from_utf8_lossy(&output.stdout)
        .matches("pod-")
        .count();
    assert_eq!(rows, pods, "{output:?}");
    took.as_secs_f64() * 1e3
}

//! Starting up behind a network's delay: that of a cluster, and that of a VPN.

use std::{
    net::SocketAddr,
    os::unix::fs::symlink,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    cold_start::build_client,
    contender::Contender,
    delay, kinds,
    kubectl::{create_pods, take_turns},
    method::percentile,
    results::{Bound, Results},
    stage::{CUSTOM_GROUP, Stage, rest},
    support::{Kind, Nsmux, READ, kubectl, run, scratch, within},
};

/// Each way, in milliseconds.
const NEAR: u64 = 1;
const FAR: u64 = 25;
const PEER: &str = "multi-namespace cache";

pub async fn distance(stage: &Stage, results: &mut Results) {
    let [near, far] = [NEAR, FAR]
        .map(|millis| delay::start(stage.cluster.address(), Duration::from_millis(millis)));
    commands(stage, results, far).await;
    let Some(client) = build_client() else {
        return results.note("Informers behind a delay were not measured: they need Go.");
    };
    let kinds = kinds::install(stage).await;
    let mut samples: [[Vec<f64>; 2]; 2] = Default::default();
    for _ in 0..stage.options.rounds {
        for (hop, [ours, theirs]) in [near, far].into_iter().zip(&mut samples) {
            let (kubeconfig, set) = (stage.tenant.kubeconfig_via(hop), stage.usual_namespaces());
            let nsmux = stage.nsmux_with(kubeconfig.clone()).namespaces(set);
            let nsmux = nsmux.args(["--tls"]).start().await;
            ours.push(sync(&client, &nsmux.kubeconfig(), &kinds, &[]).await);
            drop(nsmux);
            rest().await;
            theirs.push(sync(&client, &kubeconfig, &kinds, set).await);
            rest().await;
        }
    }
    let [near, far] = samples.map(|pair| pair.map(|mut it| percentile(&mut it, 0.5)));
    let work = |millis| format!("{} informers at {millis} ms, until synced", kinds.len());
    for (millis, [ours, theirs]) in [(NEAR, near), (FAR, far)] {
        let row = results.row(work(millis), "ms", [("nsmux", ours), (PEER, theirs)]);
        row.against(PEER, Bound::AtMost(1.5));
    }
    let peer = format!("at {NEAR} ms");
    let row = results.row(work(FAR), "ms", [("nsmux", far[0]), (&peer, near[0])]);
    row.against(&peer, Bound::AtMost(1.5));
}

async fn sync(client: &Path, kubeconfig: &Path, kinds: &[Kind], namespaces: &[String]) -> f64 {
    let kinds = Vec::from_iter(kinds.iter().map(|kind| kind.kind)).join(",");
    let mut command = tokio::process::Command::new(client);
    command
        .args(["-group", CUSTOM_GROUP, "-kinds", &kinds])
        .args(namespaces);
    let began = Instant::now();
    let output = command
        .env("KUBECONFIG", kubeconfig)
        .kill_on_drop(true)
        .output();
    let output = within("the client to sync", output)
        .await
        .expect("run the client");
    assert!(output.status.success(), "{output:?}");
    began.elapsed().as_secs_f64() * 1e3
}

async fn commands(stage: &Stage, results: &mut Results, hop: SocketAddr) {
    let (set, groups) = (
        stage.usual_namespaces(),
        ["", "apps", "autoscaling", "batch"],
    );
    let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": READ}]);
    stage.tenant.grant_rules(set, rules).await;
    let all = groups.map(|group| Kind::new(group, "v1", "*", ""));
    stage.privileged.grant_cluster(&all, READ).await;
    create_pods(stage).await;

    // As on a laptop: a home with kubectl's cache and a remembered set, and the plugin on the path.
    let (home, kubeconfig) = (scratch(), stage.tenant.kubeconfig_via(hop));
    symlink(&stage.cluster.assets().kubectl, home.join("kubectl")).expect("a link");
    symlink(Nsmux::binary(), home.join("kubectl-nsmux")).expect("a link");
    let at_home = |program: &Path, arguments: &str| {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).env_clear();
        command
            .env("HOME", &home)
            .env("PATH", &home)
            .env("KUBECONFIG", &kubeconfig);
        command
    };
    run(&mut at_home(
        Nsmux::binary(),
        &format!("use {}", set.join(",")),
    ))
    .await
    .ok();

    let plugin = home.join("kubectl");
    for (name, through, what, bound) in [
        (
            "nsmux run -- kubectl",
            at_home(Nsmux::binary(), "run -- kubectl get pods -A"),
            "pods",
            1.7,
        ),
        (
            "kubectl nsmux",
            at_home(&plugin, "nsmux get all -A"),
            "all",
            3.0,
        ),
    ] {
        let direct = kubectl(stage.privileged.kubeconfig_via(hop), ["get", what, "-A"]);
        let [direct, through] = take_turns(stage, [direct, through]).await;
        let peer = Contender::ApiServer.name();
        let work = format!("{name} get {what} -A at {FAR} ms, start to exit");
        let row = results.row(work, "ms", [("nsmux", through), (peer, direct)]);
        row.against(peer, Bound::AtMost(bound));
    }
}

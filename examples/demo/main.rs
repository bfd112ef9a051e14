//! Shows nsmux at work on a real, throwaway API server. It needs no cluster and no Docker.

#[path = "../../tests/support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Parser;
use serde_json::{Value, json};

use support::*;

const TEAMS: [&str; 2] = ["team-a", "team-b"];
const STRANGER: &str = "payroll";

/// Shows nsmux at work on a real, throwaway API server
#[derive(Parser)]
struct Args {
    /// Stay up afterwards, until Ctrl-C, and print the KUBECONFIG to use
    #[arg(long)]
    stay: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    Nsmux::use_binary(build_nsmux());

    say("Starting etcd and kube-apiserver. There are no nodes, so pods stay Pending.");
    let cluster = Cluster::start(Options {
        heartbeat: true,
        ..Options::default()
    })
    .await;
    let account = populate(&cluster).await;

    say(
        "Our account has Roles in team-a and team-b, and no ClusterRole. The API server refuses it:",
    );
    let refusal = run(&mut show(&account.kubeconfig(), "get pods -A"))
        .await
        .stderr;
    print!("{refusal}");
    assert!(refusal.contains("at the cluster scope"));

    say("Through nsmux, the same account gets its two namespaces, and nothing of payroll:");
    println!("$ nsmux serve --namespaces {} &", TEAMS.join(","));
    let nsmux = Nsmux::builder(account.kubeconfig()).namespaces(&TEAMS);
    let nsmux = nsmux.args(["--tls"]).start().await;
    let list = run(&mut show(&nsmux.kubeconfig(), "get pods -A"))
        .await
        .ok();
    print!("{list}");
    assert!(TEAMS.iter().all(|team| list.contains(team)) && !list.contains(STRANGER));

    say("A live watch, while an administrator adds a pod to each of the three namespaces:");
    watch_changes(&cluster, &nsmux).await;

    if args.stay {
        say("Still up. Try it from another terminal; Ctrl-C here removes everything.");
        println!("export KUBECONFIG={}", nsmux.kubeconfig().display());
        println!("alias kubectl={}", cluster.assets().kubectl.display());
        println!("kubectl create configmap hello -n team-b && kubectl get configmaps -A");
        let (binary, admin) = (Nsmux::binary().display(), nsmux.admin_address());
        println!("{binary} status --admin-url {admin}");
        println!(
            "\nAs the administrator, without nsmux: --kubeconfig {}",
            cluster.admin_kubeconfig().display()
        );
        tokio::signal::ctrl_c().await.expect("wait for Ctrl-C");
    } else {
        say("Done. To try it yourself: cargo run --example demo -- --stay");
    }
}

async fn populate(cluster: &Cluster) -> Account {
    for (namespace, name) in [(TEAMS[0], "web"), (TEAMS[1], "db"), (STRANGER, "ledger")] {
        cluster.create_namespace(namespace, json!({})).await;
        cluster.admin().create(PODS, namespace, pod(name)).await;
    }
    let account = Account::create(cluster, TEAMS[0], "operator").await;
    let kinds = [PODS, CONFIGMAPS, SECRETS, SERVICES, EVENTS, DEPLOYMENTS];
    account.grant(&TEAMS, &kinds, ALL).await;
    account
}

async fn watch_changes(cluster: &Cluster, nsmux: &Nsmux) {
    let watch = Process::spawn(&mut show(&nsmux.kubeconfig(), "get pods -A -w"));
    let mut shown = 0;
    let mut show_through = async |name: &str| {
        let line = eventually(&format!("kubectl to show {name}"), async || {
            watch.assert_running();
            let output = watch.stdout().split_off(shown);
            (output.contains(name) && output.ends_with('\n')).then_some(output)
        })
        .await;
        print!("{line}");
        shown += line.len();
    };

    show_through("db").await;
    for (namespace, name) in [(STRANGER, "audit"), (TEAMS[1], "cron"), (TEAMS[0], "api")] {
        cluster.admin().create(PODS, namespace, pod(name)).await;
        if namespace != STRANGER {
            show_through(name).await;
        }
    }
    assert!(!watch.stdout().contains(STRANGER));
}

fn say(text: &str) {
    println!("\n# {text}");
}

/// A kubectl command, printed as if typed.
fn show(kubeconfig: &Path, args: &str) -> Command {
    println!("$ kubectl {args}");
    kubectl(kubeconfig, args.split(' '))
}

/// Cargo builds a package's binary for its tests, but not for its examples.
fn build_nsmux() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    // Naming the example too gives the dependencies the features that they were just built with.
    cargo
        .args(["build", "--bin", "nsmux", "--example", "demo"])
        .args(["--message-format", "json-render-diagnostics"])
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .args(["--manifest-path", env!("CARGO_MANIFEST_PATH")])
        .stderr(Stdio::inherit());
    // `cargo run` sets these for us. Some build scripts watch them, and would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().expect("start cargo");
    assert!(output.status.success(), "cannot build nsmux");

    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == "nsmux")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo names the binary that it built")
}

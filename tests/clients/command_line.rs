//! kubectl, helm and k9s.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::{
    programs::{installed, isolated, with_kubeconfig},
    stage::{REFUSAL, Stage},
    support::*,
};

/// A stage with a Pod named `sleeper`, and an Event about it, in each namespace.
async fn stage_with_pods() -> Stage {
    let stage = Stage::new(&[PODS, EVENTS]).await;
    let admin = stage.cluster.admin();
    for namespace in stage.everywhere() {
        let pod = json!({"metadata": {"name": "sleeper"}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
        let uid = &admin.create(PODS, namespace, pod).await["metadata"]["uid"];
        let event = json!({
            "metadata": {"name": "dozed"},
            "involvedObject": {"kind": "Pod", "namespace": namespace, "name": "sleeper", "uid": uid},
            "type": "Normal",
            "reason": "Dozed",
            "message": format!("dozed off in {namespace}"),
        });
        admin.create(EVENTS, namespace, event).await;
    }
    stage
}

fn assert_refused(output: Output) {
    assert!(
        !output.status.success() && output.stderr.contains(REFUSAL),
        "{}",
        output.stderr
    );
}

/// Whether `text` names each namespace of the set, after `prefix`. It must not name the one outside.
fn shows_the_set(stage: &Stage, text: &str, prefix: &str) -> bool {
    assert!(!text.contains(&stage.outside), "{text}");
    stage
        .set()
        .iter()
        .all(|namespace| text.contains(&format!("{prefix}{namespace}")))
}

#[tokio::test]
async fn kubectl_auth_can_i_says_yes_to_just_what_nsmux_serves() {
    let stage = Stage::new(&[PODS]).await;
    let nsmux = stage.nsmux(&[]).await;
    let can_i = async |kubeconfig: PathBuf, verb, kind| {
        let output = run(&mut kubectl(
            kubeconfig,
            ["auth", "can-i", verb, kind, "-A"],
        ))
        .await;
        assert_eq!(
            output.stdout.starts_with("yes"),
            output.status.success(),
            "{}",
            output.stderr
        );
        output
            .stdout
            .split_whitespace()
            .next()
            .unwrap_or_default()
            .to_owned()
    };
    assert_eq!(
        can_i(stage.account.kubeconfig(), "list", "pods").await,
        "no"
    );
    for (verb, kind, answer) in [
        ("list", "pods", "yes"),
        ("watch", "pods", "yes"),
        ("delete", "pods", "no"),
        ("list", "secrets", "no"),
        ("list", "nodes", "no"),
    ] {
        assert_eq!(
            can_i(nsmux.kubeconfig(), verb, kind).await,
            answer,
            "{verb} {kind}"
        );
    }
}

#[tokio::test]
async fn kubectl_gets_namespaces_describes_pods_and_shows_events() {
    let stage = stage_with_pods().await;
    let nsmux = stage.nsmux(&["--virtual-namespaces"]).await;
    for (command, prefix) in [
        ("get ns", "\n"),
        ("describe pods -A", "dozed off in "),
        ("events -A", "dozed off in "),
    ] {
        assert_refused(run(&mut kubectl(stage.account.kubeconfig(), command.split(' '))).await);
        let printed = run(&mut kubectl(nsmux.kubeconfig(), command.split(' ')))
            .await
            .ok();
        assert!(
            shows_the_set(&stage, &printed, prefix),
            "{command}: {printed}"
        );
    }
}

#[tokio::test]
async fn helm_lists_the_releases_of_all_namespaces() {
    let stage = Stage::new(&[SECRETS]).await;
    let nsmux = stage.nsmux(&[]).await;
    let helm = async |kubeconfig: PathBuf, args: &[&str]| {
        run(with_kubeconfig(installed("conda/bin/helm"), &kubeconfig).args(args)).await
    };
    let chart = scratch();
    fs::write(
        chart.join("Chart.yaml"),
        "{apiVersion: v2, name: empty, version: 1.0.0}",
    )
    .unwrap();
    for namespace in stage.everywhere() {
        let release = format!("release-{namespace}");
        helm(
            nsmux.kubeconfig(),
            &[
                "install",
                &release,
                chart.to_str().unwrap(),
                "-n",
                namespace,
            ],
        )
        .await
        .ok();
    }

    assert_refused(helm(stage.account.kubeconfig(), &["list", "-A"]).await);
    let printed = helm(nsmux.kubeconfig(), &["list", "-A"]).await.ok();
    assert!(shows_the_set(&stage, &printed, "release-"), "{printed}");

    // Releases are Secrets, which a role such as `view` does not show.
    stage.account.revoke(&stage.b).await;
    let refused = helm(nsmux.kubeconfig(), &["list", "-A"]).await;
    assert!(
        refused.stderr.contains("--on-forbidden skip"),
        "{refused:?}"
    );
    let skipping = stage.nsmux(&["--on-forbidden=skip"]).await;
    let printed = helm(skipping.kubeconfig(), &["list", "-A", "--short"]).await;
    assert_eq!(printed.ok(), format!("release-{}\n", stage.a));
}

/// k9s on the screen of a tmux server of its own.
struct K9s {
    home: PathBuf,
    _tmux: Process,
}

impl K9s {
    async fn start(kubeconfig: &Path) -> Self {
        let home = scratch();
        fs::write(home.join("config.yaml"), "k9s: {skipLatestRevCheck: true}").unwrap();
        let mut server = with_kubeconfig(installed("conda/bin/tmux"), kubeconfig);
        server
            .env("K9S_CONFIG_DIR", &home)
            .env("USER", "test")
            .current_dir(&home);
        let k9s = Self {
            _tmux: Process::spawn(server.args(["-D", "-S", "socket"])),
            home,
        };
        until("tmux to listen", async || k9s.home.join("socket").exists()).await;

        let program = installed("conda/bin/k9s");
        let command = [
            program.to_str().unwrap(),
            "--all-namespaces",
            "--splashless",
            "--logFile=log",
        ];
        k9s.tmux(&[&["new-session", "-d", "-x200", "-y40"], &command[..]].concat())
            .await;
        k9s
    }

    async fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = isolated(installed("conda/bin/tmux"));
        run(tmux
            .current_dir(&self.home)
            .args(["-N", "-S", "socket"])
            .args(args))
        .await
        .ok()
    }

    async fn shows(&self, what: &str, wanted: impl Fn(&str) -> bool) {
        until(what, async || {
            wanted(&self.tmux(&["capture-pane", "-p"]).await)
        })
        .await;
    }
}

#[tokio::test]
async fn k9s_shows_pods_and_namespaces() {
    let stage = stage_with_pods().await;
    let direct = K9s::start(&stage.account.kubeconfig()).await;
    until("k9s to be refused", async || {
        fs::read_to_string(direct.home.join("log")).is_ok_and(|log| log.contains("access denied"))
    })
    .await;
    drop(direct);

    let nsmux = stage.nsmux(&["--virtual-namespaces"]).await;
    let k9s = K9s::start(&nsmux.kubeconfig()).await;
    k9s.shows("two pods", |screen| {
        screen.matches("sleeper").count() == 2 && shows_the_set(&stage, screen, "")
    })
    .await;
    k9s.tmux(&["send-keys", ":namespaces", "Enter"]).await;
    k9s.shows("the namespaces", |screen| {
        screen.contains("namespaces(all)") && shows_the_set(&stage, screen, "")
    })
    .await;
}

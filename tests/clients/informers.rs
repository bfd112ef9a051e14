//! The Python client, kopf and the JavaScript client. The programs are in `python/` and `javascript/`.

use std::{path::Path, process::Command};

use crate::{
    follow::follows_changes_and_a_restart,
    programs::{SOURCES, installed, is_refused, with_kubeconfig},
    stage::Stage,
    support::*,
};

fn python(kubeconfig: &Path) -> Command {
    let mut command = with_kubeconfig(installed("python/bin/python"), kubeconfig);
    command.arg(format!("{SOURCES}/python/informer.py"));
    command
}

fn kopf(kubeconfig: &Path) -> Command {
    let mut command = with_kubeconfig(installed("python/bin/kopf"), kubeconfig);
    command.args(["run", "--all-namespaces", "--standalone"]);
    command
        .arg(format!("{SOURCES}/python/handlers.py"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

fn javascript(kubeconfig: &Path) -> Command {
    let mut command = with_kubeconfig(installed("conda/bin/node"), kubeconfig);
    command.arg(installed("javascript/informer.js"));
    command
}

async fn follows(program: fn(&Path) -> Command, flags: &[&str]) {
    let stage = Stage::new(&[CONFIGMAPS, EVENTS]).await;
    is_refused(&mut program(&stage.account.kubeconfig())).await;

    follows_changes_and_a_restart(&stage, flags, async |nsmux| {
        let process = Process::spawn(&mut program(&nsmux.kubeconfig()));
        move || {
            let printed = process.stdout();
            let whole_lines = printed
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'));
            whole_lines
                .map(|line| serde_json::from_str(line).unwrap())
                .collect()
        }
    })
    .await;
}

#[tokio::test]
async fn the_python_client_follows_changes_and_a_restart_over_http() {
    follows(python, &[]).await;
}

#[tokio::test]
async fn the_python_client_follows_changes_and_a_restart_over_tls() {
    follows(python, &["--tls"]).await;
}

#[tokio::test]
async fn the_javascript_client_follows_changes_and_a_restart_over_http() {
    follows(javascript, &[]).await;
}

#[tokio::test]
async fn the_javascript_client_follows_changes_and_a_restart_over_tls() {
    follows(javascript, &["--tls"]).await;
}

#[tokio::test]
async fn kopf_follows_changes_and_a_restart_though_it_may_not_list_crds() {
    follows(kopf, &[]).await;
}

#[tokio::test]
async fn kopf_follows_changes_and_a_restart_over_tls_with_crds_shown_empty() {
    follows(kopf, &["--tls", "--empty=customresourcedefinitions"]).await;
}

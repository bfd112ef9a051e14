//! Runs nsmux and kubectl on manifests. Shared with `tests/clients`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::*;

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// Runs nsmux with space-separated arguments.
pub async fn nsmux(args: &str, input: impl AsRef<[u8]>) -> Output {
    let mut command = Nsmux::command();
    command
        .args(args.split_whitespace())
        .current_dir(repository(""));
    Process::spawn_with_input(&mut command, input)
        .output()
        .await
}

/// Runs kubectl with space-separated arguments, on manifests.
pub async fn kubectl_on(kubeconfig: &Path, args: &str, manifests: &str) -> Output {
    let mut command = kubectl(kubeconfig, args.split(' ').chain(["-f", "-"]));
    Process::spawn_with_input(&mut command, manifests)
        .output()
        .await
}

/// The objects as kubectl reads them.
pub async fn as_kubectl_reads(cluster: &Cluster, manifests: &str) -> Vec<Value> {
    let print = "annotate --local --output=json absent-";
    let json = kubectl_on(&cluster.admin_kubeconfig(), print, manifests)
        .await
        .ok();
    let objects = serde_json::Deserializer::from_str(&json).into_iter();
    objects.map(Result::unwrap).collect()
}

/// Starts nsmux as the kubelet would start the sidecar, though on this machine's ports and folders.
pub async fn serve_as_sidecar(cluster: &Cluster, manifests: &str, account: &Account) -> Nsmux {
    let objects = as_kubectl_reads(cluster, manifests).await;
    let workload = objects
        .iter()
        .find(|one| one["kind"] == "Deployment")
        .unwrap();
    let pod = &workload["spec"]["template"]["spec"];
    let (sidecar, files) = (&pod["initContainers"][0], scratch());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let config_map = &pod["volumes"].as_array().unwrap().last().unwrap()["configMap"]["name"];
    let config_map = objects
        .iter()
        .find(|one| one["metadata"]["name"] == *config_map);
    for (key, contents) in config_map
        .iter()
        .flat_map(|it| it["data"].as_object().unwrap())
    {
        std::fs::write(files.join(key), text(contents)).unwrap();
    }
    let args = sidecar["args"].as_array().unwrap().iter();
    let args = args.map(|arg| text(arg).replace("/etc/nsmux", files.to_str().unwrap()));
    let is_local =
        |arg: &String| arg == "serve" || arg.contains("listen=") || arg.starts_with("--state-dir");
    let mut builder = Nsmux::builder(account.kubeconfig()).args(args.filter(|arg| !is_local(arg)));
    for variable in sidecar["env"].as_array().unwrap() {
        builder = builder.env(text(&variable["name"]), text(&variable["value"]));
    }
    builder.start().await
}

/// The command that follows a heading in a report, or in the comment that holds one.
pub fn printed_command(report: &str, heading: &str) -> String {
    let lines = report
        .lines()
        .map(|line| line.trim_start_matches('#').trim_start());
    let paragraph = lines.skip_while(|line| !line.starts_with(heading));
    let command = paragraph.skip_while(|line| !line.ends_with(':')).skip(1);
    let command = Vec::from_iter(command.take_while(|line| !line.is_empty() && *line != "---"));
    assert!(!command.is_empty(), "no {heading:?} in {report}");
    command.join("\n")
}

/// A report's words, wherever its lines break.
pub fn unwrapped(report: &str) -> String {
    Vec::from_iter(report.split_whitespace()).join(" ")
}

#[track_caller]
pub fn assert_fails_saying(output: &Output, expected: &str) {
    assert!(!output.status.success(), "{output:?}");
    assert!(unwrapped(&output.stderr).contains(expected), "{output:?}");
    assert_eq!(output.stdout, "");
}

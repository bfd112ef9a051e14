//! Finds the ways to the API server that the sidecar cannot take over, so that the user is told.

use serde_json::Value;

use super::{
    Patch,
    redirect::{self, HOST, PORT},
};
use crate::manifests::{
    Notes,
    document::{descendants, has, items, texts},
    workload::{SERVICE_ACCOUNT_PATH, below_service_account},
};

/// Flags and variables that commonly name a kubeconfig or an API server, in lower case.
const OVERRIDES: [&str; 10] = [
    "kubeconfig",
    "kube-config",
    "master",
    "apiserver",
    "api-server",
    "apiserver-host",
    "kube-url",
    "kube-api-url",
    "kubernetes-master",
    "k8s-api-server",
];

pub fn note(patch: &Patch, port: u16, notes: &mut Notes) {
    let workload = &patch.workload;
    let mut note = |what: String| notes.insert(format!("{} {what}", workload.document));
    let url = format!("https://127.0.0.1:{port}");
    if workload.get(&["spec", "hostNetwork"]) == Some(&Value::Bool(true)) {
        note(
            "uses the node's network, so nsmux listens on the node; choose free ports with --port"
                .into(),
        );
    }
    if !patch.sidecar.native && !items(workload.get(&["spec", "initContainers"])).is_empty() {
        note(
            "has init containers, which run before an ordinary container and so bypass nsmux"
                .into(),
        );
    }
    for app in workload.containers() {
        for what in of_container(app, patch, &url) {
            note(what);
        }
    }
    for config_map in workload.config_maps(patch.input) {
        let values = config_map.get(&["data"]).into_iter().flat_map(descendants);
        for text in values.filter_map(Value::as_str) {
            if names_the_service(text) {
                note(format!(
                    "reads {config_map}, which names kubernetes.default and so may bypass nsmux at {url}"
                ));
            }
            if lacks_port(text) {
                note(format!(
                    "reads {config_map}, which uses {HOST} without {PORT}; nsmux is not on port 443"
                ));
            }
        }
    }
    let volumes = workload
        .get(&["spec", "volumes"])
        .into_iter()
        .flat_map(descendants);
    let mut ca_mounts = volumes.filter(|value| has(value, "name", "kube-root-ca.crt"));
    if workload.own_token_mount().is_none() && ca_mounts.next().is_some() {
        note(format!(
            "mounts kube-root-ca.crt itself, which does not cover nsmux; {SERVICE_ACCOUNT_PATH}/ca.crt does"
        ));
    }
}

fn of_container(app: &Value, patch: &Patch, url: &str) -> Vec<String> {
    let mut found = Vec::new();
    let keeps_kubeconfig = format!(
        "sets KUBECONFIG itself, and keeps it; nsmux's own is {SERVICE_ACCOUNT_PATH}/kubeconfig"
    );
    let mut words: Vec<String> = (texts(app.get("command")).chain(texts(app.get("args"))))
        .map(String::from)
        .collect();
    for variable in items(app.get("env")) {
        let text = |key| variable.get(key).and_then(Value::as_str);
        match (text("name").unwrap_or_default(), text("value")) {
            ("KUBECONFIG", _) => found.push(keeps_kubeconfig.clone()),
            (HOST | "NO_PROXY" | "no_proxy", _) => {}
            (name, Some(value)) => words.push(format!("{name}={value}")),
            (name, None) => words.push(name.into()),
        }
    }
    let has_port = words.iter().any(|word| names_a_port(word));
    for word in &words {
        // A script can be long, and may hold a secret.
        let (name, value) = word.split_once('=').unwrap_or((word, "unknown"));
        let shown = if name.contains(char::is_whitespace) {
            "its command"
        } else {
            name
        };
        let flag = name
            .trim_start_matches('-')
            .to_lowercase()
            .replace('_', "-");
        let is_setting = name.starts_with('-') || !name.contains(char::is_lowercase);
        let follows_us = redirect::host_references().any(|host| word.contains(&host));
        if names_the_service(word) {
            found.push(format!(
                "names kubernetes.default in {shown}, which bypasses nsmux at {url}"
            ));
        } else if is_setting
            && OVERRIDES.contains(&flag.as_str())
            && !value.is_empty()
            && !follows_us
        {
            found.push(format!("sets {shown}, which may bypass nsmux at {url}"));
        } else if !has_port && lacks_port(word) && !word.contains("https://$") {
            found.push(format!(
                "uses {HOST} without {PORT} in {shown}; nsmux is not on port 443"
            ));
        }
    }
    for (source, variables) in redirect::imports(app, &patch.workload, patch.input) {
        match variables {
            None => found.push(format!(
                "takes variables from {source}, which is not in the input; nsmux overrides a \
                 KUBECONFIG or {HOST} there, and a NO_PROXY there needs 127.0.0.1"
            )),
            Some(names) if names.iter().any(|name| name == HOST) => found.push(format!(
                "takes {HOST} from {source}, which the sidecar does not get; set it under env"
            )),
            Some(names) if names.iter().any(|name| name == "KUBECONFIG") => {
                found.push(keeps_kubeconfig.clone());
            }
            Some(_) => {}
        }
    }
    for mount in items(app.get("volumeMounts")) {
        if let Some(file) = below_service_account(mount).filter(|file| !file.is_empty()) {
            found.push(format!(
                "mounts over {SERVICE_ACCOUNT_PATH}{file}, where nsmux puts its own files"
            ));
        }
    }
    found
}

/// Whether the text has the API server's name in the cluster's DNS as a host.
fn names_the_service(text: &str) -> bool {
    let mut hosts = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-');
    hosts.any(|host| host == "kubernetes.default" || host.starts_with("kubernetes.default."))
        || (text.split("https://kubernetes").skip(1))
            .any(|rest| rest.is_empty() || rest.starts_with([':', '/', ' ', '"', '\n']))
}

fn lacks_port(text: &str) -> bool {
    redirect::host_references().any(|host| text.contains(&host)) && !names_a_port(text)
}

fn names_a_port(text: &str) -> bool {
    text.contains(PORT) || text.contains("KUBERNETES_PORT_443_TCP_PORT")
}

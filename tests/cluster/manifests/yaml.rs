//! What is judged must be what kubectl applies.

use std::{env, fs};

use serde_json::{Value, json};

use super::{as_kubectl_reads, nsmux};
use crate::support::*;

const INJECT: &str = "inject --image nsmux:test --namespaces a -n ops";

/// Pieces that mean something to a YAML reader of either version.
const PIECES: [&str; 44] = [
    "a", "0", "7", "x", "e", "y", "no", "~", "-", "+", ".", "_", ":", ": ", ",", " ", "\t", "\n",
    "\r", "#", " #", "&", "*", "!", "|", ">", "'", "\"", "%", "@", "`", "\\", "?", "[", "]", "{",
    "}", "<<", "---", "\u{85}", "\u{2028}", "\u{2029}", "\u{feff}", "\u{a0}",
];

#[tokio::test]
async fn an_edited_document_means_to_kubectl_what_it_meant_before() {
    let cluster = Cluster::shared().await;
    let quirks = include_str!("quirks.yaml");
    let edited = nsmux(INJECT, quirks).await.ok();
    let mut expected = as_kubectl_reads(&cluster, quirks).await;
    expected[0]["metadata"]["namespace"] = "ops".into();
    assert_eq!(as_kubectl_reads(&cluster, &edited).await, expected);
}

/// `NSMUX_YAML_CORPUS` names a folder of further texts, such as the fuzzer leaves.
#[tokio::test]
async fn kubectl_reads_whatever_is_printed_as_nsmux_meant_it() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text =
        || String::from_iter((0..random.usize(..6)).map(|_| PIECES[random.usize(..PIECES.len())]));
    let mut texts = Vec::from_iter((0..4000).map(|_| text()));
    for file in env::var_os("NSMUX_YAML_CORPUS")
        .iter()
        .flat_map(|it| fs::read_dir(it).unwrap())
    {
        texts.push(String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into());
    }
    let objects = Vec::from_iter(texts.iter().map(|text| {
        let spec = json!({text: [text, {"nested": text}], "long": text.repeat(40)});
        json!({"apiVersion": "example.com/v1", "kind": "Text", "metadata": {"name": "t", "namespace": "a"}, "spec": spec})
    }));
    let printed = nsmux(
        INJECT,
        String::from_iter(objects.iter().map(Value::to_string)),
    )
    .await;
    let read = as_kubectl_reads(&Cluster::shared().await, &printed.ok()).await;
    assert_eq!(read.len(), objects.len());
    for (read, meant) in read.iter().zip(&objects) {
        assert_eq!(read["spec"], meant["spec"]);
    }
}

#[tokio::test]
async fn a_binding_that_only_kubectl_would_see_is_refused_by_inject_and_by_audit() {
    let cluster = Cluster::shared().await;
    let binding = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRoleBinding\nmetadata: {name: b}\n\
                   roleRef: {kind: ClusterRole, name: cluster-admin}\n";
    let subjects = "subjects: [{kind: ServiceAccount, name: operator, namespace: ops}]";
    let item = format!("{binding}{subjects}").replace('\n', "\n  ");
    let class = format!("apiVersion: scheduling.k8s.io/v1\nkind: PriorityClass\nitems:\n- {item}");
    let hidden =
        ['\u{85}', '\u{2028}', '\u{2029}'].map(|end| format!("{binding}# none{end}{subjects}"));
    for input in hidden.iter().chain([&class]) {
        let read = as_kubectl_reads(&cluster, input).await;
        assert_eq!(read[0]["subjects"][0]["name"], "operator");
        for command in [INJECT, "audit --namespaces ops"] {
            super::assert_fails_saying(&nsmux(command, input).await, "kubectl");
        }
    }
}

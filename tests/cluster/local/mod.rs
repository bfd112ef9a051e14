//! What nsmux answers by itself: access reviews, and stand-ins for cluster-scoped kinds.

mod by_name;
mod leaves;
mod names;
mod namespaces;
mod refusals;
mod reviews;
mod stand_ins;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::*;

const INGRESS_CLASSES: Kind =
    Kind::new("networking.k8s.io", "v1", "ingressclasses", "IngressClass");

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
const STREAMING: &str =
    "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

async fn serve(account: &Account, namespaces: &[&String], args: &[&str]) -> Nsmux {
    let builder = Nsmux::builder(account.kubeconfig()).namespaces(namespaces);
    builder.args(args).start().await
}

fn new_file(name: &str, text: &str) -> PathBuf {
    let path = scratch().join(name);
    replace(&path, text);
    path
}

/// In one step, so that a reload never sees half of it.
fn replace(path: &Path, text: &str) {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, text).unwrap();
    std::fs::rename(draft, path).unwrap();
}

fn name(object: &Value) -> &str {
    let object = object.pointer("/rows/0/object").unwrap_or(object);
    object["metadata"]["name"].as_str().unwrap()
}

fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(name).collect()
}

/// The next changes, each as `ADDED name`.
async fn changes(watch: &mut Watch, count: usize) -> Vec<String> {
    let events = watch.changes(count).await;
    let summary = |event: &Event| format!("{} {}", event.kind, name(&event.object));
    events.iter().map(summary).collect()
}

async fn resume(client: &Client, kind: Kind, rv: u64) -> Watch {
    let path = format!("{}?watch=1&resourceVersion={rv}", kind.all());
    client.watch(&path).await
}

/// The watch tells of no change, and ends with a 410.
async fn assert_expires(mut watch: Watch) {
    assert_eq!(watch.next_change().await.error_code(), Some(410));
    assert!(watch.rest().await.is_empty());
}

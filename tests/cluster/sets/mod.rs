//! Namespace sets: where they come from, their rules per kind, and their changes under watchers.

mod changes;
mod churn;
mod confine;
mod following;
mod granted;
mod kinds;
mod named;
mod reloads;
mod skip;
mod sources;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::support::*;

/// A file that nsmux reads, in a folder of its own.
struct File(PathBuf);

impl File {
    fn new(name: &str, contents: impl ToString) -> Self {
        let file = Self(scratch().join(name));
        file.write(contents);
        file
    }

    fn config(config: Value) -> Self {
        Self::new("nsmux.json", format!("{config:#}"))
    }

    /// By a rename, so that a test that is descheduled cannot leave half a file.
    fn write(&self, contents: impl ToString) {
        let draft = self.0.with_extension("draft");
        fs::write(&draft, contents.to_string()).unwrap();
        fs::rename(draft, &self.0).unwrap();
    }

    fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }
}

/// Namespaces that each hold a ConfigMap `x`, and an account with every right to ConfigMaps there.
async fn seeded<const N: usize>(names: [&str; N]) -> (Cluster, Account, [String; N]) {
    let cluster = Cluster::shared().await;
    let (account, namespaces) = cluster.tenant(names, &[CONFIGMAPS]).await;
    for namespace in &namespaces {
        cluster
            .admin()
            .create(CONFIGMAPS, namespace, named("x"))
            .await;
    }
    (cluster, account, namespaces)
}

/// The keys of the seeded objects in these namespaces.
fn seeds<const N: usize>(namespaces: [&str; N]) -> [String; N] {
    namespaces.map(|namespace| format!("{namespace}/x"))
}

async fn serve(account: &Account, args: &[&str]) -> Nsmux {
    Nsmux::builder(account.kubeconfig())
        .args(args)
        .start()
        .await
}

async fn listed(client: &Client, kind: Kind) -> Vec<String> {
    keys(&client.list(&kind.all()).await)
}

/// Lists, and watches from there.
async fn list_and_watch(client: &Client, kind: Kind) -> (Vec<String>, Watch) {
    let list = client.list(&kind.all()).await;
    (keys(&list), watch_after(client, kind, &list).await)
}

async fn watch_after(client: &Client, kind: Kind, list: &Value) -> Watch {
    let query = format!(
        "watch=1&allowWatchBookmarks=true&resourceVersion={}",
        rv(list)
    );
    client.watch(&format!("{}?{query}", kind.all())).await
}

/// The next changes are exactly these, in any order.
async fn expect<const N: usize>(watch: &mut Watch, mut expected: [String; N]) {
    let mut summaries: Vec<_> = watch.changes(N).await.iter().map(Event::summary).collect();
    summaries.sort();
    expected.sort();
    assert_eq!(summaries, expected);
}

/// The watch is still open, and has nothing to say before a new ConfigMap in `namespace`.
async fn expect_live(cluster: &Cluster, watch: &mut Watch, namespace: &str) {
    let name = unique("probe");
    cluster
        .admin()
        .create(CONFIGMAPS, namespace, named(&name))
        .await;
    expect(watch, [format!("ADDED {namespace}/{name}")]).await;
    cluster.admin().delete(CONFIGMAPS, namespace, &name).await;
    expect(watch, [format!("DELETED {namespace}/{name}")]).await;
}

/// Gives a namespace the label `key`, or takes it away.
async fn label(cluster: &Cluster, namespace: &str, key: &str, on: bool) {
    let patch = json!({"metadata": {"labels": {key: on.then_some("yes")}}});
    cluster
        .admin()
        .patch(NAMESPACES, "", namespace, patch)
        .await;
}

async fn until_metric(nsmux: &Nsmux, name: &str, labels: &[(&str, &str)], value: f64) {
    until(&format!("{name} {labels:?} to be {value}"), async || {
        nsmux.metric(name, labels).await == value
    })
    .await;
}

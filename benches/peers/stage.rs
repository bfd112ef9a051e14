//! The cluster that is measured, and the writes that are sent to it.

use std::{path::PathBuf, time::Duration};

use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    Options,
    method::mark,
    support::{Account, CONFIGMAPS, Client, Cluster, Kind, Nsmux, NsmuxBuilder, READ, rv},
};

/// One ConfigMap in each namespace has this name.
pub const ANCHOR: &str = "row-0000000";
/// Each ConfigMap has the label `shard`, with one of so many values.
pub const SHARDS: usize = 200;
/// The tenant may read every kind in this group.
pub const CUSTOM_GROUP: &str = "bench.example.com";
const WRITERS: usize = 16;

/// The name of the ConfigMaps that one contender watches. The API server finds a name's watchers
/// by an index, so a write to one lane costs the contenders in the others nothing. The objects must
/// all be alike: one label more makes a write measurably slower.
#[derive(Clone, Copy)]
pub struct Lane(pub usize);

impl Lane {
    pub fn name(self) -> String {
        format!("row-{:07}", self.0)
    }

    pub fn watch_path(self, from: u64) -> String {
        let (all, name) = (CONFIGMAPS.all(), self.name());
        format!("{all}?watch=true&resourceVersion={from}&fieldSelector=metadata.name%3D{name}")
    }
}

pub struct Stage {
    pub options: Options,
    pub cluster: Cluster,
    /// Holds a Role in each namespace.
    pub tenant: Account,
    /// Holds a ClusterRole.
    pub privileged: Account,
    pub namespaces: Vec<String>,
    writer: Client,
}

impl Stage {
    pub async fn build(options: Options) -> Self {
        eprintln!("starting etcd and kube-apiserver");
        let cluster = Cluster::private().await;
        let privileged = cluster.account().await;
        privileged.grant_cluster(&[CONFIGMAPS], READ).await;
        let mut stage = Self {
            tenant: cluster.account().await,
            writer: cluster.admin().http2(),
            namespaces: Vec::new(),
            privileged,
            cluster,
            options,
        };
        stage.grow_namespaces(stage.options.namespaces).await;
        stage.fill(&stage.namespaces, stage.options.objects).await;
        stage
    }

    /// On the account that holds only Roles.
    pub fn nsmux(&self, namespaces: &[String]) -> NsmuxBuilder {
        self.nsmux_with(self.tenant.kubeconfig())
            .namespaces(namespaces)
    }

    pub fn nsmux_with(&self, kubeconfig: PathBuf) -> NsmuxBuilder {
        Nsmux::builder(kubeconfig).args([format!("--threads={}", self.options.threads)])
    }

    /// The namespaces that there were before any part added more.
    pub fn usual_namespaces(&self) -> &[String] {
        &self.namespaces[..self.options.namespaces]
    }

    pub async fn grow_namespaces(&mut self, total: usize) {
        let new: Vec<_> = (self.namespaces.len()..total)
            .map(|number| format!("team-{number:05}"))
            .collect();
        if new.is_empty() {
            return;
        }
        eprintln!("creating {} namespaces", new.len());
        let create = async |namespace: &String| {
            self.cluster.create_namespace(namespace, json!({})).await;
            self.create(namespace, ANCHOR).await;
        };
        stream::iter(&new)
            .for_each_concurrent(WRITERS, create)
            .await;
        let kinds = [CONFIGMAPS, Kind::new(CUSTOM_GROUP, "v1", "*", "")];
        self.tenant.grant(&new, &kinds, READ).await;
        self.namespaces.extend(new);
    }

    /// Brings namespaces that hold only their anchors to `total` objects.
    pub async fn fill(&self, namespaces: &[String], total: usize) {
        eprintln!("creating {total} ConfigMaps");
        let create = async |number: usize| {
            let namespace = &namespaces[number % namespaces.len()];
            let name = Lane(number / namespaces.len()).name();
            self.create(namespace, &name).await;
            if number % 10_000 == 9_999 {
                eprintln!("  {} of {total}", number + 1);
            }
        };
        stream::iter(namespaces.len()..total)
            .for_each_concurrent(WRITERS, create)
            .await;
    }

    /// Straight to the API server.
    pub async fn write(&self, lane: Lane, namespaces: &[String], number: usize) {
        let namespace = &namespaces[number % namespaces.len()];
        self.writer
            .patch(
                CONFIGMAPS,
                namespace,
                &lane.name(),
                json!({"data": {"mark": mark(number)}}),
            )
            .await;
    }

    pub async fn write_burst(&self, lane: Lane, count: usize) {
        let write = |number| self.write(lane, self.usual_namespaces(), number);
        stream::iter(0..count)
            .for_each_concurrent(WRITERS, write)
            .await;
    }

    pub async fn revision(&self) -> u64 {
        rv(&self
            .writer
            .list(&format!("{}?limit=1", CONFIGMAPS.all()))
            .await)
    }

    pub async fn api_server_metrics(&self) -> Metrics {
        Metrics(self.writer.get("/metrics").await.text())
    }

    async fn create(&self, namespace: &str, name: &str) {
        let payload: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(self.options.object_size)
            .collect();
        let labels = json!({"shard": format!("{:03}", fastrand::usize(..SHARDS))});
        let object =
            json!({"metadata": {"name": name, "labels": labels}, "data": {"payload": payload}});
        self.writer.create(CONFIGMAPS, namespace, object).await;
    }
}

/// In Prometheus's text format.
pub struct Metrics(String);

impl Metrics {
    /// Of the series called `name` that have all of `labels`.
    pub fn sum(&self, name: &str, labels: &[&str]) -> f64 {
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(name) && labels.iter().all(|it| series.contains(it))
        };
        let samples = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        let wanted = samples.filter(|(series, _)| is_wanted(series));
        wanted
            .map(|(_, value)| value.parse::<f64>().expect("a number"))
            .sum()
    }
}

/// Lets the API server finish closing the last contender's watches.
pub async fn rest() {
    tokio::time::sleep(Duration::from_secs(2)).await;
}

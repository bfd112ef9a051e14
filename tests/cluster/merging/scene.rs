//! nsmux over two namespaces, with a hop between it and the API server.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::hop::{Fault, Hop, Requests, Rule, Seen};
use crate::support::*;

/// How long a test listens to show that nothing comes. A slow machine can only make it pass.
pub const A_WHILE: Duration = Duration::from_millis(400);

pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub const STREAMING_LIST: &str =
    "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

pub struct Scene {
    pub nsmux: Nsmux,
    pub client: Client,
    pub hop: Hop,
    pub account: Account,
    pub cluster: Cluster,
    pub kind: Kind,
    pub a: String,
    pub b: String,
}

impl Scene {
    /// ConfigMaps, on the shared cluster, over HTTP/2.
    pub async fn start(flags: &[&str]) -> Self {
        Self::on(Cluster::shared().await, CONFIGMAPS, flags).await
    }

    pub async fn on(cluster: Cluster, kind: Kind, flags: &[&str]) -> Self {
        let hop = Hop::start(&cluster).await;
        Self::through(hop, cluster, kind, flags).await
    }

    pub async fn through(hop: Hop, cluster: Cluster, kind: Kind, flags: &[&str]) -> Self {
        let (account, [a, b]) = cluster.tenant(["a", "b"], &[kind]).await;
        let nsmux = Nsmux::builder(account.kubeconfig_via(hop.address()));
        let nsmux = nsmux.namespaces(&[&a, &b]).args(flags).start().await;
        Self {
            client: nsmux.client(),
            nsmux,
            hop,
            account,
            cluster,
            kind,
            a,
            b,
        }
    }

    /// Creates an object behind nsmux's back, and returns its resourceVersion.
    pub async fn create(&self, namespace: &str, name: &str) -> u64 {
        let admin = self.cluster.admin();
        rv(&admin
            .create(self.kind, namespace, sample(self.kind, namespace, name))
            .await)
    }

    /// Sets a ConfigMap's content behind nsmux's back.
    pub async fn fill(&self, namespace: &str, name: &str, bytes: usize) {
        let data = json!({"data": {"a": unique("a"), "b": "x".repeat(bytes)}});
        let path = self.kind.object(namespace, name);
        let admin = self.cluster.admin();
        let reply = admin.send(Method::PATCH, &path, Some(&data)).await;
        assert_eq!(reply.status, 200, "{reply:?}");
    }

    pub async fn get(&self, query: &str) -> Reply {
        let path = format!("{}?{query}", self.kind.all());
        self.client.get(&path).await
    }

    pub async fn list(&self, query: &str) -> Value {
        self.get(query).await.ok()
    }

    pub async fn try_watch(&self, query: &str) -> Result<Watch, Reply> {
        let path = format!("{}?watch=1&{query}", self.kind.all());
        self.client.try_watch(&path).await
    }

    pub async fn watch(&self, query: &str) -> Watch {
        self.try_watch(query).await.expect("a watch")
    }

    /// A watch with bookmarks.
    pub async fn resume(&self, from: u64) -> Watch {
        let query = format!("allowWatchBookmarks=true&resourceVersion={from}");
        self.watch(&query).await
    }

    /// Lists and watches, and waits until both upstream watches are open.
    pub async fn follow(&self) -> Watch {
        let watch = self.resume(rv(&self.list("").await)).await;
        for namespace in [&self.a, &self.b] {
            let watches = self.watches().within(namespace);
            until("an upstream watch", async || self.hop.open(&watches) > 0).await;
        }
        watch
    }

    /// Shows that `watch` is still open, and that both namespaces reach it with nothing before.
    pub async fn assert_live(&self, watch: &mut Watch) {
        for namespace in [&self.a, &self.b] {
            let name = unique("live");
            self.create(namespace, &name).await;
            let summary = watch.next_change().await.summary();
            assert_eq!(summary, format!("ADDED {namespace}/{name}"));
        }
    }

    pub fn watches(&self) -> Requests {
        Requests::watches(self.kind)
    }

    pub fn lists(&self) -> Requests {
        Requests::lists(self.kind)
    }

    /// Leaves out the lists of one object with which nsmux reads the cluster's revision.
    pub fn whole_lists(&self) -> Requests {
        self.lists().that("are whole", Seen::wants_all)
    }

    pub fn reads(&self) -> Requests {
        Requests::reads(self.kind)
    }

    /// Keeps a namespace's events from nsmux until the result is dropped.
    pub fn stall(&self, namespace: &str) -> Rule {
        self.hop.on(self.watches().within(namespace), Fault::Stall)
    }

    pub async fn metric(&self, name: &str) -> usize {
        self.nsmux.metric(name, &[]).await as usize
    }

    pub async fn until_metric(&self, name: &str, value: usize) {
        let what = format!("{name} to be {value}");
        until(&what, async || self.metric(name).await == value).await;
    }

    pub async fn troubles(&self) -> Vec<Value> {
        let status = self.nsmux.admin().get("/status").await.ok();
        status["troubles"].as_array().expect("troubles").clone()
    }

    pub async fn until_trouble(&self, state: &str) -> Value {
        let find = async || {
            self.troubles()
                .await
                .into_iter()
                .find(|it| it["state"] == state)
        };
        eventually(&format!("the status to show {state}"), find).await
    }

    pub async fn expired(&self, cause: &str) -> usize {
        let labels = [("cause", cause)];
        self.nsmux.metric("nsmux_expired_total", &labels).await as usize
    }
}

/// The names of a list's objects.
pub fn names(list: &Value) -> Vec<&str> {
    items(list).iter().map(name).collect()
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// `ADDED x`, `BOOKMARK` or `ERROR 410`.
pub fn brief(event: &Event) -> String {
    match name(&event.object) {
        "" => event.summary(),
        name => format!("{} {name}", event.kind),
    }
}

/// The next changes must be these, as [`brief`] writes them.
pub async fn expect(watch: &mut Watch, expected: &[&str]) {
    for (index, next) in expected.iter().enumerate() {
        let event = watch.next_change().await;
        assert_eq!(brief(&event), *next, "number {index} of {expected:?}");
    }
}

/// The one signal that makes every client list again: an in-stream 410, then a clean end.
pub async fn expect_expired(watch: &mut Watch) {
    let event = watch.next_change().await;
    assert_eq!(event.error_code(), Some(410), "{event:?}");
    assert_eq!(event.object["kind"], "Status");
    assert_eq!(event.object["reason"], "Expired");
    let rest = watch.rest().await;
    assert!(rest.is_empty(), "after the 410: {rest:?}");
}

pub async fn expect_no_change(watch: &mut Watch) {
    loop {
        match watch.next_within(A_WHILE).await {
            Ok(event) => assert!(event.is_bookmark(), "too early: {event:?}"),
            Err(stop) => return assert_eq!(stop, Stop::Silent),
        }
    }
}

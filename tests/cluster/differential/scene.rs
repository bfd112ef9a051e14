//! Objects in and around a set, with nsmux in front of them.

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::content::{self, assert_same};
use super::forms::Form;
use crate::support::*;

/// Each namespace starts with these objects, by name and `tier` label. By name, `x` sorts first.
const OBJECTS: [(&str, &str); 3] = [("y", "web"), ("x-y", "db"), ("x", "web")];

/// How many objects the set starts with.
pub const TOTAL: usize = 9;

pub struct Scene {
    pub cluster: Cluster,
    pub account: Account,
    pub nsmux: Nsmux,
    /// A client of nsmux.
    pub client: Client,
    pub kind: Kind,
    /// In list order, where `a-b/` precedes `a/`.
    pub set: [String; 3],
    /// It sorts among the others, and the account may read it, so only nsmux keeps it out.
    pub outside: String,
    /// The label that cuts an administrator's view down to the set.
    pub label: String,
}

impl Scene {
    pub async fn built_in() -> Self {
        Self::new(Cluster::shared().await, PODS).await
    }

    pub async fn custom() -> Self {
        static WIDGETS: OnceCell<Kind> = OnceCell::const_new();
        let cluster = Cluster::shared().await;
        let kind = *WIDGETS.get_or_init(|| cluster.custom_kind()).await;
        Self::new(cluster, kind).await
    }

    async fn new(cluster: Cluster, kind: Kind) -> Self {
        let scene = Self::empty(cluster, kind).await;
        scene.populate().await;
        scene
    }

    pub async fn empty(cluster: Cluster, kind: Kind) -> Self {
        let (account, [ab, a, outside, b]) = cluster.tenant(["a-b", "a", "aa", "b"], &[kind]).await;
        let nsmux = Nsmux::serve(&account, &[&b, &a, &ab]).await;
        Self {
            client: nsmux.client(),
            cluster,
            account,
            nsmux,
            kind,
            set: [ab, a, b],
            outside,
            label: unique("scene"),
        }
    }

    /// Writes in an order that is neither the list's nor one namespace after the other.
    pub async fn populate(&self) {
        for (name, tier) in OBJECTS {
            for namespace in self.set.iter().chain([&self.outside]).rev() {
                self.create(namespace, name, tier).await;
            }
        }
    }

    /// Creates an object that would mislead a careless scan for its metadata.
    pub async fn create(&self, namespace: &str, name: &str, tier: &str) -> Value {
        let decoy =
            json!({"metadata": {"name": "decoy", "namespace": "decoy", "resourceVersion": "1"}});
        let mut object = match self.kind {
            PODS => pod(name),
            _ => {
                json!({"metadata": {"name": name}, "data": decoy, "spec": {"size": name.len()}})
            }
        };
        object["metadata"]["annotations"] =
            json!({"note": format!("}}]\"\\\n<é\u{2028}🦀> {decoy}")});
        object["metadata"]["labels"] = json!({"tier": tier});
        if namespace != self.outside {
            object["metadata"]["labels"][&self.label] = "in".into();
        }
        self.cluster
            .admin()
            .create(self.kind, namespace, object)
            .await
    }

    pub async fn relabel(&self, namespace: &str, name: &str, tier: &str) -> Value {
        let patch = json!({"metadata": {"labels": {"tier": tier}}});
        self.cluster
            .admin()
            .patch(self.kind, namespace, name, patch)
            .await
    }

    pub async fn delete(&self, namespace: &str, name: &str) {
        self.cluster
            .admin()
            .delete(self.kind, namespace, name)
            .await;
    }

    /// A path for nsmux. `query` is not percent-encoded yet.
    pub fn ours(&self, form: Form, query: &str) -> String {
        path(&self.kind.all(), form, query, None)
    }

    /// The same for the administrator.
    pub fn theirs(&self, form: Form, query: &str) -> String {
        path(&self.kind.all(), form, query, Some(&self.label))
    }

    pub async fn our_list(&self, form: Form, query: &str) -> Reply {
        form.lister(&self.client).get(&self.ours(form, query)).await
    }

    pub async fn their_list(&self, form: Form, query: &str) -> Reply {
        form.lister(self.cluster.admin())
            .get(&self.theirs(form, query))
            .await
    }

    /// Lists through nsmux with `selectors` and `options`, and checks the reply against the
    /// administrator's at the same resourceVersion.
    pub async fn same_list(&self, form: Form, selectors: &str, options: &str) -> Value {
        let ours = self.our_list(form, &format!("{selectors}&{options}")).await;
        let what = format!(
            "the list in {} with {selectors:?} and {options:?}",
            form.name
        );
        self.assert_true_list(&what, form, selectors, &ours).await
    }

    pub async fn assert_true_list(
        &self,
        what: &str,
        form: Form,
        selectors: &str,
        ours: &Reply,
    ) -> Value {
        let list = content::list(ours);
        let theirs = self
            .their_list(form, &format!("{selectors}&{}", exactly(rv(&list))))
            .await;
        assert_eq!(
            ours.header("content-type"),
            theirs.header("content-type"),
            "{what}"
        );
        assert_same(what, &list, &content::list(&theirs));
        list
    }

    pub async fn our_watch(&self, form: Form, query: &str) -> Watch {
        let path = self.ours(form, &format!("watch=1&{query}"));
        form.watcher(&self.client).watch(&path).await
    }

    pub async fn their_watch(&self, form: Form, query: &str) -> Watch {
        let path = self.theirs(form, &format!("watch=1&{query}"));
        form.watcher(self.cluster.admin()).watch(&path).await
    }

    pub async fn watches(&self, form: Form, query: &str) -> Watches {
        let what = format!("the watch in {} with {query:?}", form.name);
        Watches::new(
            what,
            self.our_watch(form, query).await,
            self.their_watch(form, query).await,
        )
    }

    /// What an informer does: a list, then watches from its resourceVersion.
    pub async fn list_and_watch(&self, form: Form, selectors: &str) -> Watches {
        let from = rv(&self.same_list(form, selectors, "").await);
        self.watches(form, &format!("{selectors}&resourceVersion={from}"))
            .await
    }

    /// Makes every sort of change, one namespace after the other because only the order within a
    /// namespace is promised, and checks that each pair of watches shows the same.
    pub async fn assert_same_changes(&self, pairs: &mut [Watches]) {
        for namespace in &self.set {
            self.create(&self.outside, &unique("hidden"), "web").await;
            let last = self.change(namespace).await;
            for pair in &mut *pairs {
                pair.assert_same_through(&last).await;
            }
        }
    }

    /// Adds, changes and deletes objects. The last one has the returned name and the tier `web`.
    pub async fn change(&self, namespace: &str) -> String {
        let [passing, last] = ["passing", "last"].map(unique);
        self.create(namespace, &passing, "db").await;
        self.relabel(namespace, &passing, "web").await;
        self.relabel(namespace, "x", &unique("tier")).await;
        self.delete(namespace, &passing).await;
        self.create(namespace, &last, "web").await;
        last
    }
}

pub fn exactly(rv: u64) -> String {
    format!("resourceVersion={rv}&resourceVersionMatch=Exact")
}

fn path(collection: &str, form: Form, query: &str, cut: Option<&str>) -> String {
    let mut encoded = form_urlencoded::Serializer::new(String::new());
    let mut labels = Vec::from_iter(cut);
    for pair in form.query.split('&').chain(query.split('&')) {
        match pair.split_once('=') {
            Some(("labelSelector", "")) if cut.is_some() => {}
            Some(("labelSelector", selector)) if cut.is_some() => labels.push(selector),
            Some((name, value)) => _ = encoded.append_pair(name, value),
            None if pair.is_empty() => {}
            None => _ = encoded.append_key_only(pair),
        }
    }
    if cut.is_some() {
        encoded.append_pair("labelSelector", &labels.join(","));
    }
    format!("{collection}?{}", encoded.finish())
}

/// One watch through nsmux, and the administrator's.
pub struct Watches {
    pub what: String,
    pub ours: Watch,
    pub theirs: Watch,
    /// For watches that asked for bookmarks, which each server sends when it likes.
    pub skips_bookmarks: bool,
}

impl Watches {
    pub fn new(what: String, ours: Watch, theirs: Watch) -> Self {
        assert_eq!(
            ours.headers["content-type"], theirs.headers["content-type"],
            "{what}"
        );
        Self {
            what,
            ours,
            theirs,
            skips_bookmarks: false,
        }
    }

    /// Checks that both show the same frames, up to the first that holds `name`.
    pub async fn assert_same_through(&mut self, name: &str) {
        let mut sides = Vec::new();
        for (side, watch) in [
            ("the API server", &mut self.theirs),
            ("nsmux", &mut self.ours),
        ] {
            let mut frames = Vec::new();
            loop {
                let frame = next_frame(&self.what, watch).await;
                match content::notice(&frame) {
                    None => frames.push(content::frame(&frame)),
                    Some(notice) if notice.event == "BOOKMARK" && self.skips_bookmarks => {}
                    Some(_) => panic!("{} from {side} has {frame:?}", self.what),
                }
                if content::contains(&frame, name) {
                    break;
                }
            }
            sides.push(Value::from(frames));
        }
        assert_same(&self.what, &sides[1], &sides[0]);
    }
}

pub async fn next_frame(what: &str, watch: &mut Watch) -> Bytes {
    let frame = watch.frame_within(PATIENCE).await;
    frame.unwrap_or_else(|stop| panic!("{what} stopped: {stop:?}"))
}

//! A test's handle on a control plane.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::account::{ALL, Account};
use super::assets::Assets;
use super::client::Client;
use super::control_plane::{self, ControlPlane, Options, etcd_entry};
use super::objects::*;
use super::pki::Pki;
use super::process::scratch;
use super::replica::Replica;
use super::wait::until;

static SHARED: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
static KUBECTL: OnceLock<PathBuf> = OnceLock::new();

/// The control plane's own kubectl, aimed at `kubeconfig`, with no cache or preferences of the user's.
pub fn kubectl(
    kubeconfig: impl AsRef<Path>,
    args: impl IntoIterator<Item: AsRef<OsStr>>,
) -> Command {
    let mut command = Command::new(KUBECTL.get().expect("start a Cluster first"));
    command
        .env("KUBECONFIG", kubeconfig.as_ref())
        .env("HOME", scratch())
        .args(args);
    command
}

#[derive(Clone)]
pub struct Cluster {
    plane: Arc<ControlPlane>,
    admin: Client,
}

impl Cluster {
    /// The control plane that this process's tests share, each in namespaces of its own.
    pub async fn shared() -> Self {
        let start = async || {
            let options = Options {
                heartbeat: true,
                ..Options::default()
            };
            let plane = ControlPlane::start(options).await;
            let watched = plane.clone();
            std::thread::spawn(move || watched.end_the_run_with_it());
            plane
        };
        Self::new(SHARED.get_or_init(start).await.clone())
    }

    /// A control plane for one test, where nothing else is written. It ends with its last handle.
    pub async fn private() -> Self {
        Self::start(Options::default()).await
    }

    /// A private control plane with other settings.
    pub async fn start(options: Options) -> Self {
        Self::new(ControlPlane::start(options).await)
    }

    fn new(plane: Arc<ControlPlane>) -> Self {
        let settings = &plane.settings;
        KUBECTL.get_or_init(|| settings.assets.kubectl.clone());
        Self {
            admin: settings.client(&settings.admin_token),
            plane,
        }
    }

    pub fn admin(&self) -> &Client {
        &self.admin
    }

    pub fn admin_token(&self) -> &str {
        &self.plane.settings.admin_token
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.kubeconfig(self.url(), json!({"token": self.admin_token()}), "default")
    }

    pub fn address(&self) -> SocketAddr {
        self.plane.settings.api_port.address()
    }

    pub fn url(&self) -> &str {
        self.admin.url()
    }

    pub fn pki(&self) -> &Pki {
        &self.plane.settings.pki
    }

    pub fn assets(&self) -> &Assets {
        &self.plane.settings.assets
    }

    /// A client with connections of its own.
    pub fn client(&self, token: &str) -> Client {
        self.plane.settings.client(token)
    }

    /// Writes a kubeconfig that trusts this cluster's CA. `user` is as under `users[].user`.
    pub fn kubeconfig(&self, server: &str, user: Value, namespace: &str) -> PathBuf {
        let ca = BASE64_STANDARD.encode(&self.pki().ca_pem);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority-data": ca}}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
            "current-context": "test",
        });
        let path = scratch().join("kubeconfig");
        fs::write(&path, format!("{config:#}")).expect("write a kubeconfig");
        path
    }

    /// The 34 of Kubernetes 1.34.
    pub fn minor(&self) -> u32 {
        self.plane.settings.minor()
    }

    /// Whether the API server itself serves `sendInitialEvents`.
    pub fn has_streaming_lists(&self) -> bool {
        let settings = &self.plane.settings;
        settings.has_watch_list_by_default() && settings.etcd_reports_progress()
    }

    pub fn api_server_pid(&self) -> u32 {
        self.plane.api_server.lock().pid()
    }

    pub fn etcd_pid(&self) -> u32 {
        self.plane.etcd.pid()
    }

    /// The API server's log since its last start.
    pub fn logs(&self) -> String {
        self.plane.api_server.lock().logs()
    }

    /// New namespaces: these names after one unique prefix, so that they keep their order.
    pub async fn namespaces<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        let prefix = unique("t");
        let names = names.map(|name| format!("{prefix}-{name}"));
        for name in &names {
            self.create_namespace(name, json!({})).await;
        }
        names
    }

    pub async fn create_namespace(&self, name: &str, labels: Value) {
        let namespace = json!({"metadata": {"name": name, "labels": labels}});
        self.admin.create(NAMESPACES, "", namespace).await;
    }

    /// Does the namespace controller's work, for the common kinds. The namespace is gone on return.
    pub async fn delete_namespace(&self, name: &str) {
        let mut namespace = self.admin.delete(NAMESPACES, "", name).await;
        let content = [
            CONFIGMAPS,
            SECRETS,
            PODS,
            SERVICES,
            EVENTS,
            DEPLOYMENTS,
            LEASES,
        ];
        for kind in content
            .into_iter()
            .chain([SERVICE_ACCOUNTS, ROLE_BINDINGS, ROLES])
        {
            self.admin
                .send(Method::DELETE, &kind.within(name), None)
                .await
                .ok();
        }
        let path = NAMESPACES.object("", name);
        namespace["spec"]["finalizers"] = json!([]);
        self.admin
            .put(&format!("{path}/finalize"), &namespace)
            .await
            .ok();
        assert_eq!(
            self.admin.get(&path).await.status,
            404,
            "{name} is still there"
        );
    }

    /// A new account with no rights.
    pub async fn account(&self) -> Account {
        let [home] = self.namespaces(["home"]).await;
        Account::create(self, &home, "app").await
    }

    /// New namespaces, and an account whose Roles there allow everything on `kinds`.
    pub async fn tenant<const N: usize>(
        &self,
        names: [&str; N],
        kinds: &[Kind],
    ) -> (Account, [String; N]) {
        let namespaces = self.namespaces(names).await;
        let account = self.account().await;
        account.grant(&namespaces, kinds, ALL).await;
        (account, namespaces)
    }

    /// A namespaced custom kind in a group of its own, not installed yet.
    pub fn new_kind(&self) -> Kind {
        let group = format!("{}.example.com", unique("t")).leak();
        Kind::new(group, "v1", "widgets", "Widget")
    }

    /// A new custom kind, installed.
    pub async fn custom_kind(&self) -> Kind {
        let kind = self.new_kind();
        self.install(kind).await;
        kind
    }

    /// Installs a namespaced kind that takes any fields and prints `spec.size` in Tables.
    pub async fn install(&self, kind: Kind) {
        self.install_crd(json!({
            "metadata": {"name": kind.to_string()},
            "spec": {
                "group": kind.group,
                "scope": "Namespaced",
                "names": {"plural": kind.plural, "kind": kind.kind},
                "versions": [{
                    "name": kind.version,
                    "served": true,
                    "storage": true,
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
                    "additionalPrinterColumns": [{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}],
                }],
            },
        }))
        .await;
    }

    /// Creates a CRD, and waits until its versions are in discovery and can be watched.
    pub async fn install_crd(&self, crd: Value) {
        let crd = self.admin.create(CRDS, "", crd).await;
        let text = |value: &Value| value.as_str().expect("a valid CRD").to_owned();
        let spec = &crd["spec"];
        let plural = text(&spec["names"]["plural"]);
        let versions = spec["versions"].as_array().expect("a valid CRD");
        for version in versions.iter().filter(|version| version["served"] == true) {
            let root = format!("/apis/{}/{}", text(&spec["group"]), text(&version["name"]));
            until(&format!("{root}/{plural} to be served"), async || {
                self.admin
                    .get(&root)
                    .await
                    .text()
                    .contains(&format!("\"{plural}\""))
                    && self
                        .admin
                        .answers(&format!("{root}/{plural}?watch=1&resourceVersion=0"))
                        .await
            })
            .await;
        }
    }

    pub async fn uninstall(&self, kind: Kind) {
        let name = kind.to_string();
        self.admin.delete(CRDS, "", &name).await;
        for path in [CRDS.object("", &name), kind.all()] {
            until(&format!("{path} to go"), async || {
                self.admin.get(&path).await.status == 404
            })
            .await;
        }
    }

    /// etcd's revision: the resourceVersion of the cluster's last write.
    pub async fn revision(&self) -> u64 {
        self.plane
            .call_etcd("range", etcd_entry("nudge", None))
            .await
    }

    /// Moves the revision on without touching an object, and returns it.
    pub async fn nudge(&self) -> u64 {
        self.plane.call_etcd("put", control_plane::nudge()).await
    }

    /// Makes etcd forget all history below the returned revision. The API server's watch cache
    /// goes on serving what it holds.
    pub async fn compact(&self) -> u64 {
        self.assert_private();
        let revision = self.nudge().await;
        // Where the API server's own compactor notes it, and from 1.34 the watch cache looks.
        let note = etcd_entry("compact_rev_key", Some(&revision.to_string()));
        self.plane.call_etcd("put", note).await;
        let compaction = json!({"revision": revision, "physical": true});
        self.plane.call_etcd("compaction", compaction).await;
        revision
    }

    /// Kills the API server. etcd keeps running.
    pub async fn stop_api_server(&self) {
        self.assert_private();
        let process = self.plane.api_server.lock().clone();
        let killing = tokio::task::spawn_blocking(move || process.kill());
        killing.await.expect("kill the API server");
    }

    /// Starts it again on the same port, and waits until it is ready.
    pub async fn start_api_server(&self) {
        assert!(
            !self.plane.api_server.lock().is_running(),
            "the API server is running"
        );
        let process = self.plane.settings.start_api_server().await;
        *self.plane.api_server.lock() = process;
    }

    /// One more API server on the same etcd, with the same flags.
    pub async fn add_api_server(&self) -> Replica {
        self.assert_private();
        Replica::start(&self.plane.settings).await
    }

    pub async fn restart_api_server(&self) {
        self.stop_api_server().await;
        self.start_api_server().await;
    }

    fn assert_private(&self) {
        let shared = SHARED
            .get()
            .is_some_and(|shared| Arc::ptr_eq(shared, &self.plane));
        assert!(
            !shared,
            "this would disturb other tests: use Cluster::private"
        );
    }
}

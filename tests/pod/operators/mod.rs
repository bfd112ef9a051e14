//! Vendors' operators, installed from their own manifests by a tenant who holds `admin`.
//!
//! Each does its job in the two namespaces of the set, and leaves a third alone. The node has no
//! route out, so no operator can reach a cloud or report home.

mod cloudnative_pg;
mod others;
mod prometheus;

use std::{fs, path::PathBuf, time::Duration};

use serde_json::{Value, json};

use crate::{
    node::{IMAGE, finish, script},
    support::{Nsmux, Process, assets, run, scratch, unique},
    tenant::{Tenant, namespaces_for},
};

/// These programs are built without optimizing, and several start at once.
const PATIENCE: Duration = Duration::from_secs(300);

const SET_FILE: &str = "namespaces.txt";

/// Builds it if need be, and gives its folder.
async fn built(name: &'static str) -> PathBuf {
    let build = move || finish(script("operators/install").arg(name));
    tokio::task::spawn_blocking(build).await.unwrap();
    assets::cache().join("operators").join(name)
}

struct Operator {
    tenant: Tenant,
    name: &'static str,
    /// The vendor's source.
    module: PathBuf,
    /// The option that gives `inject` the set.
    set: String,
}

impl Operator {
    async fn new(name: &'static str) -> Self {
        Self::within(namespaces_for(name), name).await
    }

    async fn within(namespaces: [String; 4], name: &'static str) -> Self {
        let folder = built(name).await;
        let tenant = Tenant::admin(namespaces).await;
        tenant.node.import(&folder.join("image.tar")).await;
        let module = folder.join("module");
        Self {
            set: format!("--namespaces={}", tenant.set.join(",")),
            tenant,
            name,
            module,
        }
    }

    fn with_set_from_a_file(mut self) -> Self {
        let file = scratch().join(SET_FILE);
        fs::write(&file, self.tenant.set.join(",")).unwrap();
        self.set = format!("--namespaces-file={}", file.display());
        self
    }

    /// Takes the second namespace out of the set, and waits until every kind has emptied there.
    async fn leave_only_the_first(&self) {
        let tenant = &self.tenant;
        let mut config_maps = tenant.get("configmaps").await;
        let mut config_maps = config_maps["items"].as_array_mut().unwrap().iter_mut();
        let files = config_maps
            .find(|one| one["data"][SET_FILE].is_string())
            .unwrap();
        files["data"][SET_FILE] = json!(tenant.set[0]);
        tenant.apply("deployer", &files.to_string()).await.ok();
        // Otherwise the kubelet takes up to a minute to notice.
        let pod = &tenant.ready_pod().await;
        patiently("the leave", async || {
            let touch = format!("touched={}", unique("now"));
            tenant
                .kubectl(&["annotate", "pod", pod, "--overwrite", &touch])
                .await
                .ok();
            let status = ["exec", pod, "-c=nsmux", "--", "/nsmux", "status", "-o=json"];
            let status: Value = serde_json::from_str(&tenant.kubectl(&status).await.ok()).unwrap();
            let feeds = status["feeds"].as_array().unwrap();
            feeds.iter().all(|feed| feed["namespaces"] == 1)
        })
        .await;
    }

    /// A line for each object, which changes with any write to it.
    async fn versions(&self, namespace: &str, kinds: &str) -> String {
        let columns = "-o=custom-columns=:kind,:metadata.name,:metadata.resourceVersion";
        self.tenant
            .kubectl(&["get", kinds, "-n", namespace, columns])
            .await
            .ok()
    }

    /// A file of the vendor's, moved from the vendor's namespace to the tenant's.
    fn manifests(&self, file: &str, namespace: &str) -> String {
        let text = fs::read_to_string(self.module.join(file)).unwrap();
        let home = &self.tenant.home;
        text.replace(
            &format!("namespace: {namespace}\n"),
            &format!("namespace: {home}\n"),
        )
    }

    /// Only the image differs from the vendor's, since the node has no registry.
    fn with_local_image(&self, manifests: &str, vendors_image: &str) -> String {
        assert!(manifests.contains(vendors_image), "no {vendors_image}");
        manifests
            .replace(vendors_image, &format!("localhost/{}:test", self.name))
            .replace("imagePullPolicy: Always", "imagePullPolicy: Never")
    }

    /// One `inject`, one file for the administrator, one `kubectl apply`.
    async fn install(&self, manifests: &str, vendors_image: &str) {
        let manifests = self.with_local_image(manifests, vendors_image);
        let home = &self.tenant.home;
        let for_admin = scratch().join("admin.yaml");
        let mut inject = Nsmux::command();
        inject
            .args(["inject", "--image", IMAGE, "--namespace", home])
            .arg(&self.set)
            .args(["--admin-roles", "--stand-ins", "--admin-output"]);
        let inject = Process::spawn_with_input(inject.arg(&for_admin), manifests);
        let output = inject.output().await;
        eprintln!("{}", output.stderr);
        let for_tenant = output.ok();
        let apply = ["apply", "--server-side", "-f", for_admin.to_str().unwrap()];
        run(&mut self.tenant.node.kubectl("admin", &apply))
            .await
            .ok();
        self.crds_are_served().await;
        self.tenant.apply("deployer", &for_tenant).await.ok();
        self.wait_for(home, "deployments", "/items/0/status/readyReplicas", 1)
            .await;
    }

    /// Operators look for their kinds only once, and a busy API server is slow to serve them.
    async fn crds_are_served(&self) {
        patiently("the CRDs to be served", async || {
            let wait = ["wait", "crds", "--all", "--for=condition=Established"];
            let output = self.tenant.kubectl(&wait).await;
            output.status.success() || output.stderr.contains("no matching resources")
        })
        .await;
    }

    /// The third namespace first, so that an operator that saw it would come to it first.
    fn namespaces(&self) -> [&str; 3] {
        let Tenant {
            outside,
            set: [a, b],
            ..
        } = &self.tenant;
        [outside, a, b].map(String::as_str)
    }

    async fn apply(&self, namespace: &str, mut object: Value) {
        object["metadata"]["namespace"] = json!(namespace);
        self.tenant.apply("admin", &object.to_string()).await.ok();
    }

    /// Null if there is no such object.
    async fn get(&self, namespace: &str, what: &str) -> Value {
        let get = [
            "get",
            what,
            "-n",
            namespace,
            "-o=json",
            "--ignore-not-found",
        ];
        serde_json::from_str(&self.tenant.kubectl(&get).await.ok()).unwrap_or_default()
    }

    async fn wait_for(&self, namespace: &str, what: &str, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        let description = format!("{namespace}/{what} to have {value} at {pointer}");
        patiently(&description, async || {
            self.get(namespace, what).await.pointer(pointer) == Some(&value)
        })
        .await;
    }

    /// An operator that works only after crashing does not work.
    async fn assert_never_restarted(&self) {
        let pods = self.get(&self.tenant.home, "pods").await;
        let status = &pods["items"][0]["status"];
        for containers in ["initContainerStatuses", "containerStatuses"] {
            assert_eq!(status[containers][0]["restartCount"], 0, "{status:#}");
        }
    }
}

impl Drop for Operator {
    /// Shows what was refused, and makes room on the node.
    fn drop(&mut self) {
        let kubectl = |args: &[&str]| {
            let mut kubectl = self.tenant.node.kubectl("admin", args);
            let output = kubectl.args(["--namespace", &self.tenant.home]).output();
            String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
        };
        let logs = ["logs", "--selector=!no-such-label", "-c=nsmux", "--tail=-1"];
        eprintln!("{}", kubectl(&logs));
        if !std::thread::panicking() {
            kubectl(&["delete", "deployments", "--all", "--wait=false"]);
        }
    }
}

async fn patiently(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    let probing = async {
        while !probe().await {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, probing).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}

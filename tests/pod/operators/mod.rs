//! Vendors' operators, installed from their own manifests by a tenant who holds `admin`.
//!
//! Each does its job in the two namespaces of the set, and leaves a third alone. The node has no
//! route out, so no operator can reach a cloud or report home.

mod argo_workflows;
mod cloudnative_pg;
mod keda;
mod others;
mod prometheus;
mod tekton;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    commands::{printed_command, unwrapped},
    node::{IMAGE, finish, script},
    support::{Nsmux, Output, Process, assets, items, run, scratch, unique},
    tenant::{Tenant, namespaces_for},
};

/// These programs are built without optimizing, and several start at once.
const PATIENCE: Duration = Duration::from_secs(300);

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

    /// Puts further programs of the vendor's on the node.
    async fn import(&self, names: &[&'static str]) {
        for name in names {
            let image = built(name).await.join("image.tar");
            self.tenant.node.import(&image).await;
        }
    }

    /// Takes the second namespace out of the set, and waits until every kind has emptied there.
    async fn leave_only_the_first(&self) {
        let tenant = &self.tenant;
        let mut config_maps = tenant.get("configmaps").await;
        let mut config_maps = config_maps["items"].as_array_mut().unwrap().iter_mut();
        let files = config_maps
            .find(|one| one["data"]["namespaces"].is_string())
            .unwrap();
        files["data"]["namespaces"] = json!(tenant.set[0]);
        tenant.apply("deployer", &files.to_string()).await.ok();
        // Otherwise the kubelet takes up to a minute to notice.
        let pod = &tenant.ready_pod().await;
        patiently("the leave", async || {
            let touch = format!("touched={}", unique("now"));
            tenant
                .kubectl(&["annotate", "pod", pod, "--overwrite", &touch])
                .await
                .ok();
            self.has_namespaces(pod, 2).await
        })
        .await;
    }

    /// Whether a pod's sidecar watches each namespaced kind in so many namespaces.
    async fn has_namespaces(&self, pod: &str, count: usize) -> bool {
        let status = ["exec", pod, "-c=nsmux", "--", "/nsmux", "status", "-o=json"];
        let status: Value = serde_json::from_str(&self.tenant.kubectl(&status).await.ok()).unwrap();
        let feeds = status["feeds"].as_array().unwrap().iter();
        feeds.map(|feed| feed["namespaces"].as_u64()).max() == Some(Some(count as u64))
    }

    /// A line for each object, which changes with any write to it.
    async fn versions(&self, namespace: &str, kinds: &str) -> String {
        let columns = "-o=custom-columns=:kind,:metadata.name,:metadata.resourceVersion";
        self.tenant
            .kubectl(&["get", kinds, "-n", namespace, columns])
            .await
            .ok()
    }

    fn manifests(&self, file: &str) -> String {
        fs::read_to_string(self.module.join(file)).unwrap()
    }

    async fn kustomized(&self, folder: &str) -> String {
        let folder = self.module.join(folder);
        let kustomize = ["kustomize", folder.to_str().unwrap()];
        run(&mut self.tenant.node.kubectl("admin", &kustomize))
            .await
            .ok()
    }

    /// Installs a vendor's only Deployment.
    async fn install(&self, manifests: &str, vendors_image: &str, options: &[&str]) {
        let manifests = with_local_image(manifests, vendors_image, self.name);
        self.install_all(&manifests, options).await;
        let ready = "/items/0/status/readyReplicas";
        self.wait_for(&self.tenant.home, "deployments", ready, 1)
            .await;
    }

    /// One `inject`, the command that it prints for the administrator, one `kubectl apply`. Each
    /// option must be one that `inject` asks for. Returns the folder that has both files.
    async fn install_all(&self, manifests: &str, options: &[&str]) -> PathBuf {
        self.inject_and_apply(manifests, Vec::new(), options).await
    }

    async fn upgrade(&self, manifests: &str, option: &str) -> PathBuf {
        self.inject_and_apply(manifests, vec![option], &[option])
            .await
    }

    async fn inject_and_apply<'a>(
        &self,
        manifests: &str,
        mut given: Vec<&'a str>,
        options: &[&'a str],
    ) -> PathBuf {
        let folder = scratch();
        let for_tenant = loop {
            let mut inject = Nsmux::command();
            inject.args([
                "inject",
                "--image",
                IMAGE,
                "--namespace",
                &self.tenant.home,
                &self.set,
            ]);
            inject.arg("--admin-output=admin.yaml").current_dir(&folder);
            inject.args(given.iter().flat_map(|option| option.split(' ')));
            let output = Process::spawn_with_input(&mut inject, manifests)
                .output()
                .await;
            eprintln!("{}", output.stderr);
            if output.status.success() {
                break output.stdout;
            }
            let said = unwrapped(&output.stderr);
            let is_asked_for = |option: &&&str| said.contains(option.split('=').next().unwrap());
            let more = Vec::from_iter(
                options
                    .iter()
                    .filter(is_asked_for)
                    .filter(|it| !given.contains(it)),
            );
            assert!(!more.is_empty(), "{said}");
            given.extend(more);
        };
        assert_eq!(
            given.len(),
            options.len(),
            "inject asked only for {given:?}"
        );
        fs::write(folder.join("install.yaml"), for_tenant).unwrap();
        self.run_printed(&folder, "An administrator runs").await;
        self.crds_are_served().await;
        self.shell("deployer", &folder, "kubectl apply -f install.yaml")
            .await;
        folder
    }

    /// Runs a command from the top of the administrator's file.
    async fn run_printed(&self, folder: &Path, heading: &str) {
        let for_admin = fs::read_to_string(folder.join("admin.yaml")).unwrap();
        self.shell("admin", folder, &printed_command(&for_admin, heading))
            .await;
    }

    async fn shell(&self, user: &str, folder: &Path, line: &str) {
        let process = Process::spawn(self.tenant.node.shell(user, line).current_dir(folder));
        patiently(line, async || !process.is_running()).await;
        process.output().await.ok();
    }

    async fn is_ready(&self, deployment: &str) {
        let deployment = format!("deployment/{deployment}");
        self.wait_for(&self.tenant.home, &deployment, "/status/readyReplicas", 1)
            .await;
    }

    /// As the tenant, whom the administrator's file has given the install's kinds.
    async fn apply_as_tenant(&self, namespace: &str, mut object: Value) -> Output {
        object["metadata"]["namespace"] = json!(namespace);
        let user = if namespace == self.tenant.outside {
            "admin"
        } else {
            "deployer"
        };
        self.tenant.apply(user, &object.to_string()).await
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
        self.assert_pod_never_restarted("").await;
    }

    /// The pod whose name begins so.
    async fn pod_of(&self, deployment: &str) -> Value {
        let pods = self.get(&self.tenant.home, "pods").await;
        let is_its = |pod: &&Value| {
            pod["metadata"]["name"]
                .as_str()
                .unwrap()
                .starts_with(deployment)
        };
        items(&pods).iter().find(is_its).unwrap().clone()
    }

    async fn assert_pod_never_restarted(&self, deployment: &str) {
        let status = &self.pod_of(deployment).await["status"];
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

/// Only the image differs from the vendor's, since the node has no registry.
fn with_local_image(manifests: &str, vendors_image: &str, name: &str) -> String {
    assert!(manifests.contains(vendors_image), "no {vendors_image}");
    manifests
        .replace(vendors_image, &format!("localhost/{name}:test"))
        .replace("imagePullPolicy: Always", "imagePullPolicy: Never")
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

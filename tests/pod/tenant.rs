//! A user who holds only Roles, and installs a vendor's manifests through `nsmux inject`.

use serde_json::{Value, json};

use crate::{
    node::{IMAGE, Node},
    support::{Nsmux, Output, Process, eventually, run, until},
};

const VENDOR_RBAC: &str = include_str!("vendor-rbac.yaml");

pub struct Tenant {
    pub node: &'static Node,
    /// Where the pods run. `inject` adds it to the set.
    pub home: String,
    pub set: [String; 2],
    /// A namespace that nsmux must not show.
    pub outside: String,
}

impl Tenant {
    /// Each namespace starts with a ConfigMap `first`. Pods must pass the given Pod Security level.
    pub async fn new(name: &str, level: &str) -> Self {
        Self::holding(("Role", "deployer"), namespaces_for(name), level).await
    }

    /// The same with only the built-in role `admin`, which may not grant most operators' rights.
    pub async fn admin(namespaces: [String; 4]) -> Self {
        let tenant = Self::holding(("ClusterRole", "admin"), namespaces, "baseline").await;
        let can_i = ["auth", "can-i", "create", "deployments", "--as=deployer"];
        until("admin to be aggregated", async || {
            tenant.kubectl(&can_i).await.status.success()
        })
        .await;
        tenant
    }

    async fn holding(
        (role_kind, role): (&str, &str),
        namespaces: [String; 4],
        level: &str,
    ) -> Self {
        let [home, a, b, outside] = namespaces;
        let mut objects = Vec::new();
        for namespace in [&home, &a, &b, &outside] {
            let labels = json!({"pod-security.kubernetes.io/enforce": level});
            objects.push(json!({
                "apiVersion": "v1", "kind": "Namespace",
                "metadata": {"name": namespace, "labels": labels},
            }));
            objects.push(config_map(namespace, "first"));
        }
        for namespace in [&home, &a, &b] {
            let metadata = json!({"name": "deployer", "namespace": namespace});
            objects.push(json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata,
                "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
            }));
            objects.push(json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding",
                "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role_kind, "name": role},
                "subjects": [{"kind": "User", "name": "deployer"}],
            }));
        }
        let tenant = Self {
            node: Node::shared().await,
            home,
            set: [a, b],
            outside,
        };
        // For a List, kubectl would fetch the whole OpenAPI v2, which the operators' CRDs make huge.
        let stream: String = objects.iter().map(Value::to_string).collect();
        tenant.apply("admin", &stream).await.ok();
        tenant
    }

    /// Installs a workload and its cluster-wide RBAC, with the set given by `--namespaces`.
    pub async fn install(&self, workload: &str, options: &[&str]) {
        let set = format!("--namespaces={}", self.set.join(","));
        self.install_with(workload, &[&[set.as_str()], options].concat())
            .await;
    }

    pub async fn install_with(&self, workload: &str, options: &[&str]) {
        let mut inject = Nsmux::command();
        inject.args(["inject", "--image", IMAGE, "--namespace", &self.home]);
        let manifests = format!("{VENDOR_RBAC}---\n{workload}");
        let inject = Process::spawn_with_input(inject.args(options), manifests);
        let injected = inject.output().await.ok();
        self.apply("deployer", &injected).await.ok();
    }

    pub async fn apply(&self, user: &str, manifests: &str) -> Output {
        let mut apply = self.node.kubectl(user, &["apply", "-f", "-"]);
        Process::spawn_with_input(&mut apply, manifests)
            .output()
            .await
    }

    /// As an administrator, in the home namespace unless the arguments name another.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        let args = [&["--namespace", self.home.as_str()], args].concat();
        run(&mut self.node.kubectl("admin", &args)).await
    }

    pub async fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", what, "-o=json"]).await.ok()).unwrap()
    }

    pub async fn create_config_map(&self, namespace: &str, name: &str) {
        let config_map = config_map(namespace, name).to_string();
        self.apply("admin", &config_map).await.ok();
    }

    /// The name of the only pod, once it is ready.
    pub async fn ready_pod(&self) -> String {
        eventually("the pod to be ready", async || {
            let pod = &self.get("pods").await["items"][0];
            let ready = |one: &Value| one["type"] == "Ready" && one["status"] == "True";
            let ready = pod["status"]["conditions"].as_array()?.iter().any(ready);
            ready.then(|| pod["metadata"]["name"].as_str().unwrap().to_owned())
        })
        .await
    }

    pub async fn sh(&self, pod: &str, container: &str, script: &str) -> Output {
        self.kubectl(&["exec", pod, "-c", container, "--", "sh", "-ec", script])
            .await
    }

    pub async fn logs(&self, pod: &str, container: &str) -> String {
        self.kubectl(&["logs", pod, "-c", container]).await.ok()
    }

    /// Waits until the watcher in a container holds exactly these ConfigMaps.
    pub async fn sees(&self, pod: &str, container: &str, expected: &[String]) {
        let expected = format!("sees {}", expected.join(" "));
        until(&format!("{container} to say {expected:?}"), async || {
            let logs = self.logs(pod, container).await;
            logs.lines().rfind(|line| line.starts_with("sees ")) == Some(&expected)
        })
        .await;
    }

    /// What the set holds at first.
    pub fn firsts(&self) -> Vec<String> {
        let namespaces = self.set.iter().chain([&self.home]);
        namespaces.map(|name| format!("{name}/first")).collect()
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let report: [&[&str]; 2] = [
            &["get", "events"],
            &[
                "logs",
                "--selector=!no-such-label",
                "--all-containers",
                "--prefix",
                "--ignore-errors",
                "--tail=30",
            ],
        ];
        for args in report.iter().filter(|_| std::thread::panicking()) {
            for namespace in [&self.home, &self.set[0]] {
                let mut kubectl = self.node.kubectl("admin", args);
                if let Ok(output) = kubectl.args(["--namespace", namespace]).output() {
                    eprintln!("{}", String::from_utf8_lossy(&output.stdout));
                }
            }
        }
    }
}

/// The home, the set, and one outside.
pub fn namespaces_for(name: &str) -> [String; 4] {
    ["home", "a", "b", "c"].map(|end| format!("{name}-{end}"))
}

fn config_map(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": name, "namespace": namespace, "labels": {"watched": "yes"}},
    })
}

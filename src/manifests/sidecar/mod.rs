//! Adds nsmux to a pod, and points the pod's other containers at it.
//!
//! A program in a pod trusts the `ca.crt` beside its token. That file cannot be replaced alone: a
//! mount over it is lost when the kubelet rotates the token. So the apps get nsmux's state folder
//! in place of the whole service account folder. There `token` and `namespace` are links into the
//! real volume, which is mounted elsewhere. Keys are in a volume that only the sidecar mounts.

mod obstacles;
mod ports;
mod redirect;
mod resources;

use serde_json::{Value, json};

pub use self::resources::{Quantities, Resources};
use self::{ports::Ports, redirect::variable};
use super::{
    Notes,
    document::{Document, Mapping, has, items, list, mapping},
    hooks,
    workload::{SERVICE_ACCOUNT_PATH, Workload, is_token_mount},
};
use crate::config::Bundle;

pub const CONTAINER: &str = "nsmux";
pub const CONFIG_PATH: &str = "/etc/nsmux";
const STATE_PATH: &str = "/var/run/nsmux";
const REAL_SERVICE_ACCOUNT_PATH: &str = "/var/run/secrets/nsmux/serviceaccount";

const STATE_VOLUME: &str = "nsmux-state";
const PRIVATE_VOLUME: &str = "nsmux-private";
const TOKEN_VOLUME: &str = "nsmux-token";
const CONFIG_VOLUME: &str = "nsmux-config";

/// On the pod: the options that its sidecar was made with, for a second run to compare.
pub const OPTIONS_ANNOTATION: &str = "nsmux/options";
/// On the sidecar: the rules that the workload lost, one to a line, for `serve` to log.
pub const DROPPED_VARIABLE: &str = "NSMUX_DROPPED_RULES";
/// Linux starts no program with a variable of more than 128 KiB.
const MAX_DROPPED_CHARS: usize = 16_000;

#[derive(Clone, Debug)]
pub struct Sidecar {
    pub image: String,
    /// An init container that keeps running, which needs Kubernetes 1.29.
    pub native: bool,
    /// The first port to try. The API and the admin port take the first two that are free.
    pub port: u16,
    pub serve_args: Vec<String>,
    pub resources: Resources,
    pub openshift: bool,
}

impl Sidecar {
    /// The flags of `serve` that tie it into the pod.
    pub const OWN_FLAGS: [&str; 4] = ["tls", "listen", "admin-listen", "state-dir"];
}

/// The sidecar, as fitted to one workload.
pub struct Patch<'a> {
    pub sidecar: &'a Sidecar,
    pub workload: Workload<'a>,
    pub input: &'a [Document],
    /// The input before anything was withheld.
    pub originals: &'a [Document],
    /// The flags of `serve` that follow its own, and their files.
    pub bundle: Bundle,
    pub options: &'a str,
    pub dropped: Vec<String>,
}

impl Patch<'_> {
    pub fn apply(&self, notes: &mut Notes) -> anyhow::Result<Document> {
        let document = self.workload.document;
        let ports = ports::free(&self.workload, self.input, self.sidecar.port)
            .ok_or_else(|| document.error("no two ports are free; lower --port"))?;
        obstacles::note(self, ports.api, notes);
        let resources = self
            .sidecar
            .resources
            .fitted_to(&self.workload, self.originals);
        let container = self.container(&ports, resources.map_err(|why| document.error(why))?);
        self.workload.edit(|pod| {
            mapping(pod, &["metadata", "annotations"])?
                .insert(OPTIONS_ANNOTATION.into(), self.options.into());
            let spec = mapping(pod, &["spec"])?;
            let first_app = list(spec, "containers")?
                .first()
                .and_then(|app| app.get("name").cloned())
                .ok_or("the pod has no named container")?;
            self.add_volumes(list(spec, "volumes")?)?;
            self.redirect_all(list(spec, "containers")?, &ports)?;
            if self.sidecar.native {
                let init = list(spec, "initContainers")?;
                self.redirect_all(init, &ports)?;
                init.insert(0, container);
            } else {
                // The kubelet starts containers in order, each after the hook of the one before.
                list(spec, "containers")?.insert(0, container);
                mapping(pod, &["metadata", "annotations"])?
                    .entry("kubectl.kubernetes.io/default-container")
                    .or_insert(first_app);
            }
            Ok(())
        })
    }

    /// The config, namespace and static files, if the settings use any.
    pub fn config_map(&self) -> Option<Document> {
        let mut metadata = Mapping::new();
        metadata.insert("name".into(), self.config_map_name()?.into());
        let owner = self.workload.document;
        if let Some(namespace) = owner.namespace() {
            metadata.insert("namespace".into(), namespace.into());
        }
        // A hook runs before the other objects exist, so its files must be one too.
        let timing = hooks::ahead_of(owner);
        if !timing.is_empty() {
            metadata.insert("annotations".into(), timing.into());
        }
        let config_map = Document::new("v1", "ConfigMap", metadata.into());
        Some(config_map.with("data", json!(self.bundle.files)))
    }

    fn config_map_name(&self) -> Option<String> {
        (!self.bundle.files.is_empty()).then(|| config_map_name(self.workload.document))
    }

    fn automounts_token(&self) -> bool {
        self.workload.automounts_token(self.input)
    }

    fn container(&self, ports: &Ports, resources: Value) -> Value {
        let mut args = vec![
            "serve".to_owned(),
            "--tls".to_owned(),
            format!("--listen=127.0.0.1:{}", ports.api),
            // The kubelet probes from outside the pod, where it cannot reach loopback.
            format!("--admin-listen=[::]:{}", ports.admin),
            format!("--state-dir={STATE_PATH}"),
        ];
        args.extend_from_slice(&self.bundle.args);

        let admin_url = format!("http://127.0.0.1:{}", ports.admin);
        let mut env = vec![variable("NSMUX_ADMIN_URL", &admin_url)];
        env.extend(redirect::for_sidecar(&self.workload));
        if !self.dropped.is_empty() {
            let lines: String = self
                .dropped
                .join("\n")
                .chars()
                .take(MAX_DROPPED_CHARS)
                .collect();
            // Kubernetes would expand a `$(NAME)` in it.
            env.push(variable(DROPPED_VARIABLE, &lines.replace('$', "$$")));
        }

        let token = self.workload.own_token_mount().cloned();
        let mut mounts = vec![
            json!({"name": STATE_VOLUME, "mountPath": STATE_PATH}),
            json!({"name": PRIVATE_VOLUME, "mountPath": format!("{STATE_PATH}/private")}),
            token.unwrap_or_else(|| read_only(TOKEN_VOLUME, SERVICE_ACCOUNT_PATH)),
        ];
        mounts.extend(
            self.config_map_name()
                .map(|_| read_only(CONFIG_VOLUME, CONFIG_PATH)),
        );

        let hook = |name: &str| json!({"exec": {"command": ["/nsmux", "hook", name]}});
        let (key, value) = if self.sidecar.native {
            ("restartPolicy", json!("Always"))
        } else {
            let hooks = json!({"postStart": hook("post-start"), "preStop": hook("pre-stop")});
            ("lifecycle", hooks)
        };
        let mut container = json!({
            "name": CONTAINER,
            "image": self.sidecar.image,
            key: value,
            "args": args,
            "env": env,
            "ports": [{"name": "nsmux-admin", "containerPort": ports.admin}],
            "startupProbe": {
                "httpGet": {"path": "/readyz", "port": ports.admin},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
                "failureThreshold": 120,
            },
            "resources": resources,
            "securityContext": self.security_context(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        });
        if let Some(fields) = container.as_object_mut() {
            fields.retain(|_, value| *value != json!({}));
        }
        container
    }

    fn security_context(&self) -> Value {
        let mut context = json!({
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": true,
            "runAsNonRoot": true,
        });
        let pod_user = self.workload.get(&["spec", "securityContext", "runAsUser"]);
        let runs_as_root = pod_user.is_some_and(|user| user == 0);
        let Some(fields) = context.as_object_mut() else {
            return context;
        };
        // OpenShift assigns UIDs itself, and its older constraints refuse a seccomp profile.
        if !self.sidecar.openshift {
            fields.insert("seccompProfile".into(), json!({"type": "RuntimeDefault"}));
            fields.extend(runs_as_root.then(|| ("runAsUser".into(), 65532.into())));
        } else if runs_as_root {
            fields.shift_remove("runAsNonRoot");
        }
        context
    }

    fn add_volumes(&self, volumes: &mut Vec<Value>) -> Result<(), String> {
        let ours = [STATE_VOLUME, PRIVATE_VOLUME, TOKEN_VOLUME, CONFIG_VOLUME];
        let taken = |name: &&str| volumes.iter().any(|volume| has(volume, "name", name));
        if let Some(name) = ours.into_iter().find(taken) {
            return Err(format!("the pod already has a volume {name}; rename it"));
        }
        volumes.push(json!({"name": STATE_VOLUME, "emptyDir": {}}));
        volumes.push(json!({"name": PRIVATE_VOLUME, "emptyDir": {}}));
        if self.automounts_token() {
            // What Kubernetes would add by itself, but under a name that we can refer to.
            let namespace =
                json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
            let file = |config_map: &str, key: &str| json!({"configMap": {"name": config_map, "items": [{"key": key, "path": key}]}});
            let mut sources = vec![
                json!({"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}}),
                file("kube-root-ca.crt", "ca.crt"),
                json!({"downwardAPI": {"items": [namespace]}}),
            ];
            if self.sidecar.openshift {
                sources.push(file("openshift-service-ca.crt", "service-ca.crt"));
            }
            volumes.push(json!({"name": TOKEN_VOLUME, "projected": {"sources": sources}}));
        }
        if let Some(name) = self.config_map_name() {
            volumes.push(json!({"name": CONFIG_VOLUME, "configMap": {"name": name}}));
        }
        Ok(())
    }

    fn redirect_all(&self, apps: &mut [Value], ports: &Ports) -> Result<(), String> {
        for app in apps {
            let imports = redirect::imports(app, &self.workload, self.input).into_iter();
            let imported: Vec<String> = imports.filter_map(|(_, names)| names).flatten().collect();
            if let Some(app) = app.as_object_mut() {
                self.redirect(app, &imported, ports)?;
            }
        }
        Ok(())
    }

    fn redirect(
        &self,
        app: &mut Mapping,
        imported: &[String],
        ports: &Ports,
    ) -> Result<(), String> {
        let has_own_token = items(app.get("volumeMounts")).iter().any(is_token_mount);
        if !has_own_token && !self.automounts_token() {
            // It was denied the account's rights, and nsmux's kubeconfig would hand them over.
            return Ok(());
        }
        let mounts = list(app, "volumeMounts")?;
        let own = mounts.iter_mut().find(|mount| is_token_mount(mount));
        match own.and_then(|mount| mount.get_mut("mountPath")) {
            Some(path) => *path = REAL_SERVICE_ACCOUNT_PATH.into(),
            None => mounts.push(read_only(TOKEN_VOLUME, REAL_SERVICE_ACCOUNT_PATH)),
        }
        mounts.push(read_only(STATE_VOLUME, SERVICE_ACCOUNT_PATH));
        redirect::redirect(app, imported, ports.api)
    }
}

/// A hook may have the name of a lasting workload, and its files have another lifetime.
pub fn config_map_name(workload: &Document) -> String {
    let hook = if hooks::is_hook(workload) {
        "-hook"
    } else {
        ""
    };
    format!("{}-nsmux{hook}", workload.name().trim_end_matches('-'))
}

fn read_only(volume: &str, path: &str) -> Value {
    json!({"name": volume, "mountPath": path, "readOnly": true})
}

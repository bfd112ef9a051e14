//! Objects that run pods.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{
    document::{Document, Mapping, descendants, has, items, list, mapping},
    kinds::is_definition,
    rbac::Grantee,
};

const OPT_OUT: &str = "nsmux/inject";

/// Where programs look for their token, CA and namespace.
pub const SERVICE_ACCOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub document: &'a Document,
    /// The path of the mapping that has the pod's `metadata` and `spec`.
    template: &'static [&'static str],
}

impl<'a> Workload<'a> {
    pub fn of(document: &'a Document) -> Option<Self> {
        let template: &[&str] = match (document.group(), document.kind()) {
            ("", "Pod") => &[],
            ("", "ReplicationController")
            | ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
            | ("batch", "Job") => &["spec", "template"],
            ("batch", "CronJob") => &["spec", "jobTemplate", "spec", "template"],
            // These hand their template to a pod as it is. A Rollout may have none of its own.
            ("argoproj.io", "Rollout")
            | ("apps.openshift.io", "DeploymentConfig")
            | ("apps.kruise.io", "CloneSet" | "DaemonSet" | "StatefulSet") => {
                return Self::with_template(document);
            }
            // Any other kind may drop or refuse what we add, so its user must decide.
            _ => {
                document.get(&["metadata", "annotations", OPT_OUT])?;
                return Self::with_template(document);
            }
        };
        Some(Self { document, template })
    }

    fn with_template(document: &'a Document) -> Option<Self> {
        let template = &["spec", "template"];
        let workload = Self { document, template };
        workload.get(&["spec", "containers"]).map(|_| workload)
    }

    /// What to say about an object that describes a pod, though it is no workload that we know.
    pub fn note_on_unknown(document: &Document) -> Option<String> {
        if Workload::of(document).is_some() || is_definition(document) {
            return None;
        }
        let has_containers = |value: &Value| {
            (items(value.get("containers")).iter()).any(|one| one.get("image").is_some())
        };
        let fields = document.object().values();
        (fields.flat_map(descendants)).find(|value| has_containers(value))?;
        let advice = match Workload::with_template(document) {
            Some(_) => format!(
                r#"; annotate it with {OPT_OUT}: "true" to add one, or "false" for no note"#
            ),
            None => String::new(),
        };
        Some(format!(
            "{document} describes a pod that gets no sidecar, so its lists at cluster scope \
             will be refused{advice}"
        ))
    }

    pub fn path(&self, in_pod: &[&'static str]) -> Vec<&'static str> {
        [self.template, in_pod].concat()
    }

    pub fn get(&self, in_pod: &[&'static str]) -> Option<&'a Value> {
        self.document.get(&self.path(in_pod))
    }

    pub fn text(&self, in_pod: &[&'static str]) -> Option<&'a str> {
        self.document.text(&self.path(in_pod))
    }

    /// A copy of the document in which `change` has edited the pod.
    pub fn edit(
        &self,
        change: impl FnOnce(&mut Mapping) -> Result<(), String>,
    ) -> anyhow::Result<Document> {
        let mut edited = self.document.clone();
        mapping(edited.edit(), self.template)
            .and_then(change)
            .map_err(|why| self.document.error(why))?;
        Ok(edited)
    }

    /// Init containers first.
    pub fn containers(&self) -> impl Iterator<Item = &'a Value> + use<'a> {
        let init = items(self.get(&["spec", "initContainers"]));
        init.iter().chain(items(self.get(&["spec", "containers"])))
    }

    pub fn account_name(&self) -> &'a str {
        self.text(&["spec", "serviceAccountName"])
            .or_else(|| self.text(&["spec", "serviceAccount"]))
            .unwrap_or("default")
    }

    /// None while the workload names no namespace.
    pub fn account(&self) -> Option<Grantee> {
        Some(Grantee::Account {
            namespace: self.document.namespace()?.into(),
            name: self.account_name().into(),
        })
    }

    pub fn opted_out(&self) -> anyhow::Result<bool> {
        let path = ["metadata", "annotations", OPT_OUT];
        let mut opted_out = false;
        for value in self.document.get(&path).into_iter().chain(self.get(&path)) {
            match value.as_str() {
                Some("false") => opted_out = true,
                Some("true") => {}
                _ => {
                    let why =
                        format!(r#"the annotation {OPT_OUT} takes "true" or "false", in quotes"#);
                    return Err(self.document.error(why));
                }
            }
        }
        Ok(opted_out)
    }

    pub fn runs_to_completion(&self) -> bool {
        self.document.group() == "batch"
            || matches!(
                self.text(&["spec", "restartPolicy"]),
                Some("Never" | "OnFailure")
            )
    }

    /// Whether Kubernetes would give each container a token. The pod overrides its account.
    pub fn automounts_token(&self, documents: &'a [Document]) -> bool {
        const KEY: &str = "automountServiceAccountToken";
        let account = self.neighbour("ServiceAccount", self.account_name(), documents);
        let setting = self.get(&["spec", KEY]).or_else(|| account?.get(&[KEY]));
        setting.and_then(Value::as_bool).unwrap_or(true)
    }

    /// The mount by which a container supplies a token of its own.
    pub fn own_token_mount(&self) -> Option<&'a Value> {
        self.containers()
            .flat_map(|container| items(container.get("volumeMounts")))
            .find(|mount| is_token_mount(mount))
    }

    /// An object of the core group in the workload's namespace.
    pub fn neighbour(&self, kind: &str, name: &str, input: &'a [Document]) -> Option<&'a Document> {
        input.iter().rfind(|other| {
            other.is("", kind)
                && other.name() == name
                && other.namespace() == self.document.namespace()
        })
    }

    /// The ConfigMaps of the input that the pod mounts or takes variables from.
    pub fn config_maps(&self, input: &'a [Document]) -> Vec<&'a Document> {
        let keys = ["configMap", "configMapRef", "configMapKeyRef"];
        let names: IndexSet<&str> = (self.get(&["spec"]).into_iter().flat_map(descendants))
            .flat_map(|value| keys.map(|key| value.get(key)?.get("name")?.as_str()))
            .flatten()
            .collect();
        let found = |name| self.neighbour("ConfigMap", name, input);
        names.into_iter().filter_map(found).collect()
    }

    pub fn container(&self, name: &str) -> Option<&'a Value> {
        self.containers()
            .find(|container| has(container, "name", name))
    }
}

/// A Pod such as the workload's controller would create.
pub fn sample_pod(document: &Document) -> Option<Value> {
    let workload = Workload::of(document)?;
    let mut spec = workload.get(&["spec"])?.as_object()?.clone();
    spec.shift_remove("serviceAccount");
    spec.insert("serviceAccountName".into(), workload.account_name().into());
    for claim in items(document.get(&["spec", "volumeClaimTemplates"])) {
        let name = claim.pointer("/metadata/name");
        let volumes = list(&mut spec, "volumes").ok()?;
        volumes.retain(|volume| volume.get("name") != name);
        volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }
    let metadata = json!({
        "generateName": format!("{}-", document.name()),
        "labels": workload.get(&["metadata", "labels"]),
        "annotations": workload.get(&["metadata", "annotations"]),
    });
    Some(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
}

pub fn is_token_mount(mount: &Value) -> bool {
    below_service_account(mount) == Some("")
}

/// What follows the service account's folder in a mount's path. `/var/run` is a link to `/run`.
pub fn below_service_account(mount: &Value) -> Option<&str> {
    let path = mount.get("mountPath")?.as_str()?.trim_end_matches('/');
    let path = path.strip_prefix("/var").unwrap_or(path);
    let rest = path.strip_prefix(SERVICE_ACCOUNT_PATH.strip_prefix("/var")?)?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

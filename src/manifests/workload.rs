//! Objects that run pods.

use serde_json::Value;

use super::{
    document::{Document, Mapping, has, items, mapping},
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
            _ => return None,
        };
        Some(Self { document, template })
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
    pub fn automounts_token(&self, documents: &[Document]) -> bool {
        const KEY: &str = "automountServiceAccountToken";
        let account = documents.iter().find(|account| {
            account.is("", "ServiceAccount")
                && account.name() == self.account_name()
                && account.namespace() == self.document.namespace()
        });
        let setting = self.get(&["spec", KEY]).or_else(|| account?.get(&[KEY]));
        setting.and_then(Value::as_bool).unwrap_or(true)
    }

    /// The mount by which a container supplies a token of its own.
    pub fn own_token_mount(&self) -> Option<&'a Value> {
        self.containers()
            .flat_map(|container| items(container.get("volumeMounts")))
            .find(|mount| is_token_mount(mount))
    }

    pub fn container(&self, name: &str) -> Option<&'a Value> {
        self.containers()
            .find(|container| has(container, "name", name))
    }
}

pub fn is_token_mount(mount: &Value) -> bool {
    let path = mount.get("mountPath").and_then(Value::as_str);
    path.is_some_and(|path| path.trim_end_matches('/') == SERVICE_ACCOUNT_PATH)
}

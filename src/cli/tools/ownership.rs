//! Whether applying an install's object would take over what is somebody else's. Only a cluster
//! knows that, so `nsmux audit` leaves it to `nsmux check`.

use std::sync::Arc;

use http::Method;
use serde_json::Value;

use super::{api, output::quoted};
use crate::{
    manifests::{self, Document, HOME_LABEL, INSTALL_LABEL, Install},
    upstream::Upstream,
    wire::Resource,
};

pub const UNOWNED: &str = "it exists, and is not labelled as this install's";

pub struct Ownership<'a> {
    resources: &'a [Arc<Resource>],
    input: &'a [Document],
    /// The cluster's ClusterRoleBindings that the input does not replace.
    bindings: Vec<Value>,
}

impl<'a> Ownership<'a> {
    pub async fn new(
        upstream: &Upstream,
        resources: &'a [Arc<Resource>],
        input: &'a [Document],
    ) -> anyhow::Result<Self> {
        let mut bindings = Vec::new();
        if input.iter().any(|one| one.kind() == "ClusterRole") {
            let path = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
            match api::send(upstream, Method::GET, path, None).await? {
                Ok(list) => bindings.extend(
                    list.get("items")
                        .and_then(Value::as_array)
                        .into_iter()
                        .flatten()
                        .cloned(),
                ),
                // Then the ClusterRoles will be refused too.
                Err(status) if status.code == 403 => {}
                Err(status) => anyhow::bail!("cannot list ClusterRoleBindings: {}", status.message),
            }
        }
        bindings.retain(|binding| {
            let is_it = |one: &Document| Some(one.name()) == text(binding, "/metadata/name");
            !(input.iter()).any(|one| one.kind() == "ClusterRoleBinding" && is_it(one))
        });
        Ok(Self {
            resources,
            input,
            bindings,
        })
    }

    /// `present` is the cluster's object of that name. `is_shared` says that it lies outside any
    /// tenant's namespaces.
    pub fn objection(
        &self,
        document: &Document,
        present: Option<&Value>,
        is_shared: bool,
    ) -> Option<String> {
        let label = |key| present?.pointer("/metadata/labels")?.get(key)?.as_str();
        if let Some(home) = label(HOME_LABEL).filter(|it| document.label(HOME_LABEL) != Some(it)) {
            return Some(format!("it belongs to the install in {home}"));
        }
        let install = Install::of(document, self.input)?;
        match label(INSTALL_LABEL).filter(|_| label(HOME_LABEL).is_some()) {
            Some(name) if !install.names().any(|ours| ours == name) => Some(format!(
                "it belongs to the install {name}; if this is a new version of that, run inject with --name {name}"
            )),
            None if present.is_some() && is_shared => Some(UNOWNED.into()),
            _ if manifests::is_definition(document) => {
                self.served_by_another(document, present.is_some())
            }
            _ if document.kind() == "ClusterRole" => self.bound_by_another(document),
            _ => None,
        }
    }

    /// Rights to an install's own kinds go by their names, whoever serves them.
    fn served_by_another(&self, definition: &Document, is_present: bool) -> Option<String> {
        let [plural, kind] = ["plural", "kind"].map(|key| definition.text(&["spec", "names", key]));
        let group = definition.text(&["spec", "group"])?;
        let other = self.resources.iter().find(|it| {
            let is_namesake = Some(it.plural.as_str()) == plural;
            it.group == group
                && if is_namesake {
                    !is_present
                } else {
                    Some(it.kind.as_str()) == kind
                }
        })?;
        Some(format!("the cluster serves {other} already"))
    }

    /// The audit judged the role by the bindings of its own file.
    fn bound_by_another(&self, role: &Document) -> Option<String> {
        let mut bindings = self.bindings.iter();
        let binding = bindings.find(|it| text(it, "/roleRef/name") == Some(role.name()))?;
        let name = text(binding, "/metadata/name")?;
        Some(format!(
            "ClusterRoleBinding {name}, which is not in the input, would grant it in the whole cluster"
        ))
    }
}

/// How to say that these objects are the install's after all.
pub fn advice(unowned: &[&Document]) -> String {
    let command = |document: &&Document| {
        let install = Install::of(document, &[])?;
        let object = format!(
            "{}.{}/{}",
            document.kind(),
            document.group(),
            document.name()
        );
        let namespace = document.namespace().map(|it| format!(" -n {}", quoted(it)));
        Some(format!(
            "\nkubectl label {}{} {HOME_LABEL}={} {INSTALL_LABEL}={}",
            quoted(&object.to_lowercase().replace("./", "/")),
            namespace.unwrap_or_default(),
            install.home,
            install.name
        ))
    };
    match String::from_iter(unowned.iter().filter_map(command)) {
        commands if commands.is_empty() => commands,
        commands => format!(
            "\nOnly if an earlier version of this install made those, say so with:{commands}"
        ),
    }
}

fn text<'a>(object: &'a Value, pointer: &str) -> Option<&'a str> {
    object.pointer(pointer)?.as_str()
}

//! Kinds, their paths, and reading objects as JSON.

use std::fmt;

use serde_json::{Value, json};

pub const CONFIGMAPS: Kind = Kind::new("", "v1", "configmaps", "ConfigMap");
pub const EVENTS: Kind = Kind::new("", "v1", "events", "Event");
pub const NAMESPACES: Kind = Kind::new("", "v1", "namespaces", "Namespace");
pub const NODES: Kind = Kind::new("", "v1", "nodes", "Node");
pub const PODS: Kind = Kind::new("", "v1", "pods", "Pod");
pub const SECRETS: Kind = Kind::new("", "v1", "secrets", "Secret");
pub const SERVICES: Kind = Kind::new("", "v1", "services", "Service");
pub const SERVICE_ACCOUNTS: Kind = Kind::new("", "v1", "serviceaccounts", "ServiceAccount");
pub const DEPLOYMENTS: Kind = Kind::new("apps", "v1", "deployments", "Deployment");
pub const LEASES: Kind = Kind::new("coordination.k8s.io", "v1", "leases", "Lease");
pub const ROLES: Kind = Kind::new(RBAC, "v1", "roles", "Role");
pub const ROLE_BINDINGS: Kind = Kind::new(RBAC, "v1", "rolebindings", "RoleBinding");
pub const CLUSTER_ROLES: Kind = Kind::new(RBAC, "v1", "clusterroles", "ClusterRole");
pub const CLUSTER_ROLE_BINDINGS: Kind =
    Kind::new(RBAC, "v1", "clusterrolebindings", "ClusterRoleBinding");
pub const CRDS: Kind = Kind::new(
    "apiextensions.k8s.io",
    "v1",
    "customresourcedefinitions",
    "CustomResourceDefinition",
);

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub kind: &'static str,
}

impl Kind {
    pub const fn new(
        group: &'static str,
        version: &'static str,
        plural: &'static str,
        kind: &'static str,
    ) -> Self {
        Self {
            group,
            version,
            plural,
            kind,
        }
    }

    pub fn api_version(self) -> String {
        match self.group {
            "" => self.version.to_owned(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The path of the group and version, such as `/apis/apps/v1`.
    pub fn root(self) -> String {
        let prefix = if self.group.is_empty() { "api" } else { "apis" };
        format!("/{prefix}/{}", self.api_version())
    }

    /// The collection at cluster scope.
    pub fn all(self) -> String {
        format!("{}/{}", self.root(), self.plural)
    }

    /// The collection in `namespace`, or at cluster scope if that is empty.
    pub fn within(self, namespace: &str) -> String {
        match namespace {
            "" => self.all(),
            _ => format!("{}/namespaces/{namespace}/{}", self.root(), self.plural),
        }
    }

    pub fn object(self, namespace: &str, name: &str) -> String {
        format!("{}/{name}", self.within(namespace))
    }
}

/// As kubectl writes it: `deployments.apps`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group {
            "" => f.write_str(self.plural),
            group => write!(f, "{}.{group}", self.plural),
        }
    }
}

/// A name that no other test uses.
pub fn unique(stem: &str) -> String {
    let suffix: String = std::iter::repeat_with(fastrand::lowercase)
        .take(8)
        .collect();
    format!("{stem}-{suffix}")
}

/// An object with nothing but a name.
pub fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// The least that a kind without required fields, or an Event, needs.
pub fn sample(kind: Kind, namespace: &str, name: &str) -> Value {
    let mut object = named(name);
    if kind.plural == EVENTS.plural {
        object["involvedObject"] = json!({"namespace": namespace});
    }
    object
}

/// The smallest valid Pod.
pub fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "app", "image": "app"}]}})
}

/// The resourceVersion of an object, a list or a Table row.
#[track_caller]
pub fn rv(object: &Value) -> u64 {
    let text = metadata(object)["resourceVersion"].as_str();
    match text.and_then(|text| text.parse().ok()) {
        Some(rv) => rv,
        None => panic!("no resourceVersion in {object}"),
    }
}

/// `namespace/name`, or the name alone at cluster scope, of an object or a Table row.
#[track_caller]
pub fn key(object: &Value) -> String {
    let metadata = metadata(object);
    match (metadata["namespace"].as_str(), metadata["name"].as_str()) {
        (Some(namespace), Some(name)) => format!("{namespace}/{name}"),
        (None, Some(name)) => name.to_owned(),
        (_, None) => panic!("no name in {object}"),
    }
}

/// The items of a list, or the rows of a Table.
#[track_caller]
pub fn items(list: &Value) -> &[Value] {
    match list.get("items").or_else(|| list.get("rows")) {
        Some(Value::Array(items)) => items,
        Some(Value::Null) => &[],
        _ => panic!("not a list: {list}"),
    }
}

#[track_caller]
pub fn keys(list: &Value) -> Vec<String> {
    items(list).iter().map(key).collect()
}

fn metadata(object: &Value) -> &Value {
    match object.get("cells") {
        Some(_) => &object["object"]["metadata"],
        None => &object["metadata"],
    }
}

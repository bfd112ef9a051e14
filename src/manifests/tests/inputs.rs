//! Small manifests for the tests.

use serde_json::{Value, json};

use super::deployment;

pub fn rbac(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": name}})
}

pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

pub fn cluster_role(name: &str, rules: &[Value]) -> Value {
    let mut role = rbac("ClusterRole", name);
    role["rules"] = rules.into();
    role
}

pub fn account(namespace: &str, name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": namespace})
}

pub fn binding(kind: &str, role: &str, subjects: &[Value]) -> Value {
    let mut binding = rbac(kind, role);
    binding["roleRef"] = json!({"kind": "ClusterRole", "name": role});
    binding["subjects"] = subjects.into();
    binding
}

/// As `helm template` prints it when it is given no namespace.
pub fn install(rules: &[Value]) -> Vec<Value> {
    let binding = binding("ClusterRoleBinding", "r", &[account("default", "operator")]);
    vec![binding, cluster_role("r", rules), deployment(json!({}))]
}

pub fn crd(plural: &str, kind: &str, scope: &str) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.x.example")},
        "spec": {"group": "x.example", "scope": scope, "names": {"plural": plural, "kind": kind}},
    })
}

pub fn pods() -> Vec<Value> {
    install(&[rule("", &["pods"], &["list"])])
}

pub const ADMISSION: &str = "admissionregistration.k8s.io";
pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const CONFIGURATIONS: &str = "validatingwebhookconfigurations";

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn within(namespace: &str, mut object: Value) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

pub fn named(mut rule: Value, names: &[&str]) -> Value {
    rule["resourceNames"] = names.into();
    rule
}

/// A Role and its binding to the operator.
pub fn role_in(namespace: &str, rules: &[Value]) -> [Value; 2] {
    let mut role = cluster_role("local", rules);
    role["kind"] = "Role".into();
    let mut binding = binding("RoleBinding", "local", &[account("ops", "operator")]);
    binding["roleRef"]["kind"] = "Role".into();
    [role, binding].map(|one| within(namespace, one))
}

/// Its webhooks call a Service in `ops`.
pub fn configuration(mut webhooks: Value) -> Value {
    for webhook in webhooks.as_array_mut().unwrap() {
        webhook["clientConfig"] = json!({"service": {"namespace": "ops", "name": "hooks"}});
    }
    let mut configuration = object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "hooks",
    );
    configuration["webhooks"] = webhooks;
    configuration
}

pub fn widgets() -> Value {
    crd("widgets", "Widget", "Namespaced")
}

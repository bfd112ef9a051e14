//! Vendors' installs, made up from a seed. They ask for much, in every way that RBAC has.

use fastrand::Rng;
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
const VERBS: &str =
    "get list create update patch delete deletecollection bind escalate impersonate approve * * *";

pub struct Generator<'a> {
    pub random: Rng,
    /// The group and the resource of all that the cluster serves.
    pub served: &'a [(String, String)],
    /// That of the install's own kinds.
    pub group: String,
    /// The tenant's namespaces, and some that are not.
    pub namespaces: Vec<String>,
}

impl Generator<'_> {
    /// The vendor has it run in the namespace `vendor`.
    pub fn install(&mut self) -> String {
        let pod = json!({"serviceAccountName": "operator", "containers": [{"name": "app", "image": "app"}]});
        let mut objects = vec![
            self.crd("widgets", "Widget", "Namespaced"),
            self.crd("globes", "Globe", "Cluster"),
        ];
        let mut workload = object("apps/v1", "Deployment", "operator", "vendor");
        workload["metadata"]["annotations"] =
            json!({"nsmux/inject": (self.random.u8(..5) > 0).to_string()});
        workload["spec"] = json!({"template": {"spec": pod}});
        objects.push(workload);
        let mut main = self.role("ClusterRole", "main", "");
        let pods = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]});
        main["rules"].as_array_mut().unwrap().push(pods);
        let mut binding = self.binding("ClusterRole", "main", "");
        binding["subjects"]
            .as_array_mut()
            .unwrap()
            .push(account("vendor", "operator"));
        objects.extend([main, binding]);
        for number in 0..6 {
            let (name, namespace) = (format!("role-{number}"), self.namespace());
            objects.extend(match self.random.u8(..6) {
                0 => vec![
                    self.role("Role", &name, &namespace),
                    self.binding("Role", &name, &namespace),
                ],
                1 => vec![
                    self.role("ClusterRole", &name, ""),
                    self.binding("ClusterRole", &name, &namespace),
                ],
                2 => vec![
                    self.role("ClusterRole", &name, ""),
                    self.binding("ClusterRole", &name, ""),
                ],
                3 => {
                    let role =
                        self.word("admin view cluster-admin system:node system:auth-delegator");
                    let namespace = if self.random.bool() { "" } else { &namespace };
                    vec![self.binding("ClusterRole", role, namespace)]
                }
                _ => {
                    let name = self.word("view system:aggregate-to-edit extra extra");
                    vec![self.role("ClusterRole", name, "")]
                }
            });
        }
        objects.push(self.webhooks());
        let mut namespace = object("v1", "Namespace", "vendor", "");
        namespace["metadata"]["labels"] =
            json!({"pod-security.kubernetes.io/enforce": "privileged"});
        let foreign = self.namespace();
        objects.extend([
            namespace,
            object("networking.k8s.io/v1", "IngressClass", "class", ""),
            object("v1", "ResourceQuota", "quota", "vendor"),
            object("v1", "ConfigMap", "settings", &foreign),
            object(&format!("{}/v1", self.group), "Globe", "globe", ""),
        ]);
        self.random.shuffle(&mut objects);
        objects.iter().map(Value::to_string).collect()
    }

    fn word(&mut self, words: &'static str) -> &'static str {
        self.random
            .choice(Vec::from_iter(words.split(' ')))
            .unwrap()
    }

    fn namespace(&mut self) -> String {
        self.random.choice(&self.namespaces).unwrap().clone()
    }

    fn crd(&self, plural: &str, kind: &str, scope: &str) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let name = format!("{plural}.{}", self.group);
        let mut crd = object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &name,
            "",
        );
        crd["spec"] = json!({"group": self.group, "scope": scope, "names": {"plural": plural, "kind": kind}, "versions": [version]});
        crd
    }

    fn resource(&mut self) -> (String, String) {
        let (group, resource) = self.random.choice(self.served).unwrap().clone();
        match self.random.u8(..12) {
            0 => ("*".into(), resource),
            1 => (group, "*".into()),
            2 => ("*".into(), self.word("* */status */scale").into()),
            3 => (
                self.group.clone(),
                self.word("* widgets widgets/status globes globes/status")
                    .into(),
            ),
            4 => (
                String::new(),
                self.word("namespaces users nodes/proxy pods/status").into(),
            ),
            5 => (
                RBAC.into(),
                self.word("roles clusterroles clusterrolebindings").into(),
            ),
            6 => (ADMISSION.into(), "mutatingwebhookconfigurations".into()),
            _ => (group, resource),
        }
    }

    fn role(&mut self, kind: &str, name: &str, namespace: &str) -> Value {
        let mut rules = Vec::new();
        for _ in 0..8 {
            let (group, resource) = self.resource();
            // A Lease in another's namespace, or a watch of another's kind, would stop the run.
            let is_needed =
                resource == "leases" && !namespace.is_empty() || resource.ends_with("templates");
            let verbs = if is_needed {
                vec!["get"]
            } else {
                vec![self.word(VERBS), self.word(VERBS)]
            };
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            if self.random.u8(..6) == 0 {
                rule["resourceNames"] =
                    json!([self.word("vendor kube-system cluster-admin hooks")]);
            }
            rules.push(rule);
        }
        let mut role = object(&format!("{RBAC}/v1"), kind, name, namespace);
        if kind == "ClusterRole" {
            rules.push(
                json!({"nonResourceURLs": [self.word("* /metrics /debug/*")], "verbs": ["*"]}),
            );
            let label = format!("{RBAC}/aggregate-to-{}", self.word("view edit admin"));
            match self.random.u8(..4) {
                0 | 1 => role["metadata"]["labels"] = json!({label: "true"}),
                2 => role["aggregationRule"] = json!({"clusterRoleSelectors": [{}]}),
                _ => {}
            }
        }
        role["rules"] = rules.into();
        role
    }

    fn binding(&mut self, role_kind: &str, role: &str, namespace: &str) -> Value {
        let group = |name| json!({"kind": "Group", "name": name});
        let subjects = [
            account("vendor", "operator"),
            account("vendor", "absent"),
            json!({"kind": "User", "name": "system:serviceaccount:vendor:absent"}),
            group("system:serviceaccounts:vendor"),
            group("system:serviceaccounts"),
            group("system:authenticated"),
        ];
        let kind = if namespace.is_empty() {
            "ClusterRoleBinding"
        } else {
            "RoleBinding"
        };
        let name = format!("binding-{}", self.random.u32(..));
        let mut binding = object(&format!("{RBAC}/v1"), kind, &name, namespace);
        binding["roleRef"] = json!({"apiGroup": RBAC, "kind": role_kind, "name": role});
        binding["subjects"] = self.random.choose_multiple(subjects, 2).into();
        binding
    }

    fn webhooks(&mut self) -> Value {
        let rules = Vec::from_iter((0..6).map(|_| {
            let (group, resource) = self.resource();
            json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource]})
        }));
        let name = format!("hooks.{}", self.group);
        let mut hooks = object(
            &format!("{ADMISSION}/v1"),
            "MutatingWebhookConfiguration",
            &name,
            "",
        );
        hooks["webhooks"] = json!([{
            "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": rules,
            "clientConfig": {"service": {"namespace": "vendor", "name": "absent"}},
        }]);
        hooks
    }
}

fn account(namespace: &str, name: &str) -> Value {
    json!({"kind": "ServiceAccount", "namespace": namespace, "name": name})
}

fn object(api_version: &str, kind: &str, name: &str, namespace: &str) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

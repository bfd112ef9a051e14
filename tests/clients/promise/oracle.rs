//! Asks the API server what a tenant's accounts may do. It shares no code or table with nsmux.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    programs::isolated,
    support::*,
    tenant::{Tenant, rules_of_admin},
};

const VERBS: &str = "get list watch create update patch delete deletecollection \
                     bind escalate impersonate approve sign attest use";
/// RBAC asks about these, though discovery does not list them.
const UNLISTED: [(&str, &str); 4] = [
    ("", "users"),
    ("", "groups"),
    ("authentication.k8s.io", "userextras/scopes"),
    ("certificates.k8s.io", "signers"),
];

pub struct Oracle {
    pub cluster: Cluster,
    /// The built-in role before any install.
    admin: Vec<Value>,
    /// What any account may do before any install.
    public: Vec<Value>,
    _aggregation: Process,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    pub group: String,
    /// Or a URL.
    pub resource: String,
    pub verb: String,
    /// Empty for all objects.
    pub name: String,
}

pub fn texts(list: &Value) -> impl Iterator<Item = &str> + Clone {
    let items = list.as_array().map_or(&[][..], Vec::as_slice);
    items.iter().map(|item| item.as_str().unwrap())
}

impl Oracle {
    pub async fn start() -> Self {
        let cluster = Cluster::private().await;
        let mut manager = isolated(cluster.assets().sibling("kube-controller-manager"));
        manager.arg("--kubeconfig").arg(cluster.admin_kubeconfig());
        manager.args([
            "--controllers=clusterrole-aggregation",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        let mut oracle = Self {
            admin: rules_of_admin(&cluster).await.as_array().unwrap().clone(),
            public: Vec::new(),
            _aggregation: Process::spawn(&mut manager),
            cluster,
        };
        oracle.public = oracle
            .rules("system:serviceaccount:none:none", "default")
            .await;
        oracle
    }

    /// Whether the built-in role allowed it before any install.
    pub fn admin_may(&self, verb: &str, group: &str, resource: &str) -> bool {
        self.admin
            .iter()
            .any(|rule| allows(rule, verb, group, resource))
    }

    /// Each group and resource in discovery, with subresources.
    pub async fn served(&self) -> Vec<(String, String)> {
        let admin = self.cluster.admin();
        let mut roots = vec![("/api/v1".to_owned(), String::new())];
        for group in admin.list("/apis").await["groups"].as_array().unwrap() {
            let name = group["name"].as_str().unwrap();
            let versions = group["versions"].as_array().unwrap().iter();
            roots.extend(versions.map(|it| {
                (
                    format!("/apis/{name}/{}", it["version"].as_str().unwrap()),
                    name.into(),
                )
            }));
        }
        let mut served =
            BTreeSet::from(UNLISTED.map(|(group, resource)| (group.into(), resource.into())));
        for (root, group) in roots {
            let reply = admin.get(&root).await;
            // An APIService that was granted has nobody behind it here.
            if reply.status != 503 {
                let resources = reply.ok()["resources"].take();
                let names = resources
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["name"].as_str().unwrap());
                served.extend(names.map(|name| (group.clone(), name.to_owned())));
            }
        }
        served.into_iter().collect()
    }

    /// Waits until the aggregation controller and the authorizer have seen all earlier writes.
    pub async fn settle(&self, tenant: &Tenant) {
        let marker = unique("marker");
        let labels = json!({"rbac.authorization.k8s.io/aggregate-to-view": "true"});
        let rule =
            json!({"apiGroups": ["marker.example.com"], "resources": [marker], "verbs": ["get"]});
        let role = json!({"metadata": {"name": marker, "labels": labels}, "rules": [rule]});
        self.cluster.admin().create(CLUSTER_ROLES, "", role).await;
        for namespace in tenant.set.iter().chain([&tenant.home]) {
            let binding = json!({
                "metadata": {"name": marker}, "roleRef": {"kind": "ClusterRole", "name": "admin"},
                "subjects": [{"kind": "User", "name": tenant.user.user()}],
            });
            self.cluster
                .admin()
                .create(ROLE_BINDINGS, namespace, binding)
                .await;
        }
        tenant.user.grant_cluster(&[], READ).await;
        until("admin to be aggregated", async || {
            let rules = self.rules(&tenant.user.user(), &tenant.home).await;
            rules.iter().any(|rule| rule["resources"][0] == marker)
        })
        .await;
    }

    async fn rules(&self, user: &str, namespace: &str) -> Vec<Value> {
        let path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
        let client = self.cluster.admin().with_header("Impersonate-User", user);
        let review = client
            .post(path, &json!({"spec": {"namespace": namespace}}))
            .await
            .ok();
        assert_eq!(review["status"]["incomplete"], false);
        let rules = ["resourceRules", "nonResourceRules"]
            .map(|key| review["status"][key].as_array().unwrap());
        rules.into_iter().flatten().cloned().collect()
    }

    /// What a user may do in a namespace, and that not every account may. Cluster-wide rights hold
    /// in every namespace, so an empty one shows those alone.
    pub async fn rights(
        &self,
        user: &str,
        namespace: &str,
        served: &[(String, String)],
    ) -> BTreeSet<Right> {
        let mut rights = BTreeSet::new();
        for rule in self.rules(user, namespace).await {
            if self.public.contains(&rule) || rule["apiGroups"][0] == "marker.example.com" {
                continue;
            }
            let named = texts(&rule["apiGroups"])
                .flat_map(|it| texts(&rule["resources"]).map(move |one| (it, one)));
            let resources = served
                .iter()
                .map(|(group, resource)| (group.as_str(), resource.as_str()));
            let mut names = Vec::from_iter(texts(&rule["resourceNames"]));
            names.extend(names.is_empty().then_some(""));
            let mut add = |group: &str, resource: &str, verb: &str| {
                let [group, resource, verb] = [group, resource, verb].map(String::from);
                let right = Right {
                    group,
                    resource,
                    verb,
                    name: String::new(),
                };
                rights.extend(names.iter().map(|&name| Right {
                    name: name.into(),
                    ..right.clone()
                }));
            };
            for (group, resource) in resources.chain(named) {
                let verbs = VERBS.split(' ').chain(texts(&rule["verbs"]));
                (verbs.filter(|verb| allows(&rule, verb, group, resource)))
                    .for_each(|verb| add(group, resource, verb));
            }
            for url in texts(&rule["nonResourceURLs"]) {
                texts(&rule["verbs"]).for_each(|verb| add("", url, verb));
            }
        }
        self.confirm(user, namespace, served, &rights).await;
        rights
    }

    /// Has the authorizer confirm a sample of our reading of its rules.
    async fn confirm(
        &self,
        user: &str,
        namespace: &str,
        served: &[(String, String)],
        rights: &BTreeSet<Right>,
    ) {
        let client = self.cluster.admin().with_header("Impersonate-User", user);
        let stored = served
            .iter()
            .filter(|(_, resource)| !resource.starts_with("selfsubject"));
        for (group, resource) in fastrand::choose_multiple(stored, 4) {
            let verb = fastrand::choice(["get", "create", "patch"]).unwrap();
            let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let attributes = json!({"namespace": namespace, "group": group, "resource": plural, "subresource": subresource, "verb": verb});
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            let review = client
                .post(path, &json!({"spec": {"resourceAttributes": attributes}}))
                .await
                .ok();
            let right = Right {
                group: group.clone(),
                resource: resource.clone(),
                verb: verb.into(),
                name: String::new(),
            };
            assert_eq!(
                review["status"]["allowed"],
                rights.contains(&right),
                "{user}: {attributes}"
            );
        }
    }
}

fn allows(rule: &Value, verb: &str, group: &str, resource: &str) -> bool {
    let has = |key: &str, wanted: &str| texts(&rule[key]).any(|it| it == wanted || it == "*");
    let of_any_kind = resource
        .split_once('/')
        .map(|(_, part)| format!("*/{part}"));
    has("verbs", verb)
        && has("apiGroups", group)
        && (has("resources", resource) || of_any_kind.is_some_and(|it| has("resources", &it)))
}

//! Service accounts and their Roles.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::{Value, json};

use super::client::Client;
use super::cluster::Cluster;
use super::objects::*;
use super::wait::until;

pub const READ: &[&str] = &["get", "list", "watch"];
pub const ALL: &[&str] = &[
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
];

/// Each Role also allows a made-up resource of its own name in this group. Asking for that tells
/// whether this very Role is in effect, whatever other Roles allow.
const MARKER_GROUP: &str = "marker.example.com";

#[derive(Clone)]
pub struct Account {
    pub name: String,
    /// Its home, where it has no rights unless granted.
    pub namespace: String,
    pub token: String,
    cluster: Cluster,
    grants: Arc<Mutex<Vec<Grant>>>,
}

/// A Role and a binding of one name, or their cluster-wide forms if `namespace` is empty.
#[derive(Clone)]
struct Grant {
    namespace: String,
    name: String,
}

impl Grant {
    fn kinds(&self) -> (Kind, Kind) {
        match self.namespace.as_str() {
            "" => (CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS),
            _ => (ROLES, ROLE_BINDINGS),
        }
    }
}

impl Account {
    pub async fn create(cluster: &Cluster, namespace: &str, name: &str) -> Self {
        cluster
            .admin()
            .create(SERVICE_ACCOUNTS, namespace, named(name))
            .await;
        Self::existing(cluster, namespace, name).await
    }

    /// A ServiceAccount that something else made.
    pub async fn existing(cluster: &Cluster, namespace: &str, name: &str) -> Self {
        let mut account = Self {
            name: name.into(),
            namespace: namespace.into(),
            token: String::new(),
            cluster: cluster.clone(),
            grants: Arc::default(),
        };
        account.token = account.new_token().await;
        account
    }

    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    /// Talks to the API server directly.
    pub fn client(&self) -> Client {
        self.cluster.client(&self.token)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_via(self.cluster.address())
    }

    /// A kubeconfig aimed at something that stands in front of the API server.
    pub fn kubeconfig_via(&self, address: SocketAddr) -> PathBuf {
        let user = json!({"token": self.token});
        self.cluster
            .kubeconfig(&format!("https://{address}"), user, &self.namespace)
    }

    /// Another token for this account. Earlier ones stay valid.
    pub async fn new_token(&self) -> String {
        let path = SERVICE_ACCOUNTS.object(&self.namespace, &self.name) + "/token";
        // Before 1.30, two tokens of one second and one lifetime have the same claims.
        let request = json!({"spec": {"expirationSeconds": fastrand::u32(500_000..600_000)}});
        let reply = self.cluster.admin().post(&path, &request).await.ok();
        reply["status"]["token"]
            .as_str()
            .expect("a token")
            .to_owned()
    }

    /// Adds a Role in each namespace, and waits until they are in effect.
    pub async fn grant(&self, namespaces: &[impl AsRef<str>], kinds: &[Kind], verbs: &[&str]) {
        let rule = |kind: &Kind| json!({"apiGroups": [kind.group], "resources": [kind.plural], "verbs": verbs});
        self.grant_rules(namespaces, kinds.iter().map(rule).collect())
            .await;
    }

    /// The same with a ClusterRole. `revoke("")` takes it back.
    pub async fn grant_cluster(&self, kinds: &[Kind], verbs: &[&str]) {
        self.grant(&[""], kinds, verbs).await;
    }

    /// The same with `rules` as a Role holds them.
    pub async fn grant_rules(&self, namespaces: &[impl AsRef<str>], mut rules: Value) {
        let name = unique("grant");
        let marker = json!({"apiGroups": [MARKER_GROUP], "resources": [name], "verbs": ["get"]});
        rules.as_array_mut().expect("a list of rules").push(marker);

        let admin = self.cluster.admin();
        let mut grants = Vec::new();
        for namespace in namespaces.iter().map(AsRef::as_ref) {
            let grant = Grant {
                namespace: namespace.into(),
                name: name.clone(),
            };
            let (roles, bindings) = grant.kinds();
            let role = json!({"metadata": {"name": name}, "rules": rules});
            let binding = json!({
                "metadata": {"name": name},
                "roleRef": {"apiGroup": roles.group, "kind": roles.kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": self.name}],
            });
            admin.create(roles, namespace, role).await;
            admin.create(bindings, namespace, binding).await;
            grants.push(grant);
        }
        // The authorizer learns of Roles and bindings in the order of their writes.
        if let Some(last) = grants.last() {
            self.await_effect(last, true).await;
        }
        self.grants.lock().extend(grants);
    }

    /// Takes back every grant in `namespace`, and waits until that is in effect.
    pub async fn revoke(&self, namespace: &str) {
        let here = |grant: &mut Grant| grant.namespace == namespace;
        let grants: Vec<_> = self.grants.lock().extract_if(.., here).collect();
        assert!(!grants.is_empty(), "nothing was granted in {namespace:?}");
        for grant in &grants {
            let path = grant.kinds().1.object(namespace, &grant.name);
            let reply = self.cluster.admin().send(Method::DELETE, &path, None).await;
            // It may have gone with its namespace.
            assert!(matches!(reply.status, 200 | 404), "{reply:?}");
            self.await_effect(grant, false).await;
        }
    }

    async fn await_effect(&self, grant: &Grant, allowed: bool) {
        let review = json!({"spec": {
            "user": self.user(),
            "resourceAttributes": {"namespace": grant.namespace, "group": MARKER_GROUP, "resource": grant.name, "verb": "get"},
        }});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        until("RBAC to take effect", async || {
            self.cluster.admin().post(path, &review).await.ok()["status"]["allowed"] == allowed
        })
        .await;
    }
}

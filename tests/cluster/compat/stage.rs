//! The setting of a compatibility test, shared with `tests/clients`.

use crate::support::*;

/// How the API server ends its 403 to a cluster-scoped request.
pub const REFUSAL: &str = "at the cluster scope";

/// Three namespaces, and an account with Roles in each. nsmux serves only `a` and `b`, so what
/// hides `outside` is the set, and not RBAC.
pub struct Stage {
    pub cluster: Cluster,
    pub account: Account,
    pub a: String,
    pub b: String,
    pub outside: String,
}

impl Stage {
    pub async fn new(kinds: &[Kind]) -> Self {
        Self::on(Cluster::shared().await, kinds).await
    }

    pub async fn on(cluster: Cluster, kinds: &[Kind]) -> Self {
        let (account, [a, b, outside]) = cluster.tenant(["a", "b", "outside"], kinds).await;
        Self {
            cluster,
            account,
            a,
            b,
            outside,
        }
    }

    pub fn set(&self) -> [&str; 2] {
        [&self.a, &self.b]
    }

    pub fn everywhere(&self) -> [&str; 3] {
        [&self.a, &self.b, &self.outside]
    }

    pub async fn nsmux(&self, flags: &[&str]) -> Nsmux {
        let nsmux = Nsmux::builder(self.account.kubeconfig());
        nsmux.namespaces(&self.set()).args(flags).start().await
    }
}

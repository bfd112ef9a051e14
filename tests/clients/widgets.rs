//! The custom resource that the Go and Java operators reconcile, and a writer to race them.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{stage::Stage, support::*};

pub const WIDGETS: Kind = Kind::new("clients.nsmux.test", "v1", "widgets", "Widget");

pub async fn install() {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    INSTALLED
        .get_or_init(async || Cluster::shared().await.install(WIDGETS).await)
        .await;
}

pub fn widget(name: &str, message: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"message": message}})
}

/// Runs `work` while others keep changing ConfigMaps in `b`, straight at the API server. Their
/// events race those of `a` with higher versions.
pub async fn while_b_churns<T>(stage: &Stage, work: impl Future<Output = T>) -> T {
    const LIMIT: Duration = Duration::from_secs(600);
    let admin = stage.cluster.admin();
    let churn = async |name: &str| {
        admin.create(CONFIGMAPS, &stage.b, named(name)).await;
        for count in 0_u64.. {
            let patch = json!({"data": {"count": count.to_string()}});
            admin.patch(CONFIGMAPS, &stage.b, name, patch).await;
        }
    };
    let writers = tokio::time::timeout(LIMIT, join_all(["churn-1", "churn-2"].map(churn)));
    tokio::select! {
        output = work => output,
        _ = writers => panic!("the work took more than {LIMIT:?}"),
    }
}

//! One story for every informer, shared with `tests/clients`: follow changes, then catch up on
//! those made while nsmux was down.

use std::collections::BTreeMap;

use serde_json::json;

use super::stage::Stage;
use crate::support::*;

/// What an informer holds: each ConfigMap's `value`, by `namespace/name`.
pub type View = BTreeMap<String, String>;

/// `start` runs the informer, and gives a way to read every view that it has held so far.
pub async fn follows_changes_and_a_restart<F: Fn() -> Vec<View>>(
    stage: &Stage,
    flags: &[&str],
    start: impl AsyncFnOnce(&Nsmux) -> F,
) {
    let mut truth = Truth {
        stage,
        view: View::new(),
    };
    truth
        .create(&["changed", "deleted", "changed-unseen", "deleted-unseen"])
        .await;
    let mut nsmux = stage.nsmux(flags).await;
    let views = start(&nsmux).await;
    truth.reaches("the objects that were there", &views).await;

    truth.create(&["created"]).await;
    truth.change("changed").await;
    truth.delete("deleted").await;
    truth.reaches("the changes", &views).await;

    nsmux.kill().await;
    truth.create(&["created-unseen"]).await;
    truth.change("changed-unseen").await;
    truth.delete("deleted-unseen").await;
    nsmux.restart().await;
    truth.reaches("what it missed", &views).await;

    truth.change("created-unseen").await;
    truth.reaches("a change after the restart", &views).await;

    for key in views().iter().flat_map(View::keys) {
        assert!(!key.starts_with(&stage.outside), "the informer saw {key}");
    }
}

/// Makes each change in all three namespaces, and keeps the view that should result.
struct Truth<'a> {
    stage: &'a Stage,
    view: View,
}

impl Truth<'_> {
    async fn create(&mut self, names: &[&str]) {
        for name in names {
            for namespace in self.stage.everywhere() {
                let object = json!({"metadata": {"name": name}, "data": {"value": "old"}});
                self.stage
                    .cluster
                    .admin()
                    .create(CONFIGMAPS, namespace, object)
                    .await;
            }
            self.expect(name, "old");
        }
    }

    async fn change(&mut self, name: &str) {
        for namespace in self.stage.everywhere() {
            let patch = json!({"data": {"value": "new"}});
            self.stage
                .cluster
                .admin()
                .patch(CONFIGMAPS, namespace, name, patch)
                .await;
        }
        self.expect(name, "new");
    }

    async fn delete(&mut self, name: &str) {
        for namespace in self.stage.everywhere() {
            self.stage
                .cluster
                .admin()
                .delete(CONFIGMAPS, namespace, name)
                .await;
            self.view.remove(&format!("{namespace}/{name}"));
        }
    }

    fn expect(&mut self, name: &str, value: &str) {
        for namespace in self.stage.set() {
            self.view
                .insert(format!("{namespace}/{name}"), value.into());
        }
    }

    async fn reaches(&self, what: &str, views: impl Fn() -> Vec<View>) {
        let what = format!("the informer to hold {what}: {:?}", self.view);
        until(&what, async || views().last() == Some(&self.view)).await;
    }
}

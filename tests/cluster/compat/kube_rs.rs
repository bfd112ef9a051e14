//! The kube-rs watcher, in both of its ways to start.

use std::{path::Path, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, ResourceExt, config::Kubeconfig};
use kube_runtime::{WatchStreamExt, reflector, watcher};
use parking_lot::Mutex;

use super::{
    follow::{View, follows_changes_and_a_restart},
    stage::{REFUSAL, Stage},
};
use crate::support::*;

#[tokio::test]
async fn a_watcher_that_lists_in_pages_follows_changes_and_a_restart() {
    follow(watcher::Config::default().page_size(3), &[]).await;
}

#[tokio::test]
async fn a_watcher_with_streaming_lists_follows_changes_and_a_restart_over_tls() {
    follow(watcher::Config::default().streaming_lists(), &["--tls"]).await;
}

async fn follow(config: watcher::Config, flags: &[&str]) {
    let stage = Stage::new(&[CONFIGMAPS]).await;

    let mut direct = watcher(all_config_maps(&stage.account.kubeconfig()), config.clone()).boxed();
    let refusal = loop {
        if let Err(error) = within("a refusal", direct.next()).await.unwrap() {
            break error.to_string();
        }
    };
    assert!(refusal.contains(REFUSAL), "{refusal}");

    follows_changes_and_a_restart(&stage, flags, async |nsmux| {
        let (store, writer) = reflector::store();
        let views = Arc::new(Mutex::new(Vec::new()));
        let recorded = views.clone();
        let events = watcher(all_config_maps(&nsmux.kubeconfig()), config);
        tokio::spawn(events.default_backoff().reflect(writer).for_each(move |_| {
            recorded.lock().push(view(&store.state()));
            std::future::ready(())
        }));
        move || views.lock().clone()
    })
    .await;
}

fn all_config_maps(kubeconfig: &Path) -> Api<ConfigMap> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    Api::all(kubeconfig.try_into().unwrap())
}

fn view(objects: &[Arc<ConfigMap>]) -> View {
    let entry = |object: &Arc<ConfigMap>| {
        let key = format!("{}/{}", object.namespace().unwrap(), object.name_any());
        (key, object.data.as_ref().unwrap()["value"].clone())
    };
    objects.iter().map(entry).collect()
}

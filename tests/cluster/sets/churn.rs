//! Many set changes under concurrent writes, judged by a real informer's cache.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, Config, ResourceExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use kube_runtime::{WatchStreamExt, reflector, watcher};
use reqwest::Method;
use tokio_util::task::AbortOnDropHandle;

use super::*;

const CHANGES: usize = 100;

/// The resourceVersion of each object, by key.
type Versions = BTreeMap<String, u64>;

struct Informer {
    cache: reflector::Store<ConfigMap>,
    _task: AbortOnDropHandle<()>,
}

impl Informer {
    async fn start(nsmux: &Nsmux, config: watcher::Config) -> Self {
        let kubeconfig = Kubeconfig::read_from(nsmux.kubeconfig()).unwrap();
        let settings =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let api = Api::all(settings.unwrap().try_into().unwrap());
        let (cache, writer) = reflector::store();
        let events = watcher(api, config).default_backoff().reflect(writer);
        let task = tokio::spawn(events.for_each(async |_| ()));
        within("the informer to sync", cache.wait_until_ready())
            .await
            .unwrap();
        Self {
            cache,
            _task: AbortOnDropHandle::new(task),
        }
    }

    fn versions(&self) -> Versions {
        let version = |object: &ConfigMap| {
            let key = format!("{}/{}", object.namespace().unwrap(), object.name_any());
            (key, object.resource_version().unwrap().parse().unwrap())
        };
        self.cache
            .state()
            .iter()
            .map(|object| version(object))
            .collect()
    }

    /// Nobody deletes the seeded object, so it shows whether its namespace is in.
    fn holds(&self, namespace: &str) -> bool {
        self.cache
            .get(&reflector::ObjectRef::new("x").within(namespace))
            .is_some()
    }
}

/// Creates, changes and deletes ConfigMaps until told to stop. Returns how many writes took effect.
async fn write(client: &Client, namespaces: &[String], stop: &Cell<bool>) -> usize {
    let mut writes = 0;
    while !stop.get() {
        let namespace = fastrand::choice(namespaces).unwrap();
        let name = format!("o{}", fastrand::u8(..5));
        let object = json!({"metadata": {"name": name}, "data": {"value": unique("v")}});
        let path = CONFIGMAPS.object(namespace, &name);
        let reply = match fastrand::u8(..3) {
            0 => client.post(&CONFIGMAPS.within(namespace), &object).await,
            1 => client.send(Method::PATCH, &path, Some(&object)).await,
            _ => client.send(Method::DELETE, &path, None).await,
        };
        assert!(matches!(reply.status, 200 | 201 | 404 | 409), "{reply:?}");
        writes += usize::from(reply.status < 300);
        // Leaves the shared API server some time for the other tests.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    writes
}

#[tokio::test]
async fn after_100_set_changes_under_writes_an_informers_cache_equals_the_truth() {
    let (cluster, account, namespaces) = seeded(["a", "b", "c", "d", "e"]).await;
    account.grant_cluster(&[NAMESPACES], READ).await;
    let key = unique("member");
    // One writer goes through nsmux, to members and others alike.
    let flags = ["--namespace-selector", &key, "--on-leave=allow"];
    let nsmux = serve(&account, &flags).await;
    let informers = [
        Informer::start(&nsmux, watcher::Config::default()).await,
        Informer::start(&nsmux, watcher::Config::default().streaming_lists()).await,
    ];

    let stop = Cell::new(false);
    let clients = [
        cluster.admin().clone(),
        cluster.admin().clone(),
        nsmux.client(),
    ];
    let writers = join_all(
        clients
            .iter()
            .map(|client| write(client, &namespaces, &stop)),
    );
    let changes = async {
        let mut members = BTreeSet::new();
        for _ in 0..CHANGES {
            let absent = namespaces.iter().filter(|name| !members.contains(name));
            let namespace = match members.len() {
                // Keeps the last comparison from being one of empty sets.
                0 | 1 => fastrand::choice(absent.collect::<Vec<_>>()),
                _ => fastrand::choice(&namespaces),
            };
            let namespace = namespace.unwrap();
            let joins = !members.remove(namespace) && members.insert(namespace);
            label(&cluster, namespace, &key, joins).await;
            // Waiting for one informer makes each change count, and lets the other lag.
            until("the change to arrive", async || {
                informers[0].holds(namespace) == joins
            })
            .await;
        }
        stop.set(true);
        members
    };
    let (writes, members) = tokio::join!(writers, changes);
    assert!(writes.iter().all(|count| *count > 0), "{writes:?}");

    let mut truth = Versions::new();
    for namespace in members {
        let list = cluster.admin().list(&CONFIGMAPS.within(namespace)).await;
        truth.extend(
            items(&list)
                .iter()
                .map(|object| (crate::support::key(object), rv(object))),
        );
    }
    for informer in &informers {
        let settled = async {
            while informer.versions() != truth {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(PATIENCE, settled).await.ok();
        assert_eq!(informer.versions(), truth);
    }
    // A 410 makes an informer list again, which would hide a lost event.
    assert_eq!(nsmux.metric("nsmux_expired_total", &[]).await, 0.0);
}

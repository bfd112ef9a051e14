//! Concurrent creates, patches and deletes. Any of them may fail: the witness knows which did not.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use crate::support::{Client, Kind, Method, sample};

const WRITERS: u32 = 8;
/// For each writer and namespace, so that the number of objects has a bound.
const NAMES: usize = 3;

pub struct Writers {
    running: Arc<RwLock<()>>,
    _tasks: JoinSet<()>,
}

impl Writers {
    /// One writer goes through nsmux. Together they write once in each `pause`.
    pub fn start(
        kind: Kind,
        admin: &Client,
        nsmux: &Client,
        namespaces: &[String],
        pause: Duration,
    ) -> Self {
        let running = Arc::new(RwLock::new(()));
        let mut tasks = JoinSet::new();
        for id in 0..WRITERS {
            let client = if id == 0 { nsmux } else { admin }.clone();
            let (running, namespaces) = (running.clone(), namespaces.to_vec());
            tasks.spawn(async move {
                let mut ticks = interval(pause * WRITERS);
                ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                loop {
                    ticks.tick().await;
                    let _running = running.read().await;
                    let namespace = fastrand::choice(&namespaces).expect("a namespace");
                    let name = format!("w{id}-{}", fastrand::usize(..NAMES));
                    write(&client, kind, namespace, &name).await;
                }
            });
        }
        Self {
            running,
            _tasks: tasks,
        }
    }

    /// Waits for the writes under way, and starts no more until the result is dropped.
    pub async fn pause(&self) -> OwnedRwLockWriteGuard<()> {
        self.running.clone().write_owned().await
    }
}

async fn write(client: &Client, kind: Kind, namespace: &str, name: &str) {
    let path = kind.object(namespace, name);
    let colour = if fastrand::bool() { "red" } else { "blue" };
    let mut object = sample(kind, namespace, name);
    object["metadata"]["labels"] = json!({"colour": colour});
    object["metadata"]["annotations"] = json!({"n": fastrand::u64(..).to_string()});
    let request = if fastrand::u8(..10) == 0 {
        client.request(Method::DELETE, &path)
    } else {
        let patch = client.request(Method::PATCH, &path);
        let patch = patch.header("content-type", "application/merge-patch+json");
        patch.json(&object)
    };
    if status(request).await == Some(404) {
        let create = client.request(Method::POST, &kind.within(namespace));
        status(create.json(&object)).await;
    }
}

async fn status(request: reqwest::RequestBuilder) -> Option<u16> {
    let response = request.send().await.ok()?;
    let status = response.status().as_u16();
    // An unread body would cost the connection.
    response.bytes().await.ok().map(|_| status)
}

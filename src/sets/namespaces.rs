//! Follows the cluster's Namespace objects, for sets that a selector or a pattern gives.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::BytesMut;
use http_body_util::BodyExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::view::Directory;
use crate::{
    merge::Namespace,
    telemetry::metrics::METRICS,
    upstream::{Body, Upstream},
    wire::Status,
};

const LIST_ACCEPT: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const WATCH_ACCEPT: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_EVENT_BYTES: usize = 16 << 20;
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Follower {
    /// Always a whole list, and the events after it. It keeps its last value through an outage.
    pub directory: watch::Receiver<Directory>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl Follower {
    /// Fails unless both the list and the watch are allowed.
    pub async fn start(upstream: &Upstream) -> Result<Self, Status> {
        let (directory, events) = open(upstream).await?;
        let (sender, directory) = watch::channel(directory);
        let task = tokio::spawn(follow(upstream.clone(), events, sender));
        Ok(Self {
            directory,
            _task: Arc::new(AbortOnDropHandle::new(task)),
        })
    }
}

/// However a watch ends, a new list follows. That is one small read every few minutes, and it
/// needs no special case for a 410 or a restored etcd.
async fn follow(upstream: Upstream, mut events: Events, directory: watch::Sender<Directory>) {
    let mut pause = MIN_PAUSE;
    let mut failing = false;
    loop {
        let opened = Instant::now();
        let mut outcome = events.apply(&directory).await;
        if opened.elapsed() > MAX_PAUSE {
            pause = MIN_PAUSE;
        }
        events = loop {
            let mut wait = pause.mul_f64(0.5 + fastrand::f64() / 2.0);
            pause = MAX_PAUSE.min(pause * 2);
            if let Err(status) = &outcome {
                METRICS
                    .upstream_errors
                    .with_label_values(&["namespaces"])
                    .inc();
                wait = wait.max(status.retry_after.unwrap_or_default().min(LIST_TIMEOUT));
            }
            sleep(wait).await;
            match open(&upstream).await {
                Ok((listed, events)) => {
                    directory.send_replace(listed);
                    break events;
                }
                Err(status) => {
                    if !std::mem::replace(&mut failing, true) {
                        warn!(
                            "{}; the sets stay as they are until that works again",
                            status.message
                        );
                    }
                    outcome = Err(status);
                }
            }
        };
        if std::mem::take(&mut failing) {
            info!("following namespaces again");
        }
    }
}

async fn open(upstream: &Upstream) -> Result<(Directory, Events), Status> {
    let both = async {
        let body = get(upstream, "", LIST_ACCEPT)
            .await?
            .collect()
            .await
            .map_err(cut)?;
        let list: List = parse(&body.to_bytes())?;
        let lifetime = Duration::from_secs(fastrand::u64(300..600));
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("watch", "true")
            .append_pair("resourceVersion", &list.metadata.resource_version)
            .append_pair("timeoutSeconds", &lifetime.as_secs().to_string())
            .finish();
        let body = get(upstream, &format!("?{query}"), WATCH_ACCEPT).await?;
        let directory = list
            .items
            .into_iter()
            .flatten()
            .map(Item::into_entry)
            .collect();
        Ok((directory, Events { body, lifetime }))
    };
    let late = |_| Err(Status::timeout("the API server did not answer in time"));
    timeout(LIST_TIMEOUT, both)
        .await
        .unwrap_or_else(late)
        .map_err(explain)
}

fn explain(mut status: Status) -> Status {
    status.message = match status.code {
        403 => format!(
            "a namespace selector or pattern needs the right to list and watch namespaces, which only a ClusterRole can grant; get that, or name the namespaces with --namespaces or --namespaces-file ({})",
            status.message
        ),
        _ => format!(
            "cannot follow namespaces for a selector or pattern: {}",
            status.message
        ),
    };
    status
}

async fn get(upstream: &Upstream, query: &str, accept: &str) -> Result<Body, Status> {
    let path = format!("/api/v1/namespaces{query}");
    let reply = upstream
        .get(&path, accept)
        .await
        .map_err(|error| error.status())?;
    let (head, body) = reply.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let body = body
        .collect()
        .await
        .map(|body| body.to_bytes())
        .unwrap_or_default();
    Err(Status::from_reply(head.status, &head.headers, &body))
}

fn cut(error: impl std::fmt::Display) -> Status {
    Status::unavailable(format!("the reply was cut short: {error}"))
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Status> {
    serde_json::from_slice(json).map_err(|_| Status::bad_gateway("the reply is malformed"))
}

/// An open watch.
struct Events {
    body: Body,
    lifetime: Duration,
}

impl Events {
    /// Applies events until the watch ends, or outlives the time that it was asked to take.
    async fn apply(mut self, directory: &watch::Sender<Directory>) -> Result<(), Status> {
        let deadline = self.lifetime + LIST_TIMEOUT;
        let read = async {
            let mut buffer = BytesMut::new();
            while let Some(frame) = self.body.frame().await {
                buffer.extend(frame.map_err(cut)?.into_data());
                while let Some(end) = memchr::memchr(b'\n', &buffer) {
                    parse::<Event>(&buffer.split_to(end + 1))?.apply(directory)?;
                }
                if buffer.len() > MAX_EVENT_BYTES {
                    return Err(Status::bad_gateway("an event is too large"));
                }
            }
            Ok(())
        };
        timeout(deadline, read).await.unwrap_or(Ok(()))
    }
}

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Box<RawValue>,
}

impl Event {
    fn apply(&self, directory: &watch::Sender<Directory>) -> Result<(), Status> {
        let object = self.object.get().as_bytes();
        let entry = || parse(object).map(Item::into_entry);
        match self.r#type.as_str() {
            "ADDED" | "MODIFIED" => {
                let (name, labels) = entry()?;
                directory
                    .send_if_modified(|known| known.insert(name, labels.clone()) != Some(labels));
            }
            // Until then a terminating namespace stays, so that controllers can run their finalizers.
            "DELETED" => {
                let (name, _) = entry()?;
                directory.send_if_modified(|known| known.remove(&name).is_some());
            }
            "BOOKMARK" => {}
            _ => return Err(Status::from_reply(500_u16, &http::HeaderMap::new(), object)),
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct List {
    metadata: ListMeta,
    /// May be null, but a reply without it is no list.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
}

#[derive(Deserialize)]
struct Item {
    metadata: ItemMeta,
}

#[derive(Deserialize)]
struct ItemMeta {
    name: String,
    labels: Option<BTreeMap<String, String>>,
}

impl Item {
    fn into_entry(self) -> (Namespace, BTreeMap<String, String>) {
        (
            Namespace::new(&self.metadata.name),
            self.metadata.labels.unwrap_or_default(),
        )
    }
}

//! Follows the cluster's Namespace objects, for sets that a selector or a pattern gives.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use super::view::Directory;
use crate::{
    backoff::Backoff,
    cache::{Backing, Cache, Scope, ServedResources, Settings, Target},
    object::{Event, EventType, Namespace},
    telemetry::metrics::METRICS,
    upstream::{Discovery, Upstream},
    wire::{Codec, Decoded, Encoding, ListOptions, Resource, Status, written},
};

const LIST_TIMEOUT: Duration = Duration::from_secs(60);

type Events = BoxStream<'static, Decoded>;

#[derive(Clone)]
pub struct Follower {
    /// Always a whole list, and the events after it. It keeps its last value through an outage.
    pub directory: watch::Receiver<Directory>,
    /// A cache of its own, so that clients cannot use up its limits.
    _cache: Arc<Cache>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl Follower {
    /// Fails unless both the list and the watch are allowed.
    pub async fn start(upstream: &Upstream) -> Result<Self, Status> {
        let settings = Settings::defaults().map_err(|error| Status::internal(error.to_string()))?;
        let cache = Cache::start(
            settings,
            ServedResources::new(None, |_| {}),
            CancellationToken::new(),
        );
        let scope = || {
            Some(Scope {
                strip_managed_fields: true,
                ..Scope::whole_cluster()
            })
        };
        let target = cache.target("", &Arc::new(Resource::namespaces()), || Backing {
            upstream: cache.api_server(upstream.clone(), Discovery::new(upstream.clone())),
            scope: Box::new(scope),
            is_stand_in: false,
        });
        let (directory, events) = open(&target).await?;
        let (sender, directory) = watch::channel(directory);
        let task = AbortOnDropHandle::new(tokio::spawn(follow(target, events, sender)));
        Ok(Self {
            directory,
            _cache: cache,
            _task: Arc::new(task),
        })
    }
}

/// The cache hides reconnects. A watch ends only with a 410, and then a new list follows.
async fn follow(target: Target, mut events: Events, directory: watch::Sender<Directory>) {
    loop {
        while let Some(decoded) = events.next().await {
            if let Decoded::Event(event) = decoded {
                directory.send_if_modified(|known| apply(known, &event));
            }
        }
        let (mut backoff, mut failure) = (Backoff::default(), None::<Status>);
        let listed;
        (listed, events) = loop {
            sleep(backoff.next(failure.as_ref().and_then(|status| status.retry_after))).await;
            let status = match open(&target).await {
                Ok(opened) => break opened,
                Err(status) => status,
            };
            METRICS
                .upstream_errors
                .with_label_values(&["namespaces"])
                .inc();
            if failure.is_none() {
                warn!(
                    "{}; the sets stay as they are until that works again",
                    status.message
                );
            }
            failure = Some(status);
        };
        directory.send_replace(listed);
        if failure.is_some() {
            info!("following namespaces again");
        }
    }
}

async fn open(target: &Target) -> Result<(Directory, Events), Status> {
    let streaming_list = async {
        let options = ListOptions {
            watch: true,
            allow_bookmarks: true,
            send_initial_events: Some(true),
            ..ListOptions::default()
        };
        let (offer, reply) = target
            .watch(
                &[Encoding::METADATA.into(), Encoding::JSON.into()],
                &options,
            )
            .await?;
        let codec = Codec::new(&Resource::namespaces(), offer.encoding, false, usize::MAX);
        let frames = reply.batches.flat_map(futures::stream::iter);
        let mut events = frames
            .filter_map(move |frame| std::future::ready(codec.decode_event(&frame).ok()))
            .boxed();
        let mut directory = Directory::new();
        loop {
            match events.next().await {
                Some(Decoded::Event(event)) => apply(&mut directory, &event),
                Some(Decoded::Bookmark(_)) => return Ok((directory, events)),
                Some(Decoded::Error(_)) | None => {
                    return Err(Status::unavailable("the list was cut short"));
                }
            };
        }
    };
    let late = |_| Err(Status::timeout("the API server did not answer in time"));
    timeout(LIST_TIMEOUT, streaming_list)
        .await
        .unwrap_or_else(late)
        .map_err(explain)
}

/// Tells whether that changed anything.
fn apply(directory: &mut Directory, event: &Event) -> bool {
    let name = Namespace::new(event.object.key.name());
    // Until then a terminating namespace stays, so that controllers can run their finalizers.
    if event.kind == EventType::Deleted {
        return directory.remove(&name).is_some();
    }
    let Some(object) = written("application/json", &Codec::json_item(&event.object)) else {
        return false;
    };
    directory.insert(name, object.labels.clone()) != Some(object.labels)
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

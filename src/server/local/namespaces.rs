//! `--virtual-namespaces`: a set, shown as Namespace objects.
//!
//! They come from one list where the account may list namespaces, else one by one, and are made
//! up where it may not read them either. While a client watches, what upstream lets nsmux watch
//! is watched, and the rest is read again from time to time.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::{Duration, SystemTime},
};

use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    Context, configured_selection,
    store::{Item, Selection, Store},
};
use crate::{
    merge::{EventType, Namespace, Object, Rv},
    sets::Members,
    upstream::{self, Body, BoxError},
    wire::{Codec, Decoded, Encoding, Resource, Status},
};

const READS_AT_ONCE: usize = 16;
const POLL_PERIOD: Duration = Duration::from_secs(10);
/// A large set is polled less often, to stay below twenty namespaces a second.
const POLL_PACE: Duration = Duration::from_millis(50);

pub struct VirtualNamespaces {
    context: Arc<Context>,
    set: String,
    resource: Arc<Resource>,
    codec: Codec,
    store: watch::Sender<Store>,
    /// Held while upstream is read, so that no answer is applied over a later event.
    reading: tokio::sync::Mutex<Reading>,
    follower: Mutex<Weak<Follower>>,
}

#[derive(Default)]
struct Reading {
    /// When the last read of every member began.
    began: Option<Instant>,
    /// The revision of the last read, if it was a list.
    listed_at: Option<Rv>,
}

/// Keeps the store current until it is dropped.
pub struct Follower {
    _task: JoinSet<()>,
}

/// What the configuration lets through.
struct Rule {
    members: Members,
    selection: Selection,
}

impl Rule {
    fn admits(&self, item: &Item) -> bool {
        self.members.contains(&item.name) && self.selection.admits(item)
    }
}

impl VirtualNamespaces {
    pub fn new(context: Arc<Context>, set: &str, resource: &Arc<Resource>) -> Self {
        Self {
            set: set.into(),
            resource: resource.clone(),
            codec: Codec::new(
                resource,
                Encoding::JSON,
                false,
                context.limits.max_object_bytes,
            ),
            store: watch::Sender::new(Store::new(SystemTime::now())),
            reading: Default::default(),
            follower: Default::default(),
            context,
        }
    }

    pub fn store(&self) -> watch::Receiver<Store> {
        self.store.subscribe()
    }

    pub fn is_followed(&self) -> bool {
        self.follower.lock().strong_count() > 0
    }

    /// Returns once the store is at least as new as this call.
    pub async fn refresh(&self) -> Result<(), Status> {
        let asked = Instant::now();
        let mut reading = self.reading.lock().await;
        if reading.began.is_none_or(|began| began <= asked) {
            let began = Instant::now();
            reading.listed_at = self.read(&BTreeSet::new()).await?;
            reading.began = Some(began);
        }
        Ok(())
    }

    /// Call it after a refresh.
    pub fn follow(self: &Arc<Self>) -> Arc<Follower> {
        let mut shared = self.follower.lock();
        shared.upgrade().unwrap_or_else(|| {
            let mut task = JoinSet::new();
            task.spawn(self.clone().keep_current());
            let follower = Arc::new(Follower { _task: task });
            *shared = Arc::downgrade(&follower);
            follower
        })
    }

    async fn keep_current(self: Arc<Self>) {
        let mut views = self.context.sets.subscribe();
        // The view may have changed since the refresh.
        views.mark_changed();
        // What has an upstream watch. `Namespace::all()` stands for the watch of every namespace.
        let (mut watched, mut watches) = (BTreeSet::new(), JoinSet::new());
        let mut next_poll = Instant::now();
        loop {
            let is_due = tokio::select! {
                Ok(()) = views.changed() => true,
                () = sleep_until(next_poll) => !watched.contains(&Namespace::all()),
                Some(Ok(name)) = watches.join_next() => {
                    watched.remove(&name);
                    continue;
                }
            };
            let mut reading = self.reading.lock().await;
            let outcome = if is_due {
                self.read(&watched).await
            } else {
                Ok(reading.listed_at)
            };
            let size = u32::try_from(self.store.borrow().items().count()).unwrap_or(u32::MAX);
            next_poll = Instant::now() + POLL_PERIOD.max(POLL_PACE * size);
            match outcome {
                Ok(listed_at) => reading.listed_at = listed_at,
                Err(status) => {
                    tracing::warn!(set = self.set, "{status}; trying again shortly");
                    // Without its watches, the next poll reads everything.
                    (watched, watches) = Default::default();
                    continue;
                }
            }
            for name in self.watchable(reading.listed_at) {
                if watched.insert(name.clone()) {
                    watches.spawn(self.clone().watch(name, reading.listed_at));
                }
            }
        }
    }

    fn watchable(&self, listed_at: Option<Rv>) -> Vec<Namespace> {
        if listed_at.is_some() {
            return vec![Namespace::all()];
        }
        let store = self.store.borrow();
        let real = store.items().filter(|item| item.real_rv.is_some());
        real.map(|item| Namespace::new(&item.name)).collect()
    }

    fn rule(&self) -> Result<Rule, Status> {
        let view = self.context.sets.current();
        let gone = || Status::not_found(format!("nsmux no longer has a set named {:?}", self.set));
        Ok(Rule {
            members: view.members(&self.set).ok_or_else(gone)?,
            selection: configured_selection(&view, &self.resource),
        })
    }

    /// Brings the store up to date, but for what is `watched`. Gives the list's revision, if any.
    async fn read(&self, watched: &BTreeSet<Namespace>) -> Result<Option<Rv>, Status> {
        let rule = self.rule()?;
        let (items, listed_at) = match (self.list().await, &rule.members) {
            (Ok(list), _) => list,
            (Err(status), Members::Named(names)) if status.code == StatusCode::FORBIDDEN => {
                return self.read_each(names, watched, &rule).await.map(|()| None);
            }
            (Err(status), _) => return Err(status),
        };
        let items = items.into_iter().filter(|item| rule.admits(item));
        self.store.send_modify(|store| store.replace(items));
        Ok(listed_at)
    }

    async fn read_each(
        &self,
        names: &BTreeSet<Namespace>,
        watched: &BTreeSet<Namespace>,
        rule: &Rule,
    ) -> Result<(), Status> {
        let is_current = |name: &Namespace| {
            watched.contains(name) && self.store.borrow().get(name.as_str()).is_some()
        };
        let unknown: Vec<_> = names.iter().filter(|it| !is_current(it)).cloned().collect();
        let found: Vec<_> = stream::iter(unknown)
            .map(|name| async move { self.get(&name).await.map(|item| (name, item)) })
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await?;
        self.store.send_modify(|store| {
            store.retain(|item| rule.admits(item));
            for (name, item) in found {
                match item.filter(|item| rule.admits(item)) {
                    Some(item) => store.put(item),
                    None => store.remove(name.as_str()),
                }
            }
        });
        Ok(())
    }

    async fn list(&self) -> Result<(Vec<Item>, Option<Rv>), Status> {
        let body = self.context.get("/api/v1/namespaces").await?;
        let body = upstream::read(body, self.context.limits.max_cache_bytes).await;
        let list = self.codec.decode_list(&body.map_err(unreadable)?);
        let list = list.map_err(unreadable)?;
        let items = list.objects.iter().map(|object| self.real(object));
        Ok((items.collect::<Result<_, _>>()?, list.rv))
    }

    /// `None` only if upstream says that there is no such namespace.
    async fn get(&self, name: &Namespace) -> Result<Option<Item>, Status> {
        let body = match self
            .context
            .get(&format!("/api/v1/namespaces/{name}"))
            .await
        {
            Ok(body) => body,
            Err(status) if status.code == StatusCode::FORBIDDEN => return Ok(Some(minimal(name))),
            Err(status) if status.code == StatusCode::NOT_FOUND => return Ok(None),
            Err(mut status) => {
                status.message = format!("nsmux cannot get namespace {name}: {status}");
                return Err(status);
            }
        };
        let body = upstream::read(body, self.context.limits.max_object_bytes).await;
        let object = self.codec.decode_json_item(&body.map_err(unreadable)?);
        self.real(&object.map_err(unreadable)?).map(Some)
    }

    fn real(&self, object: &Object) -> Result<Item, Status> {
        let content = serde_json::from_slice(&Codec::json_item(object)).map_err(unreadable)?;
        Ok(Item::real(content, object.rv))
    }

    /// Gives `name` back when the watch has ended, for whatever reason: polling takes over.
    async fn watch(self: Arc<Self>, name: Namespace, listed_at: Option<Rv>) -> Namespace {
        let seconds = self.context.limits.watch_renewal.as_secs().max(1);
        // A Role can grant only the old spelling, which has the namespace in its path.
        let path = match listed_at {
            Some(rv) => format!("/api/v1/namespaces?watch=1&resourceVersion={rv}&"),
            None => format!("/api/v1/watch/namespaces/{name}?"),
        };
        let path = format!("{path}timeoutSeconds={seconds}");
        let events = async { self.take_events(self.context.get(&path).await?).await };
        if let Err(error) = events.await {
            tracing::debug!(%name, %error, "a watch of namespaces ended");
        }
        name
    }

    async fn take_events(&self, mut body: Body) -> Result<(), BoxError> {
        let mut frames = self.codec.frames();
        while let Some(chunk) = body.frame().await {
            frames.push(chunk?.into_data().unwrap_or_default());
            while let Some(frame) = frames.next()? {
                match self.codec.decode_event(&frame)? {
                    Decoded::Event(event) => self.apply(event.kind, &event.object).await?,
                    Decoded::Bookmark(_) => {}
                    Decoded::Error(status) => return Err(status.into()),
                }
            }
        }
        Ok(())
    }

    async fn apply(&self, kind: EventType, object: &Object) -> Result<(), Status> {
        let reading = self.reading.lock().await;
        let (rule, item) = (self.rule()?, self.real(object)?);
        self.store.send_modify(|store| {
            let known = store.get(&item.name).and_then(|known| known.real_rv);
            if known > item.real_rv || reading.listed_at >= item.real_rv {
                // A read has overtaken this event.
            } else if kind != EventType::Deleted && rule.admits(&item) {
                store.put(item);
            } else {
                store.remove(&item.name);
            }
        });
        Ok(())
    }
}

/// All that is true of every namespace in use.
fn minimal(name: &Namespace) -> Item {
    let name = Value::from(name.as_str());
    Item::made_up(json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}},
        "spec": {},
        "status": {"phase": "Active"},
    }))
}

fn unreadable(error: impl std::fmt::Display) -> Status {
    Status::bad_gateway(format!(
        "nsmux cannot read the API server's reply about namespaces: {error}"
    ))
}

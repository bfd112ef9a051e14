//! `--virtual-namespaces`: a set, shown as Namespace objects.
//!
//! They come from one list where the account may list namespaces, else one by one, and are made
//! up where it may not read them either. While the cache watches, what upstream lets nsmux watch
//! is watched, and the rest is read again from time to time.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    item::{Item, Selector},
    objects::Objects,
};
use crate::{
    cache::{
        ApiServer, At, Backing, Events, ListerWatcher, Pieces, QuerySpec, ReadError, Reading,
        Scope, in_one_piece, join_pieces,
    },
    object::{Event, EventType, Namespace, Object, Rv, Source},
    sets::{Members, Sets},
    shared_read::SharedRead,
    wire::{Codec, DecodeError, Decoded, Resource, Status},
};

const READS_AT_ONCE: usize = 16;
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const GET_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_PERIOD: Duration = Duration::from_secs(10);
/// A large set is polled less often, to stay below twenty namespaces a second.
const POLL_PACE: Duration = Duration::from_millis(50);

pub struct VirtualNamespaces {
    api_server: Arc<ApiServer>,
    sets: Sets,
    set: String,
    /// Of the real objects.
    spec: QuerySpec,
    objects: Objects,
    /// Each gives the revision of its list, if it was one.
    refreshes: SharedRead<Result<Option<Rv>, ReadError>>,
    overlap: Mutex<Overlap>,
}

/// Events do not wait for reads, so either may be the newer.
#[derive(Default)]
struct Overlap {
    /// The revision of the last read, if it was a list.
    listed_at: Option<Rv>,
    /// The last event of each namespace since that read, or the one under way, began.
    events: BTreeMap<String, Rv>,
}

impl VirtualNamespaces {
    pub fn backing(
        api_server: Arc<ApiServer>,
        sets: Sets,
        set: &str,
        resource: &Arc<Resource>,
    ) -> Backing {
        let namespaces = Arc::new(Self {
            api_server,
            sets,
            set: set.into(),
            spec: QuerySpec::everything(resource.clone()),
            objects: Objects::new(["metadata.name", "status.phase"]),
            refreshes: SharedRead::default(),
            overlap: Mutex::default(),
        });
        Backing {
            upstream: Arc::new(namespaces.clone()),
            scope: Box::new(move || namespaces.members().ok().map(|_| Scope::whole_cluster())),
            is_stand_in: true,
        }
    }

    fn members(&self) -> Result<Members, Status> {
        let view = self.sets.current();
        let members = view
            .members(&self.set)
            .filter(|_| view.virtual_namespaces());
        members.ok_or_else(|| Status::expired("nsmux no longer shows this set as namespaces"))
    }

    /// Tells which objects the configuration lets through.
    fn admission(&self) -> Result<impl Fn(&Item) -> bool + use<>, Status> {
        let (members, selector) = (
            self.members()?,
            Selector::configured(&self.sets.current(), &self.spec.resource),
        );
        Ok(move |item: &Item| members.contains(&item.name) && selector.admits(item))
    }

    /// Returns once the objects are at least as new as this call.
    async fn refresh(&self) -> Result<Option<Rv>, ReadError> {
        let read = async {
            self.overlap.lock().events.clear();
            let earlier_members = self.members()?;
            let (mut items, listed_at) = self.read().await?;
            let (admits, overlap) = (self.admission()?, &mut *self.overlap.lock());
            overlap.listed_at = listed_at;
            self.objects.edit(|state| {
                for (name, rv) in &overlap.events {
                    let read_at = listed_at.or_else(|| items.get(name)?.real_rv);
                    if read_at.is_some_and(|read_at| read_at < *rv) {
                        items.remove(name);
                        items.extend(state.get(name).map(|item| (name.clone(), item.clone())));
                    }
                }
                // One that joined meanwhile may have been read before it got its label. The change
                // of the set brings another read.
                items.retain(|name, _| earlier_members.contains(name) || state.get(name).is_some());
                state.replace(items.into_values().filter(admits).collect());
            });
            Ok(listed_at)
        };
        self.refreshes.run(read).await
    }

    async fn read(&self) -> Result<(BTreeMap<String, Item>, Option<Rv>), ReadError> {
        let all = Source::all();
        let list = in_time(
            LIST_TIMEOUT,
            join_pieces(self.api_server.list(&self.spec, &all, At::Latest, None)),
        );
        let (items, listed_at): (Vec<_>, _) = match (list.await, self.members()?) {
            (Ok(list), _) => (
                list.objects.iter().map(real).collect::<Result<_, _>>()?,
                list.rv,
            ),
            (Err(ReadError::Rejected(Status { code: 403, .. })), Members::Named(names)) => {
                let reads =
                    stream::iter(Vec::from_iter(names.iter().cloned())).map(|name| self.get(name));
                let found: Vec<_> = reads.buffered(READS_AT_ONCE).try_collect().await?;
                (found.into_iter().flatten().collect(), None)
            }
            (Err(error), _) => return Err(error),
        };
        Ok((
            items
                .into_iter()
                .map(|item| (item.name.clone(), item))
                .collect(),
            listed_at,
        ))
    }

    /// `None` only if upstream says that there is no such namespace.
    async fn get(&self, name: Namespace) -> Result<Option<Item>, ReadError> {
        let path = format!("/api/v1/namespaces/{name}");
        match in_time(GET_TIMEOUT, self.api_server.get_path(&self.spec, &path)).await {
            Ok(body) => real(
                &self
                    .spec
                    .codec
                    .decode_json_item(&body)
                    .map_err(ReadError::Unreadable)?,
            )
            .map(Some),
            Err(ReadError::Rejected(Status { code: 403, .. })) => Ok(Some(minimal(&name))),
            Err(ReadError::Rejected(Status { code: 404, .. })) => Ok(None),
            Err(ReadError::Rejected(mut status) | ReadError::Lost(mut status)) => {
                status.message = format!("namespace {name}: {status}");
                Err(status.into())
            }
            Err(error) => Err(error),
        }
    }

    /// Returns at the first failure, and leaves the retries to the cache.
    async fn keep_current(self: Arc<Self>, lifetime: Duration) -> ReadError {
        let mut views = self.sets.subscribe();
        let (mut watched, mut watches) = (BTreeSet::new(), JoinSet::new());
        loop {
            let listed_at = match self.refresh().await {
                Ok(listed_at) => listed_at,
                Err(error) => return error,
            };
            let (real, size) = self.objects.edit(|state| {
                let real = state.items().filter(|item| item.real_rv.is_some());
                (
                    Vec::from_iter(real.map(|item| Source::Name(item.name.as_str().into()))),
                    state.items().count(),
                )
            });
            for source in listed_at.map_or(real, |_| vec![Source::all()]) {
                if watched.insert(source.clone()) {
                    watches.spawn(self.clone().take_events(
                        source,
                        listed_at,
                        lifetime + POLL_PERIOD,
                    ));
                }
            }
            let mut poll = pin!(sleep(
                POLL_PERIOD.max(POLL_PACE * u32::try_from(size).unwrap_or(u32::MAX))
            ));
            loop {
                tokio::select! {
                    Ok(()) = views.changed() => break,
                    () = &mut poll, if !watched.contains(&Source::all()) => break,
                    Some(Ok(source)) = watches.join_next() => watched.remove(&source),
                    else => return Status::unavailable("nsmux is shutting down").into(),
                };
            }
        }
    }

    /// Gives `source` back when its watch has ended, for whatever reason: polling takes over.
    async fn take_events(
        self: Arc<Self>,
        source: Source,
        listed_at: Option<Rv>,
        lifetime: Duration,
    ) -> Source {
        // A Role can grant only the old spelling, which has the namespace in its path.
        let by_name = format!(
            "/api/v1/watch/namespaces/{source}?timeoutSeconds={}",
            lifetime.as_secs()
        );
        let events = match listed_at {
            Some(rv) => {
                self.api_server
                    .watch(&self.spec, &source, rv, lifetime)
                    .await
            }
            None => self.api_server.watch_path(&self.spec, &by_name).await,
        };
        let mut events = stream::iter(events).flatten();
        while let Some(Ok(decoded)) = events.next().await {
            if let Decoded::Event(event) = decoded
                && self.apply(&event).is_err()
            {
                break;
            }
        }
        source
    }

    fn apply(&self, event: &Event) -> Result<(), ReadError> {
        let (admits, item, overlap) = (
            self.admission()?,
            real(&event.object)?,
            &mut *self.overlap.lock(),
        );
        overlap.events.insert(item.name.clone(), event.object.rv);
        self.objects.edit(|state| {
            let known = state.get(&item.name).and_then(|known| known.real_rv);
            if known > item.real_rv || overlap.listed_at >= item.real_rv {
                // A read has overtaken this event.
            } else if event.kind != EventType::Deleted && admits(&item) {
                state.put(item);
            } else {
                state.remove(&item.name);
            }
        });
        Ok(())
    }
}

impl ListerWatcher for Arc<VirtualNamespaces> {
    fn list<'a>(
        &'a self,
        spec: &'a QuerySpec,
        _: &'a Source,
        at: At<'a>,
        _limit: Option<usize>,
    ) -> Pieces<'a> {
        in_one_piece(async move {
            if at == At::Latest {
                self.refresh().await?;
            }
            self.objects.list(spec, at)
        })
    }

    fn watch<'a>(
        &'a self,
        spec: &'a QuerySpec,
        _: &'a Source,
        from: Rv,
        timeout: Duration,
    ) -> Reading<'a, Events> {
        let upkeep = self.clone().keep_current(timeout);
        Box::pin(std::future::ready(
            self.objects.watch(spec, from, timeout, upkeep),
        ))
    }

    fn advance_to(&self, rv: Rv) {
        self.objects.advance_to(rv);
    }
}

pub(super) async fn in_time<T>(
    limit: Duration,
    read: impl Future<Output = Result<T, ReadError>>,
) -> Result<T, ReadError> {
    let late = |_| ReadError::Lost(Status::unavailable("the API server did not answer in time"));
    timeout(limit, read).await.map_err(late)?
}

pub(super) fn real(object: &Object) -> Result<Item, ReadError> {
    let malformed = |_| ReadError::Unreadable(DecodeError::Malformed("a namespace is not JSON"));
    let content = serde_json::from_slice(&Codec::json_item(object)).map_err(malformed)?;
    Ok(Item::real(content, object.rv))
}

/// All that is true of every namespace in use.
pub(super) fn minimal(name: &Namespace) -> Item {
    let name = Value::from(name.as_str());
    Item::made_up(json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}},
        "spec": {},
        "status": {"phase": "Active"},
    }))
}

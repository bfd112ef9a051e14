//! Finds the state behind a request, and tells it of writes, set changes and the passing of time.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    memory::budget::Charge,
    read::probes,
    report::Report,
    serve::target::Target,
    source::api_server::ApiServer,
    state::{
        context::{Context, now},
        resource::{Backing, ResourceCache},
        served::ServedResources,
        settings::Settings,
    },
};
use crate::{
    merge::{Outcome, Write, WriteId},
    object::{Key, Source},
    upstream::{Discovery, Upstream},
    wire::{Resource, Status},
};

const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// Every so many sweeps, the record for a later process is brought down.
const SWEEPS_PER_RECORD: usize = 60;

/// A resource in all its sets: whatever one write can show up in.
#[derive(Default)]
struct Family {
    /// None is ever dropped: each knows which old resourceVersions must not be believed.
    caches: Vec<Arc<ResourceCache>>,
    /// For a cache that is made while they are under way.
    pending: BTreeMap<WriteId, Write>,
}

type GroupResource = (String, String);

pub struct Cache {
    context: Arc<Context>,
    families: Mutex<BTreeMap<GroupResource, Family>>,
}

impl Cache {
    /// `shutdown` ends watches cleanly.
    pub fn start(
        settings: Settings,
        served: ServedResources,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let cache = Arc::new(Self {
            context: Arc::new(Context::new(settings, served, shutdown)),
            families: Mutex::default(),
        });
        tokio::spawn(Self::keep_house(Arc::downgrade(&cache)));
        cache
    }

    /// The API server as an upstream, within this cache's limits.
    pub fn api_server(&self, upstream: Upstream, discovery: Discovery) -> Arc<ApiServer> {
        let watches = self.context.upstream_watches.clone();
        Arc::new(ApiServer::new(upstream, discovery, watches))
    }

    /// For a watch that is answered without the cache: its share of the limit, and its cue to end.
    pub fn admit_watcher(&self) -> Result<(Charge, CancellationToken), Status> {
        Ok((
            self.context.watchers.charge(1)?,
            self.context.shutdown.clone(),
        ))
    }

    pub fn served(&self) -> &ServedResources {
        &self.context.served
    }

    /// `backing` is called for the first request only.
    pub fn target(
        &self,
        set: &str,
        resource: &Arc<Resource>,
        backing: impl FnOnce() -> Backing,
    ) -> Target {
        let mut families = self.families.lock();
        let family = families
            .entry((resource.group.clone(), resource.plural.clone()))
            .or_default();
        family
            .caches
            .iter()
            .for_each(|cache| cache.follow_resource(resource));
        let known = family.caches.iter().find(|cache| cache.set == set).cloned();
        let cache = known.unwrap_or_else(|| {
            let cache = Arc::new(ResourceCache::new(
                self.context.clone(),
                set,
                resource,
                backing(),
            ));
            self.context.evictor.register(&cache);
            cache.note_served(false);
            for write in family.pending.values() {
                cache.begin_write(write);
            }
            family.caches.push(cache.clone());
            cache
        });
        Target {
            cache,
            resource: resource.clone(),
        }
    }

    /// Call this before the write is sent.
    pub fn begin_write(
        self: &Arc<Self>,
        resource: GroupResource,
        source: Source,
        key: Option<Key>,
        ordered: bool,
    ) -> WriteGuard {
        let id = WriteId(self.context.next_serial());
        let write = Write {
            id,
            source,
            key,
            began: now(),
            ordered,
        };
        let mut families = self.families.lock();
        let family = families.entry(resource.clone()).or_default();
        family
            .caches
            .iter()
            .for_each(|cache| cache.begin_write(&write));
        family.pending.insert(id, write);
        WriteGuard {
            cache: self.clone(),
            resource,
            id,
            outcome: Outcome::Unknown,
        }
    }

    /// The resources that have queries, as those know them.
    pub fn resources_in_use(&self) -> HashSet<Arc<Resource>> {
        self.resources()
            .iter()
            .flat_map(|cache| cache.versions_in_use())
            .collect()
    }

    /// Call this with what discovery now says of a resource.
    pub fn follow_resource(&self, resource: &Resource) {
        let families = self.families.lock();
        let family = families.get(&(resource.group.clone(), resource.plural.clone()));
        let caches = family.into_iter().flat_map(|family| &family.caches);
        caches.for_each(|cache| cache.follow_resource(resource));
    }

    /// Call this when the settings have changed.
    pub fn follow_scopes(&self) {
        for cache in self.resources() {
            cache.follow_scope();
            probes::probe_in_background(&cache);
        }
    }

    pub fn report(&self) -> Report {
        Report::gather(&self.context, &self.resources())
    }

    fn resources(&self) -> Vec<Arc<ResourceCache>> {
        self.families
            .lock()
            .values()
            .flat_map(|family| family.caches.clone())
            .collect()
    }

    async fn keep_house(cache: Weak<Self>) {
        for round in (1..=SWEEPS_PER_RECORD).cycle() {
            sleep(SWEEP_PERIOD).await;
            let Some(cache) = cache.upgrade() else {
                return;
            };
            cache.context.evictor.shrink_to_limit();
            cache.follow_scopes();
            for resource in cache.resources() {
                resource.sweep();
                if round == SWEEPS_PER_RECORD {
                    resource.note_served(true);
                }
            }
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.resources().iter().for_each(|cache| cache.shut_down());
    }
}

/// A write under way. Dropping it without an outcome means that the outcome is unknown.
pub struct WriteGuard {
    cache: Arc<Cache>,
    resource: GroupResource,
    id: WriteId,
    outcome: Outcome,
}

impl WriteGuard {
    pub fn finish(mut self, outcome: Outcome) {
        self.outcome = outcome;
    }
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        let mut families = self.cache.families.lock();
        let Some(family) = families.get_mut(&self.resource) else {
            return;
        };
        family.pending.remove(&self.id);
        for cache in &family.caches {
            cache.end_write(self.id, &self.outcome);
        }
        // A write can name any path, so its entry must not stay.
        if family.caches.is_empty() && family.pending.is_empty() {
            families.remove(&self.resource);
        }
    }
}

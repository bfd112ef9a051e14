//! Answers a list or watch from the cache.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream::iter};
use http::{HeaderMap, HeaderValue, Response, Uri, header, request::Parts};

use super::stream;
use crate::{
    cache::{ApiServer, Backing, Cache, Scope, Target},
    sets::{Sets, View},
    telemetry::metrics::METRICS,
    upstream::Body,
    wire::{Codec, Format, ListOptions, Offer, Path, Resource, Status, negotiate},
};

/// Discovery answers most of these checks from memory.
const RESOURCE_CHECK_PERIOD: Duration = Duration::from_secs(5);
const REVISION_READS_AT_ONCE: usize = 8;
/// Where a set's name would stand, for objects that are the same in every set.
const BY_NAME: &str = "(by name)";

/// The cache, tied to the API server and to the sets.
pub struct Merged {
    pub cache: Arc<Cache>,
    pub api_server: Arc<ApiServer>,
    pub sets: Sets,
}

impl Merged {
    pub fn start(cache: Arc<Cache>, api_server: Arc<ApiServer>, sets: Sets) -> Arc<Self> {
        let (mut views, weak) = (sets.subscribe(), Arc::downgrade(&cache));
        tokio::spawn(async move {
            while views.changed().await.is_ok()
                && let Some(cache) = weak.upgrade()
            {
                cache.follow_scopes();
            }
        });
        let merged = Arc::new(Self {
            cache,
            api_server,
            sets,
        });
        tokio::spawn(merged.clone().read_earlier_revisions());
        tokio::spawn(Self::follow_resources(Arc::downgrade(&merged)));
        merged
    }

    /// A CRD can come back with another scope or Kind. A merged list finds that out by itself, from a
    /// 404. A watch would carry the old Kind, and a read at cluster scope would only get a 403.
    pub async fn confirm(&self, resource: Arc<Resource>, path: &Path, uri: &Uri) -> Arc<Resource> {
        match resource.namespaced && !path.is_watch(uri.query().unwrap_or_default()) {
            true => resource,
            false => self.api_server.discovery.confirm(resource).await,
        }
    }

    /// Does the same for open watches. A stand-in's has nothing upstream that would end.
    async fn follow_resources(merged: Weak<Self>) {
        loop {
            tokio::time::sleep(RESOURCE_CHECK_PERIOD).await;
            let Some(merged) = merged.upgrade() else {
                return;
            };
            let in_use = merged.cache.resources_in_use().into_iter();
            for it in in_use.filter(|it| it.may_be_custom()) {
                let found =
                    merged
                        .api_server
                        .discovery
                        .resource(&it.group, &it.version, &it.plural);
                if let Ok(Some(resource)) = found.await {
                    merged.cache.follow_resource(&resource);
                }
            }
        }
    }

    /// Of a namespaced resource.
    pub fn target(&self, set: &str, resource: &Arc<Resource>) -> Target {
        self.cache.target(set, resource, || {
            let (set, resource) = (set.to_owned(), resource.clone());
            self.backing(move |view| view.scope(&set, &resource))
        })
    }

    /// Of a cluster-scoped resource that has `names`.
    pub fn target_by_name(&self, resource: &Arc<Resource>) -> Target {
        self.cache.target(BY_NAME, resource, || {
            let resource = resource.clone();
            self.backing(move |view| view.scope_by_name(&resource))
        })
    }

    fn backing(&self, scope: impl Fn(&View) -> Option<Scope> + Send + Sync + 'static) -> Backing {
        let sets = self.sets.clone();
        Backing {
            upstream: self.api_server.clone(),
            scope: Box::new(move || scope(&sets.current())),
            is_stand_in: false,
        }
    }

    /// After a restart, a list waits until the cluster has moved past the first revision that was
    /// read for its resource. Reading them all now makes that one wait, and not one each.
    async fn read_earlier_revisions(self: Arc<Self>) {
        let this = &self;
        let earlier = self.cache.served().earlier();
        let reads =
            iter(earlier).for_each_concurrent(REVISION_READS_AT_ONCE, |(set, served)| async move {
                let found = this.api_server.discovery.resource(
                    &served.group,
                    &served.version,
                    &served.plural,
                );
                let target = match found.await {
                    Ok(Some(resource)) if resource.namespaced => this.target(&set, &resource),
                    Ok(Some(resource)) if set == BY_NAME => this.target_by_name(&resource),
                    _ => return,
                };
                // The first request will meet the same failure, and report it.
                target.read_revision().await.ok();
            });
        reads.await;
    }
}

pub async fn answer(
    target: &Target,
    resource: &Resource,
    path: &Path,
    mut head: Parts,
) -> Result<Response<Body>, Status> {
    let query = head.uri.query().unwrap_or_default();
    let watch = path.is_watch(query);
    let verb = if watch { "watch" } else { "list" };
    if !resource.supports("list") {
        return Err(no_such_resource());
    }
    let offers = offers(&head, watch)?;
    let options = ListOptions::parse(query, path.legacy_watch)?;
    if !resource.supports(verb) {
        return Err(Status::method_not_allowed(format!(
            "{verb} is not supported on resources of kind \"{resource}\""
        )));
    }

    let (mut response, warnings) = if watch {
        let (offer, reply) = target.watch(&offers, &options).await?;
        (
            stream::respond(&mut head, offer.encoding, reply.batches),
            reply.warnings,
        )
    } else {
        let list = target.list(&offers, &options);
        let late = |_| {
            Status::timeout(format!(
                "nsmux could not list {resource} within the request's timeout"
            ))
        };
        let (offer, reply) = match options.timeout.filter(|timeout| !timeout.is_zero()) {
            None => list.await?,
            Some(timeout) => tokio::time::timeout(timeout, list).await.map_err(late)??,
        };
        (stream::list(offer, reply.body), reply.warnings)
    };
    warnings
        .iter()
        .for_each(|warning| warn(response.headers_mut(), warning));
    Ok(response)
}

/// A watch that says nothing but how it ends.
pub fn silent_watch<F>(
    mut head: Parts,
    resource: &Resource,
    last_frame: impl FnOnce(Codec) -> F,
) -> Result<Response<Body>, Status>
where
    F: Future<Output = Option<Bytes>> + Send + 'static,
{
    let encodings = offers(&head, true)?.into_iter().map(|offer| offer.encoding);
    // Every kind has JSON.
    let encoding = encodings.min_by_key(|encoding| encoding.format != Format::Json);
    let encoding = encoding.ok_or_else(|| Status::not_acceptable("accept application/json"))?;
    let last = last_frame(Codec::new(resource, encoding, false, usize::MAX));
    Ok(stream::respond(
        &mut head,
        encoding,
        last.map(Vec::from_iter).into_stream(),
    ))
}

pub fn offers(head: &Parts, watch: bool) -> Result<Vec<Offer>, Status> {
    let accept = head
        .headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok());
    negotiate(
        accept.unwrap_or_default(),
        head.uri.query().unwrap_or_default(),
        watch,
    )
}

/// What an administrator is told about a path that does not exist.
pub fn no_such_resource() -> Status {
    Status::not_found("the server could not find the requested resource")
}

/// Adds a Warning header, which clients show or log.
pub fn warn(headers: &mut HeaderMap, text: &str) {
    if let Ok(value) = HeaderValue::try_from(format!("299 - {text:?}")) {
        headers.append(header::WARNING, value);
    }
}

/// Counts a request by how it was answered.
pub fn count(answer: &str) {
    METRICS.requests.with_label_values(&[answer]).inc();
}

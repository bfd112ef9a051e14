//! Reads of cluster-scoped kinds: forwarded, unless an option names their objects or puts a
//! stand-in there.

use std::{collections::HashSet, sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, Uri, header::CONTENT_TYPE, request::Parts};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    Caller, forward,
    merged::{self, Merged, count, silent_watch, warn},
    reply,
    uri::with_parameter,
};
use crate::{
    cache::{QuerySpec, Target, may},
    object::{Rv, Source},
    sets::WhenForbidden,
    stand_in::{Configured, VirtualNamespaces, has_stand_in, is_stand_in, read_by_name},
    upstream::{Body, empty, full},
    wire::{FieldSelector, ListOptions, Match, Path, Resource, Status, Version},
};

/// How long a watch that can report nothing stays quiet. Some clients hang up after 30 s, and
/// would never get its 410.
const LONGEST_SILENCE: Duration = Duration::from_secs(25);

pub struct ClusterScoped {
    merged: Arc<Merged>,
    /// The kinds whose refusal has been logged.
    hinted: Mutex<HashSet<String>>,
}

impl ClusterScoped {
    pub fn new(merged: Arc<Merged>) -> Self {
        Self {
            merged,
            hinted: Mutex::default(),
        }
    }

    /// Answers a GET of a whole collection, made as nsmux's own identity.
    ///
    /// `narrowed` is the request's URI with the kind's configured selectors added, for upstream.
    pub async fn list_or_watch(
        &self,
        set: &str,
        resource: &Arc<Resource>,
        path: &Path,
        request: Request<Body>,
        mut narrowed: Uri,
    ) -> Result<Response<Body>, Status> {
        let Merged {
            cache,
            api_server,
            sets,
        } = &*self.merged;
        let (view, (mut head, _)) = (sets.current(), request.into_parts());
        let query = head.uri.query().unwrap_or_default();
        let watch = path.is_watch(query);
        // A mistake is upstream's to report, unless a stand-in answers.
        let options = ListOptions::parse(query, path.legacy_watch);
        if view.virtual_namespaces() && resource.is_namespaces() {
            let backing =
                || VirtualNamespaces::backing(api_server.clone(), sets.clone(), set, resource);
            return stand_in(
                &cache.target(set, resource, backing),
                resource,
                path,
                head,
                &options?,
            )
            .await;
        }
        let is_covered = has_stand_in(&view, resource, if watch { "watch" } else { "list" });

        // Upstream would take a stand-in's revision for a future one, and watch in silence.
        if let Ok(options) = &options
            && let Some(rv) = named_revision(options).filter(|rv| is_stand_in(*rv))
        {
            if is_covered && !self.may_list(resource).await? {
                return self.configured(resource, path, head, options).await;
            }
            let expired = Status::expired(format!(
                "too old resource version: nsmux cannot tell how {resource} changed after {rv}; list again"
            ));
            if watch && !options.wants_initial_events() {
                return silent_watch(head, resource, async move |codec| {
                    Some(codec.error(&expired))
                });
            }
            if options.continue_token.is_some() || options.version_match == Some(Match::Exact) {
                return Err(expired);
            }
            for uri in [&mut narrowed, &mut head.uri] {
                *uri = with_parameter(uri, "resourceVersion", "")?;
                if !watch {
                    *uri = with_parameter(uri, "resourceVersionMatch", "")?;
                }
            }
        }

        // RBAC takes a selector on the name for a request by that name, so that needs no merge.
        if view.scope_by_name(resource).is_some() && !options.as_ref().is_ok_and(selects_one_name) {
            count("merged");
            let target = self.merged.target_by_name(resource);
            let answer = merged::answer(&target, resource, path, head).await;
            return Ok(answer.unwrap_or_else(reply));
        }

        let mut forwarded = Request::from_parts(head.clone(), empty());
        *forwarded.uri_mut() = narrowed;
        let response = forward(&api_server.upstream, Caller::Own, forwarded).await;
        if response.status() == StatusCode::FORBIDDEN && is_covered {
            let options = options?;
            if !watch || !self.may_list(resource).await? {
                return self.configured(resource, path, head, &options).await;
            }
            // The real objects can be listed, so nothing else may be shown. A refused streaming
            // list makes the client list them, and a 410 makes it do so again.
            if options.send_initial_events != Some(true) {
                return self.watch_by_listing_again(resource, head, &options);
            }
        } else if response.status() == StatusCode::FORBIDDEN {
            self.hint(resource);
        }
        count("forwarded");
        Ok(response)
    }

    /// What a stand-in's list shows under a name that upstream refused to `get`.
    pub async fn by_name(
        &self,
        set: &str,
        resource: &Arc<Resource>,
        name: &str,
        head: &Parts,
    ) -> Result<Option<Response<Body>>, Status> {
        // A watch's events are single objects too, so its offers have the same shapes.
        let Ok(offers) = merged::offers(head, true) else {
            return Ok(None);
        };
        let (api_server, view) = (&self.merged.api_server, self.merged.sets.current());
        let object = read_by_name(api_server, &view, set, resource, name, &offers).await?;
        Ok(object.map(|object| {
            count("local");
            let mut response = Response::new(full(format!("{object}\n")));
            let json = HeaderValue::from_static("application/json");
            response.headers_mut().insert(CONTENT_TYPE, json);
            response
        }))
    }

    async fn configured(
        &self,
        resource: &Arc<Resource>,
        path: &Path,
        head: Parts,
        options: &ListOptions,
    ) -> Result<Response<Body>, Status> {
        let Merged {
            cache,
            api_server,
            sets,
        } = &*self.merged;
        // They are the same in every set.
        let target = cache.target("", resource, || {
            Configured::backing(api_server.clone(), sets.clone(), resource)
        });
        let mut response = stand_in(&target, resource, path, head, options).await?;
        let shown = match sets
            .current()
            .cluster_kind(resource)
            .map(|kind| kind.when_forbidden)
        {
            Some(WhenForbidden::Static(objects)) if !objects.is_empty() => "static objects",
            _ => "none",
        };
        warn(
            response.headers_mut(),
            &format!("nsmux may not list {resource}, and shows {shown} instead"),
        );
        Ok(response)
    }

    fn watch_by_listing_again(
        &self,
        resource: &Resource,
        head: Parts,
        options: &ListOptions,
    ) -> Result<Response<Body>, Status> {
        let why = format!("nsmux may list {resource} but not watch them");
        let expired = Status::expired(format!("{why}; list again"));
        let silence = options
            .timeout
            .unwrap_or(Duration::MAX)
            .min(LONGEST_SILENCE);
        let (slot, shutdown) = self.merged.cache.admit_watcher()?;
        let mut response = silent_watch(head, resource, async move |codec| {
            let _slot = slot;
            timeout(silence, shutdown.cancelled())
                .await
                .err()
                .map(|_| codec.error(&expired))
        })?;
        warn(
            response.headers_mut(),
            &format!("{why}, so this watch shows no changes"),
        );
        count("local");
        Ok(response)
    }

    async fn may_list(&self, resource: &Arc<Resource>) -> Result<bool, Status> {
        may(
            &*self.merged.api_server,
            "list",
            &QuerySpec::everything(resource.clone()),
            &Source::all(),
        )
        .await
    }

    fn hint(&self, resource: &Resource) {
        if !self.hinted.lock().insert(resource.to_string()) {
            return;
        }
        let option = if resource.is_namespaces() {
            "--virtual-namespaces to show it the set".into()
        } else {
            format!("--empty {resource} to show it none, or --static FILE to show it given ones")
        };
        tracing::warn!(
            "{resource} are cluster-scoped, and the API server refused to list or watch them; if a program blocks on this, use {option}"
        );
    }
}

async fn stand_in(
    target: &Target,
    resource: &Resource,
    path: &Path,
    head: Parts,
    options: &ListOptions,
) -> Result<Response<Body>, Status> {
    let mut response = merged::answer(target, resource, path, head).await?;
    for (name, _) in &options.other_parameters {
        warn(
            response.headers_mut(),
            &format!("nsmux stands in for {resource}, and ignored the parameter {name}"),
        );
    }
    count("local");
    Ok(response)
}

fn selects_one_name(options: &ListOptions) -> bool {
    let fields = FieldSelector::parse(&options.field_selector).unwrap_or_default();
    fields.required("metadata.name").is_some()
}

fn named_revision(options: &ListOptions) -> Option<Rv> {
    match (&options.continue_token, options.resource_version) {
        (Some(token), _) => token.rv,
        (None, Version::At(rv)) => Some(rv),
        (None, _) => None,
    }
}

//! Decides who answers a request: the merge, a stand-in for a cluster-scoped kind, or upstream.

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode, Uri};

use super::{Caller, forward, local::Local, merged, reply, review, write};
use crate::{
    feed::{Feeds, Report},
    sets::{Sets, View},
    telemetry::metrics::METRICS,
    upstream::{Body, Discovery, Upstream, empty},
    wire::{Path, Resource, Status, all_of},
};

pub use crate::feed::Parts;

pub struct Router {
    upstream: Upstream,
    discovery: Discovery,
    sets: Sets,
    feeds: Arc<Feeds>,
    local: Local,
    max_object_bytes: usize,
}

impl Router {
    pub fn new(parts: Parts) -> Self {
        Self {
            upstream: parts.upstream.clone(),
            discovery: parts.discovery.clone(),
            sets: parts.sets.clone(),
            max_object_bytes: parts.limits.max_object_bytes,
            local: Local::new(&parts),
            feeds: Feeds::start(parts),
        }
    }

    pub fn report(&self) -> Report {
        self.feeds.report()
    }

    pub async fn handle(&self, caller: Caller, request: Request<Body>) -> Response<Body> {
        self.route(caller, request).await.unwrap_or_else(|status| {
            count("refused");
            reply(status)
        })
    }

    async fn route(
        &self,
        caller: Caller,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Status> {
        let view = self.sets.current();
        let set = &take_set(&view, request.uri_mut())?;
        let path = Path::parse(request.uri().path());
        self.confine(&view, set, request.uri().path(), path.as_ref())
            .await?;

        let Some(path) = path else {
            return Ok(self.forward(caller, request).await);
        };
        let own = matches!(caller, Caller::Own);
        if own && request.method() == Method::GET && path.is_cluster_collection() {
            return Box::pin(self.collection(&view, set, &path, request)).await;
        }
        if own && review::is_review(request.method(), &path) {
            count("forwarded");
            let review = review::handle(&self.upstream, &self.discovery, &view, set, request);
            return Ok(Box::pin(review).await.unwrap_or_else(reply));
        }
        // Whoever writes, the watchers must not see the write overtaken.
        let write = write::begin(&self.feeds, &path, &request);
        let response = self.forward(caller, request).await;
        Ok(match write {
            Some(write) => write.follow(response, self.max_object_bytes),
            None => response,
        })
    }

    async fn collection(
        &self,
        view: &View,
        set: &str,
        path: &Path,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Status> {
        let resource = match self.resource(path).await? {
            Some(resource) => resource,
            None => {
                // Discovery may lag behind a new CRD, or leave out a kind that is served.
                let (head, body) = request.into_parts();
                let response = self
                    .forward(Caller::Own, Request::from_parts(head.clone(), body))
                    .await;
                match self.resource(path).await? {
                    Some(resource) => {
                        request = Request::from_parts(head, empty());
                        resource
                    }
                    // RBAC is asked before the path is: an administrator would get this 404.
                    None if response.status() == StatusCode::FORBIDDEN => {
                        return Err(merged::no_such_resource());
                    }
                    None => return Ok(response),
                }
            }
        };
        if resource.namespaced {
            count("merged");
            return Ok(merged::answer(&self.feeds, set, &resource, path, request)
                .await
                .unwrap_or_else(reply));
        }
        let mut narrowed = request.uri().clone();
        if let Some(kind) = view.cluster_kind(&resource) {
            let selectors = [
                ("labelSelector", &kind.label_selector),
                ("fieldSelector", &kind.field_selector),
            ];
            for (name, selector) in selectors
                .into_iter()
                .filter(|(_, selector)| !selector.is_empty())
            {
                narrowed = narrow(&narrowed, name, selector)?;
            }
        }
        self.local
            .list_or_watch(set, &resource, path, request, narrowed)
            .await
    }

    async fn confine(
        &self,
        view: &View,
        set: &str,
        raw_path: &str,
        path: Option<&Path>,
    ) -> Result<(), Status> {
        if !view.is_confining() {
            return Ok(());
        }
        let resource = match path.filter(|path| path.namespace.is_some()) {
            Some(path) => self.resource(path).await?,
            None => None,
        };
        view.confines(set, raw_path, resource.as_deref())
            .map_or(Ok(()), Err)
    }

    async fn resource(&self, path: &Path) -> Result<Option<Arc<Resource>>, Status> {
        self.discovery
            .resource(&path.group, &path.version, &path.resource)
            .await
    }

    async fn forward(&self, caller: Caller, request: Request<Body>) -> Response<Body> {
        count("forwarded");
        forward(&self.upstream, caller, request).await
    }
}

/// Cuts `/sets/NAME` off the path, and gives the set that the request is for.
fn take_set(view: &View, uri: &mut Uri) -> Result<String, Status> {
    let Some(rest) = uri.path().strip_prefix("/sets/") else {
        return Ok(view.default_set().to_owned());
    };
    let (name, path) = rest.split_once('/').unwrap_or((rest, ""));
    if !view.set_names().any(|known| known == name) {
        return Err(Status::not_found(format!(
            "nsmux has no set named \"{name}\"; its kubeconfig has a context for each"
        )));
    }
    let name = name.to_owned();
    *uri = with_query(&format!("/{path}"), uri.query())?;
    Ok(name)
}

/// ANDs `selector` with the client's. The API server reads only a parameter's first value.
fn narrow(uri: &Uri, name: &str, selector: &str) -> Result<Uri, Status> {
    let query = uri.query().unwrap_or_default();
    let theirs = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
    let both = all_of([selector, theirs.as_ref().map_or("", |(_, value)| value)]);
    let first = form_urlencoded::Serializer::new(String::new())
        .append_pair(name, &both)
        .finish();
    with_query(uri.path(), Some(&format!("{first}&{query}")))
}

pub(super) fn with_query(path: &str, query: Option<&str>) -> Result<Uri, Status> {
    let target = query.map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    Uri::try_from(target)
        .map_err(|error| Status::bad_request(format!("the request's URL cannot be used: {error}")))
}

pub(super) fn count(answer: &str) {
    METRICS.requests.with_label_values(&[answer]).inc();
}

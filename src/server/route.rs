//! Decides who answers a request: the merge, a stand-in for a cluster-scoped kind, or upstream.

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode, Uri, request};

use super::{
    Caller,
    absence::{self, Answerer},
    cluster_scoped::ClusterScoped,
    diagnose::{Asked, Observer},
    forward,
    merged::{self, Merged, count},
    namespaced,
    partial::PartialLists,
    read_only,
    refusals::{Cause, RefusalReport, Refusals},
    reply,
    review::{self, Reviews},
    uri::{with_query, with_selector},
    usage::Usage,
    write,
};
use crate::{
    cache::{Cache, Report, SetReport},
    sets::{Sets, View},
    upstream::{Body, Discovery, Upstream, empty},
    wire::{Path, Resource, Status},
};

pub struct Parts {
    pub upstream: Upstream,
    pub discovery: Discovery,
    pub sets: Sets,
    pub cache: Arc<Cache>,
    pub max_object_bytes: usize,
    pub reviews: Reviews,
    pub lists_what_it_can: bool,
}

pub struct Router {
    upstream: Upstream,
    discovery: Discovery,
    sets: Sets,
    merged: Arc<Merged>,
    cluster_scoped: ClusterScoped,
    observer: Observer,
    partial_lists: Option<PartialLists>,
    /// `None` in a pod, where nobody runs discovery afterwards.
    usage: Option<Usage>,
    max_object_bytes: usize,
}

impl Router {
    pub fn new(
        Parts {
            upstream,
            discovery,
            sets,
            cache,
            max_object_bytes,
            reviews,
            lists_what_it_can,
        }: Parts,
    ) -> Self {
        let api_server = cache.api_server(upstream.clone(), discovery.clone());
        let merged = Merged::start(cache, api_server, sets.clone());
        Self {
            cluster_scoped: ClusterScoped::new(merged.clone()),
            observer: Observer {
                upstream: upstream.clone(),
                discovery: discovery.clone(),
                reviews,
                refusals: Refusals::default(),
            },
            partial_lists: lists_what_it_can.then(PartialLists::default),
            usage: upstream.context().map(|_| Usage::new(upstream.url())),
            upstream,
            discovery,
            sets,
            merged,
            max_object_bytes,
        }
    }

    pub fn report(&self) -> Report {
        let view = self.sets.current();
        let sets = view.set_names().map(|name| SetReport {
            name: name.to_owned(),
            default: name == view.default_set(),
            namespaces: view
                .members(name)
                .map_or("none chosen: see `nsmux use`".into(), |members| {
                    members.to_string()
                }),
        });
        Report {
            sets: sets.collect(),
            ..self.merged.cache.report()
        }
    }

    pub fn refusals(&self) -> Vec<RefusalReport> {
        self.observer.refusals.report()
    }

    pub fn ungranted(&self) -> Vec<String> {
        let view = self.sets.current();
        Vec::from_iter(
            view.ungranted()
                .into_iter()
                .flatten()
                .map(ToString::to_string),
        )
    }

    pub fn omissions(&self) -> Vec<String> {
        Vec::from_iter(self.partial_lists.iter().flat_map(PartialLists::omissions))
    }

    pub async fn handle(&self, caller: Caller, mut request: Request<Body>) -> Response<Body> {
        let view = &*self.sets.current();
        let set = &match take_set(view, request.uri_mut()) {
            Ok(set) => set,
            Err(status) => return refuse(status),
        };
        let (method, uri) = (&request.method().clone(), &request.uri().clone());
        let path = Path::parse(uri.path());
        let response = self.route(caller, view, set, path.as_ref(), request).await;
        let response = response.unwrap_or_else(refuse);
        if let Some((usage, path)) = self.usage.as_ref().zip(path.as_ref())
            && let Some(namespace) = &path.namespace
            && response.status().is_success()
        {
            usage.note(namespace).await;
        }
        match &path {
            Some(path) if caller == Caller::Own && Observer::is_refusal(&response) => {
                let asked = Asked {
                    view,
                    set,
                    method,
                    uri,
                    path,
                };
                Box::pin(self.observer.observe(asked, response)).await
            }
            _ => response,
        }
    }

    async fn route(
        &self,
        caller: Caller,
        view: &View,
        set: &str,
        path: Option<&Path>,
        mut request: Request<Body>,
    ) -> Result<Response<Body>, Status> {
        if let Some(status) = self.confine(view, set, request.uri().path(), path).await? {
            return Ok(refuse_for(Cause::Confined, status));
        }
        // Held until the API server has answered.
        let mut _permit = None;
        if let Some(gate) = self.sets.write_gate() {
            let check = read_only::Check {
                upstream: &self.upstream,
                discovery: &self.discovery,
                caller,
                closes_all_outside: view.ungranted().is_some(),
                max_object_bytes: self.max_object_bytes,
            };
            (request, _permit) = match Box::pin(check.admit(gate, set, request)).await? {
                Ok(admitted) => admitted,
                Err(status) => return Ok(refuse_for(Cause::Left, status)),
            };
        }

        let Some(path) = path else {
            return Ok(self.forward(caller, request).await);
        };
        let own = matches!(caller, Caller::Own);
        if own && request.method() == Method::GET && path.is_cluster_collection() {
            return Box::pin(self.collection(view, set, path, request)).await;
        }
        if own
            && request.method() == Method::GET
            && let Some(name) = cluster_scoped_name(path)
            && !absence::acts_on_answer(request.headers())
        {
            return Box::pin(self.object(set, path, name, request)).await;
        }
        if own && review::is_review(request.method(), path) {
            count("forwarded");
            let reviews = self.observer.reviews;
            let review =
                review::handle(&self.upstream, &self.discovery, view, set, reviews, request);
            return Ok(Box::pin(review).await.unwrap_or_else(reply));
        }
        if own
            && view.members(set).is_some()
            && let Some(answer) = namespaced::answer(&self.merged, set, path, &mut request).await?
        {
            return Ok(answer);
        }
        // Whoever writes, the watchers must not see the write overtaken.
        let write = write::begin(&self.merged.cache, path, &mut request);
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
        let resource = self.merged.confirm(resource, path, request.uri()).await;
        let (mut head, _) = request.into_parts();
        let answerer = match absence::answerer(view, set, &resource, path, &head) {
            Ok(answerer) => answerer,
            Err(status) => return Ok(refuse_for(Cause::Unanswerable, status)),
        };
        match answerer {
            Answerer::Nsmux if resource.namespaced => {
                return Ok(self.merge(set, &resource, path, head).await);
            }
            Answerer::Nsmux => {
                let narrowed = narrowed(view, &resource, &head.uri)?;
                let request = Request::from_parts(head, empty());
                let kinds = &self.cluster_scoped;
                return kinds
                    .list_or_watch(set, &resource, path, request, narrowed)
                    .await;
            }
            Answerer::ApiServerNarrowed => head.uri = narrowed(view, &resource, &head.uri)?,
            Answerer::ApiServer => {}
        }
        Ok(self
            .forward(Caller::Own, Request::from_parts(head, empty()))
            .await)
    }

    async fn merge(
        &self,
        set: &str,
        resource: &Arc<Resource>,
        path: &Path,
        head: request::Parts,
    ) -> Response<Body> {
        count("merged");
        if let Some(partial) = &self.partial_lists {
            return Box::pin(partial.answer(&self.merged, set, resource, path, head)).await;
        }
        let target = self.merged.target(set, resource);
        merged::answer(&target, resource, path, head)
            .await
            .unwrap_or_else(reply)
    }

    async fn object(
        &self,
        set: &str,
        path: &Path,
        name: &str,
        request: Request<Body>,
    ) -> Result<Response<Body>, Status> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head.clone(), body);
        let response = forward(&self.upstream, Caller::Own, request).await;
        if response.status() == StatusCode::FORBIDDEN
            && let Some(resource) = self.resource(path).await?
            && let Some(shown) = self
                .cluster_scoped
                .by_name(set, &resource, name, &head)
                .await?
        {
            return Ok(shown);
        }
        count("forwarded");
        Ok(response)
    }

    async fn confine(
        &self,
        view: &View,
        set: &str,
        raw_path: &str,
        path: Option<&Path>,
    ) -> Result<Option<Status>, Status> {
        if !view.is_confining() {
            return Ok(None);
        }
        let resource = match path.filter(|path| path.namespace.is_some()) {
            Some(path) => self.resource(path).await?,
            None => None,
        };
        Ok(view.confines(set, raw_path, resource.as_deref()))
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

/// With the selectors that are configured for a cluster-scoped kind.
fn narrowed(view: &View, resource: &Resource, uri: &Uri) -> Result<Uri, Status> {
    let mut narrowed = uri.clone();
    if let Some(kind) = view.cluster_kind(resource) {
        let selectors = [
            ("labelSelector", &kind.label_selector),
            ("fieldSelector", &kind.field_selector),
        ];
        for (name, selector) in selectors.into_iter().filter(|(_, it)| !it.is_empty()) {
            narrowed = with_selector(&narrowed, name, selector)?;
        }
    }
    Ok(narrowed)
}

/// The name, if the path is that of one cluster-scoped object.
fn cluster_scoped_name(path: &Path) -> Option<&str> {
    let is_namespace = path.group.is_empty() && path.resource == "namespaces";
    let is_object = path.subresource.is_none() && !path.legacy_watch;
    let name = path.name.as_deref();
    name.filter(|_| is_object && (path.namespace.is_none() || is_namespace))
}

fn refuse(status: Status) -> Response<Body> {
    count("refused");
    reply(status)
}

fn refuse_for(cause: Cause, status: Status) -> Response<Body> {
    let mut response = refuse(status);
    response.extensions_mut().insert(cause);
    response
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

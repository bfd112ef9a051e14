//! Which writes `--on-leave read-only` stops, and the one that it lets through.

use std::sync::Arc;

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH},
    request::Parts,
};
use serde_json::Value;

use super::{Caller, forward};
use crate::{
    sets::{self, Destination, WriteGate, WritePermit},
    upstream::{self, Body, Discovery, Upstream, full},
    wire::{Path, Status},
};

pub struct Check<'a> {
    pub upstream: &'a Upstream,
    pub discovery: &'a Discovery,
    pub caller: Caller,
    /// As with `--granted-only`: a closed namespace need not have been in the set.
    pub closes_all_outside: bool,
    pub max_object_bytes: usize,
}

/// The request, with a permit if a leave must wait for it, or its 403.
type Admission = Result<(Request<Body>, Option<WritePermit>), Status>;

impl Check<'_> {
    pub async fn admit(
        &self,
        gate: &WriteGate,
        set: &str,
        request: Request<Body>,
    ) -> Result<Admission, Status> {
        let (head, body) = request.into_parts();
        let destinations = destinations(self.discovery, set, &head).await;
        if destinations.is_empty() {
            return Ok(Ok((Request::from_parts(head, body), None)));
        }
        Ok(match gate.admit(destinations) {
            Ok(permit) => Ok((Request::from_parts(head, body), Some(permit))),
            Err(namespace) => match self.removing_finalizers(&head, body).await? {
                Some(body) => Ok((Request::from_parts(head, full(body)), None)),
                None if self.closes_all_outside => Err(Status::forbidden(format!(
                    "namespace {namespace:?} is outside the set {set:?}, and nsmux runs with --granted-only; writes are allowed once it joins"
                ))),
                None => Err(refusal(&namespace, set)),
            },
        })
    }

    /// The write's body, if it only takes finalizers off an object that is being deleted. Refusing
    /// that could leave the object stuck for good.
    ///
    /// A dry run shows what the write does, whatever its encoding or type of patch.
    async fn removing_finalizers(&self, head: &Parts, body: Body) -> Result<Option<Bytes>, Status> {
        let is_update = matches!(head.method, Method::PUT | Method::PATCH);
        let path = Path::parse(head.uri.path());
        let path = path.filter(|path| is_update && path.subresource.is_none());
        let Some(name) = path.and_then(|path| path.name) else {
            return Ok(None);
        };
        let is_deleted = |object: &Value| object.pointer("/metadata/deletionTimestamp").is_some();
        let Some(before) = self.stored(head, &name).await?.filter(is_deleted) else {
            return Ok(None);
        };
        let body = upstream::read(body, self.max_object_bytes).await;
        let body =
            body.map_err(|why| Status::bad_request(format!("cannot read the body: {why}")))?;
        let (path, query) = (head.uri.path(), head.uri.query());
        let target = format!("{path}?dryRun=All&{}", query.unwrap_or_default());
        let method = head.method.clone();
        let after = self.ask(head, method, &target, body.clone()).await?;
        Ok(only_loses_finalizers(before, after).then_some(body))
    }

    /// Many controllers read only from their cache, and so may list but not get.
    async fn stored(&self, head: &Parts, name: &str) -> Result<Option<Value>, Status> {
        let path = head.uri.path().trim_end_matches('/');
        match self.ask(head, Method::GET, path, Bytes::new()).await {
            Err(status) if status.code == StatusCode::FORBIDDEN => {}
            Err(status) if status.code == StatusCode::NOT_FOUND => return Ok(None),
            answer => return answer.map(Some),
        }
        let (collection, _) = path.rsplit_once('/').unwrap_or_default();
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("fieldSelector", &format!("metadata.name={name}"))
            .finish();
        let target = format!("{collection}?{query}");
        let list = self
            .ask(head, Method::GET, &target, Bytes::new())
            .await
            .ok();
        Ok(list.and_then(|mut list| Some(list.pointer_mut("/items/0")?.take())))
    }

    /// As the writer.
    async fn ask(
        &self,
        head: &Parts,
        method: Method,
        target: &str,
        body: Bytes,
    ) -> Result<Value, Status> {
        let request = Request::builder()
            .method(method)
            .uri(target)
            .body(full(body));
        let mut request = request.map_err(|error| Status::bad_request(error.to_string()))?;
        let headers = request.headers_mut();
        headers.clone_from(&head.headers);
        headers.remove(ACCEPT_ENCODING);
        headers.remove(CONTENT_LENGTH);
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        let reply = forward(self.upstream, self.caller, request).await;
        let (head, body) = reply.into_parts();
        let body = upstream::read(body, self.max_object_bytes).await;
        let body = body.map_err(unreadable)?;
        if !head.status.is_success() {
            return Err(Status::from_reply(head.status, &head.headers, &body));
        }
        serde_json::from_slice(&body).map_err(unreadable)
    }
}

/// The namespaces that a request may change. Empty for a read.
async fn destinations(discovery: &Discovery, set: &str, head: &Parts) -> Vec<Destination> {
    let mut paths: Vec<Path> = sets::readings(head.uri.path()).collect();
    paths.dedup();
    let mut destinations = Vec::new();
    for path in paths.iter().filter(|path| is_write(&head.method, path)) {
        let Some(namespace) = path.namespace.clone() else {
            continue;
        };
        let known = discovery.resource(&path.group, &path.version, &path.resource);
        let known = known.await.ok().flatten();
        destinations.push(Destination {
            set: set.into(),
            namespace,
            resource: known.unwrap_or_else(|| Arc::new(sets::spelt_resource(path))),
        });
    }
    destinations
}

fn is_write(method: &Method, path: &Path) -> bool {
    // Over a WebSocket, a command in a container begins with a GET.
    let runs_commands = matches!(path.subresource.as_deref(), Some("exec" | "attach"));
    (!method.is_safe() || runs_commands) && path.group != "authorization.k8s.io"
}

fn refusal(namespace: &str, set: &str) -> Status {
    Status::forbidden(format!(
        "namespace {namespace:?} has left the set {set:?}, and nsmux runs with --on-leave read-only; writes are allowed again when it rejoins"
    ))
}

fn unreadable(why: impl std::fmt::Display) -> Status {
    Status::bad_gateway(format!(
        "nsmux cannot read the object that this write changes: {why}"
    ))
}

/// The API server itself lets nobody add a finalizer to an object that is being deleted.
fn only_loses_finalizers(mut before: Value, mut after: Value) -> bool {
    let [had, has] = [&mut before, &mut after].map(|object| {
        let fields = object.as_object_mut()?;
        // The items of a list may lack these.
        fields.retain(|key, _| key != "apiVersion" && key != "kind");
        let metadata = fields.get_mut("metadata")?.as_object_mut()?;
        metadata.retain(|key, _| key != "managedFields" && key != "resourceVersion");
        Some(metadata.remove("finalizers")?.as_array()?.len())
    });
    has < had && before == after
}

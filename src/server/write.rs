//! Looks on while a write passes through, so that feeds can keep it from being overtaken.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderMap, Method, Request, Response, header};
use http_body::{Frame, SizeHint};

use crate::{
    cache::{Cache, WriteGuard},
    merge::Outcome,
    object::{Key, Namespace, Source},
    upstream::{Body, BoxError, boxed},
    wire::{self, Path},
};

const CBOR: &str = "application/cbor";

/// What a write does, and so what its reply tells.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The reply is the object.
    Save,
    /// The reply has the object's resourceVersion but not its labels.
    Scale,
    Delete,
    /// It changes objects, and the reply does not say how.
    Opaque,
}

pub struct Tracked {
    guard: WriteGuard,
    kind: Kind,
}

/// `None` if the request changes nothing that a source could cover.
pub fn begin(cache: &Arc<Cache>, path: &Path, request: &mut Request<Body>) -> Option<Tracked> {
    let kind = classify(request.method(), path)?;
    // As for RBAC, the path of a Namespace object has it lie in itself.
    let is_namespace = path.group.is_empty() && path.resource == "namespaces";
    let (source, namespace) = match path.namespace.as_deref().filter(|_| !is_namespace) {
        Some(namespace) => (Source::Namespace(Namespace::new(namespace)), namespace),
        None => (Source::Name(path.name.as_deref()?.into()), ""),
    };
    let mut parameters =
        form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    if parameters.any(|(name, value)| name == "dryRun" && value == "All") {
        return None;
    }
    let guard = cache.begin_write(
        (path.group.clone(), path.resource.clone()),
        source,
        path.name.as_deref().map(|name| Key::new(namespace, name)),
        matches!(kind, Kind::Save | Kind::Scale),
    );
    if kind != Kind::Opaque {
        ask_for_a_readable_reply(request.headers_mut());
    }
    Some(Tracked { guard, kind })
}

/// Other namespaces' events would wait in vain for a reply that is compressed, or in CBOR. Every
/// client takes one that is not compressed, and those that prefer CBOR name JSON too.
fn ask_for_a_readable_reply(headers: &mut HeaderMap) {
    headers.remove(header::ACCEPT_ENCODING);
    let accept = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok());
    let Some(accept) = accept.filter(|it| it.contains(CBOR)) else {
        return;
    };
    let others = Vec::from_iter(accept.split(',').filter(|it| !it.contains(CBOR)));
    if !others.is_empty()
        && let Ok(others) = others.join(",").trim().parse()
    {
        headers.insert(header::ACCEPT, others);
    }
}

fn classify(method: &Method, path: &Path) -> Option<Kind> {
    let saves = [Method::POST, Method::PUT, Method::PATCH].contains(method);
    match path.subresource.as_deref() {
        None if method == Method::DELETE => Some(if path.name.is_some() {
            Kind::Delete
        } else {
            Kind::Opaque
        }),
        _ if !saves => None,
        None | Some("status" | "ephemeralcontainers" | "resize") => Some(Kind::Save),
        Some("scale") => Some(Kind::Scale),
        Some("exec" | "attach" | "portforward" | "proxy" | "token") => None,
        Some(_) => Some(Kind::Opaque),
    }
}

impl Tracked {
    /// Passes the reply on as it comes, keeping a copy from which to read the outcome.
    pub fn follow(self, response: Response<Body>, max_object_bytes: usize) -> Response<Body> {
        if response.status().is_client_error() && self.kind != Kind::Opaque {
            self.guard.finish(Outcome::Unchanged);
            return response;
        }
        // Dropping the guard leaves the outcome unknown.
        if !response.status().is_success() || self.kind == Kind::Opaque {
            return response;
        }
        let content_type = response
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_owned();
        response.map(|body| {
            boxed(Tap {
                body,
                write: Some(self),
                content_type,
                copy: Vec::new(),
                max_object_bytes,
            })
        })
    }

    fn finish(self, content_type: &str, reply: &[u8]) {
        let outcome = match (self.kind, wire::written(content_type, reply)) {
            (Kind::Delete, written)
                if !written
                    .as_ref()
                    .is_some_and(|object| object.terminating && object.has_finalizers) =>
            {
                Outcome::Removed
            }
            (_, None) => Outcome::Unknown,
            (kind, Some(object)) => Outcome::Wrote {
                // Taking away the last finalizer deletes the object.
                may_remove: object.terminating && !object.has_finalizers,
                key: object.key,
                rv: object.rv,
                labels: (kind != Kind::Scale).then_some(object.labels),
            },
        };
        self.guard.finish(outcome);
    }
}

struct Tap {
    body: Body,
    write: Option<Tracked>,
    content_type: String,
    copy: Vec<u8>,
    max_object_bytes: usize,
}

impl http_body::Body for Tap {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let data = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref());
        if matches!(frame, Some(Err(_))) || self.copy.len() > self.max_object_bytes {
            self.write = None;
        } else if let Some(data) = data {
            self.copy.extend_from_slice(data);
        }
        // With a known length the server stops polling after the last byte.
        let complete = frame.is_none()
            || self.body.is_end_stream()
            || self.body.size_hint().exact() == Some(0);
        if let Some(write) = self.write.take_if(|_| complete) {
            write.finish(&self.content_type, &self.copy);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

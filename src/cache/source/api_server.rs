//! Lists and watches of the API server, over HTTP.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryFutureExt, stream};
use http::{Request, StatusCode, header};
use http_body_util::BodyExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    task::coop::consume_budget,
    time::timeout,
};

use super::lister_watcher::{
    At, Events, ListerWatcher, Piece, Pieces, QuerySpec, ReadError, Reading,
};
use crate::{
    cache::memory::budget::Budget,
    object::{Namespace, Rv, Source},
    upstream::{self, Body, Discovery, Turn, Upstream},
    wire::{Codec, DecodeError, Decoded, Format, Frames, ListDecoder, Status, all_of},
};

/// HTTP/1.1 has no pings, so there a watch must end by itself well within 45 s, and silence
/// beyond that means a dead connection.
const HTTP1_WATCH: Duration = Duration::from_secs(33);
const HTTP1_SILENCE: Duration = Duration::from_secs(40);
/// Pings find a dead HTTP/2 connection. This finds one dead request.
const HTTP2_SILENCE: Duration = Duration::from_secs(130);
const LONGEST_ERROR: usize = 64 * 1024;
/// Above the API server's own limit of 3 MiB.
const LONGEST_OBJECT: usize = 4 << 20;
/// Tokio lets a task take 128 steps before it runs the others, such as those that bring events.
const DECODED_PER_STEP: usize = 1024;
/// Lists take turns at objects above this size. One from every namespace at once could fill the
/// cache, even if each then turns out to be in it already.
const LARGE_OBJECT: usize = 64 * 1024;
const LARGE_OBJECTS_AT_ONCE: usize = 2;
/// So that a reply which stalls inside one holds no other up for good.
const LARGE_OBJECT_WAIT: Duration = Duration::from_secs(5);

pub struct ApiServer {
    pub upstream: Upstream,
    /// Told of a 404, since the kind may be gone.
    pub discovery: Discovery,
    /// Charged for the watches that belong to no feed.
    watches: Arc<Budget>,
    large_objects: Semaphore,
}

/// A list's body on its way in.
struct Download<'a> {
    body: Body,
    turn: Turn,
    decoder: ListDecoder,
    /// Set inside a large object, with its turn unless the wait for that ran out.
    large: Option<Option<SemaphorePermit<'a>>>,
}

impl ListerWatcher for ApiServer {
    fn list<'a>(
        &'a self,
        spec: &'a QuerySpec,
        source: &'a Source,
        at: At<'a>,
        limit: Option<usize>,
    ) -> Pieces<'a> {
        let mut parameters = Vec::from_iter(limit.map(|limit| ("limit", limit.to_string())));
        if let At::Exactly(rv) | At::NotOlderThan(rv) = at {
            let rule = if at == At::Exactly(rv) {
                "Exact"
            } else {
                "NotOlderThan"
            };
            parameters.push(("resourceVersion", rv.to_string()));
            parameters.push(("resourceVersionMatch", rule.into()));
        }
        if let At::Continue(token) = at {
            parameters.push(("continue", token.into()));
        }
        let opened = async move {
            let path = uri(spec, source, &parameters);
            let (body, turn) = Box::pin(self.open(spec, &path, false)).await?;
            let download = Box::new(Download {
                body,
                turn,
                decoder: ListDecoder::new(spec.codec.clone()),
                large: None,
            });
            Ok(stream::try_unfold(Some(download), |download| {
                self.next_piece(download)
            }))
        };
        opened.try_flatten_stream().boxed()
    }

    fn watch<'a>(
        &'a self,
        spec: &'a QuerySpec,
        source: &'a Source,
        from: Rv,
        timeout: Duration,
    ) -> Reading<'a, Events> {
        let parameters = [
            ("watch", "true".into()),
            ("allowWatchBookmarks", "true".into()),
            ("resourceVersion", from.to_string()),
            ("timeoutSeconds", timeout.as_secs().max(1).to_string()),
        ];
        Box::pin(async move { self.open_watch(spec, &uri(spec, source, &parameters)).await })
    }

    fn fan_out(&self) -> usize {
        self.upstream.fan_out()
    }

    fn longest_watch(&self) -> Duration {
        if self.upstream.speaks_http2() {
            Duration::MAX
        } else {
            HTTP1_WATCH
        }
    }
}

impl ApiServer {
    pub(in crate::cache) fn new(
        upstream: Upstream,
        discovery: Discovery,
        watches: Arc<Budget>,
    ) -> Self {
        Self {
            upstream,
            discovery,
            watches,
            large_objects: Semaphore::new(LARGE_OBJECTS_AT_ONCE),
        }
    }

    /// The body of a successful GET of one object.
    pub async fn get_path(&self, spec: &QuerySpec, path: &str) -> Result<Bytes, ReadError> {
        let (body, mut turn) = self.open(spec, path, false).await?;
        let read = turn.during(upstream::read(body, LONGEST_OBJECT));
        self.in_time(read).await?.map_err(broken_off)
    }

    /// A watch that belongs to no feed, and so counts towards the limit by itself.
    pub async fn watch_path(&self, spec: &QuerySpec, path: &str) -> Result<Events, ReadError> {
        let charge = self.watches.charge(1).map_err(ReadError::OverBudget)?;
        let events = self.open_watch(spec, path).await?;
        Ok(events.inspect(move |_| _ = &charge).boxed())
    }

    async fn open_watch(&self, spec: &QuerySpec, path: &str) -> Result<Events, ReadError> {
        let (body, _) = self.open(spec, path, true).await?;
        let reading = (body, spec.codec.frames(), spec.codec.clone());
        let events = stream::unfold(reading, async |(mut body, mut frames, codec)| {
            let event = next_event(&mut body, &mut frames, &codec)
                .await
                .transpose()?;
            Some((event, (body, frames, codec)))
        });
        Ok(events.boxed())
    }

    async fn open(
        &self,
        spec: &QuerySpec,
        path: &str,
        watch: bool,
    ) -> Result<(Body, Turn), ReadError> {
        let request = Request::get(path)
            .header(header::ACCEPT, spec.codec.encoding().upstream_accept(watch))
            .header(header::ACCEPT_ENCODING, "identity")
            .body(upstream::empty())
            .map_err(|error| {
                ReadError::Rejected(Status::bad_request(format!(
                    "the request cannot be sent upstream: {error}"
                )))
            })?;
        let mut turn = self.upstream.turn(spec.asked).await;
        let response = self
            .in_time(self.upstream.send_in_turn(&mut turn, request))
            .await?;
        let (head, body) = response
            .map_err(|error| ReadError::Lost(error.status()))?
            .into_parts();
        if head.status == StatusCode::OK {
            // Some aggregated servers answer JSON whatever is asked. The client may accept that too.
            let media = head.headers.get(header::CONTENT_TYPE);
            let is_json = media.is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
            if is_json && spec.codec.encoding().format == Format::Protobuf {
                return Err(Status::not_acceptable("this resource is served only as JSON").into());
            }
            return Ok((body, turn));
        }
        drop(turn);
        // Namespaces are also read by name, and that kind never goes.
        if head.status == StatusCode::NOT_FOUND && !spec.resource.is_namespaces() {
            self.discovery
                .forget(&spec.resource.group, &spec.resource.version);
        }
        let text = self.in_time(upstream::read(body, LONGEST_ERROR)).await?;
        Err(ReadError::Rejected(Status::from_reply(
            head.status,
            &head.headers,
            &text.unwrap_or_default(),
        )))
    }

    async fn next_piece<'a>(
        &'a self,
        download: Option<Box<Download<'a>>>,
    ) -> Result<Option<(Piece, Option<Box<Download<'a>>>)>, ReadError> {
        let Some(mut download) = download else {
            return Ok(None);
        };
        let Download {
            body,
            turn,
            decoder,
            large,
        } = &mut *download;
        if decoder.buffered() < LARGE_OBJECT {
            *large = None;
        } else if large.is_none() {
            let wait = timeout(LARGE_OBJECT_WAIT, self.large_objects.acquire());
            *large = Some(wait.await.ok().and_then(Result::ok));
        }
        let Some(chunk) = self.in_time(turn.during(next_chunk(body))).await?? else {
            let list = download.decoder.finish().map_err(|error| match error {
                DecodeError::NotConverted => Status::not_acceptable(error.to_string()).into(),
                other => ReadError::Unreadable(other),
            })?;
            return Ok(Some((Piece::Last(list), None)));
        };
        for _ in 0..chunk.len() / DECODED_PER_STEP {
            consume_budget().await;
        }
        let piece = Piece::Objects {
            objects: decoder.push(&chunk).map_err(ReadError::Unreadable)?,
            buffered: decoder.buffered(),
        };
        Ok(Some((piece, Some(download))))
    }

    async fn in_time<T>(&self, step: impl Future<Output = T>) -> Result<T, ReadError> {
        let silence = if self.upstream.speaks_http2() {
            HTTP2_SILENCE
        } else {
            HTTP1_SILENCE
        };
        let silent = |_| {
            Status::unavailable(format!(
                "the API server was silent for {} s",
                silence.as_secs()
            ))
        };
        timeout(silence, step)
            .await
            .map_err(silent)
            .map_err(ReadError::Lost)
    }
}

fn uri(spec: &QuerySpec, source: &Source, parameters: &[(&str, String)]) -> String {
    let (namespace, name) = match source {
        Source::Namespace(namespace) => (namespace.clone(), String::new()),
        Source::Name(name) => (Namespace::all(), format!("metadata.name={name}")),
    };
    let selectors = [
        ("labelSelector", spec.label_selector.clone()),
        (
            "fieldSelector",
            all_of([name.as_str(), &spec.field_selector]),
        ),
    ];
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(parameters)
        .extend_pairs(
            selectors
                .iter()
                .filter(|(_, selector)| !selector.is_empty()),
        )
        .extend_pairs(spec.codec.encoding().upstream_query())
        .extend_pairs(&spec.other_parameters)
        .finish();
    format!("{}?{query}", spec.resource.path(&namespace))
}

async fn next_event(
    body: &mut Body,
    frames: &mut Frames,
    codec: &Codec,
) -> Result<Option<Decoded>, ReadError> {
    loop {
        if let Some(frame) = frames.next().map_err(ReadError::Unreadable)? {
            return codec
                .decode_event(&frame)
                .map(Some)
                .map_err(ReadError::Unreadable);
        }
        match next_chunk(body).await? {
            Some(chunk) => frames.push(chunk),
            None if frames.finish().is_ok() => return Ok(None),
            None => {
                return Err(ReadError::Lost(Status::bad_gateway(
                    "the stream ended inside an event",
                )));
            }
        }
    }
}

async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>, ReadError> {
    let frame = body.frame().await.transpose().map_err(broken_off)?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

fn broken_off(error: upstream::BoxError) -> ReadError {
    ReadError::Lost(Status::unavailable(format!("the reply broke off: {error}")))
}

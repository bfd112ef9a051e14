//! One namespace's list or watch of one query, read from the API server.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, header};
use http_body_util::BodyExt;
use tokio::time::{sleep, timeout};

use super::{
    backoff::Backoff,
    budget::{Budget, Charge},
    failure::{Attempt, Failure},
};
use crate::{
    merge::{Namespace, Object, Rv},
    upstream::{self, Body, Identity, Upstream},
    wire::{Codec, DecodeError, Decoded, Encoding, Frames, List, Resource, Status},
};

/// HTTP/1.1 has no pings, so there a watch must end by itself well within 45 s, and silence
/// beyond that means a dead connection.
const HTTP1_WATCH: Duration = Duration::from_secs(33);
const HTTP1_SILENCE: Duration = Duration::from_secs(40);
/// Pings find a dead HTTP/2 connection. This finds one dead stream: two bookmarks are overdue.
const HTTP2_SILENCE: Duration = Duration::from_secs(130);

/// Which state a list asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    Latest,
    Exactly(Rv),
    NotOlderThan(Rv),
}

#[derive(Clone)]
pub struct Reader {
    pub upstream: Upstream,
    pub bytes: Arc<Budget>,
    pub resource: Arc<Resource>,
    pub encoding: Encoding,
    pub label_selector: String,
    pub field_selector: String,
    pub codec: Codec,
}

/// An open upstream watch.
pub struct Events {
    body: Body,
    frames: Frames,
    silence: Duration,
}

/// Why an upstream watch gives no more events.
pub enum End {
    Closed,
    Failed(Failure),
    /// Reconnecting would only bring the same event again.
    Unreadable(Failure),
}

impl Reader {
    pub async fn list(&self, namespace: &Namespace, at: At) -> Result<(List, Charge), Failure> {
        let (list, mut charge) = self.read_list(namespace, at, None).await?;
        if list.more {
            let error = DecodeError::Malformed("it is paged, though no limit was given");
            return Err(self.attempt("list", namespace).unreadable(error));
        }
        charge.resize(list.objects.iter().map(Object::weight).sum())?;
        Ok((list, charge))
    }

    /// The revision that a list would have, and the codec that it teaches, without its objects.
    pub async fn revision(
        &self,
        namespace: &Namespace,
        at: At,
    ) -> Result<(Option<Rv>, Codec), Failure> {
        let (list, _) = self
            .read_list(namespace, at, Some(("limit", "1".into())))
            .await?;
        Ok((list.rv, list.codec))
    }

    pub async fn watch(
        &self,
        namespace: &Namespace,
        from: Rv,
        lifetime: Duration,
    ) -> Result<Events, Failure> {
        let lifetime = if self.upstream.speaks_http2() {
            lifetime
        } else {
            lifetime.min(HTTP1_WATCH)
        };
        let parameters = vec![
            ("watch", "true".into()),
            ("allowWatchBookmarks", "true".into()),
            ("resourceVersion", from.to_string()),
            ("timeoutSeconds", lifetime.as_secs().max(1).to_string()),
        ];
        let body = self
            .get(self.attempt("watch", namespace), &parameters)
            .await?;
        Ok(Events {
            body,
            frames: self.codec.frames(),
            silence: self.silence(),
        })
    }

    pub async fn next_event(
        &self,
        namespace: &Namespace,
        codec: &Codec,
        events: &mut Events,
    ) -> Result<Decoded, End> {
        let attempt = self.attempt("watch", namespace);
        let unreadable = |error| End::Unreadable(attempt.unreadable(error));
        loop {
            if let Some(frame) = events.frames.next().map_err(unreadable)? {
                return codec.decode_event(&frame).map_err(unreadable);
            }
            match next_chunk(&mut events.body, events.silence).await {
                Ok(Some(chunk)) => events.frames.push(chunk),
                Ok(None) if events.frames.finish().is_ok() => return Err(End::Closed),
                Ok(None) => {
                    return Err(End::Failed(
                        attempt.lost(Status::bad_gateway("the stream ended inside an event")),
                    ));
                }
                Err(status) => return Err(End::Failed(attempt.lost(status))),
            }
        }
    }

    /// Whether the account may use `verb` here, found at the least cost to the API server.
    pub async fn may(&self, verb: &'static str, namespace: &Namespace) -> Result<bool, Failure> {
        let mut parameters = vec![("resourceVersion", "0".into())];
        if verb == "watch" {
            parameters.extend([("watch", "true".into()), ("timeoutSeconds", "1".into())]);
        }
        match self.get(self.attempt(verb, namespace), &parameters).await {
            Ok(_) => Ok(true),
            Err(failure) if failure.refused.is_some() => Ok(false),
            // Authorization comes first, so it was passed.
            Err(failure) if matches!(failure.status.code, 400 | 405 | 422) => Ok(true),
            Err(failure) => Err(failure),
        }
    }

    pub fn attempt<'a>(&'a self, verb: &'static str, namespace: &'a Namespace) -> Attempt<'a> {
        Attempt {
            verb,
            resource: &self.resource,
            namespace,
        }
    }

    async fn read_list(
        &self,
        namespace: &Namespace,
        at: At,
        limit: Option<(&'static str, String)>,
    ) -> Result<(List, Charge), Failure> {
        let mut parameters = Vec::from_iter(limit);
        if let At::Exactly(rv) | At::NotOlderThan(rv) = at {
            let rule = if at == At::Exactly(rv) {
                "Exact"
            } else {
                "NotOlderThan"
            };
            parameters.extend([
                ("resourceVersion", rv.to_string()),
                ("resourceVersionMatch", rule.into()),
            ]);
        }
        let attempt = self.attempt("list", namespace);
        let mut body = self.get_patiently(attempt, &parameters).await?;
        let mut charge = self.bytes.no_charge();
        let mut bytes = Vec::new();
        while let Some(chunk) = next_chunk(&mut body, self.silence())
            .await
            .map_err(|status| attempt.lost(status))?
        {
            charge.resize(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        let list = self
            .codec
            .decode_list(&bytes)
            .map_err(|error| attempt.unreadable(error))?;
        Ok((list, charge))
    }

    /// Sits out brief throttling: a client's retry would repeat every other namespace's list too.
    async fn get_patiently(
        &self,
        attempt: Attempt<'_>,
        parameters: &[(&str, String)],
    ) -> Result<Body, Failure> {
        const RETRIES: usize = 2;
        const BRIEF: Duration = Duration::from_secs(2);
        let mut backoff = Backoff::default();
        for _ in 0..RETRIES {
            match self.get(attempt, parameters).await {
                Err(Failure { status, .. })
                    if status.code == 429 && status.retry_after <= Some(BRIEF) =>
                {
                    sleep(backoff.next(status.retry_after)).await;
                }
                other => return other,
            }
        }
        self.get(attempt, parameters).await
    }

    async fn get(
        &self,
        attempt: Attempt<'_>,
        parameters: &[(&str, String)],
    ) -> Result<Body, Failure> {
        let request = Request::get(self.uri(attempt.namespace, parameters))
            .header(
                header::ACCEPT,
                self.encoding.upstream_accept(attempt.verb == "watch"),
            )
            .header(header::ACCEPT_ENCODING, "identity")
            .body(upstream::empty())
            .map_err(|error| {
                Status::bad_request(format!("the request cannot be sent upstream: {error}"))
            })?;
        let response =
            match timeout(self.silence(), self.upstream.send(Identity::Own, request)).await {
                Ok(Ok(response)) => response,
                Ok(Err(error)) => return Err(attempt.lost(error.status())),
                Err(_) => return Err(attempt.lost(silent(self.silence()))),
            };
        let (head, mut body) = response.into_parts();
        if head.status == http::StatusCode::OK {
            return Ok(body);
        }
        const LONGEST_ERROR: usize = 64 * 1024;
        let mut text = Vec::new();
        while text.len() < LONGEST_ERROR
            && let Ok(Some(chunk)) = next_chunk(&mut body, self.silence()).await
        {
            text.extend_from_slice(&chunk);
        }
        Err(attempt.rejected(Status::from_reply(head.status, &head.headers, &text)))
    }

    fn uri(&self, namespace: &Namespace, parameters: &[(&str, String)]) -> String {
        let selectors = [
            ("labelSelector", &self.label_selector),
            ("fieldSelector", &self.field_selector),
        ];
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .extend_pairs(
                selectors
                    .iter()
                    .filter(|(_, selector)| !selector.is_empty()),
            )
            .extend_pairs(self.encoding.upstream_query())
            .finish();
        format!("{}?{query}", self.resource.path(namespace))
    }

    fn silence(&self) -> Duration {
        if self.upstream.speaks_http2() {
            HTTP2_SILENCE
        } else {
            HTTP1_SILENCE
        }
    }
}

async fn next_chunk(body: &mut Body, silence: Duration) -> Result<Option<Bytes>, Status> {
    match timeout(silence, body.frame()).await {
        Ok(None) => Ok(None),
        Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
        Ok(Some(Err(error))) => Err(Status::unavailable(format!("the reply broke off: {error}"))),
        Err(_) => Err(silent(silence)),
    }
}

fn silent(silence: Duration) -> Status {
    Status::unavailable(format!(
        "the API server was silent for {} s",
        silence.as_secs()
    ))
}

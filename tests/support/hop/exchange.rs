//! One request's way through the hop, and its reply's way back.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Cut, Fault, Rewrite, Seen, Shared};

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A reset discards what is still queued, so half a frame gets this long to leave first.
const FLUSH: Duration = Duration::from_millis(30);

pub(super) async fn answer(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let seen = Arc::new(Seen::new(&head));
    shared.record.lock().requests.push(seen.clone());
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();

    let held = |fault: &Fault| matches!(fault, Fault::HoldRequest);
    shared.let_go(&seen, held).await;
    let mut target = seen.target.clone();
    let (mut cut, mut rewrite, mut headers) = (None, None, end_to_end(head.headers));
    for fault in shared.faults(&seen) {
        match fault {
            Fault::Answer(code) => return Ok(refusal(code, None)),
            Fault::AnswerLater(code, seconds) => return Ok(refusal(code, Some(seconds))),
            Fault::Reset => return Err(reset()),
            Fault::Cut(how) => cut = Some(how),
            Fault::RewriteTarget(change) => target = change(&target),
            Fault::OnlyJson => _ = headers.remove(header::ACCEPT),
            Fault::RewriteReply(change) => rewrite = Some(change),
            Fault::HoldRequest | Fault::HoldReply | Fault::Stall => {}
        }
    }

    // Frames can be told apart only in plain text.
    headers.remove(header::ACCEPT_ENCODING);
    let request = shared.api_server.request(head.method, &target);
    let sent = request.headers(headers).body(body).send().await;
    let upstream = sent.map_err(io::Error::other)?;
    let status = upstream.status();
    seen.answered.get_or_init(|| status.as_u16());
    let held = |fault: &Fault| matches!(fault, Fault::HoldReply);
    shared.let_go(&seen, held).await;

    let headers = end_to_end(upstream.headers().clone());
    let is_json = headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"application/json"));
    let (to_cut, cuts) = watch::channel(cut);
    if status.is_success() {
        shared.record.lock().open.push((seen.clone(), to_cut));
    }
    let relay = Relay {
        shared,
        seen,
        upstream,
        by_line: is_json && status.is_success(),
        buffer: BytesMut::new(),
        rewrite,
        cuts,
    };
    let frames = futures::stream::try_unfold(Step::Relay(Box::new(relay)), Step::advance);
    let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

enum Step {
    Relay(Box<Relay>),
    End,
    Reset,
}

impl Step {
    async fn advance(self) -> io::Result<Option<(Frame<Bytes>, Self)>> {
        let mut relay = match self {
            Self::Relay(relay) => relay,
            Self::End => return Ok(None),
            Self::Reset => {
                tokio::time::sleep(FLUSH).await;
                return Err(reset());
            }
        };
        let mut cuts = relay.cuts.clone();
        let at_once =
            |cut: &Option<Cut>| matches!(cut, Some(Cut::End | Cut::Reset | Cut::Error(_)));
        let frame = tokio::select! {
            biased;
            true = async { cuts.wait_for(at_once).await.is_ok() } => Some(Bytes::new()),
            frame = relay.next_unstalled() => frame?,
        };
        let Some(frame) = frame else {
            return Ok(None);
        };
        let half = frame.slice(..frame.len() / 2);
        let cut = *cuts.borrow();
        let (data, next) = match cut {
            None => (frame, Self::Relay(relay)),
            Some(Cut::End) => return Ok(None),
            Some(Cut::Reset) => return Err(reset()),
            Some(Cut::InsideFrame) => (half, Self::Reset),
            Some(Cut::EndInsideFrame) => (half, Self::End),
            Some(Cut::Error(code)) => {
                let event = json!({"type": "ERROR", "object": status(code, None)});
                (format!("{event}\n").into(), Self::End)
            }
        };
        Ok(Some((Frame::data(data), next)))
    }
}

struct Relay {
    shared: Arc<Shared>,
    seen: Arc<Seen>,
    upstream: reqwest::Response,
    /// Compact JSON has one event, or one whole list, to a line.
    by_line: bool,
    buffer: BytesMut,
    rewrite: Option<Rewrite>,
    cuts: watch::Receiver<Option<Cut>>,
}

impl Relay {
    async fn next_unstalled(&mut self) -> io::Result<Option<Bytes>> {
        let frame = match self.by_line {
            true => self.next_line().await?.map(|line| self.rewritten(line)),
            false => self.upstream.chunk().await.map_err(io::Error::other)?,
        };
        let stalled = |fault: &Fault| matches!(fault, Fault::Stall);
        self.shared.let_go(&self.seen, stalled).await;
        Ok(frame)
    }

    async fn next_line(&mut self) -> io::Result<Option<Bytes>> {
        let mut searched = 0;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer[searched..]) {
                return Ok(Some(self.buffer.split_to(searched + end + 1).freeze()));
            }
            searched = self.buffer.len();
            match self.upstream.chunk().await.map_err(io::Error::other)? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok((searched > 0).then(|| self.buffer.split().freeze())),
            }
        }
    }

    fn rewritten(&self, line: Bytes) -> Bytes {
        let Some(change) = &self.rewrite else {
            return line;
        };
        let mut value = serde_json::from_slice(&line).expect("JSON on one line");
        change(&mut value);
        format!("{value}\n").into()
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let mut record = self.shared.record.lock();
        record
            .open
            .retain(|(seen, _)| !Arc::ptr_eq(seen, &self.seen));
    }
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in [
        header::HOST,
        header::CONNECTION,
        header::CONTENT_LENGTH,
        header::TRANSFER_ENCODING,
    ] {
        headers.remove(name);
    }
    headers
}

fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

fn refusal(code: u16, retry_after: Option<u64>) -> Response<Body> {
    let body = Full::from(status(code, retry_after).to_string());
    let mut response = Response::builder()
        .status(StatusCode::from_u16(code).expect("an HTTP status code"))
        .header(header::CONTENT_TYPE, "application/json");
    if let Some(seconds) = retry_after {
        response = response.header(header::RETRY_AFTER, seconds);
    }
    let body = body.map_err(|never| match never {}).boxed_unsync();
    response.body(body).expect("a valid response")
}

fn status(code: u16, retry_after: Option<u64>) -> Value {
    let reason = match code {
        400 => "BadRequest",
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        405 => "MethodNotAllowed",
        410 => "Expired",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        504 => "Timeout",
        _ => "InternalError",
    };
    let mut status = json!({
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": "staged by the test hop",
        "reason": reason,
        "code": code,
    });
    if let Some(seconds) = retry_after {
        status["details"] = json!({"retryAfterSeconds": seconds});
    }
    status
}

//! An HTTP/2 connection.
//!
//! It uses h2 directly. hyper's client sends no ping on demand, and does not always tell a stream
//! that the server refused from one that it may have taken.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use futures::future::{Either, select};
use h2::{Ping, Reason, RecvStream, SendStream, client::SendRequest};
use http::{
    HeaderName, Request, Response, Version,
    header::{CONNECTION, CONTENT_LENGTH, HOST, TE, TRANSFER_ENCODING, UPGRADE},
};
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;

use super::{
    body::{Body, boxed},
    dial::Io,
    error::Failure,
    liveness::{Liveness, Redial},
};
use crate::telemetry::{Share, metrics::METRICS};

/// The most that a stream whose reader has stalled can hold, and that an event on the same
/// connection can find ahead of it for each list.
pub const STREAM_WINDOW: u32 = 512 << 10;
const MAX_STREAMS: u32 = 500;
/// Room for every stream to stall, so that those which do cannot starve the rest.
const CONNECTION_WINDOW: u32 = 2 * MAX_STREAMS * STREAM_WINDOW;
/// Replies can carry a Warning header for each mistake in an object.
const MAX_REPLY_HEAD: u32 = 1 << 20;
/// These concern one HTTP/1.1 connection. HTTP/2 forbids them.
pub const HOP_HEADERS: [HeaderName; 6] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// It closes once it and all of its slots are dropped.
pub struct Multiplexed {
    sender: SendRequest<Bytes>,
    pub liveness: Arc<Liveness>,
    load: Mutex<Load>,
    _open: Share,
}

/// In the extensions of a reply: the quickest answer that its connection has had, a ping's included.
#[derive(Clone, Copy)]
pub struct RoundTrip(pub Duration);

struct Load {
    round_trip: Duration,
    streams: usize,
    last_used: Instant,
}

impl Multiplexed {
    pub async fn handshake(io: Box<dyn Io>, redial: Redial) -> anyhow::Result<Arc<Self>> {
        let liveness = Arc::new(Liveness::default());
        let (sender, mut connection) = h2::client::Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(0)
            .max_header_list_size(MAX_REPLY_HEAD)
            // Dropping a cache cancels many streams at once, with frames still on their way.
            .max_concurrent_reset_streams(MAX_STREAMS as usize)
            .max_local_error_reset_streams(None)
            .handshake(liveness.observe(io))
            .await?;
        let pings = connection.ping_pong();
        let mut pings = pings.ok_or_else(|| anyhow!("h2 offers no pings"))?;

        // A request beyond the server's limit would wait in silence, perhaps behind watches, so
        // none is sent until the limit is known. It comes before the answer to a ping.
        let pinged = Instant::now();
        tokio::select! { biased; end = &mut connection => {
                end?;
                anyhow::bail!("the connection was closed at once");
            }
            pong = pings.ping(Ping::opaque()) => pong?,
        };
        let limit = sender.current_max_send_streams();
        ensure!(limit > 0, "the server allows no HTTP/2 streams");

        let monitor = liveness.clone().monitor(pings, redial);
        tokio::spawn(async move {
            // Each stream reports the error.
            select(pin!(connection), pin!(monitor)).await;
        });
        Ok(Arc::new(Self {
            sender,
            liveness,
            load: Mutex::new(Load {
                round_trip: pinged.elapsed(),
                streams: 0,
                last_used: Instant::now(),
            }),
            _open: Share::one_of(&METRICS.upstream_connections),
        }))
    }

    /// Room for one more stream, unless the connection is full.
    pub fn reserve(self: &Arc<Self>) -> Option<Slot> {
        let limit = self.sender.current_max_send_streams();
        let mut load = self.load.lock();
        (load.streams < limit.min(MAX_STREAMS as usize)).then(|| {
            load.streams += 1;
            Slot(self.clone())
        })
    }

    /// Whether it takes no more requests. After a GOAWAY the earlier ones go on.
    pub fn is_closed(&self) -> bool {
        let mut nobody = Context::from_waker(Waker::noop());
        let readiness = self.sender.clone().poll_ready(&mut nobody);
        matches!(readiness, Poll::Ready(Err(_)))
    }

    pub fn idle_time(&self) -> Duration {
        match &*self.load.lock() {
            Load {
                streams: 0,
                last_used,
                ..
            } => last_used.elapsed(),
            _ => Duration::ZERO,
        }
    }
}

/// One stream's place on a connection.
pub struct Slot(Arc<Multiplexed>);

impl Slot {
    pub async fn send(self, request: Request<Body>) -> Result<Response<Body>, Failure> {
        let (mut head, body) = request.into_parts();
        head.version = Version::HTTP_2;
        for name in HOP_HEADERS.into_iter().chain([HOST]) {
            head.headers.remove(name);
        }
        if !head.method.is_safe() {
            if let Some(length) = body.size_hint().exact() {
                head.headers.entry(CONTENT_LENGTH).or_insert(length.into());
            }
            // A write that is lost on a dead connection could not be sent again.
            self.0.liveness.confirm().await;
        }

        let (request, has_body) = (Request::from_parts(head, ()), !body.is_end_stream());
        let sent = Instant::now();
        let opened = self.0.sender.clone().send_request(request, !has_body);
        let (reply, stream) = opened.map_err(Failure::untaken)?;
        let liveness = self.0.liveness.clone();
        let mut reply = pin!(liveness.expecting(reply));
        let reply = if has_body {
            match select(Box::pin(upload(body, stream)), &mut reply).await {
                Either::Left(((), reply)) => reply.await,
                Either::Right((reply, rest)) => {
                    tokio::spawn(rest);
                    reply
                }
            }
        } else {
            reply.await
        };
        let (mut head, stream) = reply.map_err(classify)?.into_parts();
        let round_trip = {
            let round_trip = &mut self.0.load.lock().round_trip;
            *round_trip = sent.elapsed().min(*round_trip);
            *round_trip
        };
        head.extensions.insert(RoundTrip(round_trip));
        let length = head.headers.get(CONTENT_LENGTH);
        let body = Download {
            remaining: length.and_then(|length| length.to_str().ok()?.parse().ok()),
            stream,
            _slot: self,
        };
        Ok(Response::from_parts(head, boxed(body)))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut load = self.0.load.lock();
        load.streams -= 1;
        load.last_used = Instant::now();
    }
}

/// RFC 9113, section 8.7. h2 gives the server's GOAWAY only to the streams above its last id.
fn classify(error: h2::Error) -> Failure {
    if error.is_remote() && (error.is_go_away() || error.reason() == Some(Reason::REFUSED_STREAM)) {
        Failure::untaken(error)
    } else {
        Failure::lost(error)
    }
}

/// A failure shows in the reply.
async fn upload(mut body: Body, mut stream: SendStream<Bytes>) {
    let sent = poll_fn(|cx| {
        loop {
            if stream.poll_reset(cx)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            // Reads no faster than the server does.
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                ready!(stream.poll_capacity(cx)).ok_or(Reason::CANCEL)??;
            }
            let frame = ready!(Pin::new(&mut body).poll_frame(cx)).transpose();
            let frame = frame.map_err(|_| Reason::CANCEL)?;
            return Poll::Ready(match frame.map(Frame::into_data) {
                Some(Ok(data)) if !body.is_end_stream() => {
                    stream.send_data(data, false)?;
                    continue;
                }
                Some(Ok(last)) => stream.send_data(last, true),
                Some(Err(frame)) => stream.send_trailers(frame.into_trailers().unwrap_or_default()),
                None => stream.send_data(Bytes::new(), true),
            });
        }
    });
    if sent.await.is_err() {
        stream.send_reset(Reason::CANCEL);
    }
}

struct Download {
    stream: RecvStream,
    remaining: Option<u64>,
    _slot: Slot,
}

impl http_body::Body for Download {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(data) = ready!(self.stream.poll_data(cx)?) else {
            let trailers = ready!(self.stream.poll_trailers(cx)?);
            return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
        };
        // It fails only once the stream has ended, which the next poll shows.
        let _ = self.stream.flow_control().release_capacity(data.len());
        self.remaining = (self.remaining).map(|bytes| bytes.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}

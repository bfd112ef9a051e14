//! Accepts connections and speaks HTTP/1.1 and HTTP/2 on them, within the limits.

use std::{
    convert::Infallible,
    future::poll_fn,
    io,
    net::{Ipv4Addr, SocketAddr},
    ops::RangeInclusive,
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use anyhow::anyhow;
use aws_lc_rs::digest::{SHA256, digest};
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, StatusCode, Version, header::CONNECTION};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use socket2::{Domain, SockRef, TcpKeepalive, Type};
use tokio::{
    io::AsyncWrite,
    net::{TcpListener, TcpStream},
    time::{Instant, timeout},
};
use tokio_util::{
    either::Either,
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{
    activity::{Activity, Observed, Overdue},
    gather::Gathering,
    heads::{self, Heads},
    shared_io::SharedIo,
    tls::Certificates,
};
use crate::{
    config::limits::Limits,
    server::reply,
    telemetry::metrics::Limit,
    upstream::{Body, Holding, boxed},
    wire::Status,
};

/// Above the ports that Linux gives to outgoing connections.
const FREE_PORTS: RangeInclusive<u16> = 61_000..=65_535;
const BACKLOG: i32 = 4096;
/// With the probes or the ping that follow, a client that vanished is noticed within 40 s.
const QUIET: Duration = Duration::from_secs(20);
/// A head up to this much over the limit is still read, so that its refusal can be a Status.
const HEAD_SLACK: usize = 64 << 10;
const REFUSAL_WAIT: Duration = Duration::from_secs(1);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// One type for both, like the handler, because hyper's server is compiled anew for each.
type Io = Either<Observed<TcpStream>, Box<Gathering<Observed<TcpStream>>>>;

pub trait Handler: Send + Sync + 'static {
    fn handle(&self, request: Request<Body>) -> BoxFuture<'_, Response<Body>>;
}

/// `flag` is the one that set the address. For port 0, the same `seed` gives the same port while
/// that is free: kubectl keeps a cache for each port, and nsmux a state folder.
pub fn bind(address: SocketAddr, flag: &str, seed: &str) -> anyhow::Result<TcpListener> {
    if address.port() == 0 {
        let hash = digest(&SHA256, format!("{flag} {seed}").as_bytes());
        let hash = u32::from_be_bytes(*hash.as_ref().first_chunk().unwrap_or(&[0; 4]));
        let ports = FREE_PORTS.cycle().skip(hash as usize % FREE_PORTS.len());
        let mut listeners = (ports.take(64)).map(|port| open_any((address.ip(), port).into()));
        if let Some(listener) = listeners.find_map(Result::ok) {
            return Ok(listener);
        }
    }
    open_any(address).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => "; to serve beside another nsmux, add --free-ports",
            _ => "",
        };
        anyhow!("cannot listen on {address} (see {flag}): {error}{advice}")
    })
}

fn open_any(address: SocketAddr) -> io::Result<TcpListener> {
    match open(address) {
        // [::] means every address, also on a machine without IPv6.
        Err(error)
            if address.is_ipv6()
                && address.ip().is_unspecified()
                && error.kind() != io::ErrorKind::AddrInUse =>
        {
            open((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        listener => listener,
    }
}

fn open(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

pub struct Server {
    handler: Box<dyn Handler>,
    certificates: Option<Arc<Certificates>>,
    http: auto::Builder<TokioExecutor>,
    max_header_bytes: usize,
    heads: Heads,
    /// For a client whose head is refused.
    advice: &'static str,
    header_timeout: Duration,
}

impl Server {
    pub fn new(
        handler: impl Handler,
        certificates: Option<Arc<Certificates>>,
        limits: &Limits,
    ) -> Self {
        let advice = "shorten it, or raise nsmux's --max-header-bytes";
        let head = (limits.max_header_bytes, HEAD_SLACK, advice);
        Self::with_heads(Box::new(handler), certificates, limits, head)
    }

    /// Probes and scrapers send small heads, and nobody needs a token to reach this port.
    pub fn admin(handler: impl Handler, limits: &Limits) -> Self {
        let largest = heads::ORDINARY_BYTES;
        let head = (largest, largest, "the admin port takes no larger one");
        Self::with_heads(Box::new(handler), None, limits, head)
    }

    fn with_heads(
        handler: Box<dyn Handler>,
        certificates: Option<Arc<Certificates>>,
        limits: &Limits,
        (max_header_bytes, slack, advice): (usize, usize, &'static str),
    ) -> Self {
        let saturated = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let head = max_header_bytes.saturating_add(slack);
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .header_read_timeout(None)
            .max_headers(512)
            .max_buf_size(head);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(QUIET)
            .keep_alive_timeout(QUIET)
            .max_header_list_size(saturated(head))
            // Some clients wait in silence at this limit, so --max-watchers must come first.
            .max_concurrent_streams(saturated(limits.max_watchers.saturating_mul(2)).max(1000))
            // A program that stops cancels all of its requests at once.
            .max_pending_accept_reset_streams(1024)
            // Little enough that a list is encrypted while it is still in the processor's cache.
            .max_send_buf_size(128 << 10)
            // Uploads that upstream is slow to take must not hold up the others.
            .initial_stream_window_size(1 << 20)
            .initial_connection_window_size(64 << 20);
        Self {
            handler,
            certificates,
            http,
            max_header_bytes,
            heads: Heads::new(max_header_bytes),
            advice,
            header_timeout: limits.header_timeout,
        }
    }

    /// Serves until `shutdown`, then until every connection has finished its requests.
    pub async fn run(self, listener: TcpListener, shutdown: CancellationToken) {
        let (server, sockets) = (Arc::new(self), TaskTracker::new());
        let mut failing = false;
        while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
            let was_failing = std::mem::replace(&mut failing, accepted.is_err());
            match accepted {
                Ok((socket, _)) => {
                    // A token of its own, so that connections do not contend for one lock.
                    let shutdown = shutdown.child_token();
                    sockets.spawn(server.clone().greet(socket, sockets.clone(), shutdown));
                }
                // Most likely no file descriptor is left, and only time can help.
                Err(error) => {
                    if !was_failing {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        sockets.close();
        sockets.wait().await;
    }

    async fn greet(
        self: Arc<Self>,
        socket: TcpStream,
        sockets: TaskTracker,
        shutdown: CancellationToken,
    ) {
        let keepalive = TcpKeepalive::new()
            .with_time(QUIET)
            .with_interval(QUIET / 4)
            .with_retries(4);
        // These fail only if the client has gone already, which the first read will show.
        let _ = socket.set_nodelay(true);
        let _ = SockRef::from(&socket).set_tcp_keepalive(&keepalive);

        let activity = Activity::new(Instant::now());
        let socket = Observed {
            io: socket,
            activity: activity.clone(),
            _open: sockets.token(),
        };
        let io = match &self.certificates {
            None => Either::Left(socket),
            Some(certificates) => {
                let handshake = timeout(self.header_timeout, secure(socket, certificates));
                // Boxed, so that plain connections do not carry the room for TLS.
                match Box::pin(shutdown.run_until_cancelled(handshake)).await {
                    Some(Ok(Ok(stream))) => Either::Right(stream),
                    Some(Ok(Err(error))) => {
                        return tracing::debug!("a TLS handshake failed: {error}");
                    }
                    Some(Err(_)) => return Limit::HeaderTimeout.hit(),
                    None => return,
                }
            }
        };
        self.serve(io, activity, shutdown).await;
    }

    async fn serve(self: &Arc<Self>, io: Io, activity: Activity, shutdown: CancellationToken) {
        let is_http2 = matches!(&io, Either::Right(tls) if tls.is_http2());
        let direct = SharedIo::new(io);
        let (reading, meter) = self.heads.meter(direct.share(false), activity.clone());
        let io = tokio::io::join(reading, direct.share(is_http2));
        let service = service_fn(|request: Request<Incoming>| {
            let must_close = meter.end_head();
            let (server, busy) = (
                self.clone(),
                activity.begin_request(request.version() == Version::HTTP_2),
            );
            // Boxed, so that a watch does not keep the memory of the future that began it.
            async move {
                let mut response = server.answer(request).await;
                if must_close && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                    let close = HeaderValue::from_static("close");
                    response.headers_mut().insert(CONNECTION, close);
                }
                Ok::<_, Infallible>(response.map(|body| Holding::new(body, busy)))
            }
            .boxed()
        });
        let mut connection = pin!(
            self.http
                .serve_connection_with_upgrades(TokioIo::new(io), service)
        );
        // In a task of its own, or each event on the connection would poll its timer and its token.
        let closing = until_closing(activity.clone(), self.header_timeout, shutdown);
        let mut closing = Some(AbortOnDropHandle::new(tokio::spawn(closing)));
        let ended = poll_fn(|cx| {
            if let Some(Poll::Ready(overdue)) = closing.as_mut().map(|task| task.poll_unpin(cx)) {
                if matches!(overdue, Ok(Overdue::Head)) {
                    Limit::HeaderTimeout.hit();
                    return Poll::Ready(Ok(()));
                }
                closing = None;
                connection.as_mut().graceful_shutdown();
            }
            let polled = connection.as_mut().poll(cx);
            if polled.is_pending() && is_http2 {
                let _ = direct.with(|io| io.poll_flush(cx))?;
            }
            polled
        })
        .await;
        if meter.was_refused() {
            Limit::HeaderBytes.hit();
            if meter.is_http1() {
                let refusal = Status::too_many_requests(
                    "too many large request heads are unfinished: try again, or shorten this one",
                );
                let refusal = heads::refuse(direct.share(false), refusal);
                let _ = Box::pin(timeout(REFUSAL_WAIT, refusal)).await;
            }
        }
        if let Err(error) = ended {
            if error
                .downcast_ref()
                .is_some_and(hyper::Error::is_parse_too_large)
            {
                Limit::HeaderBytes.hit();
            }
            tracing::debug!("a client's connection broke: {error}");
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let target = request
            .uri()
            .path_and_query()
            .map_or(0, |target| target.as_str().len());
        let headers = request.headers().iter();
        let headers: usize = headers
            .map(|(name, value)| name.as_str().len() + value.len() + 4)
            .sum();
        if target + headers > self.max_header_bytes {
            Limit::HeaderBytes.hit();
            let (limit, advice) = (self.max_header_bytes, self.advice);
            return reply(Status::with_code(
                431,
                format!("the request's head is over {limit} bytes: {advice}"),
            ));
        }
        self.handler.handle(request.map(boxed)).await
    }
}

/// At shutdown, a connection is closed as gently as an idle one.
async fn until_closing(
    activity: Activity,
    header_timeout: Duration,
    shutdown: CancellationToken,
) -> Overdue {
    let overdue = shutdown.run_until_cancelled(activity.overdue(header_timeout));
    overdue.await.unwrap_or(Overdue::Idle)
}

async fn secure(
    mut socket: Observed<TcpStream>,
    certificates: &Certificates,
) -> io::Result<Box<Gathering<Observed<TcpStream>>>> {
    let mut first = [TLS_HANDSHAKE_RECORD];
    socket.io.peek(&mut first).await?;
    if first != [TLS_HANDSHAKE_RECORD] {
        refuse_plain_http(&mut socket.io).await?;
        return Err(io::Error::other("the client sent plain HTTP"));
    }
    certificates
        .current()
        .acceptor
        .accept(socket)
        .await
        .map(|stream| Box::new(Gathering::new(stream)))
}

async fn refuse_plain_http(socket: &mut TcpStream) -> io::Result<()> {
    let refuse = service_fn(|_| async {
        Ok::<_, Infallible>(reply(Status::bad_request(
            "this port of nsmux speaks HTTPS: use https://",
        )))
    });
    hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(socket), refuse)
        .await
        .map_err(io::Error::other)
}

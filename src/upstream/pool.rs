//! The connections of one TLS identity.
//!
//! hyper's own pool never opens a second HTTP/2 connection, so a Lease renewal would wait behind
//! a hundred watches.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::{Duration, Instant, SystemTime},
};

use anyhow::anyhow;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::{HeaderValue, Request, Response, Uri, Version, header::HOST, request::Parts};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use super::{
    body::{Body, boxed},
    dial::{Dialer, Io, Purpose},
    error::{Failure, SendError},
    liveness::Redial,
    multiplexed::{Multiplexed, Slot},
    pace::Pacer,
    replay::Replay,
    tls::Tls,
};
use crate::telemetry::{Share, metrics::METRICS};

/// For TCP, a proxy, TLS and HTTP/2 together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between a failed dial and the next.
const REDIAL_PAUSE: Duration = Duration::from_millis(100);
/// How long a request waits for a dial while the server is known to be unreachable.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(1);
/// A failed dial that is older than this says nothing about the next.
const OUTAGE_MEMORY: Duration = Duration::from_secs(30);
/// Below the API server's 90 s, so that a write never races with its closing a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(45);
/// HTTP/1.1 has no ping to show that a connection outlived sleep or a dropped VPN.
const HTTP1_IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_PARALLEL_DIALS: usize = 16;
/// The API server's streams for a connection. Those who come after so many dial another at once.
const REQUESTS_PER_DIAL: usize = 100;
/// The pause before each new try of a request that the server did not take, in milliseconds.
const RESEND_PAUSES: [u64; 8] = [0, 0, 0, 10, 30, 100, 300, 1000];
/// The same for one that found no seat because of nsmux's own reads.
const SEAT_PAUSES: [u64; 8] = [2, 5, 10, 20, 50, 100, 200, 400];

type Dial = Shared<BoxFuture<'static, Result<(), SendError>>>;

pub struct Pool {
    dialer: Arc<Dialer>,
    tls: Option<Tls>,
    state: Mutex<State>,
    parallel_dials: Semaphore,
    logs_outages: bool,
}

#[derive(Default)]
struct State {
    multiplexed: Vec<Arc<Multiplexed>>,
    /// HTTP/1.1 connections that await a request, the longest idle first.
    idle: Vec<(http1::SendRequest<Body>, SystemTime)>,
    /// The dials under way, by number, each with how many requests wait for it.
    dials: BTreeMap<u64, (Dial, usize)>,
    dialled: u64,
    /// Set while the last dial stands failed.
    outage: Option<(SendError, Instant)>,
    http2: Option<bool>,
}

/// The right to send one request.
enum Lease {
    Stream(Slot),
    Whole(http1::SendRequest<Body>),
}

enum Opened {
    Http2(Arc<Multiplexed>),
    Http1(http1::SendRequest<Body>),
}

impl Pool {
    pub fn new(dialer: Arc<Dialer>, tls: Option<Tls>) -> Arc<Self> {
        Self::start(dialer, tls, true)
    }

    /// For a server other than the API server. Its caller reports failures.
    pub fn quiet(dialer: Arc<Dialer>, tls: Option<Tls>) -> Arc<Self> {
        Self::start(dialer, tls, false)
    }

    fn start(dialer: Arc<Dialer>, tls: Option<Tls>, logs_outages: bool) -> Arc<Self> {
        let pool = Arc::new(Self {
            dialer,
            tls,
            state: Mutex::default(),
            parallel_dials: Semaphore::new(MAX_PARALLEL_DIALS),
            logs_outages,
        });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        pool
    }

    /// Whether the last connection for requests spoke HTTP/2; `None` before the first.
    pub fn speaks_http2(&self) -> Option<bool> {
        self.state.lock().http2
    }

    /// Sends a request with an absolute URI. The server takes it at most once.
    pub async fn send(
        self: &Arc<Self>,
        head: Parts,
        body: Body,
        purpose: Purpose,
        outranks: Option<&Arc<Pacer>>,
    ) -> Result<Response<Body>, SendError> {
        let replay = Replay::new(body);
        let mut pauses = RESEND_PAUSES.into_iter().map(Duration::from_millis);
        let mut seat_pauses = SEAT_PAUSES.into_iter().map(Duration::from_millis);
        let mut _reads_paused = None;
        loop {
            let lease = self.lease(purpose).await?;
            let body = replay.rewind().ok_or_else(|| {
                let cause = "it did not take the request, whose body was too large to keep";
                SendError::Unreachable(cause.into())
            })?;
            let request = Request::from_parts(head.clone(), body);
            let sent = tokio::time::Instant::now();
            let outcome = match lease {
                Lease::Stream(slot) => slot.send(request).await,
                Lease::Whole(sender) => self.send_http1(sender, request, purpose).await,
            };
            match (outcome, pauses.next()) {
                (Ok(response), _) => {
                    let paused = outranks.and_then(|pacer| pacer.make_way(sent, &response));
                    let Some((paused, pause)) = paused.zip(seat_pauses.next()) else {
                        return Ok(response);
                    };
                    _reads_paused = Some(paused);
                    tokio::time::sleep(pause).await;
                    if replay.rewind().is_none() {
                        return Ok(response);
                    }
                }
                (Err(Failure::Lost(cause)), _) => {
                    return Err(SendError::Lost(format!("{cause:#}").into()));
                }
                (Err(Failure::Untaken(cause)), Some(pause)) => {
                    tracing::debug!("resending a request that was not taken: {cause:#}");
                    tokio::time::sleep(pause).await;
                }
                (Err(Failure::Untaken(cause)), None) => {
                    let cause = cause.context("it keeps refusing the request");
                    return Err(SendError::unreachable(&cause));
                }
            }
        }
    }

    async fn send_http1(
        self: &Arc<Self>,
        mut sender: http1::SendRequest<Body>,
        mut request: Request<Body>,
        purpose: Purpose,
    ) -> Result<Response<Body>, Failure> {
        let uri = std::mem::take(request.uri_mut());
        *request.version_mut() = Version::HTTP_11;
        *request.uri_mut() = (uri.path_and_query().cloned()).map_or_else(Uri::default, Uri::from);
        if let Some(Ok(host)) = uri.authority().map(|a| HeaderValue::from_str(a.as_str())) {
            request.headers_mut().insert(HOST, host);
        }
        let response = sender.try_send_request(request).await;
        // hyper hands a request back only if none of it was written.
        let response = response.map_err(|mut error| match error.take_message() {
            Some(_) => Failure::untaken(error.into_error()),
            None => Failure::lost(error.into_error()),
        })?;
        if purpose == Purpose::Requests {
            tokio::spawn(reuse(sender, Arc::downgrade(self)));
        }
        Ok(response.map(boxed))
    }

    async fn lease(self: &Arc<Self>, purpose: Purpose) -> Result<Lease, SendError> {
        let mut turn = None;
        loop {
            let shared = {
                let mut state = self.state.lock();
                if purpose == Purpose::Requests
                    && let Some(lease) = state.take()
                {
                    return Ok(lease);
                }
                // One HTTP/2 connection serves many requests, and in an outage one dial answers
                // for all. Otherwise each request needs a connection of its own.
                let alone = purpose == Purpose::Upgrade || state.http2 == Some(false);
                (!alone || state.outage.is_some()).then(|| self.shared_dial(&mut state))
            };
            if let Some(dial) = shared {
                turn = None;
                dial.await?;
            } else if turn.is_none() {
                // The pool may change during this wait, so the loop looks again.
                turn = Some(self.parallel_dials.acquire().await);
            } else {
                match self.open(purpose).await? {
                    Opened::Http1(sender) => return Ok(Lease::Whole(sender)),
                    Opened::Http2(connection) => self.state.lock().multiplexed.push(connection),
                }
            }
        }
    }

    /// Joins a dial under way, or starts one. It runs in a task, so that it outlives the
    /// requests that give up on it.
    fn shared_dial(
        self: &Arc<Self>,
        state: &mut State,
    ) -> impl Future<Output = Result<(), SendError>> + use<> {
        let outage = state.outage.clone();
        let outage = outage.filter(|(_, at)| at.elapsed() < OUTAGE_MEMORY);
        let not_before = outage.as_ref().map(|(_, at)| *at + REDIAL_PAUSE);
        let may_add = state.outage.is_none() && state.dials.len() < MAX_PARALLEL_DIALS;
        let last = state.dials.last_key_value();
        let joined = last.filter(|(_, (_, waiting))| !may_add || *waiting < REQUESTS_PER_DIAL);
        state.dialled += 1;
        let number = joined.map_or(state.dialled, |(number, _)| *number);
        let (dial, waiting) = state.dials.entry(number).or_insert_with(|| {
            let task = tokio::spawn(self.clone().replenish(number, not_before));
            let cancelled = |_| Err(SendError::unreachable(&anyhow!("nsmux is shutting down")));
            (
                task.map(move |end| end.unwrap_or_else(cancelled))
                    .boxed()
                    .shared(),
                0,
            )
        });
        *waiting += 1;
        let dial = dial.clone();
        async move {
            match outage {
                Some((error, _)) => timeout(OUTAGE_PATIENCE, dial).await.unwrap_or(Err(error)),
                None => dial.await,
            }
        }
    }

    async fn replenish(
        self: Arc<Self>,
        number: u64,
        not_before: Option<Instant>,
    ) -> Result<(), SendError> {
        if let Some(at) = not_before {
            tokio::time::sleep_until(at.into()).await;
        }
        let opened = self.open(Purpose::Requests).await;
        let mut state = self.state.lock();
        state.dials.remove(&number);
        match opened? {
            Opened::Http2(connection) => state.multiplexed.push(connection),
            Opened::Http1(sender) => state.idle.push((sender, SystemTime::now())),
        }
        Ok(())
    }

    /// For a connection that has gone silent. The others may have too, so the new one goes first.
    fn redial(self: &Arc<Self>) -> Redial {
        let pool = Arc::downgrade(self);
        // A pool that was replaced has no use for a new connection.
        Box::new(move || {
            let pool = pool.upgrade();
            Box::pin(async move {
                let Some(pool) = pool else { return false };
                let opened = pool.connect(Purpose::Requests).await;
                let Ok(Opened::Http2(connection)) = opened else {
                    return opened.is_ok();
                };
                let connections = &mut pool.state.lock().multiplexed;
                connections.iter().for_each(|other| other.liveness.doubt());
                connections.insert(0, connection);
                true
            })
        })
    }

    async fn connect(self: &Arc<Self>, purpose: Purpose) -> anyhow::Result<Opened> {
        let stream = self.dialer.dial(self.tls.as_ref(), purpose).await?;
        Ok(if stream.http2 {
            Opened::Http2(Multiplexed::handshake(stream.io, self.redial()).await?)
        } else {
            Opened::Http1(handshake_http1(stream.io).await?)
        })
    }

    /// Connects, and notes the start or the end of an outage.
    async fn open(self: &Arc<Self>, purpose: Purpose) -> Result<Opened, SendError> {
        // Boxed, or every request's future would be as large as a TLS handshake.
        let opened = timeout(CONNECT_TIMEOUT, Box::pin(self.connect(purpose)))
            .await
            .unwrap_or_else(|_| Err(anyhow!("no answer within {CONNECT_TIMEOUT:?}")))
            .map_err(|error| SendError::unreachable(&error));

        let mut state = self.state.lock();
        match &opened {
            Ok(opened) => {
                if state.outage.take().is_some() {
                    tracing::info!("the API server can be reached again");
                }
                if purpose == Purpose::Requests {
                    state.http2 = Some(matches!(opened, Opened::Http2(_)));
                }
            }
            Err(error) => {
                let earlier = state.outage.replace((error.clone(), Instant::now()));
                if earlier.is_none() && self.logs_outages {
                    tracing::warn!("{error}");
                }
            }
        }
        opened
    }
}

impl State {
    fn take(&mut self) -> Option<Lease> {
        self.multiplexed
            .retain(|connection| !connection.is_closed());
        // Always in one order, so that spare connections fall idle and are closed.
        if let Some(slot) = self.multiplexed.iter().find_map(Multiplexed::reserve) {
            return Some(Lease::Stream(slot));
        }
        let mut idle = std::iter::from_fn(|| self.idle.pop());
        let (sender, _) = idle.find(is_usable)?;
        Some(Lease::Whole(sender))
    }
}

/// By the wall clock, since the monotonic one stands still while the machine sleeps.
fn is_usable((sender, since): &(http1::SendRequest<Body>, SystemTime)) -> bool {
    !sender.is_closed() && since.elapsed().is_ok_and(|idle| idle < HTTP1_IDLE_TIMEOUT)
}

async fn handshake_http1(io: Box<dyn Io>) -> hyper::Result<http1::SendRequest<Body>> {
    let (sender, driver) = http1::Builder::new()
        .max_headers(1024)
        .handshake(TokioIo::new(io))
        .await?;
    let open = Share::one_of(&METRICS.upstream_connections);
    tokio::spawn(async move {
        // The request or its body reports the error.
        let _ = driver.with_upgrades().await;
        drop(open);
    });
    Ok(sender)
}

/// Returns an HTTP/1.1 connection to its pool once the reply has been read to its end.
async fn reuse(mut sender: http1::SendRequest<Body>, pool: Weak<Pool>) {
    if sender.ready().await.is_ok()
        && let Some(pool) = pool.upgrade()
    {
        pool.state.lock().idle.push((sender, SystemTime::now()));
    }
}

async fn close_idle(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE_TIMEOUT / 9).await;
        let Some(pool) = pool.upgrade() else { return };
        let State {
            multiplexed, idle, ..
        } = &mut *pool.state.lock();
        multiplexed.retain(|c| !c.is_closed() && c.idle_time() < IDLE_TIMEOUT);
        idle.retain(is_usable);
    }
}

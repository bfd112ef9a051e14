//! HTTP over one byte stream.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;

use super::{Body, dial::Io};
use crate::telemetry::{Share, metrics::METRICS};

// A silent connection is noticed after at most 20 + 20 s.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// The most that a stream whose reader has stalled can hold.
const STREAM_WINDOW: u32 = 2 << 20;
const MAX_STREAMS: u32 = 500;
/// Room for every stream to stall, so that those which do cannot starve the rest.
const CONNECTION_WINDOW: u32 = 2 * MAX_STREAMS * STREAM_WINDOW;
/// Replies can carry a Warning header for each mistake in an object.
const MAX_REPLY_HEAD: u32 = 1 << 20;

type Driver = http2::Connection<TokioIo<Box<dyn Io>>, Body, TokioExecutor>;

pub async fn http1(io: Box<dyn Io>) -> hyper::Result<http1::SendRequest<Body>> {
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

/// An HTTP/2 connection. It closes once it and all of its slots are dropped.
pub struct Multiplexed {
    sender: http2::SendRequest<Body>,
    /// Shared with its task, because only it knows the server's stream limit.
    driver: Arc<Mutex<Driver>>,
    load: Mutex<Load>,
    _open: Share,
}

struct Load {
    streams: usize,
    last_used: Instant,
}

impl Multiplexed {
    pub async fn handshake(io: Box<dyn Io>) -> anyhow::Result<Arc<Self>> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(0)
            .max_header_list_size(MAX_REPLY_HEAD)
            // Dropping a feed cancels many streams at once, with frames still on their way.
            .max_concurrent_reset_streams(MAX_STREAMS as usize)
            .max_local_error_reset_streams(None)
            .handshake(TokioIo::new(io))
            .await?;
        let driver = Arc::new(Mutex::new(driver));
        let driven = driver.clone();
        tokio::spawn(poll_fn(move |cx| Pin::new(&mut *driven.lock()).poll(cx)));
        let connection = Self {
            sender,
            driver,
            load: Mutex::new(Load {
                streams: 0,
                last_used: Instant::now(),
            }),
            _open: Share::one_of(&METRICS.upstream_connections),
        };
        // A request beyond the server's limit would wait in silence, perhaps behind watches, so
        // none is sent until the limit is known. hyper has no way to await that.
        while connection.stream_limit() == 0 {
            anyhow::ensure!(!connection.is_closed(), "the connection was closed at once");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(Arc::new(connection))
    }

    fn stream_limit(&self) -> usize {
        let limit = self.driver.lock().current_max_send_streams();
        limit.min(MAX_STREAMS as usize)
    }

    /// Room for one more stream, unless the connection is full.
    pub fn reserve(self: &Arc<Self>) -> Option<Slot> {
        let limit = self.stream_limit();
        let mut load = self.load.lock();
        (load.streams < limit).then(|| {
            load.streams += 1;
            Slot(self.clone())
        })
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    pub fn idle_time(&self) -> Duration {
        match &*self.load.lock() {
            Load {
                streams: 0,
                last_used,
            } => last_used.elapsed(),
            _ => Duration::ZERO,
        }
    }
}

/// One stream's place on a connection.
pub struct Slot(Arc<Multiplexed>);

impl Slot {
    pub fn sender(&self) -> http2::SendRequest<Body> {
        self.0.sender.clone()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut load = self.0.load.lock();
        load.streams -= 1;
        load.last_used = Instant::now();
    }
}

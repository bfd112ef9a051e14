//! Finds out that an HTTP/2 connection is dead, as after sleep or a dropped VPN.
//!
//! Silence alone proves little: the server may be busy, or the network down for a moment. But a
//! connection that ignores a ping while the server answers a new one is dead.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use h2::{Ping, PingPong};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::{io::InspectReader, sync::CancellationToken};

use super::dial::Io;

// Without any other sign, a silent connection is given up after 20 + 20 s.
const PING_INTERVAL: Duration = Duration::from_secs(20);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Each wait before the verdict: for a reply, for a pong, and for the pong after a new dial.
const PATIENCE: Duration = Duration::from_millis(500);
/// A dial that began while the network was down is slow to notice its return.
const REDIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that was heard from this recently takes a write without a ping.
const RECENT: Duration = Duration::from_secs(1);

/// Opens another connection to the same server, and tells whether that worked.
pub type Redial = Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

pub struct Liveness {
    /// By the wall clock, since the monotonic one stands still while the machine sleeps.
    heard: Mutex<SystemTime>,
    doubted: Notify,
    answered: Notify,
    closed: CancellationToken,
}

impl Default for Liveness {
    fn default() -> Self {
        Self {
            heard: Mutex::new(SystemTime::now()),
            doubted: Notify::new(),
            answered: Notify::new(),
            closed: CancellationToken::new(),
        }
    }
}

impl Liveness {
    /// The connection's bytes, which from now on tell of each read and of their end.
    pub fn observe(self: &Arc<Self>, io: Box<dyn Io>) -> impl Io + use<> {
        let (this, open) = (self.clone(), self.closed.clone().drop_guard());
        InspectReader::new(io, move |_: &[u8]| {
            let _held = &open;
            *this.heard.lock() = SystemTime::now();
        })
    }

    /// Asks for a ping, unless the server has just been heard.
    pub fn doubt(&self) {
        if self.silence() >= PATIENCE / 2 {
            self.doubted.notify_one();
        }
    }

    /// Returns once the connection is known to be alive, or is closed.
    pub async fn confirm(&self) {
        if self.silence() > RECENT {
            let answered = self.answered.notified();
            self.doubted.notify_one();
            self.closed.run_until_cancelled(answered).await;
        }
    }

    /// Awaits a reply, and doubts the connection for as long as it is late.
    pub async fn expecting<T>(&self, reply: impl Future<Output = T>) -> T {
        let mut reply = pin!(reply);
        loop {
            match timeout(PATIENCE, &mut reply).await {
                Ok(reply) => return reply,
                Err(_) => self.doubt(),
            }
        }
    }

    /// Returns when the connection is to be closed.
    pub async fn monitor(self: Arc<Self>, mut pings: PingPong, redial: Redial) {
        loop {
            let interval = PING_INTERVAL.saturating_sub(self.silence());
            let is_doubted = timeout(interval, self.doubted.notified()).await.is_ok();
            if !is_doubted && self.silence() < PING_INTERVAL {
                continue;
            }
            tokio::select! {
                biased;
                pong = pings.ping(Ping::opaque()) => match pong {
                    Ok(_) => self.answered.notify_waiters(),
                    Err(_) => return,
                },
                () = self.silent_for(PING_TIMEOUT) => break,
                () = self.overtaken(&redial) => break,
            }
        }
        tracing::info!("closing a connection to the API server that has gone silent");
    }

    /// Returns once a new connection has worked while this one said nothing.
    async fn overtaken(&self, redial: &Redial) {
        self.silent_for(PATIENCE).await;
        while timeout(REDIAL_TIMEOUT, redial()).await != Ok(true) {
            sleep(PATIENCE / 2).await;
        }
        self.silent_for(PATIENCE).await;
    }

    /// A pong can be held up behind a large reply, so any byte counts.
    async fn silent_for(&self, time: Duration) {
        loop {
            let before = *self.heard.lock();
            sleep(time).await;
            if *self.heard.lock() == before {
                return;
            }
        }
    }

    fn silence(&self) -> Duration {
        // A clock that was set back leaves no way to know.
        self.heard.lock().elapsed().unwrap_or(Duration::MAX)
    }
}

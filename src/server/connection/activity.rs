//! Tells a client that is slow to send a request head from one that is merely idle.
//!
//! hyper's own timer runs between requests too. It would close a keep-alive connection just as a
//! client that polls at the same interval sends a write.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, sleep_until},
};
use tokio_util::task::task_tracker::TaskTrackerToken;

/// Well above the 90 s after which clients close idle connections themselves.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Activity(Arc<Mutex<State>>);

struct State {
    phase: Phase,
    /// HTTP/2 has frames that begin no request. Its pings catch a head that is never finished.
    multiplexed: bool,
}

#[derive(Clone, Copy)]
enum Phase {
    Head { since: Instant },
    Busy { requests: usize },
    Idle { since: Instant },
}

pub enum Overdue {
    Head,
    Idle,
}

impl Activity {
    /// The first head is due from the moment of connecting.
    pub fn new(connected: Instant) -> Self {
        Self(Arc::new(Mutex::new(State {
            phase: Phase::Head { since: connected },
            multiplexed: false,
        })))
    }

    pub fn begin_request(&self, multiplexed: bool) -> Busy {
        let mut state = self.0.lock();
        state.multiplexed = multiplexed;
        state.phase = match state.phase {
            Phase::Busy { requests } => Phase::Busy {
                requests: requests + 1,
            },
            _ => Phase::Busy { requests: 1 },
        };
        Busy(self.clone())
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.0.lock().phase, Phase::Busy { .. })
    }

    /// Resolves when the connection should be closed.
    pub async fn overdue(&self, header_timeout: Duration) -> Overdue {
        loop {
            // No phase that begins after this look can be over before the next.
            let now = Instant::now();
            let next_look = now + header_timeout.min(IDLE_TIMEOUT);
            let phase = self.0.lock().phase;
            let (deadline, overdue) = match phase {
                Phase::Head { since } => (since + header_timeout, Overdue::Head),
                Phase::Idle { since } => (since + IDLE_TIMEOUT, Overdue::Idle),
                Phase::Busy { .. } => (next_look, Overdue::Idle),
            };
            if deadline <= now {
                return overdue;
            }
            sleep_until(deadline.min(next_look)).await;
        }
    }

    fn received_bytes(&self) {
        let mut state = self.0.lock();
        if matches!(state.phase, Phase::Idle { .. }) && !state.multiplexed {
            state.phase = Phase::Head {
                since: Instant::now(),
            };
        }
    }
}

/// A request, from its head to the end of its reply.
pub struct Busy(Activity);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.phase = match state.phase {
            Phase::Busy {
                requests: requests @ 2..,
            } => Phase::Busy {
                requests: requests - 1,
            },
            _ => Phase::Idle {
                since: Instant::now(),
            },
        };
    }
}

/// A client's socket, which reports what it receives.
pub struct Observed<T> {
    pub io: T,
    pub activity: Activity,
    /// Shutdown waits for the socket, because an upgraded one outlives its HTTP connection.
    pub _open: TaskTrackerToken,
}

impl<T: AsyncRead + Unpin> AsyncRead for Observed<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        if buf.filled().len() > before {
            self.activity.received_bytes();
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Observed<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

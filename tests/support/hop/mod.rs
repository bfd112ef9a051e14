//! A proxy between nsmux and the API server, which records requests and stages faults.
//!
//! It passes bearer tokens on, but not client certificates or upgrades. It runs on the runtime of
//! the test that started it.

mod connection;
mod exchange;
mod select;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{broadcast, watch};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

pub use connection::Hangup;
pub use select::{Requests, Seen};

use super::{Client, Cluster, Port, eventually, until};

type Rewrite = Arc<dyn Fn(&mut Value) + Send + Sync>;

/// What happens to chosen requests for as long as a [`Rule`] lives.
#[derive(Clone)]
pub enum Fault {
    /// Answers with a Status of this code, without asking the API server.
    Answer(u16),
    /// The same with a Retry-After of so many seconds.
    AnswerLater(u16, u64),
    /// Resets the request before any reply.
    Reset,
    /// Keeps the request from the API server.
    HoldRequest,
    /// Lets the API server act, and keeps its whole reply back.
    HoldReply,
    /// Keeps the bodies of replies back, also of watches that are open already.
    Stall,
    /// Cuts the body of each new reply.
    Cut(Cut),
    /// Changes the path and query that the API server sees.
    RewriteTarget(Arc<dyn Fn(&str) -> String + Send + Sync>),
    /// Asks the API server for plain JSON, whatever the request accepts.
    OnlyJson,
    /// Changes a successful JSON reply, or each event of a JSON watch.
    RewriteReply(Rewrite),
}

/// A way to end a reply's body early.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// A clean end, as at a watch's timeout.
    End,
    Reset,
    /// Half of the next frame, then a reset.
    InsideFrame,
    /// Half of the next frame, then a clean end.
    EndInsideFrame,
    /// An ERROR event with this code, then a clean end. For JSON watches.
    Error(u16),
}

pub struct Hop {
    shared: Arc<Shared>,
    port: Port,
    listener: Mutex<Option<AbortOnDropHandle<()>>>,
}

/// Dropping it ends its fault, and lets go of whatever was kept back.
#[must_use = "the fault ends when this is dropped"]
pub struct Rule {
    shared: Arc<Shared>,
    staged: Arc<(Requests, Fault)>,
}

struct Shared {
    api_server: Client,
    tls: TlsAcceptor,
    rules: watch::Sender<Vec<Arc<(Requests, Fault)>>>,
    hangups: broadcast::Sender<Hangup>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    requests: Vec<Arc<Seen>>,
    /// Replies under way, each with the means to cut it.
    open: Vec<(Arc<Seen>, watch::Sender<Option<Cut>>)>,
    connections: Vec<Instant>,
    drops_connections: bool,
}

impl Hop {
    /// Offers HTTP/2 and HTTP/1.1, as the API server does.
    pub async fn start(cluster: &Cluster) -> Self {
        Self::offering(cluster, &["h2", "http/1.1"]).await
    }

    /// Offers HTTP/1.1 alone, as some load balancers do.
    pub async fn start_http1(cluster: &Cluster) -> Self {
        Self::offering(cluster, &["http/1.1"]).await
    }

    async fn offering(cluster: &Cluster, protocols: &[&str]) -> Self {
        let mut tls = cluster.pki().server_config();
        tls.alpn_protocols = protocols.iter().map(|name| Vec::from(*name)).collect();
        let hop = Self {
            shared: Arc::new(Shared {
                api_server: Client::new(cluster.url(), Some(&cluster.pki().ca_pem)),
                tls: TlsAcceptor::from(Arc::new(tls)),
                rules: watch::Sender::default(),
                hangups: broadcast::Sender::new(16),
                record: Mutex::default(),
            }),
            port: Port::reserve(),
            listener: Mutex::default(),
        };
        hop.come_up().await;
        hop
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Stages `fault` for `requests` until the result is dropped.
    pub fn on(&self, requests: Requests, fault: Fault) -> Rule {
        let staged = Arc::new((requests, fault));
        let shared = self.shared.clone();
        shared.rules.send_modify(|rules| rules.push(staged.clone()));
        Rule { shared, staged }
    }

    /// Cuts the chosen replies that are under way now, stalled ones too, and tells how many.
    pub fn cut(&self, requests: &Requests, cut: Cut) -> usize {
        let record = self.shared.record.lock();
        let mut count = 0;
        for (_, to_cut) in record.open.iter().filter(|(seen, _)| requests.has(seen)) {
            to_cut.send_replace(Some(cut));
            count += 1;
        }
        count
    }

    /// Ends every connection that is open now.
    pub fn hang_up(&self, how: Hangup) {
        // It fails if there is no connection, which leaves nothing to do.
        let _ = self.shared.hangups.send(how);
    }

    /// Resets every connection, and refuses new ones until [`Self::come_up`].
    pub async fn go_down(&self) {
        let listener = self.listener.lock().take().expect("the hop is up");
        listener.abort();
        let _ = listener.await;
        self.hang_up(Hangup::Reset);
    }

    pub async fn come_up(&self) {
        // A child process that is just starting may hold the old listener for a moment.
        let bind = async || tokio::net::TcpListener::bind(self.address()).await.ok();
        let listener = eventually("the hop's port", bind).await;
        let task = tokio::spawn(connection::accept(listener, self.shared.clone()));
        *self.listener.lock() = Some(AbortOnDropHandle::new(task));
    }

    /// Closes new connections as they come. Unlike refused ones, these are recorded.
    pub fn drop_new_connections(&self, on: bool) {
        self.shared.record.lock().drops_connections = on;
    }

    /// When each connection came.
    pub fn connections(&self) -> Vec<Instant> {
        self.shared.record.lock().connections.clone()
    }

    /// The chosen requests so far, oldest first, whatever became of them.
    pub fn seen(&self, requests: &Requests) -> Vec<Arc<Seen>> {
        let record = self.shared.record.lock();
        let chosen = record.requests.iter().filter(|seen| requests.has(seen));
        chosen.cloned().collect()
    }

    pub fn count(&self, requests: &Requests) -> usize {
        self.seen(requests).len()
    }

    /// Clears what [`Self::seen`], [`Self::count`] and [`Self::connections`] tell.
    pub fn forget(&self) {
        let mut record = self.shared.record.lock();
        record.requests.clear();
        record.connections.clear();
    }

    /// How many chosen requests the API server has accepted and is still answering.
    pub fn open(&self, requests: &Requests) -> usize {
        let record = self.shared.record.lock();
        let chosen = record.open.iter().filter(|(seen, _)| requests.has(seen));
        chosen.count()
    }

    pub async fn until_open(&self, requests: &Requests, count: usize) {
        let what = format!("{count} open of {requests:?}");
        until(&what, async || self.open(requests) == count).await;
    }

    /// Waits until at least `count` of the chosen requests have come.
    pub async fn until_seen(&self, requests: &Requests, count: usize) -> Vec<Arc<Seen>> {
        let what = format!("{count} of {requests:?}");
        until(&what, async || self.count(requests) >= count).await;
        self.seen(requests)
    }
}

impl Drop for Hop {
    fn drop(&mut self) {
        self.hang_up(Hangup::Reset);
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        let others = |staged: &Arc<_>| !Arc::ptr_eq(staged, &self.staged);
        self.shared.rules.send_modify(|rules| rules.retain(others));
    }
}

impl Shared {
    fn faults(&self, seen: &Seen) -> Vec<Fault> {
        let rules = self.rules.borrow();
        let chosen = rules.iter().filter(|rule| rule.0.has(seen));
        chosen.map(|rule| rule.1.clone()).collect()
    }

    /// Waits until no fault for which `holds` says yes is staged for this request.
    async fn let_go(&self, seen: &Seen, holds: fn(&Fault) -> bool) {
        let mut rules = self.rules.subscribe();
        let free = rules.wait_for(|rules| !rules.iter().any(|r| holds(&r.1) && r.0.has(seen)));
        drop(free.await);
    }
}

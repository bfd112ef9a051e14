//! Writers, clients and faults at once, on a real API server.
//!
//! The clients only record what they get. Afterwards each record is judged against an
//! administrator's watch.

mod chaos;
mod follower;
mod judge;
mod reader;
mod witness;
mod writer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

pub use chaos::Blow;

use self::chaos::Token;
use self::follower::{Follower, Record, Step, Style};
use self::reader::Collection;
use self::witness::Witness;
use self::writer::Writers;
use crate::support::hop::{Hop, Requests, Seen};
use crate::support::*;

/// The name of each namespace's last object. A client that holds them all has finished.
const LAST: &str = "last";

/// Objects pass in and out of the second query as their colour changes.
const QUERIES: [(&str, &[Style]); 2] = [
    ("", &[Style::Steady, Style::Reflector, Style::NoBookmarks]),
    ("colour=red", &[Style::StreamingList]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setting {
    /// ConfigMaps on one API server, behind a hop.
    Plain,
    /// Two API servers behind a balancer. They send GOAWAY, and one's watch cache can lag.
    Replicated,
    /// Events, with compaction every few seconds and one namespace that stays quiet.
    Events,
}

pub struct Ordeal {
    pub nsmux: Nsmux,
    cluster: Cluster,
    kind: Kind,
    hop: Hop,
    replicas: Option<(Replica, Balancer)>,
    namespaces: Vec<String>,
    token: Token,
    writers: Writers,
    queries: Vec<Query>,
    followers: JoinSet<()>,
}

struct Query {
    witness: Witness,
    records: Vec<(Style, Arc<Mutex<Record>>)>,
}

/// What the clients have met so far, all together.
#[derive(Debug, Default)]
pub struct Tally {
    /// As the administrator saw them.
    pub events: usize,
    pub deliveries: usize,
    pub lists: usize,
    pub streams: usize,
    /// Streams of the client that never hangs up by itself.
    pub steady_streams: usize,
    pub late: usize,
    pub expired: usize,
}

impl Ordeal {
    pub async fn start(setting: Setting, writes_per_second: u32, flags: &[&str]) -> Self {
        let (kind, flag) = match setting {
            Setting::Plain => (CONFIGMAPS, None),
            Setting::Replicated => (CONFIGMAPS, Some("--goaway-chance=0.02".into())),
            Setting::Events => (EVENTS, Some("--etcd-compaction-interval=5s".into())),
        };
        let options = Options {
            heartbeat: true,
            api_server_args: Vec::from_iter(flag),
            ..Options::default()
        };
        let cluster = Cluster::start(options).await;
        let (account, set) = cluster.tenant(["a", "b", "c", "d", "quiet"], &[kind]).await;
        let namespaces = set[..4].to_vec();
        let set = if setting == Setting::Events {
            &set
        } else {
            &namespaces[..]
        };
        let hop = Hop::start(&cluster).await;
        let mut replicas = None;
        if setting == Setting::Replicated {
            let replica = cluster.add_api_server().await;
            let balancer = Balancer::start(vec![cluster.address(), replica.address()]).await;
            replicas = Some((replica, balancer));
        }
        let server = replicas
            .as_ref()
            .map_or(hop.address(), |(_, balancer)| balancer.address());
        let token = Token::new(account, &hop);
        let nsmux = Nsmux::builder(token.kubeconfig(&cluster, server));
        let nsmux = nsmux.namespaces(set).args(flags).start().await;
        let collection = |client| Collection { client, kind };

        let mut followers = JoinSet::new();
        let mut queries = Vec::new();
        for (selector, styles) in QUERIES {
            let witness =
                Witness::start(collection(cluster.admin().clone()), &namespaces, selector).await;
            let follow = |&style: &Style| {
                let follower = Follower::new(
                    collection(nsmux.client()),
                    style,
                    selector,
                    namespaces.len(),
                );
                let record = follower.record();
                followers.spawn(follower.run());
                (style, record)
            };
            let records = styles.iter().map(follow).collect();
            queries.push(Query { witness, records });
        }
        let pause = Duration::from_secs(1) / writes_per_second;
        let writers = Writers::start(kind, cluster.admin(), &nsmux.client(), &namespaces, pause);
        let mut ordeal = Self {
            nsmux,
            cluster,
            kind,
            hop,
            replicas,
            namespaces,
            token,
            writers,
            queries,
            followers,
        };
        ordeal.recover().await;
        ordeal
    }

    /// Waits until every client has got a new change from every namespace.
    pub async fn recover(&mut self) {
        let now = self.cluster.revision().await;
        until("every client to catch up", async || {
            if let Some(ended) = self.followers.try_join_next() {
                panic!("a client stopped: {ended:?}");
            }
            let mut records = self.queries.iter().flat_map(|query| &query.records);
            records.all(|(_, record)| record.lock().has_passed(&self.namespaces, now))
        })
        .await;
    }

    /// How often a list has been asked to stand in for a quiet namespace's bookmark.
    pub fn proofs_by_list(&self) -> usize {
        let is_quiet = |seen: &Seen| seen.namespace().is_some_and(|name| name.ends_with("quiet"));
        let lists = Requests::lists(self.kind).that("are of the quiet namespace", is_quiet);
        self.hop
            .count(&lists.that("are proofs", |seen| !seen.wants_all()))
    }

    pub fn events(&self) -> usize {
        self.queries[0].witness.len()
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally {
            events: self.events(),
            ..Tally::default()
        };
        for (style, record) in self.queries.iter().flat_map(|query| &query.records) {
            let mut high = 0;
            for step in &record.lock().steps {
                match step {
                    Step::Listed(_) => tally.lists += 1,
                    Step::Opened => {
                        tally.streams += 1;
                        tally.steady_streams += usize::from(*style == Style::Steady);
                        high = 0;
                    }
                    Step::Change(change) => {
                        tally.deliveries += 1;
                        tally.late += usize::from(change.rv < high);
                        high = high.max(change.rv);
                    }
                    Step::Bookmark(_) => {}
                    Step::Expired => tally.expired += 1,
                }
            }
        }
        tally
    }

    /// Ends the writes, lets the clients catch up, and panics if a record breaks a promise.
    pub async fn judge(mut self) -> Tally {
        let _paused = self.writers.pause().await;
        for namespace in &self.namespaces {
            let mut last = sample(self.kind, namespace, LAST);
            last["metadata"]["labels"] = json!({"colour": "red"});
            let admin = self.cluster.admin();
            admin.create(self.kind, namespace, last).await;
        }
        self.witnesses_catch_up().await;
        // A client that never finishes has lost something, and the judge can tell what.
        let finished = std::mem::take(&mut self.followers).join_all();
        let _ = tokio::time::timeout(PATIENCE, finished).await;

        for query in &self.queries {
            let truth = judge::Truth::new(&query.witness.changes());
            let steps = |(_, record): &(Style, Arc<Mutex<Record>>)| record.lock().steps.clone();
            let records: Vec<_> = query.records.iter().map(steps).collect();
            for ((style, _), record) in query.records.iter().zip(&records) {
                if let Err(breach) = truth.judge(record) {
                    panic!("the {style:?} client: {breach}");
                }
            }
            judge::one_order(&records).unwrap_or_else(|breach| panic!("{breach}"));
        }
        self.tally()
    }

    /// Only while the writers are paused.
    async fn witnesses_catch_up(&self) {
        for query in &self.queries {
            query.witness.catch_up().await;
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} events; {} deliveries, {} of them late; {} streams, {} ended with a 410; {} lists",
            self.events, self.deliveries, self.late, self.streams, self.expired, self.lists
        )
    }
}

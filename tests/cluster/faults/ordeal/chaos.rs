//! The faults of an ordeal.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::{Ordeal, Setting};
use crate::support::hop::{Cut, Fault, Hangup, Hop, Requests, Rule};
use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Blow {
    /// One namespace's events are kept back, and so come late.
    Stall,
    /// One namespace's events are kept back, and then lost with their stream.
    StallAndCut(Cut),
    Cut(Cut),
    /// One namespace loses its watch, and answers this code for a while.
    Answer(u16),
    HangUp(Hangup),
    RefuseConnections,
    RotateToken,
    Compact,
    RestartApiServer,
    /// `kill -9`, while one namespace lags behind.
    KillNsmux,
    /// One API server's watch cache stops, for longer than a list waits for it.
    LagWatchCache,
    /// The balancer drops its connections, so that nsmux meets the other API server.
    Rebalance,
}

impl Setting {
    /// The faults of which an open watch must notice nothing.
    pub fn hidden_blows(self) -> &'static [Blow] {
        match self {
            Self::Plain => &HIDDEN_BLOWS,
            Self::Replicated => &[Blow::LagWatchCache, Blow::Rebalance, Blow::Compact],
            // A quiet namespace that loses its watch has lost its history within seconds.
            Self::Events => &[Blow::Stall, Blow::Cut(Cut::Reset)],
        }
    }
}

const HIDDEN_BLOWS: [Blow; 16] = [
    Blow::Stall,
    Blow::StallAndCut(Cut::Reset),
    Blow::StallAndCut(Cut::End),
    Blow::Cut(Cut::Reset),
    Blow::Cut(Cut::InsideFrame),
    Blow::Cut(Cut::EndInsideFrame),
    Blow::Cut(Cut::Error(500)),
    Blow::Answer(401),
    Blow::Answer(403),
    Blow::Answer(429),
    Blow::Answer(500),
    Blow::HangUp(Hangup::Reset),
    Blow::HangUp(Hangup::HalfClose),
    Blow::RefuseConnections,
    Blow::RotateToken,
    Blow::Compact,
];

impl Ordeal {
    pub async fn strike(&mut self, blow: Blow) {
        let namespace = fastrand::choice(&self.namespaces).expect("a namespace");
        let watches = Requests::watches(self.kind).within(namespace);
        let a_while = || sleep(Duration::from_millis(fastrand::u64(300..900)));
        let hop = &self.hop;
        // A blow that finds no watch would prove nothing.
        until("an upstream watch", async || {
            self.replicas.is_some() || hop.open(&watches) > 0
        })
        .await;
        let replicas = || self.replicas.as_ref().expect("a replicated cluster");
        match blow {
            Blow::Stall => {
                let _stall = hop.on(watches, Fault::Stall);
                a_while().await;
            }
            Blow::StallAndCut(cut) => {
                let _stall = hop.on(watches.clone(), Fault::Stall);
                a_while().await;
                hop.cut(&watches, cut);
                a_while().await;
            }
            Blow::Cut(cut) => _ = hop.cut(&watches, cut),
            Blow::Answer(code) => {
                let fault = match code {
                    429 => Fault::AnswerLater(code, 1),
                    _ => Fault::Answer(code),
                };
                hop.forget();
                let reads = Requests::reads(self.kind).within(namespace);
                let _refusal = hop.on(reads.clone(), fault);
                hop.cut(&watches, Cut::End);
                hop.until_seen(&reads, 1).await;
                a_while().await;
            }
            Blow::HangUp(how) => hop.hang_up(how),
            Blow::RefuseConnections => {
                hop.go_down().await;
                a_while().await;
                hop.come_up().await;
            }
            Blow::RotateToken => {
                self.token.rotate(hop).await;
                hop.cut(&Requests::watches(self.kind), Cut::End);
            }
            Blow::LagWatchCache => {
                let _lag = replicas().0.lag();
                sleep(Duration::from_secs(4)).await;
            }
            Blow::Rebalance => replicas().1.hang_up(),
            Blow::Compact => _ = self.cluster.compact().await,
            Blow::RestartApiServer => {
                let _stall = hop.on(watches, Fault::Stall);
                a_while().await;
                self.restart_api_server().await;
            }
            Blow::KillNsmux => {
                let stall = hop.on(watches, Fault::Stall);
                a_while().await;
                self.nsmux.kill().await;
                drop(stall);
                self.nsmux.restart().await;
            }
        }
    }

    /// With no writes meanwhile, because the administrator could not learn of them.
    async fn restart_api_server(&mut self) {
        let _paused = self.writers.pause().await;
        self.witnesses_catch_up().await;
        self.queries.iter().for_each(|it| it.witness.suspend());
        self.cluster.stop_api_server().await;
        self.hop.go_down().await;
        self.cluster.start_api_server().await;
        self.hop.come_up().await;
        for query in &mut self.queries {
            query.witness.go_on_after_restart().await;
        }
    }
}

/// nsmux's token, in a file. The hop refuses every other, as the API server does expired ones.
pub struct Token {
    account: Account,
    file: PathBuf,
    _only_this_one: Rule,
}

impl Token {
    pub fn new(account: Account, hop: &Hop) -> Self {
        Self::install(account, scratch().join("token"), hop)
    }

    pub fn kubeconfig(&self, cluster: &Cluster, address: SocketAddr) -> PathBuf {
        let server = format!("https://{address}");
        cluster.kubeconfig(&server, json!({"tokenFile": self.file}), "default")
    }

    async fn rotate(&mut self, hop: &Hop) {
        let mut account = self.account.clone();
        account.token = account.new_token().await;
        *self = Self::install(account, self.file.clone(), hop);
    }

    fn install(account: Account, file: PathBuf, hop: &Hop) -> Self {
        let draft = file.with_extension("new");
        fs::write(&draft, &account.token).expect("write a token");
        fs::rename(&draft, &file).expect("replace the token");
        let valid = format!("Bearer {}", account.token);
        let others = Requests::all().that("have another token", move |seen| {
            seen.header("authorization") != Some(&valid)
        });
        Self {
            account,
            file,
            _only_this_one: hop.on(others, Fault::Answer(401)),
        }
    }
}

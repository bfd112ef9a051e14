//! The servers that are compared.

use std::{any::Any, fs};

use serde_json::Value;

use crate::{
    http::{Endpoint, Transport},
    relay,
    stage::{Lane, Stage},
    support::{Client, Port, Process, kubectl},
};

/// One for each contender and transport.
pub const LANES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Nsmux,
    ApiServer,
    KubectlProxy,
    Relay,
}

pub struct Server {
    pub endpoint: Endpoint,
    pub pid: u32,
    pub lane: Lane,
    /// Only for nsmux.
    pub lister: Option<Client>,
    _running: Box<dyn Any>,
}

impl Contender {
    pub const ALL: [Self; 4] = [
        Self::Nsmux,
        Self::ApiServer,
        Self::KubectlProxy,
        Self::Relay,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nsmux => "nsmux",
            Self::ApiServer => "API server",
            Self::KubectlProxy => "kubectl proxy",
            Self::Relay => "bare relay",
        }
    }

    pub fn lane(self, transport: Transport) -> Lane {
        Lane(self as usize + Self::ALL.len() * transport as usize)
    }

    /// kubectl proxy does not speak HTTP/2.
    pub async fn start(self, stage: &Stage, transport: Transport) -> Server {
        let (cluster, account) = (&stage.cluster, &stage.privileged);
        let (port, lane) = (Port::reserve(), self.lane(transport));
        let pki = cluster.pki();
        let (mut command, ready) = match self {
            Self::Nsmux if transport == Transport::Http2 => {
                return Server::secure_nsmux(stage, stage.usual_namespaces()).await;
            }
            Self::Nsmux => return Server::nsmux(stage, stage.usual_namespaces(), &[]).await,
            Self::ApiServer => {
                let endpoint =
                    Endpoint::secure(cluster.address(), transport, &pki.ca_pem, &account.token);
                return Server {
                    endpoint,
                    pid: cluster.api_server_pid(),
                    lane,
                    lister: None,
                    _running: Box::new(()),
                };
            }
            Self::KubectlProxy => {
                let arguments = [
                    "proxy",
                    "--address=127.0.0.1",
                    &format!("--port={}", port.number()),
                ];
                (
                    kubectl(account.kubeconfig(), arguments),
                    "Starting to serve",
                )
            }
            Self::Relay => {
                let settings = relay::Settings {
                    listen: port.address(),
                    upstream: cluster.address(),
                    ca_pem: pki.ca_pem.clone(),
                    token: account.token.clone(),
                    path: lane.watch_path(stage.revision().await),
                    tls: (transport == Transport::Http2)
                        .then(|| (pki.cert_pem.clone(), pki.key_pem.clone())),
                };
                (relay::command(&settings), relay::READY)
            }
        };
        let process = Process::spawn(&mut command);
        process.printed(ready).await;
        Server {
            endpoint: match transport {
                Transport::Http1 => Endpoint::plain(port.address()),
                Transport::Http2 => Endpoint::secure(port.address(), transport, &pki.ca_pem, "any"),
            },
            pid: process.pid(),
            lane,
            lister: None,
            _running: Box::new((process, port)),
        }
    }
}

impl Server {
    pub async fn nsmux(stage: &Stage, namespaces: &[String], arguments: &[&str]) -> Self {
        let nsmux = stage.nsmux(namespaces).args(arguments).start().await;
        Self {
            endpoint: Endpoint::plain(nsmux.address()),
            pid: nsmux.pid(),
            lane: Contender::Nsmux.lane(Transport::Http1),
            lister: Some(nsmux.client()),
            _running: Box::new(nsmux),
        }
    }

    /// As a sidecar's clients reach it.
    pub async fn secure_nsmux(stage: &Stage, namespaces: &[String]) -> Self {
        let nsmux = stage.nsmux(namespaces).args(["--tls"]).start().await;
        let read = |path| fs::read_to_string(path).expect("read nsmux's state folder");
        let config: Value = serde_saphyr::from_str(&read(nsmux.kubeconfig())).expect("YAML");
        let token = config["users"][0]["user"]["token"]
            .as_str()
            .expect("a token");
        let ca_pem = read(nsmux.state_dir().join("ca.crt"));
        Self {
            endpoint: Endpoint::secure(nsmux.address(), Transport::Http2, &ca_pem, token),
            pid: nsmux.pid(),
            lane: Contender::Nsmux.lane(Transport::Http2),
            lister: Some(nsmux.client()),
            _running: Box::new(nsmux),
        }
    }
}

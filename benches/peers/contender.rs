//! The servers that are compared.

use std::any::Any;

use crate::{
    http::Endpoint,
    relay,
    stage::{Lane, Stage},
    support::{Client, Port, Process, kubectl},
};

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

    pub fn lane(self) -> Lane {
        Lane(self as usize)
    }

    pub async fn start(self, stage: &Stage) -> Server {
        let (cluster, account) = (&stage.cluster, &stage.privileged);
        let (port, lane) = (Port::reserve(), self.lane());
        let (mut command, ready) = match self {
            Self::Nsmux => return Server::nsmux(stage, stage.usual_namespaces(), &[]).await,
            Self::ApiServer => {
                let endpoint =
                    Endpoint::secure(cluster.address(), &cluster.pki().ca_pem, &account.token);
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
                    ca_pem: cluster.pki().ca_pem.clone(),
                    token: account.token.clone(),
                    path: lane.watch_path(stage.revision().await),
                };
                (relay::command(&settings), relay::READY)
            }
        };
        let process = Process::spawn(&mut command);
        process.printed(ready).await;
        Server {
            endpoint: Endpoint::plain(port.address()),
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
            lane: Contender::Nsmux.lane(),
            lister: Some(nsmux.client()),
            _running: Box::new(nsmux),
        }
    }
}

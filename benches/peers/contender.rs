//! The servers that are compared. Each turn starts its own, so that none burdens another's.

use std::any::Any;

use crate::{
    http::Endpoint,
    relay,
    stage::Stage,
    support::{CONFIGMAPS, Client, Nsmux, Port, Process, kubectl},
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

    pub async fn start(self, stage: &Stage) -> Server {
        let (cluster, account) = (&stage.cluster, &stage.privileged);
        let port = Port::reserve();
        let (mut command, ready) = match self {
            Self::Nsmux => return Server::nsmux(stage, stage.usual_namespaces(), &[]).await,
            Self::ApiServer => {
                let endpoint =
                    Endpoint::secure(cluster.address(), &cluster.pki().ca_pem, &account.token);
                return Server {
                    endpoint,
                    pid: cluster.api_server_pid(),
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
                    path: watch_path(stage.revision().await),
                };
                (relay::command(&settings), relay::READY)
            }
        };
        let process = Process::spawn(&mut command);
        process.printed(ready).await;
        Server {
            endpoint: Endpoint::plain(port.address()),
            pid: process.pid(),
            lister: None,
            _running: Box::new((process, port)),
        }
    }
}

impl Server {
    /// nsmux, on the account that holds only Roles.
    pub async fn nsmux(stage: &Stage, namespaces: &[String], arguments: &[&str]) -> Self {
        let nsmux = Nsmux::builder(stage.tenant.kubeconfig())
            .namespaces(namespaces)
            .args(arguments)
            .start()
            .await;
        Self {
            endpoint: Endpoint::plain(nsmux.address()),
            pid: nsmux.pid(),
            lister: Some(nsmux.client()),
            _running: Box::new(nsmux),
        }
    }
}

pub fn watch_path(from: u64) -> String {
    format!("{}?watch=true&resourceVersion={from}", CONFIGMAPS.all())
}

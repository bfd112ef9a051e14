//! A second API server on a cluster's etcd, and a balancer to put in front of both.

use std::net::SocketAddr;

use futures::StreamExt;
use http::Request;
use http_body_util::{BodyStream, StreamBody};
use hyper::{body::Incoming, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::control_plane::Settings;
use super::port::Port;
use super::process::Process;

pub struct Replica {
    _process: Process,
    port: Port,
    is_lagging: watch::Sender<bool>,
    _etcd_relay: AbortOnDropHandle<()>,
}

/// Keeps etcd's Watch stream from the replica until it is dropped. All else gets through.
#[must_use = "the watch cache catches up when this is dropped"]
pub struct Lag(watch::Sender<bool>);

impl Replica {
    pub(super) async fn start(settings: &Settings) -> Self {
        let (listener, relay) = listen().await;
        let (is_lagging, lagging) = watch::channel(false);
        let task = tokio::spawn(relay_etcd(listener, settings.etcd_address(), lagging));
        let port = Port::reserve();
        Self {
            _process: settings.start_api_server_on(&port, relay).await,
            port,
            is_lagging,
            _etcd_relay: AbortOnDropHandle::new(task),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn lag(&self) -> Lag {
        self.is_lagging.send_replace(true);
        Lag(self.is_lagging.clone())
    }
}

impl Drop for Lag {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

/// Gives each new TCP connection to the next of its servers.
pub struct Balancer {
    address: SocketAddr,
    hangups: watch::Sender<()>,
    _task: AbortOnDropHandle<()>,
}

impl Balancer {
    pub async fn start(servers: Vec<SocketAddr>) -> Self {
        let ((listener, address), (hangups, mut hangup)) = (listen().await, watch::channel(()));
        let task = tokio::spawn(async move {
            let (mut connections, mut servers) = (JoinSet::new(), servers.into_iter().cycle());
            loop {
                tokio::select! {
                    Ok((client, _)) = listener.accept() => {
                        connections.spawn(relay_bytes(client, servers.next().expect("a server")));
                    }
                    Ok(()) = hangup.changed() => connections.abort_all(),
                    Some(_) = connections.join_next() => {}
                }
            }
        });
        Self {
            address,
            hangups,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Ends every connection, which moves its client to another server.
    pub fn hang_up(&self) {
        self.hangups.send_replace(());
    }
}

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let address = listener.local_addr().expect("an address");
    (listener, address)
}

async fn relay_bytes(mut client: TcpStream, server: SocketAddr) -> std::io::Result<(u64, u64)> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await
}

async fn relay_etcd(listener: TcpListener, etcd: SocketAddr, lagging: watch::Receiver<bool>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay_grpc(client, etcd, lagging.clone()));
    }
}

async fn relay_grpc(
    client: TcpStream,
    etcd: SocketAddr,
    lagging: watch::Receiver<bool>,
) -> anyhow::Result<()> {
    let etcd = TcpStream::connect(etcd).await?;
    client.set_nodelay(true).and(etcd.set_nodelay(true))?;
    let (sender, connection) =
        client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(etcd)).await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let service = service_fn(move |request: Request<Incoming>| {
        let (mut sender, lagging) = (sender.clone(), lagging.clone());
        let is_watch = request.uri().path().ends_with("/Watch");
        let let_through = move |frame| {
            let mut lagging = lagging.clone();
            async move {
                drop(lagging.wait_for(|lagging| !(is_watch && *lagging)).await);
                frame
            }
        };
        async move {
            let response = sender.send_request(request).await?;
            Ok::<_, hyper::Error>(
                response.map(|body| StreamBody::new(BodyStream::new(body).then(let_through))),
            )
        }
    });
    let server = server::conn::http2::Builder::new(TokioExecutor::new());
    Ok(server
        .serve_connection(TokioIo::new(client), service)
        .await?)
}

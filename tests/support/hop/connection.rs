//! The hop's sockets, and the faults that hit a whole connection.

use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use socket2::{SockRef, Socket};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;

use super::{Shared, exchange};

/// The API server's own limit.
const MAX_STREAMS: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hangup {
    /// A TCP reset.
    Reset,
    /// A TCP FIN with no goodbye in TLS or HTTP. The other direction stays open.
    HalfClose,
    /// Nothing more is sent, as when a NAT entry expires. On Linux that includes TCP's own
    /// acknowledgements; elsewhere the kernel still answers keepalive probes.
    Silence,
}

pub(super) async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        // A client can give up between its handshake and our accept.
        let Ok((stream, _)) = listener.accept().await else {
            continue;
        };
        let mut record = shared.record.lock();
        record.connections.push(Instant::now());
        if !record.drops_connections {
            tokio::spawn(run(stream, shared.hangups.subscribe(), shared.clone()));
        }
    }
}

async fn run(stream: TcpStream, mut hangups: broadcast::Receiver<Hangup>, shared: Arc<Shared>) {
    let _ = stream.set_nodelay(true);
    // This copy keeps the socket open once the HTTP server is gone.
    let socket = SockRef::from(&stream).try_clone().expect("copy a socket");
    let hangup = tokio::select! {
        biased;
        hangup = hangups.recv() => hangup.unwrap_or(Hangup::Reset),
        () = serve(stream, shared) => return,
    };
    // These fail only if the client has gone already.
    let _ = socket.set_linger(Some(Duration::ZERO));
    match hangup {
        Hangup::Reset => return,
        Hangup::HalfClose => drop(socket.shutdown(Shutdown::Write)),
        Hangup::Silence => drop_incoming_packets(&socket),
    }
    while hangups.recv().await.is_ok_and(|how| how != Hangup::Reset) {}
}

async fn serve(stream: TcpStream, shared: Arc<Shared>) {
    let Ok(stream) = shared.tls.accept(stream).await else {
        return;
    };
    let service = service_fn(move |request| exchange::answer(shared.clone(), request));
    let mut server = auto::Builder::new(TokioExecutor::new());
    server
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(None);
    // Broken connections are what the hop is for.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

#[cfg(target_os = "linux")]
fn drop_incoming_packets(socket: &Socket) {
    const BPF_RET: u16 = 0x06;
    let accept_no_bytes = socket2::SockFilter::new(BPF_RET, 0, 0, 0);
    let attached = socket.attach_filter(&[accept_no_bytes]);
    attached.expect("attach a filter to the hop's socket");
}

#[cfg(not(target_os = "linux"))]
fn drop_incoming_packets(_: &Socket) {}

//! The floor: copies one upstream watch to every socket, and parses nothing.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    process::Command,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use rustls::{ServerConnection, StreamOwned};
use serde::{Deserialize, Serialize};

use crate::{
    http::{Endpoint, JSON, Transport, next_chunk},
    http2,
    support::serving,
};

/// Turns the benchmark's own binary into the relay, so that its CPU time can be told apart.
pub const VARIABLE: &str = "NSMUX_BENCH_RELAY";
pub const READY: &str = "relaying";

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub listen: SocketAddr,
    pub upstream: SocketAddr,
    pub ca_pem: String,
    pub token: String,
    pub path: String,
    /// A certificate and its key. With them it speaks TLS, and of HTTP/2 no more than the framing.
    pub tls: Option<(String, String)>,
}

pub fn command(settings: &Settings) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("the benchmark's path"));
    command.env(VARIABLE, serde_json::to_string(settings).expect("JSON"));
    command
}

pub async fn serve(settings: &str) {
    let settings: Settings = serde_json::from_str(settings).expect("the relay's settings");
    let Some((certificate, key)) = &settings.tls else {
        let head = b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";
        return relay(&settings, read_head, head.to_vec(), |chunk| chunk).await;
    };
    let config = Arc::new(serving(certificate, key));
    let handshake = move |mut socket| {
        let mut tls = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        tls.complete_io(&mut socket)?;
        Ok(StreamOwned::new(tls, socket))
    };
    let frame = |chunk: Bytes| http2::reply_data(&chunk).into();
    relay(&settings, handshake, http2::reply_head(), frame).await;
}

async fn relay<W: Write + Send + 'static>(
    settings: &Settings,
    greet: impl Fn(TcpStream) -> io::Result<W> + Send + 'static,
    head: Vec<u8>,
    frame: fn(Bytes) -> Bytes,
) {
    let upstream = Endpoint::secure(
        settings.upstream,
        Transport::Http1,
        &settings.ca_pem,
        &settings.token,
    );
    let mut watch = upstream.connect().await.open(&settings.path, JSON).await;

    let listener = TcpListener::bind(settings.listen).expect("listen");
    let sockets = Arc::new(Mutex::new(Vec::new()));
    let accepted = sockets.clone();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            socket.set_nodelay(true).expect("set TCP_NODELAY");
            if let Ok(mut socket) = greet(socket) {
                // Locked before the reply, so that a client who has that misses no event.
                let mut accepted = accepted.lock();
                accepted.extend(socket.write_all(&head).ok().map(|()| socket));
            }
        }
    });
    println!("{READY}");

    while let Some(chunk) = next_chunk(&mut watch).await.map(frame) {
        sockets
            .lock()
            .retain_mut(|socket| socket.write_all(&chunk).is_ok());
    }
}

fn read_head(socket: TcpStream) -> io::Result<TcpStream> {
    for line in BufReader::new(&socket).lines() {
        if line?.is_empty() {
            break;
        }
    }
    Ok(socket)
}

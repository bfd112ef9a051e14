//! The floor: copies one upstream watch to every socket, and parses nothing.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    process::Command,
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::http::{Endpoint, JSON, Transport, next_chunk};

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
}

pub fn command(settings: &Settings) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("the benchmark's path"));
    command.env(VARIABLE, serde_json::to_string(settings).expect("JSON"));
    command
}

pub async fn serve(settings: &str) {
    let settings: Settings = serde_json::from_str(settings).expect("the relay's settings");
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
        listener
            .incoming()
            .flatten()
            .for_each(|socket| admit(socket, &accepted))
    });
    println!("{READY}");

    while let Some(chunk) = next_chunk(&mut watch).await {
        sockets
            .lock()
            .retain_mut(|socket| socket.write_all(&chunk).is_ok());
    }
}

fn admit(mut socket: TcpStream, sockets: &Mutex<Vec<TcpStream>>) {
    socket.set_nodelay(true).expect("set TCP_NODELAY");
    BufReader::new(&socket)
        .lines()
        .map_while(Result::ok)
        .find(String::is_empty);
    let mut sockets = sockets.lock();
    if socket
        .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
        .is_ok()
    {
        sockets.push(socket);
    }
}

//! A hop that delays every byte, as a network does. It has threads, since tokio's timers are too
//! coarse for a millisecond.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

/// The bytes that have passed any such hop.
pub static CARRIED: AtomicUsize = AtomicUsize::new(0);

/// Gives an address that is `each_way` from `server`, for as long as the process runs.
pub fn start(server: SocketAddr, each_way: Duration) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = listener.local_addr().expect("an address");
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || connect(client, server, each_way));
        }
    });
    address
}

fn connect(client: TcpStream, server: SocketAddr, each_way: Duration) -> io::Result<()> {
    // TCP's handshake, which on loopback has taken no time.
    thread::sleep(2 * each_way);
    let server = TcpStream::connect(server)?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (from, to) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || carry(from, to, each_way));
    carry(server, client, each_way);
    Ok(())
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (sender, on_their_way) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        for (due, bytes) in on_their_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both)
    });
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && sender
            .send((Instant::now() + delay, buffer[..length].to_vec()))
            .is_ok()
    {
        CARRIED.fetch_add(length, Ordering::Relaxed);
    }
}

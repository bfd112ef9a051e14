//! Loopback ports for child processes to listen on.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the ephemeral range, so that no outgoing connection and no bind to port 0 takes one.
const PORTS: Range<u16> = 20_000..32_000;

/// A TCP port that no other test, in any process, gets until this is dropped. It stays reserved
/// while its listener restarts.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the lock: the kernel frees it however we end.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        (0..1000)
            .find_map(|_| Self::try_reserve(fastrand::u16(PORTS)).ok())
            .expect("no free port on loopback")
    }

    fn try_reserve(number: u16) -> std::io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let _lock = UdpSocket::bind(address)?;
        let probe = TcpSocket::new_v4()?;
        // A child that another thread is just starting holds a copy of the probe for a moment.
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _lock })
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

//! A client's connection: sockets, TLS, request heads, and draining at shutdown.

mod activity;
pub mod drain;
mod gather;
mod heads;
pub mod http1_writer;
pub mod listen;
#[cfg(target_os = "linux")]
mod shared_chunk;
pub mod shared_io;
pub mod tls;

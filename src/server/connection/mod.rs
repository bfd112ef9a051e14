//! A client's connection: sockets, TLS, request heads, and draining at shutdown.

mod activity;
pub mod drain;
mod gather;
mod heads;
pub mod listen;
mod shared_io;
pub mod tls;

//! A real control plane, accounts on it, and nsmux as a process: what the test suites, the
//! benchmark and the demo share. A helper that cannot do its job panics and says why.

#![allow(
    dead_code,
    unused_imports,
    reason = "each target that includes this module uses a part of it"
)]

mod account;
pub mod assets;
mod client;
mod cluster;
mod control_plane;
pub mod envtest;
pub mod hop;
mod nsmux;
mod objects;
mod pki;
mod port;
mod process;
mod replica;
mod seats;
mod wait;
mod watch;

pub use nix::sys::signal::Signal;
pub use reqwest::Method;

pub use account::{ALL, Account, READ};
pub use assets::Assets;
pub use client::{Client, Reply};
pub use cluster::{Cluster, kubectl};
pub use control_plane::Options;
pub use nsmux::{Nsmux, NsmuxBuilder};
pub use objects::*;
pub use pki::{Pki, crypto, serving};
pub use port::Port;
pub use process::{Output, Process, run, scratch};
pub use replica::{Balancer, Replica};
pub use seats::give_two_seats;
pub use wait::{PATIENCE, eventually, until, within};
pub use watch::{Event, Stop, Watch};

//! The way of a request: listen, guard, route; then one file per answer.

mod activity;
mod admin;
mod attributes;
mod cluster_scoped;
mod diagnose;
mod drain;
mod forward;
mod gather;
mod guard;
mod heads;
mod http1_writer;
mod listen;
mod merged;
mod namespaced;
pub mod proxy;
mod publish;
mod read_only;
mod refusals;
mod review;
mod route;
#[cfg(target_os = "linux")]
mod shared_chunk;
mod shared_io;
mod startup_probe;
pub mod stream;
mod tls;
mod tokens;
mod uri;
mod write;

use http::Response;

pub use self::{admin::StatusPage, forward::forward, guard::Caller};
use crate::{
    upstream::{Body, full},
    wire::Status,
};

/// The one place where an error becomes a response.
pub fn reply(status: Status) -> Response<Body> {
    status.into_response().map(full)
}

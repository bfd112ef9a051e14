//! The way of a request: listen, guard, route; then one file per answer.

mod absence;
mod admin;
mod attributes;
mod client_certificates;
mod cluster_scoped;
mod connection;
mod diagnose;
mod forward;
mod guard;
mod merged;
mod namespaced;
mod partial;
pub mod proxy;
mod publish;
mod read_only;
mod refusals;
mod review;
mod route;
mod startup_probe;
pub mod stream;
mod tokens;
mod uri;
mod usage;
mod write;

use http::Response;

pub use self::{
    admin::{STATE_DIR_HEADER, StatusPage},
    forward::forward,
    guard::Caller,
};
use crate::{
    upstream::{Body, full},
    wire::Status,
};

/// The one place where an error becomes a response.
pub fn reply(status: Status) -> Response<Body> {
    status.into_response().map(full)
}

//! The way of a request: listen, guard, route; then one file per answer.

mod admin;
mod attributes;
mod cluster_scoped;
mod connection;
mod diagnose;
mod forward;
mod guard;
mod merged;
mod namespaced;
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

//! The way of a request: listen, guard, route; then one file per answer.

mod activity;
mod admin;
mod attributes;
mod closing;
mod contact;
mod diagnose;
mod direct;
mod forward;
mod guard;
mod listen;
mod local;
mod merged;
pub mod proxy;
mod publish;
mod read_only;
mod refusals;
mod review;
mod route;
pub mod stream;
mod tls;
mod tokens;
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

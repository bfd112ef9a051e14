//! nsmux serves cluster-scoped Kubernetes lists and watches from namespaced ones.
//!
//! This library is no public API. It exists so that the binary, the benchmark and the fuzz targets
//! share one build of the sources, and any release may change it.

// No request and no upstream reply may reach a panic.
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod backoff;
mod cache;
mod cli;
mod config;
mod manifests;
mod merge;
mod object;
mod server;
mod sets;
mod shared_read;
#[cfg(test)]
mod sim;
mod stand_in;
mod state;
mod telemetry;
mod upstream;
mod wire;
mod yaml;

pub use cli::{bench_method, main};
#[cfg(feature = "fuzzing")]
pub use {
    wire::laws::{frames, request, scan, token},
    yaml::laws::yaml,
};

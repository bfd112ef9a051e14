//! nsmux serves cluster-scoped Kubernetes lists and watches from namespaced ones.

// No request and no upstream reply may reach a panic.
#![warn(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod cli;
mod config;
mod feed;
mod manifests;
mod merge;
mod server;
mod sets;
mod state;
mod telemetry;
mod upstream;
mod wire;

fn main() -> std::process::ExitCode {
    cli::main()
}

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

/// glibc's allocator keeps the memory of a dropped feed. This one gives it back, also when idle.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    abort_on_panic();
    cli::main()
}

/// A panic may leave shared state half changed. A dead process is safe: after the restart, every
/// client gets a 410 and lists again.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

//! `inject`, `audit`, `krm`, `rbac`, `check`, `status`, `completions` and the examples in deploy/.

mod audit;
mod check;
mod commands;
mod deploy;
mod inject;
mod installs;
mod isolation;
mod krm;
mod status;
mod tenant;
mod upgrades;
mod yaml;

use commands::{
    as_kubectl_reads, assert_fails_saying, kubectl_on, nsmux, printed_command, read, repository,
    serve_as_sidecar, unwrapped,
};

/// The table with single spaces between its cells.
fn cells(table: &str) -> Vec<String> {
    let row = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    table.lines().map(row).collect()
}

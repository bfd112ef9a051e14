//! `inject`, `krm`, `rbac`, `check`, `status`, `completions` and the examples in deploy/.

mod check;
mod commands;
mod deploy;
mod inject;
mod installs;
mod isolation;
mod krm;
mod status;
mod tenant;

use commands::{
    as_kubectl_reads, assert_fails_saying, kubectl_on, nsmux, read, repository, serve_as_sidecar,
};

/// The table with single spaces between its cells.
fn cells(table: &str) -> Vec<String> {
    let row = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    table.lines().map(row).collect()
}

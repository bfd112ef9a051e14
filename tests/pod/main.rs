//! The image, built as for a release, in real pods under a real kubelet.
//!
//! Run `tests/pod/install.sh` once, then `cargo test --test pod`, both as root on Linux.
//! With `DEBUG_IMAGE=1` the image holds the debug binary, which saves the release build.

#[expect(dead_code, reason = "the cluster suite uses the rest")]
#[path = "../cluster/manifests/commands.rs"]
mod commands;
#[path = "../clients/page.rs"]
mod page;
#[path = "../support/mod.rs"]
mod support;

mod app;
mod node;
mod operators;
mod sidecar;
mod tenant;

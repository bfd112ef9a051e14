//! The image, built from the Dockerfile, in real pods under a real kubelet.
//!
//! Run `tests/pod/install.sh` once, then `cargo test --test pod`, both as root on Linux.

#[path = "../support/mod.rs"]
mod support;

mod app;
mod node;
mod sidecar;
mod tenant;

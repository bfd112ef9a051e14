//! nsmux against a real API server. One binary, so that the tests share one control plane.

#[path = "../support/mod.rs"]
mod support;

mod compat;
mod corners;
mod differential;
mod faults;
mod local;
mod manifests;
mod manual;
mod merging;
mod process;
mod sets;

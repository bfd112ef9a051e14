//! The test support's own promises.

#[path = "../support/mod.rs"]
mod support;

mod assets;
mod cluster;
mod process;

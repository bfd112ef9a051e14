//! Starts feeds, and keeps them alive and whole.

pub mod membership;
pub mod proof;
pub mod reflector;
pub mod sharing;
pub mod start;
pub mod supervisor;
pub mod upstream_watch;

//! Reads a set of namespaces at one revision, and tells the state what it found.

pub mod fresh;
pub mod oversized;
pub mod probes;
pub mod revision;
pub mod upstream_list;

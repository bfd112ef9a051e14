//! Rewrites manifests, with no cluster at hand: adds the sidecar, and turns ClusterRoles into Roles.

mod document;
mod home;
mod inject;
mod kinds;
mod rbac;
mod read;
mod roles;
mod sidecar;
mod workload;

#[cfg(test)]
mod tests;

pub use document::{Document, write};
pub use inject::inject;
pub use rbac::Grantee;
pub use read::Reader;
#[cfg(test)]
use read::read;
pub use roles::{Request, roles_for_resources, roles_from_manifests};
pub use sidecar::Sidecar;

/// What the user should know about a rewrite, in order and without repeats.
pub type Notes = indexmap::IndexSet<String>;

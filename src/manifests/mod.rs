//! Rewrites manifests, with no cluster at hand: adds the sidecar, and turns ClusterRoles into Roles.

mod document;
mod home;
mod inject;
mod install;
mod kinds;
mod pods;
mod policy;
mod rbac;
mod read;
mod renames;
mod report;
mod resource_list;
mod roles;
mod sections;
mod sidecar;
mod webhooks;
mod workload;

#[cfg(test)]
mod tests;

pub use document::{Document, write};
pub use inject::{Admin, Injected, Injection, Part};
pub use install::HOME_LABEL;
pub use kinds::is_definition;
pub use rbac::Grantee;
pub use read::Reader;
#[cfg(test)]
use read::read;
pub use report::Next;
pub use resource_list::ResourceList;
pub use roles::{Request, roles_for_resources, roles_from_manifests};
pub use sections::Severity;
pub use sidecar::{DROPPED_VARIABLE, Quantities, Resources, Sidecar};
pub use workload::sample_pod;

/// What the user should know about a rewrite, in order and without repeats.
pub type Notes = indexmap::IndexSet<String>;

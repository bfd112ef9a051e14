//! Rewrites manifests, with no cluster at hand: adds the sidecar, and turns ClusterRoles into Roles.
//!
//! `promise` knows what is harmless. `inject` asks it about each right and object, and withholds
//! the rest. `audit` asks it about a finished file, which is also the last step of `inject`.

mod audit;
mod commands;
mod convert;
mod document;
mod gate;
mod guard;
mod home;
mod hooks;
mod inject;
mod install;
mod kinds;
mod objects;
mod pods;
mod promise;
mod rbac;
mod read;
mod relocate;
mod renames;
mod report;
mod resource_list;
mod roles;
mod sections;
mod sidecar;
mod tenancy;
mod webhooks;
mod workload;

#[cfg(test)]
mod tests;

pub use audit::Audit;
pub use commands::Commands;
pub use document::{Document, write};
pub use gate::{Grants, grant_name};
pub use inject::{Admin, Injected, Injection, Part};
pub use install::{HOME_LABEL, INSTALL_LABEL, Install, install_name};
pub use kinds::is_definition;
pub use rbac::Grantee;
#[cfg(test)]
use read::read;
pub use read::{Reader, require_plain};
pub use relocate::Move;
pub use report::Next;
pub use resource_list::ResourceList;
pub use roles::{Request, Roles};
pub use sections::{Severity, quoted};
pub use sidecar::{DROPPED_VARIABLE, Quantities, Resources, Sidecar};
pub use tenancy::{Labels, Tenancy};
pub use workload::sample_pod;

/// What the user should know about a rewrite, in order and without repeats.
pub type Notes = indexmap::IndexSet<String>;

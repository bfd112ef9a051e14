//! Objects that stand in for a cluster-scoped kind. Each sort is an upstream of the cache.

mod by_name;
mod configured;
mod item;
mod namespaces;
mod objects;
mod present;

pub use by_name::{lacks_name, read_by_name};
pub use configured::{Configured, has_stand_in};
pub use namespaces::VirtualNamespaces;
pub use objects::is_stand_in;

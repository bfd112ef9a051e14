//! Settings, from flags, variables and files. Nothing here needs a cluster.

mod bundle;
mod cgroup;
mod check;
mod cluster;
mod files;
mod keys;
mod kinds;
pub mod limits;
pub mod names;
mod options;
mod problems;
mod rules;
mod schema;
mod selection;
mod settings;
mod statics;
#[cfg(test)]
pub mod tests;
pub mod text;
mod yaml;

pub use bundle::Bundle;
pub use cluster::{ClusterKind, ClusterKinds, WhenForbidden};
pub use files::Files;
pub use kinds::{Catalog, KindName, Pick};
pub use options::{Mode, Options};
pub use problems::{Problems, near_miss};
pub use rules::Filter;
pub use selection::Selection;
pub use settings::{Fallback, Set, Settings};

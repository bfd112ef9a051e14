//! Rules for a kind, which pass from the config file into the settings as they are.

use super::kinds::KindName;

#[derive(Clone, Debug)]
pub struct ClusterRule {
    pub name: KindName,
    pub filter: Filter,
    /// Serve an empty list when upstream forbids the real one.
    pub empty: bool,
    /// If there are any, lists and watches show these objects alone.
    pub names: Vec<String>,
}

/// Selectors that are ANDed with the client's. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub label_selector: String,
    pub field_selector: String,
}

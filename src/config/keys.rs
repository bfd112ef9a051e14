//! The keys that each level of the config file may have.

use super::problems::{quote, suggest};

/// A level of the file: its keys, and how a message refers to it.
pub struct Level {
    name: &'static str,
    keys: &'static [&'static [&'static str]],
}

const CHOICE: &[&str] = &[
    "namespaces",
    "namespacesFile",
    "namespaceSelector",
    "namespacePattern",
    "allNamespaces",
    "discoverNamespaces",
    "exclude",
];
const FILTER: &[&str] = &["labelSelector", "fieldSelector"];

pub const TOP: Level = Level {
    name: "at the top level",
    keys: &[&[
        "defaultSet",
        "sets",
        "clusterKinds",
        "static",
        "virtualNamespaces",
        "confine",
    ]],
};
pub const SET: Level = Level {
    name: "under sets.NAME",
    keys: &[CHOICE, &["onForbidden", "kinds"]],
};
pub const KIND: Level = Level {
    name: "under sets.NAME.kinds.KIND",
    keys: &[CHOICE, FILTER, &["strip"]],
};
pub const CLUSTER_KIND: Level = Level {
    name: "under clusterKinds.KIND",
    keys: &[FILTER, &["whenForbidden", "names"]],
};
pub const LEVELS: [Level; 4] = [TOP, SET, KIND, CLUSTER_KIND];

impl Level {
    pub fn keys(&self) -> Vec<&'static str> {
        self.keys.concat()
    }

    pub fn complaint(&self, key: &str) -> String {
        let advice = match LEVELS.iter().find(|level| level.keys().contains(&key)) {
            Some(home) => format!("it belongs {}", home.name),
            None => suggest(key, &self.keys()),
        };
        format!("unknown key {}; {advice}", quote(key))
    }
}

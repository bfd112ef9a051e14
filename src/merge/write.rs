//! Writes that pass through nsmux, as the core sees them.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use crate::object::{Key, Rv, Source};

pub type Labels = BTreeMap<String, String>;

/// Whether a query selects an object with this key and these labels. `None` if that depends on
/// other fields.
pub type Filter = Arc<dyn Fn(&Key, &Labels) -> Option<bool> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteId(pub u64);

#[derive(Clone, Debug)]
pub struct Write {
    pub id: WriteId,
    pub source: Source,
    /// The object that the request names, if it names one.
    pub key: Option<Key>,
    pub began: Instant,
    /// A create, update or patch: its reply tells a resourceVersion, which nothing may overtake.
    pub ordered: bool,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    /// The API server refused it.
    Unchanged,
    Wrote {
        key: Key,
        rv: Rv,
        /// `None` if the reply is not the object itself.
        labels: Option<Labels>,
        /// It may have removed the object, at a later revision than `rv`.
        may_remove: bool,
    },
    /// The object that the request names is gone.
    Removed,
    /// The reply was lost or unreadable.
    Unknown,
}

/// What a finished write means for one feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    None,
    /// The query does not select the object as of this resourceVersion, and did not seem to before.
    Excluded(Rv),
    /// If there is an event, it is at this resourceVersion.
    Event(Rv),
    Unknown,
}

//! The core's settings, and the reasons for which it ends a watch.

use std::time::Duration;

/// How long after a list its watch may come.
pub const LIST_PATIENCE: Duration = Duration::from_secs(60);

/// How long the journal keeps an entry. For one that was late or shared its resourceVersion this
/// is strict: a client without bookmarks can swing between two resourceVersions while it stays.
pub const JOURNAL_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Events go out as they come, except that they do not overtake a write made through nsmux.
    Arrival,
    /// Events go out once every namespace has passed them.
    Strict,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub order: Order,
    /// The longest that an event waits for a write.
    pub write_wait: Duration,
    /// The longest that an event waits under strict order.
    pub strict_wait: Duration,
    pub journal_bytes: usize,
    /// Whether feeds keep track of the writes that their stores have yet to show.
    pub cached_reads: bool,
}

/// Why a watch ends with a 410.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Gone {
    #[error("too old resource version: it is from before nsmux began to follow this query")]
    TooOld,
    #[error("too old resource version: the events after it are no longer kept")]
    Evicted,
    #[error("the watcher fell behind by more than --max-journal-bytes")]
    FellBehind,
    #[error("too old resource version: the API server no longer has the events after it")]
    Upstream,
    #[error("the query was idle")]
    Idle,
    #[error("a namespace stayed forbidden")]
    Forbidden,
    #[error("a namespace stayed unreachable")]
    Unreachable,
    #[error("the resource no longer exists as it was")]
    ResourceRemoved,
    #[error("the set of namespaces changed")]
    SetChanged,
    #[error("the cluster's revision went backwards, as after an etcd restore")]
    Restored,
    #[error("the cache reached --max-cache-bytes")]
    CacheFull,
    #[error("the API server sent an event that nsmux cannot merge")]
    BadEvent,
    #[error("a namespace held an event back for longer than --strict-wait")]
    HeldTooLong,
    #[error("too old resource version: it may be that of a cached list which lacked a change")]
    IncompleteList,
    #[error("the objects could not all be read")]
    BrokenOff,
    #[error("a task of nsmux ended unexpectedly")]
    TaskEnded,
    #[error("the API server no longer serves this encoding")]
    NotAcceptable,
}

impl Gone {
    pub fn label(self) -> &'static str {
        match self {
            Self::TooOld => "below_floor",
            Self::Evicted => "evicted",
            Self::FellBehind => "fell_behind",
            Self::Upstream => "upstream",
            Self::Idle => "idle",
            Self::Forbidden => "forbidden",
            Self::Unreachable => "unreachable",
            Self::ResourceRemoved => "resource_removed",
            Self::SetChanged => "set_changed",
            Self::Restored => "restored",
            Self::CacheFull => "cache_full",
            Self::BadEvent => "bad_event",
            Self::HeldTooLong => "held_too_long",
            Self::IncompleteList => "incomplete_list",
            Self::BrokenOff => "broken_off",
            Self::TaskEnded => "task_ended",
            Self::NotAcceptable => "not_acceptable",
        }
    }
}

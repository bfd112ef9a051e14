//! What the cache reads from: the API server, a stand-in for it, or the simulator's fake.

use std::{sync::Arc, time::Duration};

use futures::{future::BoxFuture, stream::BoxStream};

use crate::{
    object::{Rv, Source},
    wire::{Codec, DecodeError, Decoded, Encoding, List, Resource, Status},
};

/// What a query asks of every source.
#[derive(Clone)]
pub struct QuerySpec {
    pub resource: Arc<Resource>,
    pub codec: Codec,
    pub label_selector: String,
    pub field_selector: String,
    /// Those that nsmux does not know, such as `shardSelector`.
    pub other_parameters: Vec<(String, String)>,
}

/// Which state a list asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    Latest,
    Exactly(Rv),
    NotOlderThan(Rv),
}

#[derive(Clone, Debug)]
pub enum ReadError {
    /// Upstream answered with an error.
    Rejected(Status),
    /// No answer came, or it broke off.
    Lost(Status),
    /// Asking again would only bring the same bytes.
    Unreadable(DecodeError),
    /// The reply does not fit into the cache.
    OverBudget(Status),
}

pub type Events = BoxStream<'static, Result<Decoded, ReadError>>;
pub type Reading<'a, T> = BoxFuture<'a, Result<T, ReadError>>;

pub trait ListerWatcher: Send + Sync {
    fn list<'a>(
        &'a self,
        spec: &'a QuerySpec,
        source: &'a Source,
        at: At,
        limit: Option<usize>,
    ) -> Reading<'a, List>;

    /// The changes after `from`, with bookmarks if there are any, until `timeout` has passed.
    fn watch<'a>(
        &'a self,
        spec: &'a QuerySpec,
        source: &'a Source,
        from: Rv,
        timeout: Duration,
    ) -> Reading<'a, Events>;

    fn longest_watch(&self) -> Duration {
        Duration::MAX
    }

    /// A list waits for the revision to reach `rv`. A cluster's gets there by itself.
    fn advance_to(&self, _rv: Rv) {}
}

impl From<Status> for ReadError {
    fn from(status: Status) -> Self {
        Self::Rejected(status)
    }
}

impl QuerySpec {
    /// Every object, in JSON.
    pub fn everything(resource: Arc<Resource>) -> Self {
        Self {
            codec: Codec::new(&resource, Encoding::JSON, false, usize::MAX),
            resource,
            label_selector: String::new(),
            field_selector: String::new(),
            other_parameters: Vec::new(),
        }
    }
}

//! What the cache reads from: the API server, a stand-in for it, or the simulator's fake.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream::BoxStream,
};
use tokio::time::Instant;

use crate::{
    cache::memory::budget::Full,
    object::{Object, Rv, Source},
    wire::{Codec, DecodeError, Decoded, Encoding, List, Resource, Status},
};

/// How many sources one query asks at once on a network without delay.
pub const FAN_OUT: usize = 32;

/// What a query asks of every source.
#[derive(Clone)]
pub struct QuerySpec {
    pub resource: Arc<Resource>,
    pub codec: Codec,
    pub label_selector: String,
    pub field_selector: String,
    /// Those that nsmux does not know, such as `shardSelector`.
    pub other_parameters: Vec<(String, String)>,
    /// While the API server is busy, what was asked for earlier is read first.
    pub asked: Instant,
}

/// Which state a list asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At<'a> {
    Latest,
    Exactly(Rv),
    NotOlderThan(Rv),
    /// That of an earlier page, by upstream's continue token.
    Continue(&'a str),
}

/// Some of a list, as it arrives.
pub enum Piece {
    Objects {
        objects: Vec<Object>,
        /// The bytes that are in memory for objects yet to come.
        buffered: usize,
    },
    Last(List),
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
    OverBudget(Full),
}

pub type Events = BoxStream<'static, Result<Decoded, ReadError>>;
pub type Pieces<'a> = BoxStream<'a, Result<Piece, ReadError>>;
pub type Reading<'a, T> = BoxFuture<'a, Result<T, ReadError>>;

pub trait ListerWatcher: Send + Sync {
    /// It may ignore the limit.
    fn list<'a>(
        &'a self,
        spec: &'a QuerySpec,
        source: &'a Source,
        at: At<'a>,
        limit: Option<usize>,
    ) -> Pieces<'a>;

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

    /// How many sources one query asks at once.
    fn fan_out(&self) -> usize {
        FAN_OUT
    }

    /// A list waits for the revision to reach `rv`. A cluster's gets there by itself.
    fn advance_to(&self, _rv: Rv) {}
}

pub fn in_one_piece<'a>(
    list: impl Future<Output = Result<List, ReadError>> + Send + 'a,
) -> Pieces<'a> {
    list.map_ok(Piece::Last).into_stream().boxed()
}

pub async fn join_pieces(mut pieces: Pieces<'_>) -> Result<List, ReadError> {
    let mut all = Vec::new();
    while let Some(piece) = pieces.try_next().await? {
        match piece {
            Piece::Objects { mut objects, .. } => all.append(&mut objects),
            Piece::Last(mut list) => {
                all.append(&mut list.objects);
                return Ok(List {
                    objects: all,
                    ..list
                });
            }
        }
    }
    Err(ReadError::Unreadable(DecodeError::Truncated))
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
            asked: Instant::now(),
        }
    }
}

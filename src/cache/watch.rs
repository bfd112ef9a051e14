//! Answers a watch: finds where it starts.

use std::{
    future::{self, Ready},
    sync::{Arc, atomic::Ordering},
};

use bytes::Bytes;
use futures::{
    future::Either,
    stream::{self, Once},
};
use tokio::time::timeout_at;

use super::{
    context::now,
    failure::Failure,
    plan::{Facts, Need, wait_for_safe_start},
    query::{Query, QueryGuard},
    reads::{self, Step},
    resource::ResourceCache,
    revision, sharing,
    state::State,
    watcher::{Admitted, Watcher, expired},
};
use crate::{
    merge::Gone,
    object::{Rv, Source},
    wire::ListOptions,
};

const TRIES: usize = 8;

pub struct WatchReply {
    /// Each item is whole frames.
    pub batches: Either<Watcher, Once<Ready<Vec<Bytes>>>>,
    pub warnings: Vec<String>,
}

pub async fn watch(
    cache: &Arc<ResourceCache>,
    query: QueryGuard,
    options: &ListOptions,
) -> Result<WatchReply, Failure> {
    let slot = cache.context.watchers.charge(1)?;
    let admitted = match Need::of(options) {
        Need::Changes(from) => resume(cache, &query, from).await?,
        need => Ok(begin_with_state(cache, &query, need).await?),
    };
    Ok(match admitted {
        // Clients agree on starting again only if the 410 comes inside a stream.
        Err(cause) => WatchReply {
            batches: Either::Right(stream::once(future::ready(vec![expired(
                &query.reader.spec.codec,
                cause,
            )]))),
            warnings: Vec::new(),
        },
        Ok(admitted) => WatchReply {
            warnings: reads::warnings(cache, Some(admitted.feed.id)),
            batches: Either::Left(Watcher::new(cache.clone(), admitted, options, query, slot)),
        },
    })
}

/// Where a watch of one source has to start if the client says `from`.
pub async fn safe_start(cache: &ResourceCache, source: &Source, from: Rv) -> Result<Rv, Gone> {
    let arrived = now();
    loop {
        let changed = cache.changed();
        let Some(start) = cache.with(|state| state.safe_start(None, from, source)) else {
            return Ok(from);
        };
        match wait_for_safe_start(start, arrived, now()) {
            Some(until) => _ = timeout_at(until.into(), changed).await,
            None if start.rv == Rv(0) => return Err(Gone::IncompleteList),
            None => return Ok(start.rv),
        }
    }
}

async fn resume(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    from: Rv,
) -> Result<Result<Admitted, Gone>, Failure> {
    if cache.with(|state| state.index.is_unsure_of(from)) {
        revision::read_revision(cache, query, &revision::generation(cache, query).await?).await?;
    }
    let admitted = join_feed(cache, query, Need::Changes(from)).await?;
    if let Err(cause) = admitted {
        query.refused.fetch_max(from.0, Ordering::Relaxed);
        if cause == Gone::IncompleteList {
            // Or the client's next list could have that resourceVersion again.
            cache.with(|state| state.index.refuse_below(query.id, from.next()));
        }
    }
    Ok(admitted)
}

async fn begin_with_state(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    need: Need,
) -> Result<Admitted, Failure> {
    sharing::share(cache, query, Rv::MAX).await;
    let take = |state: &mut State, _, _: &Facts| reads::take_store(state, query, true);
    for _ in 0..TRIES {
        let oldest = match reads::decide(cache, query, need, take).await? {
            Step::Memory(stored) => {
                return Ok(Admitted {
                    state: Some(reads::hand_out(cache, stored.listed, &stored.narrowing)?),
                    feed: stored.feed,
                    narrowing: stored.narrowing,
                    cursor: stored.cursor,
                });
            }
            Step::Fresh(oldest) => oldest,
            Step::Exact(_) | Step::Expired(_) => break,
        };
        let (fresh, watchable) = reads::fresh(cache, query, oldest, None).await?;
        let rv = fresh
            .listed
            .rv()
            .ok_or_else(|| Failure::unwatchable(&query.reader.spec.resource))?;
        if !watchable {
            break;
        }
        // A client that resumed from such an object's resourceVersion would skip other changes.
        if fresh
            .listed
            .snapshot
            .objects
            .iter()
            .any(|object| object.rv > rv)
        {
            return Err(Failure::try_again(
                "the namespaces could not be read at one revision",
            ));
        }
        if let Ok(admitted) = join_feed(cache, query, Need::ChangesAfterSnapshot(rv)).await? {
            reads::compare_with_feed(cache, query, &fresh);
            return Ok(Admitted {
                state: Some(fresh.listed),
                ..admitted
            });
        }
    }
    // Not a 410, which client-go would retry with no pause.
    Err(Failure::try_again(
        "the cluster's revision has not moved past those of an earlier feed",
    ))
}

async fn join_feed(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    need: Need,
) -> Result<Result<Admitted, Gone>, Failure> {
    let take = |state: &mut State, id, facts: &Facts| {
        let cursor = match need {
            Need::Changes(from) => {
                state
                    .index
                    .watch_from(query.id, from, facts.safe_start.map(|start| start.rv))
            }
            Need::ChangesAfterSnapshot(rv) => state.index.watch_after_snapshot(query.id, rv),
            Need::State { .. } | Need::StateAt { .. } => None,
        };
        let feed = state.running.get(&id)?.handle.clone();
        Some(Admitted {
            narrowing: feed.narrowing(query)?,
            feed,
            cursor: cursor?,
            state: None,
        })
    };
    for _ in 0..TRIES {
        match reads::decide(cache, query, need, take).await? {
            Step::Memory(admitted) => return Ok(Ok(admitted)),
            Step::Expired(cause) => return Ok(Err(cause)),
            Step::Exact(from) | Step::Fresh(from) => {
                sharing::find_or_start_feed(cache, query, from).await?
            }
        }
    }
    Err(Failure::try_again(
        "no feed could be started, as the set kept changing or its revisions had expired",
    ))
}

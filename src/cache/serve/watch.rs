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
    initial_events,
    list::{decide, hand_out},
    watcher::{Admitted, Watcher, expired},
};
use crate::{
    cache::{
        feed::sharing,
        read::{fresh, oversized, revision},
        source::{failure::Failure, snapshot::Extent},
        state::{
            admission::{Place, Step},
            context::now,
            plan::{Need, wait_for_safe_start},
            query::{Query, QueryGuard},
            resource::ResourceCache,
        },
    },
    merge::{Gone, NamespaceStart},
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
        need => Ok(begin_with_state(cache, &query, need, options).await?),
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
            warnings: cache.warnings(Some(admitted.place.feed.id)),
            batches: Either::Left(Watcher::new(cache.clone(), admitted, options, query, slot)),
        },
    })
}

/// Where a watch of one source has to start if the client says `from`.
pub async fn safe_start(
    cache: &ResourceCache,
    source: &Source,
    from: Rv,
) -> Result<NamespaceStart, Gone> {
    let arrived = now();
    loop {
        let changed = cache.changed();
        let Some(start) = cache.safe_start(source, from) else {
            return Ok(cache.namespace_start(source, from, from));
        };
        match wait_for_safe_start(start, arrived, now()) {
            Some(until) => _ = timeout_at(until.into(), changed).await,
            None if start.rv == Rv(0) => return Err(Gone::IncompleteList),
            None => return Ok(cache.namespace_start(source, from, start.rv)),
        }
    }
}

async fn resume(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    from: Rv,
) -> Result<Result<Admitted, Gone>, Failure> {
    // It is from when a stand-in served this kind. The cluster would never get there.
    if Rv::OWN.contains(&from.0) && !cache.backing.is_stand_in {
        return Ok(Err(Gone::ResourceRemoved));
    }
    if cache.is_unsure_of(from) {
        revision::read_revision(cache, query, &revision::generation(cache, query).await?).await?;
    }
    let admitted = join_feed(cache, query, Need::Changes(from)).await?;
    if let Err(cause) = admitted {
        query.refused.fetch_max(from.0, Ordering::Relaxed);
        if cause == Gone::IncompleteList {
            // Or the client's next list could have that resourceVersion again.
            cache.refuse_below(query, from.next());
        }
    }
    Ok(admitted.map(|place| Admitted {
        place,
        initial: None,
    }))
}

async fn begin_with_state(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    need: Need,
    options: &ListOptions,
) -> Result<Admitted, Failure> {
    let (evictor, marked) = (&cache.context.evictor, options.wants_end_bookmark());
    let bookmark =
        (marked || (options.allow_bookmarks && cache.backing.is_stand_in)).then_some(marked);
    let admit = |place, initial| Admitted {
        place,
        initial: Some(initial).filter(|_| options.wants_initial_events()),
    };
    sharing::share(cache, query, Rv::MAX).await;
    for _ in 0..TRIES {
        let oldest = match decide(cache, query, need).await? {
            Step::Memory(mut place) => match hand_out(cache, &mut place) {
                Ok(Some(listed)) => {
                    return Ok(admit(
                        place,
                        initial_events::whole(evictor, listed, bookmark),
                    ));
                }
                _ => options.resource_version.or_zero(),
            },
            Step::Fresh(oldest) => oldest,
            Step::Exact(_) | Step::Expired(_) => break,
        };
        let (fresh, watchable) = fresh::list(cache, query, oldest, None).await?;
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
        let newest = fresh.listed.snapshot.newest;
        if let Ok(place) =
            join_feed(cache, query, Need::ChangesAfterSnapshot { rv, newest }).await?
        {
            cache.compare_with_feed(query, &fresh);
            if fresh.listed.extent == Extent::Whole {
                return Ok(admit(
                    place,
                    initial_events::whole(evictor, fresh.listed, bookmark),
                ));
            } else if options.wants_initial_events() {
                cache.refuse_below(query, rv);
            }
            let portions = oversized::portions(cache, query, &fresh.generation, fresh.listed);
            return Ok(admit(
                place,
                initial_events::streamed(evictor.clone(), portions, bookmark),
            ));
        }
    }
    // Not a 410, which client-go would retry with no pause.
    Err(Failure::try_again(
        "the cluster's revision has not moved past those of an earlier feed, or the set keeps changing",
    ))
}

async fn join_feed(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    need: Need,
) -> Result<Result<Box<Place>, Gone>, Failure> {
    for _ in 0..TRIES {
        match decide(cache, query, need).await? {
            Step::Memory(place) => return Ok(Ok(place)),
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

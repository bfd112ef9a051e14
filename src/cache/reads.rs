//! Gets a query's objects as the plan says: from memory, fresh, or at an exact revision.

use std::sync::{Arc, atomic::Ordering};

use tokio::time::{Instant, sleep};

use super::{
    context::now,
    eviction::Evictor,
    failure::Failure,
    feed_handle::FeedHandle,
    forbidden,
    lister_watcher::At,
    narrowing::Narrowing,
    paging::PageSize,
    plan::{Facts, Need, Plan, plan},
    query::{Fresh, Query},
    resource::ResourceCache,
    revision::{self, Later, PATIENCE, REVISION_POLL},
    snapshot::{Extent, Listed},
    state::State,
    upstream_list,
};
use crate::{
    merge::{Cursor, FeedId, Gone},
    object::{Rv, Snapshot, Source},
    wire::{Shape, Status},
};

/// A plan that has no more to wait for.
pub enum Step<T> {
    Memory(T),
    Fresh(Rv),
    Exact(Rv),
    Expired(Gone),
}

/// A list from a feed's store, and the cursor that follows it.
pub struct Stored {
    pub listed: Listed,
    pub cursor: Cursor,
    pub feed: Arc<FeedHandle>,
    pub narrowing: Narrowing,
}

/// Plans until there is no more to wait for. What comes from memory is taken under the same lock.
pub async fn decide<T>(
    cache: &ResourceCache,
    query: &Query,
    need: Need,
    take: impl Fn(&mut State, FeedId, &Facts) -> Option<T>,
) -> Result<Step<T>, Failure> {
    let arrived = now();
    let look = |state: &mut State| {
        let facts = Facts {
            query: query.id,
            arrived,
            now: now(),
            is_table: is_table(query),
            is_cut_off: state
                .running_for(query.id)
                .is_some_and(|feed| !feed.troubles.is_empty()),
            refused: Rv(query.refused.load(Ordering::Relaxed)),
            safe_start: match need {
                Need::Changes(from) => state.safe_start(Some(query.id), from, &Source::all()),
                _ => None,
            },
        };
        match plan(&state.index, need, &facts) {
            Plan::Wait(until) => Err(Later(until)),
            Plan::Memory(feed) => take(state, feed, &facts)
                .map(Step::Memory)
                .ok_or(Later(None)),
            Plan::Fresh(oldest) => Ok(Step::Fresh(oldest)),
            Plan::Exact(rv) => Ok(Step::Exact(rv)),
            Plan::Expired(cause) => Ok(Step::Expired(cause)),
        }
    };
    revision::when_ready(cache, query, look).await
}

pub fn is_table(query: &Query) -> bool {
    matches!(
        query.reader.spec.codec.encoding().shape,
        Shape::Table { .. }
    )
}

/// What the query selects of its feed's store. Pass the list to [`hand_out`].
pub fn take_store(state: &mut State, query: &Query, as_events: bool) -> Option<Stored> {
    let feed = state.running_for(query.id)?.handle.clone();
    let narrowing = feed.narrowing(query)?;
    let selected = |object: &_| narrowing.selects(object);
    let (snapshot, cursor) = state.index.list_from_store(query.id, as_events, selected)?;
    let empty = Listed::empty(&query.reader, feed.codec(), Some(snapshot.rv));
    let listed = Listed { snapshot, ..empty };
    Some(Stored {
        listed,
        cursor,
        feed,
        narrowing,
    })
}

/// Readies a list from memory for a client.
pub fn hand_out(
    cache: &ResourceCache,
    stored: Listed,
    narrowing: &Narrowing,
) -> Result<Arc<Listed>, Failure> {
    cache.note_served(false);
    cut(stored, narrowing, Some(&cache.context.evictor))
}

/// Brings objects that were selected from a feed into the shape of a narrower query.
/// Under the resource's lock there is no `evictor`.
pub fn cut(
    mut listed: Listed,
    narrowing: &Narrowing,
    evictor: Option<&Evictor>,
) -> Result<Arc<Listed>, Failure> {
    listed.codec = narrowing.codec(listed.codec);
    let mut bytes = size_of_val(listed.snapshot.objects.as_slice());
    let mut charge = |bytes| match evictor {
        Some(evictor) => evictor.resize(&mut listed.charge, bytes),
        None => listed.charge.resize(bytes),
    };
    charge(bytes)?;
    if narrowing.copies() {
        for object in &mut listed.snapshot.objects {
            let unusable =
                |error| Status::bad_gateway(format!("nsmux cannot use an object: {error}"));
            *object = narrowing.cut(object).map_err(unusable)?;
            bytes += object.body.len();
            charge(bytes)?;
        }
    }
    Ok(Arc::new(listed))
}

/// The texts of a reply's Warning headers. `feed` is given if the reply comes from it.
pub fn warnings(cache: &ResourceCache, feed: Option<FeedId>) -> Vec<String> {
    cache.with(|state| {
        let stale = feed.and_then(|id| state.running.get(&id)?.warning());
        forbidden::skip_warning(state)
            .into_iter()
            .chain(stale)
            .collect()
    })
}

/// A fresh snapshot that is not older than `oldest`, recorded as handed out. The flag tells
/// whether a watch from it will be accepted, which is so unless the cluster stands still.
///
/// With `page`, it is only the first page if upstream allows that.
pub async fn fresh(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    oldest: Rv,
    page: Option<PageSize>,
) -> Result<(Fresh, bool), Failure> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline + PATIENCE {
        let fresh = read_shared(cache, query, page).await?;
        let Fresh {
            listed, generation, ..
        } = &fresh;
        let Some(rv) = listed.rv() else {
            return Ok((fresh, false));
        };
        let (watchable, recorded) = cache.with(|state| {
            let watchable = rv >= state.index.oldest_resumable_rv(query.id);
            let wanted = rv >= oldest && (watchable || Instant::now() >= deadline);
            let recorded = wanted && state.record_list(query.id, generation, &listed.snapshot);
            (watchable, recorded)
        });
        if recorded {
            return Ok((fresh, watchable));
        } else if rv < oldest {
            // Upstream waits a moment for that revision, and words the refusal.
            revision::any_first_page(query, generation, At::NotOlderThan(oldest)).await?;
        } else if !watchable && Instant::now() < deadline {
            revision::await_resumable(cache, query, deadline).await?;
            continue;
        }
        sleep(REVISION_POLL / 10).await;
    }
    Err(unsteady())
}

pub fn unsteady() -> Failure {
    Failure::try_again("no steady snapshot could be read, as the set kept changing")
}

/// Shows a fresh snapshot to the query's own feed, so that later cached reads need none.
pub fn compare_with_feed(cache: &ResourceCache, query: &Query, fresh: &Fresh) {
    if cache.context.rules.cached_reads && fresh.listed.extent == Extent::Whole {
        cache.update(|state| {
            let own = state
                .running_for(query.id)
                .filter(|feed| feed.handle.query.id == query.id);
            let (id, index) = (own.map(|feed| feed.handle.id), &mut state.index);
            let id = id.filter(|_| index.is_current(&fresh.generation));
            if let Some(feed) = id.and_then(|id| index.feed_mut(id)) {
                feed.compare(&fresh.listed.snapshot, fresh.began);
            }
        });
    }
}

/// Shares a read with the query's other lists, or with all the queries of a wider feed if many of
/// them read at once. Cached reads always take the wider one, which can settle that feed's writes.
async fn read_shared(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    page: Option<PageSize>,
) -> Result<Fresh, Failure> {
    let read_alone = || upstream_list::latest(cache, query, page);
    let feed = cache.with(|state| Some(state.running_for(query.id)?.handle.clone()));
    let wider = feed.filter(|feed| feed.query.id != query.id);
    let Some((narrowing, feed)) = wider.and_then(|feed| Some((feed.narrowing(query)?, feed)))
    else {
        return read_alone().await;
    };
    if let Ok(_alone) = feed.narrow_reads.try_acquire()
        && !cache.context.rules.cached_reads
    {
        return read_alone().await;
    }
    let Ok(wide) = upstream_list::latest(cache, &feed.query, None).await else {
        return read_alone().await;
    };
    compare_with_feed(cache, &feed.query, &wide);
    let Listed {
        snapshot,
        codec,
        versioning,
        was_behind,
        ..
    } = &*wide.listed;
    let objects = snapshot.objects.iter().filter(|it| narrowing.selects(it));
    let listed = Listed {
        snapshot: Snapshot {
            objects: objects.cloned().collect(),
            ..*snapshot
        },
        versioning: *versioning,
        was_behind: *was_behind,
        ..Listed::empty(&query.reader, codec.clone(), None)
    };
    Ok(Fresh {
        listed: cut(listed, &narrowing, Some(&cache.context.evictor))?,
        ..wide
    })
}

//! Chooses the feed of a query that has none: a wider query's that runs, the one without selectors
//! if many are wanted, or its own.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    context::now,
    failure::Failure,
    narrowing::Narrowing,
    queries::Selectors,
    query::{Query, QueryGuard},
    resource::ResourceCache,
    revision, start,
    state::State,
};
use crate::object::Rv;

/// So many selectors of one resource get feeds of their own. One more opens the wide feed.
const NARROW_FEEDS: usize = 3;
/// The wide feed that nobody asked for may take one part in so many of the cache.
const WIDE_SHARE: usize = 4;
/// How long it is not tried again after it was forbidden or too large.
const WIDE_RETRY: Duration = Duration::from_secs(300);

/// Tries once to give the query a feed that can serve a watch from `from`.
pub async fn find_or_start_feed(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    from: Rv,
) -> Result<(), Failure> {
    if !share(cache, query, from).await {
        start::start_feed(cache, query, from, None).await?;
    }
    Ok(())
}

/// Tells whether the query has a feed now, without starting one of its own. That feed serves a
/// watch from `from`, which is [`Rv::MAX`] for a request that begins with the objects.
pub async fn share(cache: &Arc<ResourceCache>, query: &Arc<Query>, from: Rv) -> bool {
    if cache.backing.is_stand_in {
        return false;
    }
    query.wants_feed.store(true, Ordering::Relaxed);
    let join = || cache.with(|state| join_running(state, query, from));
    if join() {
        return true;
    }
    let Some(wide) = wide_query(cache, query) else {
        return false;
    };
    let opening = Box::pin(open_wide(cache, &wide, from));
    wide.wide_starts.run(opening).await;
    join()
}

fn join_running(state: &mut State, query: &Query, from: Rv) -> bool {
    let State { index, running, .. } = state;
    let mut wider = running.values().map(|running| &running.handle.query);
    index.feed_of(query.id).is_some()
        || wider.any(|wide| {
            covers(wide, query) && index.share_feed(query.id, wide.id, from, now()).is_some()
        })
}

fn covers(wide: &Query, narrow: &Query) -> bool {
    Narrowing::between(&wide.reader, &narrow.reader).is_some()
}

/// The queries in the encoding of `wide` that want a feed, and could do with that one's.
fn crowd<'a>(state: &'a State, wide: &'a Query) -> impl Iterator<Item = &'a Arc<Query>> {
    state.queries.iter().filter(|query| {
        query.wants_feed.load(Ordering::Relaxed)
            && query.id != wide.id
            && query.reader.spec.codec.encoding() == wide.reader.spec.codec.encoding()
            && covers(wide, query)
    })
}

/// The query without selectors, if its feed should now be opened for `query`.
fn wide_query(cache: &ResourceCache, query: &Query) -> Option<QueryGuard> {
    let spec = &query.reader.spec;
    cache.with(|state| (state.queries.iter().nth(NARROW_FEEDS)).map(drop))?;
    let (selectors, offer) = (
        Selectors::none(&spec.resource),
        spec.codec.encoding().into(),
    );
    let (_, wide) = cache
        .query(&spec.resource, &selectors, &[offer], &[])
        .ok()??;
    let is_wanted = |state: &mut State| {
        may_open(state, &wide) && crowd(state, &wide).nth(NARROW_FEEDS).is_some()
    };
    (wide.id != query.id && covers(&wide, query) && cache.with(is_wanted)).then_some(wide)
}

fn may_open(state: &State, wide: &Query) -> bool {
    let is_refused = state
        .wide_refused
        .is_some_and(|at| at.elapsed() < WIDE_RETRY);
    !is_refused && state.index.feed_of(wide.id).is_none()
}

/// A failure is not the client's: its own feed may well start.
async fn open_wide(cache: &Arc<ResourceCache>, wide: &Arc<Query>, from: Rv) {
    if !cache.with(|state| may_open(state, wide)) {
        return;
    }
    let start = async {
        let generation = revision::generation(cache, wide).await?;
        let (revision, _) = revision::read_revision(cache, wide, &generation).await?;
        let revision = revision.ok_or_else(|| Failure::unwatchable(&wide.reader.spec.resource))?;
        let from = cache.with(|state| {
            let needed =
                |from, query: &Arc<Query>| state.index.oldest_needed(query.id, from, now());
            let oldest = state.index.oldest_resumable_rv(wide.id).min(revision);
            crowd(state, wide)
                .fold(from.min(revision), needed)
                .max(oldest)
        });
        let most = cache.context.bytes.most() / WIDE_SHARE;
        start::start_feed(cache, wide, from, Some(most)).await
    };
    if let Err(Failure { status, .. }) = start.await
        && !matches!(status.code, 500 | 503 | 504)
    {
        let resource = &wide.reader.spec.resource;
        tracing::info!(set = cache.set, %resource, "each selector keeps upstream watches of its own: {}", status.message);
        cache.with(|state| state.wide_refused = Some(Instant::now()));
    }
}

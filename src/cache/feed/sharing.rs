//! Chooses the feed of a query that has none: a wider query's that runs, the one without selectors
//! if many are wanted, or its own.

use std::sync::{Arc, atomic::Ordering};

use super::start;
use crate::{
    cache::{
        read::revision,
        source::failure::Failure,
        state::{
            open_queries::Selectors,
            query::{Query, QueryGuard},
            resource::ResourceCache,
        },
    },
    object::Rv,
};

/// The wide feed that nobody asked for may take one part in so many of the cache.
const WIDE_SHARE: usize = 4;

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
    let join = || cache.join_running_feed(query, from);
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

/// The query without selectors, if its feed should now be opened for `query`.
fn wide_query(cache: &ResourceCache, query: &Query) -> Option<QueryGuard> {
    let spec = &query.reader.spec;
    if !cache.has_many_queries() {
        return None;
    }
    let (selectors, offer) = (
        Selectors::none(&spec.resource),
        spec.codec.encoding().into(),
    );
    let (_, wide) = cache
        .query(&spec.resource, &selectors, &[offer], &[])
        .ok()??;
    cache.wants_wide_feed(&wide, query).then_some(wide)
}

/// A failure is not the client's: its own feed may well start.
async fn open_wide(cache: &Arc<ResourceCache>, wide: &Arc<Query>, from: Rv) {
    if !cache.may_open_wide_feed(wide) {
        return;
    }
    let start = async {
        let generation = revision::generation(cache, wide).await?;
        let (revision, _) = revision::read_revision(cache, wide, &generation).await?;
        let revision = revision.ok_or_else(|| Failure::unwatchable(&wide.reader.spec.resource))?;
        let from = cache.wide_feed_start(wide, from, revision);
        let most = cache.context.bytes.most() / WIDE_SHARE;
        start::start_feed(cache, wide, from, Some(most)).await
    };
    if let Err(Failure { status, .. }) = start.await
        && !matches!(status.code, 500 | 503 | 504)
    {
        let resource = &wide.reader.spec.resource;
        tracing::info!(set = cache.set, %resource, "each selector keeps upstream watches of its own: {}", status.message);
        cache.note_wide_feed_refused();
    }
}

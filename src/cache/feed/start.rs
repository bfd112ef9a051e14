//! Starts a query's feed: a snapshot, and an upstream watch per source from its revision.

use std::sync::Arc;

use super::{
    supervisor,
    upstream_watch::{charge_watches, open_all},
};
use crate::{
    cache::{
        read::{oversized, revision, upstream_list},
        source::{
            failure::Failure,
            reader::Allowance,
            snapshot::{Listed, WhenBehind},
        },
        state::{query::Query, resource::ResourceCache},
    },
    merge::ReadGeneration,
    object::Rv,
};

/// Tries once to give the query a feed that can serve a watch from `from`. It is no error if
/// that resourceVersion turned out too old: the next plan will show it.
/// With `most_bytes`, it fails as soon as the objects take more, and nothing is evicted for them.
pub async fn start_feed(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    from: Rv,
    most_bytes: Option<usize>,
) -> Result<(), Failure> {
    // Those who queued behind a failed start must not each repeat it.
    query
        .feed_starts
        .run(Box::pin(attempt(cache, query, from, most_bytes)))
        .await
}

async fn attempt(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    from: Rv,
    most_bytes: Option<usize>,
) -> Result<(), Failure> {
    let generation = revision::generation(cache, query).await?;
    if cache.feed_of(query).is_some() {
        return Ok(());
    }
    if cache.needs_revision(from)
        && revision::read_revision(cache, query, &generation)
            .await?
            .0
            .is_none()
    {
        return Err(Failure::unwatchable(&query.reader.spec.resource));
    }
    let Some(start) = cache.choose_start(query, from) else {
        return Ok(());
    };
    match start_at(cache, query, &generation, start, most_bytes).await {
        // Lists this old are given up; newer ones may live on.
        Err(failure) if failure.is_expired() => {
            cache.refuse_below(query, start.next());
            Ok(())
        }
        // A revision that was read once may now be in the future, as after an etcd restore.
        Err(failure) if failure.status.code == 504 => {
            revision::read_revision(cache, query, &generation).await?;
            let was_restored = !cache.is_current(&generation);
            was_restored.then_some(()).ok_or(failure)
        }
        other => other,
    }
}

async fn start_at(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    generation: &ReadGeneration,
    rv: Rv,
    most_bytes: Option<usize>,
) -> Result<(), Failure> {
    let watch_slots = charge_watches(cache, generation.members.len())?;
    let slot = cache.context.evictor.charge_feed(&cache.context.feeds, 1)?;
    let allowance = most_bytes.map(Allowance::new);
    let exact = upstream_list::exact(
        cache,
        query,
        generation,
        rv,
        WhenBehind::ReadLatest,
        allowance.clone(),
    );
    let listed = match (take_last_list(cache, query, rv), &allowance) {
        (Some(listed), Some(allowance)) => {
            allowance.spend(listed.bytes()).map(|()| Some(listed))?
        }
        (Some(listed), None) => Some(listed),
        (None, Some(_)) => Some(exact.await?),
        (None, None) => oversized::if_it_fits(cache, query, exact).await?,
    };
    let (listed, thinning) = match listed {
        Some(listed) => (listed, None),
        None => {
            let thinning = cache.keep_nothing(query);
            let keys = oversized::keys(query, generation, rv, thinning.clone()).await?;
            (Arc::new(keys), Some(thinning))
        }
    };
    let rv = listed
        .rv()
        .ok_or_else(|| Failure::unwatchable(&query.reader.spec.resource))?;
    let watches = open_all(
        cache,
        query,
        generation.members.iter().cloned().collect(),
        rv,
    )
    .await?;

    if let Some(feed) = cache.start_feed(query, generation, &listed, thinning, (slot, watch_slots))
    {
        supervisor::spawn(cache.clone(), feed, watches);
    }
    Ok(())
}

/// The last fresh snapshot, if it is at `rv` and of the present set. Left in place, it would keep
/// objects alive after the feed has replaced them.
fn take_last_list(cache: &ResourceCache, query: &Query, rv: Rv) -> Option<Arc<Listed>> {
    let (fresh, _) = query
        .last_list
        .lock()
        .take_if(|(fresh, _)| fresh.listed.rv() == Some(rv))?;
    cache.is_current(&fresh.generation).then_some(fresh.listed)
}

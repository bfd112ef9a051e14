//! Gets a fresh list that may be handed out.

use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::{
    revision::{self, PATIENCE, REVISION_POLL},
    upstream_list,
};
use crate::{
    cache::{
        source::{failure::Failure, lister_watcher::At, paging::PageSize, snapshot::Extent},
        state::{
            query::{Fresh, Query},
            resource::ResourceCache,
        },
    },
    object::Rv,
};

/// A fresh snapshot that is not older than `oldest`, recorded as handed out. The flag tells
/// whether a watch from it will be accepted, which is so unless the cluster stands still or the set
/// keeps changing.
///
/// With `page`, it is only the first page if upstream allows that. Of a list that does not fit into
/// the cache, it is only the first portion.
pub async fn list(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    oldest: Rv,
    mut page: Option<PageSize>,
) -> Result<(Fresh, bool), Failure> {
    let deadline = Instant::now() + PATIENCE;
    let mut set_changes = 0;
    while Instant::now() < deadline + PATIENCE {
        let mut fresh = read_shared(cache, query, page).await?;
        if !cache.is_current(&fresh.generation) {
            // Later pages would not survive the next change either.
            (page, set_changes) = (None, set_changes + 1);
            if fresh.listed.extent != Extent::Whole {
                continue;
            }
            let Some(followed) = Box::pin(upstream_list::follow_set(cache, query, fresh)).await?
            else {
                continue;
            };
            fresh = followed;
        }
        let Fresh {
            listed, generation, ..
        } = &fresh;
        let Some(rv) = listed.rv() else {
            return Ok((fresh, false));
        };
        // After a change, one more read may give a list that a watch can follow.
        let is_patient = Instant::now() < deadline && set_changes < 2;
        if rv < oldest {
            // Upstream waits a moment for that revision, and words the refusal.
            revision::any_first_page(query, generation, At::NotOlderThan(oldest)).await?;
        } else if let Some(watchable) =
            cache.record_list(query, generation, &listed.snapshot, is_patient)
        {
            return Ok((fresh, watchable));
        } else if is_patient && rv < cache.oldest_resumable_rv(query) {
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

/// Shares a read with the query's other lists, or with all the queries of a wider feed if many of
/// them read at once. Cached reads always take the wider one, which can settle that feed's writes.
async fn read_shared(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    page: Option<PageSize>,
) -> Result<Fresh, Failure> {
    let read_alone = || upstream_list::latest(cache, query, page);
    let wider = cache
        .feed_of(query)
        .filter(|feed| feed.query.id != query.id && !feed.query.is_large() && !cache.is_thin(feed));
    let Some((narrowing, feed)) = wider.and_then(|feed| Some((feed.narrowing(query)?, feed)))
    else {
        return read_alone().await;
    };
    if let Ok(_alone) = feed.narrow_reads.try_acquire()
        && !cache.context.rules.cached_reads
    {
        return read_alone().await;
    }
    let wide = upstream_list::latest(cache, &feed.query, None).await.ok();
    let Some(wide) = wide.filter(|wide| wide.listed.extent == Extent::Whole) else {
        return read_alone().await;
    };
    cache.compare_with_feed(&feed.query, &wide);
    let listed = wide.listed.part(&query.reader, |it| narrowing.selects(it));
    Ok(Fresh {
        listed: narrowing.cut_list(listed, Some(&cache.context.evictor))?,
        ..wide
    })
}

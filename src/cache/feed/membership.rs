//! Brings a paused feed over to a new set of sources while its watches stay open.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::upstream_watch::{charge_watches, open_all};
use crate::{
    backoff::Backoff,
    cache::{
        memory::eviction::Claim,
        read::revision::{PATIENCE, REVISION_POLL, read_revision},
        source::{
            failure::Failure,
            reader::{OpenWatch, Reader},
            snapshot::{Listed, WhenBehind},
        },
        state::{context::now, feed_handle::FeedHandle, resource::ResourceCache},
    },
    merge::ChangeBlocked,
    object::Source,
};

type Watches = Vec<(Source, OpenWatch)>;

/// Gives the open watches of the sources that joined, or `None` if the feed has to end instead.
pub async fn change_members(cache: &ResourceCache, feed: &FeedHandle) -> Option<Watches> {
    let mut obstacle = String::from(
        "the cluster's revision did not move, or a leaving namespace did not catch up",
    );
    let retries = async {
        let mut backoff = Backoff::default();
        loop {
            match attempt(cache, feed).await {
                Ok(Some(watches)) => return watches,
                Ok(None) => {}
                // A new namespace often gets its RoleBinding a moment after it appears.
                Err(failure) => {
                    cache.handle_failure(&feed.query, &failure);
                    obstacle = failure.status.message;
                    sleep(backoff.next(failure.status.retry_after)).await;
                }
            }
        }
    };
    let watches = timeout(PATIENCE, retries).await.ok();
    if watches.is_none() {
        let resource = &feed.query.reader.spec.resource;
        tracing::warn!(set = cache.set, %resource, "open watches cannot follow the set change: {obstacle}");
    }
    watches
}

/// `None` means: try again.
async fn attempt(cache: &ResourceCache, feed: &FeedHandle) -> Result<Option<Watches>, Failure> {
    let (query, reader) = (&feed.query, &feed.query.reader);
    let generation = cache.generation();
    let (revision, codec) = read_revision(cache, query, &generation).await?;
    let read_at = now();
    let revision = revision.ok_or_else(|| Failure::unwatchable(&reader.spec.resource))?;
    let is_due = cache
        .earliest_change(feed)
        .is_some_and(|earliest| earliest <= revision);
    let Some(before) = cache.members_of(feed).filter(|_| is_due) else {
        sleep(REVISION_POLL).await;
        return Ok(None);
    };

    let joining: Vec<_> = generation.members.difference(&before).cloned().collect();
    // Those who leave hand their share on, so that a full set can still swap a namespace.
    let more = charge_watches(cache, generation.members.len().saturating_sub(before.len()))?;
    let read = async |reader: &Reader| {
        let empty = Listed::empty(reader, codec.clone(), Some(revision));
        empty.join(reader, joining.clone(), WhenBehind::Fail).await
    };
    let joined = match read(reader).await {
        // A watcher that needs what is left out gets a 410, and lists it as a stream.
        Err(failure) if failure.is_out_of_room() => {
            let thinning = cache.thin_feed(feed.id);
            read(&Reader {
                thinning,
                claim: Claim::Content,
                ..reader.clone()
            })
            .await?
        }
        joined => joined?,
    };
    let watches = open_all(cache, query, joining, revision).await?;
    if before.is_empty() {
        // No reply has taught the feed its Table columns yet.
        *feed.codec.lock() = joined.codec.clone();
    }
    loop {
        match cache.change_members(feed, &generation, &joined.snapshot, read_at) {
            Ok(()) => break,
            Err(ChangeBlocked::Write | ChangeBlocked::Leaver) => {
                sleep(Duration::from_millis(10)).await
            }
            Err(ChangeBlocked::Stale) => return Ok(None),
        }
    }
    cache.recount_watches(feed, more, generation.members.len());
    cache.context.evictor.shrink_to_limit();
    Ok(Some(watches))
}

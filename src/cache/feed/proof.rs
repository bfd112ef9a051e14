//! Gets proof of how far a quiet source has come, while its upstream watch is open.
//!
//! Silence proves nothing, and kinds without a watch cache, such as Events, never send a bookmark.
//! What is left is a list that equals what the feed holds.

use std::{future::pending, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::upstream_watch::{Ending, lifetime};
use crate::{
    backoff::Backoff,
    cache::{
        source::{failure::Failure, lister_watcher::At, reader::OpenWatch},
        state::feed_source::FeedSource,
    },
    object::Rv,
};

/// A watch gets a bookmark two seconds before its timeout, if at all. A shorter one gets none.
const SHORT_WATCH: Duration = Duration::from_secs(3);
const BOOKMARK_WAIT: Duration = Duration::from_millis(1500);
/// Longer than the minute between the bookmarks of a watch cache.
const QUIET: Duration = Duration::from_secs(75);
/// How long a watch gets to bring what a list has shown it to lack.
const CATCH_UP: Duration = Duration::from_secs(15);
const LONGEST_OVERLAP: Duration = Duration::from_secs(10);

/// Gets proof whenever something waits for the source.
pub async fn prove_on_demand(source: &FeedSource) -> Ending {
    loop {
        let asked = source.feed.progress_awaited.notified();
        match source.awaited() {
            Some(rv) => Box::pin(prove(source, rv)).await,
            None => asked.await,
        }
    }
}

/// Gets proof for a quiet source of a kind without bookmarks, so that a watch can still resume after
/// etcd has compacted. Returns if lists show that the watch has stopped bringing changes.
pub async fn prove_when_quiet(source: &FeedSource) -> Ending {
    // A watch cache sends no bookmark until its revision moves, and a consistent list moves it. So
    // one early list lets a kind show that it has bookmarks, before every source is listed.
    let members = source.cache.members_of(&source.feed).unwrap_or_default();
    let goes_early = members.first() == Some(&source.source);
    drop(members);
    let usual = || QUIET.mul_f64(1.0 + fastrand::f64());
    let mut pause = if goes_early { QUIET / 2 } else { usual() };
    let mut differed = false;
    loop {
        let before = source.resume_rv();
        sleep(pause).await;
        if source.has_bookmarks() {
            return pending().await;
        }
        let is_quiet = || source.resume_rv() == before;
        let differs = is_quiet()
            && matches!(Box::pin(prove_by_list(source, At::Latest)).await, Ok(false))
            && is_quiet();
        if differs && differed {
            return Ending::Broken(source.lost("the watch fell silent while objects changed"));
        }
        differed = differs;
        pause = if differs { CATCH_UP } else { usual() };
    }
}

/// Opens the next watch before the present one `ends`, unless a last bookmark will make that safe.
/// If the history is compacted by then, a list can still bridge it while no event can get lost.
pub async fn open_successor(
    source: &FeedSource,
    ends: Instant,
    timeout: Duration,
    successor: &mut Option<Box<OpenWatch>>,
) -> Ending {
    sleep_until(ends - LONGEST_OVERLAP.min(timeout / 2)).await;
    if source.has_bookmarks() {
        return pending().await;
    }
    let mut backoff = Backoff::default();
    let overlap = async {
        loop {
            let Some(_second) = source.second_watch() else {
                return pending().await;
            };
            let ending = match source.open(lifetime(&source.cache)).await {
                Ok(watch) => {
                    source
                        .pump(successor.insert(Box::new(watch)), Rv::MAX)
                        .await
                }
                Err(ending) => ending,
            };
            *successor = None;
            let mut retry_after = None;
            if let Ending::Rejected(failure) = ending {
                // The present watch outlives the right to it, and must not be read any longer.
                if failure.forbidden.is_some() {
                    return Ending::Rejected(failure);
                }
                if failure.is_expired()
                    && matches!(prove_by_list(source, At::Latest).await, Ok(true))
                    && let Ok(watch) = source
                        .open_from(source.complete_rv(), lifetime(&source.cache))
                        .await
                {
                    // The present watch may yet bring an object that came and went before that
                    // list. Once the feed had gone on from there, it would drop that as a repeat.
                    successor.insert(Box::new(watch)).hold().await;
                    *successor = None;
                }
                retry_after = failure.status.retry_after;
            }
            sleep(backoff.next(retry_after)).await;
        }
    };
    Box::pin(overlap).await
}

/// A second watch brings whatever the first is slow with, and then a bookmark if the kind has any.
/// Most failures are for the first watch to find and report.
async fn prove(source: &FeedSource, rv: Rv) {
    let deadline = Instant::now() + BOOKMARK_WAIT;
    let short_watch = async {
        let _second = source.second_watch()?;
        Some(match source.open(SHORT_WATCH).await {
            Ok(mut watch) => source.pump(&mut watch, rv).await,
            Err(ending) => ending,
        })
    };
    let failure = match timeout_at(deadline, short_watch).await.ok().flatten() {
        Some(Ending::Rejected(failure)) if !failure.is_expired() => Some(failure),
        Some(Ending::Rejected(_)) | None => match source.awaited() {
            Some(rv) => prove_by_list(source, At::Exactly(rv)).await.err(),
            None => None,
        },
        Some(_) => None,
    };
    if let Some(failure) = failure {
        // The first watch outlives its encoding, and no proof could ever be had in it.
        if failure.status.code == 406 {
            source.cache.handle_failure(&source.feed.query, &failure);
        }
        sleep(
            failure
                .status
                .retry_after
                .unwrap_or_default()
                .max(SHORT_WATCH),
        )
        .await;
    } else if source.complete_rv().is_some_and(|complete| complete < rv) {
        sleep_until(deadline).await;
    }
}

/// Tells whether a list equals what the feed holds of the source.
async fn prove_by_list(source: &FeedSource, mut at: At<'_>) -> Result<bool, Failure> {
    let limit = source.objects().unwrap_or_default() + 1;
    let mut reader = source.reader().clone();
    reader.thinning = Some(source.cache.keep_nothing(&source.feed.query));
    let list = loop {
        match reader.metadata_page(&source.source, at, limit).await {
            // Compacted, ahead of the watch cache, or a server without exact lists.
            Err(failure)
                if at != At::Latest && matches!(failure.status.code, 400 | 410 | 422 | 504) =>
            {
                at = At::Latest
            }
            other => break other?,
        }
    };
    let Some(rv) = list.rv.filter(|_| list.continue_token.is_none()) else {
        return Ok(false);
    };
    Ok(source.take_proof(rv, &list.objects))
}

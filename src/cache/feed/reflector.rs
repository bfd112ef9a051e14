//! Keeps one source's upstream watch open: renews it, retries it, and gives up in time.

use std::{future::pending, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{
    proof,
    upstream_watch::{Ending, lifetime},
};
use crate::{
    backoff::Backoff,
    cache::{
        read::revision,
        source::{
            failure::{Failure, count_error},
            reader::OpenWatch,
        },
        state::{feed_handle::Trouble, feed_source::FeedSource},
    },
    merge::Gone,
    object::Rv,
};

/// A watch that ends sooner than this did not really work, whatever its status was.
const STEADY: Duration = Duration::from_millis(900);

/// The time since a source last had a working watch.
#[derive(Default)]
struct Outage {
    backoff: Backoff,
    since: Option<Instant>,
    forbidden_since: Option<Instant>,
    /// The API server was away, so etcd may have been restored.
    was_away: bool,
}

/// Returns the reason for which the feed has to end.
///
/// There may be 30,000 of these futures, so what is needed only briefly or rarely is boxed.
pub async fn reflect(start: Box<(FeedSource, OpenWatch)>) -> Gone {
    let (source, first) = *start;
    let mut opened: Result<OpenWatch, Box<Ending>> = Ok(first);
    let mut outage = Outage::default();
    loop {
        let before = source.resume_rv();
        let (mut successor, mut lasted) = (None, false);
        let ending = match opened {
            Ok(mut watch) => {
                source.set_trouble(None);
                let ending = follow(&source, &mut watch, &mut successor).await;
                lasted = watch.opened.elapsed() >= STEADY;
                ending
            }
            Err(ending) => *ending,
        };
        if (lasted && !matches!(ending, Ending::Rejected(_))) || source.resume_rv() > before {
            outage = Outage::default();
        }
        let failure = match ending {
            // Whoever dropped the source ends this task.
            Ending::Unwanted => return pending().await,
            Ending::Closed if lasted => None,
            Ending::Closed => Some(source.lost("the watch closed at once")),
            Ending::Rejected(failure) if failure.is_expired() => {
                if !source.skip_to_listed() {
                    count_error("expired");
                    return Gone::Upstream;
                }
                None
            }
            Ending::Rejected(failure) | Ending::Broken(failure) => Some(failure),
        };
        // One that began at a list leaves a gap, unless that list still stands as proof.
        let follows_on = |watch: &OpenWatch| {
            let has_no_gap = || Some(watch.from) <= source.resume_rv();
            has_no_gap() || (source.skip_to_listed() && has_no_gap())
        };
        opened = match successor.filter(|watch| failure.is_none() && follows_on(watch)) {
            Some(watch) => Ok(*watch),
            None => match Box::pin(reopen(&source, &mut outage, failure)).await {
                Ok(opened) => opened.map_err(Box::new),
                Err(cause) => return cause,
            },
        };
    }
}

async fn follow(
    source: &FeedSource,
    watch: &mut OpenWatch,
    successor: &mut Option<Box<OpenWatch>>,
) -> Ending {
    let (ends, timeout) = (watch.opened + watch.timeout, watch.timeout);
    tokio::select! {
        biased;
        ending = proof::open_successor(source, ends, timeout, successor) => ending,
        ending = source.pump(watch, Rv::MAX) => ending,
        ending = proof::prove_on_demand(source) => ending,
        ending = proof::prove_when_quiet(source) => ending,
    }
}

/// Makes one try, after a pause if the last watch failed. The outer error is that the time is up.
async fn reopen(
    source: &FeedSource,
    outage: &mut Outage,
    failure: Option<Failure>,
) -> Result<Result<OpenWatch, Ending>, Gone> {
    let FeedSource { cache, feed, .. } = source;
    let mut pause = Duration::ZERO;
    if let Some(failure) = failure {
        cache.handle_failure(&feed.query, &failure);
        pause = outage.backoff.next(failure.status.retry_after);
        let now = Instant::now();
        outage.forbidden_since = failure
            .forbidden
            .as_ref()
            .map(|_| outage.forbidden_since.unwrap_or(now));
        outage.was_away |= failure.status.code >= 500;
        let since = *outage.since.get_or_insert(now);
        source.set_trouble(Some(Trouble { since, failure }));
    }
    let limit = match outage.forbidden_since {
        Some(since) => Some((since + cache.forbidden_grace(), Gone::Forbidden)),
        None => outage
            .since
            .map(|since| (since + cache.context.limits.outage_grace, Gone::Unreachable)),
    };
    let attempt = async {
        sleep(pause).await;
        // A watch would not tell of a restore: from a revision that now lies in the future, it is
        // accepted and stays silent.
        if outage.was_away {
            let check = async {
                let generation = cache.generation();
                revision::read_revision(cache, &feed.query, &generation)
                    .await
                    .map(drop)
            };
            feed.revision_checks
                .run(check)
                .await
                .map_err(Ending::Rejected)?;
            outage.was_away = false;
        }
        source.open(lifetime(cache)).await
    };
    match limit {
        Some((deadline, cause)) => timeout_at(deadline, attempt).await.map_err(|_| cause),
        None => Ok(attempt.await),
    }
}

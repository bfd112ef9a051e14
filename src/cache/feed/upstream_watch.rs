//! Opens upstream watches, and hands what they bring to a feed.

use std::{pin::pin, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::{task::coop::consume_budget, time::sleep_until};

use crate::{
    cache::{
        memory::budget::{Charge, Full},
        source::{failure::Failure, lister_watcher::ReadError, reader::OpenWatch},
        state::{feed_source::FeedSource, query::Query, resource::ResourceCache},
    },
    object::{Rv, Source},
    wire::Decoded,
};

/// A watch that outlives its timeout by this much is on a dead connection.
pub const OVERDUE: Duration = Duration::from_secs(7);

/// How one upstream watch ended.
pub enum Ending {
    /// The feed has ended, or the source has left it.
    Unwanted,
    Closed,
    /// Upstream sent an ERROR event, or refused the request.
    Rejected(Failure),
    /// The connection broke.
    Broken(Failure),
}

/// Opens them all before anything is served, so that a forbidden source is an error now and not a
/// silent gap later.
pub async fn open_all(
    cache: &ResourceCache,
    query: &Query,
    sources: Vec<Source>,
    from: Rv,
) -> Result<Vec<(Source, OpenWatch)>, Failure> {
    let open = |source| async move {
        let watch = query
            .reader
            .despite_throttling(|| query.reader.watch(&source, from, lifetime(cache)))
            .await;
        let watch = watch.map_err(|error| query.reader.failure("watch", &source, error))?;
        Ok((source, watch))
    };
    stream::iter(sources)
        .map(open)
        .buffer_unordered(query.reader.upstream.fan_out())
        .try_collect()
        .await
}

/// The share of --max-upstream-watches for so many sources. Unused feeds make room for it.
pub fn charge_watches(cache: &ResourceCache, sources: usize) -> Result<Charge, Full> {
    let context = &cache.context;
    match cache.backing.is_stand_in {
        true => Ok(context.upstream_watches.no_charge()),
        false => (context.evictor).charge_feed(&context.upstream_watches, sources),
    }
}

pub fn lifetime(cache: &ResourceCache) -> Duration {
    cache
        .context
        .limits
        .watch_renewal
        .mul_f64(1.0 + fastrand::f64())
}

impl FeedSource {
    /// Any number of watches may be open at once: the feed drops what comes twice.
    pub async fn open(&self, timeout: Duration) -> Result<OpenWatch, Ending> {
        self.open_from(self.resume_rv(), timeout).await
    }

    pub async fn open_from(
        &self,
        from: Option<Rv>,
        timeout: Duration,
    ) -> Result<OpenWatch, Ending> {
        let from = from.ok_or(Ending::Unwanted)?;
        self.reader()
            .watch(&self.source, from, timeout)
            .await
            .map_err(|error| Ending::Rejected(self.failure(error)))
    }

    /// Room for a watch beside the source's own, if --max-upstream-watches leaves any.
    pub fn second_watch(&self) -> Option<Charge> {
        let amount = usize::from(!self.cache.backing.is_stand_in);
        self.cache.context.upstream_watches.charge(amount).ok()
    }

    /// Hands the watch's events to the feed until it ends, or has brought `enough`.
    pub async fn pump(&self, watch: &mut OpenWatch, enough: Rv) -> Ending {
        let mut overdue = pin!(sleep_until(watch.opened + watch.timeout + OVERDUE));
        let failure = |error| self.failure(error);
        loop {
            // Here no event is in hand, for which every reflector would have to keep room.
            consume_budget().await;
            let next = tokio::select! {
                biased;
                next = watch.next() => next,
                () = &mut overdue => return Ending::Broken(self.lost("the watch outlived its timeout")),
            };
            let resume_rv = match next {
                None => return Ending::Closed,
                Some(Ok(Decoded::Error(mut status)) | Err(ReadError::Rejected(mut status))) => {
                    // Calico's API server gives no code, not even for a resourceVersion that expired.
                    if status.code < 400 {
                        status.code = 410;
                    }
                    return Ending::Rejected(failure(ReadError::Rejected(status)));
                }
                Some(Err(error @ ReadError::Unreadable(_))) => {
                    tracing::error!(set = self.cache.set, "{}", failure(error).status.message);
                    self.take_unreadable_event()
                }
                Some(Err(error)) => return Ending::Broken(failure(error)),
                Some(Ok(Decoded::Bookmark(rv))) => {
                    watch.note_bookmark(rv);
                    self.take_bookmark(rv)
                }
                Some(Ok(Decoded::Event(event))) => {
                    let is_in_order = watch.note_event(&event);
                    self.take_event(event, is_in_order)
                }
            };
            self.cache.context.evictor.shrink_to_limit();
            match resume_rv {
                None => return Ending::Unwanted,
                Some(rv) if rv >= enough => return Ending::Closed,
                Some(_) => {}
            }
        }
    }
}

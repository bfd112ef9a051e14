//! Keeps one namespace's upstream watch open, and feeds what it brings to the core.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

use super::{
    backoff::Backoff,
    failure::Failure,
    query::PATIENCE,
    reader::{At, End, Events},
    running::{Running, Trouble},
};
use crate::{
    merge::{Gone, Namespace, Rv},
    wire::{Decoded, Status},
};

/// A watch that ends sooner than this did not really work, whatever its status was.
const STEADY: Duration = Duration::from_millis(900);

/// How one upstream watch ended.
enum Ending {
    /// The feed or the namespace is gone.
    Unwanted,
    Closed,
    /// Upstream sent an ERROR event, or refused the request.
    Rejected(Failure),
    /// The connection broke.
    Broken(Failure),
}

/// Since when a namespace has been without a working watch, and since when because of a 403.
#[derive(Default)]
struct Outage {
    since: Option<Instant>,
    refused_since: Option<Instant>,
    /// When the API server was last found to be away.
    absent: Option<Instant>,
}

pub async fn follow(running: Arc<Running>, namespace: Namespace, first: Events) {
    let query = &running.query;
    let mut opened = Ok(first);
    let mut backoff = Backoff::default();
    let mut outage = Outage::default();
    loop {
        let began = Instant::now();
        let before = progress(&running, &namespace);
        let ending = match opened {
            Ok(events) => {
                running.clear_trouble(&namespace);
                pump(&running, &namespace, events, |_| false).await
            }
            Err(failure) => Ending::Rejected(failure),
        };
        let lasted = began.elapsed() >= STEADY;
        if (lasted && !matches!(ending, Ending::Rejected(_)))
            || progress(&running, &namespace) > before
        {
            (backoff, outage) = Default::default();
        }
        let failure = match ending {
            Ending::Unwanted => return,
            Ending::Closed if lasted => None,
            Ending::Closed => Some(
                query
                    .reader
                    .attempt("watch", &namespace)
                    .lost(Status::bad_gateway("the watch closed at once")),
            ),
            Ending::Rejected(failure) | Ending::Broken(failure) => Some(failure),
        };

        let mut pause = Duration::ZERO;
        if let Some(failure) = failure {
            query.mux.handle_failure(&failure);
            match failure.status.code {
                410 => return running.end(Gone::Upstream),
                // That has ended every epoch of the resource.
                404 => return,
                _ => pause = backoff.next(failure.status.retry_after),
            }
            let since = outage.note(&failure);
            running.note_trouble(&namespace, Trouble { since, failure });
        }

        let Some(from) = progress(&running, &namespace) else {
            return;
        };
        let reopen = async {
            sleep(pause).await;
            if let Some(absent) = outage.absent {
                check_revision(&running, &namespace, absent).await?;
            }
            query
                .reader
                .watch(&namespace, from, query.watch_lifetime())
                .await
        };
        opened = match outage.time_left(&running) {
            None => reopen.await,
            Some((left, cause)) => match timeout(left, reopen).await {
                Ok(opened) => opened,
                Err(_) => return running.end(cause),
            },
        };
    }
}

/// etcd may have been restored while the API server was away. A watch would not tell: from a
/// revision that now lies in the future, it is accepted and stays silent.
async fn check_revision(
    running: &Running,
    namespace: &Namespace,
    absent: Instant,
) -> Result<(), Failure> {
    let query = &running.query;
    let mut checked = running.checked.lock().await;
    if checked.is_none_or(|began| began <= absent) {
        let (began, ticket) = (Instant::now(), query.mux.state.lock().ledger.ticket());
        let (revision, _) = query.reader.revision(namespace, At::Latest).await?;
        query.report_revision(&ticket, revision);
        // A set change meanwhile voids the report.
        *checked = query
            .mux
            .state
            .lock()
            .ledger
            .is_current(&ticket)
            .then_some(began);
    }
    Ok(())
}

/// Asks for a bookmark. A quiet watch gets one only once a minute, but every watch gets one
/// shortly before its timeout, and three seconds is the shortest for which that holds.
pub async fn hurry(running: &Running, namespace: &Namespace) {
    const LIFETIME: Duration = Duration::from_secs(3);
    let Some(from) = progress(running, namespace) else {
        return;
    };
    let began = Instant::now();
    // Failures are for the main watch to find and report.
    let ask = async {
        let pause = match running.query.reader.watch(namespace, from, LIFETIME).await {
            Ok(events) => {
                pump(running, namespace, events, |decoded| {
                    matches!(decoded, Decoded::Bookmark(_))
                })
                .await;
                STEADY
            }
            Err(failure) => failure.status.retry_after.unwrap_or_default().max(LIFETIME),
        };
        if progress(running, namespace) == Some(from) {
            sleep(pause.saturating_sub(began.elapsed())).await;
        }
    };
    let _ = timeout(PATIENCE * 4, ask).await;
}

/// Hands a watch's events to the core, up to and including the first that `is_last`.
async fn pump(
    running: &Running,
    namespace: &Namespace,
    mut events: Events,
    is_last: impl Fn(&Decoded) -> bool,
) -> Ending {
    let reader = &running.query.reader;
    let codec = running.codec();
    loop {
        let decoded = match reader.next_event(namespace, &codec, &mut events).await {
            Ok(Decoded::Error(status)) => {
                return Ending::Rejected(reader.attempt("watch", namespace).rejected(status));
            }
            Ok(decoded) => decoded,
            Err(End::Closed) => return Ending::Closed,
            Err(End::Failed(failure)) => return Ending::Broken(failure),
            Err(End::Unreadable(failure)) => {
                tracing::error!(set = running.query.mux.set, "{}", failure.status.message);
                running.end(Gone::BadEvent);
                return Ending::Unwanted;
            }
        };
        let last = is_last(&decoded);
        let taken = running.update(|feed| {
            // A stream that has dropped one event must not go on, even if its namespace rejoins.
            feed.progress(namespace)?;
            let now = Instant::now();
            match decoded {
                Decoded::Event(event) => return Some(feed.handle_event(namespace, event, now)),
                Decoded::Bookmark(rv) => feed.handle_bookmark(namespace, rv, now),
                Decoded::Error(_) => {}
            }
            Some(Ok(()))
        });
        match taken.flatten() {
            Some(Ok(())) if last => return Ending::Closed,
            Some(Ok(())) => tokio::task::coop::consume_budget().await,
            Some(Err(cause)) => {
                running.end(cause);
                return Ending::Unwanted;
            }
            None => return Ending::Unwanted,
        }
    }
}

fn progress(running: &Running, namespace: &Namespace) -> Option<Rv> {
    running.peek(|feed| feed.progress(namespace)).flatten()
}

impl Outage {
    fn note(&mut self, failure: &Failure) -> Instant {
        let now = Instant::now();
        self.refused_since = failure
            .refused
            .as_ref()
            .map(|_| self.refused_since.unwrap_or(now));
        if failure.status.code >= 500 {
            self.absent = Some(now);
        }
        *self.since.get_or_insert(now)
    }

    /// How long until the epoch has to end, and for which cause.
    fn time_left(&self, running: &Running) -> Option<(Duration, Gone)> {
        let mux = &running.query.mux;
        let limits = &mux.context.parts.limits;
        let (since, grace, cause) = match self.refused_since {
            // A namespace that is to be skipped gets the time to leave instead.
            Some(since) if mux.state.lock().roster.is_some() => (
                since,
                limits.forbidden_grace + PATIENCE * 2,
                Gone::Forbidden,
            ),
            Some(since) => (since, limits.forbidden_grace, Gone::Forbidden),
            None => (self.since?, limits.outage_grace, Gone::Unreachable),
        };
        Some((grace.saturating_sub(since.elapsed()), cause))
    }
}

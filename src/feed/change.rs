//! Brings a paused feed over to a new set of namespaces while its watches stay open.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::{
    backoff::Backoff,
    failure::Failure,
    query::{PATIENCE, REVISION_POLL},
    reader::Events,
    running::Running,
    snapshot::Listed,
};
use crate::merge::{ChangeBlocked, Feed, Ledger, Namespace};

type Watches = Vec<(Namespace, Events)>;

/// Gives the open watches of the namespaces that joined, or `None` if the epoch has to end instead.
pub async fn change_members(running: &Running) -> Option<Watches> {
    let (set, resource) = (&running.query.mux.set, &running.query.reader.resource);
    let mut obstacle = String::from(
        "the cluster's revision did not move, or a leaving namespace did not catch up",
    );
    let retries = async {
        let mut backoff = Backoff::default();
        loop {
            match attempt(running).await {
                Ok(Some(watches)) => return watches,
                Ok(None) => {}
                // A new namespace often gets its RoleBinding a moment after it appears.
                Err(failure) => {
                    running.query.mux.handle_failure(&failure);
                    obstacle = failure.status.message;
                    sleep(backoff.next(failure.status.retry_after)).await;
                }
            }
        }
    };
    let watches = timeout(PATIENCE, retries).await.ok();
    if watches.is_none() {
        tracing::warn!(set, %resource, "open watches cannot follow the set change: {obstacle}");
    }
    watches
}

/// `None` means: try again.
async fn attempt(running: &Running) -> Result<Option<Watches>, Failure> {
    let query = &running.query;
    let ticket = query.mux.state.lock().ledger.ticket();
    let (revision, codec) = query.revision(&ticket).await?;
    let read_at = Instant::now();
    let revision = revision.ok_or_else(|| query.unwatchable())?;
    let look = |feed: &Feed| {
        feed.change_floor()
            .filter(|floor| *floor <= revision)
            .map(|_| feed.members().clone())
    };
    let Some(before) = running.peek(look).flatten() else {
        sleep(REVISION_POLL).await;
        return Ok(None);
    };

    let joining: Vec<_> = ticket.members.difference(&before).cloned().collect();
    let joined = Listed::empty(&query.reader, codec, Some(revision))
        .join(&query.reader, joining.clone())
        .await?;
    let watches = query.open_watches(joining, revision).await?;
    if before.is_empty() {
        // No reply has taught the feed its Table columns yet.
        running.set_codec(joined.codec.clone());
    }
    joined.hand_over();
    let codec = running.codec();
    loop {
        let frame = |kind, object: &_| codec.event(kind, object);
        let change = |ledger: &mut Ledger| {
            ledger.change_feed(
                running.id,
                &ticket,
                &joined.snapshot,
                read_at,
                frame,
                Instant::now(),
            )
        };
        match query.mux.with_ledger(change) {
            Ok(()) => return Ok(Some(watches)),
            Err(ChangeBlocked::Write | ChangeBlocked::Leaver) => {
                sleep(Duration::from_millis(10)).await
            }
            Err(ChangeBlocked::Stale) => return Ok(None),
        }
    }
}

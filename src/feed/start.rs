//! Starts a query's feed: a snapshot, and an upstream watch per namespace from its revision.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{
    failure::Failure,
    query::{Query, try_again},
    reader::Events,
    running::Running,
    snapshot::FAN_OUT,
    supervise::supervise,
};
use crate::{
    merge::{Gone, Namespace, Rv, Ticket},
    wire::Status,
};

impl Query {
    /// Sees to it that the query has a feed, if possible one that can serve a watch from `from`.
    /// The inner error says why none is started for such a watch.
    pub async fn ensure_feed(self: &Arc<Self>, from: Rv) -> Result<Result<(), Gone>, Failure> {
        let asked = Instant::now();
        let mut last_failure = self.starting.lock().await;
        // Those who queued behind a failed start must not each repeat it.
        if let Some((_, failure)) = last_failure.as_ref().filter(|(ended, _)| *ended > asked) {
            return Err(failure.clone());
        }
        let result = self.try_to_start(from).await;
        *last_failure = result
            .clone()
            .err()
            .map(|failure| (Instant::now(), failure));
        result
    }

    async fn try_to_start(self: &Arc<Self>, from: Rv) -> Result<Result<(), Gone>, Failure> {
        const TRIES: usize = 8;
        for _ in 0..TRIES {
            let ticket = self.ticket().await?;
            if self.running().is_some() {
                return Ok(Ok(()));
            }
            let needs_revision = self.mux.state.lock().ledger.needs_revision(from);
            if needs_revision && self.revision(&ticket).await?.0.is_none() {
                return Err(self.unwatchable().into());
            }
            let start = match self
                .mux
                .with_ledger(|ledger| ledger.plan_feed(self.id, from, Instant::now()))
            {
                Ok(start) => start,
                Err(cause) => return Ok(Err(cause)),
            };
            match self.start_feed(&ticket, start).await {
                Err(failure) if failure.is_expired() => {
                    // Older lists than this watch's own can be given up; newer ones may live on.
                    self.mux
                        .with_ledger(|ledger| ledger.handle_expired_start(self.id, start));
                    if start >= from {
                        return Ok(Err(Gone::Upstream));
                    }
                }
                // A revision that was read once is now in the future, as after an etcd restore.
                Err(failure) if failure.status.code == 504 => {
                    self.revision(&ticket).await?;
                    if self.mux.state.lock().ledger.is_current(&ticket) {
                        return Err(failure);
                    }
                }
                other => other?,
            }
        }
        Err(try_again(
            "no feed could be started, as the set kept changing or its revisions had expired",
        )
        .into())
    }

    pub fn unwatchable(&self) -> Status {
        Status::method_not_allowed(format!(
            "nsmux cannot watch {}: its lists have no resourceVersion",
            self.reader.resource
        ))
    }

    /// Opens them all before anything is served, so that a forbidden namespace is an error now
    /// and not a silent gap later.
    pub async fn open_watches(
        &self,
        namespaces: Vec<Namespace>,
        from: Rv,
    ) -> Result<Vec<(Namespace, Events)>, Failure> {
        let opened = stream::iter(namespaces).map(|namespace| async move {
            let events = self
                .reader
                .watch(&namespace, from, self.watch_lifetime())
                .await?;
            Ok((namespace, events))
        });
        opened.buffer_unordered(FAN_OUT).try_collect().await
    }

    pub fn watch_lifetime(&self) -> Duration {
        self.mux
            .context
            .parts
            .limits
            .watch_renewal
            .mul_f64(1.0 + fastrand::f64())
    }

    /// Does nothing if the set changes meanwhile.
    async fn start_feed(self: &Arc<Self>, ticket: &Ticket, start: Rv) -> Result<(), Failure> {
        let slot = self.mux.context.feeds.charge(1)?;
        let listed = match self.adopt(start) {
            Some(listed) => listed,
            None => self.read_at(ticket, start).await?,
        };
        let start = listed.rv().ok_or_else(|| self.unwatchable())?;
        let watches = self
            .open_watches(ticket.members.iter().cloned().collect(), start)
            .await?;

        let snapshot = listed.snapshot.clone();
        self.mux.with_state(|state| {
            if let Ok(id) = state
                .ledger
                .start_feed(self.id, ticket, snapshot, Instant::now())
            {
                listed.hand_over();
                let bytes = state.ledger.feed(id).map_or(0, |feed| feed.bytes());
                let running = Arc::new(Running::new(
                    id,
                    self.clone(),
                    listed.codec.clone(),
                    slot,
                    bytes,
                ));
                state.running.insert(id, running.clone());
                tokio::spawn(supervise(running, watches));
            }
        });
        self.forget_read_at(start);
        Ok(())
    }
}

//! Answers a watch: finds where it starts.

use std::{
    future::{self, Ready},
    sync::Arc,
};

use bytes::Bytes;
use futures::{
    future::Either,
    stream::{self, Once},
};

use super::{
    failure::Failure,
    memory::oldest,
    query::{Lease, Query, try_again},
    watcher::{Admitted, Watcher, expired},
};
use crate::{
    merge::{Cursor, FeedId, Gone, Ledger, Rv},
    wire::{ListOptions, Version},
};

const TRIES: usize = 8;

pub struct WatchReply {
    /// Each item is whole frames.
    pub batches: Either<Watcher, Once<Ready<Vec<Bytes>>>>,
    pub warnings: Vec<String>,
}

impl Lease {
    pub async fn watch(self, options: &ListOptions) -> Result<WatchReply, Failure> {
        let slot = self.mux.context.watchers.charge(1)?;
        let admitted = match options.resource_version {
            Version::At(from) if !options.wants_initial_events() => self.resume(from).await?,
            version => Ok(self.begin(version).await?),
        };
        Ok(match admitted {
            // Clients agree on starting again only if the 410 comes inside a stream.
            Err(cause) => WatchReply {
                batches: Either::Right(stream::once(future::ready(vec![expired(
                    &self.reader.codec,
                    cause,
                )]))),
                warnings: Vec::new(),
            },
            Ok(admitted) => WatchReply {
                warnings: self.warnings(Some(&admitted.running)),
                batches: Either::Left(Watcher::new(admitted, options, self, slot)),
            },
        })
    }
}

impl Query {
    async fn resume(self: &Arc<Self>, from: Rv) -> Result<Result<Admitted, Gone>, Failure> {
        let admitted = self
            .join_feed(from, |ledger| ledger.watch_from(self.id, from))
            .await?;
        if admitted.is_err() {
            let mut refused = self.refused.lock();
            *refused = refused.max(Some(from));
        }
        Ok(admitted)
    }

    /// Starts at the present: from the store if `version` allows it, else from a fresh snapshot.
    async fn begin(self: &Arc<Self>, version: Version) -> Result<Admitted, Failure> {
        let take = |ledger: &mut Ledger| {
            let (snapshot, _, cursor) = ledger.watch_from_store(self.id, oldest(version))?;
            Some((snapshot, cursor))
        };
        if let Some(stored) = self.remember(version, take).await? {
            return Ok(Admitted {
                running: stored.running,
                cursor: stored.along,
                state: Some(stored.listed),
            });
        }
        for _ in 0..TRIES {
            let (fresh, watchable) = self.fresh_cut(oldest(version)).await?;
            let cut = fresh.listed.rv().ok_or_else(|| self.unwatchable())?;
            if !watchable {
                break;
            }
            if let Ok(admitted) = self
                .join_feed(cut, |ledger| ledger.watch_after_cut(self.id, cut))
                .await?
            {
                self.compare_with_feed(&fresh);
                return Ok(Admitted {
                    state: Some(fresh.listed),
                    ..admitted
                });
            }
        }
        // Not a 410, which client-go would retry with no pause.
        Err(try_again("the cluster's revision has not moved past those of an earlier feed").into())
    }

    async fn join_feed(
        self: &Arc<Self>,
        from: Rv,
        admit: impl Fn(&mut Ledger) -> Option<Result<(FeedId, Cursor), Gone>>,
    ) -> Result<Result<Admitted, Gone>, Failure> {
        for _ in 0..TRIES {
            if let Err(cause) = self.ensure_feed(from).await? {
                return Ok(Err(cause));
            }
            let mut state = self.mux.state.lock();
            match admit(&mut state.ledger) {
                Some(Err(cause)) => return Ok(Err(cause)),
                Some(Ok((feed, cursor))) if let Some(running) = state.running.get(&feed) => {
                    return Ok(Ok(Admitted {
                        running: running.clone(),
                        cursor,
                        state: None,
                    }));
                }
                _ => {}
            }
        }
        Err(try_again("no watch could begin, as the set kept changing").into())
    }
}

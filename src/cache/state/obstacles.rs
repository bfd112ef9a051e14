//! Keeps account of the requests that nsmux refuses, or that wait. client-go retries those for
//! ever and says nothing, so they are logged, and shown in the status.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{locked::State, query::Query, resource::ResourceCache};
use crate::{cache::source::failure::Failure, merge::QueryId};

/// An obstacle that no request has met for this long is gone. client-go retries sooner.
const REMEMBERED: Duration = Duration::from_secs(90);
/// One that comes and goes is logged again only after this.
const LOGGED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Obstacles {
    /// By query and verb: an informer's lists may pass while its watches do not.
    present: BTreeMap<(QueryId, &'static str), Obstacle>,
    /// By remedy, which unlike a reason names no namespace or number.
    logged: BTreeMap<&'static str, Instant>,
}

pub struct Obstacle {
    /// `refusing` or `waiting`.
    pub state: &'static str,
    pub reason: String,
    pub remedy: &'static str,
    pub since: Instant,
    last_met: Instant,
}

impl Obstacles {
    pub fn iter(&self) -> impl Iterator<Item = &Obstacle> {
        self.present.values()
    }

    pub fn sweep(&mut self) {
        self.present
            .retain(|_, it| it.last_met.elapsed() < REMEMBERED);
        self.logged.retain(|_, at| at.elapsed() < LOGGED_FOR);
    }

    /// Tells whether an obstacle with this remedy is news for the log.
    pub fn is_news(&mut self, remedy: &'static str) -> bool {
        let is_news = !self.logged.contains_key(remedy);
        self.logged.entry(remedy).or_insert_with(Instant::now);
        is_news
    }
}

impl ResourceCache {
    /// Call this every few seconds while a request waits.
    pub fn note_wait(&self, query: &Query, verb: &'static str) {
        self.with(|state| {
            let (reason, remedy) = state.why_waiting(query);
            state.meet(
                &self.set,
                (query.id, verb),
                "waiting",
                format!("a {verb} waits: {reason}"),
                remedy,
            );
        });
    }

    /// Call this when a request has its answer.
    pub fn note_answer(&self, query: &Query, verb: &'static str, failure: Option<&Failure>) {
        // A client takes any other refusal as final, and tells of it.
        let retried = failure.filter(|it| matches!(it.status.code, 429 | 500..));
        self.with(|state| match retried {
            Some(failure) => {
                let reason = format!("a {verb} is refused: {}", failure.status.message);
                state.meet(
                    &self.set,
                    (query.id, verb),
                    "refusing",
                    reason,
                    failure.remedy(),
                );
            }
            None => _ = state.obstacles.present.remove(&(query.id, verb)),
        });
    }
}

impl State {
    fn meet(
        &mut self,
        set: &str,
        key: (QueryId, &'static str),
        state: &'static str,
        reason: String,
        remedy: &'static str,
    ) {
        if self.obstacles.is_news(remedy) {
            tracing::warn!(set, resource = %self.resource, "{reason} ({remedy})");
        }
        let (present, last_met) = (&mut self.obstacles.present, Instant::now());
        let since = present.get(&key).map_or(last_met, |known| known.since);
        present.insert(
            key,
            Obstacle {
                state,
                reason,
                remedy,
                since,
                last_met,
            },
        );
    }

    fn why_waiting(&self, query: &Query) -> (String, &'static str) {
        if let Some(failure) = query.reader.last_throttling() {
            return (failure.status.message.clone(), failure.remedy());
        }
        let (reason, remedy) = if self.has_untested() {
            (
                "namespaces are being probed for access",
                "check that the API server answers",
            )
        } else if self.index.is_paused(query.id) {
            (
                "the set is changing",
                "it passes within 15 s; check the rights in the namespaces that join",
            )
        } else if self
            .index
            .needs_revision(self.index.oldest_resumable_rv(query.id))
            && self.index.oldest_resumable_rv(query.id).0 > 0
        {
            (
                "the cluster's revision has yet to move past those of an earlier feed",
                "it passes with the next write in the cluster",
            )
        } else {
            (
                "the API server has not sent all namespaces yet",
                "narrow the query or the set, or check the API server's load",
            )
        };
        (reason.into(), remedy)
    }
}

//! Operations on which namespaces are forbidden: when to probe, how long to wait, and what clients
//! are told.

use std::time::Duration;

use tokio::time::Instant;

use super::{context::now, locked::State, open_queries::Selectors, resource::ResourceCache};
use crate::{
    cache::source::{
        failure::{Failure, name_some},
        reader::Reader,
    },
    merge::{Access, FeedId},
    object::Source,
    wire::{Encoding, Status},
};

const PROBE_PERIOD: Duration = Duration::from_secs(5);
/// Enough for the probes to give a namespace up, and for the set change that follows.
const TIME_TO_LEAVE: Duration = Duration::from_secs(30);

impl ResourceCache {
    /// How long a source of a running feed may answer 403 before the feed ends.
    pub fn forbidden_grace(&self) -> Duration {
        let will_leave = self.with(|state| state.access.is_some());
        self.context.limits.forbidden_grace
            + if will_leave {
                TIME_TO_LEAVE
            } else {
                Duration::ZERO
            }
    }

    /// Whether a request has to wait for probes. A feed has those in the background, and its lists
    /// must not wait for any in an outage.
    pub fn must_probe(&self) -> bool {
        self.with(|state| {
            state.has_untested()
                || (state.running.is_empty() && state.probes_older_than(PROBE_PERIOD * 2))
        })
    }

    pub fn should_probe_again(&self) -> bool {
        self.with(|state| {
            let period = match state.has_untested() {
                true => Duration::from_millis(500),
                false => PROBE_PERIOD.min(self.context.limits.forbidden_grace),
            };
            state.queries.iter().next().is_some() && state.probes_older_than(period)
        })
    }

    /// The sources to probe, and a reader for that.
    pub fn doubtful_sources(&self) -> Option<(Reader, Vec<Source>)> {
        self.with(|state| {
            let (scope, selectors) = (state.scope.as_ref()?, Selectors::default());
            let reader = self.reader(scope, &state.resource, &selectors, Encoding::JSON);
            Some((reader, Vec::from_iter(state.access.as_ref()?.in_doubt())))
        })
    }

    /// Tells whether a source is still untested.
    pub fn note_probes<'a>(
        &self,
        found: &[(Source, Access)],
        failed: impl ExactSizeIterator<Item = &'a Source>,
    ) -> bool {
        self.update(|state| {
            let (before, any_failed) = (Vec::from_iter(state.skipped_sources()), failed.len() > 0);
            if let Some(access) = &mut state.access {
                access.handle_probes(found, now());
                failed.for_each(|source| access.handle_failed_probe(source, now()));
            }
            log_skips(&self.set, state, &before);
            state.probed = Some(Instant::now());
            // If the set changed during the probes, the next round completes that change.
            if !state.has_untested() || any_failed {
                state.update_members();
            }
            state.has_untested()
        })
    }

    /// The texts of a reply's Warning headers. `feed` is given if the reply comes from it.
    pub fn warnings(&self, feed: Option<FeedId>) -> Vec<String> {
        self.with(|state| {
            let skipped = name_some(state.skipped_sources()).map(|names| {
                format!(
                    "nsmux left out {} in forbidden namespaces: {names}",
                    state.resource
                )
            });
            let stale = feed.and_then(|id| state.running.get(&id)?.warning());
            skipped.into_iter().chain(stale).collect()
        })
    }

    /// The client's error, which names the way around a 403 for one namespace among several.
    pub fn with_advice(
        &self,
        Failure {
            mut status,
            forbidden,
            ..
        }: Failure,
    ) -> Status {
        let could_skip = |state: &mut State| {
            (state.scope.as_ref()).is_some_and(|it| !it.skip_forbidden && it.namespaces.len() > 1)
        };
        if forbidden.is_some() && self.with(could_skip) {
            status.message += "; to leave such namespaces out, give nsmux --on-forbidden skip";
        }
        status
    }
}

impl State {
    /// Fails if every namespace is skipped.
    pub(super) fn require_a_source(&self) -> Result<(), Status> {
        if !self.is_locked_out() {
            return Ok(());
        }
        let (resource, names) = (
            &self.resource,
            name_some(self.skipped_sources()).unwrap_or_default(),
        );
        Err(Status::forbidden(format!(
            "nsmux cannot list {resource} in any namespace of the set: it is forbidden in {names}"
        )))
    }

    fn probes_older_than(&self, age: Duration) -> bool {
        let mut in_doubt = self.access.iter().flat_map(|access| access.in_doubt());
        in_doubt.next().is_some() && self.probed.is_none_or(|probed| probed.elapsed() >= age)
    }
}

/// One line for all that changed, however many they are.
fn log_skips(set: &str, state: &State, before: &[Source]) {
    let (resource, after) = (&state.resource, Vec::from_iter(state.skipped_sources()));
    let only_in = |these: &[Source], those: &[Source]| {
        let sources = these
            .iter()
            .filter(|source| those.binary_search(source).is_err());
        name_some(sources)
    };
    if let Some(names) = only_in(&after, before) {
        tracing::warn!(set, %resource, "skipping forbidden namespaces: {names}; grant list and watch there to include them");
    }
    if let Some(names) = only_in(before, &after) {
        tracing::info!(set, %resource, "skipped namespaces are now allowed, and join: {names}");
    }
}

//! `--on-forbidden skip`: finds out which namespaces allow a resource, and keeps asking.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};

use super::{
    failure::Failure,
    mux::{Mux, State},
    reader::Reader,
    snapshot::FAN_OUT,
};
use crate::{
    merge::{Access, Namespace},
    wire::{Encoding, Status},
};

const PROBE_PERIOD: Duration = Duration::from_secs(5);

impl Mux {
    /// Returns once it is known, and not long out of date, which namespaces are to be merged.
    pub async fn ensure_probed(&self) -> Result<(), Failure> {
        // A feed has the background probes, and its lists must not wait for any in an outage.
        let tolerance = PROBE_PERIOD * 2;
        let due = || {
            let state = self.state.lock();
            state.has_untested() || (state.running.is_empty() && state.probes_older_than(tolerance))
        };
        if due() {
            let _round = self.probing.lock().await;
            if due() {
                return self.probe().await;
            }
        }
        Ok(())
    }

    pub fn probe_in_background(self: &Arc<Self>) {
        let state = self.state.lock();
        let period = if state.has_untested() {
            Duration::from_millis(500)
        } else {
            PROBE_PERIOD.min(self.context.parts.limits.forbidden_grace)
        };
        if !state.queries.is_empty()
            && state.probes_older_than(period)
            && let Ok(round) = self.probing.clone().try_lock_owned()
        {
            let mux = self.clone();
            tokio::spawn(async move {
                if let Err(failure) = mux.probe().await {
                    tracing::warn!(set = mux.set, "{}", failure.status.message);
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                drop(round);
            });
        }
    }

    /// Fails if a namespace stays untested: only a 403 may leave one out.
    async fn probe(&self) -> Result<(), Failure> {
        let Some((reader, doubtful)) = self.plan_probes() else {
            return Ok(());
        };
        let reader = &reader;
        let probes = stream::iter(doubtful)
            .map(|namespace| async move { (access(reader, &namespace).await, namespace) });
        let (mut found, mut failed) = (Vec::new(), Vec::new());
        for (result, namespace) in probes.buffer_unordered(FAN_OUT).collect::<Vec<_>>().await {
            match result {
                Ok(access) => found.push((namespace, access)),
                Err(failure) => failed.push((namespace, failure)),
            }
        }

        let untested = self.with_state(|state| {
            if let Some(roster) = &mut state.roster {
                let before: Vec<_> = roster.skipped().collect();
                roster.handle_probes(&found, Instant::now());
                for (namespace, _) in &failed {
                    roster.handle_failed_probe(namespace, Instant::now());
                }
                let after: Vec<_> = roster.skipped().collect();
                self.log_skips(&before, &after);
            }
            state.probed = Some(Instant::now());
            state.update_members();
            state.has_untested()
        });
        failed
            .pop()
            .filter(|_| untested)
            .map_or(Ok(()), |(_, failure)| Err(failure))
    }

    fn plan_probes(&self) -> Option<(Reader, Vec<Namespace>)> {
        let state = self.state.lock();
        let scope = state.scope.as_ref()?;
        // Selecting by name keeps the reply empty. A configured name stays, as a Role may demand it.
        let named = scope.field_selector.contains("metadata.name=");
        let fields = if named {
            ""
        } else {
            "metadata.name=nsmux-access-probe"
        };
        let reader = self.reader(
            scope,
            &self.resource,
            &(Encoding::JSON, String::new(), fields.to_owned()),
        );
        Some((reader, state.roster.as_ref()?.in_doubt().collect()))
    }

    fn log_skips(&self, before: &[Namespace], after: &[Namespace]) {
        let (set, resource) = (&self.set, &self.resource);
        for namespace in after
            .iter()
            .filter(|namespace| before.binary_search(namespace).is_err())
        {
            tracing::warn!(set, %resource, %namespace, "skipping a forbidden namespace; grant list and watch there to include it");
        }
        for namespace in before
            .iter()
            .filter(|namespace| after.binary_search(namespace).is_err())
        {
            tracing::info!(set, %resource, %namespace, "a skipped namespace is now allowed, and joins");
        }
    }

    /// The text of the Warning header that goes with a reply that leaves namespaces out.
    pub fn skip_warning(&self) -> Option<String> {
        let skipped = self.state.lock().skipped_names()?;
        Some(format!(
            "nsmux left out {} in forbidden namespaces: {skipped}",
            self.resource
        ))
    }

    pub fn all_forbidden(&self, state: &State) -> Status {
        let names = state.skipped_names().unwrap_or_default();
        Status::forbidden(format!(
            "nsmux cannot list {} in any namespace of the set: it is forbidden in {names}",
            self.resource
        ))
    }
}

impl State {
    fn probes_older_than(&self, age: Duration) -> bool {
        let in_doubt = self
            .roster
            .as_ref()
            .is_some_and(|roster| roster.in_doubt().next().is_some());
        in_doubt && self.probed.is_none_or(|probed| probed.elapsed() >= age)
    }

    fn skipped_names(&self) -> Option<String> {
        name_some(self.roster.as_ref()?.skipped())
    }
}

async fn access(reader: &Reader, namespace: &Namespace) -> Result<Access, Failure> {
    Ok(if !reader.may("list", namespace).await? {
        Access::Nothing
    } else if reader.resource.supports("watch") && reader.may("watch", namespace).await? {
        Access::ListAndWatch
    } else {
        Access::List
    })
}

/// Names as many namespaces as a header has room for. `None` if there are none.
pub fn name_some(mut namespaces: impl Iterator<Item = Namespace>) -> Option<String> {
    const NAMED: usize = 10;
    let names: Vec<_> = namespaces
        .by_ref()
        .take(NAMED)
        .map(|namespace| namespace.to_string())
        .collect();
    match namespaces.count() {
        _ if names.is_empty() => None,
        0 => Some(names.join(", ")),
        more => Some(format!("{} and {more} more", names.join(", "))),
    }
}

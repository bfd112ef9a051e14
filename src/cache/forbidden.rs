//! What a 403 leads to: probes under `--on-forbidden skip`, a grace period, and what clients are told.
//!
//! The rules for when a namespace is skipped are in [`NamespaceAccess`](crate::merge::NamespaceAccess).

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{
    context::now,
    failure::{Failure, name_some},
    lister_watcher::{At, ListerWatcher, QuerySpec, ReadError, join_pieces},
    queries::Selectors,
    reader::{Reader, despite_throttling},
    resource::ResourceCache,
    snapshot::FAN_OUT,
    state::State,
};
use crate::{
    merge::Access,
    object::{Rv, Source},
    wire::{Encoding, Status, all_of},
};

const PROBE_PERIOD: Duration = Duration::from_secs(5);
/// Enough for the probes to give a namespace up, and for the set change that follows.
const TIME_TO_LEAVE: Duration = Duration::from_secs(30);

/// How long a source of a running feed may answer 403 before the feed ends.
pub fn grace(cache: &ResourceCache) -> Duration {
    let will_leave = cache.with(|state| state.access.is_some());
    cache.context.limits.forbidden_grace
        + if will_leave {
            TIME_TO_LEAVE
        } else {
            Duration::ZERO
        }
}

/// Returns once it is known, and not long out of date, which namespaces are to be merged.
pub async fn ensure_probed(cache: &ResourceCache) -> Result<(), Failure> {
    // A feed has the background probes, and its lists must not wait for any in an outage.
    let is_due = |state: &mut State| {
        state.has_untested()
            || (state.running.is_empty() && probes_older_than(state, PROBE_PERIOD * 2))
    };
    if cache.with(is_due) {
        let _round = cache.probing.lock().await;
        if cache.with(is_due) {
            return Box::pin(probe(cache)).await;
        }
    }
    Ok(())
}

pub fn probe_in_background(cache: &Arc<ResourceCache>) {
    let is_due = cache.with(|state| {
        let period = match state.has_untested() {
            true => Duration::from_millis(500),
            false => PROBE_PERIOD.min(cache.context.limits.forbidden_grace),
        };
        state.queries.iter().next().is_some() && probes_older_than(state, period)
    });
    if is_due && let Ok(round) = cache.probing.clone().try_lock_owned() {
        let cache = cache.clone();
        tokio::spawn(async move {
            if let Err(failure) = probe(&cache).await {
                tracing::warn!(set = cache.set, "{}", failure.status.message);
                sleep(Duration::from_secs(1)).await;
            }
            drop(round);
        });
    }
}

/// The text of the Warning header that goes with a reply that leaves namespaces out.
pub fn skip_warning(state: &State) -> Option<String> {
    let skipped = name_some(state.skipped_sources())?;
    Some(format!(
        "nsmux left out {} in forbidden namespaces: {skipped}",
        state.resource
    ))
}

/// The client's error, which names the way around a 403 for one namespace among several.
pub fn with_advice(state: &State, failure: Failure) -> Status {
    let Failure {
        mut status,
        forbidden,
    } = failure;
    let could_skip =
        (state.scope.as_ref()).is_some_and(|it| !it.skip_forbidden && it.namespaces.len() > 1);
    if forbidden.is_some() && could_skip {
        status.message += "; to leave such namespaces out, give nsmux --on-forbidden skip";
    }
    status
}

/// Fails if every namespace is skipped.
pub fn require_a_source(state: &State) -> Result<(), Status> {
    if !state.is_locked_out() {
        return Ok(());
    }
    let (resource, names) = (
        &state.resource,
        name_some(state.skipped_sources()).unwrap_or_default(),
    );
    Err(Status::forbidden(format!(
        "nsmux cannot list {resource} in any namespace of the set: it is forbidden in {names}"
    )))
}

/// Whether the account may list or watch a source, found at the least cost to the API server.
pub async fn may(
    upstream: &dyn ListerWatcher,
    verb: &str,
    spec: &QuerySpec,
    source: &Source,
) -> Result<bool, Status> {
    let mut spec = spec.clone();
    // Selecting by name keeps the reply empty. A name that is there stays, as a Role may demand it.
    if !spec.field_selector.contains("metadata.name=") {
        spec.field_selector = all_of([&spec.field_selector, "metadata.name=nsmux-access-probe"]);
    }
    let ask = || async {
        if verb == "watch" {
            return upstream
                .watch(&spec, source, Rv(0), Duration::ZERO)
                .await
                .map(drop);
        }
        let pieces = upstream.list(&spec, source, At::NotOlderThan(Rv(0)), None);
        join_pieces(pieces).await.map(drop)
    };
    let error = despite_throttling(ask).await.err();
    match error {
        Some(ReadError::Rejected(Status { code: 403, .. })) => Ok(false),
        // Authorization comes first, so it was passed.
        None
        | Some(ReadError::Rejected(Status {
            code: 400 | 405 | 422,
            ..
        })) => Ok(true),
        Some(error) => Err(Failure::of_read(verb, &spec.resource, source, error).status),
    }
}

fn probes_older_than(state: &State, age: Duration) -> bool {
    let in_doubt = state
        .access
        .iter()
        .flat_map(|access| access.in_doubt())
        .next()
        .is_some();
    in_doubt && state.probed.is_none_or(|probed| probed.elapsed() >= age)
}

/// Fails if a namespace stays untested: only a 403 may leave one out.
async fn probe(cache: &ResourceCache) -> Result<(), Failure> {
    let plan = |state: &mut State| {
        let (scope, selectors) = (state.scope.as_ref()?, Selectors::default());
        let reader = cache.reader(scope, &state.resource, &selectors, Encoding::JSON);
        Some((reader, Vec::from_iter(state.access.as_ref()?.in_doubt())))
    };
    let Some((reader, doubtful)) = cache.with(plan) else {
        return Ok(());
    };
    let reader = &reader;
    let probes =
        stream::iter(doubtful).map(|source| async move { (access(reader, &source).await, source) });
    let (mut found, mut failed) = (Vec::new(), Vec::new());
    for (result, source) in probes.buffer_unordered(FAN_OUT).collect::<Vec<_>>().await {
        match result {
            Ok(access) => found.push((source, access)),
            Err(failure) => failed.push((source, failure)),
        }
    }

    let untested = cache.update(|state| {
        let before: Vec<_> = state.skipped_sources().collect();
        if let Some(access) = &mut state.access {
            access.handle_probes(&found, now());
            failed
                .iter()
                .for_each(|(source, _)| access.handle_failed_probe(source, now()));
        }
        log_skips(&cache.set, state, &before);
        state.probed = Some(Instant::now());
        // If the set changed during the probes, the next round completes that change.
        if !state.has_untested() || !failed.is_empty() {
            state.update_members();
        }
        state.has_untested()
    });
    failed
        .pop()
        .filter(|_| untested)
        .map_or(Ok(()), |(_, failure)| Err(failure))
}

async fn access(reader: &Reader, source: &Source) -> Result<Access, Failure> {
    let may = |verb| may(&*reader.upstream, verb, &reader.spec, source);
    Ok(if !may("list").await? {
        Access::Nothing
    } else if reader.spec.resource.supports("watch") && may("watch").await? {
        Access::ListAndWatch
    } else {
        Access::List
    })
}

/// One line for all that changed, however many they are.
fn log_skips(set: &str, state: &State, before: &[Source]) {
    let (resource, after) = (&state.resource, Vec::from_iter(state.skipped_sources()));
    let only_in = |these: &[Source], those: &[Source]| {
        let sources = these
            .iter()
            .filter(|source| those.binary_search(source).is_err());
        name_some(sources.cloned())
    };
    if let Some(names) = only_in(&after, before) {
        tracing::warn!(set, %resource, "skipping forbidden namespaces: {names}; grant list and watch there to include them");
    }
    if let Some(names) = only_in(before, &after) {
        tracing::info!(set, %resource, "skipped namespaces are now allowed, and join: {names}");
    }
}

//! Probes which namespaces the account may list and watch, for `--on-forbidden skip`.
//!
//! The rules for when a namespace is skipped are in [`NamespaceAccess`](crate::merge::NamespaceAccess).

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::sleep;

use crate::{
    cache::{
        source::{
            failure::Failure,
            lister_watcher::{At, ListerWatcher, QuerySpec, ReadError, join_pieces},
            reader::{Reader, despite_throttling},
        },
        state::resource::ResourceCache,
    },
    merge::Access,
    object::{Rv, Source},
    wire::{Status, all_of},
};

/// Returns once it is known, and not long out of date, which namespaces are to be merged.
pub async fn ensure_probed(cache: &ResourceCache) -> Result<(), Failure> {
    if cache.must_probe() {
        let _round = cache.probing.lock().await;
        if cache.must_probe() {
            return Box::pin(probe(cache)).await;
        }
    }
    Ok(())
}

pub fn probe_in_background(cache: &Arc<ResourceCache>) {
    if cache.should_probe_again()
        && let Ok(round) = cache.probing.clone().try_lock_owned()
    {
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

/// Fails if a namespace stays untested: only a 403 may leave one out.
async fn probe(cache: &ResourceCache) -> Result<(), Failure> {
    let Some((reader, doubtful)) = cache.doubtful_sources() else {
        return Ok(());
    };
    let reader = &reader;
    let probes =
        stream::iter(doubtful).map(|source| async move { (access(reader, &source).await, source) });
    let (mut found, mut failed) = (Vec::new(), Vec::new());
    for (result, source) in probes
        .buffer_unordered(reader.upstream.fan_out())
        .collect::<Vec<_>>()
        .await
    {
        match result {
            Ok(access) => found.push((source, access)),
            Err(failure) => failed.push((source, failure)),
        }
    }

    let untested = cache.note_probes(&found, failed.iter().map(|(source, _)| source));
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

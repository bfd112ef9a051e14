//! Finds out which sources to read, and which revision the cluster is at.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::probes;
use crate::{
    cache::{
        source::{
            failure::Failure,
            lister_watcher::{At, QuerySpec},
        },
        state::{admission::NotNow, query::Query, resource::ResourceCache},
    },
    merge::ReadGeneration,
    object::{Rv, Source},
    wire::{Codec, List, Resource},
};

/// How long a list waits for the cluster's revision to move, and a set change may take.
pub const PATIENCE: Duration = Duration::from_secs(15);
pub const REVISION_POLL: Duration = Duration::from_millis(200);
/// kine looks for other servers' writes once a second.
const STALE_READS: usize = 10;

/// Tries an operation until it no longer has to wait.
pub async fn when_ready<T>(
    cache: &ResourceCache,
    operation: impl Fn() -> Result<T, NotNow>,
) -> Result<T, Failure> {
    loop {
        probes::ensure_probed(cache).await?;
        let changed = cache.changed();
        match operation() {
            Ok(answer) => return Ok(answer),
            Err(NotNow::Failed(failure)) => return Err(failure),
            Err(NotNow::Wait(Some(until))) => _ = timeout_at(until.into(), changed).await,
            Err(NotNow::Wait(None)) => changed.await,
            Err(NotNow::Untested) => {}
        }
    }
}

/// Waits for any set change to end.
pub async fn generation(cache: &ResourceCache, query: &Query) -> Result<ReadGeneration, Failure> {
    when_ready(cache, || cache.settled_generation(query)).await
}

/// Reads the cluster's revision, and reports it to the index. Also gives the codec that it teaches.
pub async fn read_revision(
    cache: &ResourceCache,
    query: &Query,
    generation: &ReadGeneration,
) -> Result<(Option<Rv>, Codec), Failure> {
    let read = || any_first_page(query, generation, At::Latest);
    let list = read_latest(cache, generation, read).await?;
    Ok((list.rv, list.codec))
}

/// Makes a consistent `read`, and reports its revision to the index.
///
/// With several servers, kine can answer an empty range at a stale revision. So such a reply is not
/// believed at once if it is below what nsmux has seen: it would hide writes, or pass for a restore.
pub async fn read_latest<F: Future<Output = Result<List, Failure>>>(
    cache: &ResourceCache,
    generation: &ReadGeneration,
    read: impl Fn() -> F,
) -> Result<List, Failure> {
    let mut retries = 0..STALE_READS;
    loop {
        let reply = read().await?;
        let List { rv, objects, .. } = &reply;
        let Some(rv) = *rv else {
            return Ok(reply);
        };
        if rv >= generation.expected || !objects.is_empty() || retries.next().is_none() {
            cache.note_revision(generation, rv);
            return Ok(reply);
        }
        sleep(REVISION_POLL).await;
    }
}

/// At most one object of any source, which tells a revision.
pub async fn any_first_page(
    query: &Query,
    generation: &ReadGeneration,
    at: At<'_>,
) -> Result<List, Failure> {
    let mut refusal = None;
    // A source that is forbidden must not keep others from joining.
    for source in generation.members.iter() {
        match query.reader.first_page(source, at, Some(1)).await {
            Err(failure) if failure.forbidden.is_some() => refusal = refusal.or(Some(failure)),
            other => return other,
        }
    }
    refusal.map_or(Ok(()), Err)?;
    // Only a selector or pattern can match no namespace, and they come with the right to list them.
    let mut reader = query.reader.clone();
    reader.spec = QuerySpec::everything(Arc::new(Resource::namespaces()));
    let list = reader.first_page(&Source::all(), at, Some(1)).await?;
    Ok(List {
        codec: query.reader.spec.codec.clone(),
        ..list
    })
}

/// Waits until a watch from the cluster's revision would be accepted, or until `deadline`.
pub async fn await_resumable(
    cache: &ResourceCache,
    query: &Query,
    deadline: Instant,
) -> Result<(), Failure> {
    let oldest = || cache.oldest_resumable_rv(query);
    while Instant::now() < deadline {
        query.reader.upstream.advance_to(oldest());
        let (revision, _) = read_revision(cache, query, &generation(cache, query).await?).await?;
        if revision.is_none_or(|revision| revision >= oldest()) {
            break;
        }
        sleep(REVISION_POLL).await;
    }
    Ok(())
}

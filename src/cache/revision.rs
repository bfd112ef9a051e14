//! Finds out which sources to read, and which revision the cluster is at.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout_at};

use super::{
    failure::Failure,
    forbidden,
    lister_watcher::{At, QuerySpec},
    query::Query,
    resource::ResourceCache,
    state::State,
};
use crate::{
    merge::ReadGeneration,
    object::{Rv, Source},
    wire::{Codec, List, Resource},
};

/// How long a list waits for the cluster's revision to move, and a set change may take.
pub const PATIENCE: Duration = Duration::from_secs(15);
pub const REVISION_POLL: Duration = Duration::from_millis(200);
/// kine looks for other servers' writes once a second.
const STALE_READS: usize = 10;

/// Not yet: look again after the next change, or at this time.
pub struct Later(pub Option<std::time::Instant>);

/// Calls `look` under the lock, once the query's sources are known and until it has an answer.
pub async fn when_ready<T>(
    cache: &ResourceCache,
    query: &Query,
    mut look: impl FnMut(&mut State) -> Result<T, Later>,
) -> Result<T, Failure> {
    loop {
        forbidden::ensure_probed(cache).await?;
        let changed = cache.changed();
        let answer = cache.with(|state| {
            query.closed.get().cloned().map_or(Ok(()), Err)?;
            if state.has_untested() {
                return Ok(None);
            }
            forbidden::require_a_source(state)?;
            Ok::<_, Failure>(Some(look(state)))
        });
        match answer? {
            Some(Ok(answer)) => return Ok(answer),
            Some(Err(Later(Some(until)))) => _ = timeout_at(until.into(), changed).await,
            Some(Err(Later(None))) => changed.await,
            None => {}
        }
    }
}

/// Waits for any set change to end.
pub async fn generation(cache: &ResourceCache, query: &Query) -> Result<ReadGeneration, Failure> {
    let settled = |state: &mut State| match state.index.is_paused(query.id) {
        true => Err(Later(None)),
        false => Ok(state.index.generation()),
    };
    when_ready(cache, query, settled).await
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
            cache.update(|state| state.index.handle_revision(generation, rv));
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
    let oldest = || cache.with(|state| state.index.oldest_resumable_rv(query.id));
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

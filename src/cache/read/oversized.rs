//! Reads lists that do not fit into the cache: a portion at a time, or only their keys.

use std::sync::Arc;

use futures::{Stream, stream};

use super::revision;
use crate::{
    cache::{
        memory::eviction::Claim,
        source::{
            failure::Failure,
            lister_watcher::At,
            paging::PageError,
            portion,
            reader::Reader,
            snapshot::{Extent, Listed, WhenBehind},
        },
        state::{query::Query, resource::ResourceCache},
    },
    merge::{ReadGeneration, Thinning},
    object::Rv,
    wire::ContinueToken,
};

/// Runs `whole`, unless the query's list is known not to fit. `None` if it does not.
pub async fn if_it_fits<T>(
    cache: &ResourceCache,
    query: &Query,
    whole: impl Future<Output = Result<T, Failure>>,
) -> Result<Option<T>, Failure> {
    if query.is_large() {
        return Ok(None);
    }
    match Box::pin(whole).await {
        // A stand-in has its objects in memory anyway, and cannot go back for a later portion.
        Err(failure) if failure.is_out_of_room() && !cache.backing.is_stand_in => {
            let resource = &query.reader.spec.resource;
            tracing::info!(set = cache.set, %resource, "the list does not fit into --max-cache-bytes, so it is streamed and not kept");
            query.set_large(true);
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// At most `limit` objects at `rv`: the first, or those that follow `token`.
pub async fn portion(
    query: &Query,
    generation: &ReadGeneration,
    (rv, token): (Rv, Option<&ContinueToken>),
    limit: usize,
) -> Result<Listed, Failure> {
    let mut reader = query.reader.clone();
    reader.spec.asked = tokio::time::Instant::now();
    match portion::read(
        &reader,
        &generation.members,
        rv,
        token,
        limit,
        &query.stride,
    )
    .await
    {
        Ok(listed) => {
            if listed.extent == Extent::Whole {
                query.set_large(false);
            }
            Ok(listed)
        }
        Err(PageError::Failed(failure)) => Err(failure),
        // Such a server's list can only be read whole, so the next request tries that again.
        Err(PageError::Unpageable) => {
            query.set_large(false);
            Err(reader.evictor.bytes.refuse().into())
        }
    }
}

/// The first portion at the latest revision.
pub async fn latest(
    cache: &ResourceCache,
    query: &Query,
    generation: &ReadGeneration,
    limit: usize,
) -> Result<Listed, Failure> {
    let Some(rv) = revision::read_revision(cache, query, generation).await?.0 else {
        query.set_large(false);
        return Err(cache.context.bytes.refuse().into());
    };
    portion(query, generation, (rv, None), limit).await
}

/// `first` and the portions after it. Each is read once the one before has been taken.
pub fn portions(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    generation: &ReadGeneration,
    first: Arc<Listed>,
) -> impl Stream<Item = Result<Arc<Listed>, Failure>> + Send + use<> {
    let (rv, token) = (first.snapshot.rv, first.next_page(0));
    let reading = Arc::new((cache.clone(), query.guard(), generation.clone()));
    let rest = stream::try_unfold(token, move |token| {
        let reading = reading.clone();
        async move {
            let (cache, query, generation) = &*reading;
            let Some(token) = token else { return Ok(None) };
            let listed = portion(query, generation, (rv, Some(&token)), usize::MAX).await?;
            // If the set has changed meanwhile, a watch from this list is refused in any case.
            cache.record_list(query, generation, &listed.snapshot, false);
            let next = listed.next_page(0);
            Ok(Some((Arc::new(listed), next)))
        }
    });
    futures::StreamExt::chain(stream::iter([Ok(first)]), rest)
}

/// The whole list at `rv`, with only keys and resourceVersions.
pub async fn keys(
    query: &Query,
    generation: &ReadGeneration,
    rv: Rv,
    thinning: Arc<dyn Thinning>,
) -> Result<Listed, Failure> {
    let reader = Reader {
        claim: Claim::Content,
        thinning: Some(thinning),
        ..query.reader.clone()
    };
    let read = async |reader: &Reader| {
        let empty = Listed::empty(reader, reader.spec.codec.clone(), Some(rv));
        let sources = generation.members.iter().cloned().collect();
        empty.join(reader, sources, WhenBehind::ReadLatest).await
    };
    let listed = match read(&reader.of_metadata()).await {
        // Not every aggregated server can leave the content out.
        Err(failure) if matches!(failure.status.code, 406 | 502) => read(&reader).await?,
        listed => listed?,
    };
    let codec = revision::any_first_page(query, generation, At::Latest)
        .await?
        .codec;
    Ok(Listed { codec, ..listed })
}

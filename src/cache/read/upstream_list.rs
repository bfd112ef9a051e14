//! Lists a query's sources upstream, whole or one page: at the latest revision, or at an exact one.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::{oversized, revision};
use crate::{
    cache::{
        memory::eviction::Claim,
        source::{
            failure::Failure,
            lister_watcher::At,
            paging::{PageError, PageRead, PageSize},
            reader::{Allowance, LONGEST_PAGE, Reader},
            snapshot::{Extent, Listed, WhenBehind},
        },
        state::{
            context::now,
            query::{Fresh, Query},
            resource::ResourceCache,
        },
    },
    merge::ReadGeneration,
    object::{Object, Rv, Source},
    wire::ContinueToken,
};

/// Shares a read with the query's other lists. With `page`, it is only the first page if upstream
/// allows that.
pub async fn latest(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    page: Option<PageSize>,
) -> Result<Fresh, Failure> {
    let reads = query.fresh_reads(page);
    reads.run(Box::pin(read_latest(cache, query, page))).await
}

/// The snapshot at exactly `rv`, as far as the kind can be listed so. One with an `allowance` is
/// for a feed that nobody has asked for, and takes only free room.
pub async fn exact(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    generation: &ReadGeneration,
    rv: Rv,
    when_behind: WhenBehind,
    allowance: Option<Allowance>,
) -> Result<Arc<Listed>, Failure> {
    if generation.members.is_empty() {
        // No list is made that would show `rv` to lie in the future.
        revision::any_first_page(query, generation, At::NotOlderThan(rv)).await?;
    }
    let reader = &Reader {
        claim: if allowance.is_some() {
            Claim::Nothing
        } else {
            Claim::Unused
        },
        allowance,
        ..reader_for_now(cache, query)
    };
    let sources = generation.members.iter().cloned().collect();
    let empty = Listed::empty(reader, reader.spec.codec.clone(), Some(rv));
    Ok(share(
        query,
        empty.join(reader, sources, when_behind).await?,
    ))
}

/// The page at exactly `rv` that follows `token`, or the first. If it cannot be read alone, or
/// there is no `size`, the whole list. If that does not fit, a portion.
pub async fn exact_page(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    generation: &ReadGeneration,
    (rv, token): (Rv, Option<&ContinueToken>),
    size: Option<PageSize>,
) -> Result<Arc<Listed>, Failure> {
    let reader = reader_for_now(cache, query);
    let read = async {
        let size = size.filter(|_| !generation.members.is_empty());
        let size = size.ok_or(PageError::Unpageable)?;
        let first = PageRead::first(&reader, &generation.members, rv, size);
        match token {
            Some(token) => first.after(token)?.read().await,
            None => first.read().await,
        }
    };
    let page_or_whole = async {
        match read.await {
            Ok(listed) => Ok(share(query, listed)),
            Err(PageError::Failed(failure)) => Err(failure),
            Err(PageError::Unpageable) => {
                exact(cache, query, generation, rv, WhenBehind::Fail, None).await
            }
        }
    };
    if let Some(listed) = oversized::if_it_fits(cache, query, page_or_whole).await? {
        return Ok(listed);
    }
    let limit = size.map_or(usize::MAX, |size| size.limit);
    oversized::portion(query, generation, (rv, token), limit)
        .await
        .map(Arc::new)
}

/// Brings a whole list over to the set as it is now, and reads only the sources that have joined.
/// `None` if it has to be read again.
pub async fn follow_set(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    mut fresh: Fresh,
) -> Result<Option<Fresh>, Failure> {
    let reader = reader_for_now(cache, query);
    loop {
        let generation = revision::generation(cache, query).await?;
        if cache.is_current(&fresh.generation) {
            *query.last_list.lock() = Some((fresh.clone(), Instant::now()));
            return Ok(Some(fresh));
        } else if !generation.continues(&fresh.generation) {
            return Ok(None);
        }
        let (before, after) = (&fresh.generation.members, &generation.members);
        let left = Vec::from_iter(before.difference(after));
        let stays = |object: &Object| !left.iter().any(|source| source.holds(&object.key));
        let joining = after.difference(before).cloned().collect();
        match fresh
            .listed
            .part(&reader, stays)
            .join(&reader, joining, WhenBehind::ReadLatest)
            .await
        {
            Ok(listed) => (fresh.listed, fresh.generation) = (share(query, listed), generation),
            Err(failure) if failure.is_expired() || failure.is_out_of_room() => return Ok(None),
            Err(failure) => return Err(failure),
        }
    }
}

/// For one request's reads. They queue behind earlier ones, and keep no second copy of an object
/// that the query's feed or its newest list holds.
fn reader_for_now(cache: &Arc<ResourceCache>, query: &Arc<Query>) -> Reader {
    let mut reader = query.reader.clone();
    reader.spec.asked = Instant::now();
    let (cache, query) = (cache.clone(), query.clone());
    reader.find_copy = Some(Arc::new(move |object| {
        cache.stored_copy(&query, object).or_else(|| {
            let listed = query.lists.lock().iter().rev().find_map(Weak::upgrade)?;
            let objects = &listed.snapshot.objects;
            let copy = objects.get(objects.partition_point(|copy| copy.key < object.key));
            copy.filter(|copy| *copy == object).cloned()
        })
    }));
    reader
}

/// Offers a list's objects to later reads.
fn share(query: &Query, listed: Listed) -> Arc<Listed> {
    let listed = Arc::new(listed);
    if listed.extent == Extent::Whole {
        let mut lists = query.lists.lock();
        lists.retain(|list| list.strong_count() > 0);
        lists.push(Arc::downgrade(&listed));
    }
    listed
}

async fn read_latest(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    page: Option<PageSize>,
) -> Result<Fresh, Failure> {
    *query.last_list.lock() = None;
    let (began, mut retries) = (now(), 0..2);
    let reader = reader_for_now(cache, query);
    loop {
        let generation = revision::generation(cache, query).await?;
        let listed = match oversized::if_it_fits(
            cache,
            query,
            page_or_whole(cache, query, &reader, &generation, page),
        )
        .await
        .transpose()
        {
            Some(listed) => listed,
            None => {
                oversized::latest(
                    cache,
                    query,
                    &generation,
                    page.map_or(usize::MAX, |it| it.limit),
                )
                .await
            }
        };
        match listed {
            // The revision was compacted between the first source and a later one.
            Err(failure) if failure.is_expired() && retries.next().is_some() => {}
            listed => {
                let fresh = Fresh {
                    listed: share(query, listed?),
                    generation,
                    began,
                };
                if fresh.listed.extent == Extent::Whole {
                    *query.last_list.lock() = Some((fresh.clone(), Instant::now()));
                }
                return Ok(fresh);
            }
        }
    }
}

async fn page_or_whole(
    cache: &ResourceCache,
    query: &Query,
    reader: &Reader,
    generation: &ReadGeneration,
    page: Option<PageSize>,
) -> Result<Listed, Failure> {
    let Some(first) = cache.first_source(generation) else {
        let (revision, codec) = revision::read_revision(cache, query, generation).await?;
        return Ok(Listed::empty(reader, codec, revision));
    };
    if let Some(size) = page {
        match page_latest(cache, reader, generation, first, size).await {
            Ok(listed) => return Ok(listed),
            Err(PageError::Failed(failure)) if failure.status.code != 504 => return Err(failure),
            // Only a whole list can do without the watch cache, if that lags.
            Err(_) => {}
        }
    }
    join_latest(cache, reader, generation, first).await
}

/// Only the first source's read pays for consistency. The others follow at its revision.
async fn join_latest(
    cache: &ResourceCache,
    reader: &Reader,
    generation: &ReadGeneration,
    first: &Source,
) -> Result<Listed, Failure> {
    let list = revision::read_latest(cache, generation, || reader.list(first, At::Latest)).await?;
    let was_empty = list.objects.is_empty();
    let others = generation.members.iter().filter(|source| *source != first);
    let listed = Listed::from_first(reader, list)
        .join(reader, others.cloned().collect(), WhenBehind::ReadLatest)
        .await?;
    if was_empty {
        cache.choose_first_source(generation, &listed.snapshot);
    }
    Ok(listed)
}

/// The same for one page.
async fn page_latest(
    cache: &ResourceCache,
    reader: &Reader,
    generation: &ReadGeneration,
    first: &Source,
    size: PageSize,
) -> Result<Listed, PageError> {
    let limit = size.limit.min(LONGEST_PAGE);
    let read = || reader.page(first, At::Latest, Some(limit));
    let list = revision::read_latest(cache, generation, read).await?;
    let (rv, was_empty) = (
        list.rv.ok_or(PageError::Unpageable)?,
        list.objects.is_empty(),
    );
    let page = PageRead::first(reader, &generation.members, rv, size).with(first, list, limit)?;
    let listed = page.read().await?;
    if was_empty {
        cache.choose_first_source(generation, &listed.snapshot);
    }
    Ok(listed)
}

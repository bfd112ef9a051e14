//! Answers a list, whole or a page at a time.

use std::{num::NonZeroUsize, sync::Arc};

use super::list_body::{self, ListBody};

use crate::{
    cache::{
        feed::sharing,
        read::{fresh, oversized, revision, upstream_list},
        source::{
            failure::Failure,
            paging::PageSize,
            snapshot::{Extent, Listed, Versioning},
        },
        state::{
            admission::{Place, Step},
            context::now,
            plan::Need,
            query::{Fresh, Query},
            resource::ResourceCache,
        },
    },
    merge::ReadGeneration,
    object::Rv,
    wire::{ContinueToken, Format, ListMeta, ListOptions, Status, Version},
};

pub struct ListReply {
    pub body: ListBody,
    pub warnings: Vec<String>,
}

pub async fn list(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    options: &ListOptions,
) -> Result<ListReply, Failure> {
    let token = options.continue_token.as_ref();
    let need = Need::of(options);
    let wants_feed = wants_feed(cache, query, options);
    if wants_feed {
        sharing::share(cache, query, Rv::MAX).await;
    }
    let (listed, generation) = match decide(cache, query, need).await? {
        Step::Memory(mut place) => match hand_out(cache, &mut place) {
            Ok(Some(listed)) => {
                return Ok(unpaged(cache, listed, cache.warnings(Some(place.feed.id))));
            }
            // There is no room for the list's index, or for the metadata that is cut from its objects.
            _ => {
                list_fresh(
                    cache,
                    query,
                    options,
                    options.resource_version.or_zero(),
                    false,
                )
                .await?
            }
        },
        Step::Expired(_) => {
            return Err(Status::expired("too old resource version: no watch can follow a list at it; list again without one").into());
        }
        Step::Fresh(oldest) => list_fresh(cache, query, options, oldest, wants_feed).await?,
        Step::Exact(rv) => list_at(cache, query, rv, options).await?,
    };
    let members = cache.fingerprint(&generation);
    if token.is_some_and(|token| token.members != members) {
        return Err(set_changed());
    }
    if options.limit.is_none() && listed.next_page(members).is_some() {
        return streamed(cache, query, &generation, listed, token).await;
    }
    Ok(page(cache, listed, members, token))
}

async fn list_fresh(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    options: &ListOptions,
    oldest: Rv,
    wants_feed: bool,
) -> Result<(Arc<Listed>, ReadGeneration), Failure> {
    let token = options.continue_token.as_ref();
    let is_paged = token.is_none() && !wants_feed && options.resource_version != Version::Any;
    let page = page_size(cache, options).filter(|_| is_paged);
    let (fresh, watchable) = fresh::list(cache, query, oldest, page).await?;
    match (&fresh.listed.extent, token) {
        (Extent::Whole, _) if watchable && wants_feed => start_caching(cache, query, &fresh).await,
        // That was the list's first portion, and the client is further on.
        (Extent::Page(_), Some(_)) => {
            let rv = fresh.listed.snapshot.rv;
            drop(fresh);
            return list_at(cache, query, rv, options).await;
        }
        _ => {}
    }
    Ok((fresh.listed, fresh.generation))
}

/// Sends `first`, which follows `token`, and reads the rest of the list while the client takes it.
async fn streamed(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    generation: &ReadGeneration,
    mut first: Arc<Listed>,
    token: Option<&ContinueToken>,
) -> Result<ListReply, Failure> {
    let (rv, mut items_len) = (first.snapshot.rv, None);
    // Protobuf tells a list's length first, and only reading it through can tell that.
    if first.codec.encoding().format == Format::Protobuf {
        items_len =
            Some(list_body::items_len(oversized::portions(cache, query, generation, first)).await?);
        first = Arc::new(oversized::portion(query, generation, (rv, token), usize::MAX).await?);
    }
    let portions = oversized::portions(cache, query, generation, first);
    Ok(ListReply {
        body: ListBody::streamed(cache.context.evictor.clone(), portions, items_len),
        warnings: cache.warnings(None),
    })
}

/// Plans until there is no more to wait for.
pub async fn decide(cache: &ResourceCache, query: &Query, need: Need) -> Result<Step, Failure> {
    let arrived = now();
    revision::when_ready(cache, || cache.admit(query, need, arrived)).await
}

/// Readies the objects that were taken from a store for a client, if any were.
pub fn hand_out(cache: &ResourceCache, place: &mut Place) -> Result<Option<Arc<Listed>>, Failure> {
    let Some(stored) = place.stored.take() else {
        return Ok(None);
    };
    cache.note_served(false);
    place
        .narrowing
        .cut_list(stored, Some(&cache.context.evictor))
        .map(Some)
}

/// Whether a feed would let the next list like this one come from memory.
fn wants_feed(cache: &ResourceCache, query: &Query, options: &ListOptions) -> bool {
    let may_be_cached = match options.resource_version {
        Version::Any => true,
        Version::Unset => cache.context.rules.cached_reads && !cache.backing.is_stand_in,
        Version::At(_) => false,
    };
    may_be_cached
        && options.continue_token.is_none()
        && !query.is_table()
        && query.reader.spec.resource.supports("watch")
}

/// `None` if the list is to be read whole. A stand-in cannot go back to an earlier revision.
fn page_size(cache: &ResourceCache, options: &ListOptions) -> Option<PageSize> {
    let is_paged = options.limit.is_some() || options.continue_token.is_some();
    (is_paged && !cache.backing.is_stand_in).then(|| PageSize {
        limit: options.limit.map_or(usize::MAX, NonZeroUsize::get),
        counts: !selects(options),
    })
}

/// The API server tells how many objects remain only if there is no selector.
fn selects(options: &ListOptions) -> bool {
    !options.label_selector.is_empty() || !options.field_selector.is_empty()
}

async fn start_caching(cache: &Arc<ResourceCache>, query: &Arc<Query>, fresh: &Fresh) {
    // Only a watch makes other feeds go: a list may well be the only one of its kind.
    let (context, sources) = (&cache.context, fresh.generation.members.len());
    let has_room = context.feeds.has_room_for(1) && context.upstream_watches.has_room_for(sources);
    if !has_room && cache.feed_of(query).is_none() {
        return;
    }
    match sharing::find_or_start_feed(cache, query, fresh.listed.snapshot.rv).await {
        Ok(()) => cache.compare_with_feed(query, fresh),
        // An account that may only list still gets its list.
        Err(failure) => tracing::debug!(
            "serving a list without caching it: {}",
            failure.status.message
        ),
    }
}

async fn list_at(
    cache: &Arc<ResourceCache>,
    query: &Arc<Query>,
    rv: Rv,
    options: &ListOptions,
) -> Result<(Arc<Listed>, ReadGeneration), Failure> {
    const TRIES: usize = 5;
    let (token, size) = (options.continue_token.as_ref(), page_size(cache, options));
    for _ in 0..TRIES {
        let generation = revision::generation(cache, query).await?;
        // The oldest resumable resourceVersion must not be taken from a revision later than this list.
        if cache.needs_revision(rv) {
            revision::read_revision(cache, query, &generation).await?;
        }
        if token.is_some_and(|token| token.members != cache.fingerprint(&generation)) {
            return Err(set_changed());
        }
        let read = upstream_list::exact_page(cache, query, &generation, (rv, token), size).await;
        let listed = match (read, token) {
            (Ok(listed), Some(token)) if listed.versioning != Versioning::Exact => {
                return Err(too_old(token));
            }
            (Err(failure), Some(token)) if failure.is_expired() => return Err(too_old(token)),
            (read, _) => read?,
        };
        if listed.rv().is_none()
            || cache
                .record_list(query, &generation, &listed.snapshot, false)
                .is_some()
        {
            return Ok((listed, generation));
        }
    }
    Err(fresh::unsteady())
}

pub fn unpaged(cache: &ResourceCache, listed: Arc<Listed>, warnings: Vec<String>) -> ListReply {
    reply(cache, listed, 0, None, warnings)
}

/// A list that could not be read a page at a time comes whole, as the API allows.
fn page(
    cache: &ResourceCache,
    listed: Arc<Listed>,
    members: u64,
    token: Option<&ContinueToken>,
) -> ListReply {
    let (objects, next) = (&listed.snapshot.objects, listed.next_page(members));
    let start = match (&listed.extent, token) {
        (Extent::Whole, Some(token)) => objects.partition_point(|it| it.key <= token.after),
        _ => 0,
    };
    reply(cache, listed, start, next, cache.warnings(None))
}

fn reply(
    cache: &ResourceCache,
    listed: Arc<Listed>,
    start: usize,
    next: Option<ContinueToken>,
    mut warnings: Vec<String>,
) -> ListReply {
    let meta = ListMeta {
        rv: listed.rv(),
        remaining: next.as_ref().and_then(|it| it.resume.as_ref()?.remaining),
        continue_token: next,
    };
    if listed.was_behind && listed.versioning != Versioning::Exact {
        warnings.push("the API server's watch cache lags, so this list may show changes above its resourceVersion".into());
    }
    ListReply {
        body: ListBody::whole(&cache.context.evictor, listed, start, meta),
        warnings,
    }
}

fn set_changed() -> Failure {
    Status::expired("the set of namespaces changed since the first page; start the list again")
        .into()
}

fn too_old(token: &ContinueToken) -> Failure {
    let mut status = Status::expired(
        "the list that this continue token belongs to can no longer be read; start it again, or use \
         the token in this reply to get the rest as it is now, which may not match the earlier pages",
    );
    status.continue_token = Some(
        ContinueToken {
            rv: None,
            resume: None,
            ..token.clone()
        }
        .encode(),
    );
    status.into()
}

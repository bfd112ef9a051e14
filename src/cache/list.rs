//! Answers a list, whole or a page at a time.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use super::{
    failure::Failure,
    pages::PageKey,
    plan::Need,
    query::{Fresh, Query},
    reads::{self, Step},
    resource::ResourceCache,
    revision, sharing,
    snapshot::{Listed, Versioning, WhenBehind},
    state::State,
};
use crate::{
    merge::ReadGeneration,
    object::{Object, Rv},
    wire::{ContinueToken, ListChunks, ListMeta, ListOptions, Status, Version},
};

pub struct ListReply {
    pub chunks: ListChunks<Page>,
    pub warnings: Vec<String>,
}

/// Part of a snapshot.
pub struct Page {
    listed: Arc<Listed>,
    range: Range<usize>,
}

impl AsRef<[Object]> for Page {
    fn as_ref(&self) -> &[Object] {
        self.listed
            .snapshot
            .objects
            .get(self.range.clone())
            .unwrap_or_default()
    }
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
    let take = |state: &mut State, _, _: &_| reads::take_store(state, query, false);
    let (listed, generation) = match reads::decide(cache, query, need, take).await? {
        Step::Memory(stored) => {
            let listed = reads::hand_out(cache, stored.listed, &stored.narrowing)?;
            return Ok(unpaged(
                listed,
                reads::warnings(cache, Some(stored.feed.id)),
            ));
        }
        Step::Expired(_) => {
            return Err(Status::expired("too old resource version: no watch can follow a list at it; list again without one").into());
        }
        Step::Fresh(oldest) => {
            let (fresh, watchable) = reads::fresh(cache, query, oldest).await?;
            if watchable && wants_feed {
                start_caching(cache, query, &fresh).await;
            }
            if options.resource_version == Version::Any && token.is_none() {
                return Ok(unpaged(fresh.listed, reads::warnings(cache, None)));
            }
            (fresh.listed, fresh.generation)
        }
        Step::Exact(rv) => match (list_at(cache, query, rv, token).await, token) {
            (Ok((listed, _)), Some(token)) if listed.versioning != Versioning::Exact => {
                return Err(too_old(token));
            }
            (Err(failure), Some(token)) if failure.is_expired() => return Err(too_old(token)),
            (read, _) => read?,
        },
    };
    let key = page_key(cache, query, &generation, listed.snapshot.rv);
    if token.is_some_and(|token| token.members != key.members) {
        return Err(Status::expired(
            "the set of namespaces changed since the first page; start the list again",
        )
        .into());
    }
    Ok(page(cache, listed, key, options))
}

/// Whether a feed would let the next list like this one come from memory.
fn wants_feed(cache: &ResourceCache, query: &Query, options: &ListOptions) -> bool {
    let may_be_cached = match options.resource_version {
        Version::Any => true,
        Version::Unset => cache.with(|state| state.index.rules().cached_reads),
        Version::At(_) => false,
    };
    may_be_cached
        && options.continue_token.is_none()
        && !reads::is_table(query)
        && query.reader.spec.resource.supports("watch")
}

async fn start_caching(cache: &Arc<ResourceCache>, query: &Arc<Query>, fresh: &Fresh) {
    match sharing::find_or_start_feed(cache, query, fresh.listed.snapshot.rv).await {
        Ok(()) => reads::compare_with_feed(cache, query, fresh),
        // An account that may only list still gets its list.
        Err(failure) => tracing::debug!(
            "serving a list without caching it: {}",
            failure.status.message
        ),
    }
}

async fn list_at(
    cache: &ResourceCache,
    query: &Query,
    rv: Rv,
    token: Option<&ContinueToken>,
) -> Result<(Arc<Listed>, ReadGeneration), Failure> {
    const TRIES: usize = 5;
    for _ in 0..TRIES {
        let generation = revision::generation(cache, query).await?;
        // The oldest resumable resourceVersion must not be taken from a revision later than this list.
        if cache.with(|state| state.index.needs_revision(rv)) {
            revision::read_revision(cache, query, &generation).await?;
        }
        let key = page_key(cache, query, &generation, rv);
        let continued = token.filter(|token| token.members == key.members);
        let (listed, is_recorded) = match continued.and_then(|_| cache.context.pages.get(key)) {
            Some(held) => (
                held,
                cache.with(|state| state.index.is_current(&generation)),
            ),
            None => {
                let listed = reads::exact(query, &generation, rv, WhenBehind::Fail).await?;
                let record =
                    |state: &mut State| state.record_list(query.id, &generation, &listed.snapshot);
                let is_recorded = listed.rv().is_none() || cache.with(record);
                (listed, is_recorded)
            }
        };
        if is_recorded {
            return Ok((listed, generation));
        }
    }
    Err(reads::unsteady())
}

pub fn unpaged(listed: Arc<Listed>, warnings: Vec<String>) -> ListReply {
    let range = 0..listed.snapshot.objects.len();
    reply(Page { listed, range }, ListMeta::default(), warnings)
}

fn page(
    cache: &ResourceCache,
    listed: Arc<Listed>,
    key: PageKey,
    options: &ListOptions,
) -> ListReply {
    let (objects, token) = (&listed.snapshot.objects, options.continue_token.as_ref());
    let start = token.map_or(0, |token| {
        objects.partition_point(|object| object.key <= token.after)
    });
    // A server may ignore the limit. Without an exact revision there is no going back to a page.
    let limit = options
        .limit
        .filter(|_| listed.versioning == Versioning::Exact);
    let end = objects
        .len()
        .min(limit.map_or(usize::MAX, |limit| start.saturating_add(limit.get())));

    let mut meta = ListMeta::default();
    let last = objects.get(start..end).and_then(<[Object]>::last);
    if let Some(last) = last.filter(|_| end < objects.len()) {
        meta.continue_token = Some(ContinueToken {
            rv: Some(key.rv),
            after: last.key.clone(),
            members: key.members,
        });
        let selects = !options.label_selector.is_empty()
            || !options.field_selector.is_empty()
            || listed.codec.is_sharded();
        meta.remaining = (!selects).then_some(objects.len() - end);
        cache.context.pages.hold(key, listed.clone());
    } else if token.is_some() {
        cache.context.pages.release(key);
    }
    reply(
        Page {
            listed,
            range: start..end,
        },
        meta,
        reads::warnings(cache, None),
    )
}

fn reply(page: Page, meta: ListMeta, mut warnings: Vec<String>) -> ListReply {
    let meta = ListMeta {
        rv: page.listed.rv(),
        ..meta
    };
    if page.listed.was_behind && page.listed.versioning != Versioning::Exact {
        warnings.push("the API server's watch cache lags, so this list may show changes above its resourceVersion".into());
    }
    ListReply {
        chunks: page.listed.codec.clone().list(meta, page),
        warnings,
    }
}

/// Its `members` tells whether two pages cover the same part of the cluster, also across a restart.
fn page_key(cache: &ResourceCache, query: &Query, generation: &ReadGeneration, rv: Rv) -> PageKey {
    let mut hasher = DefaultHasher::new();
    generation.members.hash(&mut hasher);
    cache.with(|state| {
        let selectors = state
            .scope
            .as_ref()
            .map(|scope| (&scope.label_selector, &scope.field_selector));
        selectors.hash(&mut hasher);
    });
    PageKey {
        query: query.serial,
        members: hasher.finish(),
        rv,
    }
}

fn too_old(token: &ContinueToken) -> Failure {
    let mut status = Status::expired(
        "the list that this continue token belongs to can no longer be read; start it again, or use \
         the token in this reply to get the rest as it is now, which may not match the earlier pages",
    );
    status.continue_token = Some(
        ContinueToken {
            rv: None,
            ..token.clone()
        }
        .encode(),
    );
    status.into()
}

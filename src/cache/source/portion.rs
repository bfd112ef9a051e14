//! Reads a list that does not fit into the cache, in pages that are bounded by their bytes.
//!
//! The sources are read one after the other, so nothing is read ahead and then dropped.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::time::sleep;

use super::{
    failure::Failure,
    lister_watcher::At,
    paging::PageError,
    reader::{Allowance, LONGEST_PAGE, Reader},
    snapshot::{Extent, Listed},
};
use crate::{
    backoff::Backoff,
    cache::memory::eviction::Claim,
    object::{Members, Object, Rv, Source},
    wire::{ContinueToken, List, Resume},
};

const LARGEST_PORTION: usize = 4 << 20;
/// A portion aims at one part in so many of the cache, so that several clients can read at once.
const CACHE_SHARE: usize = 32;
/// How often a single object is tried again, while other readers may be about to leave room.
const RETRIES: usize = 5;

/// How many objects to ask for at a time. Their size shows only once they have come.
pub struct Stride(AtomicUsize);

impl Default for Stride {
    fn default() -> Self {
        Self(AtomicUsize::new(1))
    }
}

/// At most `limit` objects at `rv`: the first, or those that follow `token`.
pub async fn read(
    reader: &Reader,
    members: &Members,
    rv: Rv,
    token: Option<&ContinueToken>,
    limit: usize,
    stride: &Stride,
) -> Result<Listed, PageError> {
    let mut sources = Vec::from_iter(members.iter());
    sources.sort_by_cached_key(|source| source.first_key());
    let (mut next, mut upstream) = (0, None);
    if let Some(token) = token {
        let last = sources.iter().position(|source| source.holds(&token.after));
        next = last.ok_or(PageError::Unpageable)?;
        if let Some(resume) = &token.resume {
            upstream = resume.upstream.clone();
            next += usize::from(upstream.is_none());
        }
    }
    let aim = LARGEST_PORTION
        .min(reader.evictor.bytes.most() / CACHE_SHARE)
        .max(1);
    let mut listed = Listed::empty(reader, reader.spec.codec.clone(), Some(rv));
    let (mut objects, mut bytes, mut is_taught) = (Vec::new(), 0, false);
    while bytes < aim
        && objects.len() < limit
        && let Some(source) = sources.get(next)
    {
        let at = upstream.as_deref().map_or(At::Exactly(rv), At::Continue);
        let mut page = read_page(reader, source, at, limit - objects.len(), aim, stride).await?;
        if page.rv != Some(rv) || page.objects.len() > limit - objects.len() {
            return Err(PageError::Unpageable);
        }
        // A Table's columns can depend on its having rows.
        if objects.is_empty() {
            (listed.codec, is_taught) = (page.codec, true);
        }
        page.objects
            .retain(|object| token.is_none_or(|it| it.resume.is_some() || object.key > it.after));
        bytes += page.objects.iter().map(Object::weight).sum::<usize>();
        objects.append(&mut page.objects);
        upstream = page.continue_token;
        next += usize::from(upstream.is_none());
    }
    if !is_taught && let Some(source) = sources.last() {
        listed.codec = reader
            .first_page(source, At::Exactly(rv), Some(1))
            .await?
            .codec;
    }
    listed.snapshot.objects = objects;
    let resume = (next < sources.len()).then_some(Resume {
        upstream,
        remaining: None,
    });
    if token.is_some() || resume.is_some() {
        listed.extent = Extent::Page(resume);
    }
    Ok(listed)
}

/// One upstream page of about `aim` bytes. One that turns out much larger is given up for a shorter.
async fn read_page(
    reader: &Reader,
    source: &Source,
    at: At<'_>,
    most: usize,
    aim: usize,
    Stride(stride): &Stride,
) -> Result<List, Failure> {
    let (mut backoff, mut retries) = (Backoff::default(), 0..RETRIES);
    loop {
        let limit = stride.load(Ordering::Relaxed).min(most);
        let bounded = Reader {
            allowance: (limit > 1).then(|| Allowance::new(4 * aim)),
            claim: Claim::Content,
            ..reader.clone()
        };
        match bounded.page(source, at, Some(limit)).await {
            Err(failure) if failure.is_out_of_room() && limit > 1 => {
                stride.store(limit.div_ceil(8), Ordering::Relaxed)
            }
            Err(failure) if failure.is_out_of_room() && retries.next().is_some() => {
                sleep(backoff.next(None)).await
            }
            Err(failure) => return Err(failure),
            Ok(page) => {
                let bytes: usize = page.objects.iter().map(Object::weight).sum();
                if let Some(fitting) = aim.saturating_mul(page.objects.len()).checked_div(bytes) {
                    let highest = LONGEST_PAGE.min(8 * stride.load(Ordering::Relaxed));
                    stride.store(fitting.clamp(1, highest), Ordering::Relaxed);
                }
                return Ok(page);
            }
        }
    }
}

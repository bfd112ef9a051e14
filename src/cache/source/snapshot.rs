//! Joins the lists of several sources into one at a single revision.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::{StreamExt, TryStreamExt, stream};

use super::{failure::Failure, lister_watcher::At, reader::Reader};
use crate::{
    cache::memory::budget::Charge,
    object::{Object, Rv, Snapshot, Source},
    wire::{Codec, ContinueToken, List, Resume},
};

/// What to do if the API server's watch cache has not reached the revision of an exact list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenBehind {
    Fail,
    /// Only a list without a resourceVersion falls back to etcd.
    ReadLatest,
}

/// What a snapshot's resourceVersion is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Versioning {
    /// The kind has none.
    None,
    /// A source could not be listed at an exact revision. This is the oldest of the parts', so a watch
    /// from it may repeat changes but misses none.
    Oldest,
    Exact,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// One page, and how to go on unless it is the last.
    Page(Option<Resume>),
}

pub struct Listed {
    pub snapshot: Snapshot,
    pub versioning: Versioning,
    pub codec: Codec,
    pub extent: Extent,
    /// For the index, and for objects that were made for this list. Any other carries its own.
    pub charge: Charge,
    /// Sources were read at their latest revision, because the watch cache lagged.
    pub was_behind: bool,
}

impl Listed {
    pub fn empty(reader: &Reader, codec: Codec, rv: Option<Rv>) -> Self {
        Self {
            snapshot: Snapshot::exact(rv.unwrap_or_default(), Vec::new()),
            versioning: rv.map_or(Versioning::None, |_| Versioning::Exact),
            codec,
            extent: Extent::Whole,
            charge: reader.evictor.bytes.no_charge(),
            was_behind: false,
        }
    }

    /// Begins with one source's list, whose revision the others are to follow.
    pub fn from_first(reader: &Reader, list: List) -> Self {
        let mut listed = Self::empty(reader, list.codec.clone(), list.rv);
        listed.add(list);
        listed
    }

    /// Some of its objects, as a list of the reader's query. It is not charged yet.
    pub fn part(&self, reader: &Reader, selects: impl Fn(&Object) -> bool) -> Self {
        let objects = self.snapshot.objects.iter().filter(|it| selects(it));
        Self {
            snapshot: Snapshot {
                objects: objects.cloned().collect(),
                ..self.snapshot
            },
            versioning: self.versioning,
            was_behind: self.was_behind,
            ..Self::empty(reader, self.codec.clone(), None)
        }
    }

    /// For the page after this one, if it has one. `members` is the set's fingerprint.
    pub fn next_page(&self, members: u64) -> Option<ContinueToken> {
        let Extent::Page(Some(resume)) = &self.extent else {
            return None;
        };
        Some(ContinueToken {
            rv: self.rv(),
            after: self.snapshot.objects.last()?.key.clone(),
            members,
            resume: Some(resume.clone()),
        })
    }

    pub fn bytes(&self) -> usize {
        self.snapshot.objects.iter().map(Object::weight).sum()
    }

    pub fn rv(&self) -> Option<Rv> {
        (self.versioning != Versioning::None).then_some(self.snapshot.rv)
    }

    /// Adds the lists of `sources` at this snapshot's revision. One failure fails the whole.
    pub async fn join(
        mut self,
        reader: &Reader,
        sources: Vec<Source>,
        when_behind: WhenBehind,
    ) -> Result<Self, Failure> {
        let rv = self.rv();
        // Each exact list would wait for three seconds to find that out again.
        let is_behind = &AtomicBool::new(false);
        let read = |source| async move {
            let Some(exact) = rv.filter(|_| !is_behind.load(Ordering::Relaxed)) else {
                return reader.list(&source, At::Latest).await;
            };
            let failure = match reader.list(&source, At::Exactly(exact)).await {
                Err(failure) => failure,
                list => return list,
            };
            match failure.status.code {
                // Some aggregated servers refuse resourceVersionMatch.
                400 | 422 => reader.list(&source, At::Latest).await,
                504 if when_behind == WhenBehind::ReadLatest => {
                    let latest = reader.list(&source, At::Latest).await?;
                    // Then it is not the cache that is behind, but a restored etcd.
                    if latest.rv < rv {
                        return Err(failure);
                    }
                    is_behind.store(true, Ordering::Relaxed);
                    Ok(latest)
                }
                _ => Err(failure),
            }
        };
        let mut parts = stream::iter(sources)
            .map(read)
            .buffer_unordered(reader.upstream.fan_out());
        while let Some(list) = parts.try_next().await? {
            self.add(list);
        }
        self.was_behind |= is_behind.load(Ordering::Relaxed);
        // Each part is a sorted run, which this sort only has to merge.
        self.snapshot.objects.sort_by(|a, b| a.key.cmp(&b.key));
        self.snapshot.objects.shrink_to_fit();
        let index = size_of_val(self.snapshot.objects.as_slice());
        reader
            .evictor
            .resize(&mut self.charge, index, reader.claim)?;
        Ok(self)
    }

    fn add(&mut self, mut list: List) {
        let versioning = match list.rv {
            None => Versioning::None,
            Some(rv) if rv == self.snapshot.rv => Versioning::Exact,
            Some(_) => Versioning::Oldest,
        };
        self.versioning = self.versioning.min(versioning);
        self.snapshot.rv = self.snapshot.rv.min(list.rv.unwrap_or_default());
        self.snapshot.newest = self.snapshot.newest.max(list.rv.unwrap_or_default());
        // A Table's columns can depend on its having rows.
        if self.snapshot.objects.is_empty() {
            self.codec = list.codec;
        }
        self.snapshot.objects.append(&mut list.objects);
    }
}

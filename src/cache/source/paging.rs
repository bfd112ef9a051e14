//! Reads one page of a merged list, and little more than that.
//!
//! A page ends only where an upstream page ends. So upstream's own continue token says where the
//! next one begins, and nothing has to be kept between the two.

use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream};

use super::{
    failure::Failure,
    lister_watcher::{At, FAN_OUT},
    reader::{FIRST_PAGE, LONGEST_PAGE, Reader},
    snapshot::{Extent, Listed},
};
use crate::{
    object::{Members, Object, Rv, Source},
    wire::{Codec, ContinueToken, List, Resume},
};

/// How many sources of unknown size are tried at first. From then on it is the full fan-out.
const FIRST_GUESS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageSize {
    pub limit: usize,
    /// Whether the reply tells how many objects follow it.
    pub counts: bool,
}

pub enum PageError {
    Failed(Failure),
    /// A source ignores limits or has no exact lists, so the list has to be read whole.
    Unpageable,
}

impl From<Failure> for PageError {
    fn from(failure: Failure) -> Self {
        match failure.status.code {
            400 | 422 => Self::Unpageable,
            _ => Self::Failed(failure),
        }
    }
}

pub struct PageRead<'a> {
    reader: &'a Reader,
    rv: Rv,
    size: PageSize,
    /// In the order of their keys, from where the page begins.
    parts: Vec<Part>,
    /// How the page before it ended, if there was one.
    resumed: Option<&'a Resume>,
}

/// What has been read of one source.
struct Part {
    source: Source,
    objects: Vec<Object>,
    codec: Option<Codec>,
    next: Next,
    /// How many objects follow `next`, if upstream has told. Only `next` decides where a list ends.
    remaining: Option<usize>,
}

#[derive(Clone, PartialEq, Eq)]
enum Next {
    Start,
    Continue(String),
    End,
}

impl<'a> PageRead<'a> {
    pub fn first(reader: &'a Reader, members: &Members, rv: Rv, size: PageSize) -> Self {
        let mut parts: Vec<_> = members.iter().cloned().map(Part::unread).collect();
        parts.sort_by_cached_key(|part| part.source.first_key());
        Self {
            reader,
            rv,
            size,
            parts,
            resumed: None,
        }
    }

    /// Makes it the page that follows `token`.
    pub fn after(mut self, token: &'a ContinueToken) -> Result<Self, PageError> {
        let resume = token.resume.as_ref().ok_or(PageError::Unpageable)?;
        let last = (self.parts.iter()).position(|part| part.source.holds(&token.after));
        self.parts.drain(..last.ok_or(PageError::Unpageable)?);
        if let Some(part) = self.parts.first_mut() {
            part.next = resume.upstream.clone().map_or(Next::End, Next::Continue);
        }
        self.resumed = Some(resume);
        Ok(self)
    }

    /// Takes in a source's first page, which was read with `limit` to learn the revision.
    pub fn with(mut self, source: &Source, list: List, limit: usize) -> Result<Self, PageError> {
        if let Some(part) = self.parts.iter_mut().find(|part| part.source == *source) {
            part.add(list, self.rv, limit)?;
        }
        Ok(self)
    }

    pub async fn read(mut self) -> Result<Listed, PageError> {
        self.fill().await?;
        let spec = &self.reader.spec;
        // A Table's columns can depend on its having rows.
        let taught = self.parts.iter().filter(|part| part.codec.is_some());
        let taught = taught.min_by_key(|part| part.objects.is_empty());
        let codec = taught.and_then(|part| part.codec.clone());
        let codec = codec.unwrap_or_else(|| spec.codec.clone());
        self.size.counts &= !codec.is_sharded();

        let mut listed = Listed::empty(self.reader, codec, Some(self.rv));
        let objects = &mut listed.snapshot.objects;
        let mut upstream = None;
        for part in self.parts.iter_mut().filter(|it| !it.objects.is_empty()) {
            if objects.len() >= self.size.limit {
                part.rewind();
                continue;
            }
            objects.append(&mut part.objects);
            upstream = match &part.next {
                Next::Continue(token) => Some(token.clone()),
                Next::Start | Next::End => None,
            };
        }
        let rest = self.rest(objects.len()).await?;
        listed.extent = match (rest, self.resumed) {
            (None, None) => {
                listed.snapshot.objects.sort_by(|a, b| a.key.cmp(&b.key));
                Extent::Whole
            }
            _ => Extent::Page(rest.map(|remaining| Resume {
                upstream,
                remaining,
            })),
        };
        Ok(listed)
    }

    /// Reads until the parts begin with exactly one page, or there is no more.
    async fn fill(&mut self) -> Result<(), PageError> {
        let (reader, rv, fan_out) = (self.reader, self.rv, self.reader.upstream.fan_out());
        // The first page asks every source anyway. Far from the server, one round trip is worth more
        // than the objects that this reads in vain.
        let is_far = fan_out > FAN_OUT && self.resumed.is_none();
        let mut guesses = if is_far { fan_out } else { FIRST_GUESS };
        loop {
            let limits = self.next_limits(guesses);
            if limits.iter().all(|limit| *limit == 0) {
                return Ok(());
            }
            let reads: Vec<BoxFuture<_>> = (self.parts.iter_mut().zip(limits))
                .filter(|(_, limit)| *limit > 0)
                .map(|(part, limit)| Box::pin(part.read(reader, rv, limit)) as _)
                .collect();
            if reads.len() >= guesses {
                guesses = fan_out;
            }
            let reads = stream::iter(reads).buffer_unordered(fan_out);
            reads.try_collect::<()>().await?;
        }
    }

    /// How many objects to ask of each part now. Zero is none.
    fn next_limits(&mut self, guesses: usize) -> Vec<usize> {
        let (mut room, mut limits) = (self.size.limit, Vec::new());
        let mut parts = self.parts.iter_mut();
        while room > 0
            && let Some(part) = parts.next()
        {
            if part.objects.len() > room {
                part.rewind();
            }
            room -= part.objects.len();
            let limit = match (&part.next, part.remaining) {
                (Next::End, _) => 0,
                (_, Some(remaining)) => remaining.max(1).min(room),
                (Next::Continue(_), None) => room,
                (Next::Start, None) => {
                    let unread = parts.take(guesses - 1).take_while(|it| it.is_unread());
                    let count = 1 + unread.count();
                    limits.extend(vec![room.div_ceil(count).min(LONGEST_PAGE); count]);
                    break;
                }
            };
            limits.push(limit.min(LONGEST_PAGE));
            room -= limit;
        }
        limits
    }

    /// `None` if no object follows the page. Otherwise how many do, if that is to be told.
    async fn rest(&mut self, sent: usize) -> Result<Option<Option<usize>>, PageError> {
        let counts = self.size.counts;
        let known = self.resumed.and_then(|resume| resume.remaining);
        let left = known.filter(|_| counts).map(|all| all.saturating_sub(sent));
        if left > Some(0) && sent == self.size.limit {
            return Ok(Some(left));
        }
        let (reader, rv) = (self.reader, self.rv);
        // The first page asks every source, so that one which fails does so at once.
        let asks_all = counts || self.resumed.is_none();
        self.parts.retain(|part| part.next != Next::End);
        let (mut parts, mut at_once, mut total) = (self.parts.iter_mut(), 1, 0_usize);
        while parts.len() > 0 && (asks_all || total == 0) {
            let asked = parts
                .by_ref()
                .take(if asks_all { usize::MAX } else { at_once });
            let reads: Vec<BoxFuture<_>> = asked
                .map(|part| Box::pin(part.count(reader, rv, counts)) as _)
                .collect();
            let mut reads = stream::iter(reads).buffer_unordered(reader.upstream.fan_out());
            while let Some(count) = reads.try_next().await? {
                total = total.saturating_add(count);
            }
            at_once = FAN_OUT.min(at_once * FIRST_GUESS);
        }
        Ok((total > 0).then_some(counts.then_some(total)))
    }
}

impl Part {
    fn unread(source: Source) -> Self {
        Self {
            source,
            objects: Vec::new(),
            codec: None,
            next: Next::Start,
            remaining: None,
        }
    }

    fn is_unread(&self) -> bool {
        self.next == Next::Start && self.remaining.is_none()
    }

    fn at(&self, rv: Rv) -> At<'_> {
        match &self.next {
            Next::Continue(token) => At::Continue(token),
            Next::Start | Next::End => At::Exactly(rv),
        }
    }

    async fn read(&mut self, reader: &Reader, rv: Rv, limit: usize) -> Result<(), PageError> {
        let list = reader.page(&self.source, self.at(rv), Some(limit)).await?;
        self.add(list, rv, limit)
    }

    fn add(&mut self, mut list: List, rv: Rv, limit: usize) -> Result<(), PageError> {
        if list.rv != Some(rv) || list.objects.len() > limit {
            return Err(PageError::Unpageable);
        }
        if self.objects.is_empty() {
            self.codec = Some(list.codec);
        }
        self.objects.append(&mut list.objects);
        (self.next, self.remaining) = match list.continue_token {
            Some(token) => (Next::Continue(token), list.remaining),
            None => (Next::End, Some(0)),
        };
        Ok(())
    }

    /// Forgets the objects, but not how many there are.
    fn rewind(&mut self) {
        let read = std::mem::take(&mut self.objects).len();
        self.remaining = self.remaining.map(|rest| rest.saturating_add(read));
        self.next = Next::Start;
    }

    /// How many objects follow `next`. Unless `exactly`, only whether that is zero is right.
    async fn count(&mut self, reader: &Reader, rv: Rv, exactly: bool) -> Result<usize, PageError> {
        let (mut limit, mut count) = (1, 0_usize);
        while self.next != Next::End && (exactly || count == 0) {
            if let Some(remaining @ 1..) = self.remaining {
                return Ok(count.saturating_add(remaining));
            }
            let list = reader
                .metadata_page(&self.source, self.at(rv), limit)
                .await?;
            self.add(list, rv, limit)?;
            count += std::mem::take(&mut self.objects).len();
            // Upstream does not count under a selector, and the set may have one of its own.
            limit = FIRST_PAGE;
        }
        Ok(count)
    }
}

//! One query's reads of one source at a time.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, TryFutureExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    failure::{Failure, count_error},
    lister_watcher::{At, Events, ListerWatcher, Piece, QuerySpec, ReadError},
};
use crate::{
    backoff::Backoff,
    cache::memory::{
        budget::{Budget, Full},
        eviction::{Claim, Evictor},
    },
    merge::Thinning,
    object::{Event, EventType, Object, Rv, Source},
    telemetry::metrics::Limit,
    wire::{Codec, DecodeError, Decoded, Encoding, FieldSelector, LabelSelector, List, Status},
};

/// Priority and Fairness prices a list by its limit, and most namespaces fit into this.
pub const FIRST_PAGE: usize = 500;
/// Later pages are large: before Kubernetes 1.34 each is read from etcd, which counts all the rest.
const PAGE_BYTES: usize = 8 << 20;
pub const LONGEST_PAGE: usize = 10_000;
/// How many 429s one read sits out, since a client's retry would repeat every other source's too.
const THROTTLED_TRIES: usize = 8;
/// And for how long. The API server asks for up to 32 s.
const THROTTLED_WAIT: Duration = Duration::from_secs(45);

/// How far a proof may pass a small cache's limit.
const LEAST_OVERDRAFT: usize = 1 << 20;

/// What a pause can take beyond its Retry-After.
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// Finds this very object among those that are in memory already.
pub type FindCopy = Arc<dyn Fn(&Object) -> Option<Object> + Send + Sync>;

/// All that it gives is charged to the cache, for as long as anyone keeps it.
#[derive(Clone)]
pub struct Reader {
    pub upstream: Arc<dyn ListerWatcher>,
    pub evictor: Arc<Evictor>,
    pub spec: QuerySpec,
    /// Those of `spec`, unless only upstream can read them.
    pub selectors: Option<Arc<(LabelSelector, FieldSelector)>>,
    pub find_copy: Option<FindCopy>,
    pub allowance: Option<Allowance>,
    pub claim: Claim,
    /// The last 429 that a read is sitting out, and until when.
    pub throttling: Arc<Mutex<Option<(Status, Instant)>>>,
    /// Set if only some objects are kept whole.
    pub thinning: Option<Arc<dyn Thinning>>,
}

/// The most that some reads may take together.
#[derive(Clone)]
pub struct Allowance {
    most: usize,
    spent: Arc<AtomicUsize>,
}

impl Allowance {
    pub fn new(most: usize) -> Self {
        let spent = Arc::default();
        Self { most, spent }
    }

    pub fn spend(&self, bytes: usize) -> Result<(), Full> {
        let most = self.most;
        if self.spent.fetch_add(bytes, Ordering::Relaxed) + bytes > most {
            let message = format!("all objects together take more than {most} bytes");
            return Err(Full {
                limit: Limit::CacheBytes,
                status: Status::too_many_requests(message),
            });
        }
        Ok(())
    }
}

pub struct OpenWatch {
    events: Events,
    /// Taken from `events` before their time.
    held: VecDeque<Result<Decoded, ReadError>>,
    pub from: Rv,
    pub opened: Instant,
    pub timeout: Duration,
    /// The highest resourceVersion that it has brought, or the one that it began from.
    last_rv: Rv,
}

impl OpenWatch {
    pub async fn next(&mut self) -> Option<Result<Decoded, ReadError>> {
        match self.held.pop_front() {
            None => self.events.next().await,
            held => held,
        }
    }

    /// Keeps what comes for later, so that it does not back up in the connection. Returns at its end.
    pub async fn hold(&mut self) {
        while let Some(item) = self.events.next().await {
            if matches!(
                self.held.push_back_mut(item),
                Err(_) | Ok(Decoded::Error(_))
            ) {
                break;
            }
        }
    }

    pub fn note_bookmark(&mut self, rv: Rv) {
        self.last_rv = self.last_rv.max(rv);
    }

    /// Tells whether the event is in order. Only deletions can share a resourceVersion.
    pub fn note_event(&mut self, event: &Event) -> bool {
        let (rv, last_rv) = (event.object.rv, self.last_rv);
        self.last_rv = last_rv.max(rv);
        rv > last_rv || (rv == last_rv && event.kind == EventType::Deleted)
    }
}

impl Reader {
    /// All the pages of a source.
    pub async fn list(&self, source: &Source, at: At<'_>) -> Result<List, Failure> {
        let mut list = self.page(source, at, Some(FIRST_PAGE)).await?;
        let mut limit = next_limit(&list.objects);
        while let Some(token) = list.continue_token.take() {
            let mut page = self.page(source, At::Continue(&token), Some(limit)).await?;
            if page.rv != list.rv {
                // An aggregated server whose pages are no snapshot.
                drop((list, page));
                return self.page(source, at, None).await;
            }
            limit = next_limit(&page.objects);
            list.objects.append(&mut page.objects);
            list.continue_token = page.continue_token;
        }
        Ok(list)
    }

    /// Leaves a sixteenth of the cache, so that no list takes the room that events need.
    pub async fn page(
        &self,
        source: &Source,
        at: At<'_>,
        limit: Option<usize>,
    ) -> Result<List, Failure> {
        let most = self.evictor.bytes.most();
        let reserve = if self.claim < Claim::Content {
            most / 16
        } else {
            0
        };
        self.read(source, at, limit, most - reserve).await
    }

    /// For a revision or a proof, which a feed needs to go on and nobody keeps. It may pass the
    /// limit a little, since the events that fill the cache may be waiting for this very proof.
    pub async fn first_page(
        &self,
        source: &Source,
        at: At<'_>,
        limit: Option<usize>,
    ) -> Result<List, Failure> {
        let urgent = Self {
            claim: Claim::Content,
            ..self.clone()
        };
        let most = self.evictor.bytes.most();
        let ceiling = most.saturating_add((most / 16).max(LEAST_OVERDRAFT));
        urgent.read(source, at, limit, ceiling).await
    }

    /// The same for a caller that needs only names and resourceVersions.
    pub async fn metadata_page(
        &self,
        source: &Source,
        at: At<'_>,
        limit: usize,
    ) -> Result<List, Failure> {
        match self.of_metadata().first_page(source, at, Some(limit)).await {
            // Not every aggregated server can leave the content out.
            Err(failure) if matches!(failure.status.code, 406 | 502) => {
                self.first_page(source, at, Some(limit)).await
            }
            list => list,
        }
    }

    pub fn of_metadata(&self) -> Self {
        let mut metadata = self.clone();
        metadata.spec.codec =
            Codec::new(&self.spec.resource, Encoding::METADATA, false, usize::MAX);
        metadata
    }

    async fn read(
        &self,
        source: &Source,
        at: At<'_>,
        limit: Option<usize>,
        ceiling: usize,
    ) -> Result<List, Failure> {
        let list = self
            .despite_throttling(|| self.collect(source, at, limit, ceiling))
            .await;
        list.and_then(|list| check_token(list, at, limit))
            .map_err(|error| self.failure("list", source, error))
    }

    async fn collect(
        &self,
        source: &Source,
        at: At<'_>,
        limit: Option<usize>,
        ceiling: usize,
    ) -> Result<List, ReadError> {
        let mut pieces = self.upstream.list(&self.spec, source, at, limit);
        let (mut objects, mut buffer) = (Vec::new(), self.evictor.bytes.no_charge());
        while let Some(piece) = pieces.try_next().await? {
            match piece {
                Piece::Objects {
                    objects: new,
                    buffered,
                } => {
                    buffer.set(buffered.min(buffer.amount()));
                    self.keep(new, &mut objects, ceiling).await?;
                    self.admit(buffered - buffer.amount(), ceiling).await?;
                    buffer.set(buffered);
                }
                Piece::Last(list) => {
                    self.keep(list.objects, &mut objects, ceiling).await?;
                    return Ok(List { objects, ..list });
                }
            }
        }
        Err(ReadError::Unreadable(DecodeError::Truncated))
    }

    async fn keep(
        &self,
        new: Vec<Object>,
        kept: &mut Vec<Object>,
        ceiling: usize,
    ) -> Result<(), ReadError> {
        for mut object in new {
            if let Some(thinning) = self.thinning.as_ref().filter(|it| !it.keeps(&object)) {
                let stub = kept.push_mut(thinning.stub(&object));
                self.admit(stub.weight(), ceiling).await?;
                continue;
            }
            let weight = object.weight();
            if let Some(allowance) = &self.allowance {
                allowance.spend(weight).map_err(ReadError::OverBudget)?;
            }
            if let Some(copy) = self.find_copy.as_ref().and_then(|find| find(&object)) {
                kept.push(copy);
                continue;
            }
            self.admit(weight, ceiling).await?;
            object.body = self.evictor.bytes.attach(object.body, weight);
            kept.push(object);
        }
        Ok(())
    }

    async fn admit(&self, amount: usize, ceiling: usize) -> Result<(), ReadError> {
        let admitted = self.evictor.admit(amount, ceiling, self.claim).await;
        admitted.map_err(ReadError::OverBudget)
    }

    pub async fn watch(
        &self,
        source: &Source,
        from: Rv,
        timeout: Duration,
    ) -> Result<OpenWatch, ReadError> {
        let timeout = timeout.min(self.upstream.longest_watch());
        let timeout = Duration::from_secs(timeout.as_secs().max(1));
        let events = self.upstream.watch(&self.spec, source, from, timeout);
        let bytes = self.evictor.bytes.clone();
        let events = events.await?.map_ok(move |decoded| match decoded {
            Decoded::Event(event) => Decoded::Event(charged(event, &bytes)),
            other => other,
        });
        Ok(OpenWatch {
            events: events.boxed(),
            held: VecDeque::new(),
            from,
            opened: Instant::now(),
            timeout,
            last_rv: from,
        })
    }

    /// As [`despite_throttling`], and keeps the reason for the wait.
    pub async fn despite_throttling<T, F: Future<Output = Result<T, ReadError>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Result<T, ReadError> {
        let note = |error: &ReadError| {
            if let ReadError::Rejected(status @ Status { code: 429, .. }) = error {
                let until =
                    Instant::now() + status.retry_after.unwrap_or_default() + LONGEST_BACKOFF;
                *self.throttling.lock() = Some((status.clone(), until));
            }
        };
        despite_throttling(|| read().inspect_err(note)).await
    }

    pub fn last_throttling(&self) -> Option<Failure> {
        let (mut status, _) =
            (self.throttling.lock().clone()).filter(|(_, until)| Instant::now() < *until)?;
        status.message = format!("the API server answers 429: {}", status.message);
        Some(status.into())
    }

    pub fn failure(&self, verb: &str, source: &Source, error: ReadError) -> Failure {
        Failure::of_read(verb, &self.spec.resource, source, error)
    }
}

/// Tries `read` again after each 429, unless the wait would be too long.
pub async fn despite_throttling<T, F: Future<Output = Result<T, ReadError>>>(
    read: impl Fn() -> F,
) -> Result<T, ReadError> {
    let (mut backoff, mut waited) = (Backoff::default(), Duration::ZERO);
    let mut retries = 0..THROTTLED_TRIES;
    loop {
        let pause = match read().await {
            Err(ReadError::Rejected(status)) if status.code == 429 => {
                let pause = backoff.next(status.retry_after);
                waited += pause;
                if waited > THROTTLED_WAIT || retries.next().is_none() {
                    return Err(status.into());
                }
                pause
            }
            other => return other,
        };
        count_error("throttled");
        sleep(pause).await;
    }
}

fn next_limit(page: &[Object]) -> usize {
    let bytes: usize = page.iter().map(Object::weight).sum();
    (PAGE_BYTES.saturating_mul(page.len()).checked_div(bytes))
        .map_or(FIRST_PAGE, |limit| limit.clamp(1, LONGEST_PAGE))
}

/// Refuses a continue token that would leave a list short, or make it endless.
fn check_token(list: List, at: At<'_>, limit: Option<usize>) -> Result<List, ReadError> {
    let fault = match list.continue_token.as_deref() {
        Some(_) if limit.is_none() => "it is paged, though no limit was given",
        Some(token) if at == At::Continue(token) => "its next page is the same one",
        _ => return Ok(list),
    };
    Err(ReadError::Unreadable(DecodeError::Malformed(fault)))
}

/// The frame carries the charge, also for an object that outlives the event as a slice of it.
fn charged(mut event: Event, bytes: &Arc<Budget>) -> Event {
    let Event { frame, object, .. } = &mut event;
    let (outer, inner) = (frame.as_ptr_range(), object.body.as_ptr_range());
    let weight = object.weight() - object.body.len() + frame.len();
    *frame = bytes.attach(std::mem::take(frame), weight);
    object.body = match outer.start <= inner.start && inner.end <= outer.end {
        true => frame.slice_ref(&object.body),
        false => bytes.attach(object.body.clone(), object.body.len()),
    };
    event
}

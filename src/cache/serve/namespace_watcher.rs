//! A watch of one namespace. It reads a feed's journal for as long as it can, and then goes on
//! upstream from where it stands, so that its client never learns of the feed.

use std::{collections::HashSet, future::poll_fn, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{
    initial_events::{BATCH_BYTES, InitialEvents},
    watcher::{expired, next_alarm},
};
use crate::{
    cache::{
        feed::upstream_watch::OVERDUE,
        memory::budget::Charge,
        source::{
            lister_watcher::ReadError,
            reader::{OpenWatch, Reader},
        },
        state::{
            context::now, feed_handle::FeedHandle, narrowing::Narrowing, notifier::Listener,
            resource::ResourceCache,
        },
    },
    merge::{Change, Cursor, Delivery, Feed, Gone, Released, Viewer},
    object::{Key, Members, Object, Rv, Source},
    wire::{Decoded, ListOptions},
};

/// What the API server grants a watch without a timeout, at most.
const LONGEST_UPSTREAM: Duration = Duration::from_secs(3600);
/// An upstream watch that closes sooner than this is not opened again.
const STEADY: Duration = Duration::from_secs(1);

pub struct NamespaceWatcher {
    pub cache: Arc<ResourceCache>,
    pub reader: Reader,
    pub namespace: Source,
    pub feed: Arc<FeedHandle>,
    /// The feed's sources when the watch began, and the one that holds the namespace.
    pub members: Members,
    pub member: Source,
    pub initial: Option<InitialEvents>,
    pub cursor: Cursor,
    pub narrowing: Narrowing,
    pub _slot: Charge,
}

struct Watching {
    watcher: NamespaceWatcher,
    stage: Stage,
    sent: Sent,
    bookmarks: bool,
    /// The time of the next bookmark, or the deadline.
    alarm: Instant,
    deadline: Option<Instant>,
}

enum Stage {
    Journal(Listener),
    Upstream(Option<OpenWatch>),
    Finished,
}

/// What the client has.
struct Sent {
    /// It lacks nothing up to here.
    through: Released,
    last_rv: Rv,
    /// Of the events at `last_rv`, which deletions can share.
    last_keys: HashSet<Key>,
}

impl NamespaceWatcher {
    pub fn stream(self, from: Rv, options: &ListOptions) -> impl Stream<Item = Vec<Bytes>> + use<> {
        let deadline = options.timeout.map(|timeout| Instant::now() + timeout);
        let watching = Watching {
            stage: Stage::Journal(self.feed.namespace_watchers.listen()),
            watcher: self,
            sent: Sent {
                through: Released {
                    received: from,
                    complete: from,
                },
                last_rv: Rv(0),
                last_keys: HashSet::new(),
            },
            bookmarks: options.allow_bookmarks,
            alarm: next_alarm(deadline),
            deadline,
        };
        stream::unfold(Box::new(watching), async |mut watching| {
            Some((watching.next_batch().await?, watching))
        })
    }

    /// Gives the proof that it is held for, if any.
    fn read(
        &mut self,
        feed: &Feed,
        sent: &mut Sent,
        batch: &mut Vec<Bytes>,
    ) -> Result<Option<(Source, Rv)>, Gone> {
        // A set change holds events back, and then makes some up.
        if feed.is_paused() || !Arc::ptr_eq(feed.members(), &self.members) {
            return Err(Gone::SetChanged);
        } else if feed.thinning().is_some() {
            return Err(Gone::CacheFull);
        }
        let mut viewer = InNamespace {
            namespace: &self.namespace,
            narrowing: &self.narrowing,
            sent,
        };
        let mut bytes = 0;
        while bytes < BATCH_BYTES {
            match feed.read(&mut self.cursor, &mut viewer, now())? {
                Some(Delivery::Event { frame, .. }) => bytes += batch.push_mut(frame).len(),
                // They speak of the whole set.
                Some(Delivery::Bookmark(_)) => {}
                Some(Delivery::Held(source, rv)) => return Ok(Some((source, rv))),
                None => {
                    sent.pass(feed.released(&self.member).ok_or(Gone::SetChanged)?);
                    break;
                }
            }
        }
        Ok(None)
    }
}

struct InNamespace<'a> {
    namespace: &'a Source,
    narrowing: &'a Narrowing,
    sent: &'a mut Sent,
}

impl Viewer for InNamespace<'_> {
    fn sees(&self, change: &Change) -> bool {
        self.namespace.holds(&change.event.object.key) && self.narrowing.sees(change)
    }

    fn frame(&mut self, change: &Change) -> Result<Option<Bytes>, Gone> {
        let object = &change.event.object;
        if !self.namespace.holds(&object.key) {
            return Ok(None);
        }
        Ok(self
            .narrowing
            .frame(change)?
            .filter(|_| self.sent.take(object)))
    }
}

impl Watching {
    async fn next_batch(&mut self) -> Option<Vec<Bytes>> {
        if let Some(initial) = &mut self.watcher.initial {
            match initial.next().await {
                Some(Ok(batch)) => return Some(batch),
                Some(Err(cause)) => {
                    (self.watcher.initial, self.stage) = (None, Stage::Finished);
                    return Some(vec![expired(&self.watcher.reader.spec.codec, cause)]);
                }
                None => self.watcher.initial = None,
            }
        }
        let shutdown = self.watcher.cache.context.shutdown.clone();
        let mut batch = Vec::new();
        while batch.is_empty() {
            if matches!(self.stage, Stage::Finished) {
                return None;
            }
            tokio::select! {
                biased;
                () = shutdown.cancelled() => self.finish(&mut batch),
                () = sleep_until(self.alarm) => self.ring(&mut batch),
                () = self.advance(&mut batch) => {}
            }
        }
        Some(batch)
    }

    /// It may be cancelled at any wait, and loses nothing by that.
    async fn advance(&mut self, batch: &mut Vec<Bytes>) {
        if matches!(self.stage, Stage::Journal(_)) {
            self.read_journal(batch).await;
        } else if Box::pin(self.read_upstream(batch)).await.is_none() {
            self.finish(batch);
        }
    }

    async fn read_journal(&mut self, batch: &mut Vec<Bytes>) {
        let Self {
            watcher,
            stage: Stage::Journal(news),
            sent,
            ..
        } = self
        else {
            return;
        };
        // Marked before the read, so that whatever is released after it wakes the watcher.
        news.mark_seen();
        let (cache, feed) = (watcher.cache.clone(), watcher.feed.clone());
        let read = cache.read_journal(&feed, |feed| watcher.read(feed, sent, batch));
        match read.unwrap_or_else(|| Err(feed.cause())) {
            Ok(held) => {
                if let Some((source, rv)) = held {
                    cache.request_proof(&feed, source, rv);
                }
                if batch.is_empty() {
                    poll_fn(|cx| news.poll_notified(cx)).await;
                }
            }
            // Upstream would accept a revision of the lost history and stay silent, and it would
            // send older versions of what the client may hold.
            Err(cause)
                if cause == Gone::Restored || sent.resume_rv() < watcher.cursor.may_hold() =>
            {
                batch.push(expired(&watcher.reader.spec.codec, cause));
                self.stage = Stage::Finished;
            }
            Err(_) => self.stage = Stage::Upstream(None),
        }
    }

    /// `None` ends the watch. Its client resumes, and meets whatever is wrong by itself.
    async fn read_upstream(&mut self, batch: &mut Vec<Bytes>) -> Option<()> {
        let Self {
            watcher,
            stage: Stage::Upstream(open),
            sent,
            ..
        } = self
        else {
            return None;
        };
        let (reader, codec) = (&watcher.reader, &watcher.reader.spec.codec);
        let Some(watch) = open else {
            let left = self
                .deadline
                .map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = left.map_or(LONGEST_UPSTREAM, |left| left + STEADY);
            match reader
                .watch(&watcher.namespace, sent.resume_rv(), timeout)
                .await
            {
                Ok(watch) => *open = Some(watch),
                Err(ReadError::Rejected(status)) if status.code == 410 && sent.skip_to_listed() => {
                }
                Err(_) => return None,
            }
            return Some(());
        };
        let overdue = watch.opened + watch.timeout + OVERDUE;
        match timeout_at(overdue, watch.next()).await.ok()? {
            Some(Ok(Decoded::Event(event))) => {
                if watch.note_event(&event) {
                    batch.extend(sent.take(&event.object).then_some(event.frame));
                } else {
                    batch.push(expired(codec, Gone::BadEvent));
                    self.stage = Stage::Finished;
                }
            }
            Some(Ok(Decoded::Bookmark(rv))) => {
                watch.note_bookmark(rv);
                sent.pass(Released {
                    received: rv,
                    complete: rv,
                });
            }
            Some(Ok(Decoded::Error(status)) | Err(ReadError::Rejected(status))) => {
                *open = None;
                if status.code != 410 || !sent.skip_to_listed() {
                    batch.push(codec.error(&status));
                    self.stage = Stage::Finished;
                }
            }
            None if watch.opened.elapsed() >= STEADY => *open = None,
            None | Some(Err(_)) => return None,
        }
        Some(())
    }

    fn ring(&mut self, batch: &mut Vec<Bytes>) {
        if Some(self.alarm) == self.deadline {
            return self.finish(batch);
        }
        self.alarm = next_alarm(self.deadline);
        self.bookmark(batch);
    }

    fn finish(&mut self, batch: &mut Vec<Bytes>) {
        self.stage = Stage::Finished;
        self.bookmark(batch);
    }

    fn bookmark(&self, batch: &mut Vec<Bytes>) {
        let rv = self.sent.through.received;
        if self.bookmarks && rv >= self.sent.last_rv {
            batch.push(self.watcher.reader.spec.codec.bookmark(rv, false));
        }
    }
}

impl Sent {
    /// Tells whether the event of this object is news.
    fn take(&mut self, object: &Object) -> bool {
        if object.rv > self.last_rv {
            self.last_rv = object.rv;
            self.last_keys.clear();
        }
        object.rv == self.last_rv && self.last_keys.insert(object.key.clone())
    }

    fn pass(&mut self, released: Released) {
        self.through.received = self.through.received.max(released.received);
        self.through.complete = released.complete;
    }

    /// Below the last event, which may have siblings.
    fn resume_rv(&self) -> Rv {
        self.through.received.max(self.last_rv.previous())
    }

    /// As [`Feed::skip_to_listed`].
    fn skip_to_listed(&mut self) -> bool {
        let is_further = self.through.complete > self.resume_rv();
        if is_further {
            self.through.received = self.through.complete;
        }
        is_further
    }
}

//! Reads the journal for one watch.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::time::Instant;

use super::{
    alarm::Alarm,
    initial_events::{BATCH_BYTES, InitialEvents},
};
use crate::{
    cache::{
        memory::budget::Charge,
        state::{
            admission::Place, feed_handle::FeedHandle, narrowing::Narrowing, notifier::Listener,
            query::QueryGuard, resource::ResourceCache,
        },
    },
    merge::{Change, Cursor, Delivery, Feed, Gone, Viewer},
    telemetry::metrics::{Limit, METRICS},
    wire::{Codec, ListOptions, Status},
};

/// Some clients reconnect after about a minute of silence.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(30);

/// Where a watch starts.
pub struct Admitted {
    pub place: Box<Place>,
    /// The state that the cursor follows, if the client is to be sent it.
    pub initial: Option<InitialEvents>,
}

pub struct Watcher {
    cache: Arc<ResourceCache>,
    feed: Arc<FeedHandle>,
    /// `None` on the query's own feed. Each delivery pays for every cache line that it reads.
    narrowing: Option<Box<Narrowing>>,
    cursor: Cursor,
    initial: Option<InitialEvents>,
    news: Listener,
    bookmarks: bool,
    /// For the next bookmark or the deadline.
    alarm: Alarm,
    deadline: Option<Instant>,
    sent_nothing: bool,
    caught_up: bool,
    finished: bool,
    query: QueryGuard,
    _slot: Charge,
}

impl Stream for Watcher {
    type Item = Vec<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while !self.finished {
            if self.caught_up && self.news.poll_notified(cx).is_pending() {
                ready!(self.alarm.poll(cx));
            }
            let initial = match &mut self.initial {
                Some(initial) => ready!(initial.poll_next_unpin(cx)),
                None => None,
            };
            let mut batch = match initial {
                Some(Ok(batch)) => batch,
                Some(Err(cause)) => {
                    self.finished = true;
                    vec![expired(&self.codec(), cause)]
                }
                None => self.read_journal(),
            };
            if let Some(first) = batch.first_mut() {
                if std::mem::take(&mut self.sent_nothing) {
                    *first = self.codec().first_frame(std::mem::take(first));
                }
                return Poll::Ready(Some(batch));
            }
        }
        Poll::Ready(None)
    }
}

impl Watcher {
    pub fn new(
        cache: Arc<ResourceCache>,
        Admitted { place, initial }: Admitted,
        options: &ListOptions,
        query: QueryGuard,
        slot: Charge,
    ) -> Self {
        let Place {
            feed,
            narrowing,
            cursor,
            ..
        } = *place;
        let deadline = options.timeout.map(|timeout| Instant::now() + timeout);

        Self {
            news: feed.watchers.listen(),
            narrowing: (query.id != feed.query.id).then(|| Box::new(narrowing)),
            cache,
            feed,
            cursor,
            initial,
            bookmarks: options.allow_bookmarks,
            alarm: Alarm::new(next_alarm(deadline)),
            deadline,
            sent_nothing: true,
            caught_up: false,
            finished: false,
            query,
            _slot: slot,
        }
    }

    fn codec(&self) -> Codec {
        match &self.narrowing {
            Some(narrowing) => narrowing.codec(self.feed.codec()),
            None => self.feed.codec(),
        }
    }

    fn read_journal(&mut self) -> Vec<Bytes> {
        self.initial = None;
        // Marked before the read, so that whatever is released after it wakes the watcher.
        self.news.mark_seen();
        let shutting_down = self.news.should_close();
        let now = Instant::now();
        let alarm = now >= self.alarm.time();
        self.finished = shutting_down || self.deadline.is_some_and(|deadline| now >= deadline);
        if alarm {
            self.alarm.reset(next_alarm(self.deadline));
        }

        let mut deliveries = Vec::new();
        let add_bookmark = alarm || self.finished;
        let read = self.cache.read_journal(&self.feed, |feed| {
            // Only a 406 closes a query that is watched, and leaves a wider one's feed running.
            if self.query.closed.get().is_some() {
                return Err(Gone::NotAcceptable);
            }
            let narrowing = self.narrowing.as_deref();
            let caught_up = read_batch(feed, narrowing, &mut self.cursor, &mut deliveries, now)?;
            // A client cannot resume from the resourceVersion that a stand-in's object shows.
            if add_bookmark || (self.cache.backing.is_stand_in && !deliveries.is_empty()) {
                deliveries.push(Delivery::Bookmark(feed.bookmark(&mut self.cursor)));
            }
            Ok(caught_up)
        });
        let mut batch = Vec::with_capacity(deliveries.len());
        for delivery in deliveries {
            match delivery {
                Delivery::Event { frame, live_since } => {
                    // The first event of a write has waited longest.
                    if let Some(arrived) = live_since.filter(|_| batch.is_empty()) {
                        METRICS.delivery_latency.observe(
                            now.into_std()
                                .saturating_duration_since(arrived)
                                .as_secs_f64(),
                        );
                    }
                    batch.push(frame);
                }
                Delivery::Bookmark(rv) if self.bookmarks => {
                    batch.push(self.codec().bookmark(rv, false))
                }
                Delivery::Bookmark(_) => {}
                Delivery::Held(source, rv) => self.cache.request_proof(&self.feed, source, rv),
            }
        }
        match read.unwrap_or_else(|| Err(self.feed.cause())) {
            Ok(caught_up) => self.caught_up = caught_up,
            Err(cause) => {
                batch.push(expired(&self.codec(), cause));
                self.finished = true;
            }
        }
        batch
    }
}

/// Tells whether there is no more to read for now.
fn read_batch(
    feed: &Feed,
    mut narrowing: Option<&Narrowing>,
    cursor: &mut Cursor,
    batch: &mut Vec<Delivery>,
    now: Instant,
) -> Result<bool, Gone> {
    let mut bytes = 0;
    while bytes < BATCH_BYTES
        && let Some(delivery) = feed.read(cursor, &mut narrowing, now.into_std())?
    {
        match batch.push_mut(delivery) {
            Delivery::Event { frame, .. } => bytes += frame.len(),
            Delivery::Bookmark(_) => {}
            Delivery::Held(..) => break,
        }
    }
    Ok(bytes < BATCH_BYTES)
}

/// `None` on the query's own feed.
impl Viewer for Option<&Narrowing> {
    fn sees(&self, change: &Change) -> bool {
        self.is_none_or(|narrowing| narrowing.sees(change))
    }

    fn frame(&mut self, change: &Change) -> Result<Option<Bytes>, Gone> {
        match self {
            Some(narrowing) => narrowing.frame(change),
            // A thin feed no longer has it.
            None if change.event.frame.is_empty() => Err(Gone::CacheFull),
            None => Ok(Some(change.event.frame.clone())),
        }
    }
}

pub fn next_alarm(deadline: Option<Instant>) -> Instant {
    let bookmark = Instant::now() + BOOKMARK_PERIOD;
    deadline.map_or(bookmark, |deadline| deadline.min(bookmark))
}

pub fn expired(codec: &Codec, cause: Gone) -> Bytes {
    METRICS.expired.with_label_values(&[cause.label()]).inc();
    if cause == Gone::FellBehind {
        Limit::JournalBytes.hit();
    }
    codec.error(&Status::expired(format!("{cause}; list again")))
}

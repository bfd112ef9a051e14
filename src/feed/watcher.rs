//! Reads the journal for one watch.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures::Stream;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{bell::Listener, budget::Charge, query::Lease, running::Running, snapshot::Listed};
use crate::{
    merge::{Cursor, Delivery, EventType, Feed, Gone, Object, sort_for_events},
    telemetry::metrics::{Limit, METRICS},
    wire::{Codec, ListOptions, Status},
};

/// What has piled up goes out in writes of about this size.
const BATCH_BYTES: usize = 128 * 1024;
/// Some clients reconnect after about a minute of silence.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(30);

/// Where a watch starts.
pub struct Admitted {
    pub running: Arc<Running>,
    pub cursor: Cursor,
    /// The state that the cursor follows, unless the client has it.
    pub state: Option<Arc<Listed>>,
}

/// A snapshot on its way out as ADDED events.
struct Initial {
    objects: std::vec::IntoIter<Object>,
    end_bookmark: bool,
    listed: Arc<Listed>,
}

pub struct Watcher {
    running: Arc<Running>,
    cursor: Cursor,
    initial: Option<Box<Initial>>,
    news: Listener,
    bookmarks: bool,
    /// Fires at the next bookmark or at the deadline.
    timer: Pin<Box<Sleep>>,
    deadline: Option<Instant>,
    sent_nothing: bool,
    caught_up: bool,
    finished: bool,
    _lease: Lease,
    _slot: Charge,
}

impl Stream for Watcher {
    type Item = Vec<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while !self.finished {
            if self.caught_up && self.news.poll_rung(cx).is_pending() {
                ready!(self.timer.as_mut().poll(cx));
            }
            let mut batch = match self.initial.take() {
                Some(initial) => self.read_initial(initial),
                None => self.read_journal(),
            };
            if let Some(first) = batch.first_mut() {
                if std::mem::take(&mut self.sent_nothing) {
                    *first = self.running.codec().first_frame(std::mem::take(first));
                }
                return Poll::Ready(Some(batch));
            }
        }
        Poll::Ready(None)
    }
}

impl Watcher {
    pub fn new(
        Admitted {
            running,
            cursor,
            state,
        }: Admitted,
        options: &ListOptions,
        lease: Lease,
        slot: Charge,
    ) -> Self {
        let initial = state
            .filter(|_| options.wants_initial_events())
            .map(|listed| {
                let mut objects = listed.snapshot.objects.clone();
                sort_for_events(&mut objects);
                Box::new(Initial {
                    objects: objects.into_iter(),
                    end_bookmark: options.wants_end_bookmark(),
                    listed,
                })
            });
        let deadline = options.timeout.map(|timeout| Instant::now() + timeout);

        Self {
            news: running.bell.listen(),
            running,
            cursor,
            initial,
            bookmarks: options.allow_bookmarks,
            timer: Box::pin(sleep_until(next_alarm(deadline))),
            deadline,
            sent_nothing: true,
            caught_up: false,
            finished: false,
            _lease: lease,
            _slot: slot,
        }
    }

    fn read_initial(&mut self, mut initial: Box<Initial>) -> Vec<Bytes> {
        let Listed {
            codec, snapshot, ..
        } = &*initial.listed;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES {
            let Some(object) = initial.objects.next() else {
                batch.extend(
                    initial
                        .end_bookmark
                        .then(|| codec.bookmark(snapshot.rv, true)),
                );
                return batch;
            };
            let frame = codec.event(EventType::Added, &object);
            bytes += frame.len();
            batch.push(frame);
        }
        self.initial = Some(initial);
        batch
    }

    fn read_journal(&mut self) -> Vec<Bytes> {
        // Marked before the read, so that whatever is released after it wakes the watcher.
        self.news.mark_heard();
        let shutting_down = self.news.should_close();
        let now = Instant::now();
        let alarm = now >= self.timer.deadline();
        self.finished = shutting_down || self.deadline.is_some_and(|deadline| now >= deadline);
        if alarm {
            self.timer.as_mut().reset(next_alarm(self.deadline));
        }

        let mut deliveries = Vec::new();
        let add_bookmark = alarm || self.finished;
        let read = self
            .running
            .peek(|feed| read_batch(feed, &mut self.cursor, add_bookmark, &mut deliveries));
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
                    batch.push(self.running.codec().bookmark(rv, false))
                }
                Delivery::Bookmark(_) => {}
            }
        }
        match read.unwrap_or_else(|| Err(self.running.cause())) {
            Ok(caught_up) => self.caught_up = caught_up,
            Err(cause) => {
                batch.push(expired(&self.running.codec(), cause));
                self.finished = true;
            }
        }
        batch
    }
}

/// Tells whether the watcher has caught up.
fn read_batch(
    feed: &Feed,
    cursor: &mut Cursor,
    add_bookmark: bool,
    batch: &mut Vec<Delivery>,
) -> Result<bool, Gone> {
    let mut bytes = 0;
    while bytes < BATCH_BYTES
        && let Some(delivery) = feed.read(cursor)?
    {
        if let Delivery::Event { frame, .. } = &delivery {
            bytes += frame.len();
        }
        batch.push(delivery);
    }
    if add_bookmark {
        batch.push(Delivery::Bookmark(feed.bookmark(cursor)));
    }
    Ok(bytes < BATCH_BYTES)
}

fn next_alarm(deadline: Option<Instant>) -> Instant {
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

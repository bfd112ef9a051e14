//! Answers a watch: finds where it starts, then reads the journal for it.

use std::{pin::Pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::{
    sync::watch,
    time::{Instant, Sleep, sleep_until},
};

use super::{
    budget::Charge,
    failure::Failure,
    memory::oldest,
    query::{Lease, Query, try_again},
    running::Running,
    snapshot::Listed,
};
use crate::{
    merge::{Cursor, Delivery, EventType, Feed, FeedId, Gone, Ledger, Object, Rv, sort_for_events},
    telemetry::metrics::{Limit, METRICS},
    wire::{Codec, ListOptions, Status, Version},
};

/// What has piled up goes out in writes of about this size.
const BATCH_BYTES: usize = 128 * 1024;
/// Some clients reconnect after about a minute of silence.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(30);
const TRIES: usize = 8;

pub struct WatchReply {
    /// Each item is whole frames.
    pub batches: BoxStream<'static, Vec<Bytes>>,
    pub warnings: Vec<String>,
}

struct Admitted {
    running: Arc<Running>,
    cursor: Cursor,
    /// The state that the cursor follows, unless the client has it.
    state: Option<Arc<Listed>>,
}

impl Lease {
    pub async fn watch(self, options: &ListOptions) -> Result<WatchReply, Failure> {
        let slot = self.mux.context.watchers.charge(1)?;
        let admitted = match options.resource_version {
            Version::At(from) if !options.wants_initial_events() => self.resume(from).await?,
            version => Ok(self.begin(version).await?),
        };
        Ok(match admitted {
            // Clients agree on starting again only if the 410 comes inside a stream.
            Err(cause) => WatchReply {
                batches: stream::iter([vec![expired(&self.reader.codec, cause)]]).boxed(),
                warnings: Vec::new(),
            },
            Ok(admitted) => {
                let warnings = self.warnings(Some(&admitted.running));
                let watcher = Watcher::new(admitted, options, self, slot);
                let batches = stream::unfold(watcher, |mut watcher| async {
                    Some((watcher.next().await?, watcher))
                });
                WatchReply {
                    batches: batches.boxed(),
                    warnings,
                }
            }
        })
    }
}

impl Query {
    async fn resume(self: &Arc<Self>, from: Rv) -> Result<Result<Admitted, Gone>, Failure> {
        let admitted = self
            .join_feed(from, |ledger| ledger.watch_from(self.id, from))
            .await?;
        if admitted.is_err() {
            let mut refused = self.refused.lock();
            *refused = refused.max(Some(from));
        }
        Ok(admitted)
    }

    /// Starts at the present: from the store if `version` allows it, else from a fresh snapshot.
    async fn begin(self: &Arc<Self>, version: Version) -> Result<Admitted, Failure> {
        let take = |ledger: &mut Ledger| {
            let (snapshot, _, cursor) = ledger.watch_from_store(self.id, oldest(version))?;
            Some((snapshot, cursor))
        };
        if let Some(stored) = self.remember(version, take).await? {
            return Ok(Admitted {
                running: stored.running,
                cursor: stored.along,
                state: Some(stored.listed),
            });
        }
        for _ in 0..TRIES {
            let (fresh, watchable) = self.fresh_cut(oldest(version)).await?;
            let cut = fresh.listed.rv().ok_or_else(|| self.unwatchable())?;
            if !watchable {
                break;
            }
            if let Ok(admitted) = self
                .join_feed(cut, |ledger| ledger.watch_after_cut(self.id, cut))
                .await?
            {
                self.compare_with_feed(&fresh);
                return Ok(Admitted {
                    state: Some(fresh.listed),
                    ..admitted
                });
            }
        }
        // Not a 410, which client-go would retry with no pause.
        Err(try_again("the cluster's revision has not moved past those of an earlier feed").into())
    }

    async fn join_feed(
        self: &Arc<Self>,
        from: Rv,
        admit: impl Fn(&mut Ledger) -> Option<Result<(FeedId, Cursor), Gone>>,
    ) -> Result<Result<Admitted, Gone>, Failure> {
        for _ in 0..TRIES {
            if let Err(cause) = self.ensure_feed(from).await? {
                return Ok(Err(cause));
            }
            let mut state = self.mux.state.lock();
            match admit(&mut state.ledger) {
                Some(Err(cause)) => return Ok(Err(cause)),
                Some(Ok((feed, cursor))) if let Some(running) = state.running.get(&feed) => {
                    return Ok(Ok(Admitted {
                        running: running.clone(),
                        cursor,
                        state: None,
                    }));
                }
                _ => {}
            }
        }
        Err(try_again("no watch could begin, as the set kept changing").into())
    }
}

/// A snapshot on its way out as ADDED events.
struct Initial {
    objects: std::vec::IntoIter<Object>,
    end_bookmark: bool,
    listed: Arc<Listed>,
}

struct Watcher {
    running: Arc<Running>,
    cursor: Cursor,
    initial: Option<Initial>,
    news: watch::Receiver<bool>,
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

impl Watcher {
    fn new(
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
                Initial {
                    objects: objects.into_iter(),
                    end_bookmark: options.wants_end_bookmark(),
                    listed,
                }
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

    async fn next(&mut self) -> Option<Vec<Bytes>> {
        while !self.finished {
            if self.caught_up {
                tokio::select! {
                    biased;
                    _ = self.news.changed() => {}
                    () = &mut self.timer => {}
                }
            }
            let mut batch = match self.initial.take() {
                Some(initial) => self.read_initial(initial),
                None => self.read_journal(),
            };
            if let Some(first) = batch.first_mut() {
                if std::mem::take(&mut self.sent_nothing) {
                    *first = self.running.codec().first_frame(std::mem::take(first));
                }
                return Some(batch);
            }
        }
        None
    }

    fn read_initial(&mut self, mut initial: Initial) -> Vec<Bytes> {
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
        let shutting_down = *self.news.borrow_and_update();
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

fn expired(codec: &Codec, cause: Gone) -> Bytes {
    METRICS.expired.with_label_values(&[cause.label()]).inc();
    if cause == Gone::FellBehind {
        Limit::JournalBytes.hit();
    }
    codec.error(&Status::expired(format!("{cause}; list again")))
}

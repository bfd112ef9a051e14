//! One budget for all the reads that nsmux makes for its cache.
//!
//! They share the account's seats in Priority and Fairness with the requests that it forwards.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use http::{
    Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::multiplexed::{RoundTrip, STREAM_WINDOW};
use crate::{config::limits::Limits, telemetry::metrics::METRICS};

/// The most reads at once on a network without delay.
const NEARBY_READS: usize = 64;
/// A read on its way takes nothing of the server. So each time that the round trip holds this, as
/// many again may be under way.
const TIME_IN_SERVER: Duration = Duration::from_millis(5);
const MOST_READS: usize = 768;
/// Each reply adds to this, so that a small account is not met with a burst.
const FIRST_READS: usize = 8;
/// What a reply adds at most. It is one on a short round trip, where another step costs little.
const LONGEST_STEP: usize = 4;
/// For this long after a 429, the budget grows only by one in each [`PROBE_PERIOD`]. From three
/// 429s a second on, the API server doubles its Retry-After for the whole priority level.
const CAUTION: Duration = Duration::from_secs(10);
const PROBE_PERIOD: Duration = Duration::from_secs(1);
/// A read that is silent for this long stops counting, or one dead aggregated server would hold
/// up every other kind.
const SILENCE: Duration = Duration::from_secs(2);
/// The API server frees a seat a moment after it has answered.
const SEAT_LAG: Duration = Duration::from_millis(20);

pub struct Pacer(Mutex<State>);

struct State {
    /// What the limits allow, however long the round trip.
    allowed: usize,
    /// As the connection of the last reply measured it.
    round_trip: Duration,
    budget: usize,
    under_way: usize,
    /// By when their work was asked for, so that one query is finished before the next begins.
    waiting: BTreeMap<(Instant, u64), oneshot::Sender<Turn>>,
    arrivals: u64,
    pauses: usize,
    last_throttled: Option<Instant>,
    last_resized: Instant,
    last_ended: Option<Instant>,
}

/// One read's part of the budget.
pub struct Turn {
    pacer: Arc<Pacer>,
    counts: bool,
}

/// No read begins while one of these lives.
pub struct Pause(Arc<Pacer>);

impl Pacer {
    pub fn new(limits: &Limits) -> Arc<Self> {
        // Each read can have a window's worth on its way in, which the cache does not count.
        let affordable = limits.max_cache_bytes() / 8 / STREAM_WINDOW as usize;
        Self::allowing(
            affordable
                .clamp(NEARBY_READS, MOST_READS)
                .min(limits.max_upstream_requests),
        )
    }

    /// How many sources one query should ask at once. The rest is left to other queries.
    pub fn fan_out(&self) -> usize {
        self.0.lock().most().max(NEARBY_READS) / 2
    }

    fn allowing(allowed: usize) -> Arc<Self> {
        let budget = FIRST_READS.min(allowed);
        METRICS.upstream_read_budget.set(budget as i64);
        Arc::new(Self(Mutex::new(State {
            allowed,
            round_trip: Duration::ZERO,
            budget,
            under_way: 0,
            waiting: BTreeMap::new(),
            arrivals: 0,
            pauses: 0,
            last_throttled: None,
            last_resized: Instant::now(),
            last_ended: None,
        })))
    }

    pub async fn turn(self: &Arc<Self>, asked: Instant) -> Turn {
        let (sender, turn) = oneshot::channel();
        self.change(|state| {
            state.arrivals += 1;
            state.waiting.insert((asked, state.arrivals), sender);
        });
        // The sender is dropped only by sending.
        turn.await.unwrap_or_else(|_| Turn {
            pacer: self.clone(),
            counts: false,
        })
    }

    /// Frees a seat for a request that was `sent` and turned away, if reads may have been the cause.
    pub fn make_way<B>(self: &Arc<Self>, sent: Instant, reply: &Response<B>) -> Option<Pause> {
        if !was_given_no_seat(reply) {
            return None;
        }
        self.change(|state| {
            let were_under_way = state.last_ended.is_some_and(|at| at + SEAT_LAG >= sent);
            (state.under_way > 0 || were_under_way).then(|| {
                state.shrink();
                state.pauses += 1;
                Pause(self.clone())
            })
        })
    }

    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let result = change(&mut state);
        let mut admitted = Vec::new();
        while state.under_way < state.budget
            && state.pauses == 0
            && let Some((_, sender)) = state.waiting.pop_first()
        {
            if !sender.is_closed() {
                state.under_way += 1;
                admitted.push(sender);
            }
        }
        METRICS.upstream_read_budget.set(state.budget as i64);
        drop(state);
        for sender in admitted {
            // If the read was given up meanwhile, dropping its turn passes that on.
            drop(sender.send(Turn {
                pacer: self.clone(),
                counts: true,
            }));
        }
        result
    }
}

impl State {
    fn delay(&self) -> usize {
        (self.round_trip.as_millis() / TIME_IN_SERVER.as_millis()) as usize
    }

    fn most(&self) -> usize {
        NEARBY_READS
            .saturating_mul(1 + self.delay())
            .min(self.allowed)
    }

    /// After a burst of 429s, this leaves about as many reads as the server did take.
    fn shrink(&mut self) {
        self.budget = self.budget.min(self.under_way).saturating_sub(1).max(1);
        self.last_resized = Instant::now();
        self.last_throttled = Some(self.last_resized);
    }

    fn grow(&mut self) {
        let is_cautious = self.last_throttled.is_some_and(|at| at.elapsed() < CAUTION);
        if !is_cautious || self.last_resized.elapsed() >= PROBE_PERIOD {
            let step = if is_cautious {
                1
            } else {
                LONGEST_STEP.min(1 + self.delay() / 3)
            };
            self.budget = self.most().min(self.budget + step);
            self.last_resized = Instant::now();
        }
    }
}

impl Turn {
    /// Awaits the head of the reply, or a piece of its body.
    pub async fn during<T>(&mut self, step: impl Future<Output = T>) -> T {
        let mut step = pin!(step);
        if let Ok(done) = timeout(SILENCE, &mut step).await {
            return done;
        }
        self.end();
        step.await
    }

    /// Any other 429 is about one kind, such as one whose conversion webhook is down.
    pub fn handle_reply<B>(&self, reply: &Response<B>) {
        self.pacer.change(|state| {
            if let Some(RoundTrip(time)) = reply.extensions().get() {
                state.round_trip = *time;
            }
            if was_given_no_seat(reply) {
                state.shrink();
            } else if !state.waiting.is_empty() {
                state.grow();
            }
        });
    }

    fn end(&mut self) {
        if std::mem::take(&mut self.counts) {
            self.pacer.change(|state| {
                state.under_way -= 1;
                state.last_ended = Some(Instant::now());
            });
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end();
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.change(|state| state.pauses -= 1);
    }
}

/// Priority and Fairness answers in plain text, before any handler has seen the request. A
/// handler's own 429, such as for an eviction, is a Status.
fn was_given_no_seat<B>(reply: &Response<B>) -> bool {
    let headers = reply.headers();
    reply.status() == StatusCode::TOO_MANY_REQUESTS
        && headers.contains_key(RETRY_AFTER)
        && headers.contains_key("x-kubernetes-pf-prioritylevel-uid")
        && (headers.get(CONTENT_TYPE)).is_some_and(|it| it.as_bytes().starts_with(b"text/plain"))
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::join_all};
    use tokio::time::{advance, sleep};

    use super::*;

    fn refusal(media: &str) -> Response<()> {
        let reply = Response::builder()
            .status(429)
            .header(RETRY_AFTER, 1)
            .header(CONTENT_TYPE, media);
        reply
            .header("x-kubernetes-pf-prioritylevel-uid", "1")
            .body(())
            .unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_kinds_own_429_leaves_the_budget_alone() {
        let pacer = Pacer::allowing(8);
        pacer
            .turn(Instant::now())
            .await
            .handle_reply(&refusal("application/json"));
        assert_eq!(pacer.0.lock().budget, 8);
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_round_trip_raises_the_most_reads_but_not_the_first() {
        for (millis, most) in [(0, 64), (2, 64), (50, 704), (500, MOST_READS)] {
            let (pacer, mut reply) = (Pacer::allowing(MOST_READS), Response::new(()));
            reply
                .extensions_mut()
                .insert(RoundTrip(Duration::from_millis(millis)));
            pacer.turn(Instant::now()).await.handle_reply(&reply);
            let state = pacer.0.lock();
            assert_eq!((state.budget, state.most()), (FIRST_READS, most));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_was_asked_for_earlier_goes_first() {
        let (pacer, start) = (Pacer::allowing(1), Instant::now());
        let order = Mutex::new(Vec::new());
        let read = async |asked: u64| {
            let _turn = pacer.turn(start + Duration::from_secs(asked)).await;
            order.lock().push(asked);
            sleep(Duration::from_millis(1)).await;
        };
        join_all([3, 2, 1, 2, 1, 3].map(read)).await;
        assert_eq!(*order.lock(), [3, 1, 1, 2, 2, 3]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_budget_shrinks_to_what_the_server_took_and_grows_after_a_while() {
        let (pacer, asked) = (Pacer::allowing(8), Instant::now());
        let mut turns = join_all((0..8).map(|_| pacer.turn(asked))).await;
        for refused in turns.split_off(2) {
            refused.handle_reply(&refusal("text/plain"));
        }
        let mut next = pin!(pacer.turn(asked));
        assert!((&mut next).now_or_never().is_none());
        turns[0].handle_reply(&Response::new(()));
        assert!((&mut next).now_or_never().is_none());
        advance(PROBE_PERIOD).await;
        turns[1].handle_reply(&Response::new(()));
        assert!(next.now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn neither_a_silent_read_nor_one_that_was_given_up_keeps_its_turn() {
        let (pacer, asked) = (Pacer::allowing(1), Instant::now());
        let mut silent = pacer.turn(asked).await;
        assert!(pacer.turn(asked).now_or_never().is_none());
        tokio::select! {
            () = silent.during(std::future::pending()) => panic!("it has no end"),
            _ = pacer.turn(asked) => assert_eq!(asked.elapsed(), SILENCE),
        }
    }
}

//! A watcher's timer, which costs its events nothing.
//!
//! When an event goes to a thousand watchers, their timers' memory is cold. So a timer is polled
//! only to hand it a waker, and when it is due.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use futures::FutureExt;
use tokio::{
    task::unconstrained,
    time::{Instant, Sleep, sleep_until},
};

pub struct Alarm {
    time: Instant,
    /// The one that the timer holds.
    waker: Option<Waker>,
    timer: Pin<Box<Sleep>>,
}

impl Alarm {
    pub fn new(time: Instant) -> Self {
        Self {
            time,
            waker: None,
            timer: Box::pin(sleep_until(time)),
        }
    }

    pub fn time(&self) -> Instant {
        self.time
    }

    pub fn reset(&mut self, time: Instant) {
        (self.time, self.waker) = (time, None);
        self.timer.as_mut().reset(time);
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let is_set = (self.waker.as_ref()).is_some_and(|waker| waker.will_wake(cx.waker()));
        if is_set && Instant::now() < self.time {
            return Poll::Pending;
        }
        self.waker = Some(cx.waker().clone());
        // In a task that has used up its budget, the timer would not take the waker.
        unconstrained(self.timer.as_mut()).poll_unpin(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, time::Duration};

    use tokio::task::coop::{consume_budget, has_budget_remaining};

    use super::*;

    const PERIOD: Duration = Duration::from_secs(30);

    #[tokio::test(start_paused = true)]
    async fn it_wakes_the_last_task_to_poll_it_also_one_without_budget_and_after_a_reset() {
        let began = Instant::now();
        let mut alarm = Alarm::new(began + PERIOD);
        let mut other_task = Context::from_waker(Waker::noop());
        assert!(alarm.poll(&mut other_task).is_pending());
        let rings = tokio::spawn(async move {
            for periods in 1..=2 {
                while has_budget_remaining() {
                    consume_budget().await;
                }
                poll_fn(|cx| alarm.poll(cx)).await;
                assert_eq!(began.elapsed(), PERIOD * periods);
                alarm.reset(alarm.time() + PERIOD);
            }
        });
        let rings = tokio::time::timeout(PERIOD * 3, rings).await;
        rings.unwrap().unwrap();
    }
}

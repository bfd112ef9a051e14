//! Wakes a feed's watchers.
//!
//! Each wake-up costs every watcher a system call. So after one, a large audience is left alone for
//! a moment, and what piles up meanwhile goes out in a single write. A lone event never waits.

use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

/// About three times what a write to a watcher costs, which leaves most of a core for other work.
const REST_PER_WATCHER: Duration = Duration::from_micros(50);
/// Timers cannot keep a shorter rest, and a small audience needs none.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(100);

pub struct Bell {
    /// True once watchers should close.
    listeners: watch::Sender<bool>,
    quiet_until: Mutex<Instant>,
    postponed: Notify,
}

impl Bell {
    pub fn new() -> Self {
        Self {
            listeners: watch::Sender::new(false),
            quiet_until: Mutex::new(Instant::now()),
            postponed: Notify::new(),
        }
    }

    pub fn listen(&self) -> watch::Receiver<bool> {
        self.listeners.subscribe()
    }

    pub fn listeners(&self) -> usize {
        self.listeners.receiver_count()
    }

    pub fn ring(&self) {
        if Instant::now() < *self.quiet_until.lock() {
            self.postponed.notify_one();
        } else {
            self.ring_now();
        }
    }

    pub fn ring_now(&self) {
        let rest =
            REST_PER_WATCHER.saturating_mul(u32::try_from(self.listeners()).unwrap_or(u32::MAX));
        if rest >= SHORTEST_REST {
            *self.quiet_until.lock() = Instant::now() + rest.min(LONGEST_REST);
        }
        self.listeners.send_modify(|_| {});
    }

    pub fn ring_for_closing(&self) {
        self.listeners.send_replace(true);
    }

    /// Makes up for the rings that came during a rest. It never returns.
    pub async fn ring_postponed(&self) {
        loop {
            self.postponed.notified().await;
            let rested = *self.quiet_until.lock();
            tokio::time::sleep_until(rested.into()).await;
            // This ring also covers those that came during the sleep.
            let _ = self.postponed.notified().now_or_never();
            self.ring_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_ring_during_a_rest_is_postponed_and_never_lost() {
        let bell = Bell::new();
        let mut listener = bell.listen();
        *bell.quiet_until.lock() = Instant::now() + Duration::from_secs(3600);
        bell.ring();
        assert!(!listener.has_changed().unwrap());

        *bell.quiet_until.lock() = Instant::now();
        tokio::select! {
            changed = listener.changed() => changed.unwrap(),
            () = bell.ring_postponed() => {}
        }
    }

    #[test]
    fn a_small_audience_hears_every_ring_at_once() {
        let bell = Bell::new();
        let mut listener = bell.listen();
        for _ in 0..3 {
            bell.ring();
            assert!(listener.borrow_and_update().has_changed());
        }
    }
}

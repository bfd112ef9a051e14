//! Wakes a feed's watchers.
//!
//! Each wake-up costs every watcher a system call. So after one, a large audience is left alone for
//! a moment, and what piles up meanwhile goes out in a single write. A lone event never waits.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// About three times what a write to a watcher costs, which leaves most of a core for other work.
const REST_PER_WATCHER: Duration = Duration::from_micros(50);
/// Timers cannot keep a shorter rest, and a small audience needs none.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(100);

pub struct Bell {
    rings: AtomicU64,
    closing: AtomicBool,
    audience: Mutex<Audience>,
    quiet_until: Mutex<Instant>,
    postponed: Notify,
}

/// Unlike tokio's channels, this keeps a waker from one ring to the next, and wakes listeners in
/// the order in which they came. That is much the order of their memory, the kernel's included.
#[derive(Default)]
struct Audience {
    wakers: BTreeMap<u64, Waker>,
    next_seat: u64,
}

pub struct Listener {
    bell: Arc<Bell>,
    seat: u64,
    heard: u64,
    /// The one that the bell holds.
    waker: Waker,
}

impl Bell {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            rings: AtomicU64::new(0),
            closing: AtomicBool::new(false),
            audience: Mutex::default(),
            quiet_until: Mutex::new(Instant::now()),
            postponed: Notify::new(),
        })
    }

    pub fn listen(self: &Arc<Self>) -> Listener {
        let mut audience = self.audience.lock();
        let seat = audience.next_seat;
        audience.next_seat += 1;
        audience.wakers.insert(seat, Waker::noop().clone());
        Listener {
            bell: self.clone(),
            seat,
            heard: self.rings.load(Ordering::Acquire),
            waker: Waker::noop().clone(),
        }
    }

    pub fn listeners(&self) -> usize {
        self.audience.lock().wakers.len()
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
        self.rings.fetch_add(1, Ordering::Release);
        let audience = self.audience.lock();
        audience.wakers.values().for_each(Waker::wake_by_ref);
    }

    pub fn ring_for_closing(&self) {
        self.closing.store(true, Ordering::Release);
        self.ring_now();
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

impl Listener {
    /// Ready if the bell has rung since [`Self::mark_heard`].
    pub fn poll_rung(&mut self, cx: &Context<'_>) -> Poll<()> {
        // Before the look, so that a ring is either seen now or finds this waker.
        if !self.waker.will_wake(cx.waker()) {
            self.waker = cx.waker().clone();
            let mut audience = self.bell.audience.lock();
            audience.wakers.insert(self.seat, self.waker.clone());
        }
        if self.bell.rings.load(Ordering::Acquire) == self.heard {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub fn mark_heard(&mut self) {
        self.heard = self.bell.rings.load(Ordering::Acquire);
    }

    pub fn should_close(&self) -> bool {
        self.bell.closing.load(Ordering::Acquire)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.bell.audience.lock().wakers.remove(&self.seat);
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, task::Wake};

    use super::*;

    #[derive(Default)]
    struct Task(AtomicU64);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    impl Task {
        fn hears(self: &Arc<Self>, listener: &mut Listener) -> bool {
            let waker = self.clone().into();
            listener.poll_rung(&Context::from_waker(&waker)).is_ready()
        }

        fn wakes(&self) -> u64 {
            self.0.load(Ordering::Relaxed)
        }
    }

    #[tokio::test]
    async fn a_ring_during_a_rest_is_postponed_and_never_lost() {
        let bell = Bell::new();
        let mut listener = bell.listen();
        *bell.quiet_until.lock() = Instant::now() + Duration::from_secs(3600);
        bell.ring();
        assert!(!Arc::<Task>::default().hears(&mut listener));

        *bell.quiet_until.lock() = Instant::now();
        tokio::select! {
            () = poll_fn(|cx| listener.poll_rung(cx)) => {}
            () = bell.ring_postponed() => {}
        }
    }

    #[test]
    fn a_small_audience_hears_every_ring_at_once() {
        let (bell, task) = (Bell::new(), Arc::<Task>::default());
        let mut listener = bell.listen();
        for rings in 1..=3 {
            assert!(!task.hears(&mut listener));
            bell.ring();
            assert_eq!(task.wakes(), rings);
            assert!(task.hears(&mut listener));
            listener.mark_heard();
        }
    }

    #[test]
    fn a_ring_before_the_first_poll_is_heard() {
        let bell = Bell::new();
        let mut listener = bell.listen();
        bell.ring_for_closing();
        assert!(Arc::<Task>::default().hears(&mut listener));
        assert!(listener.should_close());
    }

    #[test]
    fn only_the_task_that_polled_last_is_woken_or_kept() {
        let bell = Bell::new();
        let mut listener = bell.listen();
        let tasks: [Arc<Task>; 2] = Default::default();
        assert!(!tasks.iter().any(|task| task.hears(&mut listener)));
        bell.ring();
        assert_eq!(tasks.each_ref().map(|task| task.wakes()), [0, 1]);

        drop(listener);
        assert_eq!(bell.listeners(), 0);
        assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 1]);
    }
}

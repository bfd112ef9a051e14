//! Wakes a feed's watchers.
//!
//! Each wake-up costs every watcher a system call. So after one, a large audience is left alone for
//! a moment, and what piles up meanwhile goes out in a single write. A lone event never waits.
//!
//! A large audience is woken a few at a time. Over HTTP/2 a watcher only hands its events to the
//! connection's task, which would otherwise not run until every watcher had.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::yield_now, time::Instant};

/// About three times what a write to a watcher costs, which leaves most of a core for other work.
const REST_PER_WATCHER: Duration = Duration::from_micros(50);
/// Timers cannot keep a shorter rest, and a small audience needs none.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(100);

const WOKEN_AT_ONCE: usize = 32;

pub struct Notifier {
    notifications: AtomicU64,
    closing: AtomicBool,
    waiting: Mutex<Wakers>,
    quiet_until: Mutex<Instant>,
    postponed: Notify,
}

/// Unlike tokio's channels, this keeps a waker from one notification to the next, and wakes listeners in
/// the order in which they came. That is much the order of their memory, the kernel's included.
#[derive(Default)]
struct Wakers {
    wakers: BTreeMap<u64, Waker>,
    next_id: u64,
}

pub struct Listener {
    notifier: Arc<Notifier>,
    id: u64,
    seen: u64,
    /// The one that the notifier holds.
    waker: Waker,
}

impl Notifier {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            notifications: AtomicU64::new(0),
            closing: AtomicBool::new(false),
            waiting: Mutex::default(),
            quiet_until: Mutex::new(Instant::now()),
            postponed: Notify::new(),
        })
    }

    pub fn listen(self: &Arc<Self>) -> Listener {
        let mut waiting = self.waiting.lock();
        let id = waiting.next_id;
        waiting.next_id += 1;
        waiting.wakers.insert(id, Waker::noop().clone());
        Listener {
            notifier: self.clone(),
            id,
            seen: self.notifications.load(Ordering::Acquire),
            waker: Waker::noop().clone(),
        }
    }

    pub fn listeners(&self) -> usize {
        self.waiting.lock().wakers.len()
    }

    pub fn notify(&self) {
        if self.rest().is_some() || Instant::now() < *self.quiet_until.lock() {
            self.postponed.notify_one();
        } else {
            self.notify_now();
        }
    }

    pub fn notify_now(&self) {
        self.notifications.fetch_add(1, Ordering::Release);
        let waiting = self.waiting.lock();
        waiting.wakers.values().for_each(Waker::wake_by_ref);
    }

    /// `None` for a small audience.
    fn rest(&self) -> Option<Duration> {
        let listeners = u32::try_from(self.listeners()).unwrap_or(u32::MAX);
        let rest = REST_PER_WATCHER.saturating_mul(listeners);
        (rest >= SHORTEST_REST).then_some(rest.min(LONGEST_REST))
    }

    pub fn notify_closing(&self) {
        self.closing.store(true, Ordering::Release);
        self.notify_now();
    }

    /// Notifies a large audience, once it has rested. It never returns.
    pub async fn deliver_postponed(&self) {
        loop {
            self.postponed.notified().await;
            let rested = *self.quiet_until.lock();
            if Instant::now() < rested {
                tokio::time::sleep_until(rested).await;
            }
            // This notification also covers those that came during the sleep.
            let _ = self.postponed.notified().now_or_never();
            *self.quiet_until.lock() = Instant::now() + self.rest().unwrap_or_default();
            self.notifications.fetch_add(1, Ordering::Release);
            let mut first = 0;
            while let Some(next) = self.wake_some(first) {
                first = next;
                yield_now().await;
            }
        }
    }

    /// Begins at the listener `first`, and gives the one that is next.
    fn wake_some(&self, first: u64) -> Option<u64> {
        let waiting = self.waiting.lock();
        let mut rest = waiting.wakers.range(first..);
        for (_, waker) in rest.by_ref().take(WOKEN_AT_ONCE) {
            waker.wake_by_ref();
        }
        rest.next().map(|(id, _)| *id)
    }
}

impl Listener {
    /// Ready if the notifier was notified since [`Self::mark_seen`].
    pub fn poll_notified(&mut self, cx: &Context<'_>) -> Poll<()> {
        // Before the look, so that a notification is either seen now or finds this waker.
        if !self.waker.will_wake(cx.waker()) {
            self.waker = cx.waker().clone();
            let mut waiting = self.notifier.waiting.lock();
            waiting.wakers.insert(self.id, self.waker.clone());
        }
        if self.notifier.notifications.load(Ordering::Acquire) == self.seen {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub fn mark_seen(&mut self) {
        self.seen = self.notifier.notifications.load(Ordering::Acquire);
    }

    pub fn should_close(&self) -> bool {
        self.notifier.closing.load(Ordering::Acquire)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.notifier.waiting.lock().wakers.remove(&self.id);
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
        fn is_notified(self: &Arc<Self>, listener: &mut Listener) -> bool {
            let waker = self.clone().into();
            listener
                .poll_notified(&Context::from_waker(&waker))
                .is_ready()
        }

        fn wakes(&self) -> u64 {
            self.0.load(Ordering::Relaxed)
        }
    }

    #[tokio::test]
    async fn a_notification_during_a_rest_is_postponed_and_never_lost() {
        let notifier = Notifier::new();
        let mut listener = notifier.listen();
        *notifier.quiet_until.lock() = Instant::now() + Duration::from_secs(3600);
        notifier.notify();
        assert!(!Arc::<Task>::default().is_notified(&mut listener));

        *notifier.quiet_until.lock() = Instant::now();
        tokio::select! {
            () = poll_fn(|cx| listener.poll_notified(cx)) => {}
            () = notifier.deliver_postponed() => {}
        }
    }

    #[tokio::test(start_paused = true)]
    async fn all_of_a_large_audience_are_woken_at_once_and_again_after_a_rest() {
        let notifier = Notifier::new();
        let mut audience = Vec::new();
        for _ in 0..3 * WOKEN_AT_ONCE + 1 {
            let (task, listener) = audience.push_mut((Arc::<Task>::default(), notifier.listen()));
            assert!(!task.is_notified(listener));
        }
        let (began, rest) = (Instant::now(), notifier.rest().unwrap());
        let check = async {
            for (wakes, after) in [(1, rest / 2), (2, rest * 2)] {
                notifier.notify();
                assert!(audience.iter().all(|(task, _)| task.wakes() == wakes - 1));
                tokio::time::sleep_until(began + after).await;
                for (task, listener) in &mut audience {
                    assert!(task.wakes() == wakes && task.is_notified(listener));
                    listener.mark_seen();
                }
            }
        };
        tokio::select! {
            () = check => {}
            () = notifier.deliver_postponed() => panic!("it returned"),
        }
    }

    #[test]
    fn a_small_audience_gets_every_notification_at_once() {
        let (notifier, task) = (Notifier::new(), Arc::<Task>::default());
        let mut listener = notifier.listen();
        for notifications in 1..=3 {
            assert!(!task.is_notified(&mut listener));
            notifier.notify();
            assert_eq!(task.wakes(), notifications);
            assert!(task.is_notified(&mut listener));
            listener.mark_seen();
        }
    }

    #[test]
    fn a_notification_before_the_first_poll_is_seen() {
        let notifier = Notifier::new();
        let mut listener = notifier.listen();
        notifier.notify_closing();
        assert!(Arc::<Task>::default().is_notified(&mut listener));
        assert!(listener.should_close());
    }

    #[test]
    fn only_the_task_that_polled_last_is_woken_or_kept() {
        let notifier = Notifier::new();
        let mut listener = notifier.listen();
        let tasks: [Arc<Task>; 2] = Default::default();
        assert!(!tasks.iter().any(|task| task.is_notified(&mut listener)));
        notifier.notify();
        assert_eq!(tasks.each_ref().map(|task| task.wakes()), [0, 1]);

        drop(listener);
        assert_eq!(notifier.listeners(), 0);
        assert_eq!(tasks.each_ref().map(Arc::strong_count), [1, 1]);
    }
}

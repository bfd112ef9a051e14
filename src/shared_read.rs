//! Lets callers that wait together share one read.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// Runs one read at a time. Those who come meanwhile share the next one, and not the one under way,
/// which could miss a write that preceded them.
pub struct SharedRead<T> {
    next: Mutex<Arc<OnceCell<T>>>,
    turn: tokio::sync::Mutex<()>,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self {
            next: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }
}

impl<T: Clone> SharedRead<T> {
    /// If the caller whose `read` is running gives up, another's takes over.
    pub async fn run(&self, read: impl Future<Output = T>) -> T {
        let result = self.next.lock().clone();
        let in_turn = || async {
            let _turn = self.turn.lock().await;
            {
                let mut next = self.next.lock();
                if Arc::ptr_eq(&next, &result) {
                    *next = Arc::default();
                }
            }
            read.await
        };
        result.get_or_init(in_turn).await.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Duration};

    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn latecomers_share_the_next_read_even_if_its_reader_gives_up() {
        let (shared, begun) = (SharedRead::default(), Cell::new(0));
        let ask = || {
            shared.run(async {
                let number = begun.replace(begun.get() + 1) + 1;
                sleep(Duration::from_secs(2)).await;
                number
            })
        };
        let impatient = timeout(Duration::from_secs(3), ask());
        let (first, gave_up, third, fourth) = tokio::join!(biased; ask(), impatient, ask(), ask());
        assert_eq!((first, gave_up.ok(), third, fourth), (1, None, 3, 3));
    }
}

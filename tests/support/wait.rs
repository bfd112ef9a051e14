//! Waiting on conditions.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// The deadline of every wait. Only a failing test meets it, so it suits an overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Awaits `future`, which must finish in time.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    within_time(PATIENCE, what, future).await
}

pub(super) async fn within_time<T>(
    time: Duration,
    what: &str,
    future: impl Future<Output = T>,
) -> T {
    timeout(time, future)
        .await
        .unwrap_or_else(|_| panic!("gave up after {time:?} waiting for {what}"))
}

/// Calls `probe` until it gives a value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(what, async {
        let mut pause = Pause::default();
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            pause.wait().await;
        }
    })
    .await
}

/// Calls `probe` until it says yes.
pub async fn until(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    eventually(what, async || probe().await.then_some(())).await;
}

/// The pause between probes: short at first, for quick tests, then long, to spare the CPU.
#[derive(Default)]
pub(super) struct Pause(u64);

impl Pause {
    pub async fn wait(&mut self) {
        self.0 = (self.0 * 2).clamp(5, 200);
        sleep(Duration::from_millis(self.0)).await;
    }
}

//! Pauses between retries.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(5);

/// Doubles up to five seconds. Jitter keeps a thousand namespaces from retrying in step.
#[derive(Default)]
pub struct Backoff {
    ceiling: Duration,
}

impl Backoff {
    pub fn next(&mut self, retry_after: Option<Duration>) -> Duration {
        const LONGEST_ASKED: Duration = Duration::from_secs(300);
        self.ceiling = (self.ceiling * 2).clamp(SHORTEST, LONGEST);
        let pause = self.ceiling.mul_f64(0.5 + fastrand::f64() / 2.0);
        pause.max(retry_after.unwrap_or_default().min(LONGEST_ASKED))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_five_seconds_and_no_further() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..20).map(|_| backoff.next(None)).collect();
        assert!((SHORTEST / 2..=SHORTEST).contains(&pauses[0]));
        assert!(
            pauses[7..]
                .iter()
                .all(|pause| (LONGEST / 2..=LONGEST).contains(pause))
        );
    }

    #[test]
    fn retry_after_outranks_the_schedule() {
        let asked = Duration::from_secs(9);
        assert_eq!(Backoff::default().next(Some(asked)), asked);
    }
}

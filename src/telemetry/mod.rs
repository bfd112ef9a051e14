//! Logs and metrics.

pub mod logging;
pub mod metrics;

use prometheus::IntGauge;

/// One holder's part of a gauge, given back when it is dropped.
pub struct Share {
    gauge: &'static IntGauge,
    amount: usize,
}

impl Share {
    pub fn of(gauge: &'static IntGauge) -> Self {
        Self { gauge, amount: 0 }
    }

    pub fn one_of(gauge: &'static IntGauge) -> Self {
        gauge.inc();
        Self { gauge, amount: 1 }
    }

    pub fn set(&mut self, amount: usize) {
        self.gauge.add(amount as i64 - self.amount as i64);
        self.amount = amount;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

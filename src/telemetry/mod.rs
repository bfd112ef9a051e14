//! Logs and metrics.

pub mod logging;
pub mod metrics;

use prometheus::IntGauge;

/// Adds one to a gauge for as long as it lives.
pub struct Counted(&'static IntGauge);

impl Counted {
    pub fn new(gauge: &'static IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

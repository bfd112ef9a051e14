//! Shares of a total that are given back when their holder is dropped.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use prometheus::IntGauge;

use crate::{
    telemetry::{
        Share,
        metrics::{Limit, METRICS},
    },
    wire::Status,
};

/// A total with a limit.
pub struct Budget {
    limit: Limit,
    most: usize,
    used: AtomicUsize,
    gauge: &'static IntGauge,
    refusal: String,
}

impl Budget {
    pub fn bytes(most: usize) -> Arc<Self> {
        let refusal = format!(
            "nsmux would hold more than {most} bytes; narrow the query, or raise --max-cache-bytes"
        );
        Self::new(Limit::CacheBytes, most, &METRICS.cache_bytes, refusal)
    }

    pub fn feeds(most: usize) -> Arc<Self> {
        let refusal = format!("nsmux already caches {most} distinct queries; raise --max-feeds");
        Self::new(Limit::Feeds, most, &METRICS.feeds, refusal)
    }

    pub fn watchers(most: usize) -> Arc<Self> {
        let refusal = format!("nsmux already serves {most} watches; raise --max-watchers");
        Self::new(Limit::Watchers, most, &METRICS.watchers, refusal)
    }

    fn new(limit: Limit, most: usize, gauge: &'static IntGauge, refusal: String) -> Arc<Self> {
        Arc::new(Self {
            limit,
            most,
            used: AtomicUsize::new(0),
            gauge,
            refusal,
        })
    }

    pub fn charge(self: &Arc<Self>, amount: usize) -> Result<Charge, Status> {
        let mut charge = self.no_charge();
        charge.resize(amount)?;
        Ok(charge)
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// From here on, whatever can be read again should make room.
    pub fn is_running_short(&self) -> bool {
        self.used() > self.most / 2
    }

    pub fn no_charge(self: &Arc<Self>) -> Charge {
        Charge {
            budget: self.clone(),
            share: Share::of(self.gauge),
        }
    }
}

/// One holder's part of a [`Budget`].
pub struct Charge {
    budget: Arc<Budget>,
    share: Share,
}

impl Charge {
    /// Shrinking always succeeds. A refusal leaves the charge as it was.
    pub fn resize(&mut self, amount: usize) -> Result<(), Status> {
        let budget = &self.budget;
        let held = self.share.amount();
        let fits = |used: usize| {
            Some(used - held + amount).filter(|total| amount <= held || *total <= budget.most)
        };
        if budget
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, fits)
            .is_err()
        {
            budget.limit.hit();
            return Err(Status::too_many_requests(&budget.refusal));
        }
        self.share.set(amount);
        Ok(())
    }

    /// For memory that is allocated already and was charged to someone who is about to let go.
    pub fn take_over(&mut self, amount: usize) {
        self.budget.used.fetch_add(amount, Ordering::Relaxed);
        self.share.set(self.share.amount() + amount);
    }

    pub fn absorb(&mut self, other: Self) {
        self.take_over(other.share.amount());
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget
            .used
            .fetch_sub(self.share.amount(), Ordering::Relaxed);
    }
}

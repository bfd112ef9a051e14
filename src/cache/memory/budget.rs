//! Shares of a total that are given back when their holder is dropped.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use prometheus::IntGauge;

use crate::{
    telemetry::metrics::{Limit, METRICS},
    wire::Status,
};

/// A limit's refusal.
#[derive(Clone, Debug)]
pub struct Full {
    pub limit: Limit,
    pub status: Status,
}

impl From<Full> for Status {
    fn from(full: Full) -> Self {
        full.status
    }
}

/// A total with a limit.
pub struct Budget {
    pub limit: Limit,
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

    pub fn upstream_watches(most: usize) -> Arc<Self> {
        let refusal = format!(
            "nsmux would keep more than {most} watches open on the API server, one for each \
             namespace of each query; use fewer of either, or raise --max-upstream-watches"
        );
        Self::new(
            Limit::UpstreamWatches,
            most,
            &METRICS.upstream_watches,
            refusal,
        )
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

    pub fn charge(self: &Arc<Self>, amount: usize) -> Result<Charge, Full> {
        let mut charge = self.no_charge();
        charge.resize(amount)?;
        Ok(charge)
    }

    /// The same bytes, charged as `amount` until their last clone or slice is dropped. So what
    /// feeds, journals and lists share counts once. It never refuses.
    pub fn attach(self: &Arc<Self>, bytes: Bytes, amount: usize) -> Bytes {
        let mut charge = self.no_charge();
        charge.set(amount);
        Bytes::from_owner(Charged {
            bytes,
            _charge: charge,
        })
    }

    /// Counts the refusal too.
    pub fn refuse(&self) -> Full {
        self.limit.hit();
        Full {
            limit: self.limit,
            status: Status::too_many_requests(&self.refusal),
        }
    }

    pub fn has_room_for(&self, amount: usize) -> bool {
        self.used().saturating_add(amount) <= self.most
    }

    pub fn most(&self) -> usize {
        self.most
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
            amount: 0,
        }
    }
}

/// One holder's part of a [`Budget`].
pub struct Charge {
    budget: Arc<Budget>,
    amount: usize,
}

struct Charged {
    bytes: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Charge {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Shrinking always succeeds. A refusal leaves the charge as it was.
    pub fn resize(&mut self, amount: usize) -> Result<(), Full> {
        let most = self.budget.most;
        match self.change(amount, most) {
            true => Ok(()),
            false => Err(self.budget.refuse()),
        }
    }

    /// For memory that is allocated already, whatever the limit says.
    pub fn set(&mut self, amount: usize) {
        self.change(amount, usize::MAX);
    }

    pub fn absorb(&mut self, mut other: Self) {
        self.amount += std::mem::take(&mut other.amount);
    }

    fn change(&mut self, amount: usize, most: usize) -> bool {
        let (Budget { used, gauge, .. }, held) = (&*self.budget, self.amount);
        let fits = |used: usize| {
            Some(used - held + amount).filter(|total| amount <= held || *total <= most)
        };
        let has_changed = used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, fits)
            .is_ok();
        if has_changed {
            gauge.add(amount as i64 - held as i64);
            self.amount = amount;
        }
        has_changed
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

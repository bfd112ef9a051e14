//! Chooses what goes when a limit is reached.

use std::{
    cmp::Reverse,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::budget::{Budget, Charge};
use crate::{telemetry::metrics::Limit, wire::Status};

/// A client that has taken nothing for this long has stopped reading.
pub const STALLED: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

/// Whoever keeps something that can be evicted.
pub trait Holder: Send + Sync {
    fn holdings(self: Arc<Self>) -> Vec<Holding>;
}

pub struct Holding {
    pub usage: Usage,
    /// Evicting it frees less if others share its objects.
    pub bytes: usize,
    pub evict: Box<dyn FnOnce(Limit)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// A list that is only kept to save reading it again.
    Spare,
    StalledReply,
    /// With the time since it was last used.
    UnusedFeed(Duration),
    Reply,
    WatchedFeed,
}

impl Usage {
    const IN_USE: u8 = 3;

    fn rank(self) -> u8 {
        match self {
            Self::Spare => 0,
            Self::StalledReply => 1,
            Self::UnusedFeed(_) => 2,
            Self::Reply | Self::WatchedFeed => Self::IN_USE,
        }
    }
}

/// Its methods take the holders' locks, so call them with none held.
pub struct Evictor {
    pub bytes: Arc<Budget>,
    holders: Mutex<Vec<Weak<dyn Holder>>>,
}

impl Evictor {
    pub fn new(bytes: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            bytes,
            holders: Mutex::default(),
        })
    }

    pub fn register(&self, holder: &Arc<impl Holder + 'static>) {
        let mut holders = self.holders.lock();
        if holders.len() == holders.capacity() {
            holders.retain(|holder| holder.strong_count() > 0);
        }
        holders.push(Arc::downgrade(holder) as Weak<dyn Holder>);
    }

    /// For a read, which may fill the cache up to `ceiling`. Nothing in use goes for it, but it
    /// waits until each reply under way could have shown that it is stalled.
    pub async fn admit(&self, amount: usize, ceiling: usize) -> Result<(), Status> {
        let fits = || self.bytes.used().saturating_add(amount) <= ceiling;
        let mut deadline = None;
        while amount > 0 && !fits() {
            let may_stall = (self.evict_unused(fits).iter()).any(|it| it.usage == Usage::Reply);
            if fits() {
                break;
            }
            let deadline = *deadline.get_or_insert(Instant::now() + STALLED + STALLED / 2);
            if Instant::now() >= deadline || !may_stall {
                return Err(self.bytes.refuse());
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// For memory that is allocated already, and can be given up at once.
    pub fn resize(&self, charge: &mut Charge, amount: usize) -> Result<(), Status> {
        let more = amount.saturating_sub(charge.amount());
        if !self.bytes.has_room_for(more) {
            self.evict_unused(|| self.bytes.has_room_for(more));
        }
        charge.resize(amount)
    }

    /// Call this after a feed has grown: an event cannot be refused.
    pub fn shrink_to_limit(&self) {
        let fits = || self.bytes.has_room_for(0);
        if fits() {
            return;
        }
        let in_use = self.evict_unused(fits);
        // A holding whose objects live on in another must not take all the smaller ones along.
        let mut excess = self.bytes.used().saturating_sub(self.bytes.most());
        for holding in in_use {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(holding.bytes);
            evict(holding, Limit::CacheBytes);
        }
    }

    /// For a limit that only feeds count towards. The longest unused go first.
    pub fn charge_feed(&self, budget: &Arc<Budget>, amount: usize) -> Result<Charge, Status> {
        if !budget.has_room_for(amount) && amount <= budget.most() {
            let mut unused: Vec<_> = (self.holdings().into_iter())
                .filter_map(|holding| match holding.usage {
                    Usage::UnusedFeed(time) => Some((time, holding)),
                    _ => None,
                })
                .collect();
            unused.sort_by_key(|(time, _)| *time);
            while !budget.has_room_for(amount)
                && let Some((_, holding)) = unused.pop()
            {
                evict(holding, budget.limit);
            }
        }
        budget.charge(amount)
    }

    /// Gives what is in use, the largest first.
    fn evict_unused(&self, fits: impl Fn() -> bool) -> Vec<Holding> {
        let mut holdings = self.holdings();
        holdings.sort_by_key(|holding| (holding.usage.rank(), Reverse(holding.bytes)));
        let unused = holdings.partition_point(|holding| holding.usage.rank() < Usage::IN_USE);
        (holdings.drain(..unused))
            .take_while(|_| !fits())
            .for_each(|holding| evict(holding, Limit::CacheBytes));
        holdings
    }

    fn holdings(&self) -> Vec<Holding> {
        let holders = self.holders.lock().clone();
        let alive = holders.iter().filter_map(Weak::upgrade);
        alive.flat_map(Holder::holdings).collect()
    }
}

fn evict(holding: Holding, limit: Limit) {
    limit.hit();
    (holding.evict)(limit);
}

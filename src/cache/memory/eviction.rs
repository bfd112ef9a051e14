//! Chooses what goes when a limit is reached.

use std::{
    cmp::Reverse,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::budget::{Budget, Charge, Full};
use crate::telemetry::metrics::Limit;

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
    /// The objects of a feed that only narrower queries use, as far as they select none of them.
    Unselected,
    /// The objects of a watched feed, which can go on without them.
    Content,
    Reply,
    WatchedFeed,
}

/// What may go to make room for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Nothing,
    /// What nobody would miss. This is for a list that can be streamed if it does not fit.
    Unused,
    /// Whatever costs no client its list or watch. This is for what has no other way.
    Content,
    /// This is for an event, which cannot be refused.
    Anything,
}

impl Usage {
    /// The least claim to which it goes, and its turn among those that do.
    fn rank(self) -> (Claim, u8) {
        match self {
            Self::Spare => (Claim::Unused, 0),
            Self::StalledReply => (Claim::Unused, 1),
            Self::UnusedFeed(_) => (Claim::Unused, 2),
            Self::Unselected => (Claim::Unused, 3),
            Self::Content => (Claim::Content, 0),
            Self::Reply | Self::WatchedFeed => (Claim::Anything, 0),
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

    /// For a read, which may fill the cache up to `ceiling`. It waits until each reply under way
    /// could have shown that it is stalled.
    pub async fn admit(&self, amount: usize, ceiling: usize, claim: Claim) -> Result<(), Full> {
        let fits = || self.bytes.used().saturating_add(amount) <= ceiling;
        let mut deadline = None;
        while amount > 0 && !fits() {
            let may_stall = (self.evict_for(claim, fits).iter()).any(|it| it.usage == Usage::Reply);
            if fits() {
                break;
            }
            let deadline = *deadline.get_or_insert(Instant::now() + STALLED + STALLED / 2);
            if Instant::now() >= deadline || !may_stall || claim == Claim::Nothing {
                return Err(self.bytes.refuse());
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// For memory that is allocated already, and can be given up at once.
    pub fn resize(&self, charge: &mut Charge, amount: usize, claim: Claim) -> Result<(), Full> {
        let more = amount.saturating_sub(charge.amount());
        if !self.bytes.has_room_for(more) {
            self.evict_for(claim, || self.bytes.has_room_for(more));
        }
        charge.resize(amount)
    }

    /// Call this after a feed has grown: an event cannot be refused.
    pub fn shrink_to_limit(&self) {
        let fits = || self.bytes.has_room_for(0);
        if fits() {
            return;
        }
        // A feed that has given up its objects is smaller than it was, so they are weighed again.
        self.evict_for(Claim::Content, fits);
        let in_use = self.evict_for(Claim::Content, fits);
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
    pub fn charge_feed(&self, budget: &Arc<Budget>, amount: usize) -> Result<Charge, Full> {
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

    /// Gives what the claim does not reach, the largest first.
    fn evict_for(&self, claim: Claim, fits: impl Fn() -> bool) -> Vec<Holding> {
        let mut holdings = self.holdings();
        holdings.sort_by_key(|holding| (holding.usage.rank(), Reverse(holding.bytes)));
        let unused = holdings.partition_point(|holding| holding.usage.rank().0 <= claim);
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

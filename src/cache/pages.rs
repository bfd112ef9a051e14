//! Snapshots held between the pages of a list that cannot be read a page at a time.
//!
//! A continue token names a revision, so a snapshot that is no longer here can be read again.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    eviction::{Holder, Holding, Usage},
    snapshot::Listed,
};
use crate::{
    merge::LIST_PATIENCE,
    object::Rv,
    telemetry::metrics::{Limit, METRICS},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PageKey {
    pub query: u64,
    pub members: u64,
    pub rv: Rv,
}

pub struct Pages {
    most: usize,
    held: Mutex<BTreeMap<PageKey, (Arc<Listed>, Instant)>>,
}

impl Pages {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            held: Mutex::default(),
        }
    }

    pub fn get(&self, key: PageKey) -> Option<Arc<Listed>> {
        self.held.lock().get(&key).map(|(listed, _)| listed.clone())
    }

    /// At the limit the longest unused makes room: clients often abandon a list after one page.
    pub fn hold(&self, key: PageKey, listed: Arc<Listed>) {
        self.change(|held| {
            held.insert(key, (listed, Instant::now()));
            while held.len() > self.most
                && let Some((&oldest, _)) = held.iter().min_by_key(|(_, (_, used))| *used)
            {
                Limit::Snapshots.hit();
                held.remove(&oldest);
            }
        });
    }

    pub fn release(&self, key: PageKey) {
        self.change(|held| drop(held.remove(&key)));
    }

    pub fn sweep(&self) {
        self.change(|held| held.retain(|_, (_, used)| used.elapsed() < LIST_PATIENCE));
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<PageKey, (Arc<Listed>, Instant)>)) {
        let mut held = self.held.lock();
        change(&mut held);
        METRICS.snapshots.set(held.len() as i64);
    }
}

impl Holder for Pages {
    fn holdings(self: Arc<Self>) -> Vec<Holding> {
        let holding = |(&key, (listed, _)): (&PageKey, &(Arc<Listed>, _))| {
            let pages = self.clone();
            Holding {
                usage: Usage::Spare,
                bytes: listed.bytes(),
                evict: Box::new(move |_| pages.release(key)),
            }
        };
        self.held.lock().iter().map(holding).collect()
    }
}

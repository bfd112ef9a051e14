//! Keeps events from overtaking the writes made through nsmux.
//!
//! Read-your-writes layers in clients take "seen X" to mean "seen everything below X".

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    progress::Progress,
    write::{Effect, Write, WriteId},
};
use crate::object::{Key, Rv, Source};

pub struct Barrier {
    cap: Duration,
    holds: BTreeMap<WriteId, Hold>,
}

struct Hold {
    source: Source,
    key: Option<Key>,
    began: Instant,
    /// Unknown until the reply, and for good if the reply cannot be read.
    rv: Option<Rv>,
    /// Set by the reply. Events that arrive later than this do not wait.
    lapses: Option<Instant>,
}

impl Barrier {
    pub fn new(cap: Duration) -> Self {
        Self {
            cap,
            holds: BTreeMap::new(),
        }
    }

    pub fn cap(&self) -> Duration {
        self.cap
    }

    pub fn begin(&mut self, write: &Write) {
        if write.ordered {
            let hold = Hold {
                source: write.source.clone(),
                key: None,
                began: write.began,
                rv: None,
                lapses: None,
            };
            self.holds.insert(write.id, hold);
        }
    }

    pub fn end(&mut self, id: WriteId, key: Option<&Key>, effect: Effect, now: Instant) {
        let rv = match effect {
            Effect::None | Effect::Excluded(_) | Effect::Absent => {
                self.holds.remove(&id);
                return;
            }
            Effect::Event(rv) | Effect::PossibleEvent(rv) => Some(rv),
            Effect::Unknown => None,
        };
        if let Some(hold) = self.holds.get_mut(&id) {
            hold.key = key.cloned();
            hold.rv = rv;
            hold.lapses = Some(now + self.cap);
        }
    }

    pub fn awaits(&self, key: &Key) -> bool {
        self.holds
            .values()
            .any(|hold| hold.key.as_ref() == Some(key))
    }

    /// Whether something at `rv`, which came from `source` at `arrived`, could overtake a write.
    pub fn blocks(
        &self,
        source: Option<&Source>,
        rv: Rv,
        arrived: Instant,
        progress: &Progress,
    ) -> bool {
        self.holds.values().any(|hold| {
            // One upstream watch is in order already, and a later write has a higher revision.
            let concurrent = source != Some(&hold.source)
                && hold.began <= arrived
                && hold.lapses.is_none_or(|lapses| arrived < lapses);
            concurrent
                && progress.latest(&hold.source).is_some_and(|latest| {
                    hold.rv
                        .is_none_or(|written| latest < written && written < rv)
                })
        })
    }

    /// Forgets the holds that can block nothing any more.
    pub fn prune(&mut self, progress: &Progress, now: Instant) {
        self.holds.retain(|_, hold| {
            let arrived = hold.rv.is_some() && hold.rv <= progress.latest(&hold.source);
            !arrived && hold.lapses.is_none_or(|lapses| now < lapses + self.cap)
        });
    }
}

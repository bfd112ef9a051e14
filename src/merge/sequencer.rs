//! Events that have arrived and wait to be released, lowest resourceVersion first.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use super::rules::Order;
use crate::object::{Event, Key, Rv, Source};

pub struct Waiting {
    pub source: Source,
    pub event: Event,
    pub arrived: Instant,
}

/// Events that share a resourceVersion go by key under strict order, else as they came.
type Place = (Rv, Option<Key>, u64);

pub struct Sequencer {
    order: Order,
    queue: BTreeMap<Place, Waiting>,
    oldest_first: BTreeSet<(Instant, Rv, u64)>,
    arrivals: u64,
    bytes: usize,
}

impl Sequencer {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            queue: BTreeMap::new(),
            oldest_first: BTreeSet::new(),
            arrivals: 0,
            bytes: 0,
        }
    }

    pub fn push(&mut self, waiting: Waiting) {
        let object = &waiting.event.object;
        let key = (self.order == Order::Strict).then(|| object.key.clone());
        self.arrivals += 1;
        self.bytes += object.weight();
        self.oldest_first
            .insert((waiting.arrived, object.rv, self.arrivals));
        self.queue.insert((object.rv, key, self.arrivals), waiting);
    }

    pub fn pop_if(&mut self, ready: impl FnOnce(&Waiting) -> bool) -> Option<Waiting> {
        let first = self
            .queue
            .first_entry()
            .filter(|first| ready(first.get()))?;
        let ((rv, _, arrival), waiting) = first.remove_entry();
        self.oldest_first.remove(&(waiting.arrived, rv, arrival));
        self.bytes -= waiting.event.object.weight();
        Some(waiting)
    }

    pub fn drop_source(&mut self, source: &Source) {
        for ((rv, _, arrival), waiting) in self
            .queue
            .extract_if(.., |_, waiting| waiting.source == *source)
        {
            self.oldest_first.remove(&(waiting.arrived, rv, arrival));
            self.bytes -= waiting.event.object.weight();
        }
    }

    pub fn lowest(&self) -> Option<Rv> {
        self.queue.first_key_value().map(|((rv, ..), _)| *rv)
    }

    pub fn highest(&self) -> Option<Rv> {
        self.queue.last_key_value().map(|((rv, ..), _)| *rv)
    }

    pub fn oldest_arrival(&self) -> Option<Instant> {
        self.oldest_first.first().map(|(arrived, ..)| *arrived)
    }

    /// The highest resourceVersion among the events whose wait is `over`.
    pub fn highest_overdue(&self, over: impl Fn(Instant) -> bool) -> Option<Rv> {
        let overdue = self
            .oldest_first
            .iter()
            .take_while(|(arrived, ..)| over(*arrived));
        overdue.map(|(_, rv, _)| *rv).max()
    }

    pub fn holds(&self, key: &Key) -> bool {
        self.queue
            .values()
            .any(|waiting| waiting.event.object.key == *key)
    }

    pub fn events_from<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = &'a Event> {
        let own = self.queue.values().filter(move |it| it.source == *source);
        own.map(|waiting| &waiting.event)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

//! What each client held at each moment, worked out from the record.

use std::{cell::RefCell, collections::BTreeSet};

use super::{
    cluster::{Change, Cluster, OBJECTS, Revision, State},
    excuses::may_be_held,
    record::{Exchange, Item, Listing, Promise, Record, Start, Time},
};

/// Some of a query's changes, as bits by their place in its true history.
pub type Changes = u128;

#[derive(Clone, Copy)]
pub struct Holding {
    /// When the list that all this builds on was asked for.
    pub since: Time,
    pub cache: State,
    /// The changes that the list showed, or made moot.
    pub listed: Changes,
    pub received: Changes,
    /// Those that a resume may leave out, because it brings a later change of the same object.
    pub collapsed: Changes,
    /// For each object, the newest change that the client is sure to know of.
    pub newest: State,
    /// nsmux never saw the list, so it cannot take back what a leaving namespace had in it.
    pub is_from_elsewhere: bool,
}

pub struct History<'a> {
    pub truth: &'a Cluster,
    pub record: &'a Record,
    /// For each exchange, the holding before each item and after the last.
    pub holdings: Vec<Vec<Holding>>,
    /// Those that a check has used.
    pub excuses: RefCell<BTreeSet<&'static str>>,
}

impl<'a> History<'a> {
    pub fn new(truth: &'a Cluster, record: &'a Record) -> Self {
        let mut holdings: Vec<Vec<Holding>> = Vec::new();
        for exchange in &record.exchanges {
            let changes = truth.changes(exchange.query.selector);
            let mut holding = match &exchange.start {
                Start::List(listing) => {
                    Holding::listed(record, exchange.asked, listing, changes, changes)
                }
                Start::Snapshot(listing) => Holding {
                    cache: [0; OBJECTS],
                    newest: [0; OBJECTS],
                    ..Holding::listed(record, exchange.asked, listing, changes, changes)
                },
                Start::Resume(point) => {
                    let origin = &record.exchanges[point.exchange];
                    match origin.listing().filter(|_| record.is_list_end(*point)) {
                        Some(listing) => Holding::listed(
                            record,
                            origin.asked,
                            listing,
                            truth.changes(origin.query.selector),
                            changes,
                        ),
                        None => holdings[point.exchange][point.items],
                    }
                }
            };
            let is_superseded = |change: &Change| {
                let next = changes
                    .iter()
                    .find(|it| it.id == change.id && it.rv > change.rv);
                next.is_some_and(|next| may_be_held(changes, record, exchange, *next))
            };
            if !matches!(exchange.start, Start::List(_)) {
                let known = holding.listed | holding.received | holding.collapsed;
                holding.collapsed |= select(changes, |it| {
                    known & bit(changes, *it) == 0 && is_superseded(it)
                });
            }
            let mut along = vec![holding];
            for (_, item) in &exchange.items {
                holding.apply(*item, changes);
                along.push(holding);
            }
            holdings.push(along);
        }
        Self {
            truth,
            record,
            holdings,
            excuses: RefCell::default(),
        }
    }

    pub fn exchanges(&self) -> impl Iterator<Item = (usize, &'a Exchange)> + use<'a> {
        self.record.exchanges.iter().enumerate()
    }

    /// Each item of an exchange, with what the client held just before it.
    pub fn items(&self, exchange: usize) -> impl Iterator<Item = (&(Time, Item), &Holding)> {
        self.record.exchanges[exchange]
            .items
            .iter()
            .zip(&self.holdings[exchange])
    }

    /// The holding at the end of an exchange.
    pub fn last(&self, exchange: usize) -> &Holding {
        self.holdings[exchange].last().expect("at least the first")
    }
}

impl Holding {
    /// What a list of a query with the history `listed` shows of a query with the history `watched`.
    pub fn listed(
        record: &Record,
        since: Time,
        listing: &Listing,
        listed: &[Change],
        watched: &[Change],
    ) -> Self {
        let state = state_of(listing);
        // An absent object counts as shown up to its last deletion.
        let mut shown = state;
        // An inexact list may lack it for a deletion above its revision, which the watch brings.
        let may_be_inexact = record.may_be_inexact(since, listing);
        for change in listed {
            let counts = change.rv <= listing.rv || may_be_inexact;
            if state[change.id.0] == 0 && change.result() == 0 && counts {
                shown[change.id.0] = change.rv;
            }
        }
        let is_shown = |change: &Change| change.rv <= shown[change.id.0];
        // A list from memory may lack an object because it has yet to see it come.
        let is_exact = !listing.promise.may_be_cached() && !may_be_inexact;
        let (mut cache, mut newest) = ([0; OBJECTS], [0; OBJECTS]);
        for change in watched.iter().filter(|change| is_shown(change)) {
            cache[change.id.0] = change.result();
            if is_exact || state[change.id.0] != 0 {
                newest[change.id.0] = change.rv;
            }
        }
        let is_still_due = |change: &Change| state[change.id.0] == 0 && change.rv > listing.rv;
        Self {
            since,
            cache,
            listed: select(watched, |change| is_shown(change) && !is_still_due(change)),
            received: 0,
            collapsed: 0,
            newest,
            is_from_elsewhere: listing.promise == Promise::Elsewhere,
        }
    }

    fn apply(&mut self, item: Item, changes: &[Change]) {
        match item {
            Item::Initial(id, rv) => (self.cache[id.0], self.newest[id.0]) = (rv, rv),
            Item::Moved(change) => {
                self.cache[change.id.0] = change.result();
                self.newest[change.id.0] = change.result();
            }
            Item::Change(change) => {
                self.cache[change.id.0] = change.result();
                self.newest[change.id.0] = change.rv;
                self.received |= bit(changes, change);
            }
            Item::Synced(_) | Item::Bookmark(_) => {}
        }
    }

    /// The changes that the client knows nothing of, oldest first.
    pub fn lacks<'a>(&self, changes: &'a [Change]) -> impl Iterator<Item = &'a Change> + use<'a> {
        let mut known = self.listed | self.received | self.collapsed;
        std::iter::from_fn(move || {
            let index = known.trailing_ones();
            known |= known.wrapping_add(1);
            changes.get(index as usize)
        })
    }
}

pub fn state_of(listing: &Listing) -> State {
    let mut state = [0; OBJECTS];
    listing
        .objects
        .iter()
        .for_each(|(id, rv)| state[id.0] = *rv);
    state
}

/// No bit at all for a change that never happened.
pub fn bit(changes: &[Change], change: Change) -> Changes {
    let first = changes.partition_point(|other| other.rv < change.rv);
    (first..changes.len())
        .find(|index| changes[*index] == change)
        .map_or(0, |index| 1 << index)
}

/// Whether the object was at `version`, or absent if that is zero, at a revision in `from..=to`.
pub fn was_true(
    changes: &[Change],
    id: usize,
    version: Revision,
    from: Revision,
    to: Revision,
) -> bool {
    let mut at_first = 0;
    for change in changes {
        if change.id.0 == id && change.rv <= from {
            at_first = change.result();
        } else if change.id.0 == id && change.rv <= to && change.result() == version {
            return true;
        }
    }
    from <= to && at_first == version
}

fn select(changes: &[Change], test: impl Fn(&Change) -> bool) -> Changes {
    changes
        .iter()
        .rfold(0, |bits, change| bits << 1 | Changes::from(test(change)))
}

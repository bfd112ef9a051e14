//! When a check lets something pass that would otherwise break a promise.
//!
//! Each excuse names its object, its cause and its time. Every use is counted, and
//! [`coverage`](super::coverage) bounds those counts.

use super::{
    cluster::{Change, Revision, Selector, Set},
    holdings::{History, Holding, state_of},
    record::{
        Exchange, Hidden, IDLE_TIMEOUT, Listing, Promise, Record, Start, Time, Trouble, micros,
    },
};
use crate::merge::{Gone, JOURNAL_LIFETIME, Order};

const SECOND: Time = 1_000_000;
/// A retry's longest pause, or a set change's longest time: how long a fault's effect can trail it.
const AFTERMATH: Time = 16 * SECOND;
/// A quiet namespace's progress is renewed this often, and a fault can make it miss its turn.
const PROOF_PERIOD: Time = 150 * SECOND;

/// What keeps a namespace's events or its proofs from arriving.
const HINDRANCES: [Trouble; 6] = [
    Trouble::Stall,
    Trouble::Cut,
    Trouble::Forbidden,
    Trouble::Failing,
    Trouble::Lag,
    Trouble::Compaction,
];

impl History<'_> {
    /// Counts the excuse if it applies.
    pub fn excuse(&self, name: &'static str, applies: bool) -> bool {
        if applies {
            self.excuses.borrow_mut().insert(name);
        }
        applies
    }

    /// A list stood in for this change, so later ones did not wait for it.
    pub fn was_hidden(&self, change: &Change) -> bool {
        self.excuse(
            "a hidden object is overtaken",
            self.record.hiding(change).next().is_some(),
        )
    }

    /// A list stood in for this change, and then it was compacted before any watch brought it.
    pub fn was_lost(&self, change: &Change) -> bool {
        self.excuse("a hidden object is lost", self.record.has_lost(change))
    }
}

impl Record {
    pub fn hiding(&self, change: &Change) -> impl Iterator<Item = &Hidden> {
        let Change { id, rv, .. } = *change;
        (self.hidden.iter()).filter(move |it| it.id == id && (it.came..=it.went).contains(&rv))
    }

    pub fn has_lost(&self, change: &Change) -> bool {
        self.hiding(change)
            .any(|hidden| hidden.was_skipped && !hidden.has_arrived)
    }

    pub fn had(&self, kinds: &[Trouble], from: Time, to: Time) -> bool {
        let mut troubles = self.troubles.iter();
        troubles.any(|it| kinds.contains(&it.kind) && it.began <= to && from <= it.ended)
    }

    /// Whether the watch cache lagged while this list was read, so that it may show later versions.
    pub fn may_be_inexact(&self, asked: Time, listing: &Listing) -> bool {
        self.had(&[Trouble::Lag], asked, listing.served)
    }

    /// Whether a namespace may have joined or left.
    pub fn set_changed(&self, from: Time, to: Time) -> bool {
        let from = from.saturating_sub(AFTERMATH);
        self.sets[1..]
            .iter()
            .any(|(at, _)| (from..=to).contains(at))
            || (self.skippable != Set(0)
                && self.had(&[Trouble::Forbidden], from.saturating_sub(AFTERMATH), to))
    }

    /// Whether something from `from` to `to` is a reason to end a watch for this `cause`.
    pub fn explains(&self, cause: Gone, from: Time, to: Time) -> bool {
        let had = |kinds: &[Trouble]| self.had(kinds, from.saturating_sub(AFTERMATH), to);
        match cause {
            Gone::Upstream => {
                let long_before = from.saturating_sub(PROOF_PERIOD);
                had(&[Trouble::HistoryLost])
                    || (had(&[Trouble::RenewalRefused]) && self.had(&HINDRANCES, long_before, to))
            }
            // If the only namespaces that remain cannot be probed, none may be read.
            Gone::Forbidden => {
                had(&[Trouble::Forbidden])
                    || (self.set_changed(from, to) && had(&[Trouble::Failing]))
            }
            Gone::Unreachable => had(&[Trouble::Failing, Trouble::Forbidden, Trouble::Lag]),
            Gone::ResourceRemoved => had(&[Trouble::NotFound]),
            Gone::Restored => had(&[Trouble::Restore]),
            Gone::HeldTooLong => had(&HINDRANCES),
            Gone::SetChanged => {
                self.set_changed(from, to)
                    && (had(&HINDRANCES) || had(&[Trouble::StillRevision, Trouble::SmallCache]))
            }
            Gone::BadEvent => self
                .hidden
                .iter()
                .any(|it| it.has_arrived && it.at <= to && from <= it.arrived_at),
            // A feed that began while the set was empty learns only later that its encoding is refused.
            Gone::NotAcceptable => {
                had(&[Trouble::NoMetadata])
                    || self.sets.iter().any(|(at, set)| set.0 == 0 && *at <= to)
            }
            // Clients read only now and then.
            Gone::FellBehind | Gone::Evicted => {
                had(&[Trouble::SmallJournal, Trouble::SmallCache]) || to >= micros(JOURNAL_LIFETIME)
            }
            Gone::CacheFull => had(&[Trouble::SmallCache]),
            Gone::TooOld
            | Gone::Idle
            | Gone::IncompleteList
            | Gone::BrokenOff
            | Gone::TaskEnded => false,
        }
    }

    /// Whether something from `from` to `to` is a reason for a feed to have ended, or not to start.
    pub fn may_have_lost_a_feed(&self, from: Time, to: Time) -> bool {
        use Gone::*;
        let causes = [
            Upstream,
            Forbidden,
            Unreachable,
            ResourceRemoved,
            Restored,
            BadEvent,
            NotAcceptable,
            CacheFull,
        ];
        causes
            .into_iter()
            .any(|cause| self.explains(cause, from, to))
            || (self.order == Order::Strict && self.explains(HeldTooLong, from, to))
            || self.had(&[Trouble::Restart, Trouble::FewFeeds], from, to)
    }
}

/// Whether some client that names the resourceVersion of this resume may hold the change already.
pub fn may_be_held(truth: &[Change], record: &Record, watch: &Exchange, change: Change) -> bool {
    let point = match &watch.start {
        Start::Resume(point) => point,
        Start::List(listing) | Start::Snapshot(listing) => {
            return record.may_be_inexact(watch.asked, listing);
        }
    };
    let began = watch.items.first().map_or(watch.ended(), |(at, _)| *at);
    let earlier = record.exchanges.iter().filter(|other| other.asked < began);
    let mut lists = earlier.filter_map(|other| Some((other.asked, other.listing()?)));
    change.rv <= point.rv
        || was_disorderly(truth, record, watch, change, watch.ended())
        || lists.any(|(asked, listing)| {
            (listing.promise.may_be_cached() && change.rv <= listing.rv)
                || record.may_be_inexact(asked, listing)
        })
}

/// Whether a change overtook, was overtaken or shares its revision, in a feed that may serve `watch`.
pub fn was_disorderly(
    truth: &[Change],
    record: &Record,
    watch: &Exchange,
    change: Change,
    sent: Time,
) -> bool {
    let raced = |selector| {
        let arrivals = record
            .arrivals
            .iter()
            .filter(|(query, ..)| *query == selector);
        let arrivals: Vec<Revision> = arrivals.map(|(_, rv, _)| *rv).collect();
        let first = arrivals.iter().position(|rv| *rv == change.rv).unwrap_or(0);
        let last = arrivals
            .iter()
            .rposition(|rv| *rv == change.rv)
            .unwrap_or(0);
        arrivals[..last].iter().any(|rv| *rv > change.rv)
            || arrivals[first..].iter().any(|rv| *rv < change.rv)
    };
    truth.iter().filter(|other| other.rv == change.rv).count() > 1
        || [watch.query.selector, Selector::Everything].into_iter().any(raced)
        // The bookmark that ends a set change overtakes whatever is on its way.
        || record.set_changed(0, sent)
}

/// A client that was sent back for a doubtful or inexact list, and resumes, gets the rest again too.
pub fn follows_doubtful_list(history: &History, watch: &Exchange) -> bool {
    match &watch.start {
        Start::Resume(point) => {
            names_doubtful_list(history, watch, point.rv)
                || follows_doubtful_list(history, &history.record.exchanges[point.exchange])
        }
        Start::List(listing) | Start::Snapshot(listing) => {
            history.record.may_be_inexact(watch.asked, listing)
        }
    }
}

/// Whether `rv` is also that of another feed's list from memory, which lacked a change or could
/// not be shown in time to lack none.
pub fn names_doubtful_list(history: &History, watch: &Exchange, rv: Revision) -> bool {
    let record = history.record;
    let lacked_a_change = |other: &Exchange, listing: &Listing| {
        let changes = history.truth.changes(other.query.selector);
        let held = Holding::listed(record, other.asked, listing, changes, changes);
        // A list looks the same whether or not it knew of an object that came and went.
        let was_on_its_way = |change: &Change| {
            state_of(listing)[change.id.0] == 0
                && record.arrivals.iter().any(|(selector, rv, at)| {
                    let feeds = [other.query.selector, Selector::Everything];
                    *rv == change.rv && *at > other.asked && feeds.contains(selector)
                })
        };
        let unseen = changes.iter().filter(|change| was_on_its_way(change));
        (held.lacks(changes).chain(unseen)).any(|change| change.rv <= rv)
    };
    history.exchanges().any(|(_, other)| {
        other.listing().is_some_and(|listing| {
            let (from, to) = (other.asked, watch.ended());
            let was_unproven =
                || record.had(&HINDRANCES, from, to) || record.may_have_lost_a_feed(from, to);
            let was_dropped = other.asked + micros(IDLE_TIMEOUT) <= watch.asked;
            listing.promise.may_be_cached()
                && listing.rv == rv
                && (was_unproven()
                    || (!other.has_query_of(watch)
                        && (was_dropped || lacked_a_change(other, listing))))
        })
    })
}

impl Promise {
    pub fn may_be_cached(self) -> bool {
        matches!(self, Self::Any | Self::OwnWrites)
    }
}

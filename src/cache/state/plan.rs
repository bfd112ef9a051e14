//! Chooses how a request is answered: from memory, by a fresh or an exact read, after a wait, or
//! with a 410. It has no I/O and no clock.

use std::time::{Duration, Instant};

use crate::{
    merge::{FeedId, Gone, QueryId, ReadReadiness, ResumeIndex, SafeStart},
    object::Rv,
    wire::{ListOptions, Match, Version},
};

/// How long a watch waits to learn what another query's cached list lacked. After that it starts
/// low enough for anything, at the risk of repeats or a 410.
const CACHED_LIST_WAIT: Duration = Duration::from_secs(3);

/// What a request is after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The objects, as a list or as the events that open a watch.
    State {
        version: Version,
        paged: bool,
        as_events: bool,
    },
    /// The objects at one revision. A client that `will_watch` from there is a reflector.
    StateAt { rv: Rv, will_watch: bool },
    /// The changes after a resourceVersion that the client gave.
    Changes(Rv),
    /// The changes after a snapshot on the same stream, which may show some up to `newest`.
    ChangesAfterSnapshot { rv: Rv, newest: Rv },
}

/// What is known of a request's query, besides the index.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub query: QueryId,
    pub arrived: Instant,
    pub now: Instant,
    /// A Table has cells, such as Age, that change with no event.
    pub is_table: bool,
    /// A source of the query's feed has no upstream watch.
    pub is_cut_off: bool,
    /// The highest resourceVersion from which a watch was refused.
    pub refused: Rv,
    /// Set if [`Need::Changes`] names the resourceVersion of another feed's cached list.
    pub safe_start: Option<SafeStart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// From the feed's store or journal.
    Memory(FeedId),
    /// List upstream at its latest revision, which must not be older than this.
    Fresh(Rv),
    /// List upstream at this revision. A watch starts the query's feed from there.
    Exact(Rv),
    /// Choose again after the next change, or at this time.
    Wait(Option<Instant>),
    Expired(Gone),
}

impl Need {
    pub fn of(options: &ListOptions) -> Self {
        let paged = options.limit.is_some() && !options.watch;
        match (&options.continue_token, options.resource_version) {
            (Some(token), _) => match token.rv {
                Some(rv) => Self::StateAt {
                    rv,
                    will_watch: false,
                },
                None => Self::State {
                    version: Version::Unset,
                    paged: true,
                    as_events: false,
                },
            },
            (_, Version::At(from)) if options.watch && !options.wants_initial_events() => {
                Self::Changes(from)
            }
            (_, Version::At(rv)) if options.version_match == Some(Match::Exact) => Self::StateAt {
                rv,
                will_watch: paged,
            },
            // As in the API server, a list from memory ignores its limit.
            (_, version) => Self::State {
                version,
                paged: paged && matches!(version, Version::At(_)),
                as_events: options.watch,
            },
        }
    }
}

pub fn plan(index: &ResumeIndex, need: Need, facts: &Facts) -> Plan {
    if index.is_paused(facts.query) {
        return Plan::Wait(None);
    }
    match need {
        Need::State { version, paged, .. } => plan_state(index, version, paged, facts),
        // client-go with a page size lists again at the very revision that its watch was refused,
        // and would go round in circles until etcd has compacted it.
        Need::StateAt {
            rv,
            will_watch: true,
        } if rv <= facts.refused && rv < index.oldest_resumable_rv(facts.query) => {
            Plan::Expired(Gone::TooOld)
        }
        Need::StateAt { rv, .. } => Plan::Exact(rv),
        Need::Changes(from) | Need::ChangesAfterSnapshot { rv: from, .. } => {
            plan_changes(index, from, facts)
        }
    }
}

/// Until when a watch waits for its safe start to rise, if it still does.
pub fn wait_for_safe_start(start: SafeStart, arrived: Instant, now: Instant) -> Option<Instant> {
    Some(arrived + CACHED_LIST_WAIT).filter(|until| start.may_rise && now < *until)
}

fn plan_state(index: &ResumeIndex, version: Version, paged: bool, facts: &Facts) -> Plan {
    let oldest = version.or_zero();
    let fresh = Plan::Fresh(oldest);
    let Some((id, feed)) = index
        .feed_of(facts.query)
        .zip(index.query_feed(facts.query))
    else {
        return fresh;
    };
    // A stored Table is only better than none.
    if paged || (facts.is_table && !facts.is_cut_off) {
        return fresh;
    }
    // A watch from the list's resourceVersion must be accepted.
    if !feed.can_list(oldest) || feed.high_mark() < index.oldest_resumable_rv(facts.query) {
        return fresh;
    }
    let rules = index.rules();
    // Past this, a fresh snapshot is the quicker way to show the writes made through nsmux.
    let until = facts.arrived + rules.write_wait;
    match (version, feed.readiness(facts.arrived)) {
        (Version::Any | Version::At(_), _) => Plan::Memory(id),
        _ if !rules.cached_reads => fresh,
        (_, ReadReadiness::Ready) => Plan::Memory(id),
        (_, ReadReadiness::AwaitsEvent) if facts.now < until => Plan::Wait(Some(until)),
        _ => fresh,
    }
}

fn plan_changes(index: &ResumeIndex, from: Rv, facts: &Facts) -> Plan {
    if let Err(cause) = index.check_start(facts.query, from) {
        return Plan::Expired(cause);
    }
    let mut start = from;
    if let Some(safe) = facts.safe_start {
        if let Some(until) = wait_for_safe_start(safe, facts.arrived, facts.now) {
            return Plan::Wait(Some(until));
        }
        if safe.rv == Rv(0) || safe.rv < index.oldest_resumable_rv(facts.query) {
            return Plan::Expired(Gone::IncompleteList);
        }
        start = safe.rv;
    }
    index
        .feed_of(facts.query)
        .map_or(Plan::Exact(start), Plan::Memory)
}

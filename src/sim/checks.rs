//! One check for each promise. They see the record and the true history, and nothing of the core.

use std::collections::BTreeSet;

use super::{
    cluster::{Change, Cluster, Id, Revision, SPACES, Selector, Set},
    excuses::{follows_doubtful_list, names_doubtful_list, was_disorderly},
    holdings::{History, bit, state_of, was_true},
    record::{End, Exchange, Item, Promise, Record, Start, Time, WRITE_WAIT, micros},
};
use crate::merge::{Gone, LIST_PATIENCE, Order};

/// Of a list, for the cluster's revision to move.
const LONGEST_WAIT: Time = 15_000_000;

pub type Verdict = Result<(), String>;
pub type Check = fn(&History, usize, &Exchange) -> Verdict;

const CHECKS: [(&str, Check); 13] = [
    ("true lists", true_lists),
    ("no silent loss", no_silent_loss),
    ("order", order),
    ("no repeats", no_repeats),
    ("never backwards", never_backwards),
    ("monotonic bookmarks", monotonic_bookmarks),
    ("own writes are not overtaken", own_writes_are_not_overtaken),
    ("no needless 410", no_needless_410),
    ("no unprovoked 410", no_unprovoked_410),
    ("forwarded watches", forwarded_watches_lose_nothing),
    ("strict order", strict_order),
    ("convergence", convergence),
    ("cached reads show own writes", cached_reads_show_own_writes),
];

macro_rules! ensure {
    ($holds:expr, $($complaint:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($complaint)+));
        }
    };
}

/// Gives the excuses that it took.
pub fn judge(truth: &Cluster, record: &Record) -> Result<BTreeSet<&'static str>, String> {
    let history = History::new(truth, record);
    for (index, exchange) in history.exchanges() {
        for (name, check) in CHECKS {
            check(&history, index, exchange)
                .map_err(|complaint| format!("{name}: exchange {index} {complaint}"))?;
        }
    }
    Ok(history.excuses.take())
}

/// Promise 1. A list from memory may lag, but not behind what the client asked for.
pub fn true_lists(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let Some(listing) = exchange.listing() else {
        return Ok(());
    };
    let (record, state) = (history.record, state_of(listing));
    ensure!(
        listing.objects.is_sorted_by(|a, b| a.0.0 < b.0.0),
        "is out of order"
    );
    ensure!(
        listing.rv >= listing.oldest,
        "is older than {}",
        listing.oldest
    );
    ensure!(
        listing.skipped.0 & !record.skippable.0 == 0,
        "skips {:?}",
        listing.skipped
    );
    let is_exact = !listing.promise.may_be_cached();
    let oldest = if is_exact { listing.rv } else { listing.oldest };
    let newest = if record.may_be_inexact(exchange.asked, listing) {
        Revision::MAX
    } else {
        listing.rv
    };
    let changes = history.truth.changes(exchange.query.selector);
    let wrong_object = |set: Set| {
        (0..state.len()).find(|id| match set.holds(Id(*id)) {
            _ if listing.skipped.holds(Id(*id)) && state[*id] == 0 => false,
            true if was_true(changes, *id, state[*id], oldest, newest) => false,
            true => {
                let mut shown = changes
                    .iter()
                    .filter(|it| it.id.0 == *id && it.rv <= oldest);
                is_exact
                    || state[*id] != 0
                    || !shown.next_back().is_some_and(|it| history.was_hidden(it))
            }
            false => state[*id] != 0,
        })
    };
    let mut sets = record.sets_during(exchange.asked, listing.served);
    ensure!(
        sets.any(|set| wrong_object(set).is_none()),
        "lists {state:?} at {}",
        listing.rv
    );
    Ok(())
}

/// Promise 2. A namespace's events have no gap, and at rest none is missing.
pub fn no_silent_loss(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    let changes = history.truth.changes(exchange.query.selector);
    for ((at, item), held) in history.items(index) {
        let Item::Change(change) = item else { continue };
        ensure!(bit(changes, *change) != 0, "invents {change:?}");
        if history.record.steady(held.since, *at).holds(change.id) {
            let mut earlier = held
                .lacks(changes)
                .take_while(|lacked| lacked.rv < change.rv);
            let skipped = earlier
                .find(|lacked| lacked.id.space() == change.id.space() && !history.was_lost(lacked));
            ensure!(skipped.is_none(), "skips {skipped:?}");
        }
    }
    if exchange.is_at_rest() {
        let held = history.last(index);
        let steady = history.record.steady(held.since, Time::MAX);
        let lost = held
            .lacks(changes)
            .find(|change| steady.holds(change.id) && !history.was_lost(change));
        ensure!(lost.is_none(), "never gets {lost:?}");
    }
    Ok(())
}

/// Promise 3.
pub fn order(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    let mut latest = [(0, 0); SPACES];
    for (_, change) in exchange.changes() {
        let latest = &mut latest[change.id.space().0];
        ensure!(
            *latest <= (change.rv, change.id.0),
            "gets {change:?} out of its namespace's order"
        );
        *latest = (change.rv, change.id.0);
    }
    let own: Vec<_> = exchange.changes().map(|(_, change)| change).collect();
    if own.len() < 2 {
        return Ok(());
    }
    for (other_index, other) in history.exchanges().take(index) {
        if other.has_query_of(exchange) && exchange.asked < other.ended() {
            let places = other
                .changes()
                .filter_map(|(_, change)| own.iter().position(|own| *own == change));
            ensure!(
                places.is_sorted(),
                "and exchange {other_index} see different orders"
            );
        }
    }
    Ok(())
}

/// Promise 4.
pub fn no_repeats(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    let changes = history.truth.changes(exchange.query.selector);
    // In a shared feed, a change can share its revision with one that the watch does not select.
    let all = history.truth.changes(Selector::Everything);
    let before = &history.holdings[index][0];
    let mut sent = 0;
    for (at, change) in exchange.changes() {
        let bit = bit(changes, change);
        ensure!(sent & bit == 0, "gets {change:?} twice");
        sent |= bit;
        match &exchange.start {
            Start::Snapshot(listing) => {
                let shown = match listing.promise {
                    Promise::Fresh | Promise::Exact | Promise::Elsewhere => listing.rv,
                    Promise::Any | Promise::OwnWrites => state_of(listing)[change.id.0],
                };
                ensure!(
                    change.rv > shown,
                    "gets {change:?}, which its snapshot showed"
                );
            }
            Start::Resume(point) => {
                let listed = before.listed & bit != 0 && change.rv <= point.rv;
                let repeat = listed || before.received & bit != 0;
                let excused = || {
                    was_disorderly(all, history.record, exchange, change, at)
                        || history.excuse(
                            "a repeat follows a doubtful list",
                            follows_doubtful_list(history, exchange),
                        )
                };
                ensure!(
                    !repeat || excused(),
                    "repeats {change:?}, which came in order"
                );
            }
            Start::List(_) => {}
        }
    }
    Ok(())
}

/// Promise 4. A repeat only restates what the client holds.
pub fn never_backwards(history: &History, index: usize, _: &Exchange) -> Verdict {
    for ((_, item), held) in history.items(index) {
        if let Item::Change(change) = item {
            let newest = held.newest[change.id.0];
            ensure!(
                change.rv >= newest || history.was_hidden(change),
                "gets {change:?}, though it holds {newest}"
            );
        }
    }
    Ok(())
}

/// Promise 5.
pub fn monotonic_bookmarks(_: &History, _: usize, exchange: &Exchange) -> Verdict {
    let mut highest = 0;
    for (_, item) in &exchange.items {
        if let Item::Bookmark(rv) | Item::Synced(rv) = item {
            ensure!(*rv >= highest, "gets bookmark {rv} after {highest}");
        }
        highest = highest.max(item.rv());
    }
    Ok(())
}

/// Promise 6. Whatever is higher came after the write's commit, so the cap runs at least from there.
pub fn own_writes_are_not_overtaken(
    history: &History,
    index: usize,
    exchange: &Exchange,
) -> Verdict {
    let changes = history.truth.changes(exchange.query.selector);
    for ((at, item), held) in history.items(index) {
        for write in &history.record.writes {
            if write.ordered && write.rv < item.rv() && *at < write.committed + micros(WRITE_WAIT) {
                let lacked = held
                    .lacks(changes)
                    .any(|change| change.result() == write.rv && !history.was_hidden(change));
                let member = history.record.steady(held.since, *at).holds(write.id);
                ensure!(!(lacked && member), "gets {item:?} before {write:?}");
            }
        }
    }
    Ok(())
}

/// Promise 7.
pub fn no_needless_410(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let (Start::Resume(point), Some((refused, End::Refused(cause)))) =
        (&exchange.start, exchange.end)
    else {
        return Ok(());
    };
    let (record, earlier) = (history.record, &history.record.exchanges[point.exchange]);
    let last = &earlier.items[point.items.saturating_sub(1)..];
    let handed_out = match (&earlier.start, last, earlier.end) {
        (Start::List(listing), ..)
            if !matches!(listing.promise, Promise::Exact | Promise::Elsewhere) =>
        {
            earlier.asked
        }
        (_, [(at, Item::Bookmark(_))], Some((_, End::Closed))) if point.items > 0 => *at,
        _ => return Ok(()),
    };
    // When a query is closed for idleness, its clients may move to another encoding's.
    let has_sibling = history.exchanges().any(|(_, other)| {
        other.query.selector == exchange.query.selector
            && !other.has_query_of(exchange)
            && other.asked + micros(LIST_PATIENCE) < refused
    });
    // Such a refusal stands for every later watch from that resourceVersion.
    let was_doubted = history.exchanges().any(|(_, other)| {
        other.has_query_of(exchange)
            && matches!(other.start, Start::Resume(from) if from.rv >= point.rv)
            && matches!(other.end, Some((at, End::Refused(Gone::IncompleteList))) if at < refused)
    });
    let has_waited = earlier
        .listing()
        .is_some_and(|it| it.served >= earlier.asked + LONGEST_WAIT);
    let is_too_old = |name, applies| history.excuse(name, cause == Gone::TooOld && applies);
    let excused = refused > handed_out + micros(LIST_PATIENCE)
        || !earlier.has_query_of(exchange)
        || history.excuse(
            "a refusal follows a set change",
            record.set_changed(handed_out, refused),
        )
        || history.excuse(
            "a refusal follows its cause",
            record.explains(cause, handed_out, refused),
        )
        || is_too_old(
            "a refusal follows a feed's end",
            record.may_have_lost_a_feed(handed_out, refused),
        )
        || is_too_old("a refusal follows a list that waited in vain", has_waited)
        || is_too_old("a refusal follows another encoding's feed", has_sibling)
        || is_too_old("a refusal follows one for a doubtful list", was_doubted)
        || history.excuse(
            "a refusal names a doubtful list",
            cause == Gone::IncompleteList && names_doubtful_list(history, exchange, point.rv),
        );
    ensure!(excused, "is refused at {}: {cause}", point.rv);
    Ok(())
}

/// An open watch outlasts quiet namespaces, compaction and set changes, with or without bookmarks.
pub fn no_unprovoked_410(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let Some((at, End::Gone(cause))) = exchange.end else {
        return Ok(());
    };
    let is_explained = history.record.explains(cause, exchange.asked, at);
    ensure!(
        history.excuse("a 410 follows its cause", is_explained),
        "ends with a 410: {cause}"
    );
    Ok(())
}

/// Promise 2, for a watch that names one namespace: upstream sends what lies above its start.
pub fn forwarded_watches_lose_nothing(
    history: &History,
    index: usize,
    exchange: &Exchange,
) -> Verdict {
    let changes = history.truth.changes(exchange.query.selector);
    for watch in history
        .record
        .forwarded
        .iter()
        .filter(|watch| watch.list == index)
    {
        let (held, served) = (
            &history.holdings[index][0],
            exchange.listing().map_or(0, |it| it.served),
        );
        let is_due = history.record.steady(held.since, served).has(watch.space);
        let lost = held.lacks(changes).find(|change| {
            change.id.space() == watch.space
                && change.rv <= watch.start
                && !history.was_hidden(change)
        });
        ensure!(
            !is_due || lost.is_none(),
            "is followed by {watch:?}, which never gets {lost:?}"
        );
    }
    Ok(())
}

/// Promise 8, up to the first set change. What a resume may repeat is left to promise 4.
pub fn strict_order(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    let from = match &exchange.start {
        _ if history.record.order != Order::Strict => return Ok(()),
        Start::List(listing) | Start::Snapshot(listing) => listing.rv,
        Start::Resume(point) => point.rv,
    };
    if history.record.skippable != Set(0) {
        return Ok(());
    }
    let since = exchange.asked;
    let set = history.record.set_at(since);
    let change_of_set = history.record.sets.iter().find(|(at, _)| *at > since);
    let until = change_of_set.map_or(Time::MAX, |(at, _)| *at);

    let (truth, held) = (
        history.truth.changes(exchange.query.selector),
        history.last(index),
    );
    let mut expected = truth
        .iter()
        .filter(|change| change.rv > from && set.holds(change.id));
    for (_, change) in exchange
        .changes()
        .filter(|(at, change)| *at < until && change.rv > from)
    {
        let may_lack =
            |due: &Change| held.collapsed & bit(truth, *due) != 0 || history.was_hidden(due);
        let due = expected.find(|due| **due == change || !may_lack(due));
        ensure!(due == Some(&change), "gets {change:?} in place of {due:?}");
    }
    Ok(())
}

/// At rest, an informer's cache equals the truth.
pub fn convergence(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    if exchange.is_at_rest() {
        let set = history.record.set_at(Time::MAX);
        let truth = history
            .truth
            .state(exchange.query.selector, set, Revision::MAX);
        let (held, record) = (history.last(index), history.record);
        let (cache, changes) = (held.cache, history.truth.changes(exchange.query.selector));
        let is_excused = |id: usize| {
            // An object that only another feed's list has shown can outlive its deletion there.
            let mut version = changes
                .iter()
                .filter(|it| it.id.0 == id && it.rv == cache[id]);
            let is_foreign = held.is_from_elsewhere || has_changed_feed(history, exchange);
            (held.is_from_elsewhere && !record.steady(held.since, Time::MAX).holds(Id(id)))
                || (is_foreign && version.any(|it| history.was_lost(it)))
        };
        ensure!(
            (0..cache.len()).all(|id| cache[id] == truth[id] || is_excused(id)),
            "leaves the cache at {cache:?}, not {truth:?}"
        );
    }
    Ok(())
}

/// Whether a watch goes back to the list of a query with another feed.
fn has_changed_feed(history: &History, exchange: &Exchange) -> bool {
    let Start::Resume(point) = exchange.start else {
        return false;
    };
    let earlier = &history.record.exchanges[point.exchange];
    !earlier.has_query_of(exchange) || has_changed_feed(history, earlier)
}

/// A cached list shows every write through nsmux that was answered before the list was asked for.
pub fn cached_reads_show_own_writes(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let Some(listing) = exchange
        .listing()
        .filter(|listing| listing.promise == Promise::OwnWrites)
    else {
        return Ok(());
    };
    let changes = history.truth.changes(exchange.query.selector);
    let (set, state) = (
        history.record.steady(exchange.asked, listing.served),
        state_of(listing),
    );
    for write in &history.record.writes {
        if write.answered.is_some_and(|at| at < exchange.asked) && set.holds(write.id) {
            let shown = was_true(
                changes,
                write.id.0,
                state[write.id.0],
                write.rv,
                Revision::MAX,
            );
            ensure!(shown, "does not show {write:?}");
        }
    }
    Ok(())
}

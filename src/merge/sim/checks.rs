//! One check for each promise. They see the record and the true history, and nothing of the core.

use super::{
    cluster::{Change, Cluster, Id, Revision, SPACES, Selector},
    holdings::{History, bit, state_of, was_true},
    record::{End, Exchange, Item, Record, Source, Start, Time, WRITE_WAIT, micros},
};
use crate::merge::{LIST_PATIENCE, Order};

pub type Verdict = Result<(), String>;
pub type Check = fn(&History, usize, &Exchange) -> Verdict;

const CHECKS: [(&str, Check); 10] = [
    ("true lists", true_lists),
    ("no silent loss", no_silent_loss),
    ("order", order),
    ("no repeats", no_repeats),
    ("monotonic bookmarks", monotonic_bookmarks),
    ("own writes are not overtaken", own_writes_are_not_overtaken),
    ("no needless 410", no_needless_410),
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

pub fn judge(truth: &Cluster, record: &Record) -> Verdict {
    let history = History::new(truth, record);
    for (index, exchange) in history.exchanges() {
        for (name, check) in CHECKS {
            check(&history, index, exchange)
                .map_err(|complaint| format!("{name}: exchange {index} {complaint}"))?;
        }
    }
    Ok(())
}

/// Promise 1. A list from the store may lag, but not behind what the client asked for.
pub fn true_lists(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let Some(listing) = exchange.listing() else {
        return Ok(());
    };
    let (set, state) = (history.record.set_at(listing.served), state_of(listing));
    ensure!(
        listing.objects.is_sorted_by(|a, b| a.0.0 < b.0.0),
        "is out of order"
    );
    ensure!(
        listing.rv >= listing.oldest,
        "is older than {}",
        listing.oldest
    );
    if !matches!(listing.source, Source::Store | Source::Cached) {
        let truth = history.truth.state(exchange.selector, set, listing.rv);
        ensure!(state == truth, "lists {state:?}, not {truth:?}");
        return Ok(());
    }
    let changes = history.truth.changes(exchange.selector);
    for (id, version) in state.into_iter().enumerate() {
        let right = if set.holds(Id(id)) {
            was_true(changes, id, version, listing.oldest, listing.rv)
        } else {
            version == 0
        };
        ensure!(right, "lists object {id} at {version}");
    }
    Ok(())
}

/// Promise 2. A namespace's events have no gap, and at rest none is missing.
pub fn no_silent_loss(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    let changes = history.truth.changes(exchange.selector);
    for ((at, item), held) in history.items(index) {
        let Item::Change(change) = item else { continue };
        ensure!(bit(changes, *change) != 0, "invents {change:?}");
        if history.record.steady(held.since, *at).holds(change.id) {
            let mut earlier = held
                .lacks(changes)
                .take_while(|lacked| lacked.rv < change.rv);
            let skipped = earlier.find(|lacked| lacked.id.space() == change.id.space());
            ensure!(skipped.is_none(), "skips {skipped:?}");
        }
    }
    if exchange.is_at_rest() {
        let held = history.last(index);
        let steady = history.record.steady(held.since, Time::MAX);
        let lost = held.lacks(changes).find(|change| steady.holds(change.id));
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
        if other.selector == exchange.selector && exchange.asked < other.ended() {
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
    let changes = history.truth.changes(exchange.selector);
    let before = &history.holdings[index][0];
    let mut sent = 0;
    for (at, change) in exchange.changes() {
        let bit = bit(changes, change);
        ensure!(sent & bit == 0, "gets {change:?} twice");
        sent |= bit;
        match &exchange.start {
            Start::Snapshot(listing) => {
                let shown = match listing.source {
                    Source::Store => state_of(listing)[change.id.0],
                    _ => listing.rv,
                };
                ensure!(
                    change.rv > shown,
                    "gets {change:?}, which its snapshot showed"
                );
            }
            Start::Resume(point) => {
                let listed = before.listed & bit != 0 && change.rv <= point.rv;
                let repeat = listed || before.received & bit != 0;
                ensure!(
                    !repeat || was_disorderly(history, exchange.selector, change, at),
                    "repeats {change:?}, which came in order"
                );
            }
            Start::List(_) => {}
        }
    }
    Ok(())
}

/// Whether a change overtook, was overtaken or shares its revision.
fn was_disorderly(history: &History, selector: Selector, change: Change, sent: Time) -> bool {
    let changes = history.truth.changes(selector);
    let shares = changes.iter().filter(|other| other.rv == change.rv).count() > 1;
    let arrivals = history
        .record
        .arrivals
        .iter()
        .filter(|(query, _)| *query == selector);
    let arrivals: Vec<Revision> = arrivals.map(|(_, rv)| *rv).collect();
    let first = arrivals.iter().position(|rv| *rv == change.rv).unwrap_or(0);
    let last = arrivals
        .iter()
        .rposition(|rv| *rv == change.rv)
        .unwrap_or(0);
    // The bookmark that ends a set change overtakes whatever is on its way.
    let set_changed = history.record.sets[1..]
        .iter()
        .any(|(since, _)| *since < sent);
    shares
        || arrivals[..last].iter().any(|rv| *rv > change.rv)
        || arrivals[first..].iter().any(|rv| *rv < change.rv)
        || set_changed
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
    let changes = history.truth.changes(exchange.selector);
    for ((at, item), held) in history.items(index) {
        for write in &history.record.writes {
            if write.ordered && write.rv < item.rv() && *at < write.committed + micros(WRITE_WAIT) {
                let lacked = held
                    .lacks(changes)
                    .any(|change| change.result() == write.rv);
                let member = history.record.steady(held.since, *at).holds(write.id);
                ensure!(!(lacked && member), "gets {item:?} before {write:?}");
            }
        }
    }
    Ok(())
}

/// Promise 7. No bookmark can be higher than the feed has come, so an eviction that has reached it
/// excuses a 410 even if it came first.
pub fn no_needless_410(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let (Start::Resume(point), Some((refused, End::Refused(cause)))) =
        (&exchange.start, exchange.end)
    else {
        return Ok(());
    };
    let earlier = &history.record.exchanges[point.exchange];
    let (handed_out, bookmark) = match (
        &earlier.start,
        &earlier.items[point.items.saturating_sub(1)..],
        earlier.end,
    ) {
        (Start::List(listing), ..) if matches!(listing.source, Source::Forced | Source::Exact) => {
            return Ok(());
        }
        (Start::List(listing), ..) => (listing.served, false),
        (_, [(at, Item::Bookmark(_))], Some((_, End::Closed))) if point.items > 0 => (*at, true),
        _ => return Ok(()),
    };
    let excused = history.record.upsets.iter().any(|upset| {
        let applies = upset
            .selector
            .is_none_or(|selector| selector == exchange.selector)
            && upset.evicted.is_none_or(|evicted| evicted >= point.rv);
        applies
            && upset.at <= refused
            && (upset.at > handed_out || (bookmark && upset.evicted.is_some()))
    });
    ensure!(
        excused || refused > handed_out + micros(LIST_PATIENCE),
        "is refused at {}: {cause}",
        point.rv
    );
    Ok(())
}

/// Promise 8, up to the first set change. What a resume may repeat is left to promise 4.
pub fn strict_order(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    let from = match &exchange.start {
        _ if history.record.order != Order::Strict => return Ok(()),
        Start::List(listing) | Start::Snapshot(listing) => listing.rv,
        Start::Resume(point) => point.rv,
    };
    let since = history.holdings[index][0].since.max(exchange.asked);
    let set = history.record.set_at(since);
    let change_of_set = history.record.sets.iter().find(|(at, _)| *at > since);
    let until = change_of_set.map_or(Time::MAX, |(at, _)| *at);

    let changes = history.truth.changes(exchange.selector).iter();
    let mut expected = changes.filter(|change| change.rv > from && set.holds(change.id));
    for (_, change) in exchange
        .changes()
        .filter(|(at, change)| *at < until && change.rv > from)
    {
        let due = expected.next();
        ensure!(due == Some(&change), "gets {change:?} in place of {due:?}");
    }
    Ok(())
}

/// At rest, an informer's cache equals the truth.
pub fn convergence(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    if exchange.is_at_rest() {
        let set = history.record.set_at(Time::MAX);
        let truth = history.truth.state(exchange.selector, set, Revision::MAX);
        let cache = history.last(index).cache;
        ensure!(
            cache == truth,
            "leaves the cache at {cache:?}, not {truth:?}"
        );
    }
    Ok(())
}

/// A cached list shows every write through nsmux that was answered before the list was asked for.
pub fn cached_reads_show_own_writes(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let Some(listing) = exchange
        .listing()
        .filter(|listing| listing.source == Source::Cached)
    else {
        return Ok(());
    };
    let changes = history.truth.changes(exchange.selector);
    let (set, state) = (history.record.set_at(listing.served), state_of(listing));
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

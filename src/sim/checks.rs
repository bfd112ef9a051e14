//! One check for each promise. They see the record and the true history, and nothing of the core.

use super::{
    cluster::{Change, Cluster, Id, Revision, SPACES, Selector, Set},
    holdings::{History, Holding, bit, state_of, was_true},
    record::{
        End, Exchange, IDLE_TIMEOUT, Item, Listing, Promise, Record, Start, Time, WRITE_WAIT,
        micros,
    },
};
use crate::merge::{Gone, JOURNAL_LIFETIME, LIST_PATIENCE, Order};

pub type Verdict = Result<(), String>;
pub type Check = fn(&History, usize, &Exchange) -> Verdict;

const CHECKS: [(&str, Check); 12] = [
    ("true lists", true_lists),
    ("no silent loss", no_silent_loss),
    ("order", order),
    ("no repeats", no_repeats),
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
    let is_exact = matches!(listing.promise, Promise::Fresh | Promise::Exact);
    let oldest = if is_exact { listing.rv } else { listing.oldest };
    let newest = if listing.served < record.first_lag {
        listing.rv
    } else {
        Revision::MAX
    };
    let changes = history.truth.changes(exchange.query.selector);
    let wrong_object = |set: Set| {
        (0..state.len()).find(|id| match set.holds(Id(*id)) {
            _ if listing.skipped.holds(Id(*id)) && state[*id] == 0 => false,
            // A list from memory lacks an object that escaped the proof of progress.
            true if !is_exact && state[*id] == 0 && record.escaped.holds(Id(*id)) => {
                !was_true(changes, *id, 0, oldest, Revision::MAX)
            }
            true => !was_true(changes, *id, state[*id], oldest, newest),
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

/// The namespaces in which every change since `since` is due.
fn followed(history: &History, since: Time, until: Time) -> Set {
    Set(history.record.steady(since, until).0 & !history.record.escaped.0)
}

/// Promise 2. A namespace's events have no gap, and at rest none is missing.
pub fn no_silent_loss(history: &History, index: usize, exchange: &Exchange) -> Verdict {
    let changes = history.truth.changes(exchange.query.selector);
    for ((at, item), held) in history.items(index) {
        let Item::Change(change) = item else { continue };
        ensure!(bit(changes, *change) != 0, "invents {change:?}");
        if followed(history, held.since, *at).holds(change.id) {
            let mut earlier = held
                .lacks(changes)
                .take_while(|lacked| lacked.rv < change.rv);
            let skipped = earlier.find(|lacked| lacked.id.space() == change.id.space());
            ensure!(skipped.is_none(), "skips {skipped:?}");
        }
    }
    if exchange.is_at_rest() {
        let held = history.last(index);
        let steady = followed(history, held.since, Time::MAX);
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
    let before = &history.holdings[index][0];
    let mut sent = 0;
    for (at, change) in exchange.changes() {
        let bit = bit(changes, change);
        ensure!(sent & bit == 0, "gets {change:?} twice");
        sent |= bit;
        match &exchange.start {
            Start::Snapshot(listing) => {
                let shown = match listing.promise {
                    Promise::Fresh | Promise::Exact => listing.rv,
                    Promise::Any | Promise::OwnWrites => state_of(listing)[change.id.0],
                };
                ensure!(
                    change.rv > shown || at > history.record.first_lag,
                    "gets {change:?}, which its snapshot showed"
                );
            }
            Start::Resume(point) => {
                let listed = before.listed & bit != 0 && change.rv <= point.rv;
                let repeat = listed || before.received & bit != 0;
                let excused = || {
                    // A wider query's feed may serve it.
                    [exchange.query.selector, Selector::Everything]
                        .into_iter()
                        .any(|selector| was_disorderly(history, selector, change, at))
                        || at > history.record.first_lag
                        || follows_doubtful_list(history, exchange)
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

/// A client that was sent back for such a list, and resumes from there, gets the rest again too.
fn follows_doubtful_list(history: &History, watch: &Exchange) -> bool {
    let Start::Resume(point) = watch.start else {
        return false;
    };
    names_doubtful_list(history, watch, point.rv)
        || follows_doubtful_list(history, &history.record.exchanges[point.exchange])
}

/// Whether `rv` is also that of another feed's list from memory, which lacked a change or could
/// not be shown in time to lack none.
fn names_doubtful_list(history: &History, watch: &Exchange, rv: Revision) -> bool {
    let lacked_a_change = |other: &Exchange, listing: &Listing| {
        let changes = history.truth.changes(other.query.selector);
        let held = Holding::listed(history.record, other.asked, listing, changes, changes);
        // A list looks the same whether or not it knew of an object that came and went.
        let was_on_its_way = |change: &Change| {
            state_of(listing)[change.id.0] == 0
                && history.record.arrivals.iter().any(|(selector, rv, at)| {
                    let feeds = [other.query.selector, Selector::Everything];
                    *rv == change.rv && *at > other.asked && feeds.contains(selector)
                })
        };
        let unseen = changes.iter().filter(|change| was_on_its_way(change));
        (held.lacks(changes).chain(unseen)).any(|change| change.rv <= rv)
    };
    let after_fault = history.record.first_fault < watch.ended();
    history.exchanges().any(|(_, other)| {
        other.listing().is_some_and(|listing| {
            let may_be_cached = matches!(listing.promise, Promise::Any | Promise::OwnWrites);
            let is_foreign = !other.has_query_of(watch);
            let was_dropped = other.asked + micros(IDLE_TIMEOUT) <= watch.asked;
            may_be_cached
                && listing.rv == rv
                && (after_fault || (is_foreign && (was_dropped || lacked_a_change(other, listing))))
        })
    })
}

/// Whether a change overtook, was overtaken or shares its revision.
fn was_disorderly(history: &History, selector: Selector, change: Change, sent: Time) -> bool {
    let changes = history.truth.changes(selector);
    let shares = changes.iter().filter(|other| other.rv == change.rv).count() > 1;
    let arrivals = history
        .record
        .arrivals
        .iter()
        .filter(|(query, ..)| *query == selector);
    let arrivals: Vec<Revision> = arrivals.map(|(_, rv, _)| *rv).collect();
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
        || history.record.skippable != Set(0)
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
                    .any(|change| change.result() == write.rv);
                let member = followed(history, held.since, *at).holds(write.id);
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
        (Start::List(listing), ..) if listing.promise != Promise::Exact => earlier.asked,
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
    let excused = refused > handed_out + micros(LIST_PATIENCE)
        || refused > record.first_fault
        || record.sets.len() > 1
        || !earlier.has_query_of(exchange)
        || (cause == Gone::TooOld && (has_sibling || was_doubted))
        || (cause == Gone::Evicted && refused > micros(JOURNAL_LIFETIME))
        || (cause == Gone::IncompleteList && names_doubtful_list(history, exchange, point.rv));
    ensure!(excused, "is refused at {}: {cause}", point.rv);
    Ok(())
}

/// An open watch outlasts quiet namespaces, compaction and set changes, with or without bookmarks.
pub fn no_unprovoked_410(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let Some((at, End::Gone(cause))) = exchange.end else {
        return Ok(());
    };
    // Clients read only now and then.
    let excused = at > history.record.first_fault || cause == Gone::FellBehind
        || (cause == Gone::BadEvent && history.record.escaped != Set(0))
        // A feed that began while the set was empty learns only later that its encoding is refused.
        || (cause == Gone::NotAcceptable && history.record.sets.iter().any(|(_, set)| set.0 == 0));
    ensure!(
        excused && cause != Gone::TaskEnded,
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
        let is_due = followed(history, held.since, served).has(watch.space);
        let lost = held
            .lacks(changes)
            .find(|change| change.id.space() == watch.space && change.rv <= watch.start);
        ensure!(
            !is_due || lost.is_none(),
            "is followed by {watch:?}, which never gets {lost:?}"
        );
    }
    Ok(())
}

/// Promise 8, up to the first set change. What a resume may repeat is left to promise 4.
pub fn strict_order(history: &History, _: usize, exchange: &Exchange) -> Verdict {
    let from = match &exchange.start {
        _ if history.record.order != Order::Strict => return Ok(()),
        Start::List(listing) | Start::Snapshot(listing) => listing.rv,
        Start::Resume(point) => point.rv,
    };
    if history.record.skippable != Set(0) || history.record.escaped != Set(0) {
        return Ok(());
    }
    let since = exchange.asked;
    let set = history.record.set_at(since);
    let change_of_set = history.record.sets.iter().find(|(at, _)| *at > since);
    let until = change_of_set.map_or(Time::MAX, |(at, _)| *at);

    let changes = history.truth.changes(exchange.query.selector).iter();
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
        let truth = history
            .truth
            .state(exchange.query.selector, set, Revision::MAX);
        let cache = history.last(index).cache;
        // An object that only another feed's list has shown can outlive its deletion there.
        let is_excused =
            |id: usize| history.record.escaped.holds(Id(id)) && has_changed_feed(history, exchange);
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

//! From a write to its event at each of many watchers.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use futures::future::{join, join_all};
use tokio::time::sleep_until;

use crate::{
    audience::Audience,
    contender::{Contender, Server},
    plot::Point,
    process::{cpu_time, resident},
    results::{Bound, Results, percentile},
    stage::Stage,
};

/// Writes whose events are checked but not timed, while buffers and caches warm up.
const WARM_UP: usize = 3;
/// Writes in a row to one contender. A machine's speed drifts, so turns must be short.
const TURN: usize = 10;
const BURST: usize = 300;
/// A burst is over in a second, and two in a row can differ by a third.
const BURSTS_PER_ROUND: usize = 3;

#[derive(Default)]
pub struct Measured {
    /// In milliseconds, one for each delivery.
    pub latencies: Vec<f64>,
    pub cpu: Option<Duration>,
    /// In MiB, with the watchers still connected.
    pub resident: f64,
}

impl Measured {
    pub fn add(&mut self, other: Self) {
        self.latencies.extend(other.latencies);
        self.cpu = other.cpu.map(|cpu| cpu + self.cpu.unwrap_or_default());
        self.resident = self.resident.max(other.resident);
    }

    pub fn p(&mut self, rank: f64) -> f64 {
        percentile(&mut self.latencies, rank)
    }

    pub fn microseconds_per_delivery(&self) -> f64 {
        self.cpu.map_or(f64::NAN, |cpu| {
            cpu.as_secs_f64() * 1e6 / self.latencies.len() as f64
        })
    }
}

pub async fn latency(stage: &Stage, results: &mut Results) {
    let options = &stage.options;
    for &watchers in &options.watchers {
        let mut totals = BTreeMap::<Contender, Measured>::new();
        for round in 1..=options.rounds {
            let servers = join_all(Contender::ALL.map(|contender| contender.start(stage))).await;
            let all = steady(stage, &servers, stage.usual_namespaces(), watchers).await;
            for (contender, mut measured) in Contender::ALL.into_iter().zip(all) {
                let (p50, p99) = (measured.p(0.5), measured.p(0.99));
                eprintln!(
                    "{watchers} watchers, round {round}, {}: p50 {p50:.2} ms, p99 {p99:.2} ms",
                    contender.name()
                );
                totals.entry(contender).or_default().add(measured);
            }
        }
        let crowd = watchers >= 1000;
        let (p50_bound, p50_peer) = if crowd {
            (1.2, Contender::Relay)
        } else {
            (1.1, Contender::ApiServer)
        };
        let mut row = |what: &str,
                       unit,
                       target: Option<(f64, Contender)>,
                       figure: fn(&mut Measured) -> f64| {
            let figures = totals
                .iter_mut()
                .map(|(contender, measured)| (contender.name(), figure(measured)));
            let row = results.row(format!("{watchers} watching, {what}"), unit, figures);
            if let Some((ratio, peer)) = target {
                row.against(peer.name(), Bound::AtMost(ratio));
            }
        };
        row(
            "write to event, p50",
            "ms",
            (crowd || watchers == 1).then_some((p50_bound, p50_peer)),
            |measured| measured.p(0.5),
        );
        row(
            "write to event, p99",
            "ms",
            crowd.then_some((1.5, Contender::Relay)),
            |measured| measured.p(0.99),
        );
        if crowd {
            row(
                "CPU per delivery",
                "µs",
                Some((1.3, Contender::Relay)),
                |measured| measured.microseconds_per_delivery(),
            );
        }
        for (contender, mut measured) in totals {
            results.latency.push(Point {
                contender: contender.name(),
                watchers,
                p50: measured.p(0.5),
                p99: measured.p(0.99),
            });
        }
    }
}

pub async fn burst(stage: &Stage, results: &mut Results) {
    let watchers = stage.options.most_watchers();
    let mut rates = BTreeMap::<Contender, Vec<f64>>::new();
    let mut ceilings = Vec::new();
    for burst in 1..=stage.options.rounds * BURSTS_PER_ROUND {
        let began = Instant::now();
        stage.write_burst(Contender::Nsmux.lane(), BURST).await;
        ceilings.push((watchers * BURST) as f64 / began.elapsed().as_secs_f64() / 1000.0);
        for contender in shuffled(Contender::ALL) {
            let server = contender.start(stage).await;
            let Some(rate) = flood(stage, &server, watchers).await else {
                // The API server does that to watchers that fall behind, also through a proxy.
                assert!(contender != Contender::Nsmux, "nsmux ended a watch early");
                let name = contender.name();
                results.note(&format!(
                    "Burst {burst} does not count for the {name}, where a watch was ended early."
                ));
                continue;
            };
            eprintln!(
                "burst {burst}, {}: {rate:.0} deliveries a second",
                contender.name()
            );
            rates.entry(contender).or_default().push(rate / 1000.0);
        }
    }
    let figures = rates
        .iter_mut()
        .map(|(contender, rates)| (contender.name(), percentile(rates, 0.5)));
    let work = format!("{watchers} watching, burst of {BURST} writes");
    results
        .row(work, "thousand deliveries/s", figures)
        .against(Contender::ApiServer.name(), Bound::AtLeast(5.0));
    results.note(&format!(
        "If delivery cost nothing, the API server's write rate would hold a burst to {:.0} thousand deliveries/s.",
        percentile(&mut ceilings, 0.5)
    ));
}

/// Deliveries a second, from a burst's first write to its last event.
async fn flood(stage: &Stage, server: &Server, watchers: usize) -> Option<f64> {
    let audience = Audience::gather(stage, server, watchers, BURST).await;
    let began = Instant::now();
    stage.write_burst(server.lane, BURST).await;
    let arrivals = audience.arrivals().await?;
    let last = arrivals.iter().flat_map(|(times, _)| times).max();
    Some((watchers * BURST) as f64 / (*last.expect("an event") - began).as_secs_f64())
}

/// Writes at a fixed rate, whatever the replies do, to each server's lane in turn. Latency counts
/// from when a write was sent.
pub async fn steady(
    stage: &Stage,
    servers: &[Server],
    namespaces: &[String],
    watchers: usize,
) -> Vec<Measured> {
    let options = &stage.options;
    let rate = options.rate.unwrap_or((10_000 / watchers).clamp(1, 100));
    // A slow write is slow for every watcher, so a p99 needs hundreds of them.
    let seconds = options.seconds.unwrap_or((300 / rate).clamp(1, 15));
    let writes = WARM_UP + rate * seconds;
    let mut audiences = Vec::new();
    for server in servers {
        audiences.push(Audience::gather(stage, server, watchers, writes).await);
    }

    let period = Duration::from_secs_f64(1.0 / rate as f64);
    let start = tokio::time::Instant::now() + Duration::from_millis(500);
    let due = |slot: usize| start + period * slot as u32;
    let take_turn = async |server: &Server, turn: Turn| {
        let (first, end) = (turn.slot, turn.slot + turn.numbers.len());
        let timed = turn.numbers.start >= WARM_UP;
        let write = async |(number, slot)| {
            sleep_until(due(slot)).await;
            let sent = Instant::now();
            stage.write(server.lane, namespaces, number).await;
            sent
        };
        // In the lull before a write, since reading it takes time too.
        let cpu_before = async |slot| {
            sleep_until(due(slot) - period / 4).await;
            cpu_time(server.pid)
        };
        let cpu = join(cpu_before(first), cpu_before(end));
        let (sent, (before, after)) =
            join(join_all(turn.numbers.zip(first..).map(write)), cpu).await;
        let cpu = after.zip(before).filter(|_| timed);
        (
            sent,
            cpu.map(|(after, before)| after.saturating_sub(before)),
        )
    };
    let take_turns = |(server, turns): (_, Vec<Turn>)| {
        join_all(turns.into_iter().map(move |turn| take_turn(server, turn)))
    };
    let plan = servers.iter().zip(schedule(servers.len(), writes));
    let taken = join_all(plan.map(take_turns)).await;

    let mut all = Vec::new();
    for ((server, audience), turns) in servers.iter().zip(audiences).zip(taken) {
        let sent: Vec<_> = turns.iter().flat_map(|(sent, _)| sent).collect();
        let arrivals = audience.arrivals().await.expect("a watch ended early");
        let timed = arrivals
            .iter()
            .flat_map(|(times, _)| times.iter().zip(&sent).skip(WARM_UP));
        let spent = turns.iter().filter_map(|(_, cpu)| *cpu);
        all.push(Measured {
            latencies: timed
                .map(|(arrived, sent)| (*arrived - **sent).as_secs_f64() * 1e3)
                .collect(),
            cpu: spent.reduce(|total, cpu| total + cpu),
            resident: resident(server.pid),
        });
    }
    all
}

/// Writes in a row to one server.
struct Turn {
    numbers: Range<usize>,
    /// How many writes, to any server, come before it.
    slot: usize,
}

/// Each server's turns, the first of which is its warm-up.
fn schedule(servers: usize, writes: usize) -> Vec<Vec<Turn>> {
    let mut turns: Vec<_> = (0..servers).map(|_| Vec::new()).collect();
    let timed = (WARM_UP..writes).step_by(TURN);
    let timed = timed.map(|first| first..writes.min(first + TURN));
    let mut slot = 0;
    for numbers in std::iter::once(0..WARM_UP).chain(timed) {
        for server in shuffled(0..servers) {
            let numbers = numbers.clone();
            let next = slot + numbers.len();
            turns[server].push(Turn { numbers, slot });
            slot = next;
        }
    }
    turns
}

/// A turn pays for some of the one before it, so none may always follow the same.
fn shuffled<T>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    fastrand::shuffle(&mut items);
    items
}

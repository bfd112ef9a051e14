//! From a write to its event at each of many watchers.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures::future::{join, join_all};
use tokio::time::sleep_until;

use crate::{
    audience::Audience,
    contender::{Contender, Server},
    http::Transport::{self, Http1, Http2},
    method::{WARM_UP, percentile, schedule, shuffled},
    plot::Point,
    process::{cpu_time, resident},
    results::{Bound, Results},
    stage::Stage,
};

/// From so many watchers on, the relay is what nsmux is held against.
const CROWD: usize = 1000;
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

type Totals = BTreeMap<(Contender, Transport), Measured>;

pub async fn latency(stage: &Stage, results: &mut Results) {
    let options = &stage.options;
    for &watchers in &options.watchers {
        let mut field = Contender::ALL.map(|contender| (contender, Http1)).to_vec();
        let has_targets = watchers == 1 || watchers >= CROWD;
        if has_targets {
            let secure = [Contender::Nsmux, Contender::ApiServer, Contender::Relay];
            field.extend(secure.map(|contender| (contender, Http2)));
        }
        let mut totals = Totals::new();
        for round in 1..=options.rounds {
            let start = |&(contender, transport)| Contender::start(contender, stage, transport);
            let servers = join_all(field.iter().map(start)).await;
            let all = steady(stage, &servers, stage.usual_namespaces(), watchers).await;
            for (&(contender, transport), mut measured) in field.iter().zip(all) {
                let (p50, p99) = (measured.p(0.5), measured.p(0.99));
                eprintln!(
                    "{watchers} watchers, round {round}, {}{}: p50 {p50:.2} ms, p99 {p99:.2} ms",
                    contender.name(),
                    transport.suffix(),
                );
                let total = totals.entry((contender, transport)).or_default();
                total.add(measured);
            }
        }
        add_rows(results, &mut totals, watchers, Http1);
        if has_targets {
            add_rows(results, &mut totals, watchers, Http2);
        }
        totals.retain(|(_, transport), _| *transport == Http1);
        for ((contender, _), mut measured) in totals {
            results.latency.push(Point {
                contender: contender.name(),
                watchers,
                p50: measured.p(0.5),
                p99: measured.p(0.99),
            });
        }
    }
}

fn add_rows(results: &mut Results, totals: &mut Totals, watchers: usize, transport: Transport) {
    let (peer, [p50, p99, cpu]) = match (watchers, transport) {
        (1, Http1) => (Contender::ApiServer.name(), [Some(1.1), None, None]),
        (CROWD.., Http2) => (Contender::Relay.name(), [Some(1.2), None, Some(1.5)]),
        _ => ("", [None; 3]),
    };
    let mut row = |what: &str, unit, bound: Option<f64>, figure: fn(&mut Measured) -> f64| {
        let own = totals
            .iter_mut()
            .filter(|((_, over), _)| *over == transport);
        let figures = own.map(|((contender, _), measured)| (contender.name(), figure(measured)));
        let work = format!("{watchers} watching{}, {what}", transport.suffix());
        let row = results.row(work, unit, figures);
        if let Some(ratio) = bound {
            row.against(peer, Bound::AtMost(ratio));
        }
    };
    row("write to event, p50", "ms", p50, |all| all.p(0.5));
    row("write to event, p99", "ms", p99, |all| all.p(0.99));
    if watchers >= CROWD {
        row("CPU per delivery", "µs", cpu, |all| {
            all.microseconds_per_delivery()
        });
    }
}

pub async fn burst(stage: &Stage, results: &mut Results) {
    let watchers = stage.options.most_watchers();
    let mut rates = BTreeMap::<Contender, Vec<f64>>::new();
    let mut ceilings = Vec::new();
    for burst in 1..=stage.options.rounds * BURSTS_PER_ROUND {
        let began = Instant::now();
        stage.write_burst(Contender::Nsmux.lane(Http1), BURST).await;
        ceilings.push((watchers * BURST) as f64 / began.elapsed().as_secs_f64() / 1000.0);
        for contender in shuffled(Contender::ALL) {
            // It is the slowest by far, and no target rests on it.
            if contender == Contender::KubectlProxy && burst % BURSTS_PER_ROUND != 1 {
                continue;
            }
            let server = contender.start(stage, Http1).await;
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
    results.row(work, "thousand deliveries/s", figures);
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
    let heard = audience.heard().await?;
    let last = heard.iter().map(|heard| heard.finished).max();
    Some((watchers * BURST) as f64 / (last.expect("an event") - began).as_secs_f64())
}

/// At the usual rate for so many watchers.
pub async fn steady(
    stage: &Stage,
    servers: &[Server],
    namespaces: &[String],
    watchers: usize,
) -> Vec<Measured> {
    let rate = (10_000 / watchers).clamp(1, 100);
    steady_at(stage, servers, namespaces, watchers, rate).await
}

/// Writes at a fixed rate, whatever the replies do, to each server's lane in turn. Latency counts
/// from when a write was sent.
pub async fn steady_at(
    stage: &Stage,
    servers: &[Server],
    namespaces: &[String],
    watchers: usize,
    rate: usize,
) -> Vec<Measured> {
    let options = &stage.options;
    let rate = options.rate.unwrap_or(rate);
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
    let mut next_slot = 0;
    let turns = schedule(servers.len(), writes).into_iter().map(|turn| {
        let (first, end) = (next_slot, next_slot + turn.writes.len());
        next_slot = end;
        let server = &servers[turn.contender];
        let write = move |(number, slot)| async move {
            sleep_until(due(slot)).await;
            let sent = Instant::now();
            stage.write(server.lane, namespaces, number).await;
            sent
        };
        // In the lull before a write, since reading it takes time too.
        let cpu_before = move |slot| async move {
            sleep_until(due(slot) - period / 4).await;
            cpu_time(server.pid)
        };
        async move {
            let is_timed = turn.writes.start >= WARM_UP;
            let writes = join_all(turn.writes.zip(first..).map(write));
            let cpu = join(cpu_before(first), cpu_before(end));
            let (sent, (before, after)) = join(writes, cpu).await;
            let cpu = after.zip(before).filter(|_| is_timed);
            let cpu = cpu.map(|(after, before)| after.saturating_sub(before));
            (turn.contender, sent, cpu)
        }
    });
    let taken = join_all(turns).await;

    let mut all = Vec::new();
    for (index, (server, audience)) in servers.iter().zip(audiences).enumerate() {
        let turns = taken.iter().filter(|(contender, ..)| *contender == index);
        let sent = Vec::from_iter(turns.clone().flat_map(|(_, sent, _)| sent).copied());
        let heard = audience.heard().await.expect("a watch ended early");
        let spent = turns.filter_map(|(.., cpu)| *cpu);
        all.push(Measured {
            latencies: (heard.iter())
                .flat_map(|heard| heard.arrivals.latencies(&sent))
                .collect(),
            cpu: spent.reduce(|total, cpu| total + cpu),
            resident: resident(server.pid),
        });
    }
    all
}

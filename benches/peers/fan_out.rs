//! From a write to its event at each of many watchers.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use hyper::body::Incoming;
use memchr::memmem::Finder;
use tokio::{task::JoinHandle, time::sleep_until};

use crate::{
    contender::{Contender, Server, watch_path},
    http::{JSON, next_chunk},
    process::{cpu_time, resident},
    results::{Bound, Point, Results, percentile},
    stage::{MARK, Stage},
    support::{CONFIGMAPS, rv, within},
};

/// Writes whose events are checked but not timed, while buffers and caches warm up.
const WARM_UP: usize = 3;
const BURST: usize = 300;

#[derive(Default)]
pub struct Turn {
    /// In milliseconds, one for each delivery.
    pub latencies: Vec<f64>,
    pub cpu: Option<Duration>,
    /// In MiB, with the watchers still connected.
    pub resident: f64,
}

impl Turn {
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
        let mut totals = BTreeMap::<Contender, Turn>::new();
        for round in 1..=options.rounds {
            for contender in Contender::ALL {
                let server = contender.start(stage).await;
                let mut turn = steady(stage, &server, stage.usual_namespaces(), watchers).await;
                let (p50, p99) = (turn.p(0.5), turn.p(0.99));
                eprintln!(
                    "{watchers} watchers, round {round}, {}: p50 {p50:.2} ms, p99 {p99:.2} ms",
                    contender.name()
                );
                totals.entry(contender).or_default().add(turn);
            }
        }
        let crowd = watchers >= 1000;
        let (p50_bound, p50_peer) = if crowd {
            (1.2, Contender::Relay)
        } else {
            (1.1, Contender::ApiServer)
        };
        let mut row =
            |what: &str, unit, target: Option<(f64, Contender)>, figure: fn(&mut Turn) -> f64| {
                let figures = totals
                    .iter_mut()
                    .map(|(contender, turn)| (contender.name(), figure(turn)));
                let row = results.row(format!("{watchers} watching, {what}"), unit, figures);
                if let Some((ratio, peer)) = target {
                    row.against(peer.name(), Bound::AtMost(ratio));
                }
            };
        row(
            "write to event, p50",
            "ms",
            (crowd || watchers == 1).then_some((p50_bound, p50_peer)),
            |turn| turn.p(0.5),
        );
        row(
            "write to event, p99",
            "ms",
            crowd.then_some((1.5, Contender::Relay)),
            |turn| turn.p(0.99),
        );
        if crowd {
            row(
                "CPU per delivery",
                "µs",
                Some((1.3, Contender::Relay)),
                |turn| turn.microseconds_per_delivery(),
            );
        }
        for (contender, mut turn) in totals {
            results.latency.push(Point {
                contender: contender.name(),
                watchers,
                p50: turn.p(0.5),
                p99: turn.p(0.99),
            });
        }
    }
}

pub async fn burst(stage: &Stage, results: &mut Results) {
    let watchers = stage.options.most_watchers();
    let mut rates = BTreeMap::<Contender, Vec<f64>>::new();
    let mut ceilings = Vec::new();
    for round in 1..=stage.options.rounds {
        let began = Instant::now();
        stage.write_burst(BURST).await;
        ceilings.push((watchers * BURST) as f64 / began.elapsed().as_secs_f64() / 1000.0);
        for contender in Contender::ALL {
            let server = contender.start(stage).await;
            let audience = Audience::gather(stage, &server, watchers, BURST).await;
            let began = Instant::now();
            stage.write_burst(BURST).await;
            let last = audience
                .arrivals()
                .await
                .into_iter()
                .flat_map(|(times, _)| times)
                .max()
                .expect("an event");
            let rate = (watchers * BURST) as f64 / (last - began).as_secs_f64();
            eprintln!(
                "burst, round {round}, {}: {rate:.0} deliveries a second",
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

/// Writes at a fixed rate, whatever the replies do. Latency counts from when a write was sent.
pub async fn steady(
    stage: &Stage,
    server: &Server,
    namespaces: &[String],
    watchers: usize,
) -> Turn {
    let options = &stage.options;
    let rate = options.rate.unwrap_or((10_000 / watchers).clamp(1, 100));
    let writes = WARM_UP + rate * options.seconds;
    let audience = Audience::gather(stage, server, watchers, writes).await;

    let start = tokio::time::Instant::now() + Duration::from_millis(500);
    let write = async |number: usize| {
        sleep_until(start + Duration::from_secs_f64(number as f64 / rate as f64)).await;
        let cpu = (number == WARM_UP).then(|| cpu_time(server.pid)).flatten();
        let sent = Instant::now();
        stage.write(namespaces, number).await;
        (sent, cpu)
    };
    let sent = join_all((0..writes).map(write)).await;
    let arrivals = audience.arrivals().await;

    let cpu = cpu_time(server.pid)
        .zip(sent[WARM_UP].1)
        .map(|(after, before)| after.saturating_sub(before));
    let timed = arrivals
        .iter()
        .flat_map(|(times, _)| times.iter().zip(&sent).skip(WARM_UP));
    let latencies = timed
        .map(|(arrived, (sent, _))| (*arrived - *sent).as_secs_f64() * 1e3)
        .collect();
    Turn {
        latencies,
        cpu,
        resident: resident(server.pid),
    }
}

/// When each write's event came, and the stream, which must not close while others are measured.
type Heard = (Vec<Instant>, Incoming);

struct Audience(Vec<JoinHandle<Heard>>);

impl Audience {
    /// Opens the watches, each on a connection of its own.
    async fn gather(stage: &Stage, server: &Server, watchers: usize, writes: usize) -> Self {
        let path = watch_path(starting_point(stage, server).await);
        let open = async || server.endpoint.connect().await.open(&path, JSON).await;
        let watches = stream::iter(0..watchers)
            .map(|_| open())
            .buffer_unordered(32);
        Self(
            watches
                .map(|watch| tokio::spawn(listen(watch, writes)))
                .collect()
                .await,
        )
    }

    /// Fails unless every watcher got every event, once.
    async fn arrivals(self) -> Vec<Heard> {
        let heard = within("every event to reach every watcher", join_all(self.0)).await;
        heard
            .into_iter()
            .map(|heard| heard.expect("a watcher failed"))
            .collect()
    }
}

/// nsmux watches only from what it can explain, which a list through it is sure to be.
async fn starting_point(stage: &Stage, server: &Server) -> u64 {
    match &server.lister {
        Some(client) => rv(&client
            .list(&format!("{}?labelSelector=none", CONFIGMAPS.all()))
            .await),
        None => stage.revision().await,
    }
}

async fn listen(mut watch: Incoming, writes: usize) -> Heard {
    let finder = Finder::new(MARK);
    let mut times = vec![None; writes];
    let mut missing = writes;
    let mut partial = Vec::new();
    while missing > 0 {
        let chunk = next_chunk(&mut watch).await.expect("the watch ended early");
        let now = Instant::now();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &chunk) {
            let mut event = &chunk[start..end];
            if !partial.is_empty() {
                partial.extend_from_slice(event);
                event = &partial;
            }
            if let Some(found) = finder.find(event) {
                let digits = &event[found + MARK.len()..][..8];
                let number = digits
                    .iter()
                    .fold(0, |number, digit| number * 10 + usize::from(digit - b'0'));
                assert!(
                    times[number].replace(now).is_none(),
                    "event {number} came twice"
                );
                missing -= 1;
            } else {
                // A young API server still writes ConfigMaps of its own.
                let text = String::from_utf8_lossy(event);
                assert!(
                    text.contains(r#""namespace":"kube-system""#),
                    "unexpected: {text}"
                );
            }
            partial.clear();
            start = end + 1;
        }
        partial.extend_from_slice(&chunk[start..]);
    }
    (times.into_iter().flatten().collect(), watch)
}

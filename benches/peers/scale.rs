//! nsmux against itself, with ten times the watchers, namespaces or objects.

use std::time::Instant;

use crate::{
    contender::Server,
    fan_out::{Measured, steady},
    http::JSON,
    lists::{PAGE, cached_path, first_page_path},
    memory::SETTLE,
    method::percentile,
    process::{cpu_milliseconds as cpu, resident},
    results::{Bound, Results},
    stage::{ANCHOR, Stage, rest},
    support::CONFIGMAPS,
};

const LINEAR: Bound = Bound::AtMost(12.0);
const FLAT: Bound = Bound::AtMost(1.25);
const STARTS_PER_ROUND: usize = 3;
const LISTS_PER_ROUND: usize = 4;
/// The API server's time for a page varies widely, so a steady median needs many.
const PAGES_PER_ROUND: usize = 25;

pub async fn watchers(stage: &Stage, results: &mut Results) {
    let few = stage.options.most_watchers();
    let namespaces = stage.usual_namespaces();
    let [mut small, mut large] = [Measured::default(), Measured::default()];
    for round in 1..=stage.options.rounds {
        for (watchers, total) in [(few, &mut small), (few * 10, &mut large)] {
            eprintln!("{watchers} watchers, round {round}");
            let nsmux = Server::nsmux(stage, namespaces, &[]).await;
            total.add(
                steady(stage, &[nsmux], namespaces, watchers)
                    .await
                    .remove(0),
            );
        }
    }
    let mut compare =
        |what, unit, figures| tenfold(results, few, "watchers", what, unit, figures, LINEAR);
    compare("write to event, p50", "ms", [small.p(0.5), large.p(0.5)]);
    compare("memory", "MiB", [small.resident, large.resident]);
}

pub async fn namespaces(stage: &mut Stage, results: &mut Results) {
    let few = stage.options.namespaces;
    stage.grow_namespaces(few * 10).await;
    // One object in each namespace, so that the namespaces are what costs.
    let anchors = format!("{}&fieldSelector=metadata.name%3D{ANCHOR}", cached_path());
    let (mut starts, mut memory) = (<[Lists; 2]>::default(), [0.0; 2]);
    let mut totals = [Measured::default(), Measured::default()];
    for round in 1..=stage.options.rounds {
        for (size, namespaces) in [stage.usual_namespaces(), &stage.namespaces]
            .into_iter()
            .enumerate()
        {
            eprintln!("{} namespaces, round {round}", namespaces.len());
            for _ in 0..STARTS_PER_ROUND {
                let nsmux = Server::nsmux(stage, namespaces, &[]).await;
                rest().await;
                starts[size].measure(stage, &nsmux, &anchors).await;
                memory[size] = resident(nsmux.pid);
            }
            let nsmux = Server::nsmux(stage, namespaces, &[]).await;
            totals[size].add(steady(stage, &[nsmux], namespaces, 1).await.remove(0));
        }
    }
    results.note(&cpu_growth("namespaces", "starting a feed", &starts));
    let mut compare = |what, unit, figures, bound| {
        tenfold(results, few, "namespaces", what, unit, figures, bound)
    };
    compare("starting a feed", "ms", starts.map(Lists::median), LINEAR);
    compare("memory", "MiB", memory, LINEAR);
    compare(
        "CPU per event",
        "µs",
        totals.map(|total| total.microseconds_per_delivery()),
        FLAT,
    );
}

/// The larger set has namespaces of its own, so that the two can take turns.
pub async fn objects(stage: &mut Stage, results: &mut Results) {
    let (few, width) = (stage.options.objects, stage.options.namespaces);
    stage.grow_namespaces(width * 2).await;
    let others = &stage.namespaces[width..width * 2];
    stage.fill(others, few * 10).await;
    let start = async || {
        [
            Server::nsmux(stage, stage.usual_namespaces(), &[]).await,
            Server::nsmux(stage, others, &[]).await,
        ]
    };
    let servers = start().await;

    eprintln!("fresh lists of {few} and {}", few * 10);
    let fresh = list_in_turn(stage, &servers, &CONFIGMAPS.all(), LISTS_PER_ROUND).await;
    results.note(&cpu_growth("objects", "a fresh list", &fresh));
    eprintln!("first pages");
    // In processes of their own, since a page may be held for the next one.
    let pages = list_in_turn(stage, &start().await, &first_page_path(), PAGES_PER_ROUND).await;
    eprintln!("cached lists");
    for server in &servers {
        time(server, &cached_path()).await;
    }
    tokio::time::sleep(SETTLE).await;
    let memory = servers.each_ref().map(|server| resident(server.pid));
    let cached = list_in_turn(stage, &servers, &cached_path(), LISTS_PER_ROUND).await;

    let mut compare =
        |what, unit, figures| tenfold(results, few, "objects", what, unit, figures, LINEAR);
    compare("fresh list", "ms", fresh.map(Lists::median));
    compare("cached list", "ms", cached.map(Lists::median));
    compare("memory", "MiB", memory);
    results.note(&cpu_growth("objects", "a first page", &pages));
    let (what, pages) = (format!("first page of {PAGE}"), pages.map(Lists::median));
    tenfold(
        results,
        few,
        "objects",
        &what,
        "ms",
        pages,
        Bound::AtMost(1.5),
    );
}

/// Repeats of one list, in milliseconds.
#[derive(Default)]
struct Lists {
    times: Vec<f64>,
    own_cpu: f64,
    upstream_cpu: f64,
}

impl Lists {
    async fn measure(&mut self, stage: &Stage, server: &Server, path: &str) {
        let upstream = stage.cluster.api_server_pid();
        let before = (cpu(server.pid), cpu(upstream));
        self.times.push(time(server, path).await);
        self.own_cpu += cpu(server.pid) - before.0;
        self.upstream_cpu += cpu(upstream) - before.1;
    }

    fn median(mut self) -> f64 {
        percentile(&mut self.times, 0.5)
    }
}

async fn list_in_turn(
    stage: &Stage,
    servers: &[Server; 2],
    path: &str,
    per_round: usize,
) -> [Lists; 2] {
    let mut all: [Lists; 2] = Default::default();
    for _ in 0..stage.options.rounds * per_round {
        for (server, lists) in servers.iter().zip(&mut all) {
            stage.cluster.nudge().await;
            lists.measure(stage, server, path).await;
        }
    }
    all
}

/// Says whose work grows, since the time of a list is mostly the API server's.
fn cpu_growth(things: &str, work: &str, [small, large]: &[Lists; 2]) -> String {
    let repeats = large.times.len() as f64;
    format!(
        "With ten times the {things}, {work} takes {:.1} times the CPU in nsmux ({:.0} ms), and {:.1} times in the API server ({:.0} ms).",
        large.own_cpu / small.own_cpu,
        large.own_cpu / repeats,
        large.upstream_cpu / small.upstream_cpu,
        large.upstream_cpu / repeats,
    )
}

/// In milliseconds.
async fn time(server: &Server, path: &str) -> f64 {
    let mut connection = server.endpoint.connect().await;
    let began = Instant::now();
    connection.fetch(path, JSON).await;
    began.elapsed().as_secs_f64() * 1e3
}

fn tenfold(
    results: &mut Results,
    few: usize,
    things: &str,
    what: &str,
    unit: &'static str,
    [small, large]: [f64; 2],
    bound: Bound,
) {
    let tenth = format!("with {few}");
    let work = format!("{} {things}, {what}", few * 10);
    results
        .row(work, unit, [("nsmux", large), (&tenth, small)])
        .against(&tenth, bound);
}

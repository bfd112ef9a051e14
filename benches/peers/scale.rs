//! nsmux against itself, with ten times the watchers, namespaces or objects.

use std::time::Instant;

use crate::{
    contender::{Contender, Server},
    fan_out::{Measured, steady},
    http::JSON,
    lists::cached_path,
    memory::SETTLE,
    process::resident,
    results::{Bound, Results, percentile},
    stage::{ANCHOR, Stage, rest},
    support::CONFIGMAPS,
};

const LINEAR: Bound = Bound::AtMost(12.0);
const FLAT: Bound = Bound::AtMost(1.25);
const STARTS_PER_ROUND: usize = 3;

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
    let (mut starts, mut memory) = ([Vec::new(), Vec::new()], [0.0; 2]);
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
                starts[size].push(time(&nsmux, &anchors, 1).await);
                memory[size] = resident(nsmux.pid);
            }
            let nsmux = Server::nsmux(stage, namespaces, &[]).await;
            totals[size].add(steady(stage, &[nsmux], namespaces, 1).await.remove(0));
        }
    }
    let mut compare = |what, unit, figures, bound| {
        tenfold(results, few, "namespaces", what, unit, figures, bound)
    };
    compare(
        "starting a feed",
        "ms",
        starts.map(|mut times| percentile(&mut times, 0.5)),
        LINEAR,
    );
    compare("memory", "MiB", memory, LINEAR);
    compare(
        "CPU per event",
        "µs",
        totals.map(|total| total.microseconds_per_delivery()),
        FLAT,
    );
}

pub async fn objects(stage: &mut Stage, results: &mut Results) {
    let few = stage.options.objects;
    let small = Listing::measure(stage).await;
    stage.grow_objects(few * 10).await;
    let large = Listing::measure(stage).await;
    let mut compare =
        |what, unit, figures| tenfold(results, few, "objects", what, unit, figures, LINEAR);
    compare("fresh list", "ms", [small.fresh, large.fresh]);
    compare("cached list", "ms", [small.cached, large.cached]);
    compare("memory", "MiB", [small.resident, large.resident]);
    results.note(&format!(
        "The API server's own fresh list takes {:.0} ms with {few} objects, and {:.1} times that with {}.",
        small.direct,
        large.direct / small.direct,
        few * 10
    ));
}

struct Listing {
    fresh: f64,
    /// The API server's fresh list, which nsmux's depends on.
    direct: f64,
    cached: f64,
    resident: f64,
}

impl Listing {
    async fn measure(stage: &Stage) -> Self {
        eprintln!("listing {} objects", stage.objects);
        let nsmux = Server::nsmux(stage, stage.usual_namespaces(), &[]).await;
        let api_server = Contender::ApiServer.start(stage).await;
        let times = stage.options.rounds * 5;
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..times {
            for (server, samples) in [&nsmux, &api_server].into_iter().zip(&mut samples) {
                stage.cluster.nudge().await;
                samples.push(time(server, &CONFIGMAPS.all(), 1).await);
            }
        }
        let [fresh, direct] = samples.map(|mut samples| percentile(&mut samples, 0.5));
        time(&nsmux, &cached_path(), 1).await;
        tokio::time::sleep(SETTLE).await;
        Self {
            fresh,
            direct,
            cached: time(&nsmux, &cached_path(), times).await,
            resident: resident(nsmux.pid),
        }
    }
}

/// The median, in milliseconds.
async fn time(server: &Server, path: &str, times: usize) -> f64 {
    let mut connection = server.endpoint.connect().await;
    let mut samples = Vec::new();
    for _ in 0..times {
        let began = Instant::now();
        connection.fetch(path, JSON).await;
        samples.push(began.elapsed().as_secs_f64() * 1e3);
    }
    percentile(&mut samples, 0.5)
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

//! Lists, and a GET that is passed through.

use std::time::Instant;

use crate::{
    contender::{Contender, Server},
    http::{Connection, JSON, PROTOBUF},
    results::{Bound, Results, percentile},
    stage::{ANCHOR, Stage},
    support::CONFIGMAPS,
};

const LISTS_PER_ROUND: usize = 10;
const GETS_PER_ROUND: usize = 500;

pub fn cached_path() -> String {
    format!("{}?resourceVersion=0", CONFIGMAPS.all())
}

pub async fn lists(stage: &Stage, results: &mut Results) {
    let mut field = Field::start(stage).await;
    let times = stage.options.rounds * LISTS_PER_ROUND;
    let objects = stage.options.objects;
    let api_server = Contender::ApiServer.name();

    eprintln!("cached lists");
    let [json, mut protobuf] = field
        .time(times, &cached_path(), [JSON, PROTOBUF], async || ())
        .await;
    results
        .row(
            format!("cached list of {objects}, JSON"),
            "ms",
            json.clone(),
        )
        .against(api_server, Bound::AtMost(1.0 / 15.0));
    protobuf.push(("nsmux, JSON", json[0].1));
    results
        .row(
            format!("cached list of {objects}, protobuf"),
            "ms",
            protobuf,
        )
        .against("nsmux, JSON", Bound::AtMost(1.0));

    eprintln!("fresh lists");
    // In a live cluster something else was always written since, which makes the API server wait.
    let other_write = async || _ = stage.cluster.nudge().await;
    let [fresh] = field
        .time(times, &CONFIGMAPS.all(), [JSON], other_write)
        .await;
    let work = format!(
        "fresh list of {objects} over {} namespaces",
        stage.options.namespaces
    );
    results
        .row(work, "ms", fresh)
        .against(api_server, Bound::AtMost(1.5));
}

pub async fn get(stage: &Stage, results: &mut Results) {
    eprintln!("single GETs");
    let mut field = Field::start(stage).await;
    let path = CONFIGMAPS.object(&stage.namespaces[0], ANCHOR);
    let times = stage.options.rounds * GETS_PER_ROUND;
    let [figures] = field.time(times, &path, [JSON], async || ()).await;
    results.row("GET of one object".into(), "ms", figures.clone());
    let direct = figures[1].1;
    let added = [figures[0], figures[2]].map(|(name, time)| (name, time - direct));
    results
        .row("what the proxy adds to it".into(), "ms", added)
        .against(Contender::KubectlProxy.name(), Bound::AtMost(1.0));
}

/// The contenders that answer requests, with a connection to each.
struct Field(Vec<(Contender, Server, Connection)>);

impl Field {
    async fn start(stage: &Stage) -> Self {
        let mut field = Vec::new();
        for contender in [
            Contender::Nsmux,
            Contender::ApiServer,
            Contender::KubectlProxy,
        ] {
            let server = contender.start(stage).await;
            let connection = server.endpoint.connect().await;
            field.push((contender, server, connection));
        }
        Self(field)
    }

    /// Each one's median in each format, in milliseconds, after one untimed request. Contenders
    /// and formats take turns.
    async fn time<const N: usize>(
        &mut self,
        times: usize,
        path: &str,
        formats: [&str; N],
        before_each: impl AsyncFn(),
    ) -> [Vec<(&'static str, f64)>; N] {
        let mut samples = formats.map(|_| vec![Vec::new(); self.0.len()]);
        for _ in 0..=times {
            for (format, samples) in formats.iter().zip(&mut samples) {
                let mut lengths = Vec::new();
                for ((_, _, connection), samples) in self.0.iter_mut().zip(samples) {
                    before_each().await;
                    let began = Instant::now();
                    lengths.push(connection.fetch(path, format).await);
                    samples.push(began.elapsed().as_secs_f64() * 1e3);
                }
                // The cluster-wide reply also holds the few ConfigMaps of kube-system.
                let is_alike = |length: &usize| length.abs_diff(lengths[0]) < 16 * 1024;
                assert!(
                    lengths.iter().all(is_alike),
                    "the replies differ: {lengths:?}"
                );
            }
        }
        samples.map(|mut samples| {
            let names = self.0.iter().map(|(contender, ..)| contender.name());
            let median = |samples: &mut Vec<f64>| percentile(&mut samples[1..], 0.5);
            names.zip(samples.iter_mut().map(median)).collect()
        })
    }
}

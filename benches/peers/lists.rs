//! Lists, and a GET that is passed through.

use std::time::Instant;

use crate::{
    contender::{Contender, Server},
    http::{Connection, JSON, PROTOBUF, Transport},
    method::percentile,
    results::{Bound, Results},
    stage::{ANCHOR, Stage},
    support::CONFIGMAPS,
};

const LISTS_PER_ROUND: usize = 7;
const SMALL_LISTS_PER_ROUND: usize = 50;
const GETS_PER_ROUND: usize = 500;
/// As kubectl and client-go ask for.
pub const PAGE: usize = 500;

pub fn cached_path() -> String {
    format!("{}?resourceVersion=0", CONFIGMAPS.all())
}

pub fn first_page_path() -> String {
    format!("{}?limit={PAGE}", CONFIGMAPS.all())
}

pub async fn lists(stage: &Stage, results: &mut Results) {
    let mut field = Field::start(stage, Transport::Http1).await;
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

pub async fn over_http2(stage: &Stage, results: &mut Results) {
    eprintln!("cached lists over HTTP/2");
    let mut field = Field::start(stage, Transport::Http2).await;
    let options = &stage.options;
    // The first starts the feed that the second needs.
    let namespace = CONFIGMAPS.within(&stage.namespaces[0]);
    let cases = [
        (
            format!("cached list of {}", options.objects),
            cached_path(),
            LISTS_PER_ROUND,
            None,
        ),
        (
            "cached list of one namespace".into(),
            format!("{namespace}?resourceVersion=0"),
            SMALL_LISTS_PER_ROUND,
            Some(0.25),
        ),
    ];
    for (work, path, per_round, bound) in cases {
        let times = options.rounds * per_round;
        let [figures] = field.time(times, &path, [JSON], async || ()).await;
        let row = results.row(work + Transport::Http2.suffix(), "ms", figures);
        if let Some(bound) = bound {
            row.against(Contender::ApiServer.name(), Bound::AtMost(bound));
        }
    }
}

pub async fn first_page(stage: &Stage, results: &mut Results) {
    eprintln!("first pages");
    let nsmux = Contender::Nsmux.start(stage, Transport::Http2).await;
    let mut connection = nsmux.endpoint.connect().await;
    let mut timings = [first_page_path(), CONFIGMAPS.all()].map(|path| (path, Vec::new()));
    for _ in 0..=stage.options.rounds * LISTS_PER_ROUND {
        for (path, samples) in &mut timings {
            stage.cluster.nudge().await;
            let began = Instant::now();
            connection.fetch(path, JSON).await;
            samples.push(began.elapsed().as_secs_f64() * 1e3);
        }
    }
    let [page, whole] = timings.map(|(_, mut samples)| percentile(&mut samples[1..], 0.5));
    let (objects, transport) = (stage.options.objects, Transport::Http2.suffix());
    let work = format!("first page of {PAGE} out of {objects}{transport}");
    results
        .row(work, "ms", [("nsmux", page), ("the whole list", whole)])
        .against("the whole list", Bound::AtMost(0.4));
}

pub async fn get(stage: &Stage, results: &mut Results) {
    eprintln!("single GETs");
    let mut field = Field::start(stage, Transport::Http1).await;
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
    async fn start(stage: &Stage, transport: Transport) -> Self {
        let mut field = Vec::new();
        let proxy = (transport == Transport::Http1).then_some(Contender::KubectlProxy);
        for contender in [Contender::Nsmux, Contender::ApiServer]
            .into_iter()
            .chain(proxy)
        {
            let server = contender.start(stage, transport).await;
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

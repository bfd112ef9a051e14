//! Many informers that start together, each with a label selector of its own.

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::sleep;

use crate::{
    contender::{Contender, Server},
    http::Transport,
    method::{percentile, shuffled},
    process::cpu_milliseconds,
    results::{Bound, Results},
    stage::{SHARDS, Stage, rest},
    support::{CONFIGMAPS, Client, Watch, items, rv},
};

/// The API server takes 100 streams on a connection.
const INFORMERS_PER_CONNECTION: usize = 50;
/// The Retry-After of a 429, which an informer obeys.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Samples {
    times: Vec<f64>,
    upstream_cpu: Vec<f64>,
    watches: Vec<f64>,
}

pub async fn informers(stage: &Stage, results: &mut Results) {
    let [mut ours, mut direct] = <[Samples; 2]>::default();
    for round in 1..=stage.options.rounds {
        eprintln!("{SHARDS} informers, round {round}");
        for is_direct in shuffled([false, true]) {
            if is_direct {
                direct.measure(stage, &stage.privileged.client()).await;
            } else {
                let nsmux = Server::secure_nsmux(stage, stage.usual_namespaces()).await;
                ours.measure(stage, nsmux.lister.as_ref().expect("nsmux"))
                    .await;
            }
            rest().await;
        }
    }
    let (nsmux, peer) = (Contender::Nsmux.name(), Contender::ApiServer.name());
    let work = |what| {
        let transport = Transport::Http2.suffix();
        format!("{SHARDS} informers with a selector each{transport}, {what}")
    };
    let watches = percentile(&mut ours.watches, 1.0) / stage.options.namespaces as f64;
    let figures = [(nsmux, watches), ("one feed", 1.0)];
    results
        .row(work("upstream watches"), "per namespace", figures)
        .against("one feed", Bound::AtMost(5.0));
    for (what, mut samples) in [
        ("API server CPU", [ours.upstream_cpu, direct.upstream_cpu]),
        ("until all are synced", [ours.times, direct.times]),
    ] {
        let medians = samples.each_mut().map(|samples| percentile(samples, 0.5));
        results
            .row(work(what), "ms", [nsmux, peer].into_iter().zip(medians))
            .against(peer, Bound::AtMost(1.0));
    }
}

impl Samples {
    async fn measure(&mut self, stage: &Stage, client: &Client) {
        let mut connections = Vec::new();
        for _ in 0..SHARDS.div_ceil(INFORMERS_PER_CONNECTION) {
            let connection = connections.push_mut(client.http2());
            assert!(connection.answers("/version").await);
        }
        let watches_before = namespaced_watches(stage).await;
        stage.cluster.nudge().await;

        let upstream = stage.cluster.api_server_pid();
        let (began, cpu_before) = (Instant::now(), cpu_milliseconds(upstream));
        let start = |shard| sync(&connections[shard / INFORMERS_PER_CONNECTION], shard);
        let synced = join_all((0..SHARDS).map(start)).await;
        self.times.push(began.elapsed().as_secs_f64() * 1e3);
        // Work that was only put off counts too.
        rest().await;
        self.upstream_cpu
            .push(cpu_milliseconds(upstream) - cpu_before);

        self.watches
            .push(namespaced_watches(stage).await - watches_before);
        let objects: usize = synced.iter().map(|(objects, _)| objects).sum();
        assert_eq!(objects, stage.options.objects);
    }
}

/// Lists and then watches, as client-go's reflector does. Gives the number of objects.
async fn sync(client: &Client, shard: usize) -> (usize, Watch) {
    let path = format!("{}?labelSelector=shard%3D{shard:03}", CONFIGMAPS.all());
    loop {
        let list = format!("{path}&limit=500&resourceVersion=0");
        let mut reply = client.get(&list).await;
        if reply.status == 200 {
            let list = reply.json();
            let watch = format!("{path}&watch=true&resourceVersion={}", rv(&list));
            match client.try_watch(&watch).await {
                Ok(watch) => return (items(&list).len(), watch),
                Err(refusal) => reply = refusal,
            }
        }
        assert_eq!(reply.status, 429, "{reply:?}");
        sleep(RETRY).await;
    }
}

/// As the API server counts them.
pub async fn namespaced_watches(stage: &Stage) -> f64 {
    let labels = [r#"scope="namespace""#, r#"verb="WATCH""#];
    let metrics = stage.api_server_metrics().await;
    metrics.sum("apiserver_longrunning_requests", &labels)
}

//! An operator that watches many kinds in many namespaces: what it costs nsmux and the API server.

use futures::{StreamExt, future::join_all, stream};

use crate::{
    pace,
    process::{MIB, resident},
    results::{Bound, Results},
    selectors::namespaced_watches,
    stage::{CUSTOM_GROUP, Stage, rest},
    support::{Balancer, Kind, rv},
};

const KINDS: usize = 30;
const BUDGET: f64 = 120.0;
/// So that the slowest list comes in time on a small machine.
const STARTS_AT_ONCE: usize = 3;

pub async fn many_kinds(stage: &mut Stage, results: &mut Results) {
    stage.grow_namespaces(stage.options.namespaces * 10).await;
    let (stage, namespaces) = (&*stage, stage.namespaces.len());
    eprintln!("{namespaces} namespaces and {KINDS} kinds");
    let kinds = install(stage).await;

    let balancer = Balancer::start(vec![stage.cluster.address()]).await;
    let nsmux = stage.nsmux_with(stage.tenant.kubeconfig_via(balancer.address()));
    let nsmux = nsmux.namespaces(&stage.namespaces).args(["--tls"]);
    let nsmux = nsmux.start().await;
    let client = nsmux.client().http2();
    let before = Load::of(stage).await;
    let inform = async |kind: &Kind| {
        let list = client.list(&(kind.all() + "?resourceVersion=0")).await;
        let path = format!("{}?watch=true&resourceVersion={}", kind.all(), rv(&list));
        client.watch(&path).await
    };
    let informers = stream::iter(&kinds).map(inform);
    let watches: Vec<_> = informers.buffer_unordered(STARTS_AT_ONCE).collect().await;
    let figures = [("nsmux", resident(nsmux.pid())), ("budget", BUDGET)];
    let work = format!("{namespaces} namespaces × {KINDS} kinds, memory");
    results
        .row(work, "MiB", figures)
        .against("budget", Bound::AtMost(1.0));

    let after = Load::of(stage).await;
    let added = after.watches - before.watches;
    let each = |before: f64, after: f64| (after - before) * 1024.0 / added;
    results.note(&format!(
        "{namespaces} namespaces × {KINDS} kinds hold {added} watches in the API server. Each takes {:.0} KiB of its live memory, and its resident memory grew by {:.0} KiB for each, from {:.0} to {:.0} MiB.",
        each(before.live, after.live),
        each(before.resident, after.resident),
        before.resident,
        after.resident,
    ));
    pace::reset(stage, results, &nsmux, &balancer).await;
    drop((watches, nsmux));
    rest().await;
}

/// The custom kinds, which have no objects.
pub async fn install(stage: &Stage) -> Vec<Kind> {
    let kinds = (0..KINDS).map(|number| {
        let (plural, kind) = (format!("widget{number}s"), format!("Widget{number}"));
        Kind::new(CUSTOM_GROUP, "v1", plural.leak(), kind.leak())
    });
    let kinds = Vec::from_iter(kinds);
    if !stage.cluster.admin().answers(&kinds[0].all()).await {
        join_all(kinds.iter().map(|kind| stage.cluster.install(*kind))).await;
    }
    kinds
}

/// Of the API server. Memory is in MiB.
struct Load {
    watches: f64,
    resident: f64,
    /// Heap and stacks after a collection. Unlike the resident set, earlier parts do not blur it.
    live: f64,
}

impl Load {
    async fn of(stage: &Stage) -> Self {
        let resident = resident(stage.cluster.api_server_pid());
        let collect = "/debug/pprof/heap?gc=1";
        assert!(stage.cluster.admin().answers(collect).await);
        let metrics = stage.api_server_metrics().await;
        let live = ["heap_alloc", "stack_inuse"]
            .map(|part| metrics.sum(&format!("go_memstats_{part}_bytes"), &[]) / MIB);
        Self {
            watches: namespaced_watches(stage).await,
            resident,
            live: live.iter().sum(),
        }
    }
}

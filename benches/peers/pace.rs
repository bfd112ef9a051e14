//! nsmux's own reads when the API server cannot take them all at once.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    contender::Contender,
    results::{Bound, Results},
    stage::{Stage, rest},
    support::{
        ALL, Balancer, Client, LEASES, Method, Nsmux, READ, SECRETS, give_two_seats, named, rv,
        until,
    },
};

const INFORMERS: usize = 100;
const RENEWAL_PERIOD: Duration = Duration::from_millis(100);

/// No informer tries again after an error, so one 429 that reaches a client fails the run.
pub async fn two_seats(stage: &Stage, results: &mut Results) {
    eprintln!("{INFORMERS} informers on two seats");
    let (account, set) = (stage.cluster.account().await, stage.usual_namespaces());
    account.grant(set, &[SECRETS], READ).await;
    give_two_seats(&stage.cluster, &account).await;

    let time = async |at_once| {
        let nsmux = stage.nsmux_with(account.kubeconfig()).namespaces(set);
        let nsmux = nsmux.start().await;
        let client = nsmux.client().http2();
        // No feed can serve another's selector on this field.
        let inform = async |index| {
            let path = format!("{}?fieldSelector=type=t{index}", SECRETS.all());
            let from = rv(&client.list(&format!("{path}&resourceVersion=0")).await);
            let path = format!("{path}&watch=true&resourceVersion={from}");
            client.watch(&path).await
        };
        let began = Instant::now();
        let informers = stream::iter(0..INFORMERS).map(inform);
        let watches: Vec<_> = informers.buffer_unordered(at_once).collect().await;
        let time = began.elapsed().as_secs_f64();
        drop((watches, nsmux));
        rest().await;
        time
    };
    let peer = "four at a time";
    let figures = [("nsmux", time(INFORMERS).await), (peer, time(4).await)];
    let work = format!("{INFORMERS} informers at once on two seats, until all are synced");
    results
        .row(work, "s", figures)
        .against(peer, Bound::AtMost(1.5));
}

/// Renews Leases while `nsmux` opens all its watches again.
pub async fn reset(stage: &Stage, results: &mut Results, nsmux: &Nsmux, balancer: &Balancer) {
    eprintln!("a connection reset");
    let home = &stage.namespaces[0];
    stage.tenant.grant(&[home], &[LEASES], ALL).await;
    let mut through = Holder::new(nsmux.client().http2(), home, "through").await;
    let mut direct = Holder::new(stage.tenant.client().http2(), home, "direct").await;

    let lagging = async || nsmux.metric("nsmux_lagging_namespaces", &[]).await;
    let began = Instant::now();
    balancer.hang_up();
    let reopened = async {
        until("the watches to break", async || lagging().await > 0.0).await;
        while lagging().await > 0.0 {
            sleep(RENEWAL_PERIOD).await;
        }
    };
    tokio::select! {
        () = reopened => {}
        () = through.keep_renewing() => {}
        () = direct.keep_renewing() => {}
    }
    let figures = [
        (Contender::Nsmux.name(), through.longest_gap()),
        (Contender::ApiServer.name(), direct.longest_gap()),
    ];
    let work = "the same after a connection reset, longest gap between Lease renewals";
    results.row(work.into(), "ms", figures);
    results.note(&format!(
        "After the reset, all watches were open again in {:.0?}. Meanwhile {} renewals through nsmux succeeded, and these failed: {:?}.",
        began.elapsed(),
        through.renewed.len() - 1,
        through.failures,
    ));
}

/// Of a Lease.
struct Holder {
    client: Client,
    path: String,
    renewed: Vec<Instant>,
    failures: Vec<u16>,
}

impl Holder {
    async fn new(client: Client, namespace: &str, name: &str) -> Self {
        client.create(LEASES, namespace, named(name)).await;
        Self {
            client,
            path: LEASES.object(namespace, name),
            renewed: vec![Instant::now()],
            failures: Vec::new(),
        }
    }

    async fn keep_renewing(&mut self) {
        loop {
            sleep(RENEWAL_PERIOD).await;
            let patch = json!({"spec": {"leaseTransitions": self.renewed.len()}});
            let reply = self.client.send(Method::PATCH, &self.path, Some(&patch));
            match reply.await.status {
                200 => self.renewed.push(Instant::now()),
                code => self.failures.push(code),
            }
        }
    }

    /// In milliseconds, until now.
    fn longest_gap(&self) -> f64 {
        let ends = self.renewed.iter().skip(1).copied().chain([Instant::now()]);
        let gaps = ends.zip(&self.renewed).map(|(end, start)| end - *start);
        gaps.max().unwrap_or_default().as_secs_f64() * 1e3
    }
}

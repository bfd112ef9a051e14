//! How long an event takes while others list a large namespace.

use tokio_util::task::AbortOnDropHandle;

use crate::{
    contender::{Contender, LANES, Server},
    fan_out::{Measured, steady_at},
    http::{Endpoint, JSON, Transport},
    method::shuffled,
    results::{Bound, Results},
    stage::{Stage, rest},
    support::CONFIGMAPS,
};

/// Slow writes to one object would conflict and be retried, so they are few and go to many.
const WRITTEN_NAMESPACES: usize = 25;
const RATE: usize = 50;

pub async fn events_beside(stage: &mut Stage, results: &mut Results) {
    let (objects, earlier) = (stage.options.objects * 2, stage.namespaces.len());
    stage
        .grow_namespaces(earlier + 1 + WRITTEN_NAMESPACES)
        .await;
    let set = &stage.namespaces[earlier..];
    let (large, written) = set.split_at(1);
    stage.fill(large, objects).await;
    stage.fill(written, written.len() * LANES).await;

    let mut totals = <[Measured; 2]>::default();
    for round in 1..=stage.options.rounds {
        eprintln!("events beside lists of {objects}, round {round}");
        let nsmux = Server::secure_nsmux(stage, set).await;
        let direct = Contender::ApiServer.start(stage, Transport::Http2).await;
        let sides = [
            (nsmux, CONFIGMAPS.all()),
            (direct, CONFIGMAPS.within(&large[0])),
        ];
        for ((server, path), total) in shuffled(sides.into_iter().zip(&mut totals)) {
            let lister = tokio::spawn(keep_listing(server.endpoint.clone(), path));
            let lister = AbortOnDropHandle::new(lister);
            let servers = [server];
            total.add(steady_at(stage, &servers, written, 1, RATE).await.remove(0));
            assert!(!lister.is_finished(), "the lists have stopped");
            lister.abort();
            rest().await;
        }
    }
    let names = [Contender::Nsmux, Contender::ApiServer].map(Contender::name);
    let figures = names.into_iter().zip(totals.map(|mut all| all.p(0.99)));
    let transport = Transport::Http2.suffix();
    let work = format!("write to event beside lists of {objects} in one namespace{transport}, p99");
    results
        .row(work, "ms", figures)
        .against(names[1], Bound::AtMost(2.0));
}

async fn keep_listing(endpoint: Endpoint, path: String) {
    let mut connection = endpoint.connect().await;
    loop {
        connection.fetch(&path, JSON).await;
    }
}

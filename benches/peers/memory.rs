//! Resident memory: idle, with a full cache, and after the feed is dropped.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    contender::{Contender, Server},
    http::{JSON, Transport},
    lists::cached_path,
    process::{MIB, resident},
    results::{Bound, Results},
    stage::Stage,
    support::CONFIGMAPS,
};

/// With its default settings, the allocator gives freed memory back over up to 20 s.
pub const SETTLE: Duration = Duration::from_secs(25);
const LISTS: usize = 5;
const SLACK: Duration = Duration::from_secs(2);

pub async fn memory(stage: &Stage, results: &mut Results) {
    eprintln!("memory");
    let idle_timeout = SETTLE + SLACK;
    let arguments = ["--idle-timeout", &format!("{}s", idle_timeout.as_secs())];
    let nsmux = Server::nsmux(stage, stage.usual_namespaces(), &arguments).await;
    let proxy = Contender::KubectlProxy.start(stage, Transport::Http1).await;
    for server in [&nsmux, &proxy] {
        let nothing = format!(
            "{}?labelSelector=none",
            CONFIGMAPS.within(&stage.namespaces[0])
        );
        server.endpoint.connect().await.fetch(&nothing, JSON).await;
    }
    sleep(SETTLE).await;
    let idle = resident(nsmux.pid);
    let figures = [
        ("nsmux", idle),
        (Contender::KubectlProxy.name(), resident(proxy.pid)),
        ("budget", 12.0),
    ];
    results
        .row("idle memory".into(), "MiB", figures)
        .against("budget", Bound::AtMost(1.0));

    let list = async || {
        let mut connection = nsmux.endpoint.connect().await;
        connection.fetch(&cached_path(), JSON).await as f64 / MIB
    };
    let wire = list().await;
    let filled = resident(nsmux.pid) - idle;
    sleep(SETTLE).await;
    let full = resident(nsmux.pid) - idle;
    for _ in 0..LISTS {
        list().await;
    }
    let listed = resident(nsmux.pid) - idle;
    for (work, taken) in [
        (
            format!("memory above idle with {} objects", stage.options.objects),
            full,
        ),
        (format!("the same right after {LISTS} cached lists"), listed),
    ] {
        results
            .row(work, "MiB", [("nsmux", taken), ("on the wire", wire)])
            .against("on the wire", Bound::AtMost(1.4));
    }
    let work = "the same right after they were read from the API server";
    results.row(work.into(), "MiB", [("nsmux", filled)]);

    sleep(idle_timeout + SETTLE).await;
    let figures = [("nsmux", resident(nsmux.pid) - idle), ("before", full)];
    results
        .row(
            "memory above idle after the feed is dropped".into(),
            "MiB",
            figures,
        )
        .against("before", Bound::AtMost(0.5));
}

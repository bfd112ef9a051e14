//! The most memory that nsmux takes when its clients are careless, or its cache is full.

use std::{sync::atomic::Ordering, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    delay,
    process::{peak_resident, resident},
    results::{Bound, Results},
    stage::{Stage, rest},
    support::{CONFIGMAPS, Client, Method, Nsmux, PATIENCE, READ, SECRETS, rv},
};

const LIMIT: usize = 128;
const SMALL_LIMIT: usize = 32;
/// Of about 1 MB each. They fill three quarters of the larger limit.
const SECRETS_AT_FIRST: usize = 100;
const STALLED_READERS: usize = 16;
const FIRST_PAGES: usize = 40;
const HEADS: usize = 400;

pub async fn peak_memory(stage: &Stage, results: &mut Results) {
    eprintln!("peak memory");
    first_pages(stage, results).await;
    unfinished_heads(stage, results).await;
    full_cache(stage, results).await;
}

async fn first_pages(stage: &Stage, results: &mut Results) {
    let nsmux = stage.nsmux(stage.usual_namespaces()).start().await;
    let (client, idle) = (nsmux.client(), resident(nsmux.pid()));
    let path = format!("{}?limit=1", CONFIGMAPS.all());
    for _ in 0..FIRST_PAGES {
        // Lists at one revision could share what they hold.
        stage.cluster.nudge().await;
        client.list(&path).await;
    }
    let work = format!("{FIRST_PAGES} lists with limit=1, peak memory above idle");
    results.row(work, "MiB", [("nsmux", peak_resident(nsmux.pid()) - idle)]);
}

async fn unfinished_heads(stage: &Stage, results: &mut Results) {
    let nsmux = stage.nsmux(stage.usual_namespaces()).start().await;
    let idle = resident(nsmux.pid());
    let head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(1_000_000));
    let begin = async |address| {
        let mut socket = TcpStream::connect(address).await.expect("connect");
        // nsmux hangs up on most of them.
        socket.write_all(head.as_bytes()).await.ok();
        socket
    };
    let addresses = [nsmux.address(), nsmux.admin_address()].repeat(HEADS);
    let _sockets = join_all(addresses.into_iter().map(begin)).await;
    rest().await;
    let work = format!("{HEADS} unfinished heads of 1 MB on each port, peak memory above idle");
    results.row(work, "MiB", [("nsmux", peak_resident(nsmux.pid()) - idle)]);
}

/// Beside an informer and stalled readers, every Secret changes, and then more come than fit.
async fn full_cache(stage: &Stage, results: &mut Results) {
    let (admin, set) = (stage.cluster.admin(), stage.usual_namespaces());
    stage.tenant.grant(set, &[SECRETS], READ).await;
    let write = async |number: usize, is_new: bool| {
        let (namespace, name) = (&set[number % set.len()], format!("large-{number}"));
        let data = json!({"a": if is_new { "AAAA" } else { "BBBB" }.repeat(250_000)});
        let secret = json!({"metadata": {"name": name}, "data": data});
        match is_new {
            true => admin.create(SECRETS, namespace, secret).await,
            false => admin.patch(SECRETS, namespace, &name, secret).await,
        };
    };
    let write_all = async |numbers: std::ops::Range<usize>, is_new| {
        let writes = stream::iter(numbers).for_each_concurrent(4, |number| write(number, is_new));
        writes.await
    };
    write_all(0..SECRETS_AT_FIRST, true).await;

    let limit = format!("--max-cache-bytes={LIMIT}MiB");
    let nsmux = stage.nsmux(set).args(["--tls", &limit]).start().await;
    let client = nsmux.client();
    let informer = AbortOnDropHandle::new(tokio::spawn(inform(&client).await));
    let mut stalled = Vec::new();
    for _ in 0..STALLED_READERS {
        let reply = client.request(Method::GET, &SECRETS.all()).send().await;
        stalled.push(reply.expect("a reply").error_for_status().expect("a list"));
    }
    write_all(0..SECRETS_AT_FIRST, false).await;
    assert_eq!(client.get(&SECRETS.all()).await.status, 200);
    assert!(!informer.is_finished(), "the feed fits, and yet it ended");

    write_all(SECRETS_AT_FIRST..2 * SECRETS_AT_FIRST, true).await;
    assert_eq!(client.get(&SECRETS.all()).await.status, 200);
    assert!(!informer.is_finished(), "the feed ended at the limit");
    add_peak(results, "1 MB Secrets past a limit", LIMIT, &nsmux);
    drop((informer, stalled, nsmux));
    too_large(stage, results).await;
}

/// An informer with a streaming list, of Secrets that are many times the cache.
async fn too_large(stage: &Stage, results: &mut Results) {
    let hop = delay::start(stage.cluster.address(), Duration::ZERO);
    let nsmux = stage
        .nsmux_with(stage.tenant.kubeconfig_via(hop))
        .namespaces(stage.usual_namespaces());
    let nsmux = nsmux
        .args(["--tls", &format!("--max-cache-bytes={SMALL_LIMIT}MiB")])
        .start()
        .await;
    let (carried, mut sent) = (delay::CARRIED.load(Ordering::Relaxed), 0);
    let query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut watch = nsmux
        .client()
        .watch(&format!("{}?{query}", SECRETS.all()))
        .await;
    for _ in 0..2 * SECRETS_AT_FIRST {
        sent += watch.frame_within(PATIENCE).await.expect("a Secret").len();
    }
    assert!(watch.next().await.ends_initial_events());
    let work = format!(
        "an informer of {} MB of Secrets under a limit",
        2 * SECRETS_AT_FIRST
    );
    add_peak(results, &work, SMALL_LIMIT, &nsmux);
    let read = delay::CARRIED.load(Ordering::Relaxed) - carried;
    let figures = [
        ("nsmux", read as f64 / 1e6),
        ("what it is sent", sent as f64 / 1e6),
    ];
    let row = results.row("the same, read from the API server".into(), "MB", figures);
    row.against("what it is sent", Bound::AtMost(1.5));
}

fn add_peak(results: &mut Results, work: &str, limit: usize, nsmux: &Nsmux) {
    let bound = "1.25 × limit + 32";
    let figures = [
        ("nsmux", peak_resident(nsmux.pid())),
        (bound, 1.25 * limit as f64 + 32.0),
    ];
    let row = results.row(
        format!("{work} of {limit} MiB, peak memory"),
        "MiB",
        figures,
    );
    row.against(bound, Bound::AtMost(1.0));
}

/// Once it is synced, gives what reads its watch to the end.
async fn inform(client: &Client) -> impl Future<Output = ()> + use<> {
    let list = format!("{}?resourceVersion=0", SECRETS.all());
    let from = rv(&client.list(&list).await);
    let path = format!("{}?watch=true&resourceVersion={from}", SECRETS.all());
    let mut watch = client.watch(&path).await;
    async move { while watch.frame_within(PATIENCE).await.is_ok() {} }
}

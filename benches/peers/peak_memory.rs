//! The most memory that nsmux takes when its clients are careless, or its cache is full.

use futures::{StreamExt, future::join_all, stream};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    process::{peak_resident, resident},
    results::{Bound, Results},
    stage::{Stage, rest},
    support::{CONFIGMAPS, Client, Method, PATIENCE, READ, SECRETS, rv},
};

const LIMIT: usize = 128;
/// Of about 1 MB each. They fill three quarters of the limit.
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
    informer.await.expect("the informer");
    assert_eq!(client.get(&SECRETS.all()).await.status, 429);

    let bound = "1.25 × limit + 32";
    let figures = [
        ("nsmux", peak_resident(nsmux.pid())),
        (bound, 1.25 * LIMIT as f64 + 32.0),
    ];
    results
        .row(
            format!("1 MB Secrets past a limit of {LIMIT} MiB, peak memory"),
            "MiB",
            figures,
        )
        .against(bound, Bound::AtMost(1.0));
}

/// Once it is synced, gives what reads its watch to the end.
async fn inform(client: &Client) -> impl Future<Output = ()> + use<> {
    let list = format!("{}?resourceVersion=0", SECRETS.all());
    let from = rv(&client.list(&list).await);
    let path = format!("{}?watch=true&resourceVersion={from}", SECRETS.all());
    let mut watch = client.watch(&path).await;
    async move { while watch.frame_within(PATIENCE).await.is_ok() {} }
}

//! A merged watch on its way out, over each kind of connection and on several threads.

use futures::future::{join, join_all};

use super::*;

/// Small events that pile up, and some that no socket takes in one write.
const SIZES: [usize; 6] = [0, 900_000, 10, 5_000, 130_000, 1];

#[tokio::test]
async fn every_connection_carries_the_api_servers_bytes_live_and_from_the_journal() {
    let tenant = Tenant::new().await;
    let admin = tenant.cluster.admin();
    let mut servers = Vec::new();
    for tls in ["--tls=false", "--tls"] {
        for threads in ["--threads=1", "--threads=3"] {
            servers.push(tenant.nsmux().args([tls, threads]).start().await);
        }
    }
    let mut clients = Vec::new();
    for nsmux in &servers {
        let from = rv(&nsmux.client().list(&CONFIGMAPS.all()).await);
        let path = format!("{}?watch=1&resourceVersion={from}", CONFIGMAPS.all());
        clients.extend([nsmux.client(), nsmux.client().http2()].map(|c| (c, path.clone())));
    }
    let open_all = || join_all(clients.iter().map(|(client, path)| client.watch(path)));
    let frames = |mut watch: Watch| async move {
        let events = watch.changes(SIZES.len()).await;
        Vec::from_iter(events.into_iter().map(|event| event.raw))
    };

    let direct = format!("{}?watch=1", tenant.configmaps());
    let (direct, live) = (admin.watch(&direct).await, open_all().await);
    let write = async {
        for (number, size) in SIZES.into_iter().enumerate() {
            let mut object = named(&format!("x{number}"));
            object["data"] = json!({"payload": "x".repeat(size)});
            admin.create(CONFIGMAPS, &tenant.namespace, object).await;
        }
        frames(direct).await
    };
    let (expected, live) = join(write, join_all(live.into_iter().map(frames))).await;
    let replayed = join_all(open_all().await.into_iter().map(frames)).await;
    for (index, received) in live.iter().chain(&replayed).enumerate() {
        assert!(*received == expected, "watch number {index} differs");
    }

    let listed = admin.list(&tenant.configmaps()).await;
    for (index, (client, _)) in clients.iter().enumerate() {
        let list = client
            .list(&(CONFIGMAPS.all() + "?resourceVersion=0"))
            .await;
        assert!(
            items(&list) == items(&listed),
            "list number {index} differs"
        );
    }
}

#[tokio::test]
async fn a_connection_serves_the_next_request_once_its_watch_has_ended() {
    let (nsmux, watch) = short_watch().await;
    let request = format!("GET {watch} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let mut socket = send_raw(nsmux.address(), &request).await;
    for _ in 0..2 {
        let head = read_head(&mut socket).await;
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        // The empty line after the last chunk is the only one in the body.
        let body = read_head(&mut socket).await;
        let (size, rest) = body.split_once("\r\n").unwrap();
        let (event, end) = rest.split_at(usize::from_str_radix(size, 16).unwrap());
        assert_eq!(Event::parse(event.to_owned().into()).kind, "ADDED");
        assert_eq!(end, "\r\n0\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
    }
}

#[tokio::test]
async fn an_http_1_0_watch_comes_without_chunks() {
    let (nsmux, watch) = short_watch().await;
    let request = format!("GET {watch} HTTP/1.0\r\nHost: localhost\r\n\r\n");
    let mut socket = send_raw(nsmux.address(), &request).await;
    assert!(!read_head(&mut socket).await.contains("chunked"));
    let mut body = Vec::new();
    let closed = within("the watch to end", socket.read_to_end(&mut body));
    closed.await.unwrap();
    assert_eq!(Event::parse(body.into()).kind, "ADDED");
}

/// The path of a watch that brings one event and ends.
async fn short_watch() -> (Nsmux, String) {
    let tenant = Tenant::new().await;
    let admin = tenant.cluster.admin();
    admin
        .create(CONFIGMAPS, &tenant.namespace, named("x"))
        .await;
    let path = format!("{}?watch=1&timeoutSeconds=1", CONFIGMAPS.all());
    (tenant.nsmux().start().await, path)
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn there_are_as_many_threads_as_were_asked_for() {
    let tenant = Tenant::new().await;
    let threads = async |builder: NsmuxBuilder| {
        let nsmux = builder.start().await;
        let tasks = fs::read_dir(format!("/proc/{}/task", nsmux.pid()));
        tasks.unwrap().count()
    };
    // Far more than the allocator and blocking work ever start.
    assert!(threads(tenant.nsmux().env("NSMUX_THREADS", "40")).await > 40);
    assert!(threads(tenant.nsmux()).await < 40);
    let refusal = tenant.nsmux().args(["--threads=0"]).fail().await;
    assert!(refusal.stderr.contains("--threads"), "{refusal:?}");
}

//! The limits of the listener and of upstream requests.

use super::*;
use crate::support::hop::{Fault, Requests};

async fn hits(nsmux: &Nsmux, limit: &str) -> f64 {
    nsmux
        .metric("nsmux_limits_hit_total", &[("limit", limit)])
        .await
}

async fn assert_closed(socket: &mut TcpStream) {
    // A reset closes it as well.
    let _ = within(
        "the connection to close",
        socket.read_to_end(&mut Vec::new()),
    )
    .await;
}

#[tokio::test]
async fn requests_over_the_upstream_limit_get_429_and_open_watches_do_not_count() {
    let tenant = Tenant::new().await;
    let hop = Hop::start(&tenant.cluster).await;
    let nsmux = tenant
        .nsmux_via(&hop)
        .args(["--max-upstream-requests=1"])
        .start()
        .await;
    let (client, path) = (nsmux.client(), tenant.configmaps());
    let _watch = client.watch(&format!("{path}?watch=1")).await;

    let lists = Requests::lists(CONFIGMAPS);
    let held = hop.on(lists.clone(), Fault::HoldReply);
    let (first, ()) = tokio::join!(client.get(&path), async {
        hop.until_seen(&lists, 1).await;
        let refused = client.get("/version").await;
        assert_status(&refused, 429, "--max-upstream-requests");
        assert_eq!(refused.header("retry-after"), Some("1"));
        drop(held);
    });
    assert_eq!(first.status, 200);
    assert_eq!(hits(&nsmux, "upstream_requests").await, 1.0);
    assert_eq!(nsmux.metric("nsmux_upstream_requests", &[]).await, 0.0);
}

#[tokio::test]
async fn an_oversized_head_gets_431() {
    let tenant = Tenant::new().await;
    let nsmux = tenant
        .nsmux()
        .args(["--max-header-bytes=4KiB"])
        .start()
        .await;
    for client in [nsmux.client(), nsmux.client().http2()] {
        let sized = |bytes: usize| client.with_header("x-filler", &"x".repeat(bytes));
        assert_eq!(sized(3500).get("/version").await.status, 200);
        assert_status(
            &sized(5000).get("/version").await,
            431,
            "--max-header-bytes",
        );
    }
    assert_eq!(hits(&nsmux, "header_bytes").await, 2.0);

    let mut endless = send_raw(nsmux.address(), "GET / HTTP/1.1\r\nX-Filler: ").await;
    let _ = endless.write_all(&vec![b'x'; 1 << 20]).await;
    assert_closed(&mut endless).await;
    until("the count", async || {
        hits(&nsmux, "header_bytes").await == 3.0
    })
    .await;
}

#[tokio::test]
async fn a_slow_head_is_cut_off_but_an_idle_connection_or_a_quiet_watch_is_not() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().args(["--header-timeout=3s"]).start().await;
    let request = "HEAD /version HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let mut idle = send_raw(nsmux.address(), request).await;
    read_head(&mut idle).await;
    let mut watch = nsmux
        .client()
        .watch(&format!("{}?watch=1", tenant.configmaps()))
        .await;

    let mut silent = send_raw(nsmux.address(), "").await;
    let mut slow = send_raw(nsmux.address(), request).await;
    read_head(&mut slow).await;
    slow.write_all(b"GET /version HTTP/1.1\r\nHo")
        .await
        .unwrap();
    assert_closed(&mut silent).await;
    assert_closed(&mut slow).await;
    assert!(hits(&nsmux, "header_timeout").await >= 2.0);

    idle.write_all(request.as_bytes()).await.unwrap();
    read_head(&mut idle).await;
    tenant
        .cluster
        .admin()
        .create(CONFIGMAPS, &tenant.namespace, named("x"))
        .await;
    assert_eq!(watch.next_change().await.kind, "ADDED");
}

#[tokio::test]
async fn a_tls_handshake_that_never_comes_is_cut_off() {
    let tenant = Tenant::new().await;
    let nsmux = tenant
        .nsmux()
        .args(["--tls", "--header-timeout=3s"])
        .start()
        .await;
    assert_closed(&mut send_raw(nsmux.address(), "\x16").await).await;
    until("the count", async || {
        hits(&nsmux, "header_timeout").await >= 1.0
    })
    .await;
}

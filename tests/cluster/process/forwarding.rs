//! Requests that are passed through.

use futures::StreamExt;
use tokio::net::{TcpListener, TcpSocket};

use super::*;
use crate::support::hop::{Fault, Requests};

#[tokio::test]
async fn replies_are_the_api_servers_own_over_both_http_versions() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().start().await;
    nsmux
        .client()
        .create(CONFIGMAPS, &tenant.namespace, named("x"))
        .await;
    let object = CONFIGMAPS.object(&tenant.namespace, "x");
    let paths = [
        &object,
        &format!("{object}y"),
        &CONFIGMAPS.within("default"),
        &NODES.all(),
        "/version",
        "/apis/apps/v1",
    ];

    for (client, version) in [
        (nsmux.client(), "HTTP/1.1"),
        (nsmux.client().http2(), "HTTP/2.0"),
    ] {
        for accept in [
            "application/json",
            "application/vnd.kubernetes.protobuf, */*",
        ] {
            for path in paths {
                let direct = tenant.account.client().accept(accept).get(path).await;
                let passed = client.accept(accept).get(path).await;
                assert_eq!(format!("{:?}", passed.version), version);
                assert_eq!(
                    (passed.status, &passed.body),
                    (direct.status, &direct.body),
                    "{path}"
                );
                assert_eq!(passed.header("content-type"), direct.header("content-type"));
            }
        }
    }
}

#[tokio::test]
async fn headers_go_upstream_except_those_for_this_hop() {
    let tenant = Tenant::new().await;
    let hop = Hop::start_http1(&tenant.cluster).await;
    let nsmux = tenant.nsmux_via(&hop).start().await;
    let target = format!("{}?labelSelector=a%20in+(b)&x=%2F", tenant.configmaps());
    let client = (nsmux.client().with_header("user-agent", "app/1"))
        .with_header("audit-id", "42")
        // As Java's HttpClient sends it.
        .with_header("connection", "Upgrade, HTTP2-Settings")
        .with_header("upgrade", "h2c")
        .with_header("http2-settings", "AAEAAEAA");
    assert_eq!(client.get(&target).await.header("audit-id"), Some("42"));

    let seen = &hop.seen(&Requests::lists(CONFIGMAPS))[0];
    assert_eq!(seen.target, target);
    assert_eq!(seen.header("user-agent"), Some("app/1"));
    for name in ["connection", "upgrade", "http2-settings"] {
        assert_eq!(seen.header(name), None, "{name}");
    }
}

#[tokio::test]
async fn a_write_is_never_sent_twice() {
    let tenant = Tenant::new().await;
    for hop in [
        Hop::start(&tenant.cluster).await,
        Hop::start_http1(&tenant.cluster).await,
    ] {
        let nsmux = tenant.nsmux_via(&hop).start().await;
        let (client, writes) = (nsmux.client(), Requests::writes(CONFIGMAPS));
        for (fault, code) in [
            (Fault::Reset, 503),
            (Fault::Answer(401), 401),
            (Fault::AnswerLater(429, 1), 429),
            (Fault::Answer(503), 503),
        ] {
            let _rule = hop.on(writes.clone(), fault.clone());
            hop.forget();
            let create = client.post(&tenant.configmaps(), &named("x")).await;
            let delete = client
                .send(
                    Method::DELETE,
                    &CONFIGMAPS.object(&tenant.namespace, "x"),
                    None,
                )
                .await;
            assert_eq!((create.status, delete.status), (code, code));
            assert_eq!(hop.count(&writes), 2);
            // That header would make client-go send the write again.
            assert_eq!(create.header("retry-after").is_some(), code == 429);
        }
    }
}

#[tokio::test]
async fn a_websocket_watch_is_passed_through() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().start().await;
    let path = format!("{}?watch=1", tenant.configmaps());
    let mut socket = websocket(&nsmux, &path, None).await.unwrap();
    nsmux
        .client()
        .create(CONFIGMAPS, &tenant.namespace, named("x"))
        .await;

    let message = within("an event", socket.next()).await.unwrap().unwrap();
    let event: Value = serde_json::from_slice(&message.into_data()).unwrap();
    assert_eq!(key(&event["object"]), format!("{}/x", tenant.namespace));
    let forbidden = format!("{}?watch=1", CONFIGMAPS.within("default"));
    assert_eq!(websocket(&nsmux, &forbidden, None).await.err(), Some(403));
}

/// SPDY needs a kubelet, so an echo stands in for the API server. `tests/pod` runs the real thing.
#[tokio::test]
async fn an_upgraded_connection_carries_bytes_both_ways_and_half_closes() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let head = read_head(&mut socket).await;
            if !head.contains("upgrade: SPDY/3.1") {
                let reply =
                    "HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
                socket.write_all(reply.as_bytes()).await.unwrap();
                continue;
            }
            assert_eq!(
                head.matches("x-stream-protocol-version").count(),
                2,
                "{head}"
            );
            let reply = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\nfirst";
            socket.write_all(reply.as_bytes()).await.unwrap();
            let (mut from, mut to) = socket.split();
            tokio::io::copy(&mut from, &mut to).await.unwrap();
            to.write_all(b"last").await.unwrap();
        }
    });
    let tenant = Tenant::new().await;
    let nsmux = tenant
        .nsmux_on(tenant.kubeconfig_with(json!({"server": server})))
        .start()
        .await;

    let request = "POST /api/v1/namespaces/a/pods/p/exec HTTP/1.1\r\nHost: localhost\r\n\
        Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\nContent-Length: 0\r\n\
        X-Stream-Protocol-Version: v5.channel.k8s.io\r\nX-Stream-Protocol-Version: v4.channel.k8s.io\r\n\r\n";
    let mut socket = send_raw(nsmux.address(), request).await;
    let head = read_head(&mut socket).await;
    assert!(
        head.starts_with("HTTP/1.1 101") && head.contains("SPDY/3.1"),
        "{head}"
    );
    let sent: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..))
        .take(4 << 20)
        .collect();
    let (mut from, mut to) = socket.split();
    let mut received = Vec::new();
    let send = async {
        to.write_all(&sent).await?;
        to.shutdown().await
    };
    let echo = async { tokio::try_join!(send, from.read_to_end(&mut received)) };
    within("the echo", echo).await.unwrap();
    assert!(received == [b"first", &sent[..], b"last"].concat());
}

#[tokio::test]
async fn readers_that_stall_starve_no_other_stream() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().start().await;
    for index in 0..8 {
        let mut large = named(&format!("large-{index}"));
        large["data"] = json!({"filler": "x".repeat(1_000_000)});
        tenant
            .cluster
            .admin()
            .create(CONFIGMAPS, &tenant.namespace, large)
            .await;
    }

    let mut stalled = Vec::new();
    for _ in 0..5 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut socket = socket.connect(nsmux.address()).await.unwrap();
        let request = format!(
            "GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n",
            tenant.configmaps()
        );
        socket.write_all(request.as_bytes()).await.unwrap();
        assert!(read_head(&mut socket).await.starts_with("HTTP/1.1 200"));
        stalled.push(socket);
    }
    assert_eq!(
        items(&nsmux.client().list(&tenant.configmaps()).await).len(),
        8
    );
    assert_eq!(nsmux.metric("nsmux_upstream_connections", &[]).await, 1.0);
    tenant.cluster.delete_namespace(&tenant.namespace).await;
}

#[tokio::test]
async fn a_client_that_leaves_ends_its_upstream_watch() {
    let tenant = Tenant::new().await;
    let hop = Hop::start(&tenant.cluster).await;
    let nsmux = tenant.nsmux_via(&hop).start().await;
    let watches = Requests::watches(CONFIGMAPS);
    for client in [nsmux.client(), nsmux.client().http2()] {
        let watch = client
            .watch(&format!("{}?watch=1", tenant.configmaps()))
            .await;
        hop.until_open(&watches, 1).await;
        drop(watch);
        hop.until_open(&watches, 0).await;
    }
}

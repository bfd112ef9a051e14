//! Request heads that never end, and heads on the admin port.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use super::*;

/// How many heads of the largest size may be unfinished.
const ROOM: usize = 16;
const LARGEST: usize = 64 << 10;

trait Socket: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

async fn connect(nsmux: &Nsmux) -> Box<dyn Socket> {
    let socket = TcpStream::connect(nsmux.address()).await.unwrap();
    let Ok(bundle) = fs::read(nsmux.state_dir().join("ca.crt")) else {
        return Box::new(socket);
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).flatten());
    let config = ClientConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let secured = TlsConnector::from(Arc::new(config)).connect(nsmux.address().ip().into(), socket);
    Box::new(secured.await.unwrap())
}

fn unfinished_http1() -> Vec<u8> {
    let mut head = b"GET /version HTTP/1.1\r\nHost: localhost\r\nX-Filler: ".to_vec();
    head.resize(LARGEST, b'x');
    head
}

/// A HEADERS frame without END_HEADERS. Each of its bytes stands for a whole field.
fn unfinished_http2() -> Vec<u8> {
    let (preface, settings) = (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        [0, 0, 0, 4, 0, 0, 0, 0, 0],
    );
    let headers = [0, 4, 0, 1, 0, 0, 0, 0, 1];
    [&preface[..], &settings, &headers, &[0x90; 1024]].concat()
}

async fn refusals(nsmux: &Nsmux) -> usize {
    let labels = [("limit", "header_bytes")];
    nsmux.metric("nsmux_limits_hit_total", &labels).await as usize
}

#[tokio::test]
async fn unfinished_heads_have_a_total_that_does_not_shut_ordinary_requests_out() {
    let tenant = Tenant::new().await;
    for tls in ["--tls=false", "--tls"] {
        for head in [unfinished_http1(), unfinished_http2()] {
            let limit = format!("--max-header-bytes={LARGEST}");
            let flags = [tls, &limit, "--header-timeout=1h"];
            let nsmux = tenant.nsmux().args(flags).start().await;
            let mut sockets = Vec::new();
            for _ in 0..ROOM + 5 {
                let socket = sockets.push_mut(connect(&nsmux).await);
                // Those beyond the total are closed.
                let _ = socket.write_all(&head).await.and(socket.flush().await);
            }
            until("the refusals", async || refusals(&nsmux).await == 5).await;

            let (ordinary, filler) = ([nsmux.client(), nsmux.client().http2()], "x".repeat(40_000));
            for client in &ordinary {
                assert_eq!(client.get("/version").await.status, 200);
            }
            let body = json!({"metadata": {"generateName": "x"}, "data": {"large": filler}});
            (ordinary[0].create(CONFIGMAPS, &tenant.namespace, body)).await;

            drop(sockets);
            for client in ordinary {
                let large = client.with_header("x-filler", &filler);
                until("room", async || large.answers("/version").await).await;
            }
        }
    }
}

#[tokio::test]
async fn a_head_that_finds_no_room_is_told_so() {
    let tenant = Tenant::new().await;
    let nsmux = tenant
        .nsmux()
        .args(["--max-header-bytes=16KiB"])
        .start()
        .await;
    // Its last byte is the one that makes it large, so nothing is left unread to cause a reset.
    let head = String::from_utf8(unfinished_http1()[..(16 << 10) + 1].to_vec()).unwrap();
    let mut replies = Vec::new();
    for _ in 0..=ROOM {
        let mut socket = send_raw(nsmux.address(), &head).await;
        replies.push(Box::pin(async move {
            let mut reply = String::new();
            socket.read_to_string(&mut reply).await.unwrap();
            reply
        }));
    }
    let (reply, ..) = within("a refusal", futures::future::select_all(replies)).await;
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 429 ") && head.contains("retry-after: 1"));
    assert!(head.contains(&format!("content-length: {}", body.len())));
    let status: Value = serde_json::from_str(body).unwrap();
    assert!(status["message"].as_str().unwrap().contains("unfinished"));
}

#[tokio::test]
async fn a_connection_does_not_outlast_the_reply_to_a_large_head() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().start().await;
    let head = String::from_utf8(unfinished_http1()).unwrap() + "\r\n\r\n";
    let (mut socket, mut reply) = (send_raw(nsmux.address(), &head).await, String::new());
    let read = within("the connection to close", socket.read_to_string(&mut reply));
    read.await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 200 ") && reply.contains("gitVersion"));
}

#[tokio::test]
async fn the_admin_port_takes_only_small_heads() {
    let tenant = Tenant::new().await;
    let nsmux = tenant.nsmux().args(["--header-timeout=1h"]).start().await;
    for client in [nsmux.admin(), nsmux.admin().http2()] {
        let sized = |bytes: usize| client.with_header("x-filler", &"x".repeat(bytes));
        assert_eq!(sized(16_000).get("/healthz").await.status, 200);
        assert_status(&sized(17_000).get("/healthz").await, 431, "16384 bytes");
    }
    let mut endless = TcpStream::connect(nsmux.admin_address()).await.unwrap();
    let _ = endless.write_all(&unfinished_http1()).await;
    until("the refusal", async || refusals(&nsmux).await == 3).await;
}

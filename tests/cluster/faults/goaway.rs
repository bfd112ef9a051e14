//! A request that the server never took is sent again, and no other write is.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::support::hop::{Fault, Hangup, Hop, Requests};
use crate::support::*;

#[tokio::test]
async fn under_goaway_every_write_is_stored_exactly_once() {
    const WRITERS: usize = 16;
    const EACH: usize = 60;
    let cluster = Cluster::start(Options {
        api_server_args: vec!["--goaway-chance=0.02".into()],
        ..Options::default()
    })
    .await;
    let (account, [a]) = cluster.tenant(["a"], &[CONFIGMAPS]).await;
    let builder = Nsmux::builder(account.kubeconfig()).namespaces(&[&a]);
    let nsmux = builder.args(["--log-level=debug"]).start().await;

    let write = async |writer: usize| {
        // A caller's own token travels over other connections.
        let client = match writer % 4 {
            0 => nsmux.client().with_token(&account.token),
            1 => nsmux.client().http2(),
            _ => nsmux.client(),
        };
        for count in 0..EACH {
            // With a generated name, a write that came twice would be stored twice.
            let padding = "x".repeat(if count % 10 == 0 { 100_000 } else { 0 });
            let object = json!({
                "metadata": {"generateName": format!("w{writer}-{count}-")},
                "data": {"padding": padding},
            });
            let stored = client.create(CONFIGMAPS, &a, object).await;
            assert_eq!(stored["data"]["padding"], padding);
            let name = stored["metadata"]["name"].as_str().unwrap();
            client.get(&CONFIGMAPS.object(&a, name)).await.ok();
        }
    };
    join_all((0..WRITERS).map(write)).await;

    let list = nsmux.client().list(&CONFIGMAPS.all()).await;
    let items = list["items"].as_array().unwrap();
    let writes = items
        .iter()
        .map(|item| item["metadata"]["generateName"].as_str());
    assert_eq!(writes.collect::<BTreeSet<_>>().len(), WRITERS * EACH);
    assert_eq!(items.len(), WRITERS * EACH);
    assert!(
        nsmux.logs().contains("resending"),
        "no GOAWAY hit a request"
    );
}

#[tokio::test]
async fn a_write_whose_reply_was_lost_is_not_sent_again() {
    let cluster = Cluster::shared().await;
    for hop in [Hop::start(&cluster).await, Hop::start_http1(&cluster).await] {
        let (account, [a]) = cluster.tenant(["a"], &[CONFIGMAPS]).await;
        let nsmux = Nsmux::builder(account.kubeconfig_via(hop.address()));
        let nsmux = nsmux.namespaces(&[&a]).start().await;
        let (client, path) = (nsmux.client(), CONFIGMAPS.within(&a));
        let writes = Requests::writes(CONFIGMAPS);
        let stored = async || keys(&cluster.admin().list(&path).await).len();

        let _held = hop.on(writes.clone(), Fault::HoldReply);
        let object = json!({"metadata": {"generateName": "x-"}});
        let (reply, ()) = tokio::join!(client.post(&path, &object), async {
            until("the write to be stored", async || stored().await == 1).await;
            hop.hang_up(Hangup::Reset);
        });
        assert_eq!((reply.status, reply.header("retry-after")), (503, None));
        assert_eq!((hop.count(&writes), stored().await), (1, 1));
    }
}

#[tokio::test]
async fn only_the_frames_that_prove_a_refusal_cause_a_resend() {
    let server = Server::start().await;
    let nsmux = Nsmux::builder(&server.kubeconfig).start().await;
    for (answer, code, tries) in [
        (Answer::Reset(REFUSED_STREAM), 200, 2),
        (Answer::GoAwayBelow(NO_ERROR), 200, 2),
        (Answer::GoAwayBelow(INTERNAL_ERROR), 200, 2),
        (Answer::Reset(INTERNAL_ERROR), 503, 1),
        (Answer::Reset(NO_ERROR), 503, 1),
        (Answer::GoAwayAt(NO_ERROR), 503, 1),
        (Answer::GoAwayAt(INTERNAL_ERROR), 503, 1),
        (Answer::GoAwayAt(REFUSED_STREAM), 503, 1),
    ] {
        let outcome = server.post(&nsmux, vec![answer], 100_000).await;
        assert_eq!(outcome, (code, tries), "{answer:?}");
    }
}

#[tokio::test]
async fn resending_is_bounded_in_tries_and_in_bytes() {
    let server = Server::start().await;
    let nsmux = Nsmux::builder(&server.kubeconfig).start().await;
    let refusals = |count| vec![Answer::Reset(REFUSED_STREAM); count];
    assert_eq!(server.post(&nsmux, refusals(20), 10).await, (503, 9));
    assert_eq!(server.post(&nsmux, refusals(1), 4 << 20).await, (200, 2));
    let too_large = (4 << 20) + 1;
    assert_eq!(server.post(&nsmux, refusals(1), too_large).await, (503, 1));
    assert_eq!(server.post(&nsmux, refusals(0), too_large).await, (200, 1));
}

const NO_ERROR: u32 = 0;
const INTERNAL_ERROR: u32 = 2;
const REFUSED_STREAM: u32 = 7;

#[derive(Clone, Copy, Debug)]
enum Answer {
    Reset(u32),
    /// A GOAWAY whose last stream is an earlier one, and then the connection's end.
    GoAwayBelow(u32),
    /// The same, but the last stream is this one.
    GoAwayAt(u32),
}

/// Speaks HTTP/2 frame by frame, since no API server sends these on demand.
struct Server {
    kubeconfig: std::path::PathBuf,
    script: Arc<Mutex<Script>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Script {
    /// For the next requests with a body. The others get a 200.
    answers: Vec<Answer>,
    bodies: Vec<Vec<u8>>,
}

impl Server {
    async fn start() -> Self {
        let cluster = Cluster::shared().await;
        let mut tls = cluster.pki().server_config();
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let tls = TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address: SocketAddr = listener.local_addr().unwrap();
        let script = Arc::<Mutex<Script>>::default();
        let shared = script.clone();
        let accept = async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, tls.clone(), shared.clone()));
            }
        };
        let user = json!({"token": "any"});
        Self {
            kubeconfig: cluster.kubeconfig(&format!("https://{address}"), user, "default"),
            script,
            _task: AbortOnDropHandle::new(tokio::spawn(accept)),
        }
    }

    /// The code that the client gets, and how often the server got the whole body.
    async fn post(&self, nsmux: &Nsmux, answers: Vec<Answer>, size: usize) -> (u16, usize) {
        self.script.lock().answers = answers;
        let body: Vec<u8> = (0..=250).cycle().take(size).collect();
        let request = nsmux.client().request(Method::POST, "/upload");
        let reply = Reply::of(request.body(body.clone())).await;
        let bodies = std::mem::take(&mut self.script.lock().bodies);
        assert!(bodies.iter().all(|seen| *seen == body));
        (reply.status, bodies.len())
    }
}

async fn serve(
    socket: TcpStream,
    tls: TlsAcceptor,
    script: Arc<Mutex<Script>>,
) -> std::io::Result<()> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const RST_STREAM: u8 = 3;
    const SETTINGS: u8 = 4;
    const PING: u8 = 6;
    const GOAWAY: u8 = 7;
    const WINDOW_UPDATE: u8 = 8;
    /// END_STREAM on DATA and HEADERS, ACK on SETTINGS and PING.
    const END: u8 = 1;
    const END_HEADERS: u8 = 4;
    const STATUS_200: u8 = 0x88;
    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        let length = &(payload.len() as u32).to_be_bytes()[1..];
        [length, &[kind, flags], &stream.to_be_bytes(), payload].concat()
    };
    let words = |words: [u32; 2]| words.map(u32::to_be_bytes).concat();

    let mut io = tls.accept(socket).await?;
    io.read_exact(&mut [0; 24]).await?;
    // Windows of a GiB, so that flow control never holds anything up.
    let mut out = frame(SETTINGS, 0, 0, &[0, 3, 0, 0, 0, 100, 0, 4, 0x40, 0, 0, 0]);
    out.extend(frame(WINDOW_UPDATE, 0, 0, &[0x40, 0, 0, 0]));
    let mut body = Vec::new();
    loop {
        io.write_all(&out).await?;
        let ([a, b, c, kind], flags) = (io.read_u32().await?.to_be_bytes(), io.read_u8().await?);
        let stream = io.read_u32().await?;
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        io.read_exact(&mut payload).await?;
        if kind == DATA {
            body.extend(&payload);
        }
        let ok = frame(HEADERS, END | END_HEADERS, stream, &[STATUS_200]);
        out = match (kind, flags & END) {
            (SETTINGS, 0) => frame(SETTINGS, END, 0, &[]),
            (PING, 0) => frame(PING, END, 0, &payload),
            (HEADERS, END) => ok,
            (DATA, END) => {
                let mut script = script.lock();
                script.bodies.push(std::mem::take(&mut body));
                match script.answers.pop() {
                    None => ok,
                    Some(Answer::Reset(code)) => frame(RST_STREAM, 0, stream, &code.to_be_bytes()),
                    Some(Answer::GoAwayAt(code)) => frame(GOAWAY, 0, 0, &words([stream, code])),
                    Some(Answer::GoAwayBelow(code)) => {
                        frame(GOAWAY, 0, 0, &words([stream.saturating_sub(2), code]))
                    }
                }
            }
            _ => Vec::new(),
        };
        if out.get(3) == Some(&GOAWAY) {
            io.write_all(&out).await?;
            io.shutdown().await?;
            // Closing with unread input would reset the connection, and could lose the frame.
            return io.read_to_end(&mut Vec::new()).await.map(drop);
        }
    }
}

//! Passes a request through to the API server, and its reply back, as they come.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version,
    header::{CONNECTION, EXPECT, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, UPGRADE},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio_util::sync::CancellationToken;

use super::{
    connection::drain::{self, Shutdown},
    guard::{Caller, list},
    reply,
};
use crate::{
    upstream::{Body, HOP_HEADERS, Upstream, empty},
    wire::Status,
};

const TUNNEL_BUFFER: usize = 32 << 10;
/// A WebSocket Close frame as a client sends it: masked, with the code 1001, "going away".
const WEBSOCKET_CLOSE: [u8; 8] = [0x88, 0x82, 0, 0, 0, 0, 0x03, 0xe9];

pub async fn forward(
    upstream: &Upstream,
    caller: Caller,
    request: Request<Body>,
) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    if head.method == Method::CONNECT {
        return reply(Status::method_not_allowed(
            "nsmux is not an HTTP proxy: make it the server in a kubeconfig",
        ));
    }
    let identity = caller.identity(&head.headers);
    // A watch never finishes, so it would hold up the exit for the whole grace period.
    let shutdown = head.extensions.remove::<Shutdown>();
    let shutdown = shutdown
        .filter(|_| drain::is_watch(&head))
        .map(|shutdown| shutdown.0);

    let upgrade = asked_protocol(&head.headers).zip(head.extensions.remove::<OnUpgrade>());
    remove_hop_headers(&mut head.headers);
    // hyper answers it, as soon as the body is read.
    head.headers.remove(EXPECT);
    if let Some((protocol, _)) = &upgrade {
        head.headers
            .insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        head.headers.insert(UPGRADE, protocol.clone());
    }

    let mut response = match upstream
        .send(identity, Request::from_parts(head, body))
        .await
    {
        Ok(response) => response,
        Err(error) => return reply(error.status()),
    };
    *response.version_mut() = Version::HTTP_11;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let Some((protocol, client)) = upgrade else {
            return reply(Status::bad_gateway(
                "the API server switched protocols unasked",
            ));
        };
        let shutdown = shutdown.filter(|_| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        tokio::spawn(tunnel(client, hyper::upgrade::on(&mut response), shutdown));
        return response.map(|_| empty());
    }
    remove_hop_headers(response.headers_mut());
    match shutdown {
        Some(shutdown) if response.status() == StatusCode::OK => drain::end_on(shutdown, response),
        _ => response,
    }
}

/// Java's client offers `h2c` with every plain request. That concerns this hop alone.
fn asked_protocol(headers: &HeaderMap) -> Option<HeaderValue> {
    let protocol = headers.get(UPGRADE).filter(|protocol| *protocol != "h2c")?;
    list(headers, CONNECTION)
        .any(|option| option.eq_ignore_ascii_case(b"upgrade"))
        .then(|| protocol.clone())
}

fn remove_hop_headers(headers: &mut HeaderMap) {
    let named: Vec<_> = list(headers, CONNECTION)
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .collect();
    let for_proxies = [PROXY_AUTHENTICATE, PROXY_AUTHORIZATION];
    for name in named.into_iter().chain(HOP_HEADERS).chain(for_proxies) {
        headers.remove(name);
    }
}

/// Copies bytes both ways. `shutdown` is given for a WebSocket watch.
async fn tunnel(client: OnUpgrade, server: OnUpgrade, shutdown: Option<CancellationToken>) {
    let (Ok(client), Ok(server)) = tokio::join!(client, server) else {
        return;
    };
    let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
    let copied = match shutdown {
        None => {
            copy_bidirectional_with_sizes(&mut client, &mut server, TUNNEL_BUFFER, TUNNEL_BUFFER)
                .await
                .map(drop)
        }
        // The server is asked to close, since it knows where its messages end.
        Some(shutdown) => {
            let (mut from_client, mut to_client) = tokio::io::split(client);
            let (mut from_server, mut to_server) = tokio::io::split(server);
            let up = async {
                let copy = tokio::io::copy(&mut from_client, &mut to_server);
                if let Some(copied) = shutdown.run_until_cancelled(copy).await {
                    return copied.map(drop);
                }
                to_server.write_all(&WEBSOCKET_CLOSE).await?;
                to_server.flush().await?;
                std::future::pending().await
            };
            let down = async {
                tokio::io::copy(&mut from_server, &mut to_client).await?;
                to_client.shutdown().await
            };
            tokio::select! {
                end = up => end,
                end = down => end,
            }
        }
    };
    if let Err(error) = copied {
        tracing::debug!("an upgraded connection broke: {error}");
    }
}

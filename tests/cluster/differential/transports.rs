use std::sync::Arc;

use futures::StreamExt;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::content::{self, assert_same};
use super::forms::*;
use super::scene::{Scene, TOTAL};
use crate::support::*;

on_both_kinds!(
    lists_and_watches_share_an_http2_connection,
    a_websocket_carries_the_same_messages,
);

async fn lists_and_watches_share_an_http2_connection(mut scene: Scene) {
    scene.client = scene.client.http2();
    assert_eq!(
        scene.our_list(JSON, "").await.version,
        http::Version::HTTP_2
    );
    let mut pairs = Vec::new();
    for form in [JSON, PROTOBUF, TABLE] {
        pairs.push(scene.list_and_watch(form, "").await);
    }
    scene.assert_same_changes(&mut pairs).await;
    assert_eq!(
        items(&scene.same_list(JSON, "", "").await).len(),
        TOTAL + scene.set.len()
    );
}

trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

async fn upgrade<S: Socket>(
    socket: S,
    origin: &str,
    path: &str,
    headers: &[(&'static str, &str)],
) -> WebSocketStream<S> {
    let url = format!("{}{path}", origin.replacen("http", "ws", 1));
    let mut request = url.into_client_request().unwrap();
    // The API server insists on an Origin.
    for (name, value) in headers.iter().chain(&[("origin", origin)]) {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    tokio_tungstenite::client_async(request, socket)
        .await
        .unwrap()
        .0
}

/// The messages up to the first that holds `name`, each with its type.
async fn messages_through(socket: &mut WebSocketStream<impl Socket>, name: &str) -> Value {
    let mut messages = Vec::new();
    loop {
        let message = within("a WebSocket message", socket.next())
            .await
            .unwrap()
            .unwrap();
        let (kind, data) = match message {
            Message::Text(text) => ("text", text.into()),
            Message::Binary(data) => ("binary", data),
            Message::Ping(_) => continue,
            other => panic!("unexpected {other:?} after {messages:?}"),
        };
        messages.push(serde_json::json!({kind: content::frame(&data)}));
        if content::contains(&data, name) {
            return messages.into();
        }
    }
}

async fn a_websocket_carries_the_same_messages(scene: Scene) {
    let cluster = &scene.cluster;
    let tls = TlsConnector::from(Arc::new(cluster.pki().client_config()));
    let bearer = format!("Bearer {}", cluster.admin_token());
    let mut pairs = Vec::new();
    for form in FORMS {
        let query = format!(
            "watch=1&resourceVersion={}",
            rv(&scene.same_list(form, "", "").await)
        );
        let accept = ("accept", form.watch_accept);

        let socket = TcpStream::connect(scene.nsmux.address()).await.unwrap();
        let ours = upgrade(
            socket,
            scene.client.url(),
            &scene.ours(form, &query),
            &[accept],
        )
        .await;

        let socket = TcpStream::connect(cluster.address()).await.unwrap();
        let socket = tls
            .connect(cluster.address().ip().into(), socket)
            .await
            .unwrap();
        let headers = [accept, ("authorization", &bearer)];
        let theirs = upgrade(socket, cluster.url(), &scene.theirs(form, &query), &headers).await;
        pairs.push((form, ours, theirs));
    }

    for namespace in &scene.set {
        let last = scene.change(namespace).await;
        for (form, ours, theirs) in &mut pairs {
            let theirs = messages_through(theirs, &last).await;
            assert_same(form.name, &messages_through(ours, &last).await, &theirs);
        }
    }
}

//! Sends lists and watches to a client, framed as the API server frames them.

use std::{convert::Infallible, pin::pin, time::Duration};

use bytes::Bytes;
use futures::{SinkExt, Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, Response, StatusCode, header, request::Parts};
use http_body::Frame;
use http_body_util::StreamBody;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        handshake::derive_accept_key,
        protocol::{CloseFrame, Role, WebSocketConfig, frame::coding::CloseCode},
    },
};

use super::guard;
use crate::{
    cache::ListBody,
    upstream::{Body, BoxError, boxed, empty, full},
    wire::{Encoding, Format, LENGTH_BYTES, Offer, Status},
};

/// Frames are joined into writes of about this size, so that a huge batch is never copied whole.
const WRITE_BYTES: usize = 256 * 1024;
/// A watcher has nothing to say but ping and close.
const INCOMING_BYTES: usize = 4096;
/// How long a WebSocket client gets to answer our close.
const CLOSE_WAIT: Duration = Duration::from_secs(5);

/// Answers a list.
pub fn list(offer: Offer, ListBody { length, chunks }: ListBody) -> Response<Body> {
    // A list that is too large to be held stays JSON, which is YAML too.
    let body = if offer.yaml && length.is_some() {
        let yaml = async {
            let json: Vec<Bytes> = chunks.try_collect().await?;
            let yaml = tokio::task::spawn_blocking(|| to_yaml(json.into_iter())).await??;
            Ok::<_, BoxError>(Frame::data(yaml))
        };
        boxed(StreamBody::new(stream::once(yaml)))
    } else {
        boxed(StreamBody::new(chunks.map_ok(Frame::data)))
    };
    if offer.yaml {
        return response("application/yaml", body);
    }
    let mut response = response(offer.encoding.content_type(false), body);
    let length = length.map(|length| (header::CONTENT_LENGTH, length.into()));
    response.headers_mut().extend(length);
    response
}

/// Answers a GET.
pub fn object(offer: Offer, body: Bytes) -> Response<Body> {
    response(offer.encoding.content_type(false), full(body))
}

/// The one place where objects are parsed. No client library asks for YAML, only people do.
fn to_yaml(chunks: impl Iterator<Item = Bytes>) -> Result<Bytes, BoxError> {
    let list: serde_json::Value = serde_json::from_slice(&chunks.collect::<Vec<_>>().concat())?;
    Ok(serde_saphyr::to_string(&list)?.into())
}

/// Answers a watch, over WebSocket if the request asks for that. Each batch is whole frames.
///
/// `batches` is polled only as fast as the client reads, and is dropped when the client leaves.
pub fn respond(
    request: &mut Parts,
    encoding: Encoding,
    batches: impl Stream<Item = Vec<Bytes>> + Send + 'static,
) -> Response<Body> {
    let content_type = encoding.content_type(true);
    if !is_websocket(&request.headers) {
        let body = body_of(batches.flat_map(|batch| stream::iter(writes(batch))));
        return response(content_type, body);
    }
    match handshake(request) {
        Ok((headers, upgrade)) => {
            tokio::spawn(async move {
                if let Err(error) = send_messages(upgrade, encoding.format, batches).await {
                    tracing::debug!(%error, "a WebSocket watcher left");
                }
            });
            let mut response = Response::new(empty());
            *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
            *response.headers_mut() = headers;
            response
        }
        Err(status) => status.into_response().map(full),
    }
}

fn response(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static("no-cache, private"),
    );
    response
}

fn body_of(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Body {
    let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(chunk)));
    boxed(StreamBody::new(frames))
}

/// A lone frame, which is the usual batch, is shared and not copied.
fn writes(batch: Vec<Bytes>) -> impl Iterator<Item = Bytes> {
    let mut frames = batch.into_iter();
    std::iter::from_fn(move || {
        let (mut count, mut size) = (0, 0);
        for frame in frames.as_slice() {
            if count > 0 && size + frame.len() > WRITE_BYTES {
                break;
            }
            (count, size) = (count + 1, size + frame.len());
        }
        if count <= 1 {
            return frames.next();
        }
        let mut write = Vec::with_capacity(size);
        for frame in frames.by_ref().take(count) {
            write.extend_from_slice(&frame);
        }
        Some(write.into())
    })
}

fn is_websocket(headers: &HeaderMap) -> bool {
    let has = |name, wanted: &[u8]| {
        guard::list(headers, name).any(|item| item.eq_ignore_ascii_case(wanted))
    };
    has(header::UPGRADE, b"websocket") && has(header::CONNECTION, b"upgrade")
}

/// The headers of the 101, and the connection that follows it.
fn handshake(request: &mut Parts) -> Result<(HeaderMap, OnUpgrade), Status> {
    let refusal = || {
        Status::bad_request(
            "a WebSocket watch needs HTTP/1.1, a Sec-WebSocket-Key and Sec-WebSocket-Version 13",
        )
    };
    let asked = &request.headers;
    let accept = asked
        .get(header::SEC_WEBSOCKET_KEY)
        .filter(|_| guard::list(asked, header::SEC_WEBSOCKET_VERSION).eq([b"13"]))
        .and_then(|key| derive_accept_key(key.as_bytes()).parse().ok())
        .ok_or_else(refusal)?;
    let mut headers = HeaderMap::from_iter([
        (header::CONNECTION, HeaderValue::from_static("Upgrade")),
        (header::UPGRADE, HeaderValue::from_static("websocket")),
        (header::SEC_WEBSOCKET_ACCEPT, accept),
    ]);
    // A watch has no subprotocol, but a client that offers one hangs up unless it is echoed.
    let protocol = guard::list(asked, header::SEC_WEBSOCKET_PROTOCOL)
        .find(|name| !name.is_empty() && !name.starts_with(b"base64url.bearer."))
        .and_then(|name| HeaderValue::from_bytes(name).ok());
    headers.extend(protocol.map(|name| (header::SEC_WEBSOCKET_PROTOCOL, name)));
    Ok((headers, request.extensions.remove().ok_or_else(refusal)?))
}

async fn send_messages(
    upgrade: OnUpgrade,
    format: Format,
    batches: impl Stream<Item = Vec<Bytes>>,
) -> Result<(), BoxError> {
    let config = WebSocketConfig::default()
        .read_buffer_size(INCOMING_BYTES)
        .max_frame_size(Some(INCOMING_BYTES))
        .max_message_size(Some(INCOMING_BYTES));
    let connection = TokioIo::new(upgrade.await?);
    let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, Some(config)).await;
    let mut batches = pin!(batches);
    loop {
        tokio::select! {
            batch = batches.next() => {
                let Some(batch) = batch else { break };
                for frame in batch {
                    socket.feed(message(format, frame)?).await?;
                }
            }
            // Reading is what answers pings and closes.
            incoming = socket.next() => {
                if incoming.transpose()?.is_none() {
                    return Ok(());
                }
            }
        }
        // Also holds back a client that pings and does not read the pongs.
        socket.flush().await?;
    }
    // To drop the socket with unread input would reset it, and could lose the last events.
    let close = async {
        let (code, reason) = (CloseCode::Normal, "".into());
        socket.close(Some(CloseFrame { code, reason })).await?;
        while socket.next().await.transpose()?.is_some() {}
        Ok::<_, Error>(())
    };
    Ok(tokio::time::timeout(CLOSE_WAIT, close).await??)
}

/// A message has a length of its own, so a protobuf frame sheds the one that it opens with.
fn message(format: Format, frame: Bytes) -> Result<Message, BoxError> {
    Ok(match format {
        Format::Json => Message::Text(frame.try_into()?),
        Format::Protobuf => Message::Binary(frame.slice(LENGTH_BYTES.min(frame.len())..)),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_batch_becomes_few_bounded_writes_with_the_same_bytes() {
        let sizes = [10, 20, WRITE_BYTES + 1, WRITE_BYTES - 5, 5, 1];
        let frames = sizes.map(|size| Bytes::from(vec![size as u8; size]));
        let written: Vec<_> = writes(frames.to_vec()).collect();
        let lengths: Vec<_> = written.iter().map(Bytes::len).collect();
        assert_eq!(lengths, [30, WRITE_BYTES + 1, WRITE_BYTES, 1]);
        assert!(written.concat() == frames.concat());
        assert_eq!(writes(Vec::new()).count(), 0);
    }

    /// Go and Python read YAML 1.1, which takes more bare words for other types than 1.2 does.
    #[test]
    fn yaml_quotes_strings_that_would_read_as_something_else() {
        let words =
            "203 1e3 0x1f 0o7 017 1_000 1:30 .inf true yes on n ~ null 2026-01-02T03:04:05Z";
        let is_bare = |word: &&str| {
            let json = json!({"key": word}).to_string();
            let yaml = to_yaml([json.into()].into_iter()).unwrap();
            !yaml.contains(&b'"') && !yaml.contains(&b'\'')
        };
        assert_eq!(
            words.split(' ').filter(is_bare).collect::<Vec<_>>(),
            [""; 0]
        );
    }
}

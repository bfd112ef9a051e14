//! Ends a passed-through watch at shutdown, between two events, so that its client resumes.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{
    HeaderMap, Method, Response,
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    request::Parts,
};
use http_body::Frame;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::{
    upstream::{Body, BoxError},
    wire::Path,
};

/// In the extensions of every request. It is cancelled when nsmux begins to shut down.
#[derive(Clone)]
pub struct Shutdown(pub CancellationToken);

pub fn is_watch(request: &Parts) -> bool {
    let query = request.uri.query().unwrap_or_default();
    let asks = form_urlencoded::parse(query.as_bytes())
        .find(|(name, _)| name == "watch")
        .is_some_and(|(_, value)| value != "0" && !value.eq_ignore_ascii_case("false"));
    request.method == Method::GET
        && Path::parse(request.uri.path())
            .is_some_and(|path| path.legacy_watch || (asks && path.name.is_none()))
}

pub fn end_on(shutdown: CancellationToken, response: Response<Body>) -> Response<Body> {
    let position = Position::at_start(response.headers());
    response.map(|body| {
        Body::new(Ending {
            body,
            position,
            shutdown: Box::pin(shutdown.cancelled_owned()),
        })
    })
}

struct Ending {
    body: Body,
    position: Position,
    shutdown: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl http_body::Body for Ending {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.position.is_between_events() && self.shutdown.as_mut().poll(cx).is_ready() {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(Ok(frame)) = &frame
            && let Some(data) = frame.data_ref()
        {
            self.position.advance(data);
        }
        Poll::Ready(frame)
    }
}

/// Where a watch stream stands, told from its framing alone.
enum Position {
    /// JSON: an event is a line.
    Lines { mid_line: bool },
    /// Protobuf: an event is four bytes of length, then that many.
    Prefixed { prefix: Vec<u8>, left: usize },
    /// Compressed, or in another encoding. The server flushes after each event, so the end of
    /// what has arrived is the best guess.
    Unknown,
}

impl Position {
    fn at_start(headers: &HeaderMap) -> Self {
        let is = |media: &[u8]| {
            headers
                .get(CONTENT_TYPE)
                .is_some_and(|t| t.as_bytes().starts_with(media))
        };
        if headers.contains_key(CONTENT_ENCODING) {
            Self::Unknown
        } else if is(b"application/json") {
            Self::Lines { mid_line: false }
        } else if is(b"application/vnd.kubernetes.protobuf") {
            Self::Prefixed {
                prefix: Vec::new(),
                left: 0,
            }
        } else {
            Self::Unknown
        }
    }

    fn advance(&mut self, mut data: &[u8]) {
        match self {
            Self::Lines { mid_line } => {
                *mid_line = data.last().map_or(*mid_line, |&byte| byte != b'\n')
            }
            Self::Prefixed { prefix, left } => loop {
                let skipped = data.len().min(*left);
                *left -= skipped;
                let Some((&byte, rest)) = data.split_at(skipped).1.split_first() else {
                    return;
                };
                data = rest;
                prefix.push(byte);
                if let Ok(length) = prefix.as_slice().try_into() {
                    *left = u32::from_be_bytes(length) as usize;
                    prefix.clear();
                }
            },
            Self::Unknown => {}
        }
    }

    fn is_between_events(&self) -> bool {
        match self {
            Self::Lines { mid_line } => !mid_line,
            Self::Prefixed { prefix, left } => prefix.is_empty() && *left == 0,
            Self::Unknown => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_boundaries_are_found_whatever_the_chunks() {
        let cases: [(&str, &[u8], [usize; 2]); 2] = [
            ("application/json", b"{\"a\":1}\n{}\n", [8, 11]),
            (
                "application/vnd.kubernetes.protobuf;stream=watch",
                b"\0\0\0\x02a\n\0\0\0\x01\0",
                [6, 11],
            ),
        ];
        for (media, stream, boundaries) in cases {
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, media.parse().unwrap())]);
            for size in 1..=stream.len() {
                let (mut position, mut offset) = (Position::at_start(&headers), 0);
                for chunk in stream.chunks(size) {
                    position.advance(chunk);
                    offset += chunk.len();
                    let expected = boundaries.contains(&offset);
                    assert_eq!(
                        position.is_between_events(),
                        expected,
                        "{media} at {offset}"
                    );
                }
            }
        }
    }
}

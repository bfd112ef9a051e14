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
    wire::{Format, Frames, Path},
};

/// Above what etcd stores. Past it, the ends of events are no longer looked for.
const LARGEST_EVENT: usize = 16 << 20;

/// In the extensions of every request. It is cancelled when nsmux begins to shut down.
#[derive(Clone)]
pub struct Shutdown(pub CancellationToken);

pub fn is_watch(request: &Parts) -> bool {
    let query = request.uri.query().unwrap_or_default();
    request.method == Method::GET
        && Path::parse(request.uri.path()).is_some_and(|path| path.is_watch(query))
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

/// Where a watch stream stands. `None` if it is compressed, or in another encoding: the server
/// flushes after each event, so the end of what has arrived is then the best guess.
struct Position(Option<Frames>);

impl Position {
    fn at_start(headers: &HeaderMap) -> Self {
        let media = headers
            .get(CONTENT_TYPE)
            .filter(|_| !headers.contains_key(CONTENT_ENCODING));
        let format = match media.map(|media| media.as_bytes()) {
            Some(media) if media.starts_with(b"application/json") => Format::Json,
            Some(media) if media.starts_with(b"application/vnd.kubernetes.protobuf") => {
                Format::Protobuf
            }
            _ => return Self(None),
        };
        Self(Some(Frames::new(format, LARGEST_EVENT)))
    }

    fn advance(&mut self, data: &Bytes) {
        self.0.take_if(|frames| {
            frames.push(data.clone());
            std::iter::from_fn(|| frames.next().transpose()).any(|frame| frame.is_err())
        });
    }

    fn is_between_events(&self) -> bool {
        self.0.as_ref().is_none_or(|frames| frames.finish().is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn event_boundaries_are_found_whatever_the_chunks() {
        let cases: [(&str, &[u8], &[usize]); 2] = [
            ("application/json", b"{\"a\":1}\n{}\n", &[7, 8, 10, 11]),
            (
                "application/vnd.kubernetes.protobuf;stream=watch",
                b"\0\0\0\x02a\n\0\0\0\x01\0",
                &[6, 11],
            ),
        ];
        for (media, stream, boundaries) in cases {
            let headers = HeaderMap::from_iter([(CONTENT_TYPE, media.parse().unwrap())]);
            for size in 1..=stream.len() {
                let (mut position, mut offset) = (Position::at_start(&headers), 0);
                for chunk in stream.chunks(size) {
                    position.advance(&Bytes::from_static(chunk));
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

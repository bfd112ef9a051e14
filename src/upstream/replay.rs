//! Keeps a request's body while it streams, so that it can be sent again from its start.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::body::{Body, BoxError, boxed, empty};

/// Above the API server's own limit of 3 MiB.
const MAX_BODY_BYTES: usize = 4 << 20;
/// The bytes that may be kept for all requests together.
static ROOM: Semaphore = Semaphore::const_new(64 << 20);

/// Dropping it frees what was kept. The last reader goes on.
pub struct Replay(Option<Arc<Mutex<Shared>>>);

struct Shared {
    source: Body,
    /// All that was read from the source, until a bound is passed.
    kept: Option<Kept>,
    ended: bool,
    /// Only the newest reader may read.
    readers: usize,
}

#[derive(Default)]
struct Kept {
    /// A copy, since a small frame can hold on to a large buffer.
    bytes: Vec<u8>,
    room: Option<SemaphorePermit<'static>>,
}

impl Replay {
    pub fn new(source: Body) -> Self {
        Self((!source.is_end_stream()).then(|| {
            Arc::new(Mutex::new(Shared {
                source,
                kept: Some(Kept::default()),
                ended: false,
                readers: 0,
            }))
        }))
    }

    /// The whole body, unless too much of it has gone by. Earlier readers fail from now on.
    pub fn rewind(&self) -> Option<Body> {
        let Some(shared) = &self.0 else {
            return Some(empty());
        };
        let mut state = shared.lock();
        let start = Bytes::copy_from_slice(&state.kept.as_ref()?.bytes);
        state.readers += 1;
        Some(boxed(Reader {
            start,
            number: state.readers,
            shared: shared.clone(),
        }))
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        if let Some(shared) = &self.0 {
            shared.lock().kept = None;
        }
    }
}

impl Kept {
    fn with(mut self, data: &[u8]) -> Option<Self> {
        if self.bytes.len() + data.len() > MAX_BODY_BYTES {
            return None;
        }
        let more = ROOM.try_acquire_many(data.len().try_into().ok()?).ok()?;
        match &mut self.room {
            Some(room) => room.merge(more),
            None => self.room = Some(more),
        }
        self.bytes.extend_from_slice(data);
        Some(self)
    }
}

struct Reader {
    /// What earlier readers took from the source.
    start: Bytes,
    number: usize,
    shared: Arc<Mutex<Shared>>,
}

impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if !self.start.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.start)))));
        }
        let mut state = self.shared.lock();
        if state.readers != self.number {
            return Poll::Ready(Some(Err("the request is being sent again".into())));
        }
        if state.ended {
            return Poll::Ready(None);
        }
        let frame = ready!(Pin::new(&mut state.source).poll_frame(cx));
        match &frame {
            None => state.ended = true,
            Some(frame) => {
                // Neither trailers nor an error can be played again.
                let data = frame.as_ref().ok().and_then(Frame::data_ref);
                state.kept = state.kept.take().and_then(|kept| kept.with(data?));
            }
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let state = self.shared.lock();
        let is_drained = state.ended || state.source.is_end_stream();
        self.start.is_empty() && state.readers == self.number && is_drained
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.shared.lock().source.size_hint().exact();
        let size = rest.map(|rest| rest + self.start.len() as u64);
        size.map(SizeHint::with_exact).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, StreamBody};

    use super::{super::body::read, *};

    fn replay(frames: Vec<Result<Bytes, BoxError>>) -> Replay {
        let frames = frames.into_iter().map(|data| data.map(Frame::data));
        Replay::new(boxed(StreamBody::new(futures::stream::iter(frames))))
    }

    #[tokio::test]
    async fn a_body_that_was_read_in_part_or_whole_comes_again_whole() {
        let replay = replay(vec![Ok("ab".into()), Ok("cd".into())]);
        let mut first = replay.rewind().unwrap();
        first.frame().await.unwrap().unwrap();
        let second = replay.rewind().unwrap();
        assert!(first.frame().await.unwrap().is_err(), "it would steal cd");
        assert_eq!(read(second, 9).await.unwrap(), "abcd");
        assert_eq!(read(replay.rewind().unwrap(), 9).await.unwrap(), "abcd");
    }

    #[tokio::test]
    async fn a_body_past_the_bound_streams_once() {
        let replay = replay(vec![Ok(vec![0; MAX_BODY_BYTES].into()), Ok("x".into())]);
        let body = read(replay.rewind().unwrap(), usize::MAX).await.unwrap();
        assert_eq!(body.len(), MAX_BODY_BYTES + 1);
        assert!(replay.rewind().is_none());
    }

    #[tokio::test]
    async fn a_body_that_broke_never_comes_again_as_if_whole() {
        let replay = replay(vec![Ok("ab".into()), Err("the client left".into())]);
        assert!(read(replay.rewind().unwrap(), 9).await.is_err());
        assert!(replay.rewind().is_none());
    }
}

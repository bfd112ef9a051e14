//! Bounds the memory of request heads that have begun and not ended, over all connections.
//!
//! Anyone who can reach a port can send those, with no token. Ordinary heads are not counted, so
//! that whoever uses the total up cannot shut ordinary clients out.

use std::{
    io::{self, Write as _},
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore},
};

use super::activity::Activity;
use crate::wire::Status;

/// What one HTTP/2 frame holds, and the buffers that every connection has.
pub const ORDINARY_BYTES: usize = 16 << 10;
/// The total, in heads of the largest size.
const LARGEST_HEADS: usize = 16;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

pub struct Heads {
    room: Arc<Semaphore>,
    largest: usize,
}

impl Heads {
    pub fn new(largest: usize) -> Self {
        let largest = largest.clamp(ORDINARY_BYTES, Semaphore::MAX_PERMITS / LARGEST_HEADS);
        Self {
            room: Arc::new(Semaphore::new(largest * LARGEST_HEADS)),
            largest,
        }
    }

    /// The count ends with the meter, so that it does not go on in an upgraded connection.
    pub fn meter<R>(&self, io: R, activity: Activity) -> (Metered<R>, Meter) {
        let count = Arc::new(Mutex::new(Count {
            room: self.room.clone(),
            largest: self.largest,
            held: None,
            progress: Progress::Preface { bytes: 0 },
            activity,
            was_refused: false,
        }));
        let metered = Metered {
            io,
            count: Arc::downgrade(&count),
        };
        (metered, Meter(count))
    }
}

/// Answers an HTTP/1.1 request that hyper has given up on before its head was whole.
pub async fn refuse(mut io: impl AsyncWrite + Unpin, status: Status) -> io::Result<()> {
    let (head, body) = status.into_response().into_parts();
    let mut reply = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
    for (name, value) in &head.headers {
        reply.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    write!(
        reply,
        "content-length: {}\r\nconnection: close\r\n\r\n",
        body.len()
    )?;
    reply.extend(body);
    io.write_all(&reply).await?;
    io.shutdown().await
}

pub struct Meter(Arc<Mutex<Count>>);

impl Meter {
    /// A request has begun. Tells whether its head was a large one in HTTP/1.1, whose buffer hyper
    /// keeps for as long as the connection.
    pub fn end_head(&self) -> bool {
        let count = &mut *self.0.lock();
        let Progress::Http1 { head_bytes } = &mut count.progress else {
            return false;
        };
        *head_bytes = 0;
        count.held.take().is_some()
    }

    /// Whether reading failed for lack of room.
    pub fn was_refused(&self) -> bool {
        self.0.lock().was_refused
    }

    pub fn is_http1(&self) -> bool {
        matches!(self.0.lock().progress, Progress::Http1 { .. })
    }
}

struct Count {
    room: Arc<Semaphore>,
    largest: usize,
    held: Option<OwnedSemaphorePermit>,
    progress: Progress,
    activity: Activity,
    was_refused: bool,
}

enum Progress {
    /// All that has come may be the start of HTTP/2.
    Preface {
        bytes: usize,
    },
    Http1 {
        head_bytes: usize,
    },
    Http2(Frames),
}

impl Count {
    fn add(&mut self, input: &[u8]) -> io::Result<()> {
        let needed = match &mut self.progress {
            Progress::Preface { bytes } => {
                let due = PREFACE.get(*bytes..).unwrap_or_default();
                if let Some(rest) = input.strip_prefix(due) {
                    self.progress = Progress::Http2(Frames::default());
                    return self.add(rest);
                }
                if !due.starts_with(input) {
                    self.progress = Progress::Http1 { head_bytes: *bytes };
                    return self.add(input);
                }
                *bytes += input.len();
                0
            }
            // A body.
            Progress::Http1 { .. } if self.activity.is_busy() => 0,
            Progress::Http1 { head_bytes } => {
                *head_bytes += input.len();
                if *head_bytes > ORDINARY_BYTES {
                    *head_bytes
                } else {
                    0
                }
            }
            // Compressed, a single frame can stand for a head of the largest size.
            Progress::Http2(frames) => {
                frames.advance(input);
                if frames.is_inside_head {
                    self.largest
                } else {
                    0
                }
            }
        };
        self.hold(needed)
    }

    fn hold(&mut self, bytes: usize) -> io::Result<()> {
        // Given back first, so that a head that is refused makes room for the others at once.
        self.held = None;
        if bytes > 0 {
            let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
            self.held = self.room.clone().try_acquire_many_owned(bytes).ok();
            self.was_refused |= self.held.is_none();
        }
        match self.was_refused {
            true => Err(io::Error::other(
                "too many large request heads are unfinished",
            )),
            false => Ok(()),
        }
    }
}

/// Follows the frames that an HTTP/2 client sends.
#[derive(Default)]
struct Frames {
    header: [u8; 9],
    header_bytes: usize,
    payload_left: usize,
    /// Of one that takes several frames.
    is_inside_head: bool,
}

impl Frames {
    fn advance(&mut self, mut input: &[u8]) {
        while let Some((byte, rest)) = input.split_first() {
            if let Some(place) = self.header.get_mut(self.header_bytes) {
                (*place, input) = (*byte, rest);
                self.header_bytes += 1;
                let [high, middle, low, ..] = self.header;
                self.payload_left = u32::from_be_bytes([0, high, middle, low]) as usize;
            } else {
                let skipped = self.payload_left.min(input.len());
                self.payload_left -= skipped;
                input = input.get(skipped..).unwrap_or_default();
            }
            if self.header_bytes == self.header.len() && self.payload_left == 0 {
                self.header_bytes = 0;
                if let [_, _, _, HEADERS | CONTINUATION, flags, ..] = self.header {
                    self.is_inside_head = flags & END_HEADERS == 0;
                }
            }
        }
    }
}

/// What a client sends, after TLS.
pub struct Metered<R> {
    io: R,
    count: Weak<Mutex<Count>>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Metered<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        let input = buf.filled().get(before..).unwrap_or_default();
        let counted = (self.count.upgrade()).map_or(Ok(()), |count| count.lock().add(input));
        Poll::Ready(counted.inspect_err(|_| buf.set_filled(before)))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    const LARGEST: usize = 100_000;

    fn connect(heads: &Heads) -> (Meter, Activity) {
        let activity = Activity::new(Instant::now());
        (heads.meter((), activity.clone()).1, activity)
    }

    fn used(heads: &Heads) -> usize {
        LARGEST * LARGEST_HEADS - heads.room.available_permits()
    }

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let head = [0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 1];
        [&head, payload].concat()
    }

    #[test]
    fn an_http1_head_counts_from_when_it_is_large_until_it_ends_and_a_body_never() {
        let heads = Heads::new(LARGEST);
        let (meter, activity) = connect(&heads);
        let send = |input: &[u8]| {
            meter.0.lock().add(input).unwrap();
            used(&heads)
        };
        assert_eq!([send(b"P"), send(&[b'U'; ORDINARY_BYTES - 1])], [0, 0]);
        assert_eq!(send(b"T"), ORDINARY_BYTES + 1);
        assert!(meter.end_head());
        let busy = activity.begin_request(false);
        assert_eq!(send(&[0; LARGEST]), 0);
        drop(busy);
        assert_eq!(send(b"GET"), 0);
        assert!(!meter.end_head());
    }

    #[test]
    fn an_http2_head_counts_between_its_first_frame_and_its_last_however_reads_are_cut() {
        let lookalike = frame(HEADERS, 0, b"");
        let before = [
            PREFACE.to_vec(),
            frame(4, 0, b""),
            frame(HEADERS, END_HEADERS, b"whole"),
            frame(0, 0, &lookalike),
            frame(HEADERS, 0, b"first"),
        ]
        .concat();
        let rest = [
            frame(CONTINUATION, 0, b""),
            frame(CONTINUATION, END_HEADERS, b"last"),
        ];
        let stream = [before.clone(), rest.concat()].concat();
        for size in 1..=stream.len() {
            let (heads, mut sent) = (Heads::new(LARGEST), 0);
            let (meter, _) = connect(&heads);
            for input in stream.chunks(size) {
                meter.0.lock().add(input).unwrap();
                sent += input.len();
                let is_inside = (before.len()..stream.len()).contains(&sent);
                assert_eq!(used(&heads), LARGEST * usize::from(is_inside), "at {sent}");
            }
        }
    }
}

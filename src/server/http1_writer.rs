//! Writes a watch's chunks straight to an HTTP/1.1 connection.
//!
//! When an event goes to a thousand connections, their memory is cold, and a pass through hyper
//! for each adds about a tenth to what a delivery costs. So hyper lends out the writing half for
//! the length of the body. It still sends the head and the last chunk, notices a client that
//! leaves, and keeps the connection alive afterwards.

use std::{
    io::{self, IoSlice, Write as _},
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{Method, Request, Version};
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt, WriteHalf},
    sync::oneshot,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    upstream::{Body, BoxError, boxed},
    wire::Status,
};

/// In the extensions of a request whose reply hyper would send in chunks.
pub struct Lender<T>(Arc<Mutex<Desk<T>>>);

/// The writing half as hyper sees it.
pub struct Writer<T>(Arc<Mutex<Desk<T>>>);

struct Desk<T> {
    /// `None` while it is lent, and for good if a chunk was left unfinished.
    half: Option<WriteHalf<T>>,
    borrower: Option<oneshot::Sender<WriteHalf<T>>>,
}

/// The first is for hyper.
pub fn share<T>(half: WriteHalf<T>) -> (Writer<T>, Lender<T>) {
    let desk = Arc::new(Mutex::new(Desk {
        half: Some(half),
        borrower: None,
    }));
    (Writer(desk.clone()), Lender(desk))
}

impl<T: AsyncWrite + Send + 'static> Lender<T> {
    pub fn offer_to<B>(&self, request: &mut Request<B>) {
        if request.version() == Version::HTTP_11 && request.method() == Method::GET {
            request.extensions_mut().insert(self.clone());
        }
    }

    /// A body that is empty to hyper, and ends once each batch has been sent as a chunk. It must
    /// reach hyper as it is, in a reply without a Content-Length.
    pub fn body(self, batches: impl Stream<Item = Vec<Bytes>> + Send + 'static) -> Body {
        // Boxed, so that the room for the stream is not kept once that has moved to its task.
        let batches = Box::new(batches);
        let send = async move {
            // hyper has the head in its buffer by the time that it polls the body.
            let (borrower, loan) = oneshot::channel();
            self.0.lock().borrower = Some(borrower);
            let task = tokio::spawn(send_chunks(loan.await?, *batches));
            let half = AbortOnDropHandle::new(task).await??;
            self.0.lock().half = Some(half);
            Ok::<_, BoxError>(())
        };
        let failure = stream::once(send).filter_map(async |sent| sent.err().map(Err));
        boxed(StreamBody::new(failure))
    }
}

impl<T: AsyncWrite> Lender<T> {
    /// Answers a request that hyper has given up on before its head was whole.
    pub async fn refuse(&self, status: Status) -> io::Result<()> {
        let half = self.0.lock().half.take();
        let mut half = half.ok_or(io::ErrorKind::NotConnected)?;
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
        half.write_all(&reply).await?;
        half.shutdown().await
    }
}

impl<T> Clone for Lender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Writer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

async fn send_chunks<W: AsyncWrite + Unpin>(
    mut writer: W,
    batches: impl Stream<Item = Vec<Bytes>>,
) -> io::Result<W> {
    let mut batches = pin!(batches);
    while let Some(batch) = batches.next().await {
        let length: usize = batch.iter().map(Bytes::len).sum();
        // An empty chunk would end the body.
        if length == 0 {
            continue;
        }
        let size_line = format!("{length:X}\r\n");
        let mut pieces = Vec::with_capacity(batch.len() + 2);
        pieces.push(IoSlice::new(size_line.as_bytes()));
        pieces.extend(batch.iter().map(|frame| IoSlice::new(frame)));
        pieces.push(IoSlice::new(b"\r\n"));

        let mut unsent = pieces.as_mut_slice();
        while !unsent.is_empty() {
            match writer.write_vectored(unsent).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                sent => IoSlice::advance_slices(&mut unsent, sent),
            }
        }
        writer.flush().await?;
    }
    Ok(writer)
}

impl<T> Writer<T> {
    fn with_half<R>(
        &self,
        poll: impl FnOnce(Pin<&mut WriteHalf<T>>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        match &mut self.0.lock().half {
            Some(half) => poll(Pin::new(half)),
            None => Poll::Ready(Err(io::Error::other("a watch is using the connection"))),
        }
    }
}

impl<T: AsyncWrite> AsyncWrite for Writer<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with_half(|half| half.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with_half(|half| half.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        let half = &self.0.lock().half;
        half.as_ref().is_some_and(WriteHalf::is_write_vectored)
    }

    /// A flush follows the last write of what was buffered, so this is when the head has gone out.
    /// hyper does not document that, so a test below pins it.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let desk = &mut *self.0.lock();
        if let Some(half) = &mut desk.half {
            ready!(Pin::new(half).poll_flush(cx))?;
        }
        if let Some(borrower) = desk.borrower.take()
            && let Some(half) = desk.half.take()
        {
            desk.half = borrower.send(half).err();
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with_half(|half| half.poll_shutdown(cx))
    }
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        sync::atomic::{AtomicBool, Ordering},
        time::Duration,
    };

    use futures::stream::BoxStream;
    use http::Response;
    use http_body::Frame;
    use hyper::{server::conn::http1, service::service_fn};
    use hyper_util::{
        rt::{TokioExecutor, TokioIo},
        server::conn::auto,
    };
    use tokio::{
        io::{AsyncReadExt, DuplexStream, duplex, join, split},
        sync::mpsc,
    };

    use super::*;

    const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    const GET: &str = "GET / HTTP/1.1\r\n\r\n";

    /// Answers each request with the next stream, over a pipe that holds `room` bytes.
    fn connect(room: usize, streams: Vec<BoxStream<'static, Vec<Bytes>>>) -> DuplexStream {
        let (client, server) = duplex(room);
        let (reading, writing) = split(server);
        let (writing, lender) = share(writing);
        let io = join(reading, writing);
        let streams = Mutex::new(streams.into_iter());
        let service = service_fn(move |_| {
            let body = lender.clone().body(streams.lock().next().unwrap());
            async { Ok::<_, Infallible>(Response::new(body)) }
        });
        let mut builder = http1::Builder::new();
        builder.auto_date_header(false);
        tokio::spawn(builder.serve_connection(TokioIo::new(io), service));
        client
    }

    fn batches(texts: &[&[&'static str]]) -> BoxStream<'static, Vec<Bytes>> {
        let batch = |frames: &&[&'static str]| frames.iter().copied().map(Bytes::from).collect();
        stream::iter(texts.iter().map(batch).collect::<Vec<_>>()).boxed()
    }

    async fn expect(client: &mut DuplexStream, expected: &str) {
        let mut received = vec![0; expected.len()];
        client.read_exact(&mut received).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&received), expected);
    }

    #[tokio::test]
    async fn chunks_lie_whole_between_the_head_and_the_end_however_writes_are_cut() {
        for room in [1, 2, 3, 7, 64, 4096] {
            let first = batches(&[&["one\n"], &[], &[""], &["two\n", "", "and three\n"]]);
            let mut client = connect(room, vec![first, batches(&[]), batches(&[&["x"]])]);
            for chunks in ["4\r\none\n\r\nE\r\ntwo\nand three\n\r\n", "", "1\r\nx\r\n"] {
                client.write_all(GET.as_bytes()).await.unwrap();
                expect(&mut client, &format!("{HEAD}{chunks}0\r\n\r\n")).await;
            }
        }
    }

    /// Takes a byte at a time, and tells how many it has at each flush after the body was polled.
    struct Trickle {
        written: usize,
        is_full: bool,
        body_was_polled: Arc<AtomicBool>,
        flushes: mpsc::UnboundedSender<usize>,
    }

    impl AsyncWrite for Trickle {
        fn poll_write(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            _: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.is_full = !self.is_full;
            if self.is_full {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.written += 1;
            Poll::Ready(Ok(1))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            if self.body_was_polled.load(Ordering::Relaxed) {
                self.flushes.send(self.written).unwrap();
            }
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    /// The loan rests on this order, which hyper does not document. If this fails after an upgrade
    /// of hyper, watches would hang or be garbled: send them through hyper's own body instead.
    #[tokio::test(start_paused = true)]
    async fn hyper_flushes_after_polling_a_body_and_only_with_the_whole_head_written() {
        let (body_was_polled, (flushes, mut flushed)) =
            (Arc::<AtomicBool>::default(), mpsc::unbounded_channel());
        let writer = Trickle {
            written: 0,
            is_full: false,
            body_was_polled: body_was_polled.clone(),
            flushes,
        };
        let (mut client, reader) = duplex(64);
        client.write_all(GET.as_bytes()).await.unwrap();
        let service = service_fn(move |_| {
            let polled = body_was_polled.clone();
            let silent = stream::poll_fn(move |_| {
                polled.store(true, Ordering::Relaxed);
                Poll::<Option<Result<Frame<Bytes>, Infallible>>>::Pending
            });
            async { Ok::<_, Infallible>(Response::new(StreamBody::new(silent))) }
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().auto_date_header(false);
        tokio::select! {
            ended = builder.serve_connection(TokioIo::new(join(reader, writer)), service) => panic!("{ended:?}"),
            () = tokio::time::sleep(Duration::from_secs(1)) => panic!("hyper did not flush"),
            first = flushed.recv() => assert_eq!(first, Some(HEAD.len())),
        }
    }

    #[tokio::test]
    async fn pipelined_replies_do_not_mix() {
        for room in [1, 5, 40, 4096] {
            let client = connect(room, vec![batches(&[&["a"]]), batches(&[&["b"]])]);
            let (mut reading, mut writing) = split(client);
            let expected = format!("{HEAD}1\r\na\r\n0\r\n\r\n{HEAD}1\r\nb\r\n0\r\n\r\n");
            let (requests, mut received) = (GET.repeat(2), vec![0; expected.len()]);
            tokio::try_join!(
                writing.write_all(requests.as_bytes()),
                reading.read_exact(&mut received)
            )
            .unwrap();
            assert_eq!(String::from_utf8_lossy(&received), expected);
        }
    }

    #[tokio::test]
    async fn a_client_that_leaves_ends_a_silent_stream_and_a_stalled_one() {
        for sent in [&[][..], &[&["more than the pipe holds"][..]]] {
            let (held, released) = oneshot::channel::<()>();
            let forever = stream::once(async {
                let _held = held;
                std::future::pending().await
            });
            let mut client = connect(8, vec![batches(sent).chain(forever).boxed()]);
            client.write_all(GET.as_bytes()).await.unwrap();
            expect(&mut client, HEAD).await;
            client.shutdown().await.unwrap();
            assert!(released.await.is_err());
        }
    }

    #[test]
    fn only_a_reply_that_will_be_chunked_may_borrow() {
        let (_, lender) = share(split(duplex(1).0).1);
        let may_borrow = |method, version| {
            let request = Request::builder().method(method).version(version);
            let mut request = request.body(()).unwrap();
            lender.offer_to(&mut request);
            !request.extensions().is_empty()
        };
        assert!(may_borrow(Method::GET, Version::HTTP_11));
        assert!(!may_borrow(Method::HEAD, Version::HTTP_11));
        assert!(!may_borrow(Method::GET, Version::HTTP_10));
        assert!(!may_borrow(Method::GET, Version::HTTP_2));
    }
}

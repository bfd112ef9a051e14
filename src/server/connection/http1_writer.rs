//! Writes a watch's chunks straight to an HTTP/1.1 connection.
//!
//! When an event goes to a thousand connections, their memory is cold, and a pass through hyper
//! for each adds about a tenth to what a delivery costs. So hyper lends out the writing half for
//! the length of the body. It still sends the head and the last chunk, notices a client that
//! leaves, and keeps the connection alive afterwards.

use std::{
    io::{self, IoSlice, Write as _},
    pin::pin,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{Method, Request, Version};
use http_body_util::StreamBody;
use socket2::SockRef;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use super::shared_io::{Role, SharedIo, Socket};
use crate::{
    upstream::{Body, BoxError, boxed},
    wire::Status,
};

/// Up to here, joining a chunk's pieces costs less than a vectored write.
const SMALL_CHUNK: usize = 8 << 10;

/// Puts the connection in the extensions of a request whose reply hyper would send in chunks.
pub fn offer<T: Socket, B>(io: &SharedIo<T>, request: &mut Request<B>) {
    if request.version() == Version::HTTP_11 && request.method() == Method::GET {
        request.extensions_mut().insert(io.clone());
    }
}

/// A body that is empty to hyper, and ends once each batch has been sent as a chunk. It must reach
/// hyper as it is, in a reply without a Content-Length.
pub fn body<T: Socket>(
    io: SharedIo<T>,
    batches: impl Stream<Item = Vec<Bytes>> + Send + 'static,
) -> Body {
    // Boxed, so that the room for the stream is not kept once that has moved to its task.
    let batches = Box::new(batches);
    let send = async move {
        // hyper has the head in its buffer by the time that it polls the body.
        io.borrow().await?;
        let task = tokio::spawn(send_chunks(io.clone(), *batches));
        AbortOnDropHandle::new(task).await??;
        io.give_back();
        Ok::<_, BoxError>(())
    };
    let failure = stream::once(send).filter_map(async |sent| sent.err().map(Err));
    boxed(StreamBody::new(failure))
}

/// Answers a request that hyper has given up on before its head was whole.
pub async fn refuse<T: Socket>(io: &SharedIo<T>, status: Status) -> io::Result<()> {
    // In hyper's role, so that it cannot write into a watch.
    let mut io = io.in_role(Role::Http1);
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

async fn send_chunks<T: Socket>(
    mut io: SharedIo<T>,
    batches: impl Stream<Item = Vec<Bytes>>,
) -> io::Result<()> {
    let mut batches = pin!(batches);
    while let Some(batch) = batches.next().await {
        match batch.iter().map(Bytes::len).sum() {
            // An empty chunk would end the body.
            0 => {}
            length @ ..=SMALL_CHUNK => {
                let mut chunk = Vec::with_capacity(length + 8);
                write!(chunk, "{length:X}\r\n")?;
                batch.iter().for_each(|it| chunk.extend_from_slice(it));
                chunk.extend_from_slice(b"\r\n");
                // The socket nearly always has room, and tokio's note of that is cold memory.
                let sent = io.with(|io| SockRef::from(io.plain()?).send(&chunk).ok());
                if sent != Some(chunk.len()) {
                    send(&mut io, &mut [IoSlice::new(&chunk)], sent).await?;
                }
            }
            length => Box::pin(send_large(&mut io, &batch, length)).await?,
        }
    }
    Ok(())
}

async fn send_large<T: Socket>(
    io: &mut SharedIo<T>,
    batch: &[Bytes],
    length: usize,
) -> io::Result<()> {
    let size_line = format!("{length:X}\r\n");
    let mut pieces = vec![IoSlice::new(size_line.as_bytes())];
    pieces.extend(batch.iter().map(|frame| IoSlice::new(frame)));
    pieces.push(IoSlice::new(b"\r\n"));
    #[cfg(target_os = "linux")]
    let sent = super::shared_chunk::send(io, batch, &pieces).await;
    #[cfg(not(target_os = "linux"))]
    let sent = None;
    send(io, &mut pieces, sent).await
}

/// Sends what follows the bytes that are `sent` already.
async fn send(
    io: &mut (impl AsyncWrite + Unpin),
    mut pieces: &mut [IoSlice<'_>],
    sent: Option<usize>,
) -> io::Result<()> {
    IoSlice::advance_slices(&mut pieces, sent.unwrap_or(0));
    while !pieces.is_empty() {
        match io.write_vectored(pieces).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent => IoSlice::advance_slices(&mut pieces, sent),
        }
    }
    io.flush().await
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        pin::Pin,
        sync::{
            Arc,
            atomic::{AtomicBool, Ordering},
        },
        task::{Context, Poll},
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
    use parking_lot::Mutex;
    use tokio::{
        io::{AsyncReadExt, DuplexStream, duplex, join, split},
        net::TcpStream,
        sync::{mpsc, oneshot},
    };

    use super::*;

    impl Socket for DuplexStream {
        fn plain(&self) -> Option<&TcpStream> {
            None
        }
    }

    const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
    const GET: &str = "GET / HTTP/1.1\r\n\r\n";

    /// Answers each request with the next stream, over a pipe that holds `room` bytes.
    fn connect(room: usize, streams: Vec<BoxStream<'static, Vec<Bytes>>>) -> DuplexStream {
        let (client, server) = duplex(room);
        let direct = SharedIo::new(server);
        let io = direct.in_role(Role::Http1);
        let streams = Mutex::new(streams.into_iter());
        let service = service_fn(move |_| {
            let body = body(direct.clone(), streams.lock().next().unwrap());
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

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn sockets_that_take_only_part_of_a_small_or_a_shared_chunk_get_the_rest() {
        let frame = |length| Bytes::from_iter((0..length).map(|_| fastrand::u8(..)));
        let sizes = [[SMALL_CHUNK / 2 - 1; 2]; 20].into_iter();
        let sizes = sizes.chain([[100_000, 7], [3, 4], [SMALL_CHUNK, 1]]);
        let batches = Vec::from_iter(sizes.map(|sizes| sizes.map(frame).to_vec()));
        let chunk = |batch: &Vec<Bytes>| {
            let data = batch.concat();
            [format!("{:X}\r\n", data.len()).as_bytes(), &data, b"\r\n"].concat()
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut watches) = (listener.local_addr().unwrap(), Vec::new());
        // The first two begin with the same large batch, and so share it.
        for batches in [&batches[20..], &batches[20..], &batches] {
            let client = tokio::net::TcpSocket::new_v4().unwrap();
            client.set_recv_buffer_size(4096).unwrap();
            let mut client = client.connect(address).await.unwrap();
            let (server, _) = listener.accept().await.unwrap();
            SockRef::from(&server).set_send_buffer_size(1).unwrap();
            let expected = Vec::from_iter(batches.iter().flat_map(chunk));
            let send = send_chunks(SharedIo::new(server), stream::iter(batches.to_vec()));
            watches.push(async move {
                let mut received = Vec::new();
                tokio::try_join!(send, client.read_to_end(&mut received)).unwrap();
                assert!(received == expected);
            });
        }
        futures::future::join_all(watches).await;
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
        let io = SharedIo::new(duplex(1).0);
        let may_borrow = |method, version| {
            let request = Request::builder().method(method).version(version);
            let mut request = request.body(()).unwrap();
            offer(&io, &mut request);
            !request.extensions().is_empty()
        };
        assert!(may_borrow(Method::GET, Version::HTTP_11));
        assert!(!may_borrow(Method::HEAD, Version::HTTP_11));
        assert!(!may_borrow(Method::GET, Version::HTTP_10));
        assert!(!may_borrow(Method::GET, Version::HTTP_2));
    }
}

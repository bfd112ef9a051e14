//! A client's connection, which hyper shares with nsmux's own writers.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::oneshot,
};

pub trait Socket: AsyncWrite + Unpin + Send + 'static {
    /// Only if what is written reaches it at once and unchanged.
    fn plain(&self) -> Option<&TcpStream>;
}

pub struct SharedIo<T> {
    state: Arc<Mutex<State<T>>>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// hyper's, which cannot write while a watch does.
    Http1,
    /// h2's, which flushes after each frame. Those flushes are ignored, so that many TLS records go
    /// out with one system call. Whoever polls the connection must then flush after each poll.
    Http2,
    Direct,
}

struct State<T> {
    io: T,
    /// It stays lent for good if a chunk is left unfinished.
    is_lent: bool,
    borrower: Option<oneshot::Sender<()>>,
}

impl<T: Unpin> SharedIo<T> {
    pub fn new(io: T) -> Self {
        let state = State {
            io,
            is_lent: false,
            borrower: None,
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            role: Role::Direct,
        }
    }

    pub fn in_role(&self, role: Role) -> Self {
        let state = self.state.clone();
        Self { state, role }
    }

    pub fn with<R>(&self, act: impl FnOnce(Pin<&mut T>) -> R) -> R {
        act(Pin::new(&mut self.state.lock().io))
    }

    /// Resolves at hyper's next flush. From then on hyper's writes fail, until [`Self::give_back`].
    pub fn borrow(&self) -> oneshot::Receiver<()> {
        let (borrower, loan) = oneshot::channel();
        self.state.lock().borrower = Some(borrower);
        loan
    }

    pub fn give_back(&self) {
        self.state.lock().is_lent = false;
    }

    fn writing<R>(
        &self,
        poll: impl FnOnce(Pin<&mut T>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        let state = &mut *self.state.lock();
        if state.is_lent && self.role != Role::Direct {
            return Poll::Ready(Err(io::Error::other("a watch is using the connection")));
        }
        poll(Pin::new(&mut state.io))
    }
}

impl<T: Unpin> Clone for SharedIo<T> {
    fn clone(&self) -> Self {
        self.in_role(self.role)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for SharedIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|io| io.poll_read(cx, buf))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for SharedIo<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writing(|io| io.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writing(|io| io.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.role {
            Role::Direct => self.with(|io| io.poll_flush(cx)),
            Role::Http2 => Poll::Ready(Ok(())),
            // A flush follows the last write of what was buffered, so this is when a reply's head has
            // gone out. hyper does not document that, so a test in `http1_writer` pins it.
            Role::Http1 => {
                let state = &mut *self.state.lock();
                if !state.is_lent {
                    ready!(Pin::new(&mut state.io).poll_flush(cx))?;
                    state.is_lent = (state.borrower.take()).is_some_and(|it| it.send(()).is_ok());
                }
                Poll::Ready(Ok(()))
            }
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writing(|io| io.poll_shutdown(cx))
    }
}

//! A client's connection, which nsmux can still flush and write to while hyper has it.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct SharedIo<T> {
    io: Arc<Mutex<T>>,
    ignores_flushes: bool,
}

impl<T: Unpin> SharedIo<T> {
    pub fn new(io: T) -> Self {
        Self {
            io: Arc::new(Mutex::new(io)),
            ignores_flushes: false,
        }
    }

    /// Another handle. h2 flushes after each frame; ignoring that lets many TLS records go out with
    /// one system call. Whoever polls such a connection must then flush after each poll.
    pub fn share(&self, ignores_flushes: bool) -> Self {
        Self {
            io: self.io.clone(),
            ignores_flushes,
        }
    }

    pub fn with<R>(&self, act: impl FnOnce(Pin<&mut T>) -> R) -> R {
        act(Pin::new(&mut self.io.lock()))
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
        self.with(|io| io.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.with(|io| io.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.ignores_flushes {
            return Poll::Ready(Ok(()));
        }
        self.with(|io| io.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|io| io.poll_shutdown(cx))
    }
}

//! A watch that is read straight off its socket.
//!
//! hyper's client grows a buffer for each connection and hands every chunk to another task. With a
//! thousand watches that costs more than serving them does.

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::Pin,
    task::{Poll, ready},
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 * 1024]);
}

pub struct Watch {
    socket: Box<dyn Socket>,
    /// `None` if the body simply runs to the connection's end.
    chunks: Option<Chunks>,
}

impl Watch {
    pub async fn open(mut socket: Box<dyn Socket>, request: &str) -> Self {
        socket.write_all(request.as_bytes()).await.expect("send");
        socket.flush().await.expect("send");
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let byte = socket.read_u8().await.expect("a reply");
            head.push(byte.to_ascii_lowercase().into());
        }
        assert!(head.starts_with("http/1.1 200"), "refused: {head}");
        let chunked = head.contains("transfer-encoding: chunked");
        Self {
            socket,
            chunks: chunked.then(Chunks::default),
        }
    }

    /// Whether the server has ended it in good order.
    pub fn has_ended(&self) -> bool {
        self.chunks.as_ref().is_some_and(|chunks| chunks.ended)
    }

    /// Waits for more of the body, and hands it over in pieces.
    pub async fn read(&mut self, mut take: impl FnMut(&[u8])) {
        poll_fn(|cx| {
            BUFFER.with_borrow_mut(|buffer| {
                let mut buffer = ReadBuf::new(buffer);
                ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer)).expect("read");
                assert!(!buffer.filled().is_empty(), "the watch broke off");
                match &mut self.chunks {
                    Some(chunks) => chunks.decode(buffer.filled(), &mut take),
                    None => take(buffer.filled()),
                }
                Poll::Ready(())
            })
        })
        .await;
    }
}

/// HTTP/1.1's chunked encoding.
#[derive(Default)]
struct Chunks {
    /// What has come of the line between two chunks.
    line: String,
    left: usize,
    ended: bool,
}

impl Chunks {
    fn decode(&mut self, mut input: &[u8], take: &mut impl FnMut(&[u8])) {
        while let Some((&byte, rest)) = input.split_first() {
            if self.left > 0 {
                let (data, rest) = input.split_at(self.left.min(input.len()));
                take(data);
                (self.left, input) = (self.left - data.len(), rest);
                continue;
            }
            input = rest;
            match byte {
                b'\n' if !self.line.is_empty() => {
                    self.left = usize::from_str_radix(&self.line, 16).expect("a chunk's size");
                    self.ended |= self.left == 0;
                    self.line.clear();
                }
                b'\r' | b'\n' => {}
                digit => self.line.push(digit.into()),
            }
        }
    }
}

//! Replies that are read straight off their socket.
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

use crate::http2::{Fields, Session};

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 256 * 1024]);
}

pub struct RawConnection {
    socket: Box<dyn Socket>,
    framing: Framing,
}

enum Framing {
    /// The body simply runs to the connection's end.
    None,
    Chunks(Chunks),
    Http2(Session),
}

impl RawConnection {
    /// Sends the one request that it will carry, and reads the head of the reply.
    pub async fn http1(mut socket: Box<dyn Socket>, request: &str) -> Self {
        socket.write_all(request.as_bytes()).await.expect("send");
        socket.flush().await.expect("send");
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            let byte = socket.read_u8().await.expect("a reply");
            head.push(byte.to_ascii_lowercase().into());
        }
        assert!(head.starts_with("http/1.1 200"), "refused: {head}");
        let framing = match head.contains("transfer-encoding: chunked") {
            true => Framing::Chunks(Chunks::default()),
            false => Framing::None,
        };
        Self { socket, framing }
    }

    pub fn http2(socket: Box<dyn Socket>) -> Self {
        let framing = Framing::Http2(Session::new());
        Self { socket, framing }
    }

    /// Sends an HTTP/2 request, and reads up to the head of the reply. `take` gets what came with it.
    pub async fn request(&mut self, fields: &Fields<'_>, mut take: impl FnMut(&[u8])) {
        self.session().expect("HTTP/2").request(fields);
        self.send_frames().await;
        while self.session().is_some_and(|session| !session.is_answered) {
            self.read(&mut take).await;
        }
    }

    /// Whether the server has ended the reply in good order.
    pub fn has_ended(&self) -> bool {
        match &self.framing {
            Framing::None => false,
            Framing::Chunks(chunks) => chunks.ended,
            Framing::Http2(session) => session.has_ended,
        }
    }

    /// Waits for more of the body, and hands it over in pieces.
    pub async fn read(&mut self, mut take: impl FnMut(&[u8])) {
        poll_fn(|cx| {
            BUFFER.with_borrow_mut(|buffer| {
                let mut buffer = ReadBuf::new(buffer);
                ready!(Pin::new(&mut self.socket).poll_read(cx, &mut buffer)).expect("read");
                assert!(!buffer.filled().is_empty(), "the reply broke off");
                match &mut self.framing {
                    Framing::None => take(buffer.filled()),
                    Framing::Chunks(chunks) => chunks.decode(buffer.filled(), &mut take),
                    Framing::Http2(session) => session.decode(buffer.filled(), &mut take),
                }
                Poll::Ready(())
            })
        })
        .await;
        self.send_frames().await;
    }

    fn session(&mut self) -> Option<&mut Session> {
        match &mut self.framing {
            Framing::Http2(session) => Some(session),
            _ => None,
        }
    }

    async fn send_frames(&mut self) {
        if let Framing::Http2(Session { unsent, .. }) = &mut self.framing
            && !unsent.is_empty()
        {
            self.socket.write_all(unsent).await.expect("send");
            self.socket.flush().await.expect("send");
            unsent.clear();
        }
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

//! As much of HTTP/2 as a client needs for one GET at a time, and the relay for its reply. It does
//! no I/O.

use bytes::{Buf, BufMut};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEAD_BYTES: usize = 9;
const FRAME_BYTES: usize = 16 << 10;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

const INITIAL_WINDOW_SIZE: u16 = 4;
/// `:status: 200` in HPACK's static table.
const STATUS_200: u8 = 0x88;

/// Both are client-go's.
const STREAM_WINDOW: u32 = 4 << 20;
const CONNECTION_WINDOW: u32 = 1 << 30;

pub type Fields<'a> = [(&'a str, &'a str)];

#[derive(Default)]
pub struct Session {
    /// Frames for the server.
    pub unsent: Vec<u8>,
    pub is_answered: bool,
    pub has_ended: bool,
    stream: u32,
    /// What has come of the present frame, without the payload if that is data.
    frame: Vec<u8>,
    payload_left: usize,
    /// Data that the windows have not been widened for.
    unacknowledged: u32,
}

impl Session {
    pub fn new() -> Self {
        let mut session = Self::default();
        session.unsent.put(PREFACE);
        let mut settings = INITIAL_WINDOW_SIZE.to_be_bytes().to_vec();
        settings.put_u32(STREAM_WINDOW);
        session.send(SETTINGS, 0, 0, &settings);
        session.send(WINDOW_UPDATE, 0, 0, &CONNECTION_WINDOW.to_be_bytes());
        session
    }

    pub fn request(&mut self, fields: &Fields) {
        let mut block = Vec::new();
        for (name, value) in fields {
            // A literal field that is not indexed.
            block.put_u8(0);
            put_string(&mut block, name);
            put_string(&mut block, value);
        }
        self.stream = (self.stream + 1) | 1;
        (self.is_answered, self.has_ended) = (false, false);
        self.send(HEADERS, END_STREAM | END_HEADERS, self.stream, &block);
    }

    pub fn decode(&mut self, mut input: &[u8], take: &mut impl FnMut(&[u8])) {
        while !input.is_empty() {
            let is_head = self.frame.len() < HEAD_BYTES;
            let wanted = match is_head {
                true => HEAD_BYTES - self.frame.len(),
                false => self.payload_left,
            };
            let piece = input.split_off(..wanted.min(input.len()));
            let piece = piece.expect("no more than there is");
            if !is_head && self.frame[3] == DATA {
                take(piece);
            } else {
                self.frame.put(piece);
            }
            if self.frame.len() < HEAD_BYTES {
                return;
            }
            self.payload_left = match is_head {
                true => self.frame.as_slice().get_uint(3) as usize,
                false => self.payload_left - piece.len(),
            };
            if self.payload_left == 0 {
                let mut frame = std::mem::take(&mut self.frame);
                self.handle(&frame);
                frame.clear();
                self.frame = frame;
            }
        }
    }

    fn handle(&mut self, mut frame: &[u8]) {
        let (length, kind, flags) = (frame.get_uint(3) as u32, frame.get_u8(), frame.get_u8());
        let (_stream, payload) = (frame.get_u32(), frame);
        match kind {
            DATA => self.acknowledge(length),
            HEADERS => {
                assert_eq!(payload[0], STATUS_200, "a request was refused");
                self.is_answered = true;
            }
            SETTINGS if flags & ACK == 0 => self.send(SETTINGS, ACK, 0, &[]),
            PING if flags & ACK == 0 => self.send(PING, ACK, 0, payload),
            RST_STREAM | GOAWAY => panic!("the server gave up: frame {kind}, {payload:?}"),
            _ => {}
        }
        self.has_ended |= matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0;
    }

    fn acknowledge(&mut self, length: u32) {
        self.unacknowledged += length;
        if self.unacknowledged >= STREAM_WINDOW / 4 {
            let increment = std::mem::take(&mut self.unacknowledged).to_be_bytes();
            self.send(WINDOW_UPDATE, 0, 0, &increment);
            self.send(WINDOW_UPDATE, 0, self.stream, &increment);
        }
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.unsent.put_uint(payload.len() as u64, 3);
        self.unsent.put_slice(&[kind, flags]);
        self.unsent.put_u32(stream);
        self.unsent.put(payload);
    }
}

/// A server's greeting, and its answer to a connection's first request.
pub fn reply_head() -> Vec<u8> {
    let mut session = Session::default();
    session.send(SETTINGS, 0, 0, &[]);
    session.send(HEADERS, END_HEADERS, 1, &[STATUS_200]);
    session.unsent
}

/// More of that answer's body, with no regard for flow control.
pub fn reply_data(data: &[u8]) -> Vec<u8> {
    let mut session = Session::default();
    for payload in data.chunks(FRAME_BYTES) {
        session.send(DATA, 0, 1, payload);
    }
    session.unsent
}

/// RFC 7541, sections 5.1 and 5.2, without Huffman coding.
fn put_string(block: &mut Vec<u8>, text: &str) {
    block.put_u8(text.len().min(127) as u8);
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            block.put_u8(rest as u8 | 128);
            rest >>= 7;
        }
        block.put_u8(rest as u8);
    }
    block.put(text.as_bytes());
}

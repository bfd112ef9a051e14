//! Reading a watch, one frame at a time.

use std::fmt;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use reqwest::Response;
use reqwest::header::HeaderMap;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::objects::{key, rv};
use super::wait::PATIENCE;

/// Why there is no next event.
#[derive(Debug, PartialEq)]
pub enum Stop {
    /// The server ended the stream cleanly, between frames.
    Ended,
    Broken(String),
    /// The deadline passed. The stream is still open and may be read again.
    Silent,
}

#[derive(Debug)]
pub struct Watch {
    pub headers: HeaderMap,
    response: Response,
    protobuf: bool,
    buffer: BytesMut,
}

impl Watch {
    pub(super) fn new(response: Response) -> Self {
        let headers = response.headers().clone();
        let protobuf = headers.get("content-type").is_some_and(|value| {
            value
                .as_bytes()
                .starts_with(b"application/vnd.kubernetes.protobuf")
        });
        Self {
            headers,
            response,
            protobuf,
            buffer: BytesMut::new(),
        }
    }

    /// The next frame as it was sent: a line of JSON, or a protobuf message after its length.
    /// Cancelling this loses nothing.
    pub async fn frame_within(&mut self, patience: Duration) -> Result<Bytes, Stop> {
        let deadline = Instant::now() + patience;
        loop {
            if let Some(length) = self.whole_frame() {
                return Ok(self.buffer.split_to(length).freeze());
            }
            match timeout_at(deadline, self.response.chunk()).await {
                Ok(Ok(Some(chunk))) => self.buffer.extend_from_slice(&chunk),
                Ok(Ok(None)) if self.buffer.is_empty() => return Err(Stop::Ended),
                Ok(Ok(None)) => return Err(Stop::Broken("it ended inside a frame".into())),
                Ok(Err(error)) => return Err(Stop::Broken(format!("{error:?}"))),
                Err(_) => return Err(Stop::Silent),
            }
        }
    }

    pub async fn next_within(&mut self, patience: Duration) -> Result<Event, Stop> {
        self.frame_within(patience).await.map(Event::parse)
    }

    /// The next event, which must come.
    pub async fn next(&mut self) -> Event {
        self.until(|_| true).await.remove(0)
    }

    /// The next event that is not a bookmark.
    pub async fn next_change(&mut self) -> Event {
        let mut events = self.until(|event| !event.is_bookmark()).await;
        events.remove(events.len() - 1)
    }

    pub async fn changes(&mut self, count: usize) -> Vec<Event> {
        let mut events = Vec::with_capacity(count);
        for _ in 0..count {
            events.push(self.next_change().await);
        }
        events
    }

    /// The events up to and including the first for which `is_last` holds.
    pub async fn until(&mut self, is_last: impl FnMut(&Event) -> bool) -> Vec<Event> {
        let (events, stop) = self.collect(is_last).await;
        if let Some(stop) = stop {
            panic!(
                "the watch {} stopped ({stop:?}) after {events:#?}",
                self.response.url()
            );
        }
        events
    }

    /// The events up to a clean end of the stream.
    pub async fn rest(&mut self) -> Vec<Event> {
        let (events, stop) = self.collect(|_| false).await;
        let url = self.response.url();
        assert_eq!(
            stop,
            Some(Stop::Ended),
            "the watch {url}, after {events:#?}"
        );
        events
    }

    async fn collect(
        &mut self,
        mut is_last: impl FnMut(&Event) -> bool,
    ) -> (Vec<Event>, Option<Stop>) {
        let mut events = Vec::new();
        let mut deadline = Instant::now() + PATIENCE;
        loop {
            let event = match self.next_within(deadline - Instant::now()).await {
                Ok(event) => event,
                Err(stop) => return (events, Some(stop)),
            };
            // Bookmarks alone would keep a hopeless wait going for ever.
            if !event.is_bookmark() {
                deadline = Instant::now() + PATIENCE;
            }
            let last = is_last(&event);
            events.push(event);
            if last {
                return (events, None);
            }
        }
    }

    fn whole_frame(&self) -> Option<usize> {
        if !self.protobuf {
            return memchr::memchr(b'\n', &self.buffer).map(|end| end + 1);
        }
        let length = 4 + u32::from_be_bytes(*self.buffer.first_chunk()?) as usize;
        (length <= self.buffer.len()).then_some(length)
    }
}

/// An event of a JSON watch.
#[derive(Clone)]
pub struct Event {
    /// `ADDED`, `MODIFIED`, `DELETED`, `BOOKMARK` or `ERROR`.
    pub kind: String,
    pub object: Value,
    pub raw: Bytes,
}

impl Event {
    pub fn parse(raw: Bytes) -> Self {
        let mut event: Value = serde_json::from_slice(&raw)
            .unwrap_or_else(|error| panic!("not a JSON event ({error}): {raw:?}"));
        let kind = event["type"].as_str();
        Self {
            kind: kind
                .unwrap_or_else(|| panic!("no type in {raw:?}"))
                .to_owned(),
            object: event["object"].take(),
            raw,
        }
    }

    #[track_caller]
    pub fn rv(&self) -> u64 {
        rv(&self.object)
    }

    #[track_caller]
    pub fn key(&self) -> String {
        key(self.object.pointer("/rows/0").unwrap_or(&self.object))
    }

    /// `ADDED namespace/name`, `BOOKMARK` or `ERROR 410`.
    pub fn summary(&self) -> String {
        match self.error_code() {
            Some(code) => format!("ERROR {code}"),
            None if self.is_bookmark() => self.kind.clone(),
            None => format!("{} {}", self.kind, self.key()),
        }
    }

    pub fn is_bookmark(&self) -> bool {
        self.kind == "BOOKMARK"
    }

    pub fn ends_initial_events(&self) -> bool {
        self.is_bookmark()
            && self.object["metadata"]["annotations"]["k8s.io/initial-events-end"] == "true"
    }

    pub fn error_code(&self) -> Option<u64> {
        self.object["code"]
            .as_u64()
            .filter(|_| self.kind == "ERROR")
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.400}", String::from_utf8_lossy(&self.raw).trim_end())
    }
}

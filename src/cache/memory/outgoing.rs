//! A snapshot on its way to a client, which loses it if it stops reading while memory is short.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::eviction::{Evictor, Holder, Holding, STALLED, Usage};

pub struct Outgoing<T> {
    /// With the time when the client last took some of it.
    content: Mutex<Option<(T, Instant)>>,
    bytes: usize,
}

impl<T: Send + 'static> Outgoing<T> {
    pub fn new(evictor: &Evictor, content: T, bytes: usize) -> Arc<Self> {
        let outgoing = Arc::new(Self {
            content: Mutex::new(Some((content, Instant::now()))),
            bytes,
        });
        evictor.register(&outgoing);
        outgoing
    }

    /// `None` once the client is cut off.
    pub fn read<R>(&self, read: impl FnOnce(&mut T) -> R) -> Option<R> {
        let mut content = self.content.lock();
        let (content, last_read) = content.as_mut()?;
        *last_read = Instant::now();
        Some(read(content))
    }
}

impl<T: Send + 'static> Holder for Outgoing<T> {
    fn holdings(self: Arc<Self>) -> Vec<Holding> {
        let usage = match &*self.content.lock() {
            Some((_, last_read)) if last_read.elapsed() >= STALLED => Usage::StalledReply,
            Some(_) => Usage::Reply,
            None => return Vec::new(),
        };
        vec![Holding {
            usage,
            bytes: self.bytes,
            evict: Box::new(move |_| {
                tracing::warn!(
                    "cutting off a client's list, as the cache reached --max-cache-bytes"
                );
                *self.content.lock() = None;
            }),
        }]
    }
}

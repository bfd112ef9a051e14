//! A snapshot on its way out as the ADDED events that open a watch.

use std::{sync::Arc, vec};

use bytes::Bytes;

use crate::{
    cache::{
        memory::{eviction::Evictor, outgoing::Outgoing},
        source::snapshot::Listed,
    },
    merge::Gone,
    object::{EventType, Object, sort_for_events},
};

/// What has piled up goes out in writes of about this size.
pub const BATCH_BYTES: usize = 128 * 1024;

pub struct InitialEvents(Arc<Outgoing<Unsent>>);

struct Unsent {
    objects: vec::IntoIter<Object>,
    /// The bookmark that follows them, if any, and whether it is marked as their end.
    bookmark: Option<bool>,
    listed: Arc<Listed>,
}

impl InitialEvents {
    pub fn new(evictor: &Evictor, listed: Arc<Listed>, bookmark: Option<bool>) -> Self {
        let mut objects = listed.snapshot.objects.clone();
        sort_for_events(&mut objects);
        let bytes = listed.bytes();
        let unsent = Unsent {
            objects: objects.into_iter(),
            bookmark,
            listed,
        };
        Self(Outgoing::new(evictor, unsent, bytes))
    }
}

impl Iterator for InitialEvents {
    /// After an error, the watch must end.
    type Item = Result<Vec<Bytes>, Gone>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0
            .read(Unsent::next_batch)
            .ok_or(Gone::CacheFull)
            .transpose()
    }
}

impl Unsent {
    fn next_batch(&mut self) -> Option<Vec<Bytes>> {
        let (codec, rv) = (&self.listed.codec, self.listed.snapshot.rv);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES {
            let Some(object) = self.objects.next() else {
                batch.extend(
                    self.bookmark
                        .take()
                        .map(|marked| codec.bookmark(rv, marked)),
                );
                break;
            };
            let frame = codec.event(EventType::Added, &object);
            bytes += frame.len();
            batch.push(frame);
        }
        Some(batch).filter(|batch| !batch.is_empty())
    }
}

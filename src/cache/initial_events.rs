//! A snapshot on its way out as the ADDED events that open a watch.

use std::{sync::Arc, vec};

use bytes::Bytes;

use super::snapshot::Listed;
use crate::object::{EventType, Object, sort_for_events};

/// What has piled up goes out in writes of about this size.
pub const BATCH_BYTES: usize = 128 * 1024;

pub struct InitialEvents {
    objects: vec::IntoIter<Object>,
    /// The bookmark that follows them, if any, and whether it is marked as their end.
    bookmark: Option<bool>,
    listed: Arc<Listed>,
}

impl InitialEvents {
    pub fn new(listed: Arc<Listed>, bookmark: Option<bool>) -> Self {
        let mut objects = listed.snapshot.objects.clone();
        sort_for_events(&mut objects);
        Self {
            objects: objects.into_iter(),
            bookmark,
            listed,
        }
    }
}

impl Iterator for InitialEvents {
    type Item = Vec<Bytes>;

    fn next(&mut self) -> Option<Vec<Bytes>> {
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

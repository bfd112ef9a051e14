//! A snapshot on its way out as the ADDED events that open a watch.

use std::{sync::Arc, vec};

use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use crate::{
    cache::{
        memory::{eviction::Evictor, outgoing::Outgoing},
        source::{
            failure::Failure,
            snapshot::{Extent, Listed},
        },
    },
    merge::Gone,
    object::{EventType, Object, sort_for_events},
};

/// What has piled up goes out in writes of about this size.
pub const BATCH_BYTES: usize = 128 * 1024;

/// Each item is whole frames. After an error, the watch must end.
pub type InitialEvents = BoxStream<'static, Result<Vec<Bytes>, Gone>>;

struct Unsent {
    objects: vec::IntoIter<Object>,
    /// The bookmark that follows them, if any, and whether it is marked as their end.
    bookmark: Option<bool>,
    listed: Arc<Listed>,
}

pub fn whole(evictor: &Evictor, listed: Arc<Listed>, bookmark: Option<bool>) -> InitialEvents {
    let mut objects = listed.snapshot.objects.clone();
    sort_for_events(&mut objects);
    send(evictor, objects, listed, bookmark)
}

/// These cannot be sorted, so no watch may be accepted from below their revision. Only an object
/// at that very revision has to wait for the end.
pub fn streamed(
    evictor: Arc<Evictor>,
    portions: impl Stream<Item = Result<Arc<Listed>, Failure>> + Send + 'static,
    bookmark: Option<bool>,
) -> InitialEvents {
    let mut newest = Vec::new();
    let parts = portions.map(move |listed| {
        let listed = listed.map_err(|failure| {
            tracing::warn!("breaking off a client's streaming list: {}", failure.status);
            Gone::BrokenOff
        })?;
        let mut objects = listed.snapshot.objects.clone();
        newest.extend(objects.extract_if(.., |object| object.rv >= listed.snapshot.rv));
        let is_last = !matches!(listed.extent, Extent::Page(Some(_)));
        if is_last {
            objects.append(&mut newest);
        }
        Ok::<_, Gone>(send(
            &evictor,
            objects,
            listed,
            bookmark.filter(|_| is_last),
        ))
    });
    parts.try_flatten().boxed()
}

fn send(
    evictor: &Evictor,
    objects: Vec<Object>,
    listed: Arc<Listed>,
    bookmark: Option<bool>,
) -> InitialEvents {
    let bytes = listed.bytes();
    let unsent = Outgoing::new(
        evictor,
        Unsent {
            objects: objects.into_iter(),
            bookmark,
            listed,
        },
        bytes,
    );
    let next = move || {
        unsent
            .read(Unsent::next_batch)
            .ok_or(Gone::CacheFull)
            .transpose()
    };
    stream::iter(std::iter::from_fn(next)).boxed()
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

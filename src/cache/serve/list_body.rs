//! The body of a list on its way to a client.

use std::sync::Arc;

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
    object::Object,
    wire::{Codec, ListChunks, ListMeta, ListPart, Status},
};

pub struct ListBody {
    /// `None` for a list that is read while it is sent.
    pub length: Option<usize>,
    /// After an error the reply must be broken off, or it could pass for a shorter list.
    pub chunks: BoxStream<'static, Result<Bytes, Status>>,
}

/// The objects of a snapshot from one index on.
struct Page {
    listed: Arc<Listed>,
    start: usize,
}

impl AsRef<[Object]> for Page {
    fn as_ref(&self) -> &[Object] {
        let objects = &self.listed.snapshot.objects;
        objects.get(self.start..).unwrap_or_default()
    }
}

impl ListBody {
    /// Of the objects from the index `start` on.
    pub(super) fn whole(
        evictor: &Evictor,
        listed: Arc<Listed>,
        start: usize,
        meta: ListMeta,
    ) -> Self {
        let chunks = listed.codec.clone().list(meta, Page { listed, start });
        Self {
            length: Some(chunks.byte_len()),
            chunks: send(evictor, chunks).boxed(),
        }
    }

    /// For protobuf, `items_len` must be what [`items_len`] gives for the same portions.
    pub(super) fn streamed(
        evictor: Arc<Evictor>,
        portions: impl Stream<Item = Result<Arc<Listed>, Failure>> + Send + 'static,
        items_len: Option<usize>,
    ) -> Self {
        let (mut first_codec, mut sent) = (None::<Codec>, 0);
        let parts = portions.map(move |listed| {
            let listed = listed.map_err(|failure| failure.status)?;
            let part = ListPart {
                is_first: first_codec.is_none(),
                is_last: !matches!(listed.extent, Extent::Page(Some(_))),
                items_len,
            };
            let codec = first_codec.get_or_insert_with(|| listed.codec.clone());
            let meta = ListMeta {
                rv: listed.rv(),
                ..ListMeta::default()
            };
            let chunks = codec.list_part(meta, Page { listed, start: 0 }, part);
            sent += chunks.items_len();
            match items_len {
                Some(all) if sent > all || (part.is_last && sent < all) => Err(
                    Status::bad_gateway("the list changed between two reads at one revision"),
                ),
                _ => Ok(send(&evictor, chunks)),
            }
        });
        let chunks =
            parts.inspect_err(|status| tracing::warn!("breaking off a client's list: {status}"));
        Self {
            length: None,
            chunks: chunks.try_flatten().boxed(),
        }
    }
}

/// The bytes that the objects of all these portions take in a protobuf list.
pub(super) async fn items_len(
    portions: impl Stream<Item = Result<Arc<Listed>, Failure>>,
) -> Result<usize, Failure> {
    let lengths = portions.map_ok(|listed| {
        listed
            .codec
            .list(ListMeta::default(), &listed.snapshot.objects)
            .items_len()
    });
    lengths
        .try_fold(0, |all, one| std::future::ready(Ok(all + one)))
        .await
}

fn send(
    evictor: &Evictor,
    chunks: ListChunks<Page>,
) -> impl Stream<Item = Result<Bytes, Status>> + use<> {
    let mut unsent = chunks.byte_len();
    let outgoing = Outgoing::new(evictor, chunks, unsent);
    stream::iter(std::iter::from_fn(move || {
        (unsent > 0).then(|| {
            let chunk = outgoing.read(Iterator::next).flatten();
            unsent = chunk
                .as_ref()
                .map_or(0, |it| unsent.saturating_sub(it.len()));
            chunk.ok_or_else(|| Status::unavailable("the client stopped reading, and was cut off"))
        })
    }))
}

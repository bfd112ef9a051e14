//! A list's body in pieces, so that serving it never needs a second copy of the whole.

use std::mem;

use bytes::Bytes;

use super::{Layout, json, protobuf};
use crate::{
    object::{Object, Rv},
    wire::{ContinueToken, Format, proto},
};

/// With the header of an HTTP/2 frame, a chunk fills one TLS record. More would spill into a second.
const CHUNK_BYTES: usize = (16 << 10) - 9;
/// Of what stands before an item's body.
const LONGEST_HEAD: usize = 11;

#[derive(Clone, Debug, Default)]
pub struct ListMeta {
    pub rv: Option<Rv>,
    pub continue_token: Option<ContinueToken>,
    /// How many objects follow this page. The API server tells only if there is no selector.
    pub remaining: Option<usize>,
}

/// Where some objects stand in a list's body. Only the last part may have none.
#[derive(Clone, Copy, Debug)]
pub struct ListPart {
    pub is_first: bool,
    pub is_last: bool,
    /// Of all parts together. Protobuf tells it before the first item.
    pub items_len: Option<usize>,
}

impl ListPart {
    pub const WHOLE: Self = Self {
        is_first: true,
        is_last: true,
        items_len: None,
    };
}

#[derive(Debug)]
pub struct ListChunks<T> {
    objects: T,
    items: Items,
    before: Vec<u8>,
    after: Vec<u8>,
    next_index: usize,
    /// Items have been sent before these.
    continues: bool,
    items_len: usize,
    /// What the last chunk had no room for of its last object.
    unsent: Bytes,
    sent: usize,
    total: usize,
}

/// How a list sets its items apart.
#[derive(Clone, Copy, Debug)]
enum Items {
    Json,
    Protobuf { field: u8 },
}

impl Items {
    fn byte_len(self, index: usize, body: &[u8]) -> usize {
        match self {
            Self::Json => usize::from(index > 0) + usize::from(json::is_tail(body)) + body.len(),
            Self::Protobuf { .. } => proto::field_len(body.len()),
        }
    }

    /// All of an item but its body.
    fn put_head(self, out: &mut Vec<u8>, index: usize, body: &[u8]) {
        match self {
            Self::Json => {
                if index > 0 {
                    out.push(b',');
                }
                if json::is_tail(body) {
                    out.push(b'{');
                }
            }
            Self::Protobuf { field } => proto::put_head(out, field, body.len()),
        }
    }
}

impl<T: AsRef<[Object]>> ListChunks<T> {
    pub(super) fn new(layout: &Layout, meta: &ListMeta, objects: T, part: ListPart) -> Self {
        let items = match layout.encoding.format {
            Format::Json => Items::Json,
            Format::Protobuf => Items::Protobuf {
                field: protobuf::list_fields(layout).1,
            },
        };
        let items_len = (objects.as_ref().iter().enumerate())
            .map(|(index, object)| {
                items.byte_len(index + usize::from(!part.is_first), &object.body)
            })
            .sum();
        let (mut before, mut after) = match items {
            Items::Json => json::list_ends(
                layout,
                meta,
                items_len == 0 && part.is_first && part.is_last,
            ),
            Items::Protobuf { .. } => {
                protobuf::list_ends(layout, meta, part.items_len.unwrap_or(items_len))
            }
        };
        before.retain(|_| part.is_first);
        after.retain(|_| part.is_last);
        Self {
            total: before.len() + items_len + after.len(),
            objects,
            items,
            before,
            after,
            next_index: 0,
            continues: !part.is_first,
            items_len,
            unsent: Bytes::new(),
            sent: 0,
        }
    }

    pub fn items_len(&self) -> usize {
        self.items_len
    }

    /// The length of all its chunks.
    pub fn byte_len(&self) -> usize {
        self.total
    }
}

impl<T: AsRef<[Object]>> Iterator for ListChunks<T> {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        if self.sent >= self.total {
            return None;
        }
        let mut chunk = Vec::with_capacity(CHUNK_BYTES.min(self.total - self.sent));
        chunk.extend_from_slice(&mem::take(&mut self.before));
        let objects = self.objects.as_ref();
        loop {
            let room = CHUNK_BYTES.saturating_sub(chunk.len());
            chunk.extend_from_slice(&self.unsent.split_to(room.min(self.unsent.len())));
            if !self.unsent.is_empty() || chunk.len() + LONGEST_HEAD > CHUNK_BYTES {
                break;
            }
            let Some(Object { body, .. }) = objects.get(self.next_index) else {
                chunk.extend_from_slice(&self.after);
                break;
            };
            self.items.put_head(
                &mut chunk,
                self.next_index + usize::from(self.continues),
                body,
            );
            self.next_index += 1;
            match chunk.len() + body.len() <= CHUNK_BYTES {
                true => chunk.extend_from_slice(body),
                false => self.unsent = body.clone(),
            }
        }

        self.sent += chunk.len();
        Some(chunk.into())
    }
}

//! Takes the items out of a list while it arrives, so that its body is never in memory whole.

use std::mem;

use super::{Codec, List, protobuf};
use crate::{
    object::Object,
    wire::{
        DecodeError::{self, Malformed, Truncated},
        Format, Shape,
        frames::check_size,
        proto,
        scan::Nesting,
    },
};

/// The tag of the envelope's field that holds the list.
const MESSAGE_TAG: u8 = 0x12;

pub struct ListDecoder {
    codec: Codec,
    /// The list without the items that were taken out.
    shell: Vec<u8>,
    /// The start of an item, or of a protobuf field, that spans chunks.
    partial: Vec<u8>,
    place: Place,
}

enum Place {
    Json(Json),
    Protobuf(Protobuf),
}

enum Json {
    Start,
    /// Among the list's own members. The last key or value begins at this index of the shell.
    Members(usize),
    InMember(usize, Nesting),
    BeforeItem {
        is_first: bool,
    },
    InItem(Nesting),
    AfterItem,
}

#[derive(Default)]
struct Protobuf {
    /// How much of the list's message is yet to come. `None` before it.
    left: Option<usize>,
    /// Its fields other than items.
    others: Vec<u8>,
}

impl ListDecoder {
    pub fn new(codec: Codec) -> Self {
        Self {
            place: match codec.encoding().format {
                Format::Json => Place::Json(Json::Start),
                Format::Protobuf => Place::Protobuf(Protobuf::default()),
            },
            codec,
            shell: Vec::new(),
            partial: Vec::new(),
        }
    }

    /// The items that end in this chunk. After an error, drop the decoder.
    pub fn push(&mut self, mut chunk: &[u8]) -> Result<Vec<Object>, DecodeError> {
        let mut objects = Vec::new();
        self.place = match mem::replace(&mut self.place, Place::Json(Json::Start)) {
            Place::Json(mut place) => {
                while !chunk.is_empty() {
                    place = self.step_json(place, &mut chunk, &mut objects)?;
                }
                Place::Json(place)
            }
            Place::Protobuf(mut place) => {
                let mut unread = mem::take(&mut self.partial);
                unread.extend_from_slice(chunk);
                let mut rest = unread.as_slice();
                match self.read_protobuf(&mut place, &mut rest, &mut objects) {
                    Ok(()) | Err(Truncated) => {}
                    Err(error) => return Err(error),
                }
                self.partial = match rest.len() < unread.len() {
                    true => rest.to_vec(),
                    false => unread,
                };
                Place::Protobuf(place)
            }
        };
        check_size(self.buffered(), self.codec.0.max_object_bytes)?;
        Ok(objects)
    }

    /// The bytes that are kept until more has come.
    pub fn buffered(&self) -> usize {
        let others = match &self.place {
            Place::Json(_) => 0,
            Place::Protobuf(place) => place.others.len(),
        };
        self.shell.len() + self.partial.len() + others
    }

    /// The list, with those of its items that [`Self::push`] has not given.
    pub fn finish(mut self) -> Result<List, DecodeError> {
        if let Place::Protobuf(Protobuf { left, others }) = &self.place {
            match left {
                Some(0) => proto::put(&mut self.shell, MESSAGE_TAG >> 3, others),
                Some(_) => return Err(Truncated),
                None => {}
            }
            self.shell.append(&mut self.partial);
        }
        self.codec.decode_list(&self.shell)
    }

    /// Whatever is wrong outside the items shows when the shell is decoded.
    fn step_json(
        &mut self,
        place: Json,
        chunk: &mut &[u8],
        objects: &mut Vec<Object>,
    ) -> Result<Json, DecodeError> {
        let next = chunk.first().copied().unwrap_or_default();
        let mut take = |length: usize| chunk.split_off(..length).unwrap_or_default();
        Ok(match (place, next) {
            (Json::InMember(start, mut nesting), _) => {
                let (piece, is_last) = take_value(&mut nesting, chunk);
                self.shell.extend_from_slice(piece);
                match is_last {
                    true => Json::Members(start),
                    false => Json::InMember(start, nesting),
                }
            }
            (Json::InItem(mut nesting), _) => {
                let (piece, is_last) = take_value(&mut nesting, chunk);
                if is_last && self.partial.is_empty() {
                    objects.push(self.codec.decode_json_item(piece)?);
                    return Ok(Json::AfterItem);
                }
                self.partial.extend_from_slice(piece);
                if !is_last {
                    return Ok(Json::InItem(nesting));
                }
                objects.push(self.codec.decode_json_item(&mem::take(&mut self.partial))?);
                Json::AfterItem
            }
            (place, _) if next.is_ascii_whitespace() => {
                take(1);
                place
            }
            (Json::Members(key), b'[') if self.names_items(key) => {
                self.shell.extend_from_slice(take(1));
                Json::BeforeItem { is_first: true }
            }
            (Json::Members(_), b'"' | b'{' | b'[') => {
                Json::InMember(self.shell.len(), Nesting::default())
            }
            (Json::Members(start), _) => {
                self.shell.extend_from_slice(take(1));
                Json::Members(start)
            }
            (Json::Start, _) | (Json::BeforeItem { is_first: true } | Json::AfterItem, b']') => {
                self.shell.extend_from_slice(take(1));
                Json::Members(0)
            }
            (Json::BeforeItem { .. }, b'{') => Json::InItem(Nesting::default()),
            (Json::AfterItem, b',') => {
                take(1);
                Json::BeforeItem { is_first: false }
            }
            _ => return Err(Malformed("expected a list of objects")),
        })
    }

    fn names_items(&self, key: usize) -> bool {
        let items: &[u8] = match self.codec.encoding().shape {
            Shape::Table(..) => br#""rows":"#,
            _ => br#""items":"#,
        };
        self.shell.get(key..) == Some(items)
    }

    /// Consumes whole fields only, and fails with [`Truncated`] at one that is not.
    fn read_protobuf(
        &mut self,
        place: &mut Protobuf,
        rest: &mut &[u8],
        objects: &mut Vec<Object>,
    ) -> Result<(), DecodeError> {
        let layout = &self.codec.0;
        while !rest.is_empty() && place.left != Some(0) {
            let mut after = *rest;
            match (&mut place.left, after.split_first()) {
                (None, _) if self.shell.is_empty() => {
                    let magic = after.split_off(..proto::MAGIC.len()).ok_or(Truncated)?;
                    if magic != proto::MAGIC {
                        return Err(Malformed("expected Kubernetes protobuf"));
                    }
                    self.shell.extend_from_slice(magic);
                }
                (None, Some((&MESSAGE_TAG, length))) => {
                    after = length;
                    let length = proto::take_varint(&mut after)?;
                    place.left = Some(usize::try_from(length).unwrap_or(usize::MAX));
                }
                (None, _) => (self.shell).extend_from_slice(proto::take_field(&mut after)?.raw),
                (Some(left), _) => {
                    let field = proto::take_field(&mut after)?;
                    let overrun = Malformed("a field runs over the end of the list");
                    *left = left.checked_sub(field.raw.len()).ok_or(overrun)?;
                    if field.number == protobuf::list_fields(layout).1 {
                        let found = protobuf::item(field.bytes()?, layout.strip_managed_fields);
                        // The item is all here, so it is not that more has yet to come.
                        let found = found.map_err(|_| Malformed("an item is no object"))?;
                        objects.push(layout.keep_item(found)?);
                    } else {
                        place.others.extend_from_slice(field.raw);
                    }
                }
            }
            *rest = after;
        }
        Ok(())
    }
}

/// The part of `chunk` that belongs to the value, and whether the value ends there.
fn take_value<'a>(nesting: &mut Nesting, chunk: &mut &'a [u8]) -> (&'a [u8], bool) {
    let end = nesting.find_end(chunk);
    let piece = chunk.split_off(..end.unwrap_or(chunk.len()));
    (piece.unwrap_or_default(), end.is_some())
}

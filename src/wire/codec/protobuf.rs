//! Objects and metadata in protobuf. A body is the bare message, without its envelope.
//!
//! No schema is needed: every object has its metadata in field 1, and every list has the same two
//! fields.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use bytes::Bytes;

use super::{
    Decoded, Found, FoundList, INITIAL_EVENTS_END, Layout, ListMeta, ListStyle, Written, parse_rv,
};
use crate::{
    object::{Key, Rv},
    wire::{
        DecodeError, MetaVersion, Shape, Status,
        frames::LENGTH_BYTES,
        proto::{self, Envelope},
    },
};

pub const METADATA: u8 = 1;

pub mod object_meta {
    pub const NAME: u8 = 1;
    pub const NAMESPACE: u8 = 3;
    pub const RESOURCE_VERSION: u8 = 6;
    pub const DELETION_TIMESTAMP: u8 = 9;
    pub const LABELS: u8 = 11;
    pub const ANNOTATIONS: u8 = 12;
    pub const FINALIZERS: u8 = 14;
    pub const MANAGED_FIELDS: u8 = 17;
}

mod list_meta {
    pub const SELF_LINK: u8 = 1;
    pub const RESOURCE_VERSION: u8 = 2;
    pub const CONTINUE: u8 = 3;
    pub const REMAINING: u8 = 4;
    pub const SHARD_INFO: u8 = 5;
}

mod watch_event {
    pub const TYPE: u8 = 1;
    pub const OBJECT: u8 = 2;
    /// The only field of the `RawExtension` that wraps the object.
    pub const RAW: u8 = 1;
}

/// The numbers of a list's metadata and of its items. One old kind has them the other way round.
pub fn list_fields(layout: &Layout) -> (u8, u8) {
    match layout.encoding.shape {
        Shape::Metadata(MetaVersion::V1Beta1) => (2, 1),
        _ => (1, 2),
    }
}

pub fn item(message: &[u8], strip_managed_fields: bool) -> Result<Found<'_>, DecodeError> {
    let (mut namespace, mut name, mut rv, mut body) = ("", "", None, Cow::Borrowed(message));
    let metadata = proto::get(message, METADATA)?;
    let (mut labels_at, mut has_managed_fields) = (0..0, false);
    for field in proto::fields(metadata) {
        let field = field?;
        match field.number {
            object_meta::NAMESPACE => namespace = field.text()?,
            object_meta::NAME => name = field.text()?,
            object_meta::RESOURCE_VERSION => rv = parse_rv(field.text()?),
            object_meta::LABELS if labels_at.is_empty() => labels_at = field.place_in(message),
            object_meta::LABELS => labels_at.end = field.place_in(message).end,
            object_meta::MANAGED_FIELDS => has_managed_fields = true,
            _ => {}
        }
    }
    if strip_managed_fields && has_managed_fields {
        let mut kept = Vec::new();
        proto::put_all_but(&mut kept, object_meta::MANAGED_FIELDS, metadata)?;
        body = Cow::Owned(proto::replace(message, METADATA, kept)?);
        labels_at = item(&body, false)?.labels_at;
    }
    Ok(Found {
        namespace: namespace.into(),
        name: name.into(),
        rv,
        body,
        labels_at,
    })
}

pub fn list(layout: &Layout, body: &[u8]) -> Result<FoundList, DecodeError> {
    let envelope = Envelope::open(body)?;
    if envelope.kind != layout.list.kind {
        return Err(DecodeError::Malformed(
            "it is not the kind of list that was asked for",
        ));
    }
    let (meta_field, items_field) = list_fields(layout);
    let (mut meta, mut objects) = ([].as_slice(), Vec::new());
    for field in proto::fields(envelope.message) {
        let field = field?;
        if field.number == meta_field {
            meta = field.bytes()?;
        } else if field.number == items_field {
            objects.push(layout.keep_item(item(field.bytes()?, layout.strip_managed_fields)?)?);
        }
    }
    let shard_info = Some(proto::get(meta, list_meta::SHARD_INFO)?).filter(|info| !info.is_empty());
    Ok(FoundList {
        style: ListStyle {
            shard_info: shard_info.map(Bytes::copy_from_slice),
            ..layout.list.clone()
        },
        rv: parse_rv(proto::get_text(meta, list_meta::RESOURCE_VERSION)?),
        continue_token: proto::get_text(meta, list_meta::CONTINUE)?.into(),
        remaining: (proto::fields(meta).flatten())
            .find(|field| field.number == list_meta::REMAINING)
            .and_then(|field| i64::try_from(field.varint().ok()?).ok()?.try_into().ok()),
        objects,
    })
}

pub fn event(layout: &Layout, frame: &[u8]) -> Result<Decoded, DecodeError> {
    let event = frame.get(LENGTH_BYTES..).ok_or(DecodeError::Truncated)?;
    let extension = proto::get(event, watch_event::OBJECT)?;
    let message = Envelope::open(proto::get(extension, watch_event::RAW)?)?.message;
    match proto::get_text(event, watch_event::TYPE)? {
        "ERROR" => Status::from_protobuf(message).map(Decoded::Error),
        event_type => layout.keep_event(event_type, item(message, layout.strip_managed_fields)?),
    }
}

pub fn written(body: &[u8]) -> Option<Written> {
    let message = Envelope::open(body).ok()?.message;
    let found = item(message, false).ok()?;
    let mut written = Written {
        key: Key::new(&found.namespace, &found.name),
        rv: found.rv?,
        labels: BTreeMap::new(),
        terminating: false,
        has_finalizers: false,
    };
    for field in proto::fields(proto::get(message, METADATA).ok()?).flatten() {
        match field.number {
            object_meta::LABELS => {
                let part = |number| proto::get_text(field.bytes().ok()?, number).ok();
                written.labels.insert(part(1)?.into(), part(2)?.into());
            }
            object_meta::DELETION_TIMESTAMP => written.terminating = true,
            object_meta::FINALIZERS => written.has_finalizers = true,
            _ => {}
        }
    }
    Some(written)
}

pub fn frame(
    event_type: &str,
    api_version: &str,
    kind: &str,
    body: &[u8],
) -> (Bytes, Range<usize>) {
    let head = Envelope::head(api_version, kind, body.len());
    let envelope = head.len() + body.len() + Envelope::TAIL.len();
    let extension = proto::field_len(envelope);
    let length = proto::field_len(event_type.len()) + proto::field_len(extension);

    let mut frame = Vec::with_capacity(LENGTH_BYTES + length);
    frame.extend_from_slice(&(length as u32).to_be_bytes());
    proto::put(&mut frame, watch_event::TYPE, event_type);
    proto::put_head(&mut frame, watch_event::OBJECT, extension);
    proto::put_head(&mut frame, watch_event::RAW, envelope);
    frame.extend_from_slice(&head);
    let place = frame.len()..frame.len() + body.len();
    frame.extend_from_slice(body);
    frame.extend_from_slice(Envelope::TAIL);
    (frame.into(), place)
}

pub fn bookmark_body(rv: Rv, ends_initial_events: bool) -> Vec<u8> {
    let (mut meta, mut body) = (Vec::new(), Vec::new());
    proto::put(&mut meta, object_meta::RESOURCE_VERSION, rv.to_string());
    if ends_initial_events {
        let mut entry = Vec::new();
        proto::put(&mut entry, 1, INITIAL_EVENTS_END);
        proto::put(&mut entry, 2, "true");
        proto::put(&mut meta, object_meta::ANNOTATIONS, entry);
    }
    proto::put(&mut body, METADATA, meta);
    body
}

/// What stands before and after the items of a list, which take up `items_len` bytes.
pub fn list_ends(layout: &Layout, meta: &ListMeta, items_len: usize) -> (Vec<u8>, Vec<u8>) {
    let rv = meta.rv.map(|rv| rv.to_string());
    let token = meta.continue_token.as_ref().map(|token| token.encode());
    let mut message = Vec::new();
    proto::put(&mut message, list_meta::SELF_LINK, "");
    proto::put(
        &mut message,
        list_meta::RESOURCE_VERSION,
        rv.unwrap_or_default(),
    );
    proto::put(&mut message, list_meta::CONTINUE, token.unwrap_or_default());
    if let Some(count) = meta.remaining {
        proto::put_number(&mut message, list_meta::REMAINING, count as u64);
    }
    if let Some(info) = &layout.list.shard_info {
        proto::put(&mut message, list_meta::SHARD_INFO, info);
    }

    let length = proto::field_len(message.len()) + items_len;
    let mut before = Envelope::head(&layout.api_version, &layout.list.kind, length);
    let mut after = Vec::new();
    let (meta_field, items_field) = list_fields(layout);
    if meta_field < items_field {
        proto::put(&mut before, meta_field, message);
    } else {
        proto::put(&mut after, meta_field, message);
    }
    after.extend_from_slice(Envelope::TAIL);
    (before, after)
}

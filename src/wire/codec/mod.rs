//! Takes lists and events apart and puts them together again, around bytes that it leaves alone.

mod chunks;
mod json;
mod list_decoder;
mod metadata;
mod protobuf;

use std::{borrow::Cow, collections::BTreeMap, ops::Range, sync::Arc};

use bytes::Bytes;

pub use self::{
    chunks::{ListChunks, ListMeta, ListPart},
    list_decoder::ListDecoder,
};
use super::{
    DecodeError, Encoding, Format, Frames, Resource, Shape, Status, proto::Envelope,
    query::parse_rv, scan::one_line,
};
use crate::object::{Event, EventType, Key, LabelBits, Object, Rv};

/// Marks the bookmark that ends a streaming list.
const INITIAL_EVENTS_END: &str = "k8s.io/initial-events-end";

/// What the lists and events of one query have in common. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Codec(Arc<Layout>);

#[derive(Clone, Debug)]
struct Layout {
    encoding: Encoding,
    strip_managed_fields: bool,
    max_object_bytes: usize,
    /// This and `kind` name what an event carries, which may be a Table.
    api_version: String,
    kind: String,
    /// How such an object opens in JSON: `{"kind":"Pod","apiVersion":"v1",`.
    json_head: String,
    /// The same for the resource itself, whatever the shape.
    object_head: String,
    list: ListStyle,
}

/// What only a list from upstream can tell.
#[derive(Clone, Debug, Default)]
struct ListStyle {
    kind: String,
    /// Lists of custom resources have sorted keys, and a `continue` even when it is empty.
    unstructured: bool,
    /// A Table's column definitions, as a JSON array.
    columns: Option<Bytes>,
    column_count: usize,
    /// The `shardInfo` by which a client tells that its `shardSelector` was applied.
    shard_info: Option<Bytes>,
}

#[derive(Debug)]
pub struct List {
    /// The codec that decoded this list, having learnt the list's kind and a Table's columns.
    pub codec: Codec,
    /// `None` if the list has none that is a positive integer.
    pub rv: Option<Rv>,
    /// Upstream's own, if it has further pages.
    pub continue_token: Option<String>,
    /// How many objects those hold, if upstream tells.
    pub remaining: Option<usize>,
    pub objects: Vec<Object>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decoded {
    Event(Event),
    Bookmark(Rv),
    Error(Status),
}

/// An object that still lies in the buffer where it was found.
struct Found<'a> {
    namespace: Cow<'a, str>,
    name: Cow<'a, str>,
    rv: Option<Rv>,
    body: Cow<'a, [u8]>,
    labels_at: Range<usize>,
}

struct FoundList {
    style: ListStyle,
    rv: Option<Rv>,
    continue_token: String,
    remaining: Option<usize>,
    objects: Vec<Object>,
}

impl Codec {
    pub fn new(
        resource: &Resource,
        encoding: Encoding,
        strip_managed_fields: bool,
        max_object_bytes: usize,
    ) -> Self {
        let (api_version, kind) = match encoding.shape {
            Shape::Object => (resource.api_version(), resource.kind.as_str()),
            Shape::Metadata(version) => (version.api_version().into(), "PartialObjectMetadata"),
            Shape::Table(version, _) => (version.api_version().into(), "Table"),
        };
        let list_kind = match encoding.shape {
            Shape::Table(..) => kind.into(),
            _ => format!("{kind}List"),
        };
        Self(Arc::new(Layout {
            encoding,
            strip_managed_fields,
            max_object_bytes,
            json_head: json::head(kind, &api_version),
            object_head: json::head(&resource.kind, &resource.api_version()),
            api_version,
            kind: kind.into(),
            list: ListStyle {
                kind: list_kind,
                ..ListStyle::default()
            },
        }))
    }

    pub fn encoding(&self) -> Encoding {
        self.0.encoding
    }

    pub fn is_sharded(&self) -> bool {
        self.0.list.shard_info.is_some()
    }

    pub fn strips_managed_fields(&self) -> bool {
        self.0.strip_managed_fields
    }

    /// A list has shown the kind to be a custom resource, which has no protobuf.
    pub fn is_custom_resource(&self) -> bool {
        self.0.list.unstructured
    }

    /// Each object gets an allocation of its own, so that keeping one does not keep `body`.
    pub fn decode_list(&self, body: &[u8]) -> Result<List, DecodeError> {
        let found = match self.0.encoding.format {
            Format::Json => json::list(&self.0, &one_line(body)?)?,
            Format::Protobuf => protobuf::list(&self.0, body)?,
        };
        let layout = Layout {
            list: found.style,
            ..Layout::clone(&self.0)
        };
        Ok(List {
            codec: Self(Arc::new(layout)),
            rv: found.rv.filter(|rv| rv.0 > 0),
            continue_token: Some(found.continue_token).filter(|token| !token.is_empty()),
            remaining: found.remaining,
            objects: found.objects,
        })
    }

    /// One object in JSON, or one row of a Table.
    pub fn decode_json_item(&self, json: &[u8]) -> Result<Object, DecodeError> {
        self.0.decode_item(&one_line(json)?)
    }

    /// The inverse: an object as it stands in a JSON list.
    pub fn json_item(object: &Object) -> Vec<u8> {
        let opening = if json::is_tail(&object.body) { "{" } else { "" };
        [opening.as_bytes(), &object.body].concat()
    }

    pub fn frames(&self) -> Frames {
        Frames::new(self.0.encoding.format, self.0.max_object_bytes)
    }

    /// An event's frame is an allocation of its own, and its object's body is a slice of that.
    pub fn decode_event(&self, frame: &[u8]) -> Result<Decoded, DecodeError> {
        match self.0.encoding.format {
            Format::Json => json::event(&self.0, &one_line(frame)?),
            Format::Protobuf => protobuf::event(&self.0, frame),
        }
    }

    /// One whole frame.
    pub fn event(&self, kind: EventType, object: &Object) -> Bytes {
        self.0.frame(type_name(kind), object.rv, &object.body).0
    }

    /// The body of the reply to a GET. Not for Tables.
    pub fn object(&self, object: &Object) -> Bytes {
        let (layout, body) = (&self.0, &object.body);
        match layout.encoding.format {
            Format::Json if json::is_tail(body) => {
                [layout.json_head.as_bytes(), body, b"\n"].concat()
            }
            Format::Json => [body, b"\n".as_slice()].concat(),
            Format::Protobuf => Envelope {
                api_version: &layout.api_version,
                kind: &layout.kind,
                message: body,
            }
            .seal(),
        }
        .into()
    }

    pub fn bookmark(&self, rv: Rv, ends_initial_events: bool) -> Bytes {
        let body = match self.0.encoding.format {
            Format::Json => json::bookmark_body(&self.0, rv, ends_initial_events),
            Format::Protobuf => protobuf::bookmark_body(rv, ends_initial_events),
        };
        self.0.frame("BOOKMARK", rv, &body).0
    }

    pub fn error(&self, status: &Status) -> Bytes {
        match self.0.encoding.format {
            Format::Json => json::error(status),
            Format::Protobuf => protobuf::frame("ERROR", "v1", "Status", &status.to_protobuf()).0,
        }
    }

    /// A Table stream names its columns once, in its first frame, even if that is a bookmark.
    pub fn first_frame(&self, frame: Bytes) -> Bytes {
        match &self.0.list.columns {
            Some(columns) => json::with_columns(frame, columns),
            None => frame,
        }
    }

    /// The body of a list, made a chunk at a time.
    pub fn list<T: AsRef<[Object]>>(&self, meta: ListMeta, objects: T) -> ListChunks<T> {
        self.list_part(meta, objects, ListPart::WHOLE)
    }

    /// The same for a list that is never in memory whole.
    pub fn list_part<T: AsRef<[Object]>>(
        &self,
        meta: ListMeta,
        objects: T,
        part: ListPart,
    ) -> ListChunks<T> {
        ListChunks::new(&self.0, &meta, objects, part)
    }
}

impl Layout {
    /// A frame, and where `body` lies in it.
    fn frame(&self, event_type: &str, rv: Rv, body: &[u8]) -> (Bytes, Range<usize>) {
        match self.encoding.format {
            Format::Json => json::frame(self, event_type, rv, body),
            Format::Protobuf => protobuf::frame(event_type, &self.api_version, &self.kind, body),
        }
    }

    fn admit(&self, found: &Found) -> Result<Key, DecodeError> {
        let limit = self.max_object_bytes.min(u32::MAX as usize);
        if found.body.len() > limit {
            return Err(DecodeError::TooLarge { limit });
        }
        if found.name.is_empty() {
            return Err(DecodeError::Malformed("an object has no name"));
        }
        Ok(Key::new(&found.namespace, &found.name))
    }

    fn decode_item(&self, item: &[u8]) -> Result<Object, DecodeError> {
        self.keep_item(match self.encoding.format {
            Format::Json => json::lone_item(self, item)?,
            Format::Protobuf => protobuf::item(item, false)?,
        })
    }

    fn keep_item(&self, found: Found) -> Result<Object, DecodeError> {
        Ok(Object {
            key: self.admit(&found)?,
            rv: found.rv.unwrap_or_default(),
            labels_at: found.labels_at(),
            label_bits: found.label_bits(self.encoding.format),
            body: Box::<[u8]>::from(found.body).into(),
        })
    }

    fn keep_event(&self, event_type: &str, found: Found) -> Result<Decoded, DecodeError> {
        let rv = found.rv.ok_or(DecodeError::Malformed(
            "an event has no integer resourceVersion",
        ))?;
        let kind = match event_type {
            "ADDED" => EventType::Added,
            "MODIFIED" => EventType::Modified,
            "DELETED" => EventType::Deleted,
            "BOOKMARK" => return Ok(Decoded::Bookmark(rv)),
            _ => return Err(DecodeError::Malformed("an event has an unknown type")),
        };
        let key = self.admit(&found)?;
        let (frame, place) = self.frame(event_type, rv, &found.body);
        let object = Object {
            key,
            rv,
            body: frame.slice(place),
            labels_at: found.labels_at(),
            label_bits: found.label_bits(self.encoding.format),
        };
        Ok(Decoded::Event(Event {
            kind,
            object,
            frame,
        }))
    }
}

impl Found<'_> {
    /// For an object that was admitted, and so is short enough.
    fn labels_at(&self) -> Range<u32> {
        self.labels_at.start as u32..self.labels_at.end as u32
    }

    fn label_bits(&self, format: Format) -> LabelBits {
        let labels = self.body.get(self.labels_at.clone());
        metadata::label_bits(format, labels.unwrap_or_default())
    }
}

fn type_name(kind: EventType) -> &'static str {
    match kind {
        EventType::Added => "ADDED",
        EventType::Modified => "MODIFIED",
        EventType::Deleted => "DELETED",
    }
}

/// The object in a write's reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    pub key: Key,
    pub rv: Rv,
    pub labels: BTreeMap<String, String>,
    /// It has a `deletionTimestamp`.
    pub terminating: bool,
    pub has_finalizers: bool,
}

/// `None` unless the body is JSON or protobuf, and an object with a name and a resourceVersion.
pub fn written(content_type: &str, body: &[u8]) -> Option<Written> {
    let read = match content_type.split(';').next()?.trim() {
        "application/json" => json::written,
        "application/vnd.kubernetes.protobuf" => protobuf::written,
        _ => return None,
    };
    read(body).filter(|written| !written.key.name().is_empty())
}

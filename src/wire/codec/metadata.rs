//! Reads and rewrites the metadata of decoded objects, so that one feed can serve narrower queries.

use std::borrow::Cow;

use super::{
    Codec, json,
    protobuf::{METADATA, object_meta},
};
use crate::{
    object::{LabelBits, Object, Rv},
    wire::{DecodeError, Format, Shape, proto, scan::Scanner},
};

/// The members of `ObjectMeta` and of the elements of its two arrays of objects, in Go's order.
const OBJECT_META: &str = "name generateName namespace selfLink uid resourceVersion generation \
    creationTimestamp deletionTimestamp deletionGracePeriodSeconds labels annotations \
    ownerReferences finalizers managedFields";
const OWNER_REFERENCE: &str = "apiVersion kind name uid controller blockOwnerDeletion";
const MANAGED_FIELDS: &str = "manager operation apiVersion time fieldsType fieldsV1 subresource";

impl Codec {
    /// The value of one of the object's labels.
    pub fn label<'a>(&self, object: &'a Object, key: &str) -> Option<Cow<'a, str>> {
        let labels = object.labels();
        match self.0.encoding.format {
            Format::Json => Scanner::at_member(labels, key).ok()?.text().ok(),
            Format::Protobuf => {
                let mut entries = protobuf_labels(labels);
                let (_, value) = entries.find(|(name, _)| *name == key.as_bytes())?;
                Some(value.into())
            }
        }
    }

    pub fn has_finalizers(&self, object: &Object) -> bool {
        let body = &object.body;
        let in_json = || {
            let is_row = matches!(self.0.encoding.shape, Shape::Table(..));
            let mut scanner = Scanner::at_member(body, if is_row { "object" } else { "metadata" })?;
            if is_row {
                scanner.enter("metadata")?;
            }
            scanner.enter("finalizers")?;
            Ok(scanner.raw()?.contains(&b'"'))
        };
        let found = match self.0.encoding.format {
            Format::Json => in_json(),
            Format::Protobuf => proto::get(body, METADATA).map(|metadata| {
                proto::fields(metadata)
                    .flatten()
                    .any(|field| field.number == object_meta::FINALIZERS)
            }),
        };
        found.unwrap_or(false)
    }

    /// The same object, with another resourceVersion.
    pub fn with_rv(&self, object: &Object, rv: Rv) -> Result<Object, DecodeError> {
        let body = &object.body;
        let changed = match self.0.encoding.format {
            Format::Json => {
                let mut scanner = Scanner::at_member(body, "metadata")?;
                scanner.enter("resourceVersion")?;
                let ((), old) = scanner.spanned(Scanner::skip)?;
                let opening = if json::is_tail(body) { "{" } else { "" };
                let new = format!("\"{rv}\"");
                let (before, after) = (0..old.start, old.end..body.len());
                let (before, after) = (scanner.slice(before), scanner.slice(after));
                [opening.as_bytes(), before, new.as_bytes(), after].concat()
            }
            Format::Protobuf => {
                let (metadata, rv) = (proto::get(body, METADATA)?, rv.to_string());
                let metadata = proto::replace(metadata, object_meta::RESOURCE_VERSION, rv)?;
                proto::replace(body, METADATA, metadata)?
            }
        };
        self.0.decode_item(&changed)
    }

    /// The PartialObjectMetadata, for this codec, of a whole object in the same format.
    pub fn metadata_of(&self, object: &Object) -> Result<Object, DecodeError> {
        let (body, mut partial) = (&object.body, Vec::new());
        match self.0.encoding.format {
            Format::Json => {
                let mut scanner = Scanner::at_member(body, "metadata")?;
                partial.extend_from_slice(self.0.json_head.as_bytes());
                partial.extend_from_slice(br#""metadata":"#);
                if json::is_tail(body) {
                    partial.extend_from_slice(scanner.raw()?);
                } else {
                    // A custom resource has sorted keys, which it loses in the conversion.
                    put_in_order(&mut partial, &mut scanner, OBJECT_META)?;
                }
                partial.push(b'}');
            }
            Format::Protobuf => proto::put(&mut partial, METADATA, proto::get(body, METADATA)?),
        }
        self.0.decode_item(&partial)
    }
}

/// Copies the scanner's next object, with its members in the order of these `names`.
fn put_in_order(out: &mut Vec<u8>, scanner: &mut Scanner, names: &str) -> Result<(), DecodeError> {
    let mut members = Vec::new();
    scanner.members(|scanner, key, start| {
        let rank = names.split(' ').position(|name| name.as_bytes() == key);
        let element = match key {
            b"ownerReferences" if names == OBJECT_META => Some(OWNER_REFERENCE),
            b"managedFields" if names == OBJECT_META => Some(MANAGED_FIELDS),
            _ => None,
        };
        let member = match element {
            None => {
                let ((), value) = scanner.spanned(Scanner::skip)?;
                scanner.slice(start..value.end).to_vec()
            }
            Some(names) => {
                let mut elements = Vec::new();
                scanner.elements(|scanner| {
                    elements.extend((!elements.is_empty()).then_some(b','));
                    put_in_order(&mut elements, scanner, names)
                })?;
                [b"\"", key, b"\":[", &elements, b"]"].concat()
            }
        };
        members.push((rank.unwrap_or(usize::MAX), member));
        Ok(())
    })?;
    members.sort_by_key(|(rank, _)| *rank);
    let members: Vec<_> = members.into_iter().map(|(_, member)| member).collect();
    out.push(b'{');
    out.extend(members.join(&b','));
    out.push(b'}');
    Ok(())
}

/// It has every label that [`Codec::label`] finds in these bytes.
pub(super) fn label_bits(format: Format, labels: &[u8]) -> LabelBits {
    let mut bits = LabelBits::default();
    let read = match format {
        Format::Json if !labels.is_empty() => Scanner::document(labels, |scanner| {
            scanner.members(|scanner, key, _| scanner.text().map(|it| bits = bits.with(key, &it)))
        }),
        Format::Json => Ok(()),
        Format::Protobuf => {
            return protobuf_labels(labels).fold(bits, |bits, (key, value)| bits.with(key, value));
        }
    };
    read.map_or(LabelBits::ALL, |()| bits)
}

fn protobuf_labels(labels: &[u8]) -> impl Iterator<Item = (&[u8], &str)> {
    let fields = proto::fields(labels).flatten();
    let entries = fields.filter(|field| field.number == object_meta::LABELS);
    entries.filter_map(|field| {
        let entry = field.bytes().ok()?;
        Some((proto::get(entry, 1).ok()?, proto::get_text(entry, 2).ok()?))
    })
}

//! Objects, metadata and Tables in JSON.
//!
//! A built-in object has `kind` and `apiVersion` in an event and lacks them in a list. So its body
//! is only its *tail*: all that follows those two. Any other body is a whole object, or a Table's
//! row, and can be told by its opening brace.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use bytes::Bytes;
use memchr::memmem;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Decoded, Found, FoundList, INITIAL_EVENTS_END, Layout, ListMeta, ListStyle, Written, parse_rv,
};
use crate::{
    object::{Key, Rv},
    wire::{
        DecodeError::{self, Malformed},
        Include, Shape, Status,
        scan::Scanner,
    },
};

const COLUMNS_KEY: &str = r#""columnDefinitions":"#;

/// What nsmux reads of an object, or of a list.
#[derive(Default)]
struct Metadata<'a> {
    namespace: Cow<'a, str>,
    name: Cow<'a, str>,
    rv: Option<Rv>,
    continue_token: Option<Cow<'a, str>>,
    labels: Option<Range<usize>>,
    remaining: Option<usize>,
    managed_fields: Option<Range<usize>>,
    shard_info: Option<Range<usize>>,
}

fn metadata<'a>(scanner: &mut Scanner<'a>) -> Result<Metadata<'a>, DecodeError> {
    let mut meta = Metadata::default();
    scanner.members(|scanner, key, start| {
        match key {
            b"namespace" => meta.namespace = scanner.text()?,
            b"name" => meta.name = scanner.text()?,
            b"resourceVersion" => meta.rv = parse_rv(&scanner.text()?),
            b"continue" => meta.continue_token = Some(scanner.text()?),
            b"labels" => meta.labels = Some(scanner.spanned(Scanner::skip)?.1),
            b"remainingItemCount" => {
                let ((), span) = scanner.spanned(Scanner::skip)?;
                meta.remaining = serde_json::from_slice(scanner.slice(span)).ok();
            }
            b"shardInfo" => meta.shard_info = Some(scanner.spanned(Scanner::skip)?.1),
            b"managedFields" => {
                scanner.skip()?;
                meta.managed_fields = Some(scanner.member_with_comma(start)?);
            }
            _ => scanner.skip()?,
        }
        Ok(())
    })?;
    Ok(meta)
}

/// An object's metadata, and whether it names its own type.
fn object<'a>(scanner: &mut Scanner<'a>) -> Result<(Metadata<'a>, bool), DecodeError> {
    let (mut meta, mut has_type) = (Metadata::default(), false);
    scanner.members(|scanner, key, _| {
        has_type |= matches!(key, b"kind" | b"apiVersion");
        match key {
            b"metadata" => meta = metadata(scanner)?,
            _ => scanner.skip()?,
        }
        Ok(())
    })?;
    Ok((meta, has_type))
}

/// The bytes at `span`, with `replacement` in the place of `cut`.
fn found<'a>(
    scanner: &Scanner<'a>,
    meta: Metadata<'a>,
    span: Range<usize>,
    cut: Option<Range<usize>>,
    replacement: &[u8],
) -> Found<'a> {
    // An object that is cut out of a Table's row takes its labels along.
    let labels = meta.labels.filter(|_| replacement.is_empty());
    let labels_at = labels.map_or(0..0, |labels| {
        let earlier_cut = cut.as_ref().filter(|cut| cut.end <= labels.start);
        let shift = span.start + earlier_cut.map_or(0, Range::len);
        labels.start - shift..labels.end - shift
    });
    let body = match cut {
        Some(cut) => {
            let before = scanner.slice(span.start..cut.start);
            Cow::Owned([before, replacement, scanner.slice(cut.end..span.end)].concat())
        }
        None => Cow::Borrowed(scanner.slice(span)),
    };
    Found {
        namespace: meta.namespace,
        name: meta.name,
        rv: meta.rv,
        body,
        labels_at,
    }
}

fn item<'a>(layout: &Layout, scanner: &mut Scanner<'a>) -> Result<Found<'a>, DecodeError> {
    let ((meta, has_type), mut span) = scanner.spanned(object)?;
    let head = layout.json_head.as_bytes();
    if !has_type {
        span.start += 1;
    } else if layout.encoding.shape == Shape::Object
        && scanner.slice(span.clone()).starts_with(head)
    {
        // A custom resource never matches: its keys are sorted.
        span.start += head.len();
    }
    let cut = meta.managed_fields.clone();
    let cut = cut.filter(|_| layout.strip_managed_fields);
    Ok(found(scanner, meta, span, cut, b""))
}

fn row<'a>(layout: &Layout, scanner: &mut Scanner<'a>) -> Result<Found<'a>, DecodeError> {
    let mut embedded = None;
    let ((), span) = scanner.spanned(|scanner| {
        scanner.members(|scanner, key, _| {
            match key {
                b"object" => embedded = Some(scanner.spanned(object)?),
                _ => scanner.skip()?,
            }
            Ok(())
        })
    })?;
    let ((meta, _), place) = embedded.ok_or(Malformed("a Table's row has no object"))?;
    if matches!(layout.encoding.shape, Shape::Table(_, Include::None)) {
        return Ok(found(scanner, meta, span, Some(place), b"null"));
    }
    let cut = meta.managed_fields.clone();
    let cut = cut.filter(|_| layout.strip_managed_fields);
    Ok(found(scanner, meta, span, cut, b""))
}

pub fn lone_item<'a>(layout: &Layout, json: &'a [u8]) -> Result<Found<'a>, DecodeError> {
    Scanner::document(json, |scanner| match layout.encoding.shape {
        Shape::Table(..) => row(layout, scanner),
        _ => item(layout, scanner),
    })
}

pub fn list(layout: &Layout, body: &[u8]) -> Result<FoundList, DecodeError> {
    let is_table = matches!(layout.encoding.shape, Shape::Table(..));
    let (mut style, mut meta, mut objects) = (ListStyle::default(), Metadata::default(), None);
    Scanner::document(body, |scanner| {
        scanner.members(|scanner, key, _| {
            match (key, is_table) {
                (b"kind", _) => style.kind = scanner.text()?.into(),
                (b"metadata", _) => meta = metadata(scanner)?,
                (b"items", false) | (b"rows", true) => {
                    let read = if is_table { row } else { item };
                    style.unstructured = style.kind.is_empty() && !is_table;
                    let objects = objects.insert(Vec::new());
                    scanner.elements(|scanner| {
                        objects.push(layout.keep_item(read(layout, scanner)?)?);
                        Ok(())
                    })?;
                }
                (b"columnDefinitions", true) => {
                    let ((), span) = scanner.spanned(|scanner| {
                        scanner.elements(|scanner| {
                            style.column_count += 1;
                            scanner.skip()
                        })
                    })?;
                    style.columns = Some(Bytes::copy_from_slice(scanner.slice(span)));
                }
                _ => scanner.skip()?,
            }
            Ok(())
        })
    })?;
    // Anything else, such as a Status, must not pass for an empty list.
    let is_list = match layout.encoding.shape {
        Shape::Object if objects.is_some() => !style.kind.is_empty(),
        _ => style.kind == layout.list.kind,
    };
    if !is_list && layout.encoding.shape != Shape::Object && style.kind.ends_with("List") {
        return Err(DecodeError::NotConverted);
    } else if !is_list {
        return Err(Malformed("it is not the kind of list that was asked for"));
    }
    let shard_info = meta.shard_info.and_then(|span| body.get(span));
    style.shard_info = shard_info.map(Bytes::copy_from_slice);
    Ok(FoundList {
        style,
        rv: meta.rv,
        continue_token: meta.continue_token.unwrap_or_default().into(),
        remaining: meta.remaining,
        objects: objects.unwrap_or_default(),
    })
}

pub fn event(layout: &Layout, frame: &[u8]) -> Result<Decoded, DecodeError> {
    let (mut event_type, mut carried, mut raw) = (Cow::default(), None, [].as_slice());
    Scanner::document(frame, |scanner| {
        scanner.members(|scanner, key, _| {
            match key {
                b"type" => event_type = scanner.text()?,
                b"object" => {
                    let (found, span) = scanner.spanned(|scanner| match layout.encoding.shape {
                        Shape::Table(..) => table(layout, scanner),
                        _ => item(layout, scanner),
                    })?;
                    (carried, raw) = (Some(found), scanner.slice(span));
                }
                _ => scanner.skip()?,
            }
            Ok(())
        })
    })?;
    if event_type == "ERROR" {
        return Status::from_json(raw).map(Decoded::Error);
    }
    let carried = carried.ok_or(Malformed("an event has no object"))?;
    layout.keep_event(&event_type, carried)
}

/// The one row of an event's Table. A bookmark may have none, and then only the revision is found.
fn table<'a>(layout: &Layout, scanner: &mut Scanner<'a>) -> Result<Found<'a>, DecodeError> {
    let (mut meta, mut only_row) = (Metadata::default(), None);
    scanner.members(|scanner, key, _| match key {
        b"metadata" => metadata(scanner).map(|read| meta.rv = read.rv),
        b"rows" => scanner.elements(|scanner| match only_row.replace(row(layout, scanner)?) {
            Some(_) => Err(Malformed("an event's Table has several rows")),
            None => Ok(()),
        }),
        _ => scanner.skip(),
    })?;
    Ok(only_row.unwrap_or_else(|| found(scanner, meta, 0..0, None, b"")))
}

pub fn written(body: &[u8]) -> Option<Written> {
    #[derive(Deserialize)]
    struct Reply {
        metadata: Fields,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Fields {
        namespace: Option<String>,
        name: String,
        resource_version: String,
        labels: Option<BTreeMap<String, String>>,
        deletion_timestamp: Option<IgnoredAny>,
        finalizers: Option<Vec<IgnoredAny>>,
    }

    let meta = serde_json::from_slice::<Reply>(body).ok()?.metadata;
    Some(Written {
        key: Key::new(&meta.namespace.unwrap_or_default(), &meta.name),
        rv: parse_rv(&meta.resource_version)?,
        labels: meta.labels.unwrap_or_default(),
        terminating: meta.deletion_timestamp.is_some(),
        has_finalizers: meta.finalizers.is_some_and(|names| !names.is_empty()),
    })
}

pub fn head(kind: &str, api_version: &str) -> String {
    let (kind, api_version) = (Value::from(kind), Value::from(api_version));
    format!(r#"{{"kind":{kind},"apiVersion":{api_version},"#)
}

pub fn is_tail(body: &[u8]) -> bool {
    body.first() != Some(&b'{')
}

pub fn frame(layout: &Layout, event_type: &str, rv: Rv, body: &[u8]) -> (Bytes, Range<usize>) {
    let head = layout.json_head.as_str();
    let (before, after) = match layout.encoding.shape {
        Shape::Table(..) => {
            let meta = format_args!(r#""metadata":{{"resourceVersion":"{rv}"}}"#);
            let before = format!(r#"{head}{meta},{COLUMNS_KEY}null,"rows":["#);
            (Cow::Owned(before), "]}")
        }
        _ if is_tail(body) => (Cow::Borrowed(head), ""),
        _ => (Cow::default(), ""),
    };
    wrap(event_type, &before, body, after)
}

fn wrap(event_type: &str, before: &str, body: &[u8], after: &str) -> (Bytes, Range<usize>) {
    let frame = [
        br#"{"type":""#,
        event_type.as_bytes(),
        br#"","object":"#,
        before.as_bytes(),
        body,
        after.as_bytes(),
        b"}\n",
    ]
    .concat();
    let end = frame.len() - after.len() - b"}\n".len();
    (frame.into(), end - body.len()..end)
}

pub fn error(status: &Status) -> Bytes {
    wrap("ERROR", "", &status.to_json(), "").0
}

pub fn bookmark_body(layout: &Layout, rv: Rv, ends_initial_events: bool) -> Vec<u8> {
    let annotations = if ends_initial_events {
        format!(r#","annotations":{{"{INITIAL_EVENTS_END}":"true"}}"#)
    } else {
        String::new()
    };
    let tail = format!(r#""metadata":{{"resourceVersion":"{rv}"{annotations}}}}}"#);
    let Shape::Table(_, include) = layout.encoding.shape else {
        return tail.into_bytes();
    };
    // Clients look for the annotation in the row's object, so then there is always one.
    let object = match include {
        Include::Object => layout.object_head.clone() + &tail,
        Include::None if !ends_initial_events => "null".into(),
        _ => head("PartialObjectMetadata", &layout.api_version) + &tail,
    };
    let blanks = ",null".repeat(layout.list.column_count.saturating_sub(1));
    format!(r#"{{"cells":[""{blanks}],"object":{object}}}"#).into_bytes()
}

/// No object comes before the key, and a Status could hold it only with its quotes escaped.
pub fn with_columns(frame: Bytes, columns: &[u8]) -> Bytes {
    let Some(key) = memmem::find(&frame, COLUMNS_KEY.as_bytes()) else {
        return frame;
    };
    let (before, value) = frame.split_at(key + COLUMNS_KEY.len());
    match value.strip_prefix(b"null") {
        Some(after) => [before, columns, after].concat().into(),
        None => frame,
    }
}

/// What stands before and after the items of a list.
pub fn list_ends(layout: &Layout, meta: &ListMeta, is_empty: bool) -> (Vec<u8>, Vec<u8>) {
    let style = &layout.list;
    let token = meta.continue_token.as_ref().map(|token| token.encode());
    let token = token.or_else(|| style.unstructured.then(String::new));
    let mut fields = [
        meta.rv.map(|rv| format!(r#""resourceVersion":"{rv}""#)),
        token.map(|token| format!(r#""continue":"{token}""#)),
        meta.remaining
            .map(|count| format!(r#""remainingItemCount":{count}"#)),
        (style.shard_info.as_ref())
            .map(|info| format!(r#""shardInfo":{}"#, String::from_utf8_lossy(info))),
    ];
    if style.unstructured {
        fields.sort();
    }
    let fields: Vec<_> = fields.into_iter().flatten().collect();
    let metadata = format!(r#""metadata":{{{}}}"#, fields.join(","));

    let opening = head(&style.kind, &layout.api_version) + &metadata + ",";
    let (before, after) = match layout.encoding.shape {
        Shape::Table(..) => {
            let columns = String::from_utf8_lossy(style.columns.as_deref().unwrap_or(b"[]"));
            let before = format!(r#"{opening}{COLUMNS_KEY}{columns},"rows":["#);
            (before, "]}\n".into())
        }
        Shape::Metadata(_) if is_empty => (opening + r#""items":null"#, "}\n".into()),
        _ if style.unstructured => {
            let (kind, version) = (Value::from(&*style.kind), Value::from(&*layout.api_version));
            let before = format!(r#"{{"apiVersion":{version},"items":["#);
            (before, format!("],\"kind\":{kind},{metadata}}}\n"))
        }
        _ => (opening + r#""items":["#, "]}\n".into()),
    };
    (before.into_bytes(), after.into_bytes())
}

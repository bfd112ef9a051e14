//! Turns replies of every encoding into values that can be compared.
//!
//! An object becomes a string of its exact bytes. The exceptions are Tables, whose ages tick
//! between two requests, and YAML, which is for people.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::Reply;

const MAGIC: &[u8] = b"k8s\0";

/// A list or a Table, with its `metadata` readable as in JSON.
#[track_caller]
pub fn list(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{reply:?}");
    if let Some(envelope) = reply.body.strip_prefix(MAGIC) {
        return protobuf_list(envelope);
    }
    let mut list = if reply.header("content-type") == Some("application/yaml") {
        serde_saphyr::from_str(&reply.text()).unwrap()
    } else {
        json_list(reply)
    };
    // Custom resources spell out the empty token.
    let metadata = list["metadata"].as_object_mut().unwrap();
    metadata.retain(|_, value| value != "");
    without_ages(list)
}

fn json_list(reply: &Reply) -> Value {
    let mut list = reply.json();
    let fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(&reply.body).unwrap();
    let items = fields
        .get("items")
        .map(|items| serde_json::from_str(items.get()).unwrap());
    if let Some::<Option<Vec<&RawValue>>>(Some(items)) = items {
        list["items"] = items.iter().map(|item| item.get()).collect();
    }
    list
}

fn protobuf_list(envelope: &[u8]) -> Value {
    let list = field(envelope, 2);
    let mut metadata = json!({});
    for (number, name) in [(2, "resourceVersion"), (3, "continue")] {
        let value = field(field(list, 1), number);
        if !value.is_empty() {
            metadata[name] = exact(value);
        }
    }
    if let Some(mut count) = fields(field(list, 1), 4).next() {
        metadata["remainingItemCount"] = varint(&mut count).into();
    }
    json!({
        "apiVersion": exact(field(field(envelope, 1), 1)),
        "kind": exact(field(field(envelope, 1), 2)),
        "metadata": metadata,
        "items": fields(list, 2).map(exact).collect::<Value>(),
    })
}

/// One frame of a watch.
pub fn frame(frame: &[u8]) -> Value {
    match serde_json::from_slice::<Value>(frame) {
        Ok(mut event) if event["object"]["kind"] == "Table" => {
            event["object"] = without_ages(event["object"].take());
            // They belong in a stream's first frame, but the API server shares encoded frames
            // between its watchers, and so puts them in the wrong one at times.
            event["object"]["columnDefinitions"] = Value::Null;
            event
        }
        _ => exact(frame),
    }
}

/// What a client reads in a bookmark or an error, whose other bytes are the server's choice.
#[derive(Debug, PartialEq)]
pub struct Notice {
    pub event: String,
    pub api_version: String,
    pub kind: String,
    pub ends_initial_events: bool,
    /// A bookmark's resourceVersion, or an error's code.
    pub number: u64,
}

/// The notice in a frame that is not about an object.
pub fn notice(frame: &[u8]) -> Option<Notice> {
    let (event, object) = match serde_json::from_slice::<Value>(frame) {
        Ok(mut event) => (event["type"].take(), event["object"].take()),
        Err(_) => protobuf_notice(&frame[4..]),
    };
    let number = match event.as_str()? {
        "BOOKMARK" => crate::support::rv(&object),
        "ERROR" => object["code"].as_u64().unwrap(),
        _ => return None,
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Some(Notice {
        event: text(&event),
        api_version: text(&object["apiVersion"]),
        kind: text(&object["kind"]),
        ends_initial_events: contains(frame, "k8s.io/initial-events-end"),
        number,
    })
}

fn protobuf_notice(message: &[u8]) -> (Value, Value) {
    let event = exact(field(message, 1));
    let envelope = field(field(message, 2), 1).strip_prefix(MAGIC).unwrap();
    let mut object = json!({
        "apiVersion": exact(field(field(envelope, 1), 1)),
        "kind": exact(field(field(envelope, 1), 2)),
    });
    let body = field(envelope, 2);
    if event == "ERROR" {
        object["code"] = varint(&mut field(body, 6)).into();
    } else {
        object["metadata"] = json!({"resourceVersion": exact(field(field(body, 1), 6))});
    }
    (event, object)
}

/// The reason of a Status in JSON, YAML or protobuf.
#[track_caller]
pub fn reason(reply: &Reply) -> String {
    if let Some(envelope) = reply.body.strip_prefix(MAGIC) {
        return String::from_utf8_lossy(field(field(envelope, 2), 4)).into_owned();
    }
    let status: Value = serde_saphyr::from_str(&reply.text()).unwrap_or_default();
    match status["kind"].as_str() {
        Some("Status") => status["reason"].as_str().unwrap_or_default().into(),
        _ => "(not a Status)".into(),
    }
}

pub fn contains(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// Whether `text` is an age as Kubernetes prints it, such as `2m5s`.
pub fn is_age(text: &str) -> bool {
    let unit = |c| "smhd".contains(c);
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.ends_with(unit)
        && text.chars().all(|c| c.is_ascii_digit() || unit(c))
}

fn without_ages(mut table: Value) -> Value {
    let rows = table.get_mut("rows").and_then(Value::as_array_mut);
    for row in rows.into_iter().flatten() {
        for cell in row["cells"].as_array_mut().into_iter().flatten() {
            if cell.as_str().is_some_and(is_age) {
                *cell = "(age)".into();
            }
        }
    }
    table
}

/// Fails with the first place where the two differ.
#[track_caller]
pub fn assert_same(what: &str, ours: &Value, theirs: &Value) {
    if let Some(difference) = difference(ours, theirs) {
        panic!("{what} differs at {difference}");
    }
}

fn difference(ours: &Value, theirs: &Value) -> Option<String> {
    let below = |step: String, ours, theirs| Some(step + &difference(ours, theirs)?);
    match (ours, theirs) {
        _ if ours == theirs => None,
        (Value::Object(a), Value::Object(b))
            if a.len() == b.len() && a.keys().all(|key| b.contains_key(key)) =>
        {
            a.iter()
                .find_map(|(key, value)| below(format!(".{key}"), value, &b[key]))
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).find_map(|index| below(format!("[{index}]"), &a[index], &b[index]))
        }
        _ => Some(format!(
            "\n     nsmux: {:.3000}\nAPI server: {:.3000}",
            ours.to_string(),
            theirs.to_string()
        )),
    }
}

fn exact(bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => bytes.escape_ascii().to_string().into(),
    }
}

fn field(message: &[u8], number: u64) -> &[u8] {
    fields(message, number).next().unwrap_or_default()
}

/// The bytes of each field with this number. Kubernetes' envelopes hold varints and strings only.
fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        while !message.is_empty() {
            let tag = varint(&mut message);
            let length = match tag & 7 {
                0 => 1 + message.iter().take_while(|byte| **byte >= 0x80).count(),
                2 => varint(&mut message) as usize,
                other => panic!("unexpected wire type {other}"),
            };
            let value = message.split_off(..length).expect("a whole field");
            if tag >> 3 == number {
                return Some(value);
            }
        }
        None
    })
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let byte = *bytes.split_off_first().expect("a whole varint");
    match byte {
        ..0x80 => byte.into(),
        _ => u64::from(byte & 0x7f) | varint(bytes) << 7,
    }
}

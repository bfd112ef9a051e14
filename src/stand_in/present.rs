//! Shows a stand-in's objects as the API server would: whole, as metadata, or as a Table's rows.

use std::time::SystemTime;

use serde_json::{Map, Value, json};

use super::item::Item;
use crate::{
    object::{Object, Rv},
    wire::{Codec, DecodeError, Encoding, Format, Include, MetaVersion, Resource, Shape, Status},
};

pub struct Presenter {
    pub codec: Codec,
    type_meta: Value,
    has_status_column: bool,
}

impl Presenter {
    pub fn new(resource: &Resource, encoding: Encoding) -> Result<Self, Status> {
        let has_status_column = resource.is_namespaces();
        let mut codec = Codec::new(resource, encoding, false, usize::MAX);
        if let Shape::Table(..) = encoding.shape {
            let columns = columns(has_status_column);
            let table = json!({"kind": "Table", "columnDefinitions": columns}).to_string();
            codec = codec.decode_list(table.as_bytes()).map_err(failed)?.codec;
        }
        Ok(Self {
            codec,
            type_meta: json!({"kind": resource.kind, "apiVersion": resource.api_version()}),
            has_status_column,
        })
    }

    /// The object's own resourceVersion is `revision`, whatever its body shows.
    pub fn object(&self, item: &Item, revision: Rv) -> Result<Object, Status> {
        if self.codec.encoding().format == Format::Protobuf {
            return Err(Status::not_acceptable(
                "nsmux has no schema to write its stand-in objects as protobuf; accept application/json too",
            ));
        }
        let json = self
            .shown(item, item.real_rv.or(Some(revision)))
            .to_string();
        let object = self
            .codec
            .decode_json_item(json.as_bytes())
            .map_err(failed)?;
        Ok(Object {
            rv: revision,
            ..object
        })
    }

    /// The JSON reply to a read by name. Only a real object has a resourceVersion outside a list.
    pub fn reply(&self, item: &Item) -> Value {
        let shown = self.shown(item, item.real_rv);
        match self.codec.encoding().shape {
            Shape::Object => joined([self.type_meta.clone(), shown]),
            Shape::Metadata(_) => shown,
            Shape::Table(version, _) => json!({
                "kind": "Table",
                "apiVersion": version.api_version(),
                "metadata": {},
                "columnDefinitions": columns(self.has_status_column),
                "rows": [shown],
            }),
        }
    }

    fn shown(&self, item: &Item, rv: Option<Rv>) -> Value {
        let mut content = item.content.clone();
        if let Some(Value::Object(metadata)) = content.get_mut("metadata") {
            match rv {
                Some(rv) => metadata.insert("resourceVersion".into(), rv.to_string().into()),
                None => metadata.shift_remove("resourceVersion"),
            };
        }
        match self.codec.encoding().shape {
            Shape::Object => content,
            Shape::Metadata(version) => partial(version, &content),
            Shape::Table(version, include) => {
                let object = match include {
                    Include::Object => joined([self.type_meta.clone(), content]),
                    Include::Metadata | Include::None => partial(version, &content),
                };
                json!({"cells": self.cells(item), "object": object})
            }
        }
    }

    fn cells(&self, item: &Item) -> Vec<String> {
        let created = humantime::parse_rfc3339(item.text("/metadata/creationTimestamp"));
        let since = |created| {
            SystemTime::now()
                .duration_since(created)
                .unwrap_or_default()
        };
        let cells = [
            Some(item.name.clone()),
            (self.has_status_column).then(|| item.text("/status/phase").into()),
            Some(created.map_or("<unknown>".into(), |created| age(since(created).as_secs()))),
        ];
        cells.into_iter().flatten().collect()
    }
}

/// The members of several objects in one. A key keeps its first place and its last value.
pub fn joined(objects: impl IntoIterator<Item = Value>) -> Value {
    let members = objects.into_iter().flat_map(|object| match object {
        Value::Object(members) => members,
        _ => Map::new(),
    });
    members.collect()
}

fn columns(with_status: bool) -> Vec<Value> {
    let columns = [
        Some(column("Name", "name", "The name of the object")),
        with_status.then(|| column("Status", "", "The status of the namespace")),
        Some(column("Age", "", "The time since the object was created")),
    ];
    columns.into_iter().flatten().collect()
}

fn column(name: &str, format: &str, description: &str) -> Value {
    json!({"name": name, "type": "string", "format": format, "description": description, "priority": 0})
}

fn partial(version: MetaVersion, content: &Value) -> Value {
    json!({
        "kind": "PartialObjectMetadata",
        "apiVersion": version.api_version(),
        "metadata": content.get("metadata"),
    })
}

fn failed(error: DecodeError) -> Status {
    Status::internal(format!("nsmux cannot show a stand-in object: {error}"))
}

/// As kubectl prints it: two units while the larger one's count is small, then one.
fn age(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    let pair = |large, large_unit, small, small_unit| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match (minutes, hours, days) {
        (..2, _, _) => format!("{seconds}s"),
        (..10, _, _) => pair(minutes, 'm', seconds % 60, 's'),
        (_, ..3, _) => format!("{minutes}m"),
        (_, ..8, _) => pair(hours, 'h', minutes % 60, 'm'),
        (_, _, ..2) => format!("{hours}h"),
        (_, _, ..8) => pair(days, 'd', hours % 24, 'h'),
        (_, _, ..730) => format!("{days}d"),
        (_, _, ..2920) => pair(days / 365, 'y', days % 365, 'd'),
        _ => format!("{}y", days / 365),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ages_read_as_kubectl_prints_them() {
        let seconds = [
            119, 120, 599, 600, 10_860, 28_800, 176_400, 691_200, 63_158_400,
        ];
        let expected = [
            "119s", "2m", "9m59s", "10m", "3h1m", "8h", "2d1h", "8d", "2y1d",
        ];
        assert_eq!(seconds.map(super::age), expected);
    }
}

//! One Kubernetes object of the input or output.

use std::fmt;

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::yaml;

pub type Mapping = Map<String, Value>;

/// Where in the input something stands.
#[derive(Clone, Debug)]
pub enum Place {
    File {
        file: String,
        document: usize,
        line: usize,
    },
    /// Of a ResourceList, whose lines no user sees.
    Item(usize),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File {
                file,
                document,
                line,
            } => write!(f, "{file}: document {document}, line {line}"),
            Self::Item(number) => write!(f, "item {number}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Document {
    place: Option<Place>,
    object: Mapping,
    /// The YAML that it was read from. Until an edit, this is what we write.
    source: Option<String>,
    edited: bool,
    /// Annotations that belong to this very object, and that no rewrite may see or copy.
    set_aside: Mapping,
}

impl Document {
    pub(super) fn read(place: Place, object: Mapping, source: Option<String>) -> Self {
        Self {
            place: Some(place),
            object,
            source,
            edited: false,
            set_aside: Mapping::new(),
        }
    }

    pub(super) fn new(api_version: &str, kind: &str, metadata: Value) -> Self {
        let document = Self {
            place: None,
            object: Mapping::new(),
            source: None,
            edited: true,
            set_aside: Mapping::new(),
        };
        document
            .with("apiVersion", api_version.into())
            .with("kind", kind.into())
            .with("metadata", metadata)
    }

    pub(super) fn with(mut self, key: &str, value: Value) -> Self {
        self.edit().insert(key.into(), value);
        self
    }

    pub(super) fn edit(&mut self) -> &mut Mapping {
        self.edited = true;
        &mut self.object
    }

    /// The value at a path of keys. Null counts as absent, as it does for Kubernetes.
    pub(super) fn get(&self, path: &[&str]) -> Option<&Value> {
        let (first, rest) = path.split_first()?;
        rest.iter()
            .try_fold(self.object.get(*first)?, |value, key| value.get(key))
            .filter(|value| !value.is_null())
    }

    /// The text at a path of keys. Empty text counts as absent.
    pub fn text(&self, path: &[&str]) -> Option<&str> {
        self.get(path)?.as_str().filter(|text| !text.is_empty())
    }

    pub(super) fn parse<T: DeserializeOwned + Default>(&self, path: &[&str]) -> anyhow::Result<T> {
        self.get(path)
            .map_or_else(|| Ok(T::default()), T::deserialize)
            .map_err(|error| self.error(format!("{}: {error}", path.join("."))))
    }

    pub fn group(&self) -> &str {
        self.text(&["apiVersion"])
            .and_then(|version| version.split_once('/'))
            .map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.text(&["kind"]).unwrap_or_default()
    }

    pub(super) fn is(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind && self.group() == group
    }

    pub fn name(&self) -> &str {
        self.text(&["metadata", "name"])
            .or_else(|| self.text(&["metadata", "generateName"]))
            .unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.text(&["metadata", "namespace"])
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.text(&["metadata", "labels", key])
    }

    /// Sets the value at a path of keys, and makes the mappings on the way.
    pub(super) fn set(&mut self, path: &[&str], value: impl Into<Value>) -> anyhow::Result<()> {
        let Some((key, parents)) = path.split_last() else {
            return Ok(());
        };
        let parent = mapping(self.edit(), parents);
        let set = parent.map(|parent| drop(parent.insert((*key).into(), value.into())));
        set.map_err(|why| self.error(why))
    }

    /// Keeps only some `labels` or `annotations`.
    pub(super) fn retain(&mut self, field: &str, keep: impl Fn(&str) -> bool) {
        let Some(Value::Object(entries)) = self.get(&["metadata", field]) else {
            return;
        };
        let mut kept = entries.clone();
        kept.retain(|key, _| keep(key));
        if kept.is_empty() {
            self.remove(&["metadata", field]);
        } else if let Some(Value::Object(metadata)) = self.edit().get_mut("metadata") {
            metadata.insert(field.into(), kept.into());
        }
    }

    pub(super) fn remove(&mut self, path: &[&str]) {
        if let Some((key, parents)) = path.split_last().filter(|_| self.get(path).is_some())
            && let Ok(parent) = mapping(self.edit(), parents)
        {
            parent.shift_remove(*key);
        }
    }

    /// From now on it is written from its meaning alone, without any text of the input.
    pub(super) fn forget_source(&mut self) {
        self.source = None;
    }

    pub(super) fn set_aside_annotations(&mut self, is_chosen: impl Fn(&str) -> bool) {
        let Some(Value::Object(metadata)) = self.object.get_mut("metadata") else {
            return;
        };
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            let all = std::mem::take(annotations).into_iter();
            (self.set_aside, *annotations) = all.partition(|(key, _)| is_chosen(key));
            if annotations.is_empty() {
                metadata.shift_remove("annotations");
            }
        }
    }

    pub(super) fn restore_annotations(&mut self) -> anyhow::Result<()> {
        let mut annotations = std::mem::take(&mut self.set_aside).into_iter();
        annotations.try_for_each(|(key, value)| self.set(&["metadata", "annotations", &key], value))
    }

    pub fn object(&self) -> &Mapping {
        &self.object
    }

    pub(super) fn error(&self, message: impl fmt::Display) -> anyhow::Error {
        match &self.place {
            Some(place) => anyhow!("{place}: {self}: {message}"),
            None => anyhow!("{self}: {message}"),
        }
    }

    fn write(&self, output: &mut String) -> anyhow::Result<()> {
        let source = self.source.as_deref().unwrap_or_default();
        output.push_str("---\n");
        if !self.edited && !source.is_empty() {
            output.push_str(source);
            return Ok(());
        }
        // Helm names the template in a comment at the top, which is worth keeping.
        let lines = source.split_inclusive('\n');
        output.extend(lines.take_while(|line| line.starts_with('#')));
        let yaml = yaml::print(&self.object.clone().into());
        output.push_str(&yaml.with_context(|| format!("cannot write {self}"))?);
        Ok(())
    }
}

/// `Deployment operator`.
impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name())
    }
}

/// The documents as one YAML stream.
pub fn write(documents: &[Document]) -> anyhow::Result<String> {
    let mut output = String::new();
    for document in documents {
        document.write(&mut output)?;
    }
    Ok(output)
}

/// The mapping at a path of keys, made if absent.
pub fn mapping<'a>(parent: &'a mut Mapping, path: &[&str]) -> Result<&'a mut Mapping, String> {
    path.iter().try_fold(parent, |parent, key| {
        child(parent, key, Mapping::new().into())
            .as_object_mut()
            .ok_or_else(|| format!("{key} must be a mapping"))
    })
}

/// The list of mappings under a key, made if absent.
pub fn list<'a>(parent: &'a mut Mapping, key: &str) -> Result<&'a mut Vec<Value>, String> {
    child(parent, key, Value::Array(Vec::new()))
        .as_array_mut()
        .filter(|items| items.iter().all(Value::is_object))
        .ok_or_else(|| format!("{key} must be a list of mappings"))
}

fn child<'a>(parent: &'a mut Mapping, key: &str, empty: Value) -> &'a mut Value {
    let child = parent.entry(key).or_insert(Value::Null);
    if child.is_null() {
        *child = empty;
    }
    child
}

/// The items of a list that may be absent.
pub fn items(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The texts in a list that may be absent.
pub fn texts(list: Option<&Value>) -> impl Iterator<Item = &str> {
    items(list).iter().filter_map(Value::as_str)
}

/// The value itself, and all that it holds at any depth.
pub fn descendants(value: &Value) -> impl Iterator<Item = &Value> {
    let mut pending = vec![value];
    std::iter::from_fn(move || {
        let next = pending.pop()?;
        match next {
            Value::Array(items) => pending.extend(items.iter().rev()),
            Value::Object(fields) => pending.extend(fields.values().rev()),
            _ => {}
        }
        Some(next)
    })
}

/// Whether a mapping has this text under this key.
pub fn has(mapping: &Value, key: &str, text: &str) -> bool {
    mapping.get(key).is_some_and(|value| value == text)
}

//! The settings' view of YAML: a tree of text that knows its places.
//!
//! Deserializing would stop at the first mistake, and would turn the namespaces `007` and `no`
//! into a number and a boolean. Unlike in a manifest, a repeated key is a mistake here.

use std::rc::Rc;

use indexmap::IndexMap;

use super::problems::{Place, Problems, quote};
pub use crate::yaml::NO_BREAK_SPACE;
use crate::yaml::{self, Budget, NOT_A_COMMENT, Scalar};

#[derive(Clone, Debug)]
pub struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Scalar(Rc<Scalar>),
    List(Vec<Node>),
    Map(IndexMap<String, Field>),
}

#[derive(Clone, Debug)]
pub struct Field {
    /// Of the key.
    pub place: Place,
    pub node: Node,
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.value {
            Value::Map(fields) => fields.get(key).map(|field| &field.node),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(scalar) => Some(&scalar.text),
            _ => None,
        }
    }

    /// Names the node's type in a message.
    pub fn sort(&self) -> &'static str {
        match self.value {
            Value::Null => "nothing",
            Value::Scalar(_) => "text",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        }
    }

    /// `typed` gives the value of each scalar that is not a string.
    pub fn to_json(&self, typed: fn(&Scalar) -> Option<serde_json::Value>) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar(scalar) => typed(scalar).unwrap_or_else(|| (*scalar.text).into()),
            Value::List(items) => items.iter().map(|item| item.to_json(typed)).collect(),
            Value::Map(fields) => fields
                .iter()
                .map(|(key, field)| (key.as_str(), field.node.to_json(typed)))
                .collect(),
        }
    }
}

/// The spellings that kubectl takes for a boolean.
pub fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Some(true),
        "false" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

/// The documents that are not empty, or `None` if the text cannot be read to its end.
pub fn parse(
    text: &str,
    file: &Place,
    budget: &mut Budget,
    problems: &mut Problems,
) -> Option<Vec<Node>> {
    let documents: Result<Vec<_>, _> = yaml::read(text, budget).into_iter().collect();
    let documents = documents.map_err(|error| problems.add(&file.at(error.line), error.message));
    let documents = documents.ok()?;
    let mut builder = Builder { file, problems };
    let roots = documents.iter().map(|document| &document.root);
    Some(roots.map(|root| builder.node(root)).collect())
}

struct Builder<'a> {
    file: &'a Place,
    problems: &'a mut Problems,
}

impl Builder<'_> {
    fn node(&mut self, node: &yaml::Node) -> Node {
        let value = match &node.value {
            _ if node.is_null() => Value::Null,
            yaml::Value::Scalar(scalar) => Value::Scalar(scalar.clone()),
            yaml::Value::List(items) => {
                Value::List(items.iter().map(|item| self.node(item)).collect())
            }
            yaml::Value::Map(entries) => Value::Map(self.fields(entries)),
        };
        let place = self.file.at(node.line);
        Node { place, value }
    }

    /// What `<<` merges in gives way to the mapping's own keys.
    fn fields(&mut self, entries: &[(yaml::Node, yaml::Node)]) -> IndexMap<String, Field> {
        let mut fields = IndexMap::<String, Field>::with_capacity(entries.len());
        let mut merged = Vec::new();
        for (key, node) in entries {
            let (key, mut node) = (self.node(key), self.node(node));
            let Some(name) = key.text() else {
                self.problems.add(
                    &key.place,
                    format!("a key must be text, not {}", key.sort()),
                );
                continue;
            };
            // The parser puts a missing value at the next token, which may be lines away.
            if matches!(node.value, Value::Null) {
                node.place = key.place.clone();
            }
            if name.starts_with(NO_BREAK_SPACE) {
                self.problems.add(
                    &key.place,
                    "this line is indented with no-break spaces; use plain ones",
                );
            } else if name.starts_with("//") {
                self.problems.add(&key.place, NOT_A_COMMENT);
            } else if name == "<<" {
                match node.value {
                    Value::List(items) => merged.extend(items),
                    _ => merged.push(node),
                }
            } else if let Some(first) = fields.get(name) {
                let message = format!("{} is given twice, first at {}", quote(name), first.place);
                self.problems.add(&key.place, message);
            } else {
                let place = key.place.clone();
                fields.insert(name.to_owned(), Field { place, node });
            }
        }
        for node in merged {
            let Value::Map(defaults) = node.value else {
                self.problems
                    .add(&node.place, "only a mapping can be merged with <<");
                continue;
            };
            for (name, field) in defaults {
                fields.entry(name).or_insert(field);
            }
        }
        fields
    }
}

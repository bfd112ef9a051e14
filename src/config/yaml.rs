//! YAML and JSON as a tree that knows its lines.
//!
//! Deserializing would stop at the first mistake, and would turn the namespaces `007` and `no`
//! into a number and a boolean. Here scalars keep their spelling.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, ScanError, StrInput};

use super::problems::{Place, Problems, quote};

/// Text copied from a web page has these in place of spaces. YAML takes them for letters.
pub const NO_BREAK_SPACE: char = '\u{a0}';

const NOT_A_COMMENT: &str = "a comment starts with #, not //";

const MAX_DEPTH: usize = 64;
/// Counted after aliases are expanded: a few lines of them can stand for billions.
const MAX_NODES: usize = 1_000_000;

#[derive(Clone, Debug)]
pub struct Node {
    pub place: Place,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    /// `plain` means without quotes or a tag, so that it may stand for a number or a boolean.
    Scalar {
        text: String,
        plain: bool,
    },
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
            Value::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Names the node's type in a message.
    pub fn sort(&self) -> &'static str {
        match self.value {
            Value::Null => "nothing",
            Value::Scalar { .. } => "text",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        }
    }

    /// `typed` gives the value of each plain scalar that is not a string.
    pub fn to_json(&self, typed: fn(&str) -> Option<serde_json::Value>) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar { text, plain } => {
                let value = if *plain { typed(text) } else { None };
                value.unwrap_or_else(|| text.as_str().into())
            }
            Value::List(items) => items.iter().map(|item| item.to_json(typed)).collect(),
            Value::Map(fields) => fields
                .iter()
                .map(|(key, field)| (key.as_str(), field.node.to_json(typed)))
                .collect(),
        }
    }

    /// The nodes in this one, and how deep they go.
    fn extent(&self) -> (usize, usize) {
        let add = |(nodes, depth): (usize, usize), child: &Node| {
            let (more, below) = child.extent();
            (nodes + more, depth.max(below + 1))
        };
        match &self.value {
            Value::Null | Value::Scalar { .. } => (1, 0),
            Value::List(items) => items.iter().fold((1, 0), add),
            Value::Map(fields) => fields.values().map(|field| &field.node).fold((1, 0), add),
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

/// The documents that are not empty, or `None` after a syntax error.
pub fn parse(text: &str, file: &Place, problems: &mut Problems) -> Option<Vec<Node>> {
    let mut builder = Builder {
        parser: Parser::new_from_str(text),
        text,
        file,
        problems,
        anchors: HashMap::new(),
        nodes: 0,
    };
    let mut documents = builder.siblings(0)?;
    documents.retain(|document| !matches!(document.value, Value::Null));
    Some(documents)
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    file: &'a Place,
    problems: &'a mut Problems,
    anchors: HashMap<usize, Node>,
    nodes: usize,
}

impl Builder<'_> {
    /// The nodes up to the end of the enclosing collection, or of the stream.
    fn siblings(&mut self, depth: usize) -> Option<Vec<Node>> {
        let mut nodes = Vec::new();
        while let Some(next) = self.parser.next() {
            let (event, span) = match next {
                Ok(next) => next,
                Err(error) => {
                    self.syntax_error(&error);
                    return None;
                }
            };
            let place = self.file.at(span.start.line());
            self.spend(&place, 1, depth)?;
            let (value, anchor) = match event {
                Event::Scalar(text, style, anchor, tag) => {
                    let plain = style == ScalarStyle::Plain && tag.is_none();
                    match &*text {
                        "" | "~" | "null" | "Null" | "NULL" if plain => (Value::Null, anchor),
                        text => (
                            Value::Scalar {
                                text: text.into(),
                                plain,
                            },
                            anchor,
                        ),
                    }
                }
                Event::SequenceStart(_, anchor, _) => {
                    (Value::List(self.siblings(depth + 1)?), anchor)
                }
                Event::MappingStart(_, anchor, _) => {
                    let children = self.siblings(depth + 1)?;
                    (Value::Map(self.pair(children)), anchor)
                }
                Event::Alias(anchor) => (self.alias(anchor, &place, depth)?, 0),
                Event::SequenceEnd | Event::MappingEnd => break,
                _ => continue,
            };
            let node = Node { place, value };
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            nodes.push(node);
        }
        Some(nodes)
    }

    /// The parser stumbles a line after some slips, and then blames something else.
    fn syntax_error(&mut self, error: &ScanError) {
        let line = error.marker().line();
        let slip = |(text, number): (&str, usize)| {
            if text.contains(NO_BREAK_SPACE) {
                Some((number, "replace the no-break space with a plain one"))
            } else if text.trim_start().starts_with("//") {
                Some((number, NOT_A_COMMENT))
            } else {
                None
            }
        };
        let mut nearby = self.text.lines().zip(1..=line).skip(line.saturating_sub(2));
        let info = error.info();
        let (line, why) = nearby.find_map(slip).unwrap_or((line, &info));
        self.problems.add(
            &self.file.at(line),
            format!("this is not valid YAML or JSON: {why}"),
        );
    }

    fn spend(&mut self, place: &Place, nodes: usize, depth: usize) -> Option<()> {
        self.nodes += nodes;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            self.problems
                .add(place, "the document is too large or nested too deeply");
            return None;
        }
        Some(())
    }

    fn alias(&mut self, anchor: usize, place: &Place, depth: usize) -> Option<Value> {
        let target = self.anchors.get(&anchor).cloned();
        let target = target.ok_or("an alias cannot stand inside its own anchor");
        let target = self.problems.check(place, target)?;
        let (nodes, below) = target.extent();
        self.spend(place, nodes, depth + below)?;
        Some(target.value)
    }

    /// Pairs keys with values, and applies `<<` merges.
    fn pair(&mut self, children: Vec<Node>) -> IndexMap<String, Field> {
        let mut fields = IndexMap::<String, Field>::new();
        let mut merged = Vec::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(mut node)) = (children.next(), children.next()) {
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

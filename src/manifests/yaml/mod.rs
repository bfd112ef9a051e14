//! YAML as Kubernetes reads it.
//!
//! kubectl and Helm read YAML 1.1 with go-yaml's quirks, where `0755` is octal and `no` is false.
//! A 1.2 reader would change the meaning of a document that we edit, so we take only the syntax
//! from the parser and resolve scalars, aliases and merge keys here.

mod scalar;

use std::collections::HashMap;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use serde_saphyr::{
    DoubleQuoted,
    granit_parser::{Event, Parser, ScalarStyle, StrInput},
};

/// Stops a small file of nested aliases from filling memory.
const MAX_ALIASED_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 200;

#[derive(Debug)]
pub struct Error {
    /// Counted from 1.
    pub line: usize,
    pub message: String,
}

/// Reads one document. One with nothing but comments is null.
pub fn parse(text: &str) -> Result<Value, Error> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        line: 1,
        anchors: HashMap::new(),
        aliased_bytes: 0,
    };
    let mut document = None;
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(document.unwrap_or_default()),
            event if !event.is_node() => {}
            _ if document.is_some() => {
                return Err(reader.error("a second document must begin with a line of ---"));
            }
            event => document = Some(reader.node(event, 0)?),
        }
    }
}

/// Writes one document, quoting each string that a YAML 1.1 reader could take for something else.
pub fn print(value: &Value) -> Result<String, serde_saphyr::SerializeError> {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.folded_wrap_chars = usize::MAX / 2;
    serde_saphyr::to_string_with_options(&ForGoYaml(value), options)
}

/// go-yaml rejects a block scalar that begins with a tab, which YAML 1.2 allows.
struct ForGoYaml<'a>(&'a Value);

impl Serialize for ForGoYaml<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.starts_with(char::is_whitespace) => {
                DoubleQuoted(text.as_str()).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Self)),
            Value::Object(map) => serializer.collect_map(map.iter().map(|(k, v)| (k, Self(v)))),
            scalar => scalar.serialize(serializer),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Value>,
    aliased_bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, Error> {
        loop {
            match self.parser.next_event() {
                Some(Ok((Event::Comment(..), _))) => {}
                Some(Ok((event, span))) => {
                    self.line = span.start.line();
                    return Ok(event);
                }
                Some(Err(error)) => {
                    self.line = error.marker().line();
                    return Err(self.error(error.info()));
                }
                None => return Ok(Event::StreamEnd),
            }
        }
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error {
            line: self.line,
            message: message.into(),
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value, Error> {
        let anchor = event.anchor_id();
        let value = match event {
            _ if depth > MAX_DEPTH => return Err(self.error("nested too deeply")),
            Event::Scalar(text, style, _, tag) => {
                scalar::resolve(&text, style, tag.as_deref()).map_err(|why| self.error(why))?
            }
            Event::Alias(id) => self.alias(id, depth)?,
            Event::SequenceStart(..) => self.sequence(depth + 1)?,
            Event::MappingStart(..) => self.mapping(depth + 1)?,
            _ => return Err(self.error("expected a value")),
        };
        if let Some(id) = anchor {
            self.anchors.insert(id, value.clone());
        }
        Ok(value)
    }

    fn alias(&mut self, id: usize, depth: usize) -> Result<Value, Error> {
        let Some(value) = self.anchors.get(&id) else {
            return Err(self.error("an anchor cannot contain its own alias"));
        };
        let (bytes, height) = measure(value);
        self.aliased_bytes += bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES || depth + height > MAX_DEPTH {
            return Err(self.error("aliases expand too far"));
        }
        Ok(value.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Value::Array(items)),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    /// Of two equal keys the later wins, also when it comes from a merge.
    fn mapping(&mut self, depth: usize) -> Result<Value, Error> {
        let mut map = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(Value::Object(map)),
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => None,
                event => Some(self.key(event, depth)?),
            };
            let event = self.next()?;
            match (key, self.node(event, depth)?) {
                (Some(key), value) => drop(map.insert(key, value)),
                (None, Value::Array(sources)) => {
                    for source in sources.into_iter().rev() {
                        self.merge(&mut map, source)?;
                    }
                }
                (None, source) => self.merge(&mut map, source)?,
            }
        }
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<String, Error> {
        match self.node(event, depth)? {
            Value::String(key) => Ok(key),
            Value::Bool(key) => Ok(key.to_string()),
            Value::Number(key) => Ok(key.to_string()),
            Value::Null => Err(self.error("a key cannot be null; put it in quotes")),
            Value::Array(_) | Value::Object(_) => {
                Err(self.error("a key must be text; if this is a template, render it first"))
            }
        }
    }

    fn merge(&self, map: &mut Map<String, Value>, source: Value) -> Result<(), Error> {
        let Value::Object(source) = source else {
            return Err(self.error("<< takes a mapping or a list of mappings"));
        };
        map.extend(source);
        Ok(())
    }
}

/// Roughly the memory that a copy takes, and how deeply it nests.
fn measure(value: &Value) -> (usize, usize) {
    let add = |(bytes, height): (usize, usize), (key, child): (usize, &Value)| {
        let (child_bytes, child_height) = measure(child);
        (bytes + key + child_bytes, height.max(child_height + 1))
    };
    let own = size_of::<Value>();
    match value {
        Value::String(text) => (own + text.len(), 0),
        Value::Array(items) => items.iter().map(|item| (0, item)).fold((own, 0), add),
        Value::Object(map) => map.iter().map(|(k, v)| (k.len(), v)).fold((own, 0), add),
        _ => (own, 0),
    }
}

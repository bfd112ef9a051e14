//! Writes YAML that go-yaml reads as we mean it.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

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

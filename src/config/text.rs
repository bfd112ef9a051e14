//! Text as editors and shells save it.

use anyhow::anyhow;
use encoding_rs::UTF_8;
use serde_json::Value;

use crate::yaml::{self, Budget};

/// The first YAML document of a file, or null. An error quotes none of it, so it may hold secrets.
pub fn document(bytes: &[u8]) -> anyhow::Result<Value> {
    let text = decode(bytes).map_err(anyhow::Error::msg)?;
    let first = yaml::read(&text, &mut Budget::default()).into_iter().next();
    first.map_or(Ok(Value::Null), meaning)
}

/// As [`document`], for all that are not empty.
pub fn documents(bytes: &[u8]) -> anyhow::Result<Vec<Value>> {
    let text = decode(bytes).map_err(anyhow::Error::msg)?;
    let all = yaml::read(&text, &mut Budget::default());
    all.into_iter().map(meaning).collect()
}

fn meaning(document: Result<yaml::Document, yaml::Error>) -> anyhow::Result<Value> {
    let value = document.and_then(|document| document.root.to_json());
    value.map_err(|error| anyhow!("it is malformed at line {}: {}", error.line, error.message))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and ends every line with `\n`.
///
/// Bytes that are not valid become U+FFFD. That does no harm in a comment, and fits no name.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, ..) = UTF_8.decode(bytes);
    // A YAML parser takes NUL for the end, and would silently drop what follows.
    if text.contains('\0') {
        return Err(
            "it holds NUL bytes, as UTF-16 without a byte-order mark does; save it as UTF-8".into(),
        );
    }
    if text.contains('\x1a') {
        return Err("it holds the control character Ctrl-Z (0x1A); remove that".into());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Trims spaces, and the invisible characters that come along with pasted text.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
    })
}

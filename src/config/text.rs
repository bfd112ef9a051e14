//! Text as editors and shells save it.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use anyhow::anyhow;
use serde_json::Value;

use crate::yaml::{self, Budget};

/// The first YAML document of a file, or null. An error quotes none of it, so it may hold secrets.
pub fn document(bytes: &[u8]) -> anyhow::Result<Value> {
    let text = decode(bytes).map_err(anyhow::Error::msg)?;
    let first = yaml::read(&text, &mut Budget::default()).into_iter().next();
    let value = first.map_or(Ok(Value::Null), |document| document?.root.to_json());
    value.map_err(|error| anyhow!("it is malformed at line {}: {}", error.line, error.message))
}

/// Decodes UTF-8 or UTF-16, drops a byte-order mark, and ends every line with `\n`.
///
/// Bytes that are not valid become U+FFFD. That does no harm in a comment, and fits no name.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    // A byte-order mark overrides this. Without one, YAML 1.2 (section 5.2) goes by the first NUL.
    let unmarked = match bytes {
        [_, 0, ..] => UTF_16LE,
        [0, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, ..) = unmarked.decode(bytes);
    // A YAML parser takes NUL for the end, and would silently drop what follows.
    if text.contains('\0') {
        return Err("this is not UTF-8 or UTF-16 text: it holds NUL bytes".into());
    }
    // Old Windows tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Trims spaces, and the invisible characters that come along with pasted text.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| {
        c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
    })
}

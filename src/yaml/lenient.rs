//! Spellings that kubectl takes and YAML 1.2 does not, and the edits that say the same in 1.2.
//!
//! Only the parser knows where such a spelling is syntax and not text, so each edit follows a parse
//! that came upon it. No edit moves a line.

use std::ops::Range;

use serde_saphyr::granit_parser::{ErrorKind, ScanError, Span};

pub struct Edit {
    range: Range<usize>,
    text: String,
}

impl Edit {
    fn new(at: usize, length: usize, text: impl Into<String>) -> Self {
        Self {
            range: at..at + length,
            text: text.into(),
        }
    }

    pub fn apply(&self, text: &str) -> Option<String> {
        let (before, after) = (text.get(..self.range.start)?, text.get(self.range.end..)?);
        Some([before, &self.text, after].concat())
    }
}

pub fn edit_for(error: &ScanError, text: &str) -> Option<Edit> {
    let at = error.marker().byte_offset()?;
    let rest = text.get(at..)?;
    match error.kind() {
        // [apply, -f, -]
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => Some(Edit::new(at, 1, "'-'")),
        // "a"#comment
        ErrorKind::CommentNotSeparated => Some(Edit::new(at, 0, " ")),
        // "it\'s"
        ErrorKind::UnknownQuotedScalarEscape => {
            let mut chars = rest.strip_prefix('"')?.char_indices();
            loop {
                match chars.next()? {
                    (_, '"') => return None,
                    (index, '\\') if chars.next()?.1 == '\'' => {
                        return Some(Edit::new(at + 1 + index, 1, ""));
                    }
                    _ => {}
                }
            }
        }
        // *alias: value
        ErrorKind::UnknownAnchor | ErrorKind::SimpleKeyExpected | ErrorKind::InvalidSimpleKey => {
            let word = rest.split_whitespace().next()?;
            let alias = word
                .strip_suffix(':')
                .filter(|word| word.starts_with('*'))?;
            Some(Edit::new(at + alias.len(), 0, " "))
        }
        _ => None,
    }
}

/// In `[host:, 80]`, the colon belongs to the plain scalar before it.
pub fn edit_for_colon(span: &Span, scalar: &str, text: &str) -> Option<Edit> {
    let range = span.byte_range().filter(|_| !scalar.is_empty())?;
    let after = text.get(range.end..)?.strip_prefix(':')?;
    (after.starts_with([',', ']', '}']) && text.get(range.clone())? == scalar).then(|| {
        let quoted = format!("'{}:'", scalar.replace('\'', "''"));
        Edit::new(range.start, range.len() + 1, quoted)
    })
}

/// A JSON string may hold these characters as they are.
pub fn escape_unprintable(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match u32::from(character) {
            code @ (0x7f..=0x9f | 0xfffe | 0xffff) => escaped += &format!("\\u{code:04x}"),
            _ => escaped.push(character),
        }
    }
    escaped
}

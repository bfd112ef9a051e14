//! Cuts a file into parts before any is parsed, as kubectl does.

use serde::de::IgnoredAny;

pub struct Part<'a> {
    pub text: &'a str,
    pub first_line: usize,
    pub is_json: bool,
    /// Whether it could follow a `---` line as it is.
    pub stands_alone: bool,
}

/// First come any JSON objects, one after another as `jq` prints them. From the first thing that
/// is not JSON, the rest is YAML.
pub fn parts(text: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    let (mut rest, mut first_line) = (text, 1);
    while let Some((object, after)) = json_object(rest) {
        parts.push(Part {
            text: object,
            first_line,
            is_json: true,
            stands_alone: false,
        });
        first_line += object.matches('\n').count();
        rest = after;
    }
    parts.extend(between_markers(rest, first_line));
    parts
}

fn json_object(text: &str) -> Option<(&str, &str)> {
    text.trim_start().strip_prefix('{')?;
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    text.split_at_checked(values.byte_offset())
}

/// The text between `---` lines.
fn between_markers(text: &str, mut first_line: usize) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    let (mut start, mut end) = (0, 0);
    // A directive such as `%YAML 1.1` belongs to the document after the marker.
    let (mut after_directive, mut has_directive) = (false, false);
    let mut add = |text: Option<_>, first_line, has_directive: bool| {
        let text = text.filter(|text: &&str| !text.is_empty());
        parts.extend(text.map(|text| Part {
            text,
            first_line,
            is_json: false,
            stands_alone: !has_directive,
        }));
    };
    for (number, line) in (first_line..).zip(text.split_inclusive('\n')) {
        if let Some(rest) = after_marker(line).filter(|_| !after_directive) {
            add(text.get(start..end), first_line, has_directive);
            start = end + line.len() - rest.len();
            first_line = number + usize::from(rest.is_empty());
            has_directive = false;
        } else if !line.trim().is_empty() && !line.trim_start().starts_with('#') {
            after_directive = line.starts_with('%');
            has_directive |= after_directive;
        }
        end += line.len();
    }
    add(text.get(start..), first_line, has_directive);
    parts
}

/// What a `---` line holds besides. Files that `cat` joined have a byte-order mark before it.
fn after_marker(line: &str) -> Option<&str> {
    let rest = line.trim_start_matches('\u{feff}').strip_prefix("---")?;
    (rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n', '#'])).then(|| rest.trim_start())
}

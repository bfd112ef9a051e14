//! The layout of a report: paragraphs, each of which can stand alone, in lines that fit a terminal.

use std::fmt;

use serde::Serialize;

/// Leaves room for the `# ` of a comment within 80 columns.
const WIDTH: usize = 78;
/// What the command line puts before the first line.
const PREFIX: &str = "nsmux: ";

pub struct Section {
    pub severity: Severity,
    pub text: String,
}

/// As in the results of a KRM function.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Info,
}

#[derive(Default)]
pub struct Text {
    pub sections: Vec<Section>,
}

impl Text {
    fn section(&mut self, lines: Vec<String>) {
        let (severity, text) = (Severity::Info, lines.join("\n"));
        self.sections.push(Section { severity, text });
    }

    fn heading(&self, text: &str) -> Vec<String> {
        let prefix = if self.sections.is_empty() { PREFIX } else { "" };
        let mut lines = wrap(text, prefix, "");
        if let Some(first) = lines.first_mut() {
            first.drain(..prefix.len());
        }
        lines
    }

    /// Makes warnings of the sections that `add` adds.
    pub fn warning(&mut self, add: impl FnOnce(&mut Self)) {
        let before = self.sections.len();
        add(self);
        for section in self.sections.iter_mut().skip(before) {
            section.severity = Severity::Warning;
        }
    }

    pub fn paragraph(&mut self, text: &str) {
        self.section(self.heading(text));
    }

    /// Nothing if there are no entries.
    pub fn list(&mut self, heading: &str, entries: impl IntoIterator<Item = String>) {
        self.list_up_to(usize::MAX, heading, entries);
    }

    /// The same, cut off after some lines.
    pub fn list_up_to(
        &mut self,
        most: usize,
        heading: &str,
        entries: impl IntoIterator<Item = String>,
    ) {
        let entries = entries.into_iter();
        let mut lines = Vec::from_iter(entries.flat_map(|entry| wrap(&entry, "  ", "    ")));
        if lines.len() > most {
            lines.truncate(most.saturating_sub(1));
            lines.push("    ... and more, which --verbose shows".into());
        }
        if !lines.is_empty() {
            self.section([self.heading(heading), lines].concat());
        }
    }

    /// Commands for a shell, each of which runs if the one before succeeded. A line is continued
    /// between two of a command's pieces. No space follows a piece that ends in a comma.
    pub fn command(&mut self, heading: &str, commands: &[Vec<String>]) {
        let mut lines = self.heading(heading);
        for (index, pieces) in commands.iter().enumerate() {
            let mut line = String::new();
            for piece in pieces {
                if !line.is_empty() && line.len() + piece.len() + " &&".len() > WIDTH {
                    lines.push(std::mem::take(&mut line) + "\\");
                }
                line += &printable(piece);
                line += if piece.ends_with(',') { "" } else { " " };
            }
            let and = if index + 1 < commands.len() {
                " &&"
            } else {
                ""
            };
            lines.push(line.trim_end().to_owned() + and);
        }
        self.section(lines);
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections = self.sections.iter().map(|it| format!("{}\n", it.text));
        f.write_str(&Vec::from_iter(sections).join("\n"))
    }
}

fn wrap(text: &str, first_indent: &str, indent: &str) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), first_indent.to_owned());
    let mut is_fresh = true;
    for word in printable(text).split(' ').filter(|word| !word.is_empty()) {
        if !is_fresh && line.chars().count() + 1 + word.chars().count() > WIDTH {
            lines.push(std::mem::replace(&mut line, indent.into()));
        } else if !is_fresh {
            line.push(' ');
        }
        line += word;
        is_fresh = false;
    }
    lines.push(line);
    lines
}

/// The report also stands in a YAML comment, which a line break in a name would end.
fn printable(text: &str) -> String {
    let is_unfit = |c: char| {
        c.is_control()
            || matches!(
                c,
                '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
            )
    };
    text.replace(is_unfit, " ")
}

pub fn join(words: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(words.into_iter().map(|word| word.to_string())).join(", ")
}

/// As one word for a shell.
pub fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ",-./:=@_".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) && !text.ends_with(',') {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

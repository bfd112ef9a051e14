//! The layout of a report: paragraphs, each of which can stand alone.

use indexmap::IndexMap;
use serde::Serialize;

use super::rbac::audit::Entries;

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
    pub fn section(&mut self, lines: impl IntoIterator<Item = String>) {
        // The report also stands in a YAML comment, which a line break in a name would end.
        let breaks = |c: char| {
            c.is_control()
                || matches!(
                    c,
                    '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
                )
        };
        let lines = lines.into_iter().map(|line| line.replace(breaks, " "));
        let text = Vec::from_iter(lines).join("\n");
        let severity = if text.contains("DANGER") {
            Severity::Warning
        } else {
            Severity::Info
        };
        self.sections.push(Section { severity, text });
    }

    /// Makes warnings of the sections that `add` adds.
    pub fn warning(&mut self, add: impl FnOnce(&mut Self)) {
        let before = self.sections.len();
        add(self);
        for section in self.sections.iter_mut().skip(before) {
            section.severity = Severity::Warning;
        }
    }

    pub fn heading(&mut self, heading: String) {
        self.section([heading]);
    }

    pub fn list<'a>(&mut self, heading: &str, lines: impl IntoIterator<Item = &'a String>) {
        let lines: Vec<String> = lines.into_iter().map(|line| format!("  {line}")).collect();
        if !lines.is_empty() {
            self.section([heading.to_owned()].into_iter().chain(lines));
        }
    }

    pub fn entries(&mut self, heading: &str, entries: &Entries) {
        let mut alike: IndexMap<&[String], Vec<&str>> = IndexMap::new();
        for (holder, rights) in entries {
            alike.entry(rights).or_default().push(holder);
        }
        let mut lines = Vec::new();
        for (rights, holders) in alike {
            lines.push(holders.join("; "));
            lines.extend(rights.iter().map(|right| format!("  {right}")));
        }
        self.list(heading, &lines);
    }
}

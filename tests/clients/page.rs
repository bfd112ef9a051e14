//! The commands on a page of the manual, for a test to run as they are written. Shared with `tests/pod`.

use std::{fs, path::Path};

use wildmatch::WildMatch;

use crate::support::Output;

#[derive(Debug)]
pub struct Step {
    pub command: String,
    /// What the page shows it to print, if it stands in a `console` block.
    shown: Option<String>,
}

/// Those of the section with this heading, or of the whole page for an empty one.
pub fn steps(page: &str, heading: &str) -> Vec<Step> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let sections = text.split("\n## ");
    let text = String::from_iter(sections.filter(|section| section.starts_with(heading)));
    let mut steps = Vec::new();
    for block in text.split("```").skip(1).step_by(2) {
        if let Some(script) = block.strip_prefix("sh\n") {
            steps.extend(commands(script).map(|command| Step {
                command,
                shown: None,
            }));
        } else if let Some(session) = block.strip_prefix("console\n$ ") {
            steps.extend(session.split("\n$ ").map(|step| {
                let (command, shown) = step.split_once('\n').unwrap();
                Step {
                    command: command.into(),
                    shown: Some(shown.into()),
                }
            }));
        }
    }
    assert!(
        !steps.is_empty(),
        "{page} has no commands under {heading:?}"
    );
    steps
}

fn commands(script: &str) -> impl Iterator<Item = String> {
    let mut lines = script.lines().filter(|line| !line.is_empty());
    std::iter::from_fn(move || {
        let mut command = lines.next()?.to_owned();
        while command.ends_with(['\\', '|']) || command.matches("EOF").count() == 1 {
            command = format!("{command}\n{}", lines.next().unwrap());
        }
        Some(command)
    })
}

impl Step {
    pub fn is_administrators(&self) -> bool {
        self.command.contains("# an administrator")
    }

    /// It must succeed, unless the page shows an error.
    pub fn check(&self, output: &Output) {
        let fails = self
            .shown
            .as_ref()
            .is_some_and(|shown| shown.starts_with("Error"));
        assert_eq!(output.status.success(), !fails, "{self:?}: {output:?}");
        if let Some(shown) = &self.shown {
            let printed = words(&format!("{}{}", output.stdout, output.stderr));
            let pattern = WildMatch::new(&words(shown).replace("...", "*"));
            assert!(pattern.matches(&printed), "{self:?}: {output:?}");
        }
    }
}

/// With single spaces, and without ages such as `2d`.
fn words(text: &str) -> String {
    let is_age = |word: &str| humantime::parse_duration(word).is_ok() && word != "0";
    Vec::from_iter(text.split_whitespace().filter(|word| !is_age(word))).join(" ")
}

//! Holds docs/configuration.md to the code.

use super::*;
use crate::config::keys::LEVELS;

const REFERENCE: &str = include_str!("../../../docs/configuration.md");

/// Each fenced block's language and text.
fn blocks() -> impl Iterator<Item = (&'static str, &'static str)> {
    REFERENCE
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
}

/// A file's block starts with a comment that names it.
#[test]
fn every_example_in_the_reference_loads() {
    let folder = Folder::new();
    let mut unused = Vec::new();
    for (_, text) in blocks().filter(|(language, _)| matches!(*language, "yaml" | "text")) {
        let name = text.lines().next().unwrap().strip_prefix("# ").unwrap();
        folder.write(name, text);
        unused.push(name);
    }
    let fallback = Fallback {
        watch_namespace: None,
        remembered: Vec::new(),
        own_namespace: Some("own".into()),
    };
    let lines = blocks()
        .filter(|(language, _)| *language == "sh")
        .flat_map(|(_, text)| text.lines());
    for line in lines.filter_map(|line| line.strip_prefix("nsmux serve ")) {
        let args = line.split_whitespace().map(|arg| {
            let is_file = arg.ends_with(".yaml") || arg.ends_with(".txt");
            format!(
                "{}{}",
                if is_file { "$/" } else { "" },
                arg.trim_matches('\'')
            )
        });
        let args: Vec<String> = args.collect();
        let settings = folder
            .load_with(
                &args.iter().map(String::as_str).collect::<Vec<_>>(),
                &fallback,
            )
            .unwrap();
        assert_eq!(settings.check_kinds(&catalog()), Ok(Vec::new()), "{line}");
        unused.retain(|name| !settings.bundle("").files.contains_key(*name));
    }
    assert!(unused.is_empty(), "no example command loads {unused:?}");
}

#[test]
fn every_key_of_the_config_file_is_in_the_reference() {
    for key in LEVELS.iter().flat_map(|level| level.keys()) {
        assert!(REFERENCE.contains(&format!("`{key}`")), "{key}");
    }
}

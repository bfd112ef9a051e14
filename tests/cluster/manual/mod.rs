//! Holds the manual to the files and to the binary. `tests/clients` and `tests/pod` run its guides.

mod messages;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<(PathBuf, String)> {
    let files = [".", "docs"].map(|folder| fs::read_dir(Path::new(ROOT).join(folder)).unwrap());
    let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// What stands outside the fenced blocks.
fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page)
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let readme = fs::read_to_string(Path::new(ROOT).join("README.md")).unwrap();
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let name = path.file_name().unwrap().to_str().unwrap();
        if path.parent().unwrap().ends_with("docs") && !readme.contains(&format!("(docs/{name})")) {
            broken.push(format!("README.md lacks {name}"));
        }
        for rest in prose(&page).split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = path.with_file_name(if file.is_empty() { name } else { file });
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.into());
            if !(link.contains("://") || target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

fn flags(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--") && word.ends_with(char::is_alphanumeric))
}

/// Each subcommand's `--help`.
async fn help() -> BTreeMap<String, String> {
    let overview = run(Nsmux::command().arg("--help")).await.ok();
    let (_, commands) = overview.split_once("Commands:\n").unwrap();
    let lines = commands
        .lines()
        .take_while(|line| !line.starts_with("  help"));
    let mut help = BTreeMap::new();
    for name in lines.filter_map(|line| {
        line.strip_prefix("  ")?
            .split(' ')
            .next()
            .filter(|name| !name.is_empty())
    }) {
        help.insert(
            name.into(),
            run(Nsmux::command().args([name, "--help"])).await.ok(),
        );
    }
    help
}

#[tokio::test]
async fn every_nsmux_command_in_the_manual_has_the_flags_that_it_is_given() {
    let help = help().await;
    let (mut checked, mut unknown) = (0, Vec::new());
    for (path, page) in pages() {
        let (prose, joined) = (prose(&page), page.replace("\\\n", ""));
        let in_blocks = joined.split("```").skip(1).step_by(2).flat_map(str::lines);
        let commands = in_blocks
            .chain(code_spans(&prose))
            .flat_map(|line| line.split("nsmux ").skip(1));
        for command in commands {
            let own = command
                .split(['|', '#', '$'])
                .next()
                .unwrap()
                .split(" -- ")
                .next()
                .unwrap();
            let Some(help) = help.get(own.split(' ').next().unwrap()) else {
                continue;
            };
            for flag in flags(own) {
                checked += 1;
                if !flags(help).any(|known| known == flag) {
                    unknown.push(format!("{}: {flag} in nsmux {own}", path.display()));
                }
            }
        }
    }
    assert!(checked > 50 && unknown.is_empty(), "{unknown:#?}");
}

/// `sets::sources` does the same for the flags of `serve`, and their defaults.
#[tokio::test]
async fn every_flag_of_every_subcommand_is_in_the_manual() {
    let manual: String = pages().into_iter().map(|(_, page)| page).collect();
    // The manual writes it as `-o`.
    let described = Vec::from_iter(flags(&manual).chain(["--output"]));
    for (name, help) in help().await {
        let missing = Vec::from_iter(flags(&help).filter(|flag| !described.contains(flag)));
        assert!(missing.is_empty(), "nsmux {name}: {missing:?}");
    }
}

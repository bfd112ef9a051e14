//! The settings packed for a sidecar, so that it resolves the very sets that were granted.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::{
    names::{self, Entry},
    options::OnForbidden,
    problems::{Place, Problems},
    schema::locate,
    selection::Source,
    settings::Settings,
    yaml,
};
use crate::yaml::Budget;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bundle {
    /// Flags for `nsmux serve`.
    pub args: Vec<String>,
    /// The data of a ConfigMap.
    pub files: BTreeMap<String, String>,
}

/// Each file's key in the ConfigMap.
type Keys = BTreeMap<PathBuf, String>;

/// The key of the default set's names. In a file they can change without a restart.
const NAMES_KEY: &str = "namespaces";

impl Settings {
    /// The selector that a flag or variable gives as the default set's only source.
    pub fn given_selector(&self) -> Option<&str> {
        match self.outer_sources.as_slice() {
            [only] => match &only.value {
                Source::Selector(text) => Some(text),
                _ => None,
            },
            _ => None,
        }
    }

    /// `mount` is the folder in which the sidecar will find the files.
    pub fn bundle(&self, mount: &str) -> Bundle {
        let mut keys = Keys::new();
        let mut files = BTreeMap::new();
        for source in &self.outer_sources {
            if let Source::Names(entries) = &source.value {
                let lines = entries.iter().map(|entry| format!("{}\n", entry.value));
                files.insert(NAMES_KEY.to_owned(), lines.collect());
            }
        }
        for (path, text) in self.files.texts() {
            let mut key = key_for(path);
            while files.contains_key(&key) {
                key = format!("{}-{key}", files.len());
            }
            keys.insert(path.to_owned(), key.clone());
            files.insert(key, text);
        }
        if let Some(config) = &self.options.flags.config
            && let Some(text) = keys.get(config).and_then(|key| files.get_mut(key))
            && let Some(rewritten) = rewrite_paths(text, config, &keys)
        {
            *text = rewritten;
        }
        let mount = mount.trim_end_matches('/');
        let mounted = |path: &PathBuf| Some(format!("{mount}/{}", keys.get(path)?));
        Bundle {
            args: self.args(mount, mounted),
            files,
        }
    }

    fn args(&self, mount: &str, mounted: impl Fn(&PathBuf) -> Option<String>) -> Vec<String> {
        let flags = &self.options.flags;
        let list = |entries: &[Entry]| {
            (!entries.is_empty()).then(|| names::join(entries.iter().map(|entry| &entry.value)))
        };
        let sources = self.outer_sources.iter().map(|source| match &source.value {
            Source::Names(_) => ("namespaces-file", Some(format!("{mount}/{NAMES_KEY}"))),
            Source::File(path) => ("namespaces-file", mounted(path)),
            Source::Selector(text) => ("namespace-selector", Some(text.clone())),
            Source::Patterns(entries) => ("namespace-pattern", list(entries)),
            Source::Discovered => ("discover-namespaces", Some("true".into())),
            Source::All => ("all-namespaces", Some("true".into())),
        });
        let on_forbidden = flags.on_forbidden.map(|action| match action {
            OnForbidden::Fail => "fail".into(),
            OnForbidden::Skip => "skip".into(),
        });
        let named = self
            .names
            .iter()
            .map(|(kind, name)| format!("{kind}/{name}"));
        let values = [
            ("exclude-namespaces", list(&self.options.choice().exclude)),
            (
                "include-namespaces",
                (!self.included.is_empty()).then(|| names::join(&self.included)),
            ),
            ("config", flags.config.as_ref().and_then(&mounted)),
            ("on-forbidden", on_forbidden),
            (
                "empty",
                (!self.empty.is_empty()).then(|| names::join(&self.empty)),
            ),
            (
                "names",
                (!self.names.is_empty()).then(|| names::join(named)),
            ),
        ];
        let static_files = flags
            .static_files
            .iter()
            .map(|path| ("static", mounted(path)));
        let values = sources.chain(values).chain(static_files);
        let values = values.filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        let switches = [
            ("confine", flags.confine),
            ("granted-only", flags.granted_only),
            ("virtual-namespaces", flags.virtual_namespaces),
        ];
        let switches = switches
            .into_iter()
            .filter_map(|(flag, on)| Some(format!("--{flag}{}", if on? { "" } else { "=false" })));
        values.chain(switches).collect()
    }
}

/// The file's name, in the characters that a ConfigMap's key may have.
fn key_for(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let name = name.replace(|c| !allowed(c), "_");
    if name.starts_with("..") {
        format!("_{name}")
    } else {
        name
    }
}

/// The config file with each path in it turned into a key. `None` if they all are keys already,
/// so that the file keeps its comments.
fn rewrite_paths(text: &str, config: &Path, keys: &Keys) -> Option<String> {
    let text = text.replace(yaml::NO_BREAK_SPACE, " ");
    let (mut budget, mut problems) = (Budget::default(), Problems::default());
    let documents = yaml::parse(&text, &Place::file(config), &mut budget, &mut problems)?;
    let original = documents.first()?.to_json(|scalar| {
        scalar
            .text
            .parse()
            .ok()
            .filter(|_| scalar.is_plain())
            .map(Value::Bool)
    });
    let mut rewritten = original.clone();
    visit_paths(&mut rewritten, false, &mut |path| {
        if let Some(key) = keys.get(&locate(config, path)) {
            path.clone_from(key);
        }
    });
    (rewritten != original).then(|| format!("{rewritten:#}\n"))
}

fn visit_paths(value: &mut Value, is_path: bool, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(path) if is_path => visit(path),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| visit_paths(item, is_path, visit)),
        Value::Object(fields) => {
            for (key, field) in fields {
                visit_paths(
                    field,
                    matches!(key.trim(), "namespacesFile" | "static"),
                    visit,
                );
            }
        }
        _ => {}
    }
}

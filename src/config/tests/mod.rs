mod bundle;
mod file;
mod kinds;
mod reference;
mod sources;
mod statics;

use std::{fs, sync::Arc};

use clap::{Args, Command, FromArgMatches};
use tempfile::TempDir;

use super::{Catalog, Fallback, Options, Settings};
use crate::wire::Resource;

/// Files to load settings from. In arguments, `$` stands for their folder.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn options(&self, args: &[&str]) -> Options {
        let command = Options::augment_args(Command::new("nsmux").no_binary_name(true));
        // Whoever runs the tests may have NSMUX_* variables of their own.
        let command = command.mut_args(|arg| arg.env(None));
        let args = args.iter().map(|arg| arg.replace('$', self.path()));
        Options::from_arg_matches(&command.try_get_matches_from(args).unwrap()).unwrap()
    }

    pub fn load_with(&self, args: &[&str], fallback: &Fallback) -> Result<Settings, String> {
        Settings::load(&self.options(args), fallback).map_err(|problems| self.relative(problems))
    }

    pub fn load(&self, args: &[&str]) -> Result<Settings, String> {
        self.load_with(args, &Fallback::default())
    }

    pub fn config(&self, text: impl AsRef<[u8]>) -> Result<Settings, String> {
        self.write("c.yaml", text).load(&["--config=$/c.yaml"])
    }

    fn relative(&self, message: impl ToString) -> String {
        message
            .to_string()
            .replace(&format!("{}/", self.path()), "")
    }
}

pub fn config(text: impl AsRef<[u8]>) -> Result<Settings, String> {
    Folder::new().config(text)
}

pub fn flags(args: &[&str]) -> Result<Settings, String> {
    Folder::new().load(args)
}

/// The default set, as the log shows it.
pub fn members(settings: Result<Settings, String>) -> String {
    let settings = settings.unwrap();
    settings.sets[&settings.default_set].selection.to_string()
}

#[track_caller]
fn assert_refused(settings: Result<Settings, String>, expected: &str) {
    let message = settings.unwrap_err();
    assert!(
        message.contains(expected),
        "expected {expected:?} in {message:?}"
    );
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// The same text as various editors and shells would save it.
fn savings(text: &str) -> Vec<Vec<u8>> {
    let crlf = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{crlf}");
    vec![
        text.into(),
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', " \t\n\n").into(),
        [b"# caf\xe9\n", text.as_bytes()].concat(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        crlf.into(),
        marked.into(),
    ]
}

/// Group, plural, Kind, short name and whether it is namespaced, in discovery's order.
const KINDS: &[(&str, &str, &str, &str, bool)] = &[
    ("", "configmaps", "ConfigMap", "cm", true),
    ("", "events", "Event", "ev", true),
    ("", "nodes", "Node", "no", false),
    ("", "pods", "Pod", "po", true),
    ("", "secrets", "Secret", "", true),
    ("apps", "deployments", "Deployment", "deploy", true),
    ("events.k8s.io", "events", "Event", "ev", true),
    (
        "networking.k8s.io",
        "ingressclasses",
        "IngressClass",
        "",
        false,
    ),
    (
        "rbac.authorization.k8s.io",
        "clusterroles",
        "ClusterRole",
        "",
        false,
    ),
    ("coordination.k8s.io", "leases", "Lease", "", true),
    ("metrics.k8s.io", "pods", "PodMetrics", "", true),
    ("example.com", "cms", "CM", "", true),
];

fn resources() -> impl Iterator<Item = Resource> {
    KINDS
        .iter()
        .map(|&(group, plural, kind, short, namespaced)| Resource {
            group: group.into(),
            version: "v1".into(),
            plural: plural.into(),
            singular: kind.to_lowercase(),
            kind: kind.into(),
            short_names: short.split_terminator(',').map(Into::into).collect(),
            namespaced,
            verbs: Vec::new(),
        })
}

pub fn catalog() -> Catalog {
    Catalog::new(resources().map(Arc::new).collect())
}

pub fn resource(name: &str) -> Resource {
    resources()
        .find(|resource| resource.to_string() == name)
        .unwrap()
}

//! Kubeconfigs, read and merged as client-go's `clientcmd` does.

mod cluster;
pub mod field;
pub mod save;
mod user;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use serde_json::Value;

use self::field::Field;
pub use self::{
    cluster::{Cluster, OWN_EXTENSION},
    user::{Interactive, Oidc, Plugin, User},
};
use crate::config::text;

/// Several files as one. The first file to define a name wins, with its whole entry.
#[derive(Default)]
pub struct Kubeconfig {
    pub current_context: Option<String>,
    clusters: Entries,
    users: Entries,
    contexts: Entries,
}

type Entries = BTreeMap<String, Entry>;

/// It is judged only when it is used.
struct Entry {
    value: Value,
    file: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Context {
    pub name: String,
    pub cluster: String,
    pub user: Option<String>,
    pub namespace: Option<String>,
}

impl Kubeconfig {
    /// Skips the files that do not exist.
    pub fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut merged = Self::default();
        for file in files {
            let outcome = match fs::read(file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => Err(error.into()),
                Ok(bytes) => merged.add(file, &bytes),
            };
            outcome.with_context(|| unusable(file))?;
        }
        Ok(merged)
    }

    fn add(&mut self, file: &Path, bytes: &[u8]) -> anyhow::Result<()> {
        let document = text::document(bytes)?;
        let root = Field::root(&document);
        for (key, expected) in [("apiVersion", "v1"), ("kind", "Config")] {
            let is_right = root.text(key)?.is_none_or(|given| given == expected);
            ensure!(is_right, "its {key} must be {expected}");
        }
        let current = root.text("current-context")?.map(String::from);
        self.current_context = self.current_context.take().or(current);
        for (kind, entries) in [
            ("cluster", &mut self.clusters),
            ("user", &mut self.users),
            ("context", &mut self.contexts),
        ] {
            let mut names = BTreeSet::new();
            for item in root.list(&format!("{kind}s"))? {
                let name = item.text("name")?.unwrap_or_default();
                ensure!(names.insert(name), "it has two {kind}s named {name:?}");
                entries.entry(name.into()).or_insert(Entry {
                    value: item.get(kind)?.value.clone(),
                    file: std::path::absolute(file)?,
                });
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty() && self.contexts.is_empty()
    }

    /// `None` if there is no such context.
    pub fn context(&self, name: &str) -> Option<anyhow::Result<Context>> {
        let read = |field: Field| {
            Ok(Context {
                name: name.into(),
                cluster: field.required("cluster")?.into(),
                user: field.text("user")?.map(Into::into),
                namespace: field.text("namespace")?.map(Into::into),
            })
        };
        Some(self.contexts.get(name)?.read("context", name, read))
    }

    pub fn context_names(&self) -> Vec<&str> {
        self.contexts.keys().map(String::as_str).collect()
    }

    pub fn cluster(&self, context: &Context) -> anyhow::Result<Cluster> {
        let entry = self.named_by(context, "cluster", &context.cluster, &self.clusters)?;
        entry.read("cluster", &context.cluster, |field| {
            Cluster::read(&field, entry.folder())
        })
    }

    pub fn user(&self, context: &Context) -> anyhow::Result<User> {
        let Some(name) = &context.user else {
            return Ok(User::default());
        };
        let entry = self.named_by(context, "user", name, &self.users)?;
        let user = entry.read("user", name, |field| User::read(&field, entry.folder()))?;
        Ok(User {
            defined: Some((name.clone(), entry.file.clone())),
            ..user
        })
    }

    /// The namespaces of all contexts that lead to the same server, under any cluster's name.
    pub fn namespaces_on(&self, cluster: &Cluster) -> BTreeSet<String> {
        let names = self.contexts.keys();
        let contexts = names.filter_map(|name| self.context(name)?.ok());
        contexts
            .filter(|context| (self.cluster(context)).is_ok_and(|c| c.base == cluster.base))
            .map(|context| context.namespace.unwrap_or_else(|| "default".into()))
            .collect()
    }

    fn named_by<'a>(
        &self,
        context: &Context,
        kind: &str,
        name: &str,
        entries: &'a Entries,
    ) -> anyhow::Result<&'a Entry> {
        if let Some(entry) = entries.get(name) {
            return Ok(entry);
        }
        let file = self.contexts.get(&context.name).map(|entry| &entry.file);
        bail!(
            "{}: context {:?} names the {kind} {name:?}, which is not defined",
            unusable(file.map_or(Path::new(""), PathBuf::as_path)),
            context.name
        )
    }
}

impl Entry {
    fn read<T>(
        &self,
        kind: &str,
        name: &str,
        read: impl FnOnce(Field) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let outcome = read(Field::root(&self.value));
        outcome.with_context(|| format!("{}: {kind} {name:?}", unusable(&self.file)))
    }

    /// Where its relative paths start.
    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(&self.file)
    }
}

pub fn unusable(file: &Path) -> String {
    format!("cannot use kubeconfig {}", file.display())
}

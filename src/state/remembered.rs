//! The sets that `nsmux use` remembers, in the user's config folder.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use anyhow::{Context, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Lifetime;
use crate::{
    config::{names, text},
    upstream::Whereabouts,
    yaml,
};

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Remembered {
    version: u64,
    #[serde(default)]
    contexts: Vec<Entry>,
}

/// Many kubeconfigs have a context called `default`, so the server counts too.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    server: String,
    namespaces: Vec<String>,
}

impl Entry {
    fn is_for(&self, at: &Whereabouts) -> bool {
        Some(&self.name) == at.context.as_ref() && self.server == at.server
    }
}

impl Remembered {
    pub fn path() -> Option<PathBuf> {
        let base = super::user_folder("XDG_CONFIG_HOME", ".config")?;
        Some(base.join("nsmux/contexts.yaml"))
    }

    /// Empty if there is no file.
    pub fn read() -> anyhow::Result<Self> {
        let Some(path) = Self::path() else {
            return Self::parse(b"");
        };
        let outcome = match fs::read(&path) {
            Ok(bytes) => Self::parse(&bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::parse(b""),
            Err(error) => Err(error.into()),
        };
        outcome.with_context(|| format!("cannot read the remembered sets in {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let document = text::document(bytes)?;
        if document.is_null() {
            return Ok(Self {
                version: VERSION,
                contexts: Vec::new(),
            });
        }
        let version = document.get("version").unwrap_or(&Value::Null);
        if *version != VERSION {
            bail!("its version is {version}, and this nsmux reads version {VERSION}");
        }
        let remembered: Self = serde_json::from_value(document)?;
        let mut all = remembered
            .contexts
            .iter()
            .flat_map(|entry| &entry.namespaces);
        all.try_for_each(|name| names::check_namespace(name))
            .map_err(|why| anyhow!(why))?;
        Ok(remembered)
    }

    /// Empty if nothing is remembered for the context.
    pub fn set(&self, at: &Whereabouts) -> &[String] {
        let entry = self.contexts.iter().find(|entry| entry.is_for(at));
        entry.map_or(&[], |entry| &entry.namespaces)
    }

    /// Of every context on that server.
    pub fn names_on(&self, server: &str) -> Vec<String> {
        let entries = self.contexts.iter().filter(|entry| entry.server == server);
        entries.flat_map(|entry| entry.namespaces.clone()).collect()
    }

    /// With no namespaces, it forgets the context.
    pub fn remember(at: &Whereabouts, namespaces: Vec<String>) -> anyhow::Result<()> {
        let name = at.context.clone();
        let name = name.context("a pod has no context to remember a set for")?;
        let path = Self::path().context("there is no home folder: set XDG_CONFIG_HOME")?;
        let unwritable = || format!("cannot write {}", path.display());
        // The file is replaced, so the lock is on its folder.
        let lock = || {
            let folder = path.parent().unwrap_or(&path);
            super::create(folder)?;
            let folder = File::open(folder)?;
            folder.lock().map(|()| folder)
        };
        let _lock = lock().with_context(unwritable)?;

        let mut remembered = Self::read()?;
        remembered.contexts.retain(|entry| !entry.is_for(at));
        if !namespaces.is_empty() {
            remembered.contexts.push(Entry {
                name,
                server: at.server.clone(),
                namespaces,
            });
        }
        let text = yaml::print(&serde_json::to_value(remembered)?)?;
        // It may be a link into the user's dotfiles.
        let target = fs::canonicalize(&path).unwrap_or_else(|_| path.clone());
        let (folder, name) = (target.parent().zip(target.file_name())).with_context(unwritable)?;
        super::replace(
            folder,
            &name.to_string_lossy(),
            &text,
            0o600,
            Lifetime::Lasting,
        )
        .with_context(unwritable)
    }
}

//! What the tools take from the command line and from files.

use std::{
    fs,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use indexmap::IndexSet;

use super::output;
use crate::{
    config::{names, text},
    manifests::{self, Document, Grants, Reader},
};

#[derive(Args)]
pub struct Manifests {
    /// YAML or JSON files, or folders of them [default: standard input]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// The namespace that the install goes to
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
}

#[derive(Args)]
pub struct Granted {
    /// Allow one thing beyond the admin role, by the name that the report gives it
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = manifests::grant_name)]
    grant: Vec<String>,
}

impl Granted {
    pub fn names(&self) -> Grants {
        self.grant.iter().cloned().collect()
    }
}

impl Manifests {
    pub fn read(&self) -> anyhow::Result<Vec<Document>> {
        self.read_with(|_, _| Ok(()))
    }

    /// `check` sees the name and the bytes of each file first.
    pub fn read_with(
        &self,
        check: fn(&str, &[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<Document>> {
        let (mut reader, mut documents) = (Reader::default(), Vec::new());
        let mut read = |name: &str, bytes: Vec<u8>| {
            check(name, &bytes)?;
            documents.extend(reader.read(name, &decode(name, &bytes)?)?);
            anyhow::Ok(())
        };
        if self.files.is_empty() {
            require_pipe("name a file of manifests, or pipe them in")?;
            read("stdin", read_stdin()?)?;
        }
        for path in &self.files {
            if path == Path::new("-") {
                read("stdin", read_stdin()?)?;
                continue;
            }
            let unreadable = |path: &Path| format!("cannot read {}", path.display());
            for file in files_at(path).with_context(|| unreadable(path))? {
                let bytes = fs::read(&file).with_context(|| unreadable(&file))?;
                read(&file.display().to_string(), bytes)?;
            }
        }
        output::print_notes(reader.notes);
        // Most likely the command before us in the pipe has failed.
        ensure!(!documents.is_empty(), "the input has no objects");
        Ok(documents)
    }

    pub fn includes(&self, file: &Path) -> bool {
        let Ok(file) = file.canonicalize() else {
            return false;
        };
        let inputs = self
            .files
            .iter()
            .flat_map(|path| files_at(path).unwrap_or_default());
        inputs.flat_map(fs::canonicalize).any(|input| input == file)
    }
}

/// `advice` is for someone at a terminal, who would otherwise see nothing happen.
pub fn stdin(advice: &str) -> anyhow::Result<String> {
    require_pipe(advice)?;
    decode("stdin", &read_stdin()?)
}

fn require_pipe(advice: &str) -> anyhow::Result<()> {
    ensure!(!io::stdin().is_terminal(), "{advice}");
    Ok(())
}

fn read_stdin() -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (io::stdin().read_to_end(&mut bytes)).context("cannot read standard input")?;
    Ok(bytes)
}

fn decode(name: &str, bytes: &[u8]) -> anyhow::Result<String> {
    text::decode(bytes).map_err(|why| anyhow!("{name}: {why}"))
}

/// A folder stands for the manifests directly in it, as it does for kubectl.
fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let extension = file.extension().and_then(|extension| extension.to_str());
        matches!(extension, Some("json" | "yaml" | "yml"))
    });
    files.sort();
    Ok(files)
}

pub fn namespace(text: &str) -> Result<String, String> {
    names::check_namespace(text).map(|()| text.to_owned())
}

/// The entries of a comma-separated flag, without blanks and repeats.
pub fn entries(flag: &str, values: &[String]) -> anyhow::Result<Vec<String>> {
    let entries = values.iter().flat_map(|value| value.split(','));
    let entries: IndexSet<&str> = entries
        .map(str::trim)
        .filter(|one| !one.is_empty())
        .collect();
    ensure!(!entries.is_empty(), "{flag} is empty");
    Ok(entries.into_iter().map(String::from).collect())
}

/// RBAC takes any word for a verb, so a slip would make a Role that silently grants nothing.
pub fn verbs(values: &[String]) -> anyhow::Result<Vec<String>> {
    const KNOWN: &str = "get list watch create update patch delete deletecollection \
                         bind escalate impersonate use *";
    let verbs = entries("--verbs", values)?;
    for verb in &verbs {
        ensure!(
            KNOWN.split(' ').any(|known| known == verb),
            "--verbs: {verb:?} is not one of: {KNOWN}"
        );
    }
    Ok(verbs)
}

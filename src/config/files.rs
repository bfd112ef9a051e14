//! The files that the settings came from, as they were at one moment.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use super::{
    problems::{Place, Placed, Problems},
    text,
};
use crate::yaml::Budget;

/// Far more than a ConfigMap can hold.
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files(BTreeMap<PathBuf, Contents>);

#[derive(Clone, Debug)]
struct Contents {
    bytes: Result<Vec<u8>, String>,
    /// A pipe, as in `--config <(...)`, which can be read only once.
    is_stream: bool,
    /// Kept open, so that it can still be read when another file has taken its name.
    file: Option<Arc<File>>,
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl Contents {
    fn read(path: &Path) -> Self {
        let (mut is_stream, mut kept) = (false, None);
        let bytes = File::open(path).and_then(|file| {
            let metadata = file.metadata()?;
            is_stream = !metadata.is_file() && !metadata.is_dir();
            let bytes = read_bounded(&file)?;
            kept = metadata.is_file().then(|| Arc::new(file));
            Ok(bytes)
        });
        Self {
            bytes: bytes.map_err(|error| error.to_string()),
            is_stream,
            file: kept,
        }
    }

    /// Whether another file has taken the name, and this one still holds what was read.
    fn is_final_before(&self, newer: &Self) -> bool {
        let check = || {
            let (mut old, new) = (self.file.as_deref()?, newer.file.as_deref()?);
            let is_another = old.metadata().ok()?.ino() != new.metadata().ok()?.ino();
            old.rewind().ok()?;
            Some(is_another && read_bounded(old).ok()? == *self.bytes.as_ref().ok()?)
        };
        check().unwrap_or(false)
    }
}

fn read_bounded(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    Ok(bytes)
}

impl Files {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The same files as they are now. Opening each anew follows a swapped symlink.
    pub fn reread(&self) -> Self {
        let mut files = self.clone();
        for (path, contents) in &mut files.0 {
            if !contents.is_stream {
                *contents = Contents::read(path);
            }
        }
        files
    }

    /// The paths that `older` lacks, or has with other contents.
    pub fn changed_since<'a>(&'a self, older: &'a Self) -> impl Iterator<Item = &'a PathBuf> {
        let changed =
            |(path, contents): &(&PathBuf, &Contents)| older.0.get(*path) != Some(contents);
        self.0.iter().filter(changed).map(|(path, _)| path)
    }

    /// Whether a whole file was read at `path`, as its replacement in `newer` proves.
    pub fn was_replaced(&self, path: &Path, newer: &Self) -> bool {
        let both = self.0.get(path).zip(newer.0.get(path));
        both.is_some_and(|(old, new)| old.is_final_before(new))
    }

    /// When any of them was last written.
    pub fn modified(&self) -> Option<SystemTime> {
        let regular = self.0.iter().filter(|(_, contents)| !contents.is_stream);
        regular
            .filter_map(|(path, _)| path.metadata().and_then(|file| file.modified()).ok())
            .max()
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = (&Path, String)> {
        self.0.iter().filter_map(|(path, contents)| {
            let text = text::decode(contents.bytes.as_ref().ok()?).ok()?;
            Some((path.as_path(), text))
        })
    }
}

/// The state of one reading of the settings.
pub(super) struct Loader<'a> {
    /// Used in place of the disk, so that what is loaded is what the caller saw.
    seen: &'a Files,
    pub files: Files,
    pub budget: Budget,
    pub problems: Problems,
}

impl<'a> Loader<'a> {
    pub fn new(seen: &'a Files) -> Self {
        Self {
            seen,
            files: Files::default(),
            budget: Budget::default(),
            problems: Problems::default(),
        }
    }

    pub fn read(&mut self, path: &Placed<PathBuf>) -> Option<String> {
        let Placed { place, value: path } = path;
        let contents = self.files.0.entry(path.clone()).or_insert_with(|| {
            let seen = self.seen.0.get(path).cloned();
            seen.unwrap_or_else(|| Contents::read(path))
        });
        let bytes = contents.bytes.as_ref();
        let bytes = bytes.map_err(|error| format!("cannot read {}: {error}", path.display()));
        let bytes = self.problems.check(place, bytes)?;
        self.problems.check(&Place::file(path), text::decode(bytes))
    }
}

//! The files that the settings came from, as they were at one moment.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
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

#[derive(Clone, Debug, PartialEq)]
struct Contents {
    bytes: Result<Vec<u8>, String>,
    /// A pipe, as in `--config <(...)`, which can be read only once.
    is_stream: bool,
}

impl Contents {
    fn read(path: &Path) -> Self {
        let mut is_stream = false;
        let bytes = File::open(path).and_then(|file| {
            let metadata = file.metadata()?;
            is_stream = !metadata.is_file() && !metadata.is_dir();
            let mut bytes = Vec::new();
            file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            if bytes.len() > MAX_BYTES {
                return Err(io::Error::other("it is larger than 16 MiB"));
            }
            Ok(bytes)
        });
        Self {
            bytes: bytes.map_err(|error| error.to_string()),
            is_stream,
        }
    }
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

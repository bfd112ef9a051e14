//! Polls the settings' files, and waits until a change has come to rest.
//!
//! A file that is read while it is written looks like a shorter set, and a controller takes the
//! missing namespaces for deleted. So only contents that stood still for a while are used, or
//! those of a file that was still the same when the next one was renamed over it.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::config::{Fallback, Files, Options, Problems, Settings};

pub const POLL: Duration = Duration::from_millis(250);
const REST: Duration = Duration::from_millis(900);

/// Its methods read files, and so may block.
pub struct Settler {
    options: Options,
    fallback: Fallback,
    files: Files,
    /// What `files` give, until it is handed out.
    pending: Option<Result<Settings, Problems>>,
    /// The files that have not come to rest, and when they last changed.
    restless: BTreeMap<PathBuf, Instant>,
}

impl Settler {
    /// The first reading. A mistake is reported at once; good files that were written a moment
    /// ago must come to rest, for a while at most.
    pub fn open(options: Options, fallback: Fallback) -> Result<(Self, Settings), Problems> {
        const MAX_ROUNDS: usize = 5;
        let (mut files, mut settings) = Settings::load_from(&options, &fallback, &Files::default());
        for _ in 0..MAX_ROUNDS {
            let Some(modified) = files.modified().filter(|_| settings.is_ok()) else {
                break;
            };
            std::thread::sleep(REST.saturating_sub(modified.elapsed().unwrap_or_default()));
            let seen = files.reread();
            if seen == files {
                break;
            }
            (files, settings) = Settings::load_from(&options, &fallback, &seen);
        }
        Ok((
            Self {
                options,
                fallback,
                files,
                pending: None,
                restless: BTreeMap::new(),
            },
            settings?,
        ))
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// Takes up the set that `nsmux use` has written to `path`, as if that were one of the files.
    pub fn remember(&mut self, names: &[String], path: PathBuf, now: Instant) {
        if self.fallback.remembered != names {
            self.fallback.remembered = names.into();
            self.restless.insert(path, now);
            self.load(&self.files.clone(), now);
        }
    }

    /// What the files give, once for each change that has come to rest.
    pub fn poll(&mut self, now: Instant) -> Option<Result<Settings, Problems>> {
        let seen = self.files.reread();
        self.restless.retain(|path, since| {
            now.duration_since(*since) < REST && !self.files.was_replaced(path, &seen)
        });
        // A file that changes in place at this very moment may have been half written before.
        let is_edited = |path: &PathBuf| !self.files.was_replaced(path, &seen);
        let is_settled =
            self.restless.is_empty() && !seen.changed_since(&self.files).any(is_edited);
        let settled = self.pending.take_if(|_| is_settled);
        match seen == self.files {
            true => self.files = seen,
            false => self.load(&seen, now),
        }
        settled
    }

    /// Loading at once finds the files that a change brings in, so that they come to rest too.
    fn load(&mut self, seen: &Files, now: Instant) {
        let (files, settings) = Settings::load_from(&self.options, &self.fallback, seen);
        let changed = files.changed_since(&self.files);
        self.restless
            .extend(changed.map(|path| (path.clone(), now)));
        (self.files, self.pending) = (files, Some(settings));
    }
}

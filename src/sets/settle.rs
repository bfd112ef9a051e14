//! Polls the settings' files, and waits until a change has come to rest.
//!
//! A file that is read while it is written looks like a shorter set, and a controller takes the
//! missing namespaces for deleted. So only contents that stood still for a while are used.

use std::time::{Duration, Instant};

use crate::config::{Fallback, Files, Options, Problems, Settings};

pub const POLL: Duration = Duration::from_millis(250);
const REST: Duration = Duration::from_millis(900);

/// Its methods read files, and so may block.
pub struct Settler {
    options: Options,
    fallback: Fallback,
    files: Files,
    /// What `files` give, until it is handed out, and when they were first seen.
    pending: Option<(Instant, Result<Settings, Problems>)>,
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
            },
            settings?,
        ))
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// What the files give, once for each change that has come to rest.
    pub fn poll(&mut self, now: Instant) -> Option<Result<Settings, Problems>> {
        let seen = self.files.reread();
        if seen != self.files {
            // Loading now finds the files that the change brings in, so that they rest too.
            let (files, settings) = Settings::load_from(&self.options, &self.fallback, &seen);
            self.files = files;
            self.pending = Some((now, settings));
        }
        let rested = self
            .pending
            .take_if(|(since, _)| now.duration_since(*since) >= REST);
        rested.map(|(_, settings)| settings)
    }
}

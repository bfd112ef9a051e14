//! The namespaces that requests through nsmux have lately used, as candidates for discovery.
//!
//! Each is an empty file, so that processes need no lock. Losing them does no harm.

use std::{
    fs::{self, DirEntry, File},
    path::PathBuf,
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;

use crate::config::names::check_namespace;

const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

fn folder(server: &str) -> Option<PathBuf> {
    let name = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, server.as_bytes()));
    let base = super::user_folder("XDG_CACHE_HOME", ".cache")?;
    Some(base.join("nsmux/used").join(name))
}

pub fn note(server: &str, namespace: &str) {
    if let Some(folder) = folder(server).filter(|_| check_namespace(namespace).is_ok()) {
        let _ = super::create(&folder).and_then(|()| File::create(folder.join(namespace)));
    }
}

pub fn names_on(server: &str) -> Vec<String> {
    let name_if_recent = |file: DirEntry| {
        let age = file.metadata().ok()?.modified().ok()?.elapsed();
        let name = file.file_name().into_string().ok()?;
        (age.unwrap_or_default() < LIFETIME && check_namespace(&name).is_ok()).then_some(name)
    };
    let files = folder(server).and_then(|folder| fs::read_dir(folder).ok());
    Vec::from_iter(
        files
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(name_if_recent),
    )
}

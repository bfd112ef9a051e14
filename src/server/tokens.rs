//! The bearer tokens that count as nsmux's own identity on a TLS listener.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::*;
use parking_lot::Mutex;

use crate::{
    state::Folder,
    upstream::{self, Upstream},
};

pub const POD_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const REMEMBERED: &str = "token-digests.json";
/// A token that names no expiry counts for one to two times this after it left its file.
const LINGER_SECONDS: u64 = 300;

/// Only digests are kept and compared, so neither the state folder nor timing gives one away.
pub struct Tokens {
    /// Goes into each digest, so that a state folder carries no token over to another identity.
    scope: String,
    own: String,
    /// For the token in its kubeconfig, which a new login replaces.
    upstream: Option<Upstream>,
    files: Vec<PathBuf>,
    /// Each token that was seen in a file, and when it ends. A client may go on using one long
    /// after the file has rotated, also across a restart of nsmux.
    rotating: Mutex<BTreeMap<String, u64>>,
}

impl Tokens {
    pub fn new(own: &str, upstream: &Upstream, folder: &Folder) -> anyhow::Result<Self> {
        let remembered = folder.read_private(REMEMBERED)?;
        let remembered = remembered.and_then(|text| serde_json::from_str(&text).ok());
        // Under impersonation, nsmux's upstream token is someone else's identity.
        let upstream_tokens = Some(upstream).filter(|upstream| !upstream.impersonates());
        let file = upstream_tokens.and_then(Upstream::token_file);

        let mut tokens = Self {
            scope: format!("{} {} {file:?}", upstream.url(), upstream.origin()),
            own: String::new(),
            upstream: upstream_tokens.cloned(),
            files: file
                .into_iter()
                .chain([Path::new(POD_TOKEN)])
                .map(Into::into)
                .collect(),
            rotating: Mutex::new(remembered.unwrap_or_default()),
        };
        tokens.files.dedup();
        tokens.own = tokens.digest(own.as_bytes());
        Ok(tokens)
    }

    pub fn contains(&self, token: &[u8]) -> bool {
        let digest = self.digest(token);
        let is_live = || {
            self.rotating
                .lock()
                .get(&digest)
                .is_some_and(|end| *end > now())
        };
        let is_inline = || {
            let inline = self.upstream.as_ref().and_then(Upstream::inline_token);
            inline.is_some_and(|inline| self.digest(inline.as_bytes()) == digest)
        };
        self.own == digest || is_inline() || is_live() || {
            // The client may have seen a rotation first.
            self.read_files();
            is_live()
        }
    }

    /// Notes the tokens now in the files, for this process and the next.
    pub fn remember(&self, folder: &Folder) -> anyhow::Result<()> {
        self.read_files();
        let text = serde_json::to_string(&*self.rotating.lock())?;
        if folder.read_private(REMEMBERED)?.as_deref().unwrap_or("{}") != text {
            folder.write_private(REMEMBERED, &text)?;
        }
        Ok(())
    }

    fn read_files(&self) {
        let now = now();
        for text in self
            .files
            .iter()
            .filter_map(|file| fs::read_to_string(file).ok())
        {
            let token = text.trim();
            if !token.is_empty() {
                let lingering = (now / LINGER_SECONDS + 2) * LINGER_SECONDS;
                let end = upstream::token::expiry(token).unwrap_or(lingering);
                self.rotating
                    .lock()
                    .insert(self.digest(token.as_bytes()), end);
            }
        }
        self.rotating.lock().retain(|_, end| *end > now);
    }

    fn digest(&self, token: &[u8]) -> String {
        let mut digest = Context::new(&SHA256);
        for part in [self.scope.as_bytes(), b"\0", token] {
            digest.update(part);
        }
        BASE64_STANDARD.encode(digest.finish())
    }
}

fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.map_or(0, |since| since.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jwt(exp: u64) -> String {
        format!(
            "e30.{}.",
            BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{exp}}}"#))
        )
    }

    #[test]
    fn a_token_from_the_file_counts_until_it_expires() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let tokens = Tokens {
            scope: String::new(),
            own: String::new(),
            upstream: None,
            files: vec![file.path().into()],
            rotating: Mutex::default(),
        };
        assert!(!tokens.contains(b""), "an empty file holds no token");

        let (live, expired) = (jwt(now() + 3600), jwt(now() - 1));
        fs::write(&file, format!("{live}\n")).unwrap();
        assert!(tokens.contains(live.as_bytes()));
        fs::write(&file, &expired).unwrap();
        assert!(!tokens.contains(expired.as_bytes()));
        assert!(tokens.contains(live.as_bytes()));
    }
}

//! The bearer tokens that count as nsmux's own identity on a TLS listener.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::digest::{Context, SHA256};
use base64::prelude::*;
use http::{Request, StatusCode, header::AUTHORIZATION};
use parking_lot::Mutex;

use crate::{
    state::{Folder, authority::TOKEN_DIGESTS},
    upstream::{
        Identity, Upstream, empty,
        token::{expiry, subject},
    },
    wire::Status,
};

pub const POD_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";
const DAY_SECONDS: u64 = 24 * 3600;
/// How long a token that names no expiry is remembered after it was last nsmux's.
const REMEMBERED_DAYS: u64 = 30;

/// Only digests are kept and compared, so neither the state folder nor timing gives one away.
pub struct Tokens {
    /// Goes into each digest, so that a state folder carries no token over to another identity.
    scope: String,
    own: String,
    upstream: Upstream,
    /// With the subject of the token that each held at the start. Another user's does not count.
    files: Vec<(PathBuf, Option<String>)>,
    /// Each token that has been the current one, and when it ends. A client may go on using one
    /// long after a rotation, also across a restart of nsmux.
    earlier: Mutex<BTreeMap<String, u64>>,
}

impl Tokens {
    pub fn new(own: &str, upstream: &Upstream, folder: &Folder) -> anyhow::Result<Self> {
        let remembered = folder.read_private(TOKEN_DIGESTS)?;
        let remembered = remembered.and_then(|text| serde_json::from_str(&text).ok());
        // Under impersonation, nsmux's upstream token is someone else's identity.
        let file = upstream.token_file().filter(|_| !upstream.impersonates());
        let of_pod = Some(Path::new(POD_TOKEN)).filter(|pod| file != Some(pod) && pod.exists());
        let with_subject = |file: &Path| (file.into(), read(file).and_then(|it| subject(&it)));
        let mut tokens = Self {
            scope: format!("{} {} {file:?}", upstream.url(), upstream.origin()),
            own: String::new(),
            upstream: upstream.clone(),
            files: file.into_iter().chain(of_pod).map(with_subject).collect(),
            earlier: Mutex::new(remembered.unwrap_or_default()),
        };
        tokens.own = tokens.digest(own.as_bytes());
        Ok(tokens)
    }

    pub async fn contains(&self, token: &[u8]) -> Result<bool, Status> {
        let digest = self.digest(token);
        if self.own == digest || self.current().contains(&digest) {
            return Ok(true);
        }
        let was_current = self.earlier.lock().contains_key(&digest);
        Ok(was_current && Box::pin(self.is_still_valid(token)).await?)
    }

    /// Only the API server knows whether a token was revoked, so it is asked at every use.
    async fn is_still_valid(&self, token: &[u8]) -> Result<bool, Status> {
        let request = Request::get("/version").header(AUTHORIZATION, [b"Bearer ", token].concat());
        let request = request.body(empty());
        let request = request.map_err(|error| Status::bad_request(error.to_string()))?;
        let response = self.upstream.send(Identity::Caller, request).await;
        match response.map_err(|error| error.status())?.status() {
            // A 403 comes only after authentication.
            StatusCode::OK | StatusCode::FORBIDDEN => Ok(true),
            StatusCode::UNAUTHORIZED => Ok(false),
            other => Err(Status::unavailable(format!(
                "this token has been rotated, and the API server answered {other} when nsmux asked whether it is still valid"
            ))),
        }
    }

    /// Notes the current tokens, for this process and the next.
    pub fn remember(&self, folder: &Folder) -> anyhow::Result<()> {
        self.current();
        let (now, mut earlier) = (now(), self.earlier.lock());
        earlier.retain(|_, end| *end > now);
        let text = serde_json::to_string(&*earlier)?;
        drop(earlier);
        if folder
            .read_private(TOKEN_DIGESTS)?
            .as_deref()
            .unwrap_or("{}")
            != text
        {
            folder.write_private(TOKEN_DIGESTS, &text)?;
        }
        Ok(())
    }

    /// The digests of the tokens that are in the kubeconfig and in the files at this moment.
    fn current(&self) -> Vec<String> {
        let inline = self
            .upstream
            .inline_token()
            .filter(|_| !self.upstream.impersonates());
        let in_files = self.files.iter().filter_map(|(file, first_subject)| {
            read(file).filter(|token| first_subject.is_none() || subject(token) == *first_subject)
        });
        let note = |token: String| {
            let digest = self.digest(token.as_bytes());
            self.earlier.lock().insert(digest.clone(), end_of(&token));
            digest
        };
        inline.into_iter().chain(in_files).map(note).collect()
    }

    fn digest(&self, token: &[u8]) -> String {
        let mut digest = Context::new(&SHA256);
        for part in [self.scope.as_bytes(), b"\0", token] {
            digest.update(part);
        }
        BASE64_STANDARD.encode(digest.finish())
    }
}

fn read(file: &Path) -> Option<String> {
    let token = fs::read_to_string(file).ok()?.trim().to_owned();
    (!token.is_empty()).then_some(token)
}

fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.map_or(0, |since| since.as_secs())
}

/// In whole days if the token names no expiry, so that the file of digests seldom changes.
fn end_of(token: &str) -> u64 {
    expiry(token).unwrap_or((now() / DAY_SECONDS + REMEMBERED_DAYS) * DAY_SECONDS)
}

//! Which cluster and user a state folder was last used for.
//!
//! A client that has loaded the folder's kubeconfig comes back to the same address with the same
//! token. If nsmux now stands for someone else, that client's next write must not get through.

use std::fs;

use anyhow::ensure;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Folder, KUBECONFIG, MEMBERS, UNEDITED, authority};
use crate::{config::text, upstream::Upstream};

const RECORD: &str = "cluster.json";

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    server: String,
    /// Digests of its CAs. A cluster that was made anew at the same address shares none.
    authorities: Vec<String>,
    /// [`Upstream::identity`]. Version 0.1.0 stored none.
    identity: Option<String>,
}

/// Renews the token and the CA if the folder was last used for another cluster or user. The cache
/// need not know: after any restart it refuses the resourceVersions that it did not hand out.
///
/// `url` is where this process serves.
pub fn record(folder: &Folder, upstream: &Upstream, url: &str) -> anyhow::Result<()> {
    let fingerprint = |der: &[u8]| BASE64_STANDARD.encode(digest(&SHA256, der));
    let now = Record {
        server: upstream.url().into(),
        authorities: Vec::from_iter(upstream.authorities().iter().map(|der| fingerprint(der))),
        identity: Some(upstream.identity().into()),
    };
    let before = folder.read_private(RECORD)?;
    let before = before.and_then(|text| serde_json::from_str::<Record>(&text).ok());
    if before.as_ref() == Some(&now) {
        return Ok(());
    }
    let published = fs::read_to_string(folder.path().join(KUBECONFIG)).unwrap_or_default();
    let is_same = |before: &Record| {
        let is_same_user = match &before.identity {
            Some(_) => before.identity == now.identity,
            None => has_same_context(&published, upstream),
        };
        is_same_user && before.is_same_cluster(&now)
    };
    if let Some(before) = before.filter(|before| !is_same(before)) {
        let (path, server) = (folder.path().display(), before.server);
        let change = format!(
            "the state folder {path} was last used for another cluster or user, at {server}"
        );
        let has_no_token = url.starts_with("http://") && published.contains(url);
        ensure!(
            !has_no_token,
            "{change}, and with --tls=false its old clients would get in: choose another --listen, or stop them and remove the folder"
        );
        // Before the record, so that a crash in between cannot keep the old token.
        authority::discard(folder)?;
        [UNEDITED, MEMBERS]
            .iter()
            .try_for_each(|name| folder.remove_private(name))?;
        tracing::warn!(
            "{change}; its old clients are refused until they load the kubeconfig again"
        );
    }
    folder.write_private(RECORD, &serde_json::to_string(&now)?)
}

/// All that a folder of version 0.1.0 tells of its user.
fn has_same_context(published: &str, upstream: &Upstream) -> bool {
    let published = text::document(published.as_bytes()).unwrap_or_default();
    let current = published.get("current-context");
    (upstream.context()).is_none_or(|context| current.is_some_and(|name| *name == context.name))
}

impl Record {
    fn is_same_cluster(&self, other: &Self) -> bool {
        let (own, others) = (&self.authorities, &other.authorities);
        let shares_a_ca = own.iter().any(|ca| others.contains(ca));
        self.server == other.server && (shares_a_ca || own.is_empty() || others.is_empty())
    }
}

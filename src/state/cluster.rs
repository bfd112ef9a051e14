//! Which cluster a state folder was last used for.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use super::Folder;
use crate::upstream::Upstream;

const RECORD: &str = "cluster.json";

#[derive(PartialEq, Serialize, Deserialize)]
struct Record {
    server: String,
    /// Digests of its CAs. A cluster that was made anew at the same address shares none.
    authorities: Vec<String>,
}

/// Warns if the folder was last used for another cluster. The cache need not know: after any
/// restart it refuses the resourceVersions that it did not hand out.
pub fn record(folder: &Folder, upstream: &Upstream) -> anyhow::Result<()> {
    let fingerprint = |der: &[u8]| BASE64_STANDARD.encode(digest(&SHA256, der));
    let now = Record {
        server: upstream.url().into(),
        authorities: Vec::from_iter(upstream.authorities().iter().map(|der| fingerprint(der))),
    };
    // Earlier releases kept no record.
    let before = folder.read_private(RECORD)?;
    let before = before.and_then(|text| serde_json::from_str::<Record>(&text).ok());
    if before.as_ref() != Some(&now) {
        folder.write_private(RECORD, &serde_json::to_string(&now)?)?;
    }
    let Some(before) = before.filter(|before| !before.is_same_cluster(&now)) else {
        return Ok(());
    };
    tracing::warn!(
        "the state folder {} was last used for another cluster, at {}; its clients now reach {} at {}, and their old resourceVersions get a 410",
        folder.path().display(),
        before.server,
        upstream.whereabouts().cluster,
        now.server,
    );
    Ok(())
}

impl Record {
    fn is_same_cluster(&self, other: &Self) -> bool {
        let (own, others) = (&self.authorities, &other.authorities);
        let shares_a_ca = own.iter().any(|ca| others.contains(ca));
        self.server == other.server && (shares_a_ca || own.is_empty() || others.is_empty())
    }
}

//! Continue tokens. One holds all that its next page needs, so it outlives the list in memory.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use super::Status;
use crate::object::{Key, Rv};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContinueToken {
    /// The revision of the first page. `None`: go on at the latest.
    pub rv: Option<Rv>,
    /// The last key sent.
    pub after: Key,
    /// A fingerprint of the namespaces that the first page covered.
    pub members: u64,
    /// `None` if the rest has to be cut from the whole list.
    pub resume: Option<Resume>,
}

/// What lets the next page be read by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resume {
    /// Upstream's token for the rest of the last key's namespace, unless that has no more.
    pub upstream: Option<String>,
    /// How many objects follow, if they were counted.
    pub remaining: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "v")]
enum Stored {
    #[serde(rename = "nsmux/v1")]
    V1 {
        rv: Option<u64>,
        namespace: String,
        name: String,
        members: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        resume: Option<Resume>,
    },
}

impl ContinueToken {
    /// Safe in a URL and in a JSON string as it is.
    pub fn encode(&self) -> String {
        let stored = Stored::V1 {
            rv: self.rv.map(|rv| rv.0),
            namespace: self.after.namespace().into(),
            name: self.after.name().into(),
            members: self.members,
            resume: self.resume.clone(),
        };
        // Strings and numbers always serialise.
        URL_SAFE_NO_PAD.encode(serde_json::to_vec(&stored).unwrap_or_default())
    }

    pub fn decode(text: &str) -> Result<Self, Status> {
        let json = URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let Ok(Stored::V1 {
            rv,
            namespace,
            name,
            members,
            resume,
        }) = serde_json::from_slice(&json)
        else {
            return Err(Status::bad_request(
                "invalid continue token: nsmux did not issue it; list again without it",
            ));
        };
        Ok(Self {
            rv: rv.map(Rv),
            after: Key::new(&namespace, &name),
            members,
            resume,
        })
    }
}

//! Lists and watches that may fail at any point, read no further than their metadata.

use std::collections::BTreeMap;

use bytes::BytesMut;
use serde::Deserialize;

use crate::support::{Client, Kind, Method};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    resource_version: String,
    #[serde(rename = "continue")]
    pub token: String,
    annotations: BTreeMap<String, String>,
}

impl Metadata {
    pub fn rv(&self) -> u64 {
        self.resource_version.parse().expect("a resourceVersion")
    }

    pub fn ends_initial_events(&self) -> bool {
        self.annotations.contains_key("k8s.io/initial-events-end")
    }
}

/// An object, a list or a Status.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub items: Vec<Object>,
    pub code: u16,
    /// nsmux has warned that the list may show changes above its resourceVersion.
    pub is_inexact: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub enum Type {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    #[serde(rename = "type")]
    pub kind: Type,
    pub object: Object,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub kind: Type,
    pub namespace: String,
    pub name: String,
    pub rv: u64,
}

impl Change {
    pub fn new(kind: Type, object: Object) -> Self {
        Self {
            kind,
            rv: object.metadata.rv(),
            namespace: object.metadata.namespace,
            name: object.metadata.name,
        }
    }
}

/// A kind at cluster scope, and the way to it.
#[derive(Clone)]
pub struct Collection {
    pub client: Client,
    pub kind: Kind,
}

pub async fn list(client: &Collection, query: &[(&str, &str)]) -> Option<Object> {
    let response = send(client, query).await?;
    let mut warnings = response.headers().get_all("warning").iter();
    let is_inexact =
        warnings.any(|text| text.to_str().is_ok_and(|text| text.contains("watch cache")));
    let list = serde_json::from_slice(&response.bytes().await.ok()?).expect("a list in JSON");
    Some(Object { is_inexact, ..list })
}

async fn send(
    Collection { client, kind }: &Collection,
    query: &[(&str, &str)],
) -> Option<reqwest::Response> {
    let request = client.request(Method::GET, &kind.all()).query(query);
    let response = request.send().await.ok()?;
    response.status().is_success().then_some(response)
}

pub struct Stream {
    response: reqwest::Response,
    buffer: BytesMut,
}

impl Stream {
    pub async fn open(client: &Collection, query: &[(&str, &str)]) -> Option<Self> {
        Some(Self {
            response: send(client, &[query, &[("watch", "1")]].concat()).await?,
            buffer: BytesMut::new(),
        })
    }

    /// `None` at the end of the stream, clean or not.
    pub async fn next(&mut self) -> Option<Frame> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer) {
                let line = self.buffer.split_to(end + 1);
                let frame = serde_json::from_slice(&line);
                return Some(frame.unwrap_or_else(|error| panic!("{error} in {line:?}")));
            }
            let chunk = self.response.chunk().await.ok()??;
            self.buffer.extend_from_slice(&chunk);
        }
    }
}

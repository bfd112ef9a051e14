//! Which resources the API server has, asked for one group version at a time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use futures::{StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};

use super::Upstream;
use crate::{
    shared_read::SharedRead,
    wire::{Resource, Status},
};

/// An older answer is still used, so that an outage delays nobody, but is asked for again.
const FRESH_FOR: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(30);
const CONFIRM_WAIT: Duration = Duration::from_secs(1);
const MAX_DOCUMENT_BYTES: usize = 32 << 20;
const PARALLEL_FETCHES: usize = 16;

type Resources = Arc<[Arc<Resource>]>;

#[derive(Clone)]
pub struct Discovery {
    upstream: Upstream,
    versions: Arc<DashMap<(String, String), Arc<GroupVersion>>>,
}

#[derive(Default)]
struct GroupVersion {
    /// The last good answer, and when it was last checked.
    known: Mutex<Option<(Resources, Instant)>>,
    fetches: SharedRead<Result<Resources, Failure>>,
}

#[derive(Clone)]
enum Failure {
    /// The API server could not be asked.
    Unanswered(Status),
    /// It answered, but not with the document.
    Refused(Status),
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let (Failure::Unanswered(status) | Failure::Refused(status)) = failure;
        status
    }
}

impl Discovery {
    pub fn new(upstream: Upstream) -> Self {
        Self {
            upstream,
            versions: Arc::default(),
        }
    }

    /// `None` rests on an answer that is newer than this call, so a kind is found as soon as it
    /// is installed.
    pub async fn resource(
        &self,
        group: &str,
        version: &str,
        plural: &str,
    ) -> Result<Option<Arc<Resource>>, Status> {
        if !(group.is_empty() || is_name(group)) || !is_name(version) {
            return Ok(None);
        }
        let find = |resources: Resources| resources.iter().find(|r| r.plural == plural).cloned();
        let key = (group.to_owned(), version.to_owned());
        match self.known(&key).and_then(find) {
            Some(resource) => Ok(Some(resource)),
            None => Ok(find(Box::pin(self.refresh(key)).await?)),
        }
    }

    /// The resource as it is now, if the API server tells that soon. Otherwise as it was `known`.
    pub async fn confirm(&self, known: Arc<Resource>) -> Arc<Resource> {
        if !known.may_be_custom() {
            return known;
        }
        let refresh = self.refresh((known.group.clone(), known.version.clone()));
        let Ok(Ok(resources)) = tokio::time::timeout(CONFIRM_WAIT, Box::pin(refresh)).await else {
            return known;
        };
        let found = resources.iter().find(|it| it.plural == known.plural);
        found.cloned().unwrap_or(known)
    }

    /// Every resource, in kubectl's order: the core group, then the others as the server lists
    /// them, each with its preferred version first. A broken aggregated group is left out.
    pub async fn all(&self) -> Result<Vec<Arc<Resource>>, Status> {
        let groups: GroupList = self.fetch("/apis").await?;
        let mut keys = vec![(String::new(), "v1".to_owned())];
        for mut group in groups.groups {
            let preferred = group.preferred_version.as_ref();
            group
                .versions
                .sort_by_key(|version| Some(version) != preferred);
            keys.extend(
                group
                    .versions
                    .into_iter()
                    .map(|v| (group.name.clone(), v.version)),
            );
        }
        let mut answers = stream::iter(keys)
            .map(|key| async move { (key.0.clone(), self.refresh(key).await) })
            .buffered(PARALLEL_FETCHES);
        let mut all = Vec::new();
        while let Some((group, answer)) = answers.next().await {
            match answer {
                Ok(resources) => all.extend(resources.iter().cloned()),
                Err(Failure::Refused(status)) if !group.is_empty() => {
                    tracing::debug!(group, "left out of discovery: {status}");
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(all)
    }

    /// Makes the next question about this group version go to the API server.
    pub fn forget(&self, group: &str, version: &str) {
        self.versions
            .remove(&(group.to_owned(), version.to_owned()));
    }

    fn known(&self, key: &(String, String)) -> Option<Resources> {
        let entry = self.versions.get(key)?.clone();
        let mut known = entry.known.lock();
        let (resources, checked) = known.as_mut()?;
        if checked.elapsed() > FRESH_FOR {
            *checked = Instant::now();
            let (this, key) = (self.clone(), key.clone());
            tokio::spawn(async move { this.refresh(key).await.is_ok() });
        }
        Some(resources.clone())
    }

    /// Asks the API server. Calls that wait together share one answer.
    async fn refresh(&self, key: (String, String)) -> Result<Resources, Failure> {
        let entry = self.versions.entry(key.clone()).or_default().clone();
        let _tidy = Tidy {
            discovery: self,
            key: &key,
        };
        let fetch = async {
            let began = Instant::now();
            let resources = self.fetch_resources(&key.0, &key.1).await?;
            *entry.known.lock() = (!resources.is_empty()).then(|| (resources.clone(), began));
            Ok(resources)
        };
        entry.fetches.run(fetch).await
    }

    async fn fetch_resources(&self, group: &str, version: &str) -> Result<Resources, Failure> {
        let path = match group {
            "" => format!("/api/{version}"),
            _ => format!("/apis/{group}/{version}"),
        };
        let list: ResourceList = match self.fetch(&path).await {
            Err(Failure::Refused(status)) if status.code == 404 => ResourceList::default(),
            list => list?,
        };
        let listed = list.resources.into_iter().flatten();
        Ok(listed
            .filter(|listed| !listed.name.contains('/'))
            .map(|listed| {
                Arc::new(Resource {
                    group: group.into(),
                    version: version.into(),
                    plural: listed.name,
                    singular: match listed.singular_name.as_str() {
                        "" => listed.kind.to_lowercase(),
                        _ => listed.singular_name,
                    },
                    kind: listed.kind,
                    short_names: listed.short_names.unwrap_or_default(),
                    namespaced: listed.namespaced,
                    verbs: listed.verbs.unwrap_or_default(),
                })
            })
            .collect())
    }

    async fn fetch<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        let about = |problem: &dyn std::fmt::Display| format!("discovery at {path}: {problem}");
        let read = async {
            let response = self.upstream.get(path, "application/json").await;
            let (head, body) = response.map_err(|error| error.status())?.into_parts();
            let body = super::read(body, MAX_DOCUMENT_BYTES).await;
            let body = body.map_err(|error| Status::unavailable(about(&error)))?;
            Ok((head, body))
        };
        let (head, body) = tokio::time::timeout(TIMEOUT, read)
            .await
            .unwrap_or_else(|_| Err(Status::timeout(about(&"the API server did not answer"))))
            .map_err(Failure::Unanswered)?;
        if head.status != StatusCode::OK {
            let mut status = Status::from_reply(head.status, &head.headers, &body);
            status.message = about(&status.message);
            return Err(Failure::Refused(status));
        }
        serde_json::from_slice(&body)
            .map_err(|error| Failure::Refused(Status::bad_gateway(about(&error))))
    }
}

/// Removes an entry that holds nothing, even if its request is cancelled, so that made-up group
/// names cannot fill memory.
struct Tidy<'a> {
    discovery: &'a Discovery,
    key: &'a (String, String),
}

impl Drop for Tidy<'_> {
    fn drop(&mut self) {
        let versions = &self.discovery.versions;
        versions.remove_if(self.key, |_, entry| entry.known.lock().is_none());
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_'))
}

#[derive(Deserialize)]
struct GroupList {
    #[serde(default)]
    groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    name: String,
    versions: Vec<Version>,
    preferred_version: Option<Version>,
}

#[derive(Deserialize, PartialEq)]
struct Version {
    version: String,
}

#[derive(Default, Deserialize)]
struct ResourceList {
    resources: Option<Vec<Listed>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    #[serde(default)]
    singular_name: String,
    kind: String,
    namespaced: bool,
    short_names: Option<Vec<String>>,
    verbs: Option<Vec<String>>,
}

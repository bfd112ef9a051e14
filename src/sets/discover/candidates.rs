//! The names that might be the caller's namespaces. No API lists those.

use std::collections::{BTreeMap, BTreeSet};

use http::{Request, header::ACCEPT};
use serde::{Deserialize, Serialize};

use super::rights::Rights;
use crate::{
    config::near_miss,
    state::remembered::Remembered,
    upstream::{Upstream, empty},
    wire::Status,
};

const NAMESPACES: &str = "/api/v1/namespaces";
const PROJECTS: &str = "/apis/project.openshift.io/v1/projects";
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
/// Further names are not compared, since each is compared with every candidate.
const MAX_MISSPELLINGS: usize = 10;

/// How a name was found.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Lead {
    Namespaces,
    Projects,
    Context,
    Remembered,
}

pub struct Candidates {
    pub names: BTreeMap<String, BTreeSet<Lead>>,
    /// The Namespace list was allowed, so these are all that exist.
    pub are_all: bool,
    /// The cluster listed either those, or the caller's projects.
    pub are_listed: bool,
}

impl Candidates {
    pub async fn gather(upstream: &Upstream) -> Result<Self, Status> {
        let namespaces = list(upstream, NAMESPACES).await?;
        let projects = match namespaces {
            Some(_) => None,
            None => list(upstream, PROJECTS).await?,
        };
        let mut own = upstream.context_namespaces().clone();
        own.insert(upstream.namespace().into());
        // Whatever needs the remembered set itself reports a damaged file.
        let remembered = Remembered::read().map(|all| all.names_on(upstream.url()));
        let mut candidates = Self {
            names: BTreeMap::new(),
            are_all: namespaces.is_some(),
            are_listed: namespaces.is_some() || projects.is_some(),
        };
        for (lead, names) in [
            (Lead::Namespaces, namespaces.unwrap_or_default()),
            (Lead::Projects, projects.unwrap_or_default()),
            (Lead::Context, Vec::from_iter(own)),
            (Lead::Remembered, remembered.unwrap_or_default()),
        ] {
            for name in names {
                candidates.names.entry(name).or_default().insert(lead);
            }
        }
        if candidates.are_all {
            (candidates.names).retain(|_, leads| leads.contains(&Lead::Namespaces));
        }
        Ok(candidates)
    }
}

/// A remark on each of `names` that can be known, or fairly be taken, to be mistyped.
pub async fn misspellings(upstream: &Upstream, names: &[String]) -> Result<Vec<String>, Status> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let candidates = Candidates::gather(upstream).await?;
    // A name that was only remembered may be the very mistake.
    let is_known = |leads: &BTreeSet<Lead>| leads.iter().any(|lead| *lead != Lead::Remembered);
    let unknown = names
        .iter()
        .filter(|name| !candidates.names.get(*name).is_some_and(is_known));
    let mut remarks = Vec::new();
    for name in unknown.take(MAX_MISSPELLINGS) {
        let others = candidates
            .names
            .keys()
            .filter(|other| !names.contains(other));
        let advice = near_miss(name, others).map(|meant| format!("; did you mean {meant}?"));
        if candidates.are_all {
            remarks.push(format!(
                "there is no namespace {name}{}",
                advice.unwrap_or_default()
            ));
        } else if let Some(advice) = advice {
            let (rights, is_incomplete) = Rights::ask(upstream, name).await?;
            if !is_incomplete && !rights.go_beyond_namespaces() {
                remarks.push(format!(
                    "you have no rights in the namespace {name}{advice}"
                ));
            }
        }
    }
    Ok(remarks)
}

/// `None` if it is forbidden, or the cluster has no such kind.
async fn list(upstream: &Upstream, path: &str) -> Result<Option<Vec<String>>, Status> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<Item>>,
    }
    #[derive(Deserialize)]
    struct Item {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: String,
    }
    let request = Request::get(format!("{path}?resourceVersion=0")).header(ACCEPT, METADATA_ONLY);
    match upstream.ask::<List>(request.body(empty())).await? {
        Ok(list) => Ok(Some(Vec::from_iter(
            list.items.into_iter().flatten().map(|it| it.metadata.name),
        ))),
        Err(status) if matches!(status.code, 403 | 404) => Ok(None),
        Err(status) => Err(status),
    }
}

//! The names that might be the caller's namespaces. No API lists those.

use std::collections::{BTreeMap, BTreeSet};

use http::{Request, header::ACCEPT};
use k8s_openapi::api::rbac::v1::Subject;
use serde::{Deserialize, Serialize};

use super::rights::Rights;
use crate::{
    config::{names::check_namespace, near_miss},
    state::{remembered::Remembered, used},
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
    Used,
    Group,
    Rule,
    RoleBinding,
}

pub struct Candidates {
    pub names: BTreeMap<String, BTreeSet<Lead>>,
    /// The Namespace list was allowed, so these are all that exist.
    pub are_all: bool,
    /// The cluster listed either those, or the caller's projects.
    pub are_listed: bool,
}

impl Candidates {
    /// `must_be_current` is for those who take a missing namespace for a deleted one. That list is slower.
    pub async fn gather(upstream: &Upstream, must_be_current: bool) -> Result<Self, Status> {
        let query = if must_be_current {
            ""
        } else {
            "?resourceVersion=0"
        };
        let names_at = async |path: &str| {
            let items = list(upstream, &format!("{path}{query}"), METADATA_ONLY).await?;
            let name = |item: Item| item.metadata.name;
            Ok::<_, Status>(items.map(|items| Vec::from_iter(items.into_iter().map(name))))
        };
        let namespaces = names_at(NAMESPACES).await?;
        let projects = match namespaces {
            Some(_) => None,
            None => names_at(PROJECTS).await?,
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
            (Lead::Used, used::names_on(upstream.url())),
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

/// The caller's groups, such as `team-a` or `oidc:team-a`, are often named after a namespace.
pub async fn named_by_groups(upstream: &Upstream) -> Vec<String> {
    let groups = upstream.user_info().await.and_then(|user| user.groups);
    Vec::from_iter(
        groups
            .iter()
            .flatten()
            .filter_map(|group| namespace_in(group)),
    )
}

fn namespace_in(group: &str) -> Option<String> {
    let own = group
        .strip_prefix("system:serviceaccounts:")
        .unwrap_or(group);
    let before_domain = own
        .split('@')
        .next()
        .filter(|_| !own.starts_with("system:"))?;
    let name = before_domain.rsplit([':', '/']).next()?.to_lowercase();
    check_namespace(&name).is_ok().then_some(name)
}

/// Where the RoleBindings of a namespace, or of all for `None`, lie, and where their subjects do.
/// A failure gives none: these are only leads.
pub async fn named_by_role_bindings(upstream: &Upstream, namespace: Option<&str>) -> Vec<String> {
    let within = namespace.map(|name| format!("/namespaces/{name}"));
    let within = within.unwrap_or_default();
    let path = format!("/apis/rbac.authorization.k8s.io/v1{within}/rolebindings?limit=1000");
    let bindings = list(upstream, &path, "application/json").await;
    let mut names = Vec::new();
    for binding in bindings.into_iter().flatten().flatten() {
        let named = |subject: Subject| match &*subject.kind {
            "Group" => namespace_in(&subject.name),
            _ => subject.namespace,
        };
        names.extend(binding.metadata.namespace);
        names.extend(binding.subjects.into_iter().flatten().filter_map(named));
    }
    names
}

/// A remark on each of `names` that can be known, or fairly be taken, to be mistyped.
pub async fn misspellings(upstream: &Upstream, names: &[String]) -> Result<Vec<String>, Status> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let candidates = Candidates::gather(upstream, false).await?;
    // A name that was only remembered or used may be the very mistake.
    let is_typed = |lead: &Lead| matches!(lead, Lead::Remembered | Lead::Used);
    let is_known = |leads: &BTreeSet<Lead>| !leads.iter().all(is_typed);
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

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
    /// Of a RoleBinding.
    subjects: Option<Vec<Subject>>,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    namespace: Option<String>,
}

/// `None` if it is forbidden, or the cluster has no such kind.
async fn list(upstream: &Upstream, path: &str, accept: &str) -> Result<Option<Vec<Item>>, Status> {
    let request = Request::get(path).header(ACCEPT, accept);
    match upstream.ask::<List>(request.body(empty())).await? {
        Ok(list) => Ok(Some(list.items.unwrap_or_default())),
        Err(status) if matches!(status.code, 403 | 404) => Ok(None),
        Err(status) => Err(status),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_names_a_namespace_behind_a_prefix_or_before_a_domain() {
        for group in [
            "team-a",
            "oidc:Team-A",
            "/staff/team-a",
            "team-a@example.com",
            "system:serviceaccounts:team-a",
        ] {
            assert_eq!(namespace_in(group).as_deref(), Some("team-a"), "{group}");
        }
        for group in ["system:authenticated", "system:serviceaccounts", "a b", ""] {
            assert_eq!(namespace_in(group), None, "{group}");
        }
    }
}

//! Finds the namespaces where the caller can work: candidates first, then the rules in each.

mod candidates;
mod rights;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use self::candidates::Candidates;
pub use self::{
    candidates::{Lead, misspellings},
    rights::Rights,
};
use crate::{
    config::{Selection, Settings},
    object::Namespace,
    upstream::{Discovery, Upstream},
    wire::Status,
};

const PARALLEL_REVIEWS: usize = 16;
/// No namespace can have this name, so the rules in it are those that hold everywhere.
const NOWHERE: &str = "no.namespace";
const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
/// Keeps a large cluster at ten reviews a second.
const PAUSE_PER_CANDIDATE: Duration = Duration::from_millis(100);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub namespaces: Vec<Place>,
    /// From ClusterRoleBindings. They hold in each namespace too.
    pub cluster_rights: Rights,
    /// Why the answer may be incomplete.
    pub gaps: Vec<&'static str>,
    #[serde(skip)]
    candidates: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub name: String,
    pub found_by: BTreeSet<Lead>,
    /// Beyond the cluster-wide ones.
    pub rights: Rights,
}

impl Survey {
    /// Of the candidates where the caller has a right of that namespace's own, or may list a
    /// namespaced kind.
    pub async fn of_cluster(upstream: &Upstream, discovery: &Discovery) -> Result<Self, Status> {
        let candidates = Candidates::gather(upstream).await?;
        let mut survey = Self::of(upstream, candidates.names).await?;
        let everywhere = &survey.cluster_rights;
        let works_everywhere = everywhere.go_beyond_namespaces()
            && (discovery.all().await?.iter())
                .any(|kind| kind.namespaced && everywhere.allow_listing(kind));
        (survey.namespaces).retain(|place| works_everywhere || !place.rights.is_empty());
        if !candidates.are_listed {
            survey.gaps.push(
                "you may not list namespaces, so only those in your kubeconfig's contexts and those \
                 that you gave to `nsmux use` were tried",
            );
        }
        Ok(survey)
    }

    /// Of just these, with or without rights.
    pub async fn of(
        upstream: &Upstream,
        names: impl IntoIterator<Item = (String, BTreeSet<Lead>)>,
    ) -> Result<Self, Status> {
        let names = Vec::from_iter([(NOWHERE.into(), BTreeSet::new())].into_iter().chain(names));
        let ask = |(name, found_by): (String, _)| async move {
            let (rights, is_incomplete) = Rights::ask(upstream, &name).await?;
            Ok::<_, Status>((
                Place {
                    name,
                    found_by,
                    rights,
                },
                is_incomplete,
            ))
        };
        let mut answers = stream::iter(names).map(ask).buffered(PARALLEL_REVIEWS);
        let mut survey = Self {
            namespaces: Vec::new(),
            cluster_rights: Rights::default(),
            gaps: Vec::new(),
            candidates: 0,
        };
        while let Some((mut place, is_incomplete)) = answers.try_next().await? {
            if is_incomplete && survey.gaps.is_empty() {
                survey.gaps.push(
                    "an authorizer of this cluster cannot list its rules, so it was asked only \
                     whether you may list pods",
                );
            }
            if place.name == NOWHERE {
                survey.cluster_rights = place.rights;
            } else {
                place.rights = place.rights.without(&survey.cluster_rights);
                survey.namespaces.push(place);
            }
        }
        survey.candidates = survey.namespaces.len();
        Ok(survey)
    }

    fn names(&self) -> BTreeSet<Namespace> {
        (self.namespaces.iter())
            .map(|place| Namespace::new(&place.name))
            .collect()
    }
}

/// Warns in the background. A pod's set is left alone: nobody has just typed it.
pub(super) fn point_out_misspellings(upstream: &Upstream, settings: &Settings) {
    let mut names = BTreeSet::new();
    for set in settings
        .sets
        .values()
        .filter(|_| upstream.context().is_some())
    {
        if let Selection::Named(named) = &set.selection {
            names.extend(named.iter().map(ToString::to_string));
        }
    }
    let (upstream, names) = (upstream.clone(), Vec::from_iter(names));
    tokio::spawn(async move {
        for remark in misspellings(&upstream, &names).await.unwrap_or_default() {
            warn!("{remark}");
        }
    });
}

/// Keeps the set of `--discover-namespaces` current.
#[derive(Clone)]
pub struct Discoverer {
    /// It keeps its last value through an outage.
    pub found: watch::Receiver<BTreeSet<Namespace>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl Discoverer {
    pub async fn start(upstream: &Upstream, discovery: &Discovery) -> Result<Self, Status> {
        let survey = Survey::of_cluster(upstream, discovery).await;
        let survey = survey.map_err(|mut status| {
            status.message = format!("cannot discover your namespaces: {}", status.message);
            status
        })?;
        const ADVICE: &str = "see `nsmux namespaces`, or name yours with `nsmux use a,b`";
        match survey.namespaces.as_slice() {
            [] => warn!("found no namespace where you have rights, so lists are empty; {ADVICE}"),
            [only] if !survey.gaps.is_empty() => {
                warn!(
                    "found only the namespace {}, and there may be more; {ADVICE}",
                    only.name
                );
            }
            _ => (survey.gaps.iter()).for_each(|gap| info!("the set may be incomplete: {gap}")),
        }
        let (sender, found) = watch::channel(survey.names());
        let task = tokio::spawn(repeat(upstream.clone(), discovery.clone(), survey, sender));
        Ok(Self {
            found,
            _task: Arc::new(AbortOnDropHandle::new(task)),
        })
    }
}

/// Rights cannot be watched, so this asks again and again.
async fn repeat(
    upstream: Upstream,
    discovery: Discovery,
    first: Survey,
    found: watch::Sender<BTreeSet<Namespace>>,
) {
    let (mut before, mut candidates, mut is_failing) = (first.names(), first.candidates, false);
    drop(first);
    loop {
        let pause = PAUSE_PER_CANDIDATE.saturating_mul(candidates.try_into().unwrap_or(u32::MAX));
        tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
        let outcome = Survey::of_cluster(&upstream, &discovery).await;
        let was_failing = std::mem::replace(&mut is_failing, outcome.is_err());
        match outcome {
            Ok(survey) => {
                // Watchers take a leave for deletion, so a namespace must be missed twice: its
                // RoleBinding may just be being replaced.
                let now = survey.names();
                let set = &now | &before;
                found.send_if_modified(|old| std::mem::replace(old, set) != *old);
                (before, candidates) = (now, survey.candidates);
            }
            Err(status) if !was_failing => {
                warn!(
                    "cannot discover namespaces, so the set stays as it is: {}",
                    status.message
                );
            }
            Err(_) => {}
        }
    }
}

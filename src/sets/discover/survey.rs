//! One round of asking where the caller has rights. It fails unless every answer is clear.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::{
    candidates::{Candidates, Lead, named_by_groups, named_by_role_bindings},
    rights::Rights,
};
use crate::{
    config::names::check_namespace,
    object::Namespace,
    upstream::{Discovery, Upstream},
    wire::{Resource, Status},
};

const PARALLEL_REVIEWS: usize = 16;
/// No namespace can have this name, so the rules in it are those that hold everywhere.
const NOWHERE: &str = "no.namespace";
/// What is read in one namespace can name another. This many such steps are followed.
const MAX_STEPS: usize = 3;
const MAX_NAMES_PER_STEP: usize = 200;
const UNLISTED: &str = "you may not list namespaces, so only the names that nsmux could find in your \
                        kubeconfig, rules, groups and RoleBindings, and those that you used, were tried";
const UNREADABLE_RULES: &str = "an authorizer of this cluster cannot list its rules, so it was asked \
                                only whether you may list pods";

type Names = BTreeMap<String, BTreeSet<Lead>>;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub namespaces: Vec<Place>,
    /// From ClusterRoleBindings. They hold in each namespace too.
    pub cluster_rights: Rights,
    /// Why the answer may be incomplete.
    pub gaps: Vec<&'static str>,
    #[serde(skip)]
    pub(super) candidates: usize,
    /// The cluster rights allow listing a namespaced kind, so every namespace counts.
    #[serde(skip)]
    works_everywhere: bool,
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
        let survey = Self::of_candidates(upstream, &BTreeSet::new()).await?;
        survey.where_granted(discovery, None).await
    }

    /// Of just these, with or without rights.
    pub async fn of(
        upstream: &Upstream,
        names: impl IntoIterator<Item = String>,
    ) -> Result<Self, Status> {
        let names = names.into_iter().map(|name| (name, BTreeSet::new()));
        Self::of_names(upstream, names.collect()).await
    }

    /// Of all that can be found, with or without rights. The `members` of a set are asked about
    /// even if nothing leads to them any more, unless they no longer exist.
    pub(super) async fn of_candidates(
        upstream: &Upstream,
        members: &BTreeSet<Namespace>,
    ) -> Result<Self, Status> {
        let mut candidates = Candidates::gather(upstream, !members.is_empty()).await?;
        if candidates.are_all {
            return Self::of_names(upstream, candidates.names).await;
        }
        for member in members {
            candidates.names.entry(member.to_string()).or_default();
        }
        let first = Self::of_names(upstream, candidates.names);
        let (survey, groups) = tokio::join!(first, named_by_groups(upstream));
        let mut survey = survey?;
        survey.follow_leads(upstream, groups).await?;
        survey
            .gaps
            .extend((!candidates.are_listed).then_some(UNLISTED));
        Ok(survey)
    }

    /// Drops the namespaces without rights. `before` is the last round's.
    pub(super) async fn where_granted(
        mut self,
        discovery: &Discovery,
        before: Option<&Self>,
    ) -> Result<Self, Status> {
        let everywhere = &self.cluster_rights;
        // Discovery leaves out the kinds of an aggregated API while that is down.
        let is_known =
            before.is_some_and(|it| it.works_everywhere && it.cluster_rights == *everywhere);
        let is_listable = |kind: &Resource| kind.namespaced && everywhere.allow_listing(kind);
        self.works_everywhere = is_known
            || (everywhere.go_beyond_namespaces()
                && discovery.all().await?.iter().any(|kind| is_listable(kind)));
        self.namespaces.retain(|place| {
            // There may be no such namespace, and cluster rights would not show that.
            let is_guess = place.found_by == [Lead::Group].into();
            !place.rights.is_empty() || (self.works_everywhere && !is_guess)
        });
        Ok(self)
    }

    pub fn names(&self) -> BTreeSet<Namespace> {
        (self.namespaces.iter())
            .map(|place| Namespace::new(&place.name))
            .collect()
    }

    async fn of_names(upstream: &Upstream, names: Names) -> Result<Self, Status> {
        let mut survey = Self::default();
        let nowhere = (NOWHERE.into(), BTreeSet::new());
        let names = Vec::from_iter([nowhere].into_iter().chain(names));
        survey.ask_about(upstream, names).await?;
        Ok(survey)
    }

    async fn ask_about(
        &mut self,
        upstream: &Upstream,
        names: Vec<(String, BTreeSet<Lead>)>,
    ) -> Result<(), Status> {
        let ask = |(name, found_by): (String, _)| async move {
            let answer = Rights::ask(upstream, &name).await?;
            Ok::<_, Status>((name, found_by, answer))
        };
        let mut answers = stream::iter(names).map(ask).buffered(PARALLEL_REVIEWS);
        while let Some((name, found_by, (rights, is_incomplete))) = answers.try_next().await? {
            if is_incomplete && self.gaps.is_empty() {
                self.gaps.push(UNREADABLE_RULES);
            }
            if name == NOWHERE {
                self.cluster_rights = rights;
            } else {
                self.namespaces.push(Place {
                    name,
                    found_by,
                    rights: rights.without(&self.cluster_rights),
                });
            }
        }
        self.candidates = self.namespaces.len();
        Ok(())
    }

    /// Asks about the namespaces that the caller's groups, rules and readable RoleBindings name.
    async fn follow_leads(
        &mut self,
        upstream: &Upstream,
        groups: Vec<String>,
    ) -> Result<(), Status> {
        let mut leads = Vec::from_iter(groups.into_iter().map(|name| (name, Lead::Group)));
        leads.extend(leads_from(upstream, None, &self.cluster_rights).await);
        let mut followed = 0;
        for _ in 0..MAX_STEPS {
            let fresh = self.namespaces.iter().skip(followed);
            let reads = fresh.map(|place| leads_from(upstream, Some(&place.name), &place.rights));
            let reads = stream::iter(Vec::from_iter(reads)).buffered(PARALLEL_REVIEWS);
            leads.extend(reads.concat().await);
            followed = self.namespaces.len();

            let mut names = Names::new();
            for (name, lead) in leads
                .drain(..)
                .filter(|(name, _)| check_namespace(name).is_ok())
            {
                names.entry(name).or_default().insert(lead);
            }
            for place in &self.namespaces {
                names.remove(&place.name);
            }
            let names = Vec::from_iter(names.into_iter().take(MAX_NAMES_PER_STEP));
            self.ask_about(upstream, names).await?;
        }
        self.namespaces
            .sort_by(|left, right| left.name.cmp(&right.name));
        Ok(())
    }
}

/// What the rights in one namespace, or in all for `None`, show of others.
async fn leads_from(
    upstream: &Upstream,
    namespace: Option<&str>,
    rights: &Rights,
) -> Vec<(String, Lead)> {
    let named = rights.named_namespaces();
    let mut leads = Vec::from_iter(named.map(|name| (name.clone(), Lead::Rule)));
    let role_bindings = Resource {
        group: "rbac.authorization.k8s.io".into(),
        plural: "rolebindings".into(),
        ..Resource::default()
    };
    if rights.allow_listing(&role_bindings) {
        let named = named_by_role_bindings(upstream, namespace).await;
        leads.extend(named.into_iter().map(|name| (name, Lead::RoleBinding)));
    }
    leads
}

//! Asks the API server which of the rights that a set needs are missing.

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::json;

use super::{
    api, dry_run,
    input::{self, Manifests},
    namespaces,
    output::{self, Format, quoted, table},
    rbac::role_name,
};
use crate::{
    config::{self, Catalog, KindName, WhenForbidden},
    manifests::Grantee,
    object::Namespace,
    sets::{Sets, View, discover::misspellings},
    upstream::{self, Discovery, Upstream},
    wire::Resource,
};

const PARALLEL_REVIEWS: usize = 16;

#[derive(Args)]
pub struct Check {
    /// Manifests to try as the caller, or - for standard input; nothing is changed
    #[arg(value_name = "FILE", conflicts_with_all = ["resources", "verbs"])]
    files: Vec<PathBuf>,

    /// The home of their objects that name no namespace
    #[arg(short, long, value_name = "NAME", requires = "files", value_parser = input::namespace)]
    namespace: Option<String>,

    /// The kinds that the program uses, as in pods,deployments.apps [default: show every right]
    #[arg(long, value_name = "KINDS")]
    resources: Vec<String>,

    /// What it does with them
    #[arg(long, default_value = "list,watch", requires = "resources")]
    verbs: Vec<String>,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    upstream: upstream::Options,

    #[command(flatten)]
    pub config: config::Options,
}

/// A kind, or one of its subresources.
struct Target {
    kind: Resource,
    subresource: String,
}

#[derive(Serialize)]
struct Findings {
    user: Option<String>,
    allowed: bool,
    grants: Vec<Row>,
    /// Commands that add what is missing.
    fixes: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    /// Empty at cluster scope.
    namespace: String,
    resource: String,
    verbs: IndexMap<String, Answer>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Yes,
    No,
    /// Not allowed, but nsmux is set to answer in the API server's place.
    Covered,
}

impl Row {
    fn allowed(&self) -> bool {
        self.verbs.values().all(|answer| *answer != Answer::No)
    }
}

impl Check {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if !self.files.is_empty() {
            let upstream = api::connect(&self.upstream).await?;
            let (files, namespace) = (self.files, self.namespace);
            return dry_run::run(&Manifests { files, namespace }, &upstream, self.output).await;
        }
        if self.resources.is_empty() {
            let upstream = api::connect_directly(&self.upstream).await?;
            namespaces::print_rules(&upstream, &self.config, self.output).await?;
            return Ok(ExitCode::SUCCESS);
        }
        let verbs = input::verbs(&self.verbs)?;
        let names = input::entries("--resources", &self.resources)?;
        let upstream = api::connect_directly(&self.upstream).await?;
        let discovery = Discovery::new(upstream.clone());
        let catalog = Catalog::new(discovery.all().await?);
        let targets = (names.iter().map(|name| Target::find(name, &catalog)))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let view = Sets::start(&self.config, &upstream, &discovery)
            .await?
            .current();

        ensure!(
            view.members(view.default_set()).is_some(),
            "no namespaces were chosen; choose them with `nsmux use a,b` or --namespaces"
        );

        let mut questions = Vec::new();
        for target in &targets {
            questions.extend(
                target
                    .namespaces(&view)
                    .into_iter()
                    .map(|one| (one, target)),
            );
        }
        questions.sort_by(|(left, _), (right, _)| left.cmp(right));
        let grants: Vec<Row> = stream::iter(&questions)
            .map(|(namespace, target)| target.review(&upstream, &view, namespace, &verbs))
            .buffered(PARALLEL_REVIEWS)
            .try_collect()
            .await?;

        let lacking = grants
            .iter()
            .filter(|row| !row.allowed() && !row.namespace.is_empty());
        let lacking = BTreeSet::from_iter(lacking.map(|row| row.namespace.clone()));
        let remarks = misspellings(&upstream, &Vec::from_iter(lacking)).await;
        output::print_notes(remarks.unwrap_or_default());

        let user = upstream.who_am_i().await;
        let findings = Findings {
            allowed: grants.iter().all(Row::allowed),
            fixes: fixes(&grants, &verbs, user.as_deref()),
            user,
            grants,
        };
        match self.output {
            Format::Json => output::print_json(&findings)?,
            Format::Table => output::print(findings.text(&verbs))?,
        }
        Ok(u8::from(!findings.allowed).into())
    }
}

impl Target {
    fn find(text: &str, catalog: &Catalog) -> anyhow::Result<Self> {
        let (name, subresource) = text.split_once('/').unwrap_or((text, ""));
        let name =
            KindName::parse(name, "--resources").map_err(|why| anyhow!("--resources: {why}"))?;
        match (catalog.find(&name), catalog.near_miss(&name)) {
            (Some(kind), _) => Ok(Self {
                kind: Resource::clone(kind),
                subresource: subresource.into(),
            }),
            (None, Some(near)) => {
                bail!("--resources: the cluster has no {name}; did you mean {near}?")
            }
            (None, None) => {
                bail!("--resources: the cluster has no {name}; see kubectl api-resources")
            }
        }
    }

    /// Where `serve` would read it, over all sets.
    fn namespaces(&self, view: &View) -> BTreeSet<Namespace> {
        if !self.kind.namespaced {
            return [Namespace::all()].into();
        }
        let scopes = view
            .set_names()
            .filter_map(|set| view.scope(set, &self.kind));
        scopes
            .flat_map(|scope| BTreeSet::clone(&scope.namespaces))
            .collect()
    }

    async fn review(
        &self,
        upstream: &Upstream,
        view: &View,
        namespace: &Namespace,
        verbs: &[String],
    ) -> anyhow::Result<Row> {
        let resource = format!("{}/{}", self.kind, self.subresource);
        let mut row = Row {
            namespace: namespace.to_string(),
            resource: resource.trim_end_matches('/').into(),
            verbs: IndexMap::new(),
        };
        for verb in verbs {
            let allows = async |name: &str| {
                let attributes = json!({
                    "namespace": namespace.to_string(),
                    "group": self.kind.group,
                    "resource": self.kind.plural,
                    "subresource": self.subresource,
                    "name": name,
                    "verb": verb,
                });
                let allowed = upstream.may(attributes).await;
                allowed.with_context(|| format!("cannot review {verb} on {}", row.resource))
            };
            let names = view
                .cluster_kind(&self.kind)
                .map(|kind| kind.names)
                .unwrap_or_default();
            let mut allows_each_name = !names.is_empty() && self.is_listing(verb);
            for name in &names {
                allows_each_name = allows_each_name && allows(name).await?;
            }
            let answer = match allows("").await? {
                true => Answer::Yes,
                false if allows_each_name || self.is_covered(view, verb) => Answer::Covered,
                false => Answer::No,
            };
            row.verbs.insert(verb.clone(), answer);
        }
        Ok(row)
    }

    fn is_covered(&self, view: &View, verb: &str) -> bool {
        let is_virtual = view.virtual_namespaces() && self.kind.to_string() == "namespaces";
        let has_stand_in = (view.cluster_kind(&self.kind))
            .is_some_and(|kind| kind.when_forbidden != WhenForbidden::Fail);
        self.is_listing(verb) && (is_virtual || has_stand_in)
    }

    fn is_listing(&self, verb: &str) -> bool {
        matches!(verb, "list" | "watch") && self.subresource.is_empty()
    }
}

/// One command per resource. Each role is named after all that it grants, so that a later fix
/// cannot overwrite an earlier one with less.
fn fixes(grants: &[Row], verbs: &[String], user: Option<&str>) -> Vec<String> {
    let mut missing: IndexMap<(&str, bool), IndexSet<&str>> = IndexMap::new();
    for row in grants.iter().filter(|row| !row.allowed()) {
        let key = (row.resource.as_str(), row.namespace.is_empty());
        missing.entry(key).or_default().insert(&row.namespace);
    }
    let user = user.unwrap_or("USER");
    let grantee = Grantee::from_user_name(user);
    let who = match &grantee {
        Grantee::Account { namespace, name } => format!("--service-account {namespace}:{name}"),
        _ => format!("--user {}", quoted(user)),
    };
    let verbs = verbs.join(",");
    let fix = |((resource, cluster_wide), namespaces): ((&str, bool), IndexSet<&str>)| {
        let owner = role_name(&[grantee.home().unwrap_or("user"), grantee.name()]);
        let name = role_name(&[&owner, &verbs, resource]);
        let (verbs, resource) = (quoted(&verbs), quoted(resource));
        if cluster_wide {
            return format!(
                "kubectl create clusterrole {name} --verb {verbs} --resource {resource} && \
                 kubectl create clusterrolebinding {name} --clusterrole {name} --user {}",
                quoted(user)
            );
        }
        let namespaces = Vec::from_iter(namespaces).join(",");
        format!(
            "nsmux rbac --namespaces {namespaces} --resources {resource} --verbs {verbs} {who} \
             --name {name} | kubectl apply -f -"
        )
    };
    missing.into_iter().map(fix).collect()
}

impl Findings {
    fn text(&self, verbs: &[String]) -> String {
        if self.grants.is_empty() {
            return "The set has no namespaces now, so nothing was checked.\n".into();
        }
        let mut heading = vec!["namespace", "resource"];
        heading.extend(verbs.iter().map(String::as_str));
        let rows = self.grants.iter().map(|row| {
            let namespace = if row.namespace.is_empty() {
                "(cluster)"
            } else {
                &row.namespace
            };
            let answers = (row.verbs.values()).map(|answer| match answer {
                Answer::Yes => "yes",
                Answer::No => "NO",
                Answer::Covered => "covered",
            });
            let cells = [namespace, &row.resource].into_iter().chain(answers);
            cells.map(String::from).collect()
        });
        let mut text = table(&heading, rows);
        if !self.allowed {
            text.push_str(&format!(
                "\n{} lacks the rights marked NO. Someone who holds them can add them:\n",
                self.user.as_deref().unwrap_or("This identity")
            ));
            text.extend(self.fixes.iter().map(|fix| format!("  {fix}\n")));
        }
        if (self.grants.iter()).any(|row| row.namespace.is_empty() && !row.allowed()) {
            text.push_str(
                "No Role can grant a right at cluster scope. For list and watch of a \
                 cluster-scoped kind, see --empty, --static and --virtual-namespaces.\n",
            );
        }
        text
    }
}

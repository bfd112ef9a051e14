//! `nsmux namespaces`, and `check` without `--resources`: what the caller can do where.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use serde::Serialize;

use super::{
    api,
    output::{self, Format, table},
};
use crate::{
    config::{self, names},
    sets::{
        Members, Sets,
        discover::{Lead, Rights, Survey, misspellings},
    },
    upstream::{self, Discovery, Upstream},
};

/// How many resources a summary names.
const NAMED: usize = 3;

#[derive(Args)]
pub struct Namespaces {
    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    upstream: upstream::Options,
}

#[derive(Serialize)]
struct Answer<'a> {
    user: Option<String>,
    complete: bool,
    #[serde(flatten)]
    survey: &'a Survey,
}

impl Namespaces {
    pub async fn run(self) -> anyhow::Result<()> {
        let upstream = api::connect_directly(&self.upstream).await?;
        let survey = Survey::of_cluster(&upstream, &Discovery::new(upstream.clone())).await?;
        let rows = survey.namespaces.iter().map(|place| {
            let leads = place.found_by.iter().map(|lead| match lead {
                Lead::Namespaces => "namespaces",
                Lead::Projects => "projects",
                Lead::Context => "context",
                Lead::Remembered => "remembered",
                Lead::Used => "used",
                Lead::Group => "group",
                Lead::Rule => "rule",
                Lead::RoleBinding => "rolebinding",
            });
            let rights = match place.rights.is_empty() {
                true => &survey.cluster_rights,
                false => &place.rights,
            };
            vec![
                place.name.clone(),
                Vec::from_iter(leads).join(","),
                summary(rights),
            ]
        });
        let table = table(&["namespace", "found by", "rights"], rows);
        print(&upstream, &survey, self.output, table).await
    }
}

/// Every rule in the set or, if none is given, wherever the caller can work.
pub async fn print_rules(
    upstream: &Upstream,
    sets: &config::Options,
    format: Format,
) -> anyhow::Result<()> {
    let discovery = Discovery::new(upstream.clone());
    let survey = match chosen(upstream, sets, &discovery).await? {
        Some(names) => {
            output::print_notes(misspellings(upstream, &names).await?);
            Survey::of(upstream, names).await?
        }
        None => Survey::of_cluster(upstream, &discovery).await?,
    };
    let mut rows = Vec::new();
    let mut add = |place: &str, rights: &Rights| {
        let row = |(resource, verbs): (String, &BTreeSet<String>)| {
            vec![
                place.into(),
                resource,
                Vec::from_iter(verbs.clone()).join(","),
            ]
        };
        rows.extend(rights.by_resource().map(row));
    };
    add("(everywhere)", &survey.cluster_rights);
    for place in &survey.namespaces {
        add(&place.name, &place.rights);
    }
    if survey.cluster_rights.is_empty() {
        let closed = survey
            .namespaces
            .iter()
            .filter(|place| place.rights.is_empty());
        rows.extend(closed.map(|place| vec![place.name.clone(), "(nothing)".into()]));
    }
    let table = table(&["namespace", "resource", "verbs"], rows);
    print(upstream, &survey, format, table).await
}

/// The namespaces of all sets, if flags or a file name them.
async fn chosen(
    upstream: &Upstream,
    options: &config::Options,
    discovery: &Discovery,
) -> anyhow::Result<Option<Vec<String>>> {
    if !options.chooses_namespaces() {
        return Ok(None);
    }
    let view = Sets::start(options, upstream, discovery).await?.current();
    let mut all = BTreeSet::new();
    for members in view.set_names().filter_map(|set| view.members(set)) {
        let Members::Named(names) = members else {
            return Ok(None);
        };
        all.extend(names.iter().map(ToString::to_string));
    }
    Ok(Some(Vec::from_iter(all)))
}

async fn print(
    upstream: &Upstream,
    survey: &Survey,
    format: Format,
    table: String,
) -> anyhow::Result<()> {
    match format {
        Format::Json => output::print_json(&Answer {
            user: upstream.who_am_i().await,
            complete: survey.gaps.is_empty(),
            survey,
        })?,
        Format::Table => output::print(table)?,
    }
    let none = survey
        .namespaces
        .is_empty()
        .then(|| "found no namespace where you have rights".into());
    let gaps = survey
        .gaps
        .iter()
        .map(|gap| format!("this may be incomplete: {gap}"));
    output::print_notes(none.into_iter().chain(gaps));
    Ok(())
}

/// As in `read and write configmaps; read pods,secrets,services and 12 more`.
fn summary(rights: &Rights) -> String {
    let mut levels: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (resource, verbs) in rights.by_resource() {
        let has = |wanted: &[&str]| wanted.iter().any(|verb| verbs.contains(*verb));
        let reads = has(&["*", "list"]);
        let level = match has(&["*", "create", "update", "patch", "delete"]) {
            true if reads => (0, "read and write".into()),
            false if reads => (1, "read".into()),
            _ => (2, Vec::from_iter(verbs.clone()).join(",")),
        };
        levels.entry(level).or_default().push(resource);
    }
    let describe = |((_, level), resources): ((u8, String), Vec<String>)| {
        let named = names::join(resources.iter().take(NAMED));
        match resources.len().saturating_sub(NAMED) {
            0 => format!("{level} {named}"),
            more => format!("{level} {named} and {more} more"),
        }
    };
    let more = if levels.len() > NAMED {
        "; and more"
    } else {
        ""
    };
    Vec::from_iter(levels.into_iter().take(NAMED).map(describe)).join("; ") + more
}

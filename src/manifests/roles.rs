//! Only the Roles and RoleBindings, made by the conversion that `inject` uses.

use anyhow::{anyhow, bail, ensure};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::json;

use super::{
    Notes,
    document::Document,
    home,
    kinds::Kinds,
    rbac::{self, Grantee, Reach},
    workload::Workload,
};
use crate::config::{KindName, Settings};

/// Rights given on the command line.
pub struct Request<'a> {
    /// Of the Roles and RoleBindings.
    pub name: &'a str,
    /// As kubectl takes them, each with or without a subresource.
    pub resources: &'a [String],
    pub verbs: &'a [String],
}

pub fn roles_for_resources(
    request: &Request,
    grantee: Grantee,
    settings: &Settings,
    notes: &mut Notes,
) -> anyhow::Result<Vec<Document>> {
    let kinds = Kinds::new(&[])?;
    let rules = (request.resources.iter())
        .map(|resource| rule(resource, request.verbs, &kinds))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let role = rbac::object("ClusterRole", json!({"name": request.name}));
    let role = role.with("rules", json!(rules));
    roles_from_manifests(vec![role], Some(grantee), settings, None, notes)
}

/// Without a grantee, the Roles are for the workloads' accounts, else for every bound account.
pub fn roles_from_manifests(
    mut documents: Vec<Document>,
    grantee: Option<Grantee>,
    settings: &Settings,
    home: Option<&str>,
    notes: &mut Notes,
) -> anyhow::Result<Vec<Document>> {
    let kinds = Kinds::new(&documents)?;
    let reach = Reach::new(settings, &kinds, notes)?;
    home::settle(&mut documents, home, &kinds, notes)?;
    if !documents.iter().any(rbac::is_binding) {
        let roles = documents.iter().filter(|role| rbac::is_cluster_role(role));
        let names: Vec<String> = roles.map(|role| role.name().to_owned()).collect();
        ensure!(!names.is_empty(), "the input has no ClusterRole");
        let Some(grantee) = &grantee else {
            bail!(
                "the input binds nobody; say who gets the Roles with --service-account or --user"
            );
        };
        documents.extend(names.iter().map(|name| {
            rbac::object("ClusterRoleBinding", json!({"name": name}))
                .with("roleRef", rbac::role_ref("ClusterRole", name))
                .with("subjects", json!([grantee.subject()]))
        }));
    }
    let grantees = match grantee {
        Some(grantee) => vec![grantee],
        None => accounts(&documents)?,
    };
    let roles = rbac::convert(documents, &grantees, &reach, notes)?.made;
    ensure!(
        !roles.is_empty(),
        "there is no Role to print: nothing that a Role can grant is bound to {}",
        match grantees.as_slice() {
            [only] => only.to_string(),
            _ => "the input's accounts".into(),
        }
    );
    Ok(roles)
}

fn accounts(documents: &[Document]) -> anyhow::Result<Vec<Grantee>> {
    let workloads: Vec<_> = documents.iter().filter_map(Workload::of).collect();
    let mut accounts = Vec::new();
    for workload in &workloads {
        if !workload.opted_out()? {
            accounts.extend(workload.account());
        }
    }
    if workloads.is_empty() {
        for binding in documents.iter().filter(|binding| rbac::is_binding(binding)) {
            let subjects = rbac::subjects(binding)?;
            let bound = subjects.iter().filter_map(|one| Grantee::of(one, binding));
            accounts.extend(bound.filter(|grantee| grantee.home().is_some()));
        }
    }
    Ok(accounts)
}

fn rule(text: &str, verbs: &[String], kinds: &Kinds) -> anyhow::Result<PolicyRule> {
    let (name, subresource) = text.find('/').map_or((text, ""), |at| text.split_at(at));
    let parsed =
        KindName::parse(name, "--resources").map_err(|why| anyhow!("--resources: {why}"))?;
    let (plural, group) = match (kinds.catalog.find(&parsed), name.split_once('.')) {
        (Some(kind), _) => (kind.plural.as_str(), kind.group.as_str()),
        // A custom kind, unless it is a slip in the name of a built-in one.
        (None, Some((plural, group)))
            if group.contains('.') && !plural.contains(char::is_uppercase) =>
        {
            (plural, group)
        }
        (None, _) => match kinds.catalog.near_miss(&parsed) {
            Some(near) => bail!("--resources: {name} is not a built-in kind; did you mean {near}?"),
            None => bail!(
                "--resources: {name} is not a built-in kind; \
                 write a custom one as plural.group, like widgets.example.com"
            ),
        },
    };
    Ok(PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![format!("{plural}{subresource}")]),
        verbs: verbs.to_vec(),
        ..PolicyRule::default()
    })
}

//! Only the Roles and RoleBindings, made by the conversion that `inject` uses.

use anyhow::{anyhow, bail, ensure};
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::json;

use super::{
    Notes,
    document::{Document, has, items},
    home,
    kinds::Kinds,
    rbac::{self, Choices, Grantee, Grantees, Reach},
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
    if let Some(grantee) = &grantee {
        hand_over(&mut documents, grantee, home, &kinds, notes)?;
    }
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
    let grantees = grantees(&documents, grantee.as_ref(), home, &reach)?;
    let converted = rbac::convert(&documents, &grantees, &reach, notes)?;
    let choices = Choices {
        reach: &reach,
        documents: &documents,
        has_admin: false,
        stand_ins: false,
    };
    for (holder, lost) in &converted.lost {
        let dropped = choices.sort(lost).dropped().into_iter();
        notes.extend(dropped.map(|right| format!("{holder}: a Role cannot grant {right}")));
    }
    if !converted.guessed.is_empty() {
        let guessed = Vec::from_iter(converted.guessed).join(", ");
        notes.insert(format!(
            "taken to be namespaced, as no CRD in the input says: {guessed}"
        ));
    }
    let made = converted
        .made
        .iter()
        .filter_map(|&at| converted.documents.get(at));
    let roles: Vec<Document> = made.cloned().collect();
    ensure!(
        !roles.is_empty(),
        "there is no Role to print: nothing that a Role can grant is bound to {}",
        grantee.map_or("the input's accounts".into(), |only| only.to_string())
    );
    Ok(roles)
}

/// Unless the input binds the grantee, it takes the place of the input's accounts.
fn hand_over(
    documents: &mut [Document],
    grantee: &Grantee,
    home: Option<&str>,
    kinds: &Kinds,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    // A subject may hold a placeholder for the grantee's namespace.
    if home.is_some() {
        home::settle(documents, home, kinds, notes)?;
    }
    for binding in documents.iter() {
        if rbac::converts(binding, documents, |subject| subject == grantee)? {
            return Ok(());
        }
    }
    let workloads = documents.iter().filter_map(Workload::of);
    let accounts: Vec<String> = workloads.map(|one| one.account_name().into()).collect();
    for binding in documents.iter_mut().filter(|one| rbac::is_binding(one)) {
        let names_an_account = (items(binding.get(&["subjects"])).iter())
            .any(|subject| accounts.iter().any(|name| has(subject, "name", name)));
        let has_place = binding.kind() == "ClusterRoleBinding" || binding.namespace().is_some();
        if (accounts.is_empty() || names_an_account) && has_place {
            binding.set(&["subjects"], json!([grantee.subject()]))?;
        }
    }
    Ok(())
}

fn grantees(
    documents: &[Document],
    only: Option<&Grantee>,
    home: Option<&str>,
    reach: &Reach,
) -> anyhow::Result<Grantees> {
    let mut grantees = Grantees::default();
    for workload in documents.iter().filter_map(Workload::of) {
        let list = if workload.opted_out()? {
            &mut grantees.exempt
        } else {
            &mut grantees.workloads
        };
        list.extend(workload.account().filter(|account| !list.contains(account)));
    }
    if let Some(only) = only {
        grantees.workloads.retain(|account| account == only);
        grantees.others.push(only.clone());
    } else if documents.iter().any(|one| Workload::of(one).is_some()) {
        let homes = grantees
            .workloads
            .iter()
            .filter_map(Grantee::home)
            .chain(home);
        grantees.namespaces = homes.map(String::from).chain(reach.namespaces()).collect();
    } else {
        for binding in documents.iter().filter(|binding| rbac::is_binding(binding)) {
            let is_account = |one: &Grantee| matches!(one, Grantee::Account { .. });
            grantees
                .others
                .extend(rbac::bound(binding)?.into_iter().filter(is_account));
        }
    }
    Ok(grantees)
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

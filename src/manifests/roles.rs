//! Only the Roles and RoleBindings, made by the conversion that `inject` uses.

use std::collections::BTreeSet;

use anyhow::{anyhow, bail, ensure};
use aws_lc_rs::digest;
use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::json;

use super::{
    Notes,
    convert::{Choices, Conversion, Reach},
    document::{Document, has, items},
    gate::{Gate, Grants},
    home,
    install::{self, Install},
    kinds::Kinds,
    promise::Promise,
    rbac::{self, Grantee, RoleIndex},
    relocate, report,
    sections::join,
    tenancy::Tenancy,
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

impl Request<'_> {
    /// For the end of a name, so that a Role with other rights does not replace this one.
    pub fn fingerprint(resources: &[String], verbs: &[String]) -> String {
        let text = json!([resources, verbs].map(BTreeSet::from_iter)).to_string();
        install::hex(
            &digest::digest(&digest::SHA256, text.as_bytes()),
            install::SHORT_HASH_BYTES,
        )
    }
}

/// The options of `nsmux rbac`.
pub struct Roles<'a> {
    pub settings: &'a Settings,
    /// What `--namespace` says.
    pub home: Option<&'a str>,
    /// Without one, the Roles are for the workloads' accounts, else for every bound account.
    pub grantee: Option<&'a Grantee>,
    pub grants: &'a Grants,
}

impl Roles<'_> {
    pub fn for_resources(
        &self,
        request: &Request,
        notes: &mut Notes,
    ) -> anyhow::Result<Vec<Document>> {
        let kinds = Kinds::new(&[])?;
        let rules = (request.resources.iter())
            .map(|resource| rule(resource, request.verbs, &kinds))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let role = rbac::object("ClusterRole", json!({"name": request.name}));
        self.for_manifests(vec![role.with("rules", json!(rules))], notes)
    }

    pub fn for_manifests(
        &self,
        mut documents: Vec<Document>,
        notes: &mut Notes,
    ) -> anyhow::Result<Vec<Document>> {
        rbac::aggregate::check_size(&documents)?;
        let kinds = Kinds::new(&documents)?;
        let reach = Reach::new(self.settings, &kinds, notes)?;
        ensure!(
            reach.selector.is_none(),
            "name the namespaces that are to join with --namespaces, and give the administrator's file as the input"
        );
        let mut namespaces = reach.namespaces();
        if documents
            .iter()
            .any(|one| install::joining_account(one).is_some())
        {
            return joining(&documents, namespaces.iter());
        }
        relocate::relocate(&mut documents, self.home, &[], &namespaces, &kinds, notes)?;
        let home = self.home.or(self.grantee.and_then(Grantee::home));
        if let Some(grantee) = self.grantee {
            hand_over(&mut documents, grantee, home, &kinds, notes)?;
        }
        home::settle(&mut documents, home, &kinds, notes)?;
        self.bind_bare_roles(&mut documents)?;

        let all = Vec::from_iter(documents.iter().filter_map(Workload::of));
        let mut workloads = Vec::from_iter(all.iter().filter_map(Workload::account));
        workloads.retain(|account| self.grantee.is_none_or(|only| only == account));
        let only = self.subjects(&documents, all.is_empty())?;
        let accounts = workloads.iter().chain(only.iter().flatten());
        namespaces.extend(
            accounts
                .filter_map(Grantee::home)
                .chain(home)
                .map(String::from),
        );
        let tenancy = Tenancy {
            namespaces,
            selector: None,
        };
        // Roles by themselves are rights that the user has picked, and no vendor's install.
        let grants = (!all.is_empty()).then_some(self.grants);
        let mut gate = Gate::new(Promise::new(&tenancy, &kinds, &documents), grants);
        let first = Vec::from_iter(all.iter().map(|one| one.document));
        let conversion = Conversion {
            reach: &reach,
            install: &Install::new(&first, None, home, "default"),
            workloads: &workloads,
            only: only.as_deref(),
            may_lack_crds: false,
            assumes_optional: true,
        };
        let converted = conversion.run(&documents, &mut gate, notes)?;
        let choices = Choices {
            reach: &reach,
            input: &documents,
            has_admin: true,
            has_policies: true,
            stand_ins: false,
        };
        for (subject, holder) in &converted.holders {
            let remainder = choices.decide(subject, holder, false, &mut gate);
            let lost = remainder.rights().filter(|it| !gate.promise.is_local(it));
            let lost = BTreeSet::from_iter(lost.map(|it| it.target.to_string()));
            notes.extend(
                (!lost.is_empty())
                    .then(|| format!("{subject}: a Role cannot grant {}", join(lost))),
            );
        }
        gate.check_needs()?;
        let withheld = gate.withheld.keys().map(report::describe);
        notes.extend(withheld.map(|it| format!("withheld: {it}")));
        if !converted.guessed.is_empty() {
            let guessed = join(converted.guessed);
            notes.insert(format!(
                "taken to be namespaced, as no CRD in the input says: {guessed}"
            ));
        }
        let made = converted
            .documents
            .into_iter()
            .filter(|(_, is_made)| *is_made);
        let roles = Vec::from_iter(made.map(|(one, _)| one));
        ensure!(
            !roles.is_empty(),
            "there is no Role to print: nothing that a Role can grant is bound to {}",
            (self.grantee).map_or("the input's accounts".into(), Grantee::to_string)
        );
        Ok(roles)
    }

    /// Binds the ClusterRoles of an input that binds nobody.
    fn bind_bare_roles(&self, documents: &mut Vec<Document>) -> anyhow::Result<()> {
        if documents.iter().any(rbac::is_binding) {
            return Ok(());
        }
        let roles = documents.iter().filter(|role| rbac::is_cluster_role(role));
        let names: Vec<String> = roles.map(|role| role.name().to_owned()).collect();
        ensure!(!names.is_empty(), "the input has no ClusterRole");
        let Some(grantee) = self.grantee else {
            bail!(
                "the input binds nobody; say who gets the Roles with --service-account or --user"
            );
        };
        documents.extend(names.iter().map(|name| {
            rbac::object("ClusterRoleBinding", json!({"name": name}))
                .with("roleRef", rbac::role_ref("ClusterRole", name))
                .with("subjects", json!([grantee.subject()]))
        }));
        Ok(())
    }

    /// Who gets Roles, unless that is all whom the tenant controls.
    fn subjects(
        &self,
        documents: &[Document],
        is_bare: bool,
    ) -> anyhow::Result<Option<Vec<Grantee>>> {
        if self.grantee.is_some() || !is_bare {
            return Ok(self.grantee.map(|only| vec![only.clone()]));
        }
        let mut accounts = Vec::new();
        for binding in documents.iter().filter(|one| rbac::is_binding(one)) {
            accounts.extend(rbac::bound(binding)?);
        }
        accounts.retain(|one| matches!(one, Grantee::Account { .. }));
        Ok(Some(accounts))
    }
}

/// The RoleBindings that add namespaces to an install that follows a selector.
fn joining<'a>(
    documents: &[Document],
    namespaces: impl Iterator<Item = &'a String>,
) -> anyhow::Result<Vec<Document>> {
    let mut bindings = Vec::new();
    for namespace in namespaces {
        for role in documents {
            let Some((account, install)) =
                install::joining_account(role).zip(Install::of(role, &[]))
            else {
                continue;
            };
            let metadata = json!({"name": role.name(), "namespace": namespace});
            let mut binding = rbac::object("RoleBinding", metadata)
                .with("roleRef", rbac::role_ref("ClusterRole", role.name()))
                .with("subjects", json!([account.subject()]));
            install.claim_for_good(&mut binding)?;
            bindings.push(binding);
        }
    }
    Ok(bindings)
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
    let roles = RoleIndex::new(documents);
    for binding in documents
        .iter()
        .filter(|one| rbac::needs_conversion(one, &roles))
    {
        if rbac::bound(binding)?.contains(grantee) {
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

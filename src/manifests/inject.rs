//! From a cluster-wide install to one for a tenant, and the part of it that needs an administrator.

use clap::ValueEnum;
use indexmap::IndexMap;
use serde_json::json;

use super::{
    Notes,
    document::Document,
    home,
    install::Install,
    kinds::Kinds,
    pods::{self, Chosen, Pods},
    policy,
    rbac::{self, Choices, Grantee, Grantees, Reach, Remainder},
    report::Report,
    sidecar::Sidecar,
    webhooks,
};
use crate::config::Settings;

pub struct Injection<'a> {
    pub settings: &'a Settings,
    /// The namespace of objects that name none.
    pub home: Option<&'a str>,
    pub sidecar: Sidecar,
    /// None if everything goes into one stream.
    pub admin: Option<Admin>,
    pub stand_ins: bool,
}

/// What goes into the administrator's file, besides the cluster-scoped objects.
#[derive(Clone, Copy)]
pub struct Admin {
    pub roles: bool,
    /// ValidatingAdmissionPolicies, which need Kubernetes 1.30.
    pub policies: bool,
}

pub struct Injected {
    pub for_user: Vec<Document>,
    pub for_admin: Vec<Document>,
    pub report: Report,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    /// What a tenant may apply
    Tenant,
    /// What needs an administrator
    Admin,
    /// Both, for someone who may apply both
    All,
}

impl Injected {
    /// The objects of a part, by default the tenant's, and then the others.
    pub fn choose(self, part: Option<Part>) -> (Vec<Document>, Vec<Document>) {
        match part {
            None | Some(Part::Tenant) => (self.for_user, self.for_admin),
            Some(Part::Admin) => (self.for_admin, self.for_user),
            Some(Part::All) => ([self.for_admin, self.for_user].concat(), Vec::new()),
        }
    }
}

/// What the steps of one run share.
struct Run<'a> {
    options: &'a Injection<'a>,
    kinds: &'a Kinds,
    reach: &'a Reach<'a>,
    pods: &'a Pods<'a>,
    install: &'a Install,
    report: Report,
}

impl Injection<'_> {
    pub fn run(&self, mut documents: Vec<Document>) -> anyhow::Result<Injected> {
        let mut notes = Notes::new();
        let kinds = Kinds::new(&documents)?;
        let reach = Reach::new(self.settings, &kinds, &mut notes)?;
        let pods = Pods::new(&self.sidecar, self.settings, self.stand_ins)?;
        home::settle(&mut documents, self.home, &kinds, &mut notes)?;
        let chosen = pods.choose(&documents, &mut notes)?;
        let workloads: Vec<_> = chosen.workloads.iter().map(|one| one.document).collect();
        let install = Install::new(&workloads, self.home, reach.namespaces());

        let mut run = Run {
            options: self,
            kinds: &kinds,
            reach: &reach,
            pods: &pods,
            install: &install,
            report: Report::new(&install, reach.namespaces(), notes),
        };
        run.recall(&chosen);
        if !was_injected(&chosen, &documents)? {
            let grantees = Grantees {
                workloads: chosen.accounts,
                others: Vec::new(),
                namespaces: install.namespaces.clone(),
                exempt: chosen.exempt,
            };
            documents = run.rewrite(documents, &grantees)?;
        }
        run.split(documents)
    }
}

/// Whether the input is the output of an earlier run, which passes through as it is.
fn was_injected(chosen: &Chosen, documents: &[Document]) -> anyhow::Result<bool> {
    for binding in documents.iter().filter(|one| !Install::is_remainder(one)) {
        if rbac::converts(binding, documents, |subject| {
            chosen.accounts.contains(subject)
        })? {
            return Ok(false);
        }
    }
    let (done, others): (Vec<_>, Vec<_>) = chosen
        .workloads
        .iter()
        .copied()
        .partition(pods::has_sidecar);
    // Version 0.1 gave no sidecar to custom kinds.
    Ok(!done.is_empty() && others.iter().all(|one| one.document.group().contains('.')))
}

impl Run<'_> {
    /// Reports what an earlier run did to the workloads that have a sidecar already.
    fn recall(&mut self, chosen: &Chosen) {
        for workload in chosen.workloads.iter().filter(|one| pods::has_sidecar(one)) {
            let holder = workload.document.to_string();
            self.report.drop(holder, pods::recorded_drops(workload));
            if pods::recorded_options(workload).is_none() {
                self.report.notes.insert(
                    "the input has a sidecar from an earlier inject, which stays as it is; \
                     narrowing its webhooks and rights needs the original manifests"
                        .into(),
                );
            }
        }
    }

    fn rewrite(
        &mut self,
        mut input: Vec<Document>,
        grantees: &Grantees,
    ) -> anyhow::Result<Vec<Document>> {
        let (install, admin) = (self.install, self.options.admin);
        let renamed = webhooks::narrow(&mut input, install, self.kinds, admin.is_some())?;
        self.report.renamed.extend(renamed);

        let converted = rbac::convert(&input, grantees, self.reach, &mut self.report.notes)?;
        let mut documents = converted.documents;
        if admin.is_some() {
            self.rename_shared_rbac(&mut documents)?;
            documents.extend(converted.bindable);
        } else {
            self.report.note_unbindable(&converted.bindable);
        }
        for at in converted.made {
            documents
                .get_mut(at)
                .map_or(Ok(()), |made| install.claim(made))?;
        }
        self.report.guess(converted.guessed, &input, self.kinds);

        let choices = Choices {
            reach: self.reach,
            documents: &documents,
            has_admin: admin.is_some(),
            stand_ins: self.options.stand_ins,
        };
        let mut remainders = IndexMap::new();
        for (holder, lost) in converted.lost {
            if grantees.workloads.contains(&holder) {
                let remainder = choices.sort(&lost);
                self.report.add_remainder(&holder, &remainder);
                remainders.insert(holder, remainder);
            } else {
                self.report.add_bystander(&holder, &lost);
            }
        }
        let guard = self.guard(&documents, &remainders)?;
        let notes = &mut self.report.notes;
        let documents = self.pods.patch(&documents, &remainders, install, notes)?;
        // The guard comes before the rights that it limits.
        let mut documents = [guard, documents, self.grant(&remainders)?].concat();
        install.stamp(&mut documents)?;
        // Without a workload to name it, the install could be taken for another.
        self.report.leftovers =
            (!grantees.workloads.is_empty()).then(|| install.leftovers(&documents));
        Ok(documents)
    }

    /// Another tenant's file would have the same bindings, and the same Roles in `kube-system`.
    fn rename_shared_rbac(&mut self, documents: &mut [Document]) -> anyhow::Result<()> {
        let is_shared = |one: &Document| {
            let is_rbac = rbac::is_binding(one) || one.is(rbac::GROUP, "Role");
            is_rbac && self.install.is_outside(one) && self.needs_admin(one)
        };
        let shared: Vec<bool> = documents.iter().map(is_shared).collect();
        let mut names = IndexMap::new();
        for (document, _) in documents
            .iter_mut()
            .zip(&shared)
            .filter(|(_, shared)| **shared)
        {
            let before = (document.to_string(), document.namespace().map(String::from));
            self.report.renamed.extend(self.install.rename(document)?);
            names.insert(before, document.name().to_owned());
        }
        for binding in documents.iter_mut().filter(|one| rbac::is_binding(one)) {
            let [kind, name] =
                ["kind", "name"].map(|key| binding.text(&["roleRef", key]).unwrap_or_default());
            let role = (
                format!("{kind} {name}"),
                binding.namespace().map(String::from),
            );
            if let Some(name) = names.get(&role) {
                binding.set(&["roleRef", "name"], name.as_str())?;
            }
        }
        Ok(())
    }

    fn guard(
        &self,
        documents: &[Document],
        remainders: &IndexMap<Grantee, Remainder>,
    ) -> anyhow::Result<Vec<Document>> {
        if !self.options.admin.is_some_and(|admin| admin.policies) {
            return Ok(Vec::new());
        }
        let writers = remainders
            .iter()
            .filter(|(_, remainder)| remainder.writes_ca_bundles());
        let writers: Vec<&Grantee> = writers.map(|(account, _)| account).collect();
        policy::guard(documents, &writers, self.install, self.kinds)
    }

    /// For each account, a ClusterRole and binding with what no Role can grant.
    fn grant(&self, remainders: &IndexMap<Grantee, Remainder>) -> anyhow::Result<Vec<Document>> {
        let mut made = Vec::new();
        for (account, remainder) in remainders {
            let (name, rules) = (
                self.install.remainder_name(account),
                remainder.granted.rules(),
            );
            if rules.is_empty() {
                continue;
            }
            let object = |kind| rbac::object(kind, json!({"name": name}));
            made.push(object("ClusterRole").with("rules", json!(rules)));
            made.push(
                object("ClusterRoleBinding")
                    .with("roleRef", rbac::role_ref("ClusterRole", &name))
                    .with("subjects", json!([account.subject()])),
            );
        }
        made.iter_mut()
            .try_for_each(|one| self.install.claim(one))?;
        Ok(made)
    }

    fn needs_admin(&self, document: &Document) -> bool {
        let is_foreign = self.install.is_foreign(document);
        if self.kinds.is_cluster_scoped(document) {
            true
        } else if self.options.admin.is_some_and(|admin| admin.roles) {
            // The built-in `admin` may only read quotas.
            let is_quota = document.is("", "ResourceQuota") || document.is("", "LimitRange");
            is_foreign || is_quota || document.group() == rbac::GROUP
        } else {
            // Charts put the odd binding in kube-system, where our user has no rights.
            is_foreign && (document.namespace()).is_some_and(|name| name.starts_with("kube-"))
        }
    }

    fn split(mut self, documents: Vec<Document>) -> anyhow::Result<Injected> {
        let is_for_admin: Vec<bool> = documents.iter().map(|one| self.needs_admin(one)).collect();
        let (admin, roles) = (
            self.options.admin,
            self.options.admin.is_some_and(|admin| admin.roles),
        );
        self.report
            .audit(&documents, &is_for_admin, self.install, self.kinds, roles)?;
        let (mut for_user, mut for_admin) = (Vec::new(), Vec::new());
        for (document, is_for_admin) in documents.into_iter().zip(is_for_admin) {
            let moves = is_for_admin && admin.is_some();
            if moves { &mut for_admin } else { &mut for_user }.push(document);
        }
        // A Role may stand before its Namespace in the input.
        for_admin.sort_by_key(|document| !document.is("", "Namespace"));
        Ok(Injected {
            for_user,
            for_admin,
            report: self.report,
        })
    }
}

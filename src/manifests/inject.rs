//! From a cluster-wide install to one for a tenant, and the part of it that needs an administrator.

use anyhow::{bail, ensure};
use clap::ValueEnum;
use indexmap::IndexMap;
use serde_json::json;

use super::{
    Notes,
    audit::Audit,
    commands::Commands,
    convert::{Choices, Conversion, Holder, Reach, Remainder},
    document::Document,
    gate::{Gate, Grants},
    guard::{self, Guard},
    home, hooks,
    install::{self, Install},
    kinds::{Kinds, is_definition, is_webhook_configuration},
    objects,
    pods::{self, Chosen, Fitting, Pods},
    promise::{self, Promise},
    rbac::{self, Grantee, READS, Right, Rights, Target, WRITES, aggregate},
    relocate::{self, Move},
    report::{self, Record, Report},
    sections::join,
    sidecar::Sidecar,
    tenancy::Tenancy,
    webhooks,
};
use crate::config::{Settings, near_miss};

pub struct Injection<'a> {
    pub settings: &'a Settings,
    /// Where the install goes.
    pub home: Option<&'a str>,
    pub moves: &'a [Move],
    pub name: Option<&'a str>,
    pub grants: Grants,
    pub sidecar: Sidecar,
    /// None if everything goes into one stream.
    pub admin: Option<Admin>,
    pub stand_ins: bool,
    pub assumes_optional: bool,
}

/// What goes into the administrator's part, besides the cluster-scoped objects.
#[derive(Clone, Copy)]
pub struct Admin {
    pub roles: bool,
    /// ValidatingAdmissionPolicies, which need Kubernetes 1.30.
    pub policies: bool,
    /// What is printed, unless the administrator gets a file.
    pub part: Option<Part>,
}

pub struct Injected {
    pub for_user: Vec<Document>,
    pub for_admin: Vec<Document>,
    pub report: Report,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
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
    tenancy: &'a Tenancy,
    record: Record,
}

impl Injection<'_> {
    pub fn run(&self, mut documents: Vec<Document>) -> anyhow::Result<Injected> {
        let mut notes = Notes::new();
        aggregate::check_size(&documents)?;
        let kinds = Kinds::new(&documents)?;
        let reach = Reach::new(self.settings, &kinds, &mut notes)?;
        ensure!(
            reach.selector.is_none() || self.admin.is_some(),
            "a selector takes ClusterRoles, and so an administrator; add --admin-output FILE"
        );
        let pods = Pods::new(&self.sidecar, self.settings, self.stand_ins)?;
        let set = reach.namespaces();
        relocate::relocate(
            &mut documents,
            self.home,
            self.moves,
            &set,
            &kinds,
            &mut notes,
        )?;
        home::settle(&mut documents, self.home, &kinds, &mut notes)?;
        let is_placed = |one: &&Document| one.namespace().is_some() || kinds.is_cluster_scoped(one);
        let mut homeless = documents.iter().filter(|one| !is_placed(one));
        if let Some(one) = homeless.find(|one| self.admin.is_some() || one.group() == rbac::GROUP) {
            return Err(home::homeless(one));
        }
        let chosen = pods.choose(&documents, &mut notes)?;
        let (install, tenancy) = self.owner(&documents, &chosen, &reach)?;
        let mut run = Run {
            options: self,
            kinds: &kinds,
            reach: &reach,
            pods: &pods,
            install: &install,
            tenancy: &tenancy,
            record: Record {
                notes,
                ..Record::default()
            },
        };
        let is_output = was_injected(&chosen, &documents);
        for workload in chosen.workloads.iter().filter(|one| pods::has_sidecar(one)) {
            let drops = pods::recorded_drops(workload).into_iter();
            (run.record.recalled).extend(drops.map(|it| format!("{}: {it}", workload.document)));
        }
        if !is_output {
            documents = run.rewrite(&documents, &chosen.accounts)?;
        }
        run.split(documents, is_output)
    }

    fn owner(
        &self,
        documents: &[Document],
        chosen: &Chosen,
        reach: &Reach,
    ) -> anyhow::Result<(Install, Tenancy)> {
        let mut namespaces = reach.namespaces();
        namespaces.extend(self.home.map(String::from));
        namespaces.extend(self.moves.iter().map(|one| one.to.clone()));
        for workload in documents.iter().filter(|one| pods::is_workload(one)) {
            let Some(namespace) = workload.namespace().filter(|it| !namespaces.contains(*it))
            else {
                continue;
            };
            if relocate::is_of_kubernetes(namespace) {
                return Err(workload.error(format!(
                    "it runs in {namespace}, which no tenant holds; move it with --namespace"
                )));
            }
            namespaces.insert(namespace.into());
        }
        let workloads: Vec<_> = chosen.workloads.iter().map(|one| one.document).collect();
        let fallback = namespaces.first().map(String::as_str);
        let install = Install::new(
            &workloads,
            self.name,
            self.home,
            fallback.unwrap_or("default"),
        );
        let selector = reach.selector.clone();
        Ok((
            install,
            Tenancy {
                namespaces,
                selector,
            },
        ))
    }

    fn part(&self) -> Option<Part> {
        self.admin.and_then(|admin| admin.part)
    }
}

/// Whether the input is the output of an earlier run, which passes through as it is.
fn was_injected(chosen: &Chosen, documents: &[Document]) -> bool {
    let roles = rbac::RoleIndex::new(documents);
    let mut bindings = documents
        .iter()
        .filter(|one| rbac::needs_conversion(one, &roles));
    bindings.all(|binding| Install::of(binding, &[]).is_some())
        && !chosen.workloads.is_empty()
        && chosen.workloads.iter().all(pods::has_sidecar)
}

impl Run<'_> {
    fn rewrite(
        &mut self,
        input: &[Document],
        accounts: &[Grantee],
    ) -> anyhow::Result<Vec<Document>> {
        let (options, install, admin) = (self.options, self.install, self.options.admin);
        let mut documents = input.to_vec();
        if admin.is_some() {
            self.record.renamed = webhooks::rename(&mut documents, install, self.kinds)?;
        }
        let promise = Promise::new(self.tenancy, self.kinds, &documents);
        let mut gate = Gate::new(promise, Some(&options.grants));
        let notes = &mut self.record.notes;
        let documents = objects::withhold(documents, &mut gate, notes)?;

        let conversion = Conversion {
            reach: self.reach,
            install,
            workloads: accounts,
            only: None,
            assumes_optional: options.assumes_optional,
            // Helm keeps a chart's CRDs from a post-renderer.
            may_lack_crds: options.part() == Some(Part::Tenant) && admin.is_some_and(|it| it.roles),
        };
        let mut converted = conversion.run(&documents, &mut gate, notes)?;
        let mut documents = Vec::from_iter(converted.documents.into_iter().map(|(one, _)| one));
        match admin {
            Some(_) => documents.extend(converted.bindable),
            None => notes.extend(converted.bindable.iter().map(|role| {
                format!("{role} is gone, so the operator cannot bind it at run time; --admin-output keeps it")
            })),
        }
        let is_bound = accounts.iter().any(|it| converted.holders.contains_key(it));
        for account in accounts {
            converted.holders.entry(account.clone()).or_default();
        }
        let choices = Choices {
            reach: self.reach,
            input,
            has_admin: admin.is_some(),
            has_policies: admin.is_some_and(|admin| admin.policies),
            stand_ins: options.stand_ins,
        };
        let mut remainders = IndexMap::new();
        for (subject, holder) in &converted.holders {
            let has_sidecar = accounts.contains(subject);
            if !has_sidecar && holder.reaches_the_set && self.tenancy.controls(subject) {
                notes.insert(format!(
                    "{subject} runs beside no sidecar, so its lists at cluster scope are refused"
                ));
            }
            remainders.insert(
                subject,
                choices.decide(subject, holder, has_sidecar, &mut gate),
            );
        }
        gate.check_needs()?;
        if is_bound && !conversion.may_lack_crds {
            self.require_reach(&converted.holders, accounts)?;
        }

        let fitting = |account: &Grantee| {
            let withheld = gate
                .withheld
                .iter()
                .filter(|(_, askers)| askers.contains(&account.to_string()));
            Fitting {
                stand_ins: (remainders.get(account).map(|it| it.stand_ins.clone()))
                    .unwrap_or_default(),
                dropped: withheld
                    .map(|(excess, _)| report::describe(excess))
                    .collect(),
            }
        };
        let notes = &mut self.record.notes;
        let patched =
            (self.pods).patch(&documents, input, fitting, install, self.tenancy, notes)?;
        // The guard comes before the rights that it limits.
        let mut output = self.guard(&documents, &remainders, &gate);
        output.extend(patched);
        for (subject, remainder) in &remainders {
            output.extend(remainder.documents(subject, install));
            (self.record.stand_ins).extend(remainder.stand_ins.iter().cloned());
        }
        if admin.is_some() {
            output.extend(self.roles_for_tenant(&converted.holders));
        }
        self.note_foreign_kinds(&output);
        self.record.guessed = converted.guessed;
        self.record.withheld = gate.withheld;
        Ok(output)
    }

    /// An install that binds only at home would be Ready, and do nothing in the set.
    fn require_reach(
        &self,
        holders: &IndexMap<Grantee, Holder>,
        accounts: &[Grantee],
    ) -> anyhow::Result<()> {
        let mut set = self.reach.namespaces();
        set.retain(|name| !accounts.iter().any(|it| it.home() == Some(name)));
        let mut holders = accounts.iter().filter_map(|account| holders.get(account));
        let reaches =
            |it: &Holder| it.reaches_the_set || it.bound_in.iter().any(|it| set.contains(it));
        if (set.is_empty() && self.reach.selector.is_none()) || holders.any(reaches) {
            return Ok(());
        }
        bail!(
            "the install would get no Role in the set: no ClusterRoleBinding gives its accounts a \
             right on a namespaced kind.\nIn the vendor's settings, have it watch all namespaces, \
             which is often WATCH_NAMESPACE or a chart's watchAnyNamespace, and bind its \
             ClusterRoles with ClusterRoleBindings in place of RoleBindings."
        )
    }

    fn guard(
        &self,
        documents: &[Document],
        remainders: &IndexMap<&Grantee, Remainder>,
        gate: &Gate,
    ) -> Vec<Document> {
        if !self.options.admin.is_some_and(|admin| admin.policies) {
            return Vec::new();
        }
        let is_guarded = |it: &Right| {
            it.updates()
                && gate
                    .promise
                    .right(it, promise::Place::Cluster, true)
                    .is_none()
                && promise::holds_ca_bundles(&it.target)
        };
        let writers = remainders.iter().filter(|(subject, remainder)| {
            matches!(subject, Grantee::Account { .. })
                && self.tenancy.controls(subject)
                && remainder.rights().any(is_guarded)
        });
        let writers = Vec::from_iter(writers.map(|(account, _)| account.user_name()));
        let objects = guard::guarded_resources().map(|target| {
            let (group, plural, _) = target.parts().unwrap_or_default();
            let kind = self.kinds.by_plural(group, plural).kind;
            let own = documents.iter().filter(|one| one.is(group, &kind));
            let own = own.filter(|one| !writers.is_empty() || webhooks::is_contested(one));
            let names = Vec::from_iter(own.map(|one| one.name().to_owned()));
            (target, names)
        });
        let guard = Guard {
            home: self.install.home.clone(),
            objects: objects
                .into_iter()
                .filter(|(_, names)| !names.is_empty())
                .collect(),
            writers,
            keys: self.tenancy.keys(),
            resources: match documents.iter().any(is_webhook_configuration) {
                true => webhooks::resources_for_guard(gate, documents),
                false => Vec::new(),
            },
        };
        guard.documents(self.install)
    }

    /// The ClusterRoles that a selector's namespaces bind, and the one that adds the install's
    /// kinds to the built-in `admin` role.
    fn roles_for_tenant(&self, holders: &IndexMap<Grantee, Holder>) -> Vec<Document> {
        let role = |metadata, rights: &Rights| {
            rbac::object("ClusterRole", metadata).with("rules", json!(rights.rules()))
        };
        let mut made = Vec::new();
        for (account, holder) in holders {
            if matches!(account, Grantee::Account { .. }) && !holder.on_joining.is_empty() {
                let name = install::joining_role_name(account);
                made.push(role(json!({"name": name}), &holder.on_joining));
            }
        }
        let mut rights = Rights::default();
        for kind in self.kinds.own.iter().filter(|kind| kind.namespaced) {
            let right = |verb| Right::new(verb, Target::resource(&kind.group, &kind.plural));
            rights.extend(READS.into_iter().chain(WRITES).map(right));
        }
        if self.options.grants.contains("bind") && !made.is_empty() {
            let bind = Right::new("bind", Target::resource(rbac::GROUP, "clusterroles"));
            rights.add(bind.named(made.iter().map(|one| one.name().into()).collect()));
        }
        let labels = json!({format!("{}admin", aggregate::LABEL_PREFIX): "true"});
        let metadata = json!({"name": self.install.admin_role_name(), "labels": labels});
        made.extend((!rights.is_empty()).then(|| role(metadata, &rights)));
        made
    }

    fn note_foreign_kinds(&mut self, documents: &[Document]) {
        let is_foreign = |one: &&Document| {
            self.kinds.of(one).is_none_or(|kind| {
                !self.kinds.is_built_in(&kind.group, &kind.plural) && !self.kinds.own.contains(kind)
            })
        };
        let objects = Vec::from_iter(documents.iter().filter(is_foreign));
        if !objects.is_empty() && self.options.part() != Some(Part::All) {
            self.record.notes.insert(format!(
                "the tenant needs rights to other projects' kinds, for {}",
                join(objects)
            ));
        }
    }

    fn needs_admin(&self, document: &Document) -> bool {
        let is_foreign = (document.namespace()).is_some_and(|it| !self.tenancy.holds(it));
        let promise = Promise::new(self.tenancy, self.kinds, &[]);
        if document.group() == rbac::GROUP && !self.kinds.is_cluster_scoped(document) {
            is_foreign || self.options.admin.is_some_and(|admin| admin.roles)
        } else {
            !objects::is_left_to_rbac(document, &promise)
        }
    }

    fn split(mut self, mut documents: Vec<Document>, is_output: bool) -> anyhow::Result<Injected> {
        let (admin, part) = (self.options.admin, self.options.part());
        let is_for_admin = Vec::from_iter(documents.iter().map(|one| self.needs_admin(one)));
        // What an administrator may come to apply. In one stream, that is also the Roles.
        let is_judged =
            Vec::from_iter(documents.iter().zip(&is_for_admin).map(|(one, for_admin)| {
                *for_admin || one.group() == rbac::GROUP || part == Some(Part::All)
            }));
        let mut ours = Vec::new();
        for ((document, is_judged), is_for_admin) in
            documents.iter_mut().zip(&is_judged).zip(&is_for_admin)
        {
            if *is_judged {
                document.forget_source();
            }
            if *is_for_admin && admin.is_some() && part != Some(Part::All) {
                // That part is applied first and by itself, and must outlast the tenant's hooks.
                hooks::make_lasting(document);
            }
            if !is_output && (*is_for_admin || document.group() == rbac::GROUP) {
                document.remove(&["metadata", "finalizers"]);
                ours.push(document);
            }
        }
        self.install.stamp(ours)?;
        let judged = documents
            .iter()
            .zip(&is_judged)
            .filter(|(_, is_judged)| **is_judged);
        let audit = self.audit(
            &Vec::from_iter(judged.map(|(one, _)| one.clone())),
            is_output,
        )?;

        let (mut for_user, mut for_admin) = (Vec::new(), Vec::new());
        for (document, is_for_admin) in documents.into_iter().zip(&is_for_admin) {
            let moves = *is_for_admin && admin.is_some();
            if moves { &mut for_admin } else { &mut for_user }.push(document);
        }
        // What others refer to comes first.
        for_admin.sort_by_key(|one| (!one.is("", "Namespace"), !is_definition(one)));
        if !is_output && admin.is_some() {
            self.install.record_aliases(&mut for_admin)?;
            self.install.record_aliases(&mut for_user)?;
        }
        // A post-renderer sees only some of the input, so its revision would prune the real one.
        let commands =
            Commands::of(&for_admin, self.tenancy).filter(|_| part != Some(Part::Tenant));
        let commands = commands.zip(admin);
        let report = Report {
            install: format!("{} in {}", self.install.name, self.install.home),
            audit,
            commands: commands.map(|(it, admin)| it.fitted_to(admin.roles, admin.policies)),
            has_objects_for_admin: is_for_admin.contains(&true),
            record: self.record,
        };
        Ok(Injected {
            for_user,
            for_admin,
            report,
        })
    }

    /// The last word on the output is that of `nsmux audit`, whatever the steps before did.
    fn audit(&mut self, documents: &[Document], is_output: bool) -> anyhow::Result<Audit> {
        let grants = &self.options.grants;
        let audit = Audit::new(documents, self.tenancy, grants)?;
        if !audit.allowed {
            let advice = match is_output {
                true => {
                    "The input is the output of an earlier run; run inject on the original manifests."
                }
                false => "Remove these from the input, or add --grant with each name.",
            };
            bail!("{}\n{advice}", audit.text("the output", false));
        }
        // A part of the input may well lack what a grant is for.
        let is_whole = !is_output && self.options.part() != Some(Part::Tenant);
        if let Some(grant) = grants
            .iter()
            .find(|it| is_whole && !audit.grants().contains(it.as_str()))
        {
            let withheld = self
                .record
                .withheld
                .keys()
                .filter_map(|it| it.grant.as_deref());
            let advice = near_miss(grant, withheld).map(|it| format!("; did you mean {it}?"));
            bail!(
                "--grant: the install has no use for {grant}{}",
                advice.unwrap_or_default()
            );
        }
        if let Some(labels) = &self.tenancy.selector {
            self.record.notes.insert(format!(
                "to follow {}, its accounts may read all Namespace objects",
                labels.pairs().join(",")
            ));
        }
        Ok(audit)
    }
}

//! Says what a finished file gives beyond the promise. It reads the objects as the API server
//! will, and takes no label, comment or name for a sign that `inject` made them.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value;

use super::{
    document::{Document, items},
    gate::{Grants, is_granted},
    guard::Guard,
    kinds::{Kinds, is_definition, is_webhook_configuration},
    promise::{Excess, Place, Promise},
    rbac::{self, Grantee, Right, Rights, RoleIndex, Target, aggregate},
    sections::{Text, join, quoted},
    tenancy::Tenancy,
    webhooks,
};

/// The names of the cluster's own roles and bindings, and how others of them begin.
const RESERVED_NAMES: [&str; 5] = [
    "admin",
    "cluster-admin",
    "edit",
    "extension-apiserver-authentication-reader",
    "view",
];
const RESERVED_PREFIXES: [&str; 2] = ["system:", "kubeadm:"];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    /// Whether every finding is approved.
    pub allowed: bool,
    pub findings: Vec<Finding>,
    pub crds: Vec<String>,
    /// The other objects outside the tenant's namespaces. Like a CRD, each would replace its
    /// namesake, and only a cluster knows whether it has one.
    pub outside: Vec<String>,
    #[serde(skip)]
    tenancy: String,
}

#[derive(Serialize)]
pub struct Finding {
    /// None if no grant can approve it.
    pub grant: Option<String>,
    pub approved: bool,
    /// Completes "it lets the tenant".
    pub allows: String,
    /// The objects that give it.
    pub objects: IndexSet<String>,
}

impl Audit {
    pub fn new(documents: &[Document], tenancy: &Tenancy, grants: &Grants) -> anyhow::Result<Self> {
        aggregate::check_size(documents)?;
        let kinds = Kinds::new(documents)?;
        let mut auditor = Auditor {
            promise: Promise::new(tenancy, &kinds, documents),
            roles: RoleIndex::new(documents),
            guards: Vec::new(),
            found: IndexMap::new(),
        };
        auditor.read(documents)?;
        let findings = auditor.found.into_iter().map(|(excess, objects)| Finding {
            approved: is_granted(&excess, grants),
            grant: excess.grant,
            allows: excess.allows,
            objects,
        });
        let findings = Vec::from_iter(findings);
        let (crds, outside): (Vec<_>, Vec<_>) = (documents.iter())
            .filter(|one| kinds.is_cluster_scoped(one) || !is_within(one, tenancy))
            .partition(|one| is_definition(one));
        Ok(Self {
            allowed: findings.iter().all(|finding| finding.approved),
            findings,
            crds: crds.iter().map(|one| one.name().into()).collect(),
            outside: outside.into_iter().map(describe).collect(),
            tenancy: tenancy.to_string(),
        })
    }

    /// The grants that something in the file relies on.
    pub fn grants(&self) -> IndexSet<&str> {
        let approved = self.findings.iter().filter(|finding| finding.approved);
        approved.filter_map(|it| it.grant.as_deref()).collect()
    }

    /// The first paragraphs of a report on `subject`.
    pub(super) fn verdict(&self, subject: &str, text: &mut Text) {
        let more = match (self.allowed, self.findings.is_empty()) {
            (true, true) => "no more than",
            (true, false) => "only its grants beyond",
            (false, _) => "MORE than",
        };
        text.paragraph(&format!(
            "{subject} gives the tenant {more} the built-in admin role, the install's own kinds \
             and what is known to be harmless. The tenant's namespaces are {}.",
            self.tenancy
        ));
        text.warning(|text| {
            for (heading, approved) in [("Not approved:", false), ("Grants:", true)] {
                let findings = self.findings.iter().filter(|it| it.approved == approved);
                text.list(heading, findings.map(Finding::line));
            }
        });
    }

    pub(super) fn text(&self, subject: &str, is_verbose: bool) -> Text {
        let mut text = Text::default();
        self.verdict(subject, &mut text);
        let crds = (!self.crds.is_empty()).then(|| join(&self.crds));
        text.list(
            "CRDs, which are the install's own only if nobody else has them:",
            crds,
        );
        let outside = self.outside.iter().filter(|_| is_verbose).cloned();
        text.list("Other objects outside the tenant's namespaces:", outside);
        text
    }
}

impl Finding {
    fn line(&self) -> String {
        let first = self.objects.first().map_or("", String::as_str);
        let objects = match self.objects.len() {
            _ if self.approved => String::new(),
            1 => format!(" ({first})"),
            count => format!(" ({first} and {} more)", count - 1),
        };
        match &self.grant {
            Some(grant) => format!("{} lets it {}{objects}", quoted(grant), self.allows),
            None => format!("no grant lets it {}{objects}", self.allows),
        }
    }
}

fn is_within(document: &Document, tenancy: &Tenancy) -> bool {
    (document.namespace()).is_some_and(|namespace| tenancy.holds(namespace))
}

fn describe(document: &Document) -> String {
    match document
        .namespace()
        .filter(|_| !document.kind().starts_with("Cluster"))
    {
        Some(namespace) => format!("{} {namespace}/{}", document.kind(), document.name()),
        None => document.to_string(),
    }
}

struct Auditor<'a> {
    promise: Promise<'a>,
    roles: RoleIndex<'a>,
    guards: Vec<Guard>,
    found: IndexMap<Excess, IndexSet<String>>,
}

impl Auditor<'_> {
    fn read(&mut self, documents: &[Document]) -> anyhow::Result<()> {
        // The policies and bindings that are guards, and the ClusterRoles that a binding is judged by.
        let (mut of_guards, mut bound) = (HashSet::new(), HashSet::new());
        for document in documents {
            self.promise.kinds.check_spelling(document)?;
            if document.kind() == "ValidatingAdmissionPolicy"
                && let Some((guard, binding)) = Guard::read(document, documents)
                && self.is_the_tenants(&guard)
            {
                of_guards.extend([document, binding].map(std::ptr::from_ref));
                for resource in &guard.resources {
                    let (group, resource) = resource.split_once('/').unwrap_or_default();
                    let excess =
                        (self.promise).webhook_resource(&Target::resource(group, resource));
                    self.find(excess, document);
                }
                self.guards.push(guard);
            } else if rbac::is_binding(document) {
                let roles = self.roles.namesakes(document).iter();
                bound.extend(roles.map(|role| std::ptr::from_ref(*role)));
            }
        }
        for document in documents {
            let address = std::ptr::from_ref(document);
            if rbac::is_binding(document) {
                self.identity(document);
                self.binding(document)?;
            } else if rbac::is_role(document) {
                self.identity(document);
                self.role(document, bound.contains(&address))?;
            } else if is_webhook_configuration(document) {
                self.identity(document);
                self.webhooks(document)?;
            } else if !of_guards.contains(&address) {
                self.find(self.promise.object(document), document);
            }
        }
        Ok(())
    }

    fn find(&mut self, excess: Option<Excess>, document: &Document) {
        if let Some(excess) = excess {
            let objects = self.found.entry(excess).or_default();
            objects.insert(describe(document));
        }
    }

    /// Whether a guard restrains none but the tenant, and holds its webhooks to its namespaces.
    fn is_the_tenants(&self, guard: &Guard) -> bool {
        let tenancy = self.promise.tenancy;
        let is_ours = |user: &String| tenancy.controls(&Grantee::from_user_name(user));
        let keeps_selector = || tenancy.keys().iter().all(|key| guard.keys.contains(key));
        let guards_ours = |(target, names): &(Target, Vec<String>)| {
            let own = self.promise.own_names(target);
            names.iter().all(|name| own.contains(name))
        };
        tenancy.holds(&guard.home)
            && guard.objects.iter().all(guards_ours)
            && guard.writers.iter().all(is_ours)
            && (guard.writers.is_empty() || keeps_selector())
    }

    /// Where an object lands, what it replaces there, and whether it can be deleted again.
    fn identity(&mut self, document: &Document) {
        let is_cluster_scoped = self.promise.kinds.is_cluster_scoped(document);
        let is_outside = is_cluster_scoped || !is_within(document, self.promise.tenancy);
        let name = document.name();
        let is_suffixed =
            (name.rsplit_once('.')).is_some_and(|(_, end)| self.promise.tenancy.holds(end));
        let is_reserved = RESERVED_NAMES.contains(&name)
            || (RESERVED_PREFIXES.iter().any(|it| name.starts_with(it)) && !is_suffixed);
        let excess = if !is_cluster_scoped && document.namespace().is_none() {
            Promise::homeless()
        } else if document.text(&["metadata", "name"]).is_none() {
            Excess::unbounded("make an object whose name nobody knows")
        } else if is_outside && is_reserved {
            Excess::unbounded("replace one of the cluster's own roles or bindings")
        } else if is_outside && !items(document.get(&["metadata", "finalizers"])).is_empty() {
            Excess::unbounded("keep an object in force after its deletion, with a finalizer")
        } else {
            return;
        };
        self.find(Some(excess), document);
    }

    fn role(&mut self, role: &Document, is_bound: bool) -> anyhow::Result<()> {
        if role.get(&["aggregationRule"]).is_some() {
            let allows = "hold whatever the cluster's other roles allow, by aggregation";
            self.find(Some(Excess::unbounded(allows)), role);
        }
        let (place, rights) = (self.promise.place_of(role), own_rights(role)?);
        // A binding says where a ClusterRole takes effect, unless its labels add to that.
        if !(is_bound && rbac::is_cluster_role(role) && place == Place::Tenant) {
            self.rights(&rights, place, None, role);
        }
        Ok(())
    }

    fn binding(&mut self, binding: &Document) -> anyhow::Result<()> {
        let place = self.promise.place_of(binding);
        let mut rights = Rights::default();
        match self.roles.namesakes(binding) {
            [] => rights = rbac::rights_of_absent_role(binding),
            roles => {
                for role in roles.iter().filter(|role| rbac::is_cluster_role(role)) {
                    rights.extend(own_rights(role)?.iter().cloned());
                }
            }
        }
        // A later file could fill that role, and would be judged without this binding.
        if matches!(place, Place::Foreign(_))
            && self.roles.of(binding).is_some_and(rbac::is_cluster_role)
        {
            let allows = "bind a ClusterRole of its own in another's namespace";
            self.find(Some(Excess::unbounded(allows)), binding);
        }
        let subjects = rbac::bound(binding)?;
        // The tenant could bind anybody in its own namespaces.
        for subject in subjects.iter().filter(|_| place != Place::Tenant) {
            self.find(self.promise.subject(subject), binding);
        }
        self.rights(&rights, place, Some(&subjects), binding);
        Ok(())
    }

    fn rights(
        &mut self,
        rights: &Rights,
        place: Place,
        holders: Option<&[Grantee]>,
        document: &Document,
    ) {
        for right in rights.iter().flat_map(Right::each_verb) {
            let is_guarded = |holder| self.guards.iter().any(|it| it.covers(holder, &right));
            let is_guarded = holders.is_some_and(|holders| holders.iter().all(is_guarded));
            self.find(self.promise.right(&right, place, is_guarded), document);
        }
    }

    fn webhooks(&mut self, configuration: &Document) -> anyhow::Result<()> {
        for webhook in configuration.parse::<Vec<Value>>(&["webhooks"])? {
            if !(self.promise.tenancy).bounds(webhook.get("namespaceSelector")) {
                let allows = "see and refuse or change writes in other tenants' namespaces";
                self.find(Some(Excess::unbounded(allows)), configuration);
            }
            let server = self.promise.webhook_server(configuration, &webhook);
            self.find(server, configuration);
            for rule in items(webhook.get("rules")) {
                for target in webhooks::targets(rule).map_err(|why| configuration.error(why))? {
                    self.find(self.promise.webhook_resource(&target), configuration);
                }
            }
        }
        Ok(())
    }
}

/// Without those of any parts, which are judged as roles of their own.
fn own_rights(role: &Document) -> anyhow::Result<Rights> {
    Ok(Rights::of(&aggregate::rules(role, &[])?))
}

//! Turns ClusterRoles and their bindings into Roles and RoleBindings, with the rights that pass
//! the gate. `remainder` then decides on those that no Role can grant.

mod holder;
mod maker;
mod reach;
mod remainder;

use std::collections::{BTreeMap, BTreeSet};

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use self::maker::{Grant, Maker};
pub use self::{
    holder::Holder,
    reach::Reach,
    remainder::{Choices, Remainder, StandIn},
};
use super::{
    Notes,
    document::Document,
    gate::Gate,
    install::Install,
    promise::{Excess, Place},
    rbac::{self, GROUP, Grantee, Right, Rights, RoleIndex, Target, aggregate},
    sections::join,
};

pub struct Conversion<'a> {
    pub reach: &'a Reach<'a>,
    pub install: &'a Install,
    /// The accounts that run beside a sidecar.
    pub workloads: &'a [Grantee],
    /// The subjects that get Roles, if not all that the gate admits.
    pub only: Option<&'a [Grantee]>,
    /// Whether the input may lack CRDs that the administrator's part was made with.
    pub may_lack_crds: bool,
    /// Whether a program runs without the namespaced kinds that are withheld from its watches.
    pub assumes_optional: bool,
}

#[derive(Default)]
pub struct Converted {
    /// Each with whether the conversion made it.
    pub documents: Vec<(Document, bool)>,
    pub holders: IndexMap<Grantee, Holder>,
    /// The resources that were taken to be namespaced, for want of their CRD.
    pub guessed: IndexSet<String>,
    /// The ClusterRoles that were taken out, though an account may bind them at run time.
    pub bindable: Vec<Document>,
}

impl Conversion<'_> {
    pub fn run(
        &self,
        input: &[Document],
        gate: &mut Gate,
        notes: &mut Notes,
    ) -> anyhow::Result<Converted> {
        let mut converter = Converter {
            options: self,
            input,
            roles: RoleIndex::new(input),
            gate,
            notes,
            maker: Maker::new(input),
            replaced: BTreeSet::new(),
            converted: Converted::default(),
        };
        let mut documents = Vec::new();
        for document in input {
            let rest = if rbac::is_binding(document) {
                converter.binding(document)?
            } else if document.is(GROUP, "Role") {
                converter.role(document)?
            } else {
                Some(document.clone())
            };
            documents.extend(rest.map(|rest| (rest, false)));
            documents.extend(converter.maker.made.drain(..).map(|made| (made, true)));
        }
        for (document, is_made) in documents {
            if rbac::is_cluster_role(&document) {
                converter.cluster_role(document)?;
            } else {
                converter.converted.documents.push((document, is_made));
            }
        }
        Ok(converter.converted)
    }
}

struct Converter<'a, 'g> {
    options: &'a Conversion<'a>,
    input: &'a [Document],
    roles: RoleIndex<'a>,
    gate: &'a mut Gate<'g>,
    notes: &'a mut Notes,
    maker: Maker,
    /// The ClusterRoles that a binding of the input referred to, and their parts.
    replaced: BTreeSet<String>,
    converted: Converted,
}

impl Converter<'_, '_> {
    /// Returns the binding if it stays as it is.
    fn binding(&mut self, binding: &Document) -> anyhow::Result<Option<Document>> {
        let (place, role) = (self.gate.promise.place_of(binding), self.roles.of(binding));
        let mut subjects = rbac::bound(binding)?;
        subjects.retain(|subject| match self.options.only {
            Some(only) => only.contains(subject),
            None if place == Place::Tenant => true,
            None => (self.gate).admits(self.gate.promise.subject(subject), binding),
        });
        let subjects = Vec::from_iter(IndexSet::<Grantee>::from_iter(subjects));
        if let Some(role) = role.filter(|role| rbac::is_cluster_role(role)) {
            self.replace(role)?;
        }
        let mut holders = IndexSet::<Grantee>::from_iter(subjects.iter().cloned());
        holders.extend(self.workloads_among(&subjects));
        let (asked, mut spelt) = (self.roles.rights_of(binding)?, Vec::new());
        for holder in &holders {
            spelt = self.gate.spell_out(&asked, holder);
        }
        let kept = self.admit(&spelt, place, &holders, binding);
        for holder in holders {
            let record = self.converted.holders.entry(holder).or_default();
            record.add(binding, place, &spelt, &kept, self.options.reach);
        }
        if place == Place::Tenant && role.is_some_and(|role| role.kind() == "Role") {
            return Ok(Some(binding.clone()));
        }
        self.maker.release(binding);
        let (mut suffix, mut shares) = (String::new(), BTreeMap::new());
        if let Place::Foreign(_) = place {
            // Another tenant's file would have the same names there.
            suffix = format!(".{}", self.options.install.home);
            role.into_iter().for_each(|role| self.maker.release(role));
        }
        match binding.namespace().filter(|_| place != Place::Cluster) {
            Some(namespace) => drop(shares.insert(namespace.to_owned(), kept)),
            None if place == Place::Cluster => shares = self.spread(&kept, &subjects, binding)?,
            None => {}
        }
        let grant = Grant {
            role,
            binding,
            grantees: &subjects,
            suffix: &suffix,
        };
        for (namespace, rights) in shares.iter().filter(|(_, rights)| !rights.is_empty()) {
            self.maker.grant(grant, namespace, rights);
        }
        Ok(None)
    }

    fn replace(&mut self, role: &Document) -> anyhow::Result<()> {
        let parts = aggregate::parts(role, self.input)?;
        (self.replaced).extend(parts.iter().map(|part| part.name().to_owned()));
        if role.get(&["aggregationRule"]).is_some() {
            self.notes.insert(format!(
                "{role} is aggregated; its Roles get only the rules that are in the input"
            ));
        }
        Ok(())
    }

    /// The accounts of workloads among these subjects, also those that only a group names.
    fn workloads_among(&self, subjects: &[Grantee]) -> Vec<Grantee> {
        let mut workloads = self.options.workloads.to_vec();
        workloads.retain(|account| subjects.iter().any(|subject| subject.covers(account)));
        workloads
    }

    /// The rights that Roles will grant for a binding.
    fn admit(
        &mut self,
        spelt: &[(Right, bool)],
        place: Place,
        holders: &IndexSet<Grantee>,
        binding: &Document,
    ) -> Rights {
        let leases = Target::resource("coordination.k8s.io", "leases");
        let is_workload = holders.iter().any(|it| self.options.workloads.contains(it));
        let elects = matches!(place, Place::Foreign(_))
            && (spelt.iter()).any(|(right, _)| right.target == leases && !right.reads());
        let mut kept = Rights::default();
        for (right, is_named) in spelt {
            let (promise, target) = (&self.gate.promise, &right.target);
            if !promise.is_local(right) {
                continue;
            }
            let (group, plural, _) = target.parts().unwrap_or_default();
            let is_custom = group.contains('.') && !promise.kinds.is_built_in(group, plural);
            let in_role = if place == Place::Cluster {
                Place::Tenant
            } else {
                place
            };
            let refused = promise.right(right, in_role, false);
            let Some(excess) = refused.filter(|excess| !self.gate.is_granted(excess)) else {
                if is_custom && !promise.kinds.knows(group, plural) {
                    let kind = Target::resource(group, plural).to_string();
                    self.converted.guessed.insert(kind);
                }
                kept.add(right.clone());
                continue;
            };
            let is_kept_everywhere = place == Place::Cluster
                && self
                    .gate
                    .passes(promise.right(right, Place::Cluster, false));
            // No API server has served this group since 1.22.
            let is_void = group == "extensions";
            if !is_named
                || is_void
                || is_kept_everywhere
                || (is_custom && self.options.may_lack_crds)
            {
                continue;
            }
            let is_served = is_custom || promise.kinds.is_built_in(group, plural);
            if is_workload && elects && *target == leases {
                let namespace = binding.namespace().unwrap_or_default();
                let need = format!("It elects its leader with a Lease in {namespace}.");
                let remedy = "Better, make its own namespace that of the election, in the vendor's settings.";
                self.gate.require(excess, need, remedy);
            } else if is_workload
                && is_served
                && !self.options.assumes_optional
                && in_role == Place::Tenant
                && right.verb == "watch"
                && right.lists()
            {
                self.require_watch(excess);
            } else {
                (holders.iter()).for_each(|holder| self.gate.withhold(excess.clone(), holder));
            }
        }
        kept
    }

    fn require_watch(&mut self, excess: Excess) {
        self.gate.require(
            excess,
            "It watches namespaced kinds that are neither its own nor covered by the built-in admin \
             role, and would wait for them for ever."
                .into(),
            "If a kind is the install's own, add its CRD to the input. If the cluster lacks \
             these kinds, or the vendor's settings leave them unused, add --assume-optional.",
        );
    }

    /// What goes into each namespace for a ClusterRoleBinding. A workload keeps all its rights in
    /// its own namespace, and any other account those for leader election.
    fn spread(
        &mut self,
        rights: &Rights,
        subjects: &[Grantee],
        binding: &Document,
    ) -> anyhow::Result<BTreeMap<String, Rights>> {
        let reach = self.options.reach;
        let [kind, role] = rbac::reference(binding);
        if rights
            .iter()
            .any(|it| matches!(it.target, Target::AbsentRole { .. }))
        {
            if reach.selector.is_some() {
                return Err(binding.error(format!(
                    "with a selector, all of an account's rules go into one ClusterRole; add {kind} {role} to the input"
                )));
            } else if !reach.exceptions.is_empty() {
                self.notes.insert(format!(
                    "{kind} {role} is not in the input, so its RoleBindings ignore per-kind sets"
                ));
            }
        }
        let mut shares = reach.spread(rights);
        let workloads = self.workloads_among(subjects);
        let leases = rights.filtered(|it| matches!(it.target.parts(), Some((_, "leases", _))));
        for home in subjects.iter().filter_map(Grantee::home) {
            if workloads.iter().any(|account| account.home() == Some(home)) {
                shares.insert(home.into(), rights.clone());
            } else if self.gate.promise.tenancy.holds(home) {
                let there = shares.entry(home.into()).or_default();
                there.extend(leases.iter().cloned());
            }
        }
        Ok(shares)
    }

    /// What passes of a role's rights. Its bindings have recorded what does not.
    fn passing(&mut self, role: &Document, place: Place) -> anyhow::Result<(Rights, bool)> {
        let asked = Rights::of(&aggregate::rules(role, self.input)?);
        let spelt = self.gate.spelt(&asked).into_iter().map(|(right, _)| right);
        let promise = &self.gate.promise;
        let passes =
            |it: &Right| promise.is_local(it) && self.gate.passes(promise.right(it, place, false));
        let kept = Rights::from_iter(spelt.filter(passes));
        let is_whole = kept.iter().eq(asked.iter());
        Ok((kept, is_whole))
    }

    /// One outside the tenant's namespaces is made anew for its bindings.
    fn role(&mut self, role: &Document) -> anyhow::Result<Option<Document>> {
        if self.gate.promise.place_of(role) != Place::Tenant {
            return Ok(None);
        }
        Ok(Some(match self.passing(role, Place::Tenant)? {
            (_, true) => role.clone(),
            (kept, false) => role.clone().with("rules", json!(kept.rules())),
        }))
    }

    /// Keeps what is harmless of one that adds to the cluster's roles, or that people may bind.
    fn cluster_role(&mut self, mut role: Document) -> anyhow::Result<()> {
        let extends =
            (aggregate::labels(&role).iter()).any(|it| it.starts_with(aggregate::LABEL_PREFIX));
        let is_replaced = self.replaced.contains(role.name()) && !extends;
        let is_bindable =
            is_replaced && (self.converted.holders.values()).any(|it| it.may_bind(role.name()));
        if is_replaced && !is_bindable {
            return Ok(());
        }
        let original = role.clone();
        if !extends {
            role.retain("labels", aggregate::is_descriptive);
        }
        let (kept, _) = self.passing(&original, self.gate.promise.place_of(&role))?;
        role.remove(&["aggregationRule"]);
        let mut role = role.with("rules", json!(kept.rules()));
        if kept.is_empty() {
            let labels = aggregate::labels(&original).into_iter();
            let extended = join(labels.filter_map(|it| it.strip_prefix(aggregate::LABEL_PREFIX)));
            let allows = format!("add to the roles {extended}, beyond the install's own kinds");
            if extends {
                self.gate.withhold(Excess::unbounded(allows), &original);
            }
        } else if is_bindable {
            self.converted.bindable.push(role);
        } else {
            self.options.install.rename(&mut role)?;
            self.converted.documents.push((role, false));
        }
        Ok(())
    }
}

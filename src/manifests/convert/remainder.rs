//! Decides on the rights that no Role can grant: an administrator grants them, the sidecar stands
//! in for them, or they are withheld.

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::{holder::Holder, reach::Reach};
use crate::{
    config::{ClusterKinds, WhenForbidden},
    manifests::{
        document::{Document, Mapping},
        gate::Gate,
        install::Install,
        kinds::DEFINITIONS,
        promise::{self, Excess, Place},
        rbac::{self, Grantee, READS, Right, Rights, Target, WRITES},
    },
    wire::Resource,
};

/// Cluster-scoped kinds that namespaced objects refer to, with the rights to delete those objects.
/// A program that has one may take an object whose referent is missing for garbage.
const REFERRED_TO: [(&str, &str, &[&str]); 3] = [
    ("nodes", "pods", &["delete", "deletecollection"]),
    ("nodes", "pods/eviction", &["create"]),
    (
        "persistentvolumes",
        "persistentvolumeclaims",
        &["delete", "deletecollection"],
    ),
];

/// How the sidecar answers list and watch of a cluster-scoped kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StandIn {
    VirtualNamespaces,
    Empty(Resource),
    /// With copies of the input's objects.
    Static(Resource),
    /// With the real objects of these names.
    Named(Resource, Vec<String>),
}

/// What becomes of one subject's rights.
#[derive(Default)]
pub struct Remainder {
    /// For the administrator's part, with the annotations of the hook that they are for.
    granted: Vec<(Mapping, Rights)>,
    pub stand_ins: IndexSet<StandIn>,
}

impl Remainder {
    pub fn rights(&self) -> impl Iterator<Item = &Right> {
        self.granted.iter().flat_map(|(_, rights)| rights.iter())
    }

    /// The ClusterRoles and bindings that grant it.
    pub fn documents(&self, holder: &Grantee, install: &Install) -> Vec<Document> {
        let mut made = Vec::new();
        for (timing, rights) in &self.granted {
            let mut name = install.remainder_name(holder);
            name += if timing.is_empty() { "" } else { ":hook" };
            let object = |kind, name: &str| match timing.is_empty() {
                true => rbac::object(kind, json!({"name": name})),
                false => rbac::object(kind, json!({"name": name, "annotations": timing})),
            };
            let binding = |name: &str, role| {
                object("ClusterRoleBinding", name)
                    .with("roleRef", rbac::role_ref("ClusterRole", role))
                    .with("subjects", json!([holder.subject()]))
            };
            let rules = rights.rules();
            if !rules.is_empty() {
                made.push(object("ClusterRole", &name).with("rules", json!(rules)));
                made.push(binding(&name, &name));
            }
            for right in rights.iter() {
                if let Target::AbsentRole { name: role, .. } = &right.target {
                    made.push(binding(&format!("{name}:{role}"), role));
                }
            }
        }
        made
    }
}

pub struct Choices<'a> {
    pub reach: &'a Reach<'a>,
    /// The install as its vendor wrote it.
    pub input: &'a [Document],
    /// Whether there is an administrator's part.
    pub has_admin: bool,
    pub has_policies: bool,
    pub stand_ins: bool,
}

impl Choices<'_> {
    pub fn decide(
        &self,
        subject: &Grantee,
        holder: &Holder,
        has_sidecar: bool,
        gate: &mut Gate,
    ) -> Remainder {
        let mut decision = Decision {
            choices: self,
            subject,
            holder,
            has_sidecar,
            gate,
        };
        let mut remainder = Remainder::default();
        for asked in holder.cluster_wide.values() {
            let rights = (asked.rights.iter()).flat_map(|(it, named)| decision.admit(it, *named));
            (remainder.granted).push((asked.timing.clone(), rights.collect()));
        }
        if !has_sidecar {
            return remainder;
        }
        let all = holder.cluster_wide.values().flat_map(|asked| &asked.rights);
        // Each kind that is listed, and whether a rule names it for a watch.
        let mut listed: IndexMap<&Target, bool> = IndexMap::new();
        for (right, is_named) in all.filter(|(right, _)| right.lists()) {
            *listed.entry(&right.target).or_default() |= *is_named && right.verb == "watch";
        }
        let granted = Rights::from_iter(remainder.rights().cloned());
        for (target, is_watched) in listed {
            (remainder.stand_ins).extend(decision.stand_in(target, is_watched, &granted));
        }
        if self.reach.selector.is_some() {
            if !holder.cluster_wide.contains_key(&false) {
                remainder.granted.push(Default::default());
            }
            for (_, rights) in &mut remainder.granted {
                rights.extend(READS.map(|verb| Right::new(verb, Target::parse("namespaces"))));
            }
        }
        remainder
    }
}

struct Decision<'a, 'g> {
    choices: &'a Choices<'a>,
    subject: &'a Grantee,
    holder: &'a Holder,
    has_sidecar: bool,
    gate: &'a mut Gate<'g>,
}

impl Decision<'_, '_> {
    fn judge(&self, right: &Right) -> Option<Excess> {
        let is_guarded = self.choices.has_policies
            && matches!(self.subject, Grantee::Account { .. })
            && self.gate.promise.tenancy.controls(self.subject);
        self.gate.promise.right(right, Place::Cluster, is_guarded)
    }

    /// What is granted cluster-wide for a right that was asked for.
    fn admit(&mut self, asked: &Right, is_named: bool) -> Vec<Right> {
        let as_asked = self.judge(asked);
        let is_granted = as_asked.as_ref().is_some_and(|it| self.gate.is_granted(it));
        let names = match self.given_names(asked) {
            given if !given.is_empty() => given,
            _ if is_granted || as_asked.is_none() => Vec::new(),
            _ => self.own_names(asked),
        };
        let mut rights = vec![asked.clone()];
        if !names.is_empty() {
            // The sidecar makes such a list from one read and watch for each name.
            let verbs = if asked.lists() {
                READS.to_vec()
            } else {
                vec![asked.verb.as_str()]
            };
            let named = |verb| Right::new(verb, asked.target.clone()).named(names.clone());
            rights = verbs.into_iter().map(named).collect();
        }
        let is_local = self.gate.promise.is_local(asked);
        let excess = match rights.first().and_then(|right| self.judge(right)) {
            _ if promise::is_public(asked) => return Vec::new(),
            Some(excess) if self.gate.is_granted(&excess) => return rights,
            None if self.choices.has_admin => return rights,
            Some(excess) if self.choices.has_admin || names.is_empty() => excess,
            _ => {
                let resource = self.gate.promise.short_name(&asked.target);
                Excess::unbounded(format!("use {resource} without an administrator's part"))
            }
        };
        let is_unguarded = (excess.grant.as_ref()).is_some_and(|it| it.starts_with("unguarded:"));
        if is_named && is_unguarded && self.choices.has_admin && self.has_sidecar {
            let need = format!("{} writes its CA into objects of its own.", self.subject);
            let remedy = "Better, leave out --no-policies, which takes Kubernetes 1.30.";
            self.gate.require(excess, need, remedy);
        } else if is_named && !is_local {
            self.gate.withhold(excess, self.subject);
        }
        Vec::new()
    }

    fn kind(&self, target: &Target) -> Resource {
        let (group, plural, _) = target.parts().unwrap_or_default();
        self.gate.promise.kinds.by_plural(group, plural)
    }

    /// The names by which the user's settings serve a kind that this right lists.
    fn given_names(&self, right: &Right) -> Vec<String> {
        if !right.lists() || !self.has_sidecar {
            return Vec::new();
        }
        let reach = self.choices.reach;
        let kinds = ClusterKinds::new(reach.settings, &reach.kinds.catalog);
        let kind = kinds.get(&self.kind(&right.target));
        let names = kind.into_iter().flat_map(|kind| kind.names);
        names.map(|name| name.to_string()).collect()
    }

    /// The objects that a right to webhook configurations, CRDs or APIServices is narrowed to.
    fn own_names(&self, right: &Right) -> Vec<String> {
        let promise = &self.gate.promise;
        let is_narrowed = self.has_sidecar && (right.reads() || right.updates());
        if !is_narrowed || !promise::holds_ca_bundles(&right.target) {
            return Vec::new();
        }
        let mut names = IndexSet::<String>::from_iter(promise.own_names(&right.target));
        if right.reads() && right.target == Target::resource(DEFINITIONS.0, DEFINITIONS.1) {
            // A program may find the custom kinds that it lists through their CRDs.
            let asked = self
                .holder
                .cluster_wide
                .values()
                .flat_map(|it| it.rights.keys());
            let granted = asked.filter(|it| it.lists() && self.gate.passes(self.judge(it)));
            let listed = (self.holder.in_roles.iter().filter(|it| it.lists())).chain(granted);
            let is_custom = |target: &&Target| {
                let (group, plural, _) = target.parts().unwrap_or_default();
                group.contains('.') && !promise.kinds.is_built_in(group, plural)
            };
            names.extend((listed.map(|it| &it.target).filter(is_custom)).map(Target::to_string));
        }
        names.retain(|name| right.names.is_empty() || right.names.contains(name));
        names.into_iter().collect()
    }

    fn stand_in(&mut self, target: &Target, is_watched: bool, granted: &Rights) -> Option<StandIn> {
        let (kind, list) = (self.kind(target), Right::new("list", target.clone()));
        let excess = self.judge(&list);
        let is_review = !kind.supports("list") && kind.plural.ends_with("reviews");
        let is_granted = excess.as_ref().is_some_and(|it| self.gate.is_granted(it));
        if kind.namespaced || is_review || is_granted {
            return None;
        }
        let named = granted
            .iter()
            .find(|it| it.target == *target && it.verb == "list");
        let has_objects = (self.choices.input.iter()).any(|it| it.is(&kind.group, &kind.kind));
        let refusal = if !self.given_names(&list).is_empty() {
            Some("--names serves it from the real objects".into())
        } else if self.is_answered(&kind) {
            self.make_up_for(excess);
            return None;
        } else if let Some(named) = named.filter(|it| !it.names.is_empty()) {
            return Some(StandIn::Named(kind, named.names.clone()));
        } else if !self.choices.stand_ins {
            Some("--stand-ins is false".into())
        } else {
            self.hazard(target, granted)
        };
        let Some(why) = refusal else {
            self.make_up_for(excess);
            return Some(match () {
                () if kind.is_namespaces() => StandIn::VirtualNamespaces,
                // A copy would never show the caBundle that the real object gets.
                () if has_objects && !promise::holds_ca_bundles(target) => StandIn::Static(kind),
                () => StandIn::Empty(kind),
            });
        };
        if let Some(excess) = excess.filter(|_| is_watched) {
            let name = self.gate.promise.short_name(target);
            let need = format!(
                "{} watches {name}, which gets no stand-in: {why}.",
                self.subject
            );
            let remedy = match kind.is_namespaces() {
                true => "Or add --virtual-namespaces, which shows it the set.".into(),
                false => {
                    format!("Or add --empty {name}, if you know that seeing none does no harm.")
                }
            };
            self.gate.require(excess, need, remedy);
        }
        None
    }

    fn make_up_for(&mut self, excess: Option<Excess>) {
        if let Some(excess) = excess {
            self.gate.make_up_for(&excess, self.subject);
        }
    }

    /// Why a program might do harm if it saw fewer of a kind than there are.
    fn hazard(&self, target: &Target, granted: &Rights) -> Option<String> {
        let writes_any = granted.filtered(|it| it.names.is_empty());
        if writes_any.allow(&WRITES, target) {
            return Some("it may write them, and would act on what it fails to see".into());
        }
        let mut referred_to = REFERRED_TO
            .iter()
            .filter(|it| Target::parse(it.0) == *target);
        let (_, objects, _) = referred_to.find(|(_, objects, verbs)| {
            self.holder.in_roles.allow(verbs, &Target::parse(objects))
        })?;
        let objects = objects.trim_end_matches("/eviction");
        Some(format!(
            "it may delete {objects}, and could take those for orphans"
        ))
    }

    /// Whether the user's own settings stand in for the kind.
    fn is_answered(&self, kind: &Resource) -> bool {
        let Reach {
            settings, kinds, ..
        } = self.choices.reach;
        settings.when_forbidden(&kinds.catalog, kind) != WhenForbidden::Fail
            || (kind.is_namespaces() && settings.virtual_namespaces)
    }
}

//! Decides what becomes of the rights that no Role can grant: an administrator grants them, the
//! sidecar stands in for them, or they are dropped.

use indexmap::IndexSet;

use super::{
    Reach,
    meaning::{self, ADMISSION},
    rights::{READS, Right, Rights, Target, describe},
};
use crate::{
    config::{ClusterKinds, WhenForbidden},
    manifests::Document,
    wire::Resource,
};

/// How the sidecar answers list and watch of a cluster-scoped kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StandIn {
    VirtualNamespaces,
    Empty(Resource),
    /// With copies of the install's own objects.
    Static(Resource),
    /// With the real objects of these names, which are the install's own.
    Named(Resource, Vec<String>),
}

/// What becomes of one account's rights.
#[derive(Default)]
pub struct Remainder {
    /// For the administrator's file.
    pub granted: Rights,
    pub stand_ins: IndexSet<StandIn>,
    /// Each with the reason, if there is a particular one.
    dropped: Vec<(Right, &'static str)>,
    lost: Rights,
}

impl Remainder {
    /// Says what is dropped.
    pub fn dropped(&self) -> Vec<String> {
        describe(self.dropped.iter().map(|(right, why)| {
            let need = meaning::need(right, &self.lost);
            let remarks = [*why].into_iter().chain(need.as_deref());
            let remarks: Vec<&str> = remarks.filter(|text| !text.is_empty()).collect();
            (right.clone(), remarks.join("; "))
        }))
    }

    /// Whether the account may change objects that hold a `caBundle`.
    pub fn writes_ca_bundles(&self) -> bool {
        (self.granted.iter()).any(|right| meaning::holds_ca_bundles(&right) && !right.only_reads())
    }

    fn drop(&mut self, right: Right, why: &'static str) {
        if !right.verbs.is_empty() {
            self.dropped.push((right, why));
        }
    }
}

pub struct Choices<'a> {
    pub reach: &'a Reach<'a>,
    /// The install, whose cluster-scoped objects are its own.
    pub documents: &'a [Document],
    /// Whether there is an administrator's file.
    pub has_admin: bool,
    pub stand_ins: bool,
}

impl Choices<'_> {
    /// For an account that runs beside the sidecar.
    pub fn sort(&self, lost: &Rights) -> Remainder {
        let mut remainder = Remainder {
            lost: lost.clone(),
            ..Remainder::default()
        };
        for right in lost.iter() {
            let (group, plural, _) = right.target.parts().unwrap_or_default();
            // Every account may ask about itself.
            if plural.starts_with("selfsubject") {
                continue;
            }
            self.offer(self.by_given_names(&right), &mut remainder);
            let only_reads = lost.on(group, plural).all(|right| right.only_reads());
            if self.has_admin && meaning::holds_ca_bundles(&right) && !only_reads {
                self.narrow_to_own(&right, &mut remainder);
            } else {
                let right = self.stand_in(right, only_reads, &mut remainder);
                self.offer(right, &mut remainder);
            }
        }
        remainder
    }

    /// What a right to list a kind comes down to, if the user's settings serve that kind by name.
    fn by_given_names(&self, right: &Right) -> Right {
        let (group, plural, _) = right.target.parts().unwrap_or_default();
        let names = self.given_names(&self.reach.kinds.by_plural(group, plural));
        let verbs = READS.iter().filter(|_| right.lists() && !names.is_empty());
        Right {
            target: right.target.clone(),
            verbs: verbs.map(|&verb| verb.into()).collect(),
            names,
        }
    }

    fn given_names(&self, kind: &Resource) -> Vec<String> {
        let kinds = ClusterKinds::new(self.reach.settings, &self.reach.kinds.catalog);
        let names = kinds.get(kind).into_iter().flat_map(|kind| kind.names);
        names.map(|name| name.to_string()).collect()
    }

    /// Returns the part of the right that no stand-in covers.
    fn stand_in(&self, right: Right, only_reads: bool, remainder: &mut Remainder) -> Right {
        let Some((group, plural, _)) = right.target.parts().filter(|_| right.lists()) else {
            return right;
        };
        let (kinds, applies) = (self.reach.kinds, self.stand_ins && only_reads);
        let listed = match plural {
            "*" => (kinds
                .cluster_scoped_in(group)
                .filter(|kind| kind.supports("list"))
                .cloned())
            .collect(),
            _ => vec![kinds.by_plural(group, plural)],
        };
        for kind in listed
            .into_iter()
            .filter(|kind| !self.is_answered(kind) && self.given_names(kind).is_empty())
        {
            if !applies {
                return right;
            }
            // Under a wildcard, another rule may write this kind.
            if !(remainder.lost.on(&kind.group, &kind.plural)).all(|right| right.only_reads()) {
                continue;
            }
            remainder.stand_ins.insert(if is_namespaces(&kind) {
                StandIn::VirtualNamespaces
            } else if self.own_names(&kind).is_empty() || plural == "*" || holds_ca_bundles(&kind) {
                StandIn::Empty(kind)
            } else {
                StandIn::Static(kind)
            });
        }
        right.filtered(|verb| verb != "list" && verb != "watch")
    }

    /// Whether the user's own settings stand in for the kind.
    fn is_answered(&self, kind: &Resource) -> bool {
        let settings = self.reach.settings;
        settings.when_forbidden(&self.reach.kinds.catalog, kind) != WhenForbidden::Fail
            || (is_namespaces(kind) && settings.virtual_namespaces)
    }

    fn offer(&self, right: Right, remainder: &mut Remainder) {
        let (group, plural, _) = right.target.parts().unwrap_or_default();
        if matches!(right.target, Target::AbsentRole(_)) {
            remainder.drop(right, "at cluster scope, as that role is not in the input");
        } else if plural == "*" {
            remainder.drop(right, "as far as they are cluster-scoped");
        } else if matches!(plural, "users" | "groups" | "uids" | "userextras")
            && matches!(group, "" | "authentication.k8s.io")
        {
            remainder.drop(right, "impersonation would hand over the cluster");
        } else if !self.has_admin {
            remainder.drop(right, "");
        } else if group == ADMISSION && !right.only_reads() {
            let (reads, writes) = split_reads(&right);
            remainder.granted.add(reads);
            remainder.drop(writes, "it could lift the limits on its own webhooks");
        } else if (group, plural) == ("", "namespaces") && !right.only_reads() {
            self.narrow_to_set(&right, remainder);
        } else {
            remainder.granted.add(right);
        }
    }

    fn narrow_to_set(&self, right: &Right, remainder: &mut Remainder) {
        let (reads, writes) = split_reads(right);
        remainder.granted.add(reads);
        let set = Vec::from_iter(self.reach.namespaces());
        let changes = limit(&writes, set, remainder, "those are not in the set");
        remainder.granted.add(changes.filtered(is_update));
        remainder.drop(writes.filtered(|verb| !is_update(verb)), "the set is fixed");
    }

    fn narrow_to_own(&self, right: &Right, remainder: &mut Remainder) {
        const ABSENT: &str = "the input has no such object";
        let (group, plural, subresource) = right.target.parts().unwrap_or_default();
        let kind = self.reach.kinds.by_plural(group, plural);
        let own = self.own_names(&kind);
        let (reads, writes) = split_reads(right);
        let updates = writes.filtered(|verb| is_update(verb) && subresource.is_empty());
        let others = writes.filtered(|verb| !updates.allows(verb));
        remainder.drop(others, "only the administrator does that");
        let updates = limit(&updates, own.clone(), remainder, ABSENT);
        remainder.granted.add(updates);

        let mut reads = reads.filtered(|verb| verb == "get" || !self.is_answered(&kind));
        if reads.lists() && own.is_empty() {
            remainder.stand_ins.insert(StandIn::Empty(kind.clone()));
            reads = reads.filtered(|verb| verb == "get");
        } else if reads.lists() {
            remainder
                .stand_ins
                .insert(StandIn::Named(kind.clone(), own.clone()));
            reads.verbs = READS.map(String::from).into();
        }
        // Helm keeps a chart's CRDs from a post-renderer, and their schemas are no secret.
        let lacks_its_crds = own.is_empty() && plural == "customresourcedefinitions";
        if reads.names.is_empty() && !lacks_its_crds {
            reads = limit(&reads, own, remainder, ABSENT);
        }
        remainder.granted.add(reads);
    }

    fn own_names(&self, kind: &Resource) -> Vec<String> {
        let own = (self.documents.iter()).filter(|object| object.is(&kind.group, &kind.kind));
        let names: IndexSet<&str> = own.map(Document::name).collect();
        names.into_iter().map(String::from).collect()
    }
}

/// The right on just those of `allowed` that it covers. What else it names is dropped.
fn limit(
    right: &Right,
    allowed: Vec<String>,
    remainder: &mut Remainder,
    why: &'static str,
) -> Right {
    let (names, beyond) = match right.names.as_slice() {
        [] => (allowed, Vec::new()),
        named => (named.iter().cloned()).partition(|name| allowed.contains(name)),
    };
    if names.is_empty() || !beyond.is_empty() {
        let names = beyond;
        remainder.drop(
            Right {
                names,
                ..right.clone()
            },
            why,
        );
    }
    // Without names, a rule would be for every object.
    let limited = right.filtered(|_| !names.is_empty());
    Right { names, ..limited }
}

/// The verbs that read and those that do not, with `*` spelt out.
fn split_reads(right: &Right) -> (Right, Right) {
    let mut right = right.clone();
    if right.allows("*") {
        let all = "get list watch create update patch delete deletecollection";
        right.verbs = all.split(' ').map(String::from).collect();
    }
    let is_read = |verb: &str| READS.contains(&verb);
    (
        right.filtered(is_read),
        right.filtered(|verb| !is_read(verb)),
    )
}

fn is_update(verb: &str) -> bool {
    matches!(verb, "update" | "patch")
}

fn is_namespaces(kind: &Resource) -> bool {
    kind.group.is_empty() && kind.plural == "namespaces"
}

/// A copy of such an object would never show the `caBundle` that the real one gets.
fn holds_ca_bundles(kind: &Resource) -> bool {
    meaning::CA_BUNDLE_KINDS.contains(&(&kind.group, &kind.plural))
}

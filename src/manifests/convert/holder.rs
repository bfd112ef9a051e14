//! What one subject's bindings ask for, and what Roles give it.

use indexmap::IndexMap;

use super::reach::Reach;
use crate::manifests::{
    document::{Document, Mapping},
    hooks,
    promise::Place,
    rbac::{self, GROUP, Right, Rights, Target},
};

#[derive(Default)]
pub struct Holder {
    /// By whether the bindings are hooks.
    pub(super) cluster_wide: IndexMap<bool, Asked>,
    /// In any of the tenant's namespaces.
    pub(super) in_roles: Rights,
    /// In each namespace that a selector adds.
    pub on_joining: Rights,
    /// Whether it has a right on a namespaced kind throughout the set.
    pub reaches_the_set: bool,
    /// The namespaces of its RoleBindings in the input.
    pub bound_in: Vec<String>,
    /// The names of its ClusterRoles, and whether each lets it create RoleBindings.
    cluster_roles: IndexMap<String, bool>,
}

/// What ClusterRoleBindings ask for.
#[derive(Default)]
pub(super) struct Asked {
    /// The annotations that make them hooks.
    pub timing: Mapping,
    /// Each with whether a rule names it, and does not merely cover it with a wildcard.
    pub rights: IndexMap<Right, bool>,
}

impl Holder {
    pub(super) fn add(
        &mut self,
        binding: &Document,
        place: Place,
        spelt: &[(Right, bool)],
        kept: &Rights,
        reach: &Reach,
    ) {
        if let ["ClusterRole", role] = rbac::reference(binding) {
            let binds = kept.allow(&["create"], &Target::resource(GROUP, "rolebindings"));
            self.cluster_roles.insert(role.into(), binds);
        }
        if !matches!(place, Place::Foreign(_)) {
            self.in_roles.extend(kept.iter().cloned());
        }
        if place != Place::Cluster {
            self.bound_in.extend(binding.namespace().map(String::from));
            return;
        }
        let is_hook = hooks::is_hook(binding);
        let asked = self.cluster_wide.entry(is_hook).or_default();
        if is_hook && asked.timing.is_empty() {
            asked.timing = hooks::alongside(binding);
        }
        for (right, is_named) in spelt {
            *asked.rights.entry(right.clone()).or_default() |= is_named;
        }
        if matches!(rbac::reference(binding), [_, "admin" | "edit" | "view"]) {
            let list = Right::new("list", Target::parse("namespaces"));
            asked.rights.entry(list).or_default();
        }
        let is_on_objects = |it: &Right| !matches!(it.target.parts(), Some(("", "namespaces", _)));
        self.reaches_the_set |= kept.iter().any(is_on_objects);
        (self.on_joining).extend(kept.iter().filter(|it| reach.follows_selector(it)).cloned());
    }

    /// An operator may be given a ClusterRole only so that it can bind it to the pods that it
    /// starts. So one that may create RoleBindings needs its other ClusterRoles to exist.
    pub(super) fn may_bind(&self, role: &str) -> bool {
        self.cluster_roles.get(role) == Some(&false)
            && self.cluster_roles.values().any(|binds| *binds)
    }
}

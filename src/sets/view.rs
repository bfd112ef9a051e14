//! Every set at one moment, with its members worked out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use super::confine;
use crate::{
    cache::Scope,
    config::{Catalog, ClusterKind, ClusterKinds, Filter, Pick, Selection, Set, Settings},
    object::Namespace,
    wire::{Path, Resource, Status, all_of},
};

/// The labels of every namespace in the cluster.
pub type Directory = BTreeMap<Namespace, BTreeMap<String, String>>;

/// After a set's name, it names the same set with `--on-forbidden skip`. No real name has a space.
pub const SKIPPING: &str = " (skipping)";

#[derive(Debug, PartialEq)]
pub struct View {
    default_set: String,
    sets: BTreeMap<String, SetView>,
    cluster_kinds: ClusterKinds,
    virtual_namespaces: bool,
    confine: bool,
    own_namespace: String,
    /// Under `--granted-only`, the namespaces that are left out because the account has no rights.
    ungranted: Option<BTreeSet<Namespace>>,
}

#[derive(Debug, PartialEq)]
struct SetView {
    /// `None` until somebody chooses them.
    members: Option<Members>,
    skip_forbidden: bool,
    kinds: Vec<KindView>,
}

#[derive(Debug, PartialEq)]
struct KindView {
    pick: Pick,
    members: Option<Members>,
    filter: Filter,
    strip_managed_fields: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Members {
    /// Empty if a selector or pattern matches nothing.
    Named(Arc<BTreeSet<Namespace>>),
    All {
        except: Arc<BTreeSet<Namespace>>,
    },
}

impl View {
    pub(super) fn new(
        settings: &Settings,
        catalog: &Catalog,
        directory: &Directory,
        own_namespace: &str,
    ) -> Self {
        let sets = settings.sets.iter().map(|(name, set)| {
            let mut set = SetView::new(set, catalog, directory);
            if *name == settings.default_set {
                let included = Members::Named(Arc::new(settings.included.clone()));
                let chosen = set.members.filter(|_| !settings.lacks_default_set);
                set.members = chosen.map(|members| members.union(&included));
            }
            (name.clone(), set)
        });
        Self {
            default_set: settings.default_set.clone(),
            sets: sets.collect(),
            cluster_kinds: ClusterKinds::new(settings, catalog),
            virtual_namespaces: settings.virtual_namespaces,
            confine: settings.confine,
            own_namespace: own_namespace.to_owned(),
            ungranted: None,
        }
    }

    /// Every namespace that a set or a kind has by name.
    pub(super) fn named(&self) -> BTreeSet<Namespace> {
        let of_kinds = self.sets.values().flat_map(|set| &set.kinds);
        let all = (self.sets.values().flat_map(|set| &set.members))
            .chain(of_kinds.flat_map(|kind| &kind.members));
        all.filter_map(Members::names).flatten().cloned().collect()
    }

    /// For `--granted-only`.
    pub(super) fn without(mut self, ungranted: BTreeSet<Namespace>) -> Self {
        for set in self.sets.values_mut() {
            let of_kinds = set.kinds.iter_mut().flat_map(|kind| &mut kind.members);
            for members in of_kinds.chain(&mut set.members) {
                if let Members::Named(names) = members {
                    *names = Arc::new(&**names - &ungranted);
                }
            }
        }
        self.ungranted = Some(ungranted);
        self
    }

    /// `None` without `--granted-only`.
    pub fn ungranted(&self) -> Option<&BTreeSet<Namespace>> {
        self.ungranted.as_ref()
    }

    /// The set that is served at `/`. No reload changes which one that is.
    pub fn default_set(&self) -> &str {
        &self.default_set
    }

    pub fn set_names(&self) -> impl Iterator<Item = &str> {
        self.sets.keys().map(String::as_str)
    }

    /// Of the set as a whole; a kind may have others. `None` also for a set that nobody chose.
    pub fn members(&self, set: &str) -> Option<Members> {
        self.sets.get(set)?.members.clone()
    }

    pub fn members_for(&self, set: &str, resource: &Resource) -> Option<&Members> {
        self.sets.get(set)?.members_for(resource)
    }

    /// The kinds of a set that have namespaces of their own.
    pub(super) fn kinds_with_members(&self, set: &str) -> impl Iterator<Item = (&Pick, &Members)> {
        let kinds = self.sets.get(set).into_iter().flat_map(|set| &set.kinds);
        kinds.filter_map(|kind| Some((&kind.pick, kind.members.as_ref()?)))
    }

    /// The pod's or the context's.
    pub fn own_namespace(&self) -> &str {
        &self.own_namespace
    }

    /// Leader election lives beside the pod, wherever the set lies.
    pub(super) fn is_own_lease(&self, namespace: &str, resource: &Resource) -> bool {
        namespace == self.own_namespace && is_lease(resource)
    }

    /// `None` if there is no such set, or nobody chose it.
    pub fn scope(&self, set: &str, resource: &Resource) -> Option<Scope> {
        let skipping = set.strip_suffix(SKIPPING);
        let set = self.sets.get(skipping.unwrap_or(set))?;
        let kind = set.kind(resource);
        let mut filter = kind.map(|kind| kind.filter.clone()).unwrap_or_default();
        let namespaces = match set.members_for(resource)? {
            Members::Named(namespaces) => namespaces.clone(),
            Members::All { except } => {
                let exclusions = except
                    .iter()
                    .map(|name| format!("metadata.namespace!={name}"));
                filter.field_selector = all_of(exclusions.chain([filter.field_selector]));
                Arc::new(BTreeSet::from([Namespace::all()]))
            }
        };
        Some(Scope {
            namespaces,
            label_selector: filter.label_selector,
            field_selector: filter.field_selector,
            strip_managed_fields: kind.is_some_and(|kind| kind.strip_managed_fields),
            skip_forbidden: set.skip_forbidden || skipping.is_some(),
            ..Scope::default()
        })
    }

    /// `None` for a kind that stays untouched.
    pub fn cluster_kind(&self, resource: &Resource) -> Option<ClusterKind> {
        self.cluster_kinds.get(resource)
    }

    /// `None` unless the kind is served from one source per name.
    pub fn scope_by_name(&self, resource: &Resource) -> Option<Scope> {
        let kind = self.cluster_kind(resource)?;
        (!kind.names.is_empty()).then(|| Scope {
            names: kind.names,
            label_selector: kind.label_selector,
            field_selector: kind.field_selector,
            ..Scope::default()
        })
    }

    pub fn virtual_namespaces(&self) -> bool {
        self.virtual_namespaces
    }

    pub fn is_confining(&self) -> bool {
        self.confine
    }

    /// The 403 of `--confine`, if the path names a namespace outside the set. `resource` is what
    /// discovery knows about the path's kind.
    pub fn confines(
        &self,
        set_name: &str,
        raw_path: &str,
        resource: Option<&Resource>,
    ) -> Option<Status> {
        let set = self.sets.get(set_name).filter(|_| self.confine)?;
        confine::readings(raw_path).find_map(|path| {
            let namespace = path.namespace.as_deref()?;
            let spelt = spelt_resource(&path);
            let is_same = |known: &&Resource| known.group == spelt.group && known.plural == spelt.plural;
            let resource = resource.filter(is_same).unwrap_or(&spelt);
            let is_member = set.members_for(resource).is_some_and(|all| all.contains(namespace));
            if is_member || self.is_own_lease(namespace, resource) {
                return None;
            }
            Some(Status::forbidden(format!(
                "{resource} is forbidden: namespace {namespace:?} is outside the set {set_name:?}, and nsmux runs with --confine; add the namespace to the set"
            )))
        })
    }
}

pub(super) fn is_lease(resource: &Resource) -> bool {
    resource.group == "coordination.k8s.io" && resource.plural == "leases"
}

/// As much of a resource as a path tells.
pub fn spelt_resource(path: &Path) -> Resource {
    Resource {
        group: path.group.clone(),
        plural: path.resource.clone(),
        ..Resource::default()
    }
}

impl SetView {
    fn new(set: &Set, catalog: &Catalog, directory: &Directory) -> Self {
        let kinds = set.kinds.iter().map(|kind| KindView {
            pick: catalog.pick(&kind.name),
            members: kind
                .selection
                .as_ref()
                .map(|selection| Members::new(selection, directory)),
            filter: kind.filter.clone(),
            strip_managed_fields: kind.strip_managed_fields,
        });
        Self {
            members: Some(Members::new(&set.selection, directory)),
            skip_forbidden: set.skip_forbidden,
            kinds: kinds.collect(),
        }
    }

    fn kind(&self, resource: &Resource) -> Option<&KindView> {
        self.kinds.iter().find(|kind| kind.pick.is(resource))
    }

    fn members_for(&self, resource: &Resource) -> Option<&Members> {
        let own = self.kind(resource).and_then(|kind| kind.members.as_ref());
        own.or(self.members.as_ref())
    }
}

impl Members {
    fn new(selection: &Selection, directory: &Directory) -> Self {
        match selection {
            Selection::Named(names) => Self::Named(names.clone()),
            Selection::All { except } => Self::All {
                except: except.clone(),
            },
            Selection::Matching(matcher) => {
                let matching = directory
                    .iter()
                    .filter(|(name, labels)| matcher.matches(name.as_str(), labels));
                Self::Named(Arc::new(matching.map(|(name, _)| name.clone()).collect()))
            }
        }
    }

    /// `None` for all namespaces.
    pub fn names(&self) -> Option<&BTreeSet<Namespace>> {
        match self {
            Self::Named(names) => Some(names),
            Self::All { .. } => None,
        }
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Named(ours), Self::Named(theirs)) => Self::Named(Arc::new(&**ours | &**theirs)),
            (Self::All { except }, other) | (other, Self::All { except }) => {
                let still_out = except.iter().filter(|name| !other.contains(name.as_str()));
                Self::All {
                    except: Arc::new(still_out.cloned().collect()),
                }
            }
        }
    }

    pub fn contains(&self, namespace: &str) -> bool {
        let namespace = Namespace::new(namespace);
        match self {
            Self::Named(names) => names.contains(&namespace),
            Self::All { except } => !except.contains(&namespace),
        }
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.clone() {
            Self::Named(names) if names.is_empty() => f.write_str("no namespaces"),
            Self::Named(names) => Selection::Named(names).fmt(f),
            Self::All { except } => Selection::All { except }.fmt(f),
        }
    }
}

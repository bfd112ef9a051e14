//! Rules taken apart, so that each verb on each resource can be judged alone.

use std::fmt;

use indexmap::{IndexMap, IndexSet};
use k8s_openapi::api::rbac::v1::PolicyRule;

pub const READS: [&str; 3] = ["get", "list", "watch"];
pub const WRITES: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

/// The further verbs that Kubernetes asks about, by resource.
const SPECIAL_VERBS: [(&[&str], &[&str]); 3] = [
    (&["roles", "clusterroles"], &["bind", "escalate"]),
    (
        &["serviceaccounts", "users", "groups", "uids", "userextras"],
        &["impersonate"],
    ),
    (&["signers"], &["approve", "attest", "sign"]),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Either may be `*`, and the resource may end in a subresource.
    Resource {
        group: String,
        resource: String,
    },
    Url(String),
    /// Whatever a role outside the input covers.
    AbsentRole {
        kind: String,
        name: String,
    },
}

impl Target {
    pub fn resource(group: &str, resource: &str) -> Self {
        Self::Resource {
            group: group.into(),
            resource: resource.into(),
        }
    }

    /// From the form that it is displayed in.
    pub fn parse(text: &str) -> Self {
        let (kind, subresource) = text.split_at(text.find('/').unwrap_or(text.len()));
        let (plural, group) = kind.split_once('.').unwrap_or((kind, ""));
        Self::resource(group, &format!("{plural}{subresource}"))
    }

    /// The group, the plural, and the subresource or nothing.
    pub fn parts(&self) -> Option<(&str, &str, &str)> {
        let Self::Resource { group, resource } = self else {
            return None;
        };
        let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        Some((group, plural, subresource))
    }

    pub fn is_wildcard(&self) -> bool {
        (self.parts()).is_some_and(|(group, plural, _)| group == "*" || plural == "*")
    }

    /// Whether RBAC would match this with a request for the other.
    pub fn covers(&self, wanted: &Self) -> bool {
        let (Some(own), Some(wanted)) = (self.parts(), wanted.parts()) else {
            return false;
        };
        (own.0 == "*" || own.0 == wanted.0)
            && ((own.1, own.2) == ("*", "")
                || ((own.1 == "*" || own.1 == wanted.1) && own.2 == wanted.2))
    }
}

/// As kubectl takes it: `nodes`, `certificatesigningrequests.certificates.k8s.io/status`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (group, plural, subresource) = self.parts().unwrap_or_default();
        match self {
            Self::Url(url) => f.write_str(url),
            Self::AbsentRole { kind, name } => write!(f, "{kind} {name}"),
            Self::Resource { .. } => {
                let dot = if group.is_empty() { "" } else { "." };
                let slash = if subresource.is_empty() { "" } else { "/" };
                write!(f, "{plural}{dot}{group}{slash}{subresource}")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Right {
    pub target: Target,
    /// Empty for all objects.
    pub names: Vec<String>,
    pub verb: String,
}

impl Right {
    pub fn new(verb: &str, target: Target) -> Self {
        Self {
            target,
            names: Vec::new(),
            verb: verb.into(),
        }
    }

    pub fn named(&self, names: Vec<String>) -> Self {
        Self {
            names,
            ..self.clone()
        }
    }

    pub fn reads(&self) -> bool {
        READS.contains(&self.verb.as_str())
    }

    pub fn updates(&self) -> bool {
        matches!(self.verb.as_str(), "update" | "patch")
    }

    /// Whether it lets all objects of a kind be listed or watched.
    pub fn lists(&self) -> bool {
        matches!(self.verb.as_str(), "list" | "watch")
            && self.names.is_empty()
            && (self.target.parts()).is_some_and(|(_, _, subresource)| subresource.is_empty())
    }

    /// Itself, or for the verb `*` one right for each verb that means something.
    pub fn each_verb(&self) -> Vec<Self> {
        let verbs: Vec<&str> = match (&self.target, self.target.parts()) {
            _ if self.verb != "*" => vec![&self.verb],
            (_, Some((_, plural, _))) => {
                let special = SPECIAL_VERBS.iter().filter(|(of, _)| of.contains(&plural));
                let special = special.flat_map(|(_, verbs)| verbs.iter().copied());
                READS.into_iter().chain(WRITES).chain(special).collect()
            }
            (Target::Url(_), _) => vec!["get", "post", "put", "patch", "delete"],
            _ => vec!["*"],
        };
        let with = |verb: &str| Self {
            verb: verb.into(),
            ..self.clone()
        };
        verbs.into_iter().map(with).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rights(IndexSet<Right>);

impl Rights {
    pub fn of(rules: &[PolicyRule]) -> Self {
        let mut rights = Self::default();
        for rule in rules {
            let urls = rule.non_resource_urls.iter().flatten();
            let mut targets = Vec::from_iter(urls.map(|url| Target::Url(url.clone())));
            for group in rule.api_groups.iter().flatten() {
                let resources = rule.resources.iter().flatten();
                targets.extend(resources.map(|resource| Target::resource(group, resource)));
            }
            for target in targets {
                let names = (target.parts().and(rule.resource_names.clone())).unwrap_or_default();
                rights.extend(rule.verbs.iter().map(|verb| Right {
                    target: target.clone(),
                    names: names.clone(),
                    verb: verb.clone(),
                }));
            }
        }
        rights
    }

    pub fn add(&mut self, right: Right) {
        self.0.insert(right);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Right> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn filtered(&self, mut keep: impl FnMut(&Right) -> bool) -> Self {
        self.iter().filter(|right| keep(right)).cloned().collect()
    }

    /// Whether one of the verbs is allowed on any object of the resource.
    pub fn allow(&self, verbs: &[&str], target: &Target) -> bool {
        self.iter().any(|right| {
            right.target.covers(target) && (right.verb == "*" || verbs.contains(&&*right.verb))
        })
    }

    /// One rule for the resources of a group that have the same verbs and names.
    pub fn rules(&self) -> Vec<PolicyRule> {
        let mut verbs: IndexMap<_, Vec<String>> = IndexMap::new();
        for right in self.iter() {
            let of_target = verbs.entry((&right.target, &right.names)).or_default();
            of_target.push(right.verb.clone());
        }
        let mut alike: IndexMap<_, Vec<String>> = IndexMap::new();
        for ((target, names), verbs) in verbs {
            let (group, what) = match target {
                Target::Resource { group, resource } => (Some(group), resource),
                Target::Url(url) => (None, url),
                Target::AbsentRole { .. } => continue,
            };
            let targets = alike.entry((group, names, verbs)).or_default();
            targets.push(what.clone());
        }
        let rules = alike
            .into_iter()
            .map(|((group, names, verbs), what)| PolicyRule {
                api_groups: group.map(|group| vec![group.clone()]),
                resources: group.map(|_| what.clone()),
                non_resource_urls: group.is_none().then_some(what),
                resource_names: (!names.is_empty()).then(|| names.clone()),
                verbs,
            });
        rules.collect()
    }
}

impl Extend<Right> for Rights {
    fn extend<I: IntoIterator<Item = Right>>(&mut self, rights: I) {
        self.0.extend(rights);
    }
}

impl FromIterator<Right> for Rights {
    fn from_iter<I: IntoIterator<Item = Right>>(rights: I) -> Self {
        Self(rights.into_iter().collect())
    }
}

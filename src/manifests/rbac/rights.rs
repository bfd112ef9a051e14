//! Rules taken apart, so that each resource can be judged alone.

use std::fmt;

use indexmap::{IndexMap, IndexSet};
use k8s_openapi::api::rbac::v1::PolicyRule;

pub const READS: [&str; 3] = ["get", "list", "watch"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// Either may be `*`, and the resource may end in a subresource.
    Resource {
        group: String,
        resource: String,
    },
    Url(String),
    /// Whatever a role outside the input covers, as in `ClusterRole view`.
    AbsentRole(String),
}

impl Target {
    pub fn resource(group: &str, resource: &str) -> Self {
        Self::Resource {
            group: group.into(),
            resource: resource.into(),
        }
    }

    /// The group, the plural, and the subresource or nothing.
    pub fn parts(&self) -> Option<(&str, &str, &str)> {
        let Self::Resource { group, resource } = self else {
            return None;
        };
        let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        Some((group, plural, subresource))
    }

    /// Whether RBAC would match this with a request.
    pub fn covers(&self, wanted_group: &str, wanted: &str) -> bool {
        let Self::Resource { group, resource } = self else {
            return false;
        };
        let subresource = |text| str::split_once(text, '/').map(|(_, subresource)| subresource);
        (group == "*" || group == wanted_group)
            && (resource == "*"
                || resource == wanted
                || (resource.starts_with("*/") && subresource(resource) == subresource(wanted)))
    }
}

/// As kubectl takes it: `nodes`, `certificatesigningrequests.certificates.k8s.io/status`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (group, plural, subresource) = self.parts().unwrap_or_default();
        match self {
            Self::Url(url) => write!(f, "nonResourceURLs {url}"),
            Self::AbsentRole(role) => write!(f, "whatever {role} covers"),
            _ if (group, plural, subresource) == ("*", "*", "") => f.write_str("every kind"),
            _ if (group, plural) == ("*", "*") => write!(f, "/{subresource} of every kind"),
            _ => {
                let dot = if group.is_empty() { "" } else { "." };
                let slash = if subresource.is_empty() { "" } else { "/" };
                write!(f, "{plural}{dot}{group}{slash}{subresource}")
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Right {
    pub target: Target,
    /// Empty for all objects.
    pub names: Vec<String>,
    pub verbs: Vec<String>,
}

impl Right {
    pub fn allows(&self, verb: &str) -> bool {
        self.verbs.iter().any(|known| known == verb || known == "*")
    }

    pub fn only_reads(&self) -> bool {
        self.verbs.iter().all(|verb| READS.contains(&verb.as_str()))
    }

    /// Whether it lets all objects of a kind be listed or watched.
    pub fn lists(&self) -> bool {
        (self.allows("list") || self.allows("watch"))
            && self.names.is_empty()
            && (self.target.parts()).is_some_and(|(_, _, subresource)| subresource.is_empty())
    }

    /// The same with only the verbs that `keep` accepts.
    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        let mut right = self.clone();
        right.verbs.retain(|verb| keep(verb));
        right
    }

    /// What follows the verbs and "on".
    pub fn object(&self) -> String {
        match self.names.as_slice() {
            [] => self.target.to_string(),
            names if names.len() > 3 => format!("{} named {}", names.len(), self.target),
            names => format!("{} named {}", self.target, names.join(" or ")),
        }
    }

    fn rule(&self) -> Option<PolicyRule> {
        let mut rule = PolicyRule {
            verbs: self.verbs.clone(),
            resource_names: (!self.names.is_empty()).then(|| self.names.clone()),
            ..PolicyRule::default()
        };
        match self.target.clone() {
            Target::Resource { group, resource } => {
                (rule.api_groups, rule.resources) = (Some(vec![group]), Some(vec![resource]));
            }
            Target::Url(url) => rule.non_resource_urls = Some(vec![url]),
            Target::AbsentRole(_) => return None,
        }
        Some(rule)
    }
}

/// Verbs, by target and names.
#[derive(Clone, Debug, Default)]
pub struct Rights(IndexMap<(Target, Vec<String>), IndexSet<String>>);

impl Rights {
    pub fn of(rules: &[PolicyRule]) -> Self {
        let mut rights = Self::default();
        for rule in rules {
            for url in rule.non_resource_urls.iter().flatten() {
                rights.add_rule(Target::Url(url.clone()), rule);
            }
            for group in rule.api_groups.iter().flatten() {
                for resource in rule.resources.iter().flatten() {
                    rights.add_rule(Target::resource(group, resource), rule);
                }
            }
        }
        rights
    }

    /// What a role outside the input holds, as far as we can know. It is given with its kind.
    pub fn of_absent_role(role: &str) -> Self {
        let right = |target, verbs: &[&str]| Right {
            target,
            names: Vec::new(),
            verbs: verbs.iter().map(|&verb| verb.into()).collect(),
        };
        let create = |group, plural| right(Target::resource(group, plural), &["create"]);
        Self::from_iter(match role {
            "ClusterRole cluster-admin" => vec![right(Target::resource("*", "*"), &["*"])],
            "ClusterRole system:auth-delegator" => vec![
                create("authentication.k8s.io", "tokenreviews"),
                create("authorization.k8s.io", "subjectaccessreviews"),
            ],
            "Role extension-apiserver-authentication-reader" => vec![Right {
                names: vec!["extension-apiserver-authentication".into()],
                ..right(Target::resource("", "configmaps"), &READS)
            }],
            "ClusterRole admin" | "ClusterRole edit" | "ClusterRole view" => vec![
                right(Target::resource("", "namespaces"), &["list", "watch"]),
                right(Target::AbsentRole(role.into()), &["*"]),
            ],
            _ => vec![right(Target::AbsentRole(role.into()), &["*"])],
        })
    }

    pub fn add_rule(&mut self, target: Target, rule: &PolicyRule) {
        let names = (target.parts().and(rule.resource_names.clone())).unwrap_or_default();
        self.add(Right {
            target,
            names,
            verbs: rule.verbs.clone(),
        });
    }

    pub fn add(&mut self, right: Right) {
        if !right.verbs.is_empty() {
            let verbs = self.0.entry((right.target, right.names)).or_default();
            verbs.extend(right.verbs);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Right> {
        self.0.iter().map(|((target, names), verbs)| Right {
            target: target.clone(),
            names: names.clone(),
            verbs: if verbs.contains("*") {
                vec!["*".into()]
            } else {
                verbs.iter().cloned().collect()
            },
        })
    }

    /// The rights on one kind and its subresources.
    pub fn on(&self, group: &str, plural: &str) -> impl Iterator<Item = Right> {
        let is_of_kind = move |parts: (&str, &str, &str)| (parts.0, parts.1) == (group, plural);
        (self.iter()).filter(move |right| right.target.parts().is_some_and(is_of_kind))
    }

    /// Whether the verb is allowed on any object of the resource.
    pub fn allow(&self, group: &str, resource: &str, verb: &str) -> bool {
        (self.iter()).any(|right| right.target.covers(group, resource) && right.allows(verb))
    }

    pub fn rules(&self) -> Vec<PolicyRule> {
        self.iter().filter_map(|right| right.rule()).collect()
    }
}

impl Extend<Right> for Rights {
    fn extend<I: IntoIterator<Item = Right>>(&mut self, rights: I) {
        rights.into_iter().for_each(|right| self.add(right));
    }
}

impl FromIterator<Right> for Rights {
    fn from_iter<I: IntoIterator<Item = Right>>(rights: I) -> Self {
        let mut all = Self::default();
        all.extend(rights);
        all
    }
}

/// One line for all the rights that have the same verbs and the same remark.
pub fn describe(rights: impl IntoIterator<Item = (Right, String)>) -> Vec<String> {
    let mut lines: IndexMap<(String, String), Vec<String>> = IndexMap::new();
    for (mut right, remark) in rights {
        right.verbs.sort_by_key(|verb| {
            let place = READS.iter().position(|read| read == verb);
            (place.unwrap_or(READS.len()), verb.clone())
        });
        let verbs = match right.target {
            Target::AbsentRole(_) => String::new(),
            _ => right.verbs.join(", ").replace('*', "any verb") + " on ",
        };
        lines
            .entry((verbs, remark))
            .or_default()
            .push(right.object());
    }
    let line = |((verbs, remark), objects): ((String, String), Vec<String>)| {
        let colon = if remark.is_empty() { "" } else { ": " };
        format!("{verbs}{}{colon}{remark}", objects.join(", "))
    };
    lines.into_iter().map(line).collect()
}

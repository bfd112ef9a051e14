//! The subjects of bindings.

use std::fmt;

use k8s_openapi::api::rbac::v1::Subject;

use super::GROUP;
use crate::manifests::Document;

/// Someone who gets Roles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Grantee {
    Account { namespace: String, name: String },
    User(String),
    Group(String),
}

impl Grantee {
    /// From the name that the API server knows them by.
    pub fn from_user_name(user: &str) -> Self {
        let account = user.strip_prefix("system:serviceaccount:");
        match account.and_then(|account| account.split_once(':')) {
            Some((namespace, name)) => Self::Account {
                namespace: namespace.into(),
                name: name.into(),
            },
            None => Self::User(user.into()),
        }
    }

    pub(in crate::manifests) fn of(subject: &Subject, binding: &Document) -> Option<Self> {
        let namespace = subject.namespace.as_deref().filter(|name| !name.is_empty());
        match subject.kind.as_str() {
            "User" => Some(Self::from_user_name(&subject.name)),
            "Group" => Some(Self::Group(subject.name.clone())),
            "ServiceAccount" => Some(Self::Account {
                namespace: namespace.or(binding.namespace())?.into(),
                name: subject.name.clone(),
            }),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Account { name, .. } | Self::User(name) | Self::Group(name) => name,
        }
    }

    /// The namespace of an account, or of the group of all accounts in one.
    pub fn home(&self) -> Option<&str> {
        match self {
            Self::Account { namespace, .. } => Some(namespace),
            Self::Group(name) => name.strip_prefix("system:serviceaccounts:"),
            Self::User(_) => None,
        }
    }

    /// Whether this is the account, or the group of its namespace.
    pub fn covers(&self, account: &Self) -> bool {
        self == account || (matches!(self, Self::Group(_)) && self.home() == account.home())
    }

    /// The name that the API server knows them by.
    pub fn user_name(&self) -> String {
        match self {
            Self::Account { namespace, name } => {
                format!("system:serviceaccount:{namespace}:{name}")
            }
            Self::User(name) | Self::Group(name) => name.clone(),
        }
    }

    pub fn subject(&self) -> Subject {
        let (kind, namespace) = match self {
            Self::Account { namespace, .. } => ("ServiceAccount", Some(namespace.clone())),
            Self::User(_) => ("User", None),
            Self::Group(_) => ("Group", None),
        };
        Subject {
            api_group: namespace.is_none().then(|| GROUP.into()),
            kind: kind.into(),
            name: self.name().into(),
            namespace,
        }
    }
}

impl fmt::Display for Grantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account { namespace, name } => write!(f, "{namespace}/{name}"),
            Self::User(name) => write!(f, "the user {name}"),
            Self::Group(name) => write!(f, "the group {name}"),
        }
    }
}

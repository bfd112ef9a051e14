use std::fmt;

use k8s_openapi::api::rbac::v1::Subject;

use super::GROUP;
use crate::manifests::Document;

/// Someone who gets Roles.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grantee {
    Account { namespace: String, name: String },
    User(String),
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

    /// None for a group, whose other members we do not speak for.
    pub(in crate::manifests) fn of(subject: &Subject, binding: &Document) -> Option<Self> {
        let namespace = subject.namespace.as_deref().filter(|name| !name.is_empty());
        match subject.kind.as_str() {
            "User" => Some(Self::from_user_name(&subject.name)),
            "ServiceAccount" => Some(Self::Account {
                namespace: namespace.or(binding.namespace())?.into(),
                name: subject.name.clone(),
            }),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Account { name, .. } | Self::User(name) => name,
        }
    }

    pub fn home(&self) -> Option<&str> {
        match self {
            Self::Account { namespace, .. } => Some(namespace),
            Self::User(_) => None,
        }
    }

    pub fn subject(&self) -> Subject {
        let (kind, api_group) = match self {
            Self::Account { .. } => ("ServiceAccount", None),
            Self::User(_) => ("User", Some(GROUP.into())),
        };
        Subject {
            api_group,
            kind: kind.into(),
            name: self.name().into(),
            namespace: self.home().map(String::from),
        }
    }
}

impl fmt::Display for Grantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Account { namespace, name } => write!(f, "{namespace}/{name}"),
            Self::User(name) => f.write_str(name),
        }
    }
}

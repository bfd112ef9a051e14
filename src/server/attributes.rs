//! What a request or an access review asks for.

use http::{Method, Uri};
use serde::{Deserialize, Serialize};

use crate::wire::Path;

/// A right, in RBAC's terms: `ResourceAttributes`, in the order of its protobuf fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attributes {
    pub namespace: String,
    pub verb: String,
    pub group: String,
    pub version: String,
    pub resource: String,
    pub subresource: String,
    pub name: String,
}

impl Attributes {
    /// What the API server asks its authorizer about this request.
    pub fn of_request(method: &Method, uri: &Uri, path: &Path) -> Self {
        let watch = path.is_watch(uri.query().unwrap_or_default());
        let verb = match (method, &path.name) {
            (&Method::POST, _) => "create",
            (&Method::PUT, _) => "update",
            (&Method::PATCH, _) => "patch",
            (&Method::DELETE, Some(_)) => "delete",
            (&Method::DELETE, None) => "deletecollection",
            _ if watch => "watch",
            (_, Some(_)) => "get",
            (_, None) => "list",
        };
        Self {
            namespace: path.namespace.clone().unwrap_or_default(),
            verb: verb.into(),
            group: path.group.clone(),
            version: path.version.clone(),
            resource: path.resource.clone(),
            subresource: path.subresource.clone().unwrap_or_default(),
            name: path.name.clone().unwrap_or_default(),
        }
    }

    pub fn is_list_or_watch(&self) -> bool {
        matches!(self.verb.as_str(), "list" | "watch")
    }

    /// prometheus-operator asks about the resource `prometheuses/status`, and RBAC takes that.
    pub fn plural_and_subresource(&self) -> (&str, &str) {
        let joined = self.resource.split_once('/');
        let joined = joined.filter(|_| self.subresource.is_empty());
        joined.unwrap_or((&self.resource, &self.subresource))
    }

    /// `deployments.apps/status`.
    pub fn kind(&self) -> String {
        let (plural, subresource) = self.plural_and_subresource();
        let mut kind = plural.to_owned();
        for (mark, part) in [(".", self.group.as_str()), ("/", subresource)] {
            if !part.is_empty() {
                kind.extend([mark, part]);
            }
        }
        kind
    }
}

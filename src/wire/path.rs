//! Request paths, read as the API server's authorizer reads them.

use percent_encoding::percent_decode_str;

use super::ListOptions;

/// A path that names a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// Empty for the core group.
    pub group: String,
    pub version: String,
    /// As for RBAC, a Namespace object lies in the namespace that it names.
    pub namespace: Option<String>,
    pub resource: String,
    pub name: Option<String>,
    pub subresource: Option<String>,
    /// The path has the old `/watch/` prefix.
    pub legacy_watch: bool,
}

impl Path {
    /// `None` for discovery, `/version` and all else that names no resource.
    pub fn parse(raw_path: &str) -> Option<Self> {
        // Go decodes before it splits, so `%2F` separates segments too.
        let decoded = percent_decode_str(raw_path).decode_utf8_lossy();
        let segments: Vec<&str> = decoded.trim_matches('/').split('/').collect();
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] if !group.is_empty() => (*group, *version, rest),
            _ => return None,
        };
        let (verb, rest) = match rest {
            [verb @ ("watch" | "proxy"), rest @ ..] => (*verb, rest),
            _ => ("", rest),
        };
        let (namespace, rest) = match rest {
            ["namespaces", name] | ["namespaces", name, "status" | "finalize", ..] => {
                (Some(*name), rest)
            }
            ["namespaces", name, rest @ ..] => (Some(*name), rest),
            _ => (None, rest),
        };
        // The old `/proxy/` prefix means what the subresource of that name does.
        let subresource = match verb {
            "proxy" => Some(verb),
            _ => rest.get(2).copied(),
        };
        Some(Self {
            group: group.into(),
            version: version.into(),
            namespace: namespace.map(Into::into),
            resource: rest.first()?.to_string(),
            name: rest.get(1).map(ToString::to_string),
            subresource: subresource.map(Into::into),
            legacy_watch: verb == "watch",
        })
    }

    /// Whether a GET of this path with `query` is a watch.
    pub fn is_watch(&self, query: &str) -> bool {
        self.legacy_watch || (self.name.is_none() && ListOptions::is_watch(query, false))
    }

    /// Whether this is a whole collection at cluster scope, such as `/api/v1/pods`.
    pub fn is_cluster_collection(&self) -> bool {
        self.namespace.is_none() && self.name.is_none() && self.subresource.is_none()
    }
}

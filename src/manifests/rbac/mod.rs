//! Turns ClusterRoles and their bindings into Roles and RoleBindings.

mod aggregate;
pub mod audit;
mod convert;
mod grantee;
mod maker;
mod meaning;
mod reach;
mod remainder;
mod rights;
mod rules;

use k8s_openapi::api::rbac::v1::Subject;
use serde_json::{Value, json};

pub use self::{
    convert::{convert, converts},
    grantee::{Grantee, Grantees},
    meaning::{ADMISSION, CA_BUNDLE_KINDS},
    reach::Reach,
    remainder::{Choices, Remainder, StandIn},
    rights::{Rights, describe},
};
use super::document::Document;

pub const GROUP: &str = "rbac.authorization.k8s.io";

pub fn is_cluster_role(document: &Document) -> bool {
    document.is(GROUP, "ClusterRole")
}

pub fn is_binding(document: &Document) -> bool {
    document.is(GROUP, "ClusterRoleBinding") || document.is(GROUP, "RoleBinding")
}

/// Whether this is a binding that takes a cluster-scoped object to install.
pub fn needs_conversion(binding: &Document, documents: &[Document]) -> bool {
    bound_cluster_role(binding).is_some_and(|name| {
        binding.kind() == "ClusterRoleBinding" || find_cluster_role(documents, name).is_some()
    })
}

fn subjects(binding: &Document) -> anyhow::Result<Vec<Subject>> {
    binding.parse(&["subjects"])
}

/// The subjects of a binding.
pub fn bound(binding: &Document) -> anyhow::Result<Vec<Grantee>> {
    let subjects = subjects(binding)?;
    Ok((subjects.iter().filter_map(|one| Grantee::of(one, binding))).collect())
}

pub fn object(kind: &str, metadata: Value) -> Document {
    Document::new("rbac.authorization.k8s.io/v1", kind, metadata)
}

pub fn role_ref(kind: &str, name: &str) -> Value {
    json!({"apiGroup": GROUP, "kind": kind, "name": name})
}

fn bound_cluster_role(binding: &Document) -> Option<&str> {
    let name = binding.text(&["roleRef", "name"])?;
    (is_binding(binding) && binding.text(&["roleRef", "kind"]) == Some("ClusterRole"))
        .then_some(name)
}

/// Of two with one name, the later is the one that stays in a cluster.
fn find_cluster_role<'a>(documents: &'a [Document], name: &str) -> Option<&'a Document> {
    (documents.iter()).rfind(|role| is_cluster_role(role) && role.name() == name)
}

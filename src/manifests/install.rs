//! Whose install this is, and the labels and names that set it apart from other tenants'.

use std::collections::BTreeSet;

use aws_lc_rs::digest;

use super::{
    document::Document,
    rbac::{self, Grantee},
};

/// The namespace of the install that an object belongs to.
pub const HOME_LABEL: &str = "nsmux/home";
pub const INSTALL_LABEL: &str = "nsmux/install";
/// Changes whenever the install's RBAC does, so that what is left from before can be told apart.
const REVISION_LABEL: &str = "nsmux/revision";

const ORIGINAL_NAME: [&str; 3] = ["metadata", "annotations", "nsmux/original-name"];

const MAX_LABEL_BYTES: usize = 63;

pub struct Install {
    /// Tells it from other installs in its home.
    pub name: String,
    pub home: String,
    /// Those of the set, and those that its workloads run in. The tenant holds them all.
    pub namespaces: BTreeSet<String>,
}

impl Install {
    /// `workloads` are those with the sidecar, and `home` is what `--namespace` says.
    pub fn new(workloads: &[&Document], home: Option<&str>, set: BTreeSet<String>) -> Self {
        // The one least likely to go away in an upgrade: no Job, and with no suffix to its name.
        let rank = |one: &&&Document| {
            let is_brief = one.group() == "batch" || one.kind() == "Pod";
            (is_brief, one.name().len(), one.name().to_owned())
        };
        let first = workloads.iter().min_by_key(rank);
        let homes = workloads.iter().filter_map(|workload| workload.namespace());
        let own = first.and_then(|workload| workload.namespace()).or(home);
        let own = own.or(set.first().map(String::as_str)).unwrap_or("default");
        Self {
            name: label_value(first.map_or("", |workload| workload.name())),
            home: own.into(),
            namespaces: (homes.chain(home).map(String::from).chain(set.clone())).collect(),
        }
    }

    /// Whether a binding takes effect anywhere else than in the tenant's namespaces.
    pub fn is_outside(&self, binding: &Document) -> bool {
        binding.kind() == "ClusterRoleBinding" || self.is_foreign(binding)
    }

    /// Whether an object names a namespace that is not the tenant's.
    pub fn is_foreign(&self, document: &Document) -> bool {
        (document.namespace()).is_some_and(|namespace| !self.namespaces.contains(namespace))
    }

    /// Of the ClusterRole and binding that hold what no Role can grant to an account.
    pub fn remainder_name(&self, account: &Grantee) -> String {
        let home = account.home().unwrap_or_default();
        format!("nsmux:{home}:{}:{}", self.name, account.name())
    }

    pub fn is_remainder(binding: &Document) -> bool {
        binding.name().starts_with("nsmux:") && binding.label(HOME_LABEL).is_some()
    }

    /// Gives an object that all tenants would share a name of its own. No namespace has a dot.
    /// Returns what to tell the user.
    pub fn rename(&self, document: &mut Document) -> anyhow::Result<Option<String>> {
        self.claim(document)?;
        let name = document.text(&["metadata", "name"]).map(String::from);
        let Some(name) = name.filter(|_| !Self::is_renamed(document)) else {
            return Ok(None);
        };
        let before = document.to_string();
        document.set(&["metadata", "name"], format!("{name}.{}", self.home))?;
        document.set(&ORIGINAL_NAME, name)?;
        Ok(Some(format!("{before} is now {}", document.name())))
    }

    pub fn is_renamed(document: &Document) -> bool {
        document.get(&ORIGINAL_NAME).is_some()
    }

    pub fn claim(&self, document: &mut Document) -> anyhow::Result<()> {
        for (label, value) in [(HOME_LABEL, &self.home), (INSTALL_LABEL, &self.name)] {
            if document.label(label).is_none() {
                document.set(&["metadata", "labels", label], value.as_str())?;
            }
        }
        Ok(())
    }

    /// Labels all the RBAC objects and policies that this install has claimed with one revision.
    pub fn stamp(&self, documents: &mut [Document]) -> anyhow::Result<()> {
        let mut ours: Vec<&mut Document> = (documents.iter_mut())
            .filter(|one| one.group() == rbac::GROUP || one.kind().contains("AdmissionPolicy"))
            .filter(|one| self.owns(one))
            .collect();
        let mut hash = digest::Context::new(&digest::SHA256);
        for document in &mut ours {
            document.set(&["metadata", "labels", REVISION_LABEL], "")?;
            hash.update(&serde_json::to_vec(document.object())?);
        }
        let bytes = hash.finish();
        let hex = bytes
            .as_ref()
            .iter()
            .take(5)
            .map(|byte| format!("{byte:02x}"));
        let revision = format!("r{}", hex.collect::<String>());
        (ours.into_iter())
            .try_for_each(|one| one.set(&["metadata", "labels", REVISION_LABEL], revision.as_str()))
    }

    pub fn owns(&self, document: &Document) -> bool {
        document.label(HOME_LABEL) == Some(&self.home)
            && document.label(INSTALL_LABEL) == Some(&self.name)
    }

    /// Selects what earlier runs made, and the run that made these documents did not.
    pub fn leftovers(&self, documents: &[Document]) -> String {
        let ours = documents.iter().filter(|one| self.owns(one));
        let revision = ours.filter_map(|one| one.label(REVISION_LABEL)).next();
        format!(
            "{HOME_LABEL}={},{INSTALL_LABEL}={},{REVISION_LABEL}!={}",
            self.home,
            self.name,
            revision.unwrap_or("none")
        )
    }
}

/// The name as both a label's value and a part of an object's name.
fn label_value(name: &str) -> String {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let name = name.chars().take(MAX_LABEL_BYTES);
    let name: String = name.map(|c| if allowed(c) { c } else { '-' }).collect();
    match name.trim_matches('-') {
        "" => "install".into(),
        name => name.into(),
    }
}

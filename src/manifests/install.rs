//! Whose install this is, and the labels and names that set it apart from other tenants'.

use std::collections::BTreeSet;

use aws_lc_rs::digest;

use super::{document::Document, kinds::is_definition, rbac::Grantee};
use crate::config::names;

/// The namespace of the install that an object belongs to.
pub const HOME_LABEL: &str = "nsmux/home";
pub const INSTALL_LABEL: &str = "nsmux/install";
/// Changes whenever the install's objects do, so that what is left from before can be told apart.
pub const REVISION_LABEL: &str = "nsmux/revision";
/// The revision of what no upgrade prunes: a sidecar's files, and the RoleBindings by which
/// namespaces join a selector's set.
pub const KEPT: &str = "kept";

/// On one object of each part: the other names that earlier versions may have had.
const ALIASES: [&str; 3] = ["metadata", "annotations", "nsmux/aliases"];
const ORIGINAL_NAME: [&str; 3] = ["metadata", "annotations", "nsmux/original-name"];

/// Enough against accidents.
pub const SHORT_HASH_BYTES: usize = 5;
const JOINING_PREFIX: &str = "nsmux-set:";
const MAX_LABEL_BYTES: usize = 63;

pub fn is_own_label(key: &str) -> bool {
    key.starts_with("nsmux/")
}

/// Checks what `--name` gives.
pub fn install_name(text: &str) -> Result<String, String> {
    let is_fit = label_value(text) == text;
    (is_fit.then(|| text.into())).ok_or_else(|| {
        "a name has up to 63 lower-case letters, digits and dashes, with no dash at either end"
            .into()
    })
}

pub struct Install {
    /// Tells it from other installs in its home.
    pub name: String,
    pub home: String,
    /// Without `--name`, an install is named after a workload. So an earlier version, which had
    /// other workloads, may have had the name of any of them.
    pub aliases: BTreeSet<String>,
}

impl Install {
    /// `workloads` are those with the sidecar. `name` and `home` are what the options say.
    pub(super) fn new(
        workloads: &[&Document],
        name: Option<&str>,
        home: Option<&str>,
        fallback: &str,
    ) -> Self {
        // The one least likely to go away in an upgrade: no Job, and with no suffix to its name.
        let rank = |one: &&&Document| {
            let is_brief = one.group() == "batch" || one.kind() == "Pod";
            (is_brief, one.name().len(), one.name().to_owned())
        };
        let first = workloads.iter().min_by_key(rank);
        let name = label_value(name.unwrap_or(first.map_or("", |workload| workload.name())));
        let aliases = workloads.iter().map(|one| label_value(one.name()));
        Self {
            aliases: aliases.filter(|alias| *alias != name).collect(),
            name,
            home: (home
                .or(first.and_then(|one| one.namespace()))
                .unwrap_or(fallback))
            .into(),
        }
    }

    /// The install that an object's labels name. `all` are the objects of its file.
    pub fn of(document: &Document, all: &[Document]) -> Option<Self> {
        let aliases = all.iter().filter_map(|one| one.text(&ALIASES));
        let aliases = aliases.flat_map(|list| list.split(','));
        let home = document.label(HOME_LABEL)?;
        names::check_namespace(home).ok()?;
        Some(Self {
            name: install_name(document.label(INSTALL_LABEL)?).ok()?,
            home: home.into(),
            aliases: aliases.filter_map(|it| install_name(it).ok()).collect(),
        })
    }

    /// Of the ClusterRole and binding that hold what no Role can grant to a subject.
    pub(super) fn remainder_name(&self, subject: &Grantee) -> String {
        let name = subject.name().replace(['/', '%'], "-");
        match subject {
            Grantee::Account { namespace, .. } => format!("nsmux:{namespace}:{}:{name}", self.name),
            Grantee::User(_) => format!("nsmux:{}:{}:user:{name}", self.home, self.name),
            Grantee::Group(_) => format!("nsmux:{}:{}:group:{name}", self.home, self.name),
        }
    }

    /// Of the ClusterRole that adds the install's kinds to the built-in `admin` role.
    pub(super) fn admin_role_name(&self) -> String {
        format!("nsmux-admin:{}:{}", self.home, self.name)
    }

    /// Gives an object that all tenants would share a name of its own. No namespace has a dot.
    /// Returns what to tell the user.
    pub(super) fn rename(&self, document: &mut Document) -> anyhow::Result<Option<String>> {
        let name = document.text(&["metadata", "name"]).map(String::from);
        let Some(name) = name.filter(|_| !Self::is_renamed(document)) else {
            return Ok(None);
        };
        let before = document.to_string();
        document.set(&["metadata", "name"], format!("{name}.{}", self.home))?;
        document.set(&ORIGINAL_NAME, name)?;
        Ok(Some(format!("{before} is now {}", document.name())))
    }

    pub(super) fn is_renamed(document: &Document) -> bool {
        document.get(&ORIGINAL_NAME).is_some()
    }

    pub(super) fn claim(&self, document: &mut Document) -> anyhow::Result<()> {
        document.remove(&ALIASES);
        document.set(&["metadata", "labels", HOME_LABEL], self.home.as_str())?;
        document.set(&["metadata", "labels", INSTALL_LABEL], self.name.as_str())
    }

    pub(super) fn claim_for_good(&self, document: &mut Document) -> anyhow::Result<()> {
        self.claim(document)?;
        document.set(&["metadata", "labels", REVISION_LABEL], KEPT)
    }

    /// Claims the objects, and labels them with one revision. CRDs get none: nothing prunes them.
    pub(super) fn stamp(&self, mut ours: Vec<&mut Document>) -> anyhow::Result<()> {
        ours.iter_mut().try_for_each(|one| self.claim(one))?;
        ours.retain(|one| !is_definition(one));
        let mut hash = digest::Context::new(&digest::SHA256);
        for document in &mut ours {
            document.set(&["metadata", "labels", REVISION_LABEL], "")?;
            hash.update(&serde_json::to_vec(document.object())?);
        }
        let revision = format!("r{}", hex(&hash.finish(), SHORT_HASH_BYTES));
        (ours.into_iter())
            .try_for_each(|one| one.set(&["metadata", "labels", REVISION_LABEL], revision.as_str()))
    }

    pub(super) fn record_aliases(&self, part: &mut [Document]) -> anyhow::Result<()> {
        let mut ours = part.iter_mut().filter(|one| self.owns(one));
        match ours.find(|one| !is_definition(one)) {
            Some(first) if !self.aliases.is_empty() => {
                first.set(&ALIASES, names::join(&self.aliases).replace(' ', ""))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn owns(&self, document: &Document) -> bool {
        document.label(HOME_LABEL) == Some(&self.home)
            && document.label(INSTALL_LABEL) == Some(&self.name)
    }

    /// Its name, and then its aliases.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        ([&self.name].into_iter().chain(&self.aliases)).map(String::as_str)
    }
}

/// Of the ClusterRole that an account needs in each namespace that a selector adds. Bindings that
/// outlast upgrades refer to it, so it leaves out the install's name.
pub fn joining_role_name(account: &Grantee) -> String {
    let home = account.home().unwrap_or_default();
    format!("{JOINING_PREFIX}{home}:{}", account.name())
}

/// The account that such a ClusterRole is for.
pub fn joining_account(role: &Document) -> Option<Grantee> {
    let (namespace, name) = role.name().strip_prefix(JOINING_PREFIX)?.split_once(':')?;
    let (namespace, name) = (namespace.into(), name.into());
    (role.kind() == "ClusterRole").then_some(Grantee::Account { namespace, name })
}

/// Its first bytes.
pub fn hex(digest: &digest::Digest, count: usize) -> String {
    let bytes = digest.as_ref().iter().take(count);
    String::from_iter(bytes.map(|byte| format!("{byte:02x}")))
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

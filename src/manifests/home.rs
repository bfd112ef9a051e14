//! Gives a namespace to the objects that name none, and makes bindings follow.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Notes,
    document::{Document, has, items, list},
    kinds::Kinds,
    rbac,
    workload::Workload,
};

pub fn settle(
    documents: &mut [Document],
    home: Option<&str>,
    kinds: &Kinds,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let accounts = Accounts::of(documents);
    if home.is_none() {
        require_no_home(documents, &accounts)?;
    }
    for document in documents {
        kinds.check_spelling(document)?;
        if rbac::is_binding(document) {
            if document.text(&["roleRef", "name"]).is_none() {
                return Err(document.error("roleRef.name is missing"));
            }
            correct_subjects(document, &accounts, home, notes)?;
        }
        if let Some(home) = home
            && document.namespace().is_none()
            && !kinds.is_cluster_scoped(document)
        {
            document.set(&["metadata", "namespace"], home)?;
        }
    }
    Ok(())
}

pub fn homeless(document: &Document) -> anyhow::Error {
    document.error("it names no namespace; say where it will be installed with --namespace")
}

/// The service accounts that the input defines or runs as.
#[derive(Default)]
struct Accounts {
    /// Name and namespace.
    placed: BTreeSet<(String, String)>,
    homeless: BTreeSet<String>,
    /// The homeless ones that the input itself creates.
    created: BTreeSet<String>,
}

impl Accounts {
    fn of(documents: &[Document]) -> Self {
        let mut accounts = Self::default();
        for document in documents {
            let creates = document.is("", "ServiceAccount");
            let name = match Workload::of(document) {
                Some(workload) => workload.account_name().to_owned(),
                None if creates => document.name().to_owned(),
                None => continue,
            };
            if let Some(namespace) = document.namespace() {
                accounts.placed.insert((name, namespace.to_owned()));
                continue;
            }
            if creates && name != "default" {
                accounts.created.insert(name.clone());
            }
            accounts.homeless.insert(name);
        }
        accounts
    }

    fn namespaces_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let placed = self.placed.iter().filter(move |(known, _)| known == name);
        placed.map(|(_, namespace)| namespace.as_str())
    }

    /// Whether a subject may stand for an account that names no namespace.
    fn is_homeless(&self, subject: &Subject) -> bool {
        self.homeless.contains(subject.name)
            && !(self.namespaces_of(subject.name)).any(|known| Some(known) == subject.namespace)
    }
}

struct Subject<'a> {
    name: &'a str,
    namespace: Option<&'a str>,
}

impl<'a> Subject<'a> {
    fn of(subject: &'a Value) -> Option<Self> {
        let text = |key| subject.get(key)?.as_str().filter(|text| !text.is_empty());
        has(subject, "kind", "ServiceAccount").then_some(Self {
            name: text("name")?,
            namespace: text("namespace"),
        })
    }
}

/// A RoleBinding in another namespace must say where its subject lives.
fn require_no_home(documents: &[Document], accounts: &Accounts) -> anyhow::Result<()> {
    let roles = rbac::RoleIndex::new(documents);
    for binding in documents {
        if !rbac::needs_conversion(binding, &roles) {
            continue;
        }
        for subject in items(binding.get(&["subjects"]))
            .iter()
            .filter_map(Subject::of)
        {
            if accounts.homeless.contains(subject.name) {
                return Err(binding.error(format!(
                    "it binds the account {}, for which the manifests name no namespace; \
                     say where they will be installed with --namespace",
                    subject.name
                )));
            }
        }
        if binding.kind() == "RoleBinding" && binding.namespace().is_none() {
            return Err(homeless(binding));
        }
    }
    Ok(())
}

/// A binding must spell out its subject's namespace, so manifests that name none elsewhere have
/// a placeholder there: `default` from Helm, or whatever the vendor's guide says to replace.
fn correct_subjects(
    binding: &mut Document,
    accounts: &Accounts,
    home: Option<&str>,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let mut corrections = Vec::new();
    for (index, subject) in items(binding.get(&["subjects"])).iter().enumerate() {
        let Some(subject) = Subject::of(subject) else {
            continue;
        };
        let name = subject.name;
        let home = home.filter(|_| accounts.is_homeless(&subject));
        match (subject.namespace, home) {
            // There it already means the binding's own namespace.
            (None, _) if binding.kind() == "RoleBinding" => {}
            (None, Some(home)) => corrections.push((index, home.to_owned())),
            (None, None) => {
                if let [only] = accounts.namespaces_of(name).collect::<Vec<_>>().as_slice() {
                    corrections.push((index, (*only).to_owned()));
                }
            }
            (Some(given), Some(home)) if given != home => {
                if given == "default" || accounts.created.contains(name) {
                    notes.insert(format!(
                        "bindings for the account {given}/{name} now name {home}/{name}"
                    ));
                    corrections.push((index, home.to_owned()));
                } else {
                    notes.insert(format!(
                        "{binding} is left for the account {given}/{name}, though the workload \
                         runs as {home}/{name}"
                    ));
                }
            }
            (Some(_), _) => {}
        }
    }
    for (index, namespace) in corrections {
        match list(binding.edit(), "subjects") {
            Ok(subjects) => {
                if let Some(Value::Object(subject)) = subjects.get_mut(index) {
                    subject.insert("namespace".into(), namespace.into());
                }
            }
            Err(why) => return Err(binding.error(why)),
        }
    }
    Ok(())
}

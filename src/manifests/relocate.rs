//! Moves an install from its vendor's namespaces to the tenant's.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    str::FromStr,
};

use serde_json::Value;

use super::{
    Notes,
    document::{Document, descendants, has, items, texts},
    kinds::{Kinds, is_definition},
    rbac::{self, AUTHENTICATION_MAP, Grantee, RoleIndex},
    sections::join,
    tenancy::NAME_LABEL,
    workload::Workload,
};
use crate::config::names;

/// What `--move OLD=NEW` says.
#[derive(Clone, Debug)]
pub struct Move {
    pub from: String,
    pub to: String,
}

impl FromStr for Move {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (from, to) = text.split_once('=').ok_or("expected OLD=NEW")?;
        let [from, to] = [from, to].map(|name| name.trim().to_owned());
        names::check_namespace(&from).and(names::check_namespace(&to))?;
        Ok(Self { from, to })
    }
}

/// Moves each namespace that the install runs in to `home`, unless it is in the `set`, or `given`
/// says where it goes.
pub fn relocate(
    documents: &mut [Document],
    home: Option<&str>,
    given: &[Move],
    set: &BTreeSet<String>,
    kinds: &Kinds,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let accounts = accounts(documents);
    let mut moves = BTreeMap::new();
    for (from, _) in accounts
        .iter()
        .filter(|(_, is_used)| **is_used)
        .map(|(it, _)| it)
    {
        let is_taken = given.iter().any(|one| one.to == *from);
        let to = home.filter(|_| !set.contains(from) && !is_taken);
        moves.extend(to.map(|to| (from.clone(), to.to_owned())));
    }
    for Move { from, to } in given {
        anyhow::ensure!(
            documents.iter().any(|one| one.namespace() == Some(from)),
            "--move: the input has no object in {from}"
        );
        moves.insert(from.clone(), to.clone());
    }
    moves.retain(|from, to| from != to);
    if moves.is_empty() {
        return Ok(());
    }
    let services = documents.iter().filter(|one| one.is("", "Service"));
    let hosts = services.filter_map(|service| {
        let (name, from) = (service.name(), service.namespace()?);
        let to = moves.get(from)?;
        Some((format!("{name}.{from}.svc"), format!("{name}.{to}.svc")))
    });
    let mover = Mover {
        hosts: hosts.collect(),
        accounts: accounts.into_keys().collect(),
        moves,
    };
    let roles = RoleIndex::new(documents);
    let stay = Vec::from_iter(documents.iter().map(|one| is_the_clusters(one, &roles)));
    let mut origins = HashMap::new();
    for (document, stays) in documents.iter_mut().zip(stay) {
        let is_placed = !stays && !kinds.is_cluster_scoped(document);
        let from = document.namespace().filter(|_| is_placed).map(String::from);
        mover.apply(document, is_placed);
        notes.extend(mover.mentions(document));
        let (Some(from), Some(to)) = (from, document.namespace()) else {
            continue;
        };
        let identity = [document.group(), document.kind(), to, document.name()].map(String::from);
        if let Some(other) = origins
            .insert(identity, from.clone())
            .filter(|it| *it != from)
        {
            let second = if from == to { &other } else { &from };
            return Err(document.error(format!(
                "{other} and {from} each hold one of this name, so they cannot both become {to}; \
                 give one a namespace of its own with --move {second}=NAMESPACE"
            )));
        }
    }
    let moved = mover
        .moves
        .iter()
        .map(|(from, to)| format!("{from} to {to}"));
    notes.insert(format!("moved from {}", join(moved)));
    Ok(())
}

/// The service accounts of the input by namespace and name, and whether a workload runs as each.
fn accounts(documents: &[Document]) -> BTreeMap<(String, String), bool> {
    let workloads = Vec::from_iter(documents.iter().filter_map(Workload::of));
    let mut accounts = BTreeMap::new();
    for account in documents.iter().filter(|one| one.is("", "ServiceAccount")) {
        // A chart may name the namespace on some objects, and leave it to Helm on others.
        let is_used = (workloads.iter())
            .any(|it| it.document.namespace().is_none() && it.account_name() == account.name());
        let key = account
            .namespace()
            .map(|it| (it.into(), account.name().into()));
        accounts.extend(key.map(|key| (key, is_used)));
    }
    for workload in workloads {
        let namespace = workload.document.namespace();
        accounts.extend(namespace.map(|it| ((it.into(), workload.account_name().into()), true)));
    }
    accounts
}

/// Whether a Role or its binding is about what the API server keeps in `kube-system`.
fn is_the_clusters(document: &Document, roles: &RoleIndex) -> bool {
    let names_the_map = |role: &Document| {
        let rules = items(role.get(&["rules"]));
        !rules.is_empty()
            && (rules.iter()).all(|it| texts(it.get("resourceNames")).eq([AUTHENTICATION_MAP]))
    };
    document.namespace().is_some_and(is_of_kubernetes)
        && match (rbac::is_binding(document), roles.of(document)) {
            (true, Some(role)) => names_the_map(role),
            (true, None) => rbac::reference(document).first() == Some(&"Role"),
            (false, _) => rbac::is_role(document) && names_the_map(document),
        }
}

pub fn is_of_kubernetes(namespace: &str) -> bool {
    matches!(namespace, "kube-system" | "kube-public" | "kube-node-lease")
}

struct Mover {
    moves: BTreeMap<String, String>,
    accounts: BTreeSet<(String, String)>,
    /// The host names of the Services that move, before and after.
    hosts: Vec<(String, String)>,
}

impl Mover {
    fn apply(&self, document: &mut Document, is_placed: bool) {
        let before = Value::from(document.object().clone());
        let mut object = before.clone();
        if is_placed {
            self.rename(object.pointer_mut("/metadata/namespace"));
        } else if document.is("", "Namespace") && !is_of_kubernetes(document.name()) {
            self.rename(object.pointer_mut("/metadata/name"));
        }
        if rbac::is_binding(document) {
            each(&mut object, "/subjects").for_each(|subject| self.subject(subject));
        }
        for rule in each(&mut object, "/rules").filter(|_| rbac::is_role(document)) {
            if texts(rule.get("resources")).all(|it| it.split('/').next() == Some("namespaces")) {
                each(rule, "/resourceNames").for_each(|name| self.rename(Some(name)));
            }
        }
        for webhook in each(&mut object, "/webhooks") {
            self.rename(webhook.pointer_mut("/clientConfig/service/namespace"));
            // A webhook often leaves out its own namespace, so that its pods can start.
            let required = each(webhook, "/namespaceSelector/matchExpressions");
            let by_name = required.filter(|it| has(it, "key", NAME_LABEL));
            (by_name.flat_map(|it| each(it, "/values"))).for_each(|name| self.rename(Some(name)));
        }
        if !is_placed {
            self.rename(object.pointer_mut("/spec/service/namespace"));
            self.rename(
                object.pointer_mut("/spec/conversion/webhook/clientConfig/service/namespace"),
            );
        }
        for key in ["inject-ca-from", "inject-ca-from-secret"] {
            if let Some(value) =
                object.pointer_mut(&format!("/metadata/annotations/cert-manager.io~1{key}"))
                && let Some((from, name)) = value.as_str().and_then(|it| it.split_once('/'))
                && let Some(to) = self.moves.get(from)
            {
                *value = format!("{to}/{name}").into();
            }
        }
        if !is_definition(document) {
            self.rename_hosts(&mut object);
        }
        if object != before
            && let Value::Object(object) = object
        {
            *document.edit() = object;
        }
    }

    fn rename(&self, namespace: Option<&mut Value>) {
        if let Some(namespace) = namespace
            && let Some(to) = namespace.as_str().and_then(|from| self.moves.get(from))
        {
            *namespace = to.as_str().into();
        }
    }

    fn subject(&self, subject: &mut Value) {
        let text = |key| subject.get(key).and_then(Value::as_str).unwrap_or_default();
        let (kind, name) = (text("kind"), text("name"));
        let grantee = match kind {
            "User" => Grantee::from_user_name(name),
            "Group" => Grantee::Group(name.into()),
            _ => Grantee::Account {
                namespace: text("namespace").into(),
                name: name.into(),
            },
        };
        let from = grantee.home().unwrap_or_default();
        // Kubernetes' own controllers have accounts there too.
        let is_ours = !is_of_kubernetes(from)
            || (self.accounts).contains(&(from.into(), grantee.name().into()));
        let Some(to) = self.moves.get(from).filter(|_| is_ours) else {
            return;
        };
        let (key, moved) = match kind {
            "User" => (
                "name",
                format!("system:serviceaccount:{to}:{}", grantee.name()),
            ),
            "Group" => ("name", format!("system:serviceaccounts:{to}")),
            _ => ("namespace", to.clone()),
        };
        if let Some(value) = subject.get_mut(key) {
            *value = moved.into();
        }
    }

    fn rename_hosts(&self, value: &mut Value) {
        match value {
            Value::String(text) if text.contains(".svc") => {
                for (from, to) in &self.hosts {
                    *text = text.replace(from, to);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|it| self.rename_hosts(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.rename_hosts(it)),
            _ => {}
        }
    }

    /// Says where text seems to mean one of the old namespaces. Only the program knows if it does.
    fn mentions(&self, document: &Document) -> Vec<String> {
        if is_definition(document) || document.group() == rbac::GROUP {
            return Vec::new();
        }
        let body = (document.object().iter()).filter(|(key, _)| *key != "metadata");
        let mut lines = Vec::new();
        for value in body.flat_map(|(_, value)| descendants(value)) {
            for (key, field) in value.as_object().into_iter().flatten() {
                // A variable's name says what its value means, and a flag's what follows it.
                let name = value
                    .get("name")
                    .and_then(Value::as_str)
                    .filter(|_| key == "value");
                let words = Vec::from_iter(field.as_str().into_iter().chain(texts(Some(field))));
                let pairs = words.iter().enumerate().map(|(at, word)| {
                    let flag = words
                        .get(at.wrapping_sub(1))
                        .filter(|it| it.starts_with('-') && !it.contains('='));
                    (flag.copied().or(name).unwrap_or(key), *word)
                });
                lines.extend(
                    pairs.flat_map(|(key, text)| text.lines().map(move |it| (key, it.trim()))),
                );
            }
        }
        let note = |from: &String| {
            let (key, line) = lines
                .iter()
                .find(|(key, line)| names_namespace(key, line, from))?;
            Some(format!("{document} still names {from}, in {key}: {line}"))
        };
        self.moves.keys().filter_map(note).collect()
    }
}

fn names_namespace(key: &str, line: &str, namespace: &str) -> bool {
    let mut words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let is_about_one = [key, line]
        .iter()
        .any(|it| it.to_lowercase().contains("namespace"))
        || (line.contains(&format!(".{namespace}.svc")) && !line.contains("kubernetes.default"))
        || (key != "image"
            && line
                .rsplit('=')
                .next()
                .is_some_and(|it| it.starts_with(&format!("{namespace}/"))));
    !line.starts_with('#') && is_about_one && words.any(|word| word == namespace)
}

/// The items of a list that may be absent.
fn each<'a>(parent: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let list = parent.pointer_mut(pointer).and_then(Value::as_array_mut);
    list.into_iter().flatten()
}

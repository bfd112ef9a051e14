//! From a cluster-wide install to one that needs only Roles.

use anyhow::ensure;
use indexmap::IndexSet;
use serde_json::Value;

use super::{
    Notes,
    document::{Document, items},
    home,
    kinds::Kinds,
    rbac::{self, Grantee, Reach},
    sidecar::{self, Patch, Sidecar},
    workload::Workload,
};
use crate::config::{Bundle, Settings};

/// The API server's limit.
const MAX_CONFIG_MAP_BYTES: usize = 1 << 20;

pub struct Injected {
    /// Each document, and whether it takes an administrator to apply it.
    documents: Vec<(Document, bool)>,
    /// ClusterRoles and bindings with the rules that no Role can grant.
    remainder: Vec<Document>,
}

impl Injected {
    /// Everything in its order, as one stream.
    pub fn together(self, notes: &mut Notes) -> Vec<Document> {
        let for_admin = self.documents.iter().filter(|(_, for_admin)| *for_admin);
        let kinds: IndexSet<&str> = for_admin.map(|(document, _)| document.kind()).collect();
        if !kinds.is_empty() {
            notes.insert(format!(
                "the output has objects that need an administrator ({}); \
                 --admin-output FILE moves them into a file of their own",
                Vec::from_iter(kinds).join(", ")
            ));
        }
        let documents = self.documents.into_iter();
        documents.map(|(document, _)| document).collect()
    }

    /// What the user applies, and what an administrator does.
    pub fn apart(self) -> (Vec<Document>, Vec<Document>) {
        let (mut user, mut admin) = (Vec::new(), Vec::new());
        for (document, for_admin) in self.documents {
            if for_admin { &mut admin } else { &mut user }.push(document);
        }
        admin.extend(self.remainder);
        (user, admin)
    }
}

pub fn inject(
    mut documents: Vec<Document>,
    settings: &Settings,
    home: Option<&str>,
    sidecar: &Sidecar,
    notes: &mut Notes,
) -> anyhow::Result<Injected> {
    let kinds = Kinds::new(&documents)?;
    let reach = Reach::new(settings, &kinds, notes)?;
    let bundle = settings.bundle(sidecar::CONFIG_PATH);
    let bytes: usize = bundle.files.values().map(String::len).sum();
    ensure!(
        bytes <= MAX_CONFIG_MAP_BYTES,
        "the config, namespace and static files have {bytes} bytes, and a ConfigMap holds 1 MiB"
    );

    home::settle(&mut documents, home, &kinds, notes)?;
    let (documents, accounts) = add_sidecars(&documents, sidecar, &bundle, notes)?;
    let converted = rbac::convert(documents, &accounts, &reach, notes)?;

    // Charts put the odd binding in kube-system, where our user has no rights.
    let is_ours = |namespace: &str| {
        reach.includes(namespace) || accounts.iter().any(|known| known.home() == Some(namespace))
    };
    let needs_admin = |document: &Document| {
        let namespace = document.namespace().unwrap_or_default();
        kinds.is_cluster_scoped(document) || (namespace.starts_with("kube-") && !is_ours(namespace))
    };
    let documents = converted.documents.into_iter().map(|document| {
        let for_admin = needs_admin(&document);
        (document, for_admin)
    });
    Ok(Injected {
        documents: documents.collect(),
        remainder: converted.remainder,
    })
}

/// Also returns the accounts of the workloads that have the sidecar.
fn add_sidecars(
    input: &[Document],
    sidecar: &Sidecar,
    bundle: &Bundle,
    notes: &mut Notes,
) -> anyhow::Result<(Vec<Document>, Vec<Grantee>)> {
    let (mut output, mut accounts, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    let mut has_sidecar = false;
    for document in input {
        let Some(workload) = Workload::of(document) else {
            output.push(document.clone());
            continue;
        };
        let patch = Patch {
            sidecar,
            bundle,
            workload,
            automounts_token: workload.automounts_token(input),
        };
        if workload.opted_out()? || is_unfit(&patch, notes) {
            left_out.push(workload);
            output.push(document.clone());
            continue;
        }
        has_sidecar = true;
        accounts.extend(workload.account());
        if let Some(present) = workload.container(sidecar::CONTAINER) {
            require_same_sidecar(&patch, present, input)?;
            output.push(document.clone());
            continue;
        }
        if let Some(config_map) = patch.config_map()
            && !is_present(&config_map, input.iter().chain(&output))?
        {
            output.push(config_map);
        }
        output.push(patch.apply(notes)?);
    }
    if !has_sidecar {
        notes.insert("no workload in the input got the sidecar".into());
    }
    for workload in left_out {
        if let Some(account) = workload.account().filter(|known| accounts.contains(known)) {
            notes.insert(format!(
                "{} has no sidecar, but shares the account {account}, which now holds only Roles",
                workload.document
            ));
        }
    }
    Ok((output, accounts))
}

fn is_unfit(patch: &Patch, notes: &mut Notes) -> bool {
    let workload = &patch.workload;
    let why = if !patch.automounts_token && workload.own_token_mount().is_none() {
        "it mounts no service account token"
    } else if workload.text(&["spec", "os", "name"]) == Some("windows") {
        "it runs on Windows"
    } else if !patch.sidecar.native && workload.runs_to_completion() {
        "an ordinary container would keep it from completing"
    } else {
        return false;
    };
    notes.insert(format!("{} gets no sidecar: {why}", workload.document));
    true
}

/// The ClusterRoles are gone after a first run, so a second cannot grant what a new set needs.
fn require_same_sidecar(patch: &Patch, present: &Value, input: &[Document]) -> anyhow::Result<()> {
    let args = items(present.get("args")).iter().filter_map(Value::as_str);
    let wanted = patch.bundle.args.iter().chain(&patch.sidecar.serve_args);
    let same_args = (args.skip(1 + Sidecar::OWN_FLAGS.len())).eq(wanted.map(String::as_str));
    let same_files = (patch.config_map()).is_none_or(|ours| is_present(&ours, input).is_ok());
    let same_image = present.get("image") == Some(&patch.sidecar.image.as_str().into());
    if same_args && same_files && same_image {
        return Ok(());
    }
    Err(patch.workload.document.error(
        "it already has an nsmux container, with another image or other options; \
         run inject on the original manifests",
    ))
}

/// Fails if a ConfigMap of that name has other contents.
fn is_present<'a>(
    config_map: &Document,
    documents: impl IntoIterator<Item = &'a Document>,
) -> anyhow::Result<bool> {
    let namesake = documents.into_iter().find(|other| {
        other.is("", "ConfigMap")
            && other.name() == config_map.name()
            && other.namespace() == config_map.namespace()
    });
    match namesake {
        Some(other) if other.get(&["data"]) != config_map.get(&["data"]) => {
            Err(other.error("the sidecar's files need this name; rename it"))
        }
        _ => Ok(namesake.is_some()),
    }
}

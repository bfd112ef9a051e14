//! Chooses the workloads that get the sidecar, and gives each what its account needs.

use anyhow::ensure;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::{
    Notes,
    convert::StandIn,
    document::{Document, has, items, texts},
    install::Install,
    rbac::Grantee,
    sidecar::{self, DROPPED_VARIABLE, OPTIONS_ANNOTATION, Patch, Sidecar},
    tenancy::Tenancy,
    workload::Workload,
};
use crate::config::{Bundle, Settings, names};

/// The API server's limit.
const MAX_CONFIG_MAP_BYTES: usize = 1 << 20;
/// What an operator needs of `serve`, unless `--serve-arg` says otherwise.
const FOR_OPERATORS: [(&str, &str); 2] = [("--on-leave", "read-only"), ("--reviews", "all-verbs")];
const STAND_INS_FILE: &str = "nsmux-stand-ins.json";

pub struct Pods<'a> {
    sidecar: &'a Sidecar,
    /// What the user's options ask of every sidecar.
    bundle: Bundle,
    /// Those options as text.
    options: String,
}

/// The workloads of an input, sorted.
#[derive(Default)]
pub struct Chosen<'a> {
    /// Those that have the sidecar, or will.
    pub workloads: Vec<Workload<'a>>,
    pub accounts: Vec<Grantee>,
}

/// What a sidecar needs to know of its account.
#[derive(Default)]
pub struct Fitting {
    pub stand_ins: IndexSet<StandIn>,
    /// What is withheld from it.
    pub dropped: Vec<String>,
}

impl<'a> Pods<'a> {
    pub fn new(sidecar: &'a Sidecar, settings: &Settings, stand_ins: bool) -> anyhow::Result<Self> {
        let mut bundle = settings.bundle(sidecar::CONFIG_PATH);
        bundle.args.extend_from_slice(&sidecar.serve_args);
        check_size(&bundle)?;
        let switches = [
            ("--stand-ins=false", !stand_ins),
            ("--openshift", sidecar.openshift),
        ];
        let switches = switches.iter().filter(|(_, on)| *on).map(|(flag, _)| *flag);
        let options: Vec<&str> = bundle
            .args
            .iter()
            .map(String::as_str)
            .chain(switches)
            .collect();
        Ok(Self {
            sidecar,
            options: options.join(" "),
            bundle,
        })
    }

    pub fn choose<'d>(
        &self,
        input: &'d [Document],
        notes: &mut Notes,
    ) -> anyhow::Result<Chosen<'d>> {
        notes.extend(input.iter().filter_map(Workload::note_on_unknown));
        let (mut chosen, mut left_out) = (Chosen::default(), Vec::new());
        for workload in input.iter().filter_map(Workload::of) {
            let has_token =
                workload.automounts_token(input) || workload.own_token_mount().is_some();
            if workload.opted_out()? {
                left_out.push(workload);
            } else if let Some(why) = self.unfit(&workload, has_token) {
                notes.insert(format!("{} gets no sidecar: {why}", workload.document));
                left_out.extend(has_token.then_some(workload));
            } else {
                self.require_same_sidecar(&workload, input)?;
                chosen.workloads.push(workload);
                let account = workload
                    .account()
                    .filter(|one| !chosen.accounts.contains(one));
                chosen.accounts.extend(account);
            }
        }
        if chosen.workloads.is_empty() {
            notes.insert("no workload in the input got the sidecar".into());
        }
        for workload in left_out {
            if let Some(account) = workload.account().filter(|it| chosen.accounts.contains(it)) {
                notes.insert(format!(
                    "{} has no sidecar, but shares the account {account}, which now holds only Roles",
                    workload.document
                ));
            }
        }
        Ok(chosen)
    }

    fn unfit(&self, workload: &Workload, has_token: bool) -> Option<&'static str> {
        if !has_token {
            Some("it mounts no service account token")
        } else if workload.text(&["spec", "os", "name"]) == Some("windows") {
            Some("it runs on Windows")
        } else if !self.sidecar.native && workload.runs_to_completion() {
            Some("an ordinary container would keep it from completing")
        } else {
            None
        }
    }

    /// The ClusterRoles are gone after a first run, so a second cannot grant what a new set needs.
    fn require_same_sidecar<'d>(
        &self,
        workload: &Workload<'d>,
        input: &'d [Document],
    ) -> anyhow::Result<()> {
        let Some(present) = workload.container(sidecar::CONTAINER) else {
            return Ok(());
        };
        let same_options = recorded_options(workload) == Some(&self.options);
        let name = sidecar::config_map_name(workload.document);
        let same_files = workload
            .neighbour("ConfigMap", &name, input)
            .is_none_or(|present| {
                (self.bundle.files.iter())
                    .all(|(key, text)| present.get(&["data", key]).is_some_and(|file| file == text))
            });
        if same_options && same_files && has(present, "image", &self.sidecar.image) {
            return Ok(());
        }
        Err(workload.document.error(
            "it already has an nsmux container, with another image or other options; \
             run inject on the original manifests",
        ))
    }

    /// The documents with a sidecar in each chosen workload that has none yet.
    pub fn patch(
        &self,
        input: &[Document],
        originals: &[Document],
        fitting_for: impl Fn(&Grantee) -> Fitting,
        install: &Install,
        tenancy: &Tenancy,
        notes: &mut Notes,
    ) -> anyhow::Result<Vec<Document>> {
        let chosen = self.choose(input, notes)?.workloads;
        let mut output = Vec::new();
        for document in input {
            let workload = chosen
                .iter()
                .find(|one| std::ptr::eq(one.document, document));
            let Some(&workload) = workload.filter(|one| !has_sidecar(one)) else {
                output.push(document.clone());
                continue;
            };
            let fitting = workload
                .account()
                .map(|it| fitting_for(&it))
                .unwrap_or_default();
            let patch = Patch {
                sidecar: self.sidecar,
                workload,
                input,
                originals,
                bundle: self.bundle_for(&workload, &fitting, originals)?,
                options: &self.options,
                dropped: fitting.dropped,
            };
            if let Some(mut config_map) = patch.config_map()
                && !is_present(&config_map, input.iter().chain(&output))?
            {
                install.claim_for_good(&mut config_map)?;
                output.push(config_map);
            }
            notes.extend(unreachable_namespaces(&workload, input, tenancy));
            output.push(patch.apply(notes)?);
        }
        Ok(output)
    }

    fn bundle_for(
        &self,
        workload: &Workload,
        fitting: &Fitting,
        input: &[Document],
    ) -> anyhow::Result<Bundle> {
        let mut bundle = self.bundle.clone();
        for (flag, value) in FOR_OPERATORS {
            if !(bundle.args.iter()).any(|arg| arg.split('=').next() == Some(flag)) {
                bundle.args.push(format!("{flag}={value}"));
            }
        }
        // So the two parts of a change of the set may be applied in either order.
        if !(bundle.args.iter()).any(|arg| arg.starts_with("--granted-only")) {
            bundle.args.push("--granted-only".into());
        }
        let home = workload.document.namespace();
        (bundle.args).extend(home.map(|home| format!("--include-namespaces={home}")));
        let (mut empty, mut objects) = (Vec::new(), Vec::new());
        for stand_in in &fitting.stand_ins {
            match stand_in {
                StandIn::VirtualNamespaces => {
                    bundle
                        .args
                        .retain(|arg| arg != "--virtual-namespaces=false");
                    bundle.args.push("--virtual-namespaces".into());
                }
                StandIn::Empty(kind) => empty.push(kind.to_string()),
                StandIn::Named(kind, names) => {
                    let names: Vec<_> = names.iter().map(|name| format!("{kind}/{name}")).collect();
                    bundle.args.push(format!("--names={}", names.join(",")));
                }
                StandIn::Static(kind) => {
                    let own = input.iter().filter(|one| one.is(&kind.group, &kind.kind));
                    // Of two with one name, the later is the one that stays in a cluster.
                    let own: IndexMap<_, _> = own.map(|one| (one.name(), one.object())).collect();
                    objects.extend(own.into_values());
                }
            }
        }
        if !empty.is_empty() {
            bundle.args.push(format!("--empty={}", empty.join(",")));
        }
        if !objects.is_empty() {
            bundle.args.push(format!(
                "--static={}/{STAND_INS_FILE}",
                sidecar::CONFIG_PATH
            ));
            let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
            bundle
                .files
                .insert(STAND_INS_FILE.into(), format!("{list:#}\n"));
        }
        check_size(&bundle)?;
        Ok(bundle)
    }
}

pub fn has_sidecar(workload: &Workload) -> bool {
    workload.container(sidecar::CONTAINER).is_some()
}

pub fn is_workload(document: &Document) -> bool {
    Workload::of(document).is_some()
}

/// None on a pod whose sidecar was written by hand.
fn recorded_options<'a>(workload: &Workload<'a>) -> Option<&'a str> {
    workload
        .get(&["metadata", "annotations", OPTIONS_ANNOTATION])?
        .as_str()
}

/// The rules that an earlier run took from a workload.
pub fn recorded_drops(workload: &Workload) -> Vec<String> {
    let env = items(
        workload
            .container(sidecar::CONTAINER)
            .and_then(|sidecar| sidecar.get("env")),
    );
    let variable = env
        .iter()
        .find(|variable| has(variable, "name", DROPPED_VARIABLE));
    let text = variable
        .and_then(|variable| variable.get("value"))
        .and_then(Value::as_str);
    let lines = text.unwrap_or_default().lines();
    lines.map(|line| line.replace("$$", "$")).collect()
}

/// Says which arguments name a namespace in which the install has no binding.
fn unreachable_namespaces(
    workload: &Workload,
    input: &[Document],
    tenancy: &Tenancy,
) -> Vec<String> {
    let note = |arg: &str| {
        let (flag, value) = arg.split_once('=')?;
        let namespace = value.split('/').next()?;
        let is_namespace = namespace == "kube-system"
            || (flag.ends_with("-namespace") && !matches!(value, "true" | "false"));
        let is_bound =
            |one: &Document| one.kind() == "RoleBinding" && one.namespace() == Some(namespace);
        let is_unreachable = is_namespace
            && names::check_namespace(namespace).is_ok()
            && !tenancy.holds(namespace)
            && !input.iter().any(is_bound);
        let workload = workload.document;
        is_unreachable.then(|| format!("{workload} has {arg}, and no rights in {namespace}"))
    };
    let args = workload
        .containers()
        .flat_map(|app| texts(app.get("command")).chain(texts(app.get("args"))));
    args.filter_map(note).collect()
}

fn check_size(bundle: &Bundle) -> anyhow::Result<()> {
    let bytes: usize = bundle.files.values().map(String::len).sum();
    ensure!(
        bytes <= MAX_CONFIG_MAP_BYTES,
        "the config, namespace and static files have {bytes} bytes, and a ConfigMap holds 1 MiB"
    );
    Ok(())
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

//! Kubeconfigs, read and merged as client-go's `clientcmd` does.
//!
//! The types of a cluster, a user and a plugin, and a pod's settings, are kube-client's. Its
//! loader and its login layer are not used, because they differ from kubectl in these ways. The
//! tests in `tests/cluster/process/kubeconfigs` run nsmux beside kubectl, and `kube_client.rs`
//! there shows where kube-client departs from both.
//!
//! | kubectl, and nsmux | kube-client | Ours is in |
//! |---|---|---|
//! | reads a file's first document, and the last of a repeated key | merges all, refuses | here |
//! | skips a file in `KUBECONFIG` that does not exist | fails | here |
//! | takes a context without a cluster, and refuses a name given twice | the reverse | here |
//! | takes an empty field for an absent one, and wrapped base64 | does not | `decode` |
//! | has flags for the fields, and kuberc's policy on plugins | has neither | `overrides`, `kuberc` |
//! | sends no credentials over `http://` | sends them | `source` |
//! | prefers `tokenFile` to `token`, and a certificate to a plugin | the reverse | `user` |
//! | uses a plugin's token until its end | reruns the plugin in the last minute | `login` |
//! | saves a refreshed OIDC token | does not | `save` |
//! | checks a root's dates, and presents an X.509 v1 certificate | does neither | `tls` |

mod cluster;
pub mod decode;
pub mod kuberc;
mod overrides;
pub mod save;
mod user;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::{cluster::extension, decode::typed};
pub use self::{
    cluster::{Cluster, OWN_EXTENSION},
    overrides::{KubectlFlag, Overrides},
    user::{Oidc, Plugin, User, locate},
};
use crate::config::text;

/// Stands for a name that there is none of, when flags alone describe the cluster.
const FROM_FLAGS: &str = "nsmux-flags";

/// Several files as one. The first file to define a name wins, with its whole entry.
#[derive(Default)]
pub struct Kubeconfig {
    pub current_context: Option<String>,
    clusters: Entries,
    users: Entries,
    contexts: Entries,
}

type Entries = BTreeMap<String, Entry>;

/// It is judged only when it is used.
struct Entry {
    value: Value,
    file: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Context {
    #[serde(skip)]
    pub name: String,
    pub cluster: String,
    pub user: Option<String>,
    pub namespace: Option<String>,
}

/// What the entries of kubeconfigs are called.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub contexts: BTreeSet<String>,
    pub clusters: BTreeSet<String>,
    pub users: BTreeSet<String>,
}

impl Names {
    pub fn add(&mut self, kubeconfig: &Kubeconfig) {
        self.contexts.extend(kubeconfig.contexts.keys().cloned());
        self.clusters.extend(kubeconfig.clusters.keys().cloned());
        self.users.extend(kubeconfig.users.keys().cloned());
    }
}

/// A file, without what its entries hold.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Outline {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(rename = "current-context")]
    current_context: Option<String>,
    clusters: Vec<Option<Named>>,
    users: Vec<Option<Named>>,
    contexts: Vec<Option<Named>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

impl Kubeconfig {
    /// Skips the files that do not exist.
    pub fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut merged = Self::default();
        for file in files {
            let outcome = match fs::read(file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => Err(error.into()),
                Ok(bytes) => merged.add(file, &bytes),
            };
            outcome.with_context(|| unusable(file))?;
        }
        Ok(merged)
    }

    fn add(&mut self, file: &Path, bytes: &[u8]) -> anyhow::Result<()> {
        let document = text::document(bytes)?;
        let outline: Outline = typed(&document)?;
        for (key, given, expected) in [
            ("apiVersion", outline.api_version, "v1"),
            ("kind", outline.kind, "Config"),
        ] {
            let is_right = given.is_none_or(|given| given == expected);
            ensure!(is_right, "its {key} must be {expected}");
        }
        self.current_context = self.current_context.take().or(outline.current_context);
        for (kind, listed, entries) in [
            ("cluster", outline.clusters, &mut self.clusters),
            ("user", outline.users, &mut self.users),
            ("context", outline.contexts, &mut self.contexts),
        ] {
            let mut names = BTreeSet::new();
            for (index, named) in listed.into_iter().enumerate() {
                let name = named.unwrap_or_default().name;
                ensure!(
                    names.insert(name.clone()),
                    "it has two {kind}s named {name:?}"
                );
                let value = document.pointer(&format!("/{kind}s/{index}/{kind}"));
                entries.entry(name).or_insert(Entry {
                    value: value.cloned().unwrap_or_default(),
                    file: std::path::absolute(file)?,
                });
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.clusters.is_empty() && self.contexts.is_empty()
    }

    /// Whether every cluster in it is an nsmux.
    pub fn is_written_by_nsmux(&self) -> bool {
        let mut clusters = self.clusters.values();
        !self.clusters.is_empty()
            && clusters.all(|it| extension(&it.value, OWN_EXTENSION).is_some())
    }

    /// The context of that name, as the flags leave it. Without a name, they are all there is.
    pub fn context(&self, name: Option<&str>, flags: &Overrides) -> anyhow::Result<Context> {
        let mut context = Context::default();
        if let Some(name) = name {
            let entry = self.contexts.get(name).with_context(|| {
                let known = Vec::from_iter(self.contexts.keys());
                format!("it has no context {name:?}, only {known:?}")
            })?;
            context = typed(&entry.value).with_context(|| format!("context {name:?}"))?;
        }
        context.name = name.unwrap_or(FROM_FLAGS).into();
        if let Some(cluster) = flags.cluster() {
            let is_defined = self.clusters.contains_key(&cluster);
            ensure!(is_defined, "it has no cluster {cluster:?}");
            context.cluster = cluster;
        }
        if let Some(user) = flags.user() {
            ensure!(self.users.contains_key(&user), "it has no user {user:?}");
            context.user = Some(user);
        }
        let undefined = |kind, entry: &str| {
            let name = &context.name;
            format!("context {name:?} names the {kind} {entry:?}, which is not defined")
        };
        if !flags.has_server() && !self.clusters.contains_key(&context.cluster) {
            ensure!(name.is_some(), "it has no current context; pass --context");
            bail!(undefined("cluster", &context.cluster));
        }
        if let Some(user) = context.user.as_ref().filter(|_| !flags.has_credentials()) {
            ensure!(self.users.contains_key(user), undefined("user", user));
        }
        if context.cluster.is_empty() {
            context.cluster = FROM_FLAGS.into();
        }
        Ok(context)
    }

    pub fn cluster(&self, context: &Context, flags: &Overrides) -> anyhow::Result<Cluster> {
        let entry = self.clusters.get_key_value(&context.cluster);
        read_entry("cluster", entry, flags, |value, folder| {
            let mut fields = typed(value)?;
            flags.apply_to_cluster(&mut fields)?;
            Ok(Cluster::from_fields(fields, folder)?.with_extensions_of(value))
        })
    }

    pub fn user(&self, context: &Context, flags: &Overrides) -> anyhow::Result<User> {
        let entry = (context.user.as_ref()).and_then(|name| self.users.get_key_value(name));
        read_entry("user", entry, flags, |value, folder| {
            let mut fields = typed(value)?;
            flags.apply_to_user(&mut fields)?;
            Ok(User {
                defined: entry.map(|(name, entry)| (name.clone(), entry.file.clone())),
                ..User::from_fields(fields, folder)?
            })
        })
    }

    /// The namespaces of all contexts that lead to the same server, under any cluster's name.
    pub fn namespaces_on(&self, cluster: &Cluster) -> BTreeSet<String> {
        let (entries, no_flags) = (self.contexts.values(), Overrides::default());
        (entries.filter_map(|entry| typed::<Context>(&entry.value).ok()))
            .filter(|it| (self.cluster(it, &no_flags)).is_ok_and(|it| it.base == cluster.base))
            .map(|context| context.namespace.unwrap_or_else(|| "default".into()))
            .collect()
    }
}

/// Gives `read` the entry's fields, and the folder where its relative paths start.
fn read_entry<T>(
    kind: &str,
    entry: Option<(&String, &Entry)>,
    flags: &Overrides,
    read: impl FnOnce(&Value, &Path) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let Some((name, Entry { value, file })) = entry else {
        let outcome = read(&Value::Null, Path::new(""));
        return outcome.with_context(|| format!("cannot use the {kind} that the flags describe"));
    };
    let changed = match flags.changes_server_or_user() {
        true => ", with the flags",
        false => "",
    };
    let outcome = read(value, file.parent().unwrap_or(file));
    outcome.with_context(|| format!("{}: {kind} {name:?}{changed}", unusable(file)))
}

pub fn unusable(file: &Path) -> String {
    format!("cannot use kubeconfig {}", file.display())
}

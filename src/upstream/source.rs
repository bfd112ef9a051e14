//! Finds the API server and the credentials: in a kubeconfig, or in the pod.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, anyhow, bail, ensure};
use clap::Args;
use kube_client::config;
use serde::{Deserialize, Serialize};

use super::{
    kubeconfig::{Cluster, Context, Kubeconfig, KubectlFlag, Names, Overrides, User, unusable},
    token,
};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Args, Clone, Debug, Default)]
#[group(id = "upstream")]
#[command(next_help_heading = "API server")]
pub struct Options {
    /// The kubeconfig to use [default: KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(
        long,
        env = "NSMUX_KUBECONFIG",
        value_name = "FILE",
        overrides_with = "kubeconfig"
    )]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use [default: the current one]
    #[arg(
        long,
        env = "NSMUX_CONTEXT",
        value_name = "NAME",
        overrides_with = "context"
    )]
    pub context: Option<String>,

    /// The kuberc whose policy on credential plugins applies [default: KUBERC, then ~/.kube/kuberc]
    #[arg(long, env = "NSMUX_KUBERC", value_name = "FILE", like_kubectl())]
    pub kuberc: Option<PathBuf>,

    #[command(flatten)]
    pub overrides: Box<Overrides>,
}

impl Options {
    /// Without a login or a request.
    pub fn whereabouts(&self) -> anyhow::Result<Whereabouts> {
        let source = Source::load(self)?;
        ensure!(
            !source.cluster.written_by_nsmux,
            "{} leads to an nsmux, as inside `nsmux run`: run this command outside it, \
             or pass the cluster's own --kubeconfig",
            source.origin
        );
        Ok(source.whereabouts())
    }
}

/// The cluster and the user, by the names that a person knows them by.
#[derive(Clone, Serialize, Deserialize)]
pub struct Whereabouts {
    /// `None` in a pod.
    pub context: Option<String>,
    pub cluster: String,
    pub server: String,
    pub user: String,
}

pub struct Source {
    /// With the context that was chosen at the start.
    pub options: Options,
    /// The files that may change: none in a pod, or if one is a pipe, as from `<(...)`.
    pub files: Vec<PathBuf>,
    /// Where the settings came from, for messages.
    pub origin: String,
    /// `None` in a pod.
    pub context: Option<Context>,
    pub namespace: String,
    pub cluster: Cluster,
    /// As at the start.
    pub user: User,
    /// The namespaces of the kubeconfig's contexts for this cluster.
    pub context_namespaces: BTreeSet<String>,
    /// As at the start.
    names: Names,
}

impl Source {
    pub fn load(options: &Options) -> anyhow::Result<Self> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let mut files: Vec<PathBuf> = match (&options.kubeconfig, &listed) {
            (Some(file), _) => {
                fs::metadata(file).with_context(|| unusable(file))?;
                vec![file.clone()]
            }
            (None, Some(list)) => env::split_paths(list).collect(),
            (None, None) => Vec::from_iter(default_file()),
        };
        files.retain(|file| file.exists());
        let kubeconfig = Kubeconfig::read(&files)?;
        let name = options.context.as_deref().filter(|name| !name.is_empty());

        let flags = &options.overrides;
        let is_unchosen = options.kubeconfig.is_none()
            && name.is_none()
            && flags.cluster().or(flags.user()).is_none()
            && !flags.has_server();
        if is_unchosen && kubeconfig.is_empty() && env::var("KUBERNETES_SERVICE_HOST").is_ok() {
            return Self::from_pod(options).context("cannot use the pod's service account");
        }
        match (files.is_empty(), listed, name) {
            (false, ..) => Self::from_files(files, &kubeconfig, name, options),
            (_, _, None) if flags.has_server() => {
                Self::from_files(files, &kubeconfig, name, options)
            }
            (_, Some(list), _) => bail!(
                "KUBECONFIG names {}, which does not exist: unset it or pass --kubeconfig",
                list.display()
            ),
            (_, _, Some(name)) => bail!("--context {name} needs a kubeconfig, and none was found"),
            _ if !is_unchosen => {
                bail!("--cluster and --user need a kubeconfig, and none was found")
            }
            _ => bail!(
                "no kubeconfig was found and this is not a pod: pass --kubeconfig or set KUBECONFIG"
            ),
        }
    }

    fn from_pod(options: &Options) -> anyhow::Result<Self> {
        use config::InClusterError::{ReadCertificateBundle, ReadDefaultNamespace};
        let pod = config::Config::incluster().map_err(|error| match error {
            ReadDefaultNamespace(_) | ReadCertificateBundle(_) => {
                anyhow!("is its token mounted at {SERVICE_ACCOUNT}? {error}")
            }
            _ => anyhow!("{error}"),
        })?;
        let mut cluster = config::Cluster {
            server: Some(pod.cluster_url.to_string()),
            certificate_authority: (pod.root_cert_file).map(|file| file.to_string_lossy().into()),
            ..Default::default()
        };
        let (flags, mut user) = (&options.overrides, pod.auth_info);
        if flags.has_credentials() {
            user.token_file = None;
        }
        flags.apply_to_cluster(&mut cluster)?;
        flags.apply_to_user(&mut user)?;
        Ok(Self {
            options: options.clone(),
            files: Vec::new(),
            origin: "the pod's service account".into(),
            context: None,
            namespace: pod.default_namespace.trim().into(),
            cluster: Cluster::from_fields(cluster, Path::new(""))?,
            user: User::from_fields(user, Path::new(""))?,
            context_namespaces: BTreeSet::new(),
            names: Names::default(),
        })
    }

    fn from_files(
        files: Vec<PathBuf>,
        kubeconfig: &Kubeconfig,
        name: Option<&str>,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
        let origin = match files.is_empty() {
            true => "the flags".into(),
            false => format!("kubeconfig {}", names.join(":")),
        };
        let (name, flags) = (
            name.or(kubeconfig.current_context.as_deref()),
            &options.overrides,
        );
        let context = kubeconfig.context(name, flags);
        let context = context.with_context(|| format!("cannot use {origin}"))?;
        let cluster = kubeconfig.cluster(&context, flags)?;
        let given = kubeconfig.user(&context, flags)?;
        let user = presented(&given, &cluster);
        if user != given {
            let server = &cluster.base;
            tracing::warn!("{server} is not https://, so like kubectl nsmux sends no credentials");
        }
        let mut names = Names::default();
        if !kubeconfig.is_written_by_nsmux() {
            names.add(kubeconfig);
        }
        let can_change = files.iter().all(|file| file.is_file());
        Ok(Self {
            options: Options {
                context: name.map(Into::into),
                ..options.clone()
            },
            files: if can_change { files } else { Vec::new() },
            origin,
            namespace: context.namespace.as_deref().unwrap_or("default").into(),
            context_namespaces: kubeconfig.namespaces_on(&cluster),
            context: Some(context),
            cluster,
            user,
            names,
        })
    }

    pub fn whereabouts(&self) -> Whereabouts {
        let (context, user) = (self.context.as_ref(), &self.user);
        let account = || token::subject(fs::read_to_string(user.token_file.as_ref()?).ok()?.trim());
        let name = context.map_or_else(account, |context| context.user.clone());
        let name = match (name, self.options.overrides.has_credentials()) {
            (Some(name), true) => format!("{name} (with credentials from flags)"),
            (None, true) => "the user in the flags".into(),
            (name, false) => name.unwrap_or_else(|| "nobody".into()),
        };
        Whereabouts {
            context: context.map(|context| context.name.clone()),
            cluster: context
                .map_or("in-cluster", |context| &context.cluster)
                .into(),
            server: self.cluster.base.clone(),
            user: match user.impersonation.get("impersonate-user") {
                Some(other) => format!(
                    "{} (through {name})",
                    String::from_utf8_lossy(other.as_bytes())
                ),
                None => name,
            },
        }
    }

    /// See [`super::Upstream::names_in_use`].
    pub fn names_in_use(&self) -> Names {
        let mut names = self.names.clone();
        if self.context.is_none() {
            return names;
        }
        let listed = env::var_os("KUBECONFIG").unwrap_or_default();
        let others = env::split_paths(&listed).chain(default_file());
        // A pipe would block, or has been read already.
        let files = (self.files.iter().cloned().chain(others)).filter(|file| file.is_file());
        for file in BTreeSet::from_iter(files) {
            match Kubeconfig::read(&[file]) {
                Ok(kubeconfig) if !kubeconfig.is_written_by_nsmux() => names.add(&kubeconfig),
                _ => {}
            }
        }
        names
    }

    /// The user as the files have it now. Credentials that are meant for another cluster or
    /// another identity are an error.
    pub fn reread_user(&self) -> anyhow::Result<User> {
        let Some(first) = self.context.as_ref().filter(|_| !self.files.is_empty()) else {
            return Ok(self.user.clone());
        };
        let (kubeconfig, name) = (Kubeconfig::read(&self.files)?, &first.name);
        let (chosen, flags) = (self.options.context.as_deref(), &self.options.overrides);
        let context = kubeconfig.context(chosen, flags);
        let context = context.with_context(|| format!("context {name:?} is gone or unusable"))?;
        let cluster = kubeconfig.cluster(&context, flags)?;
        let user = presented(&kubeconfig.user(&context, flags)?, &cluster);
        ensure!(
            cluster.is_reached_like(&self.cluster)
                && context.user == first.user
                && user.asks_for_the_same(&self.user),
            "context {name:?} now has another cluster or user; restart nsmux to follow it"
        );
        Ok(user)
    }
}

fn default_file() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".kube/config"))
}

fn presented(user: &User, cluster: &Cluster) -> User {
    match cluster.is_tls() {
        true => user.clone(),
        false => user.without_credentials(),
    }
}

//! Finds the API server and the credentials: in a kubeconfig, or in the pod.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};

use super::{
    kubeconfig::{Cluster, Context, Kubeconfig, User, unusable},
    tls::{Pem, Trust},
    token,
};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Args, Clone, Debug, Default)]
#[group(id = "upstream")]
#[command(next_help_heading = "API server")]
pub struct Options {
    /// The kubeconfig to use [default: KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, env = "NSMUX_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use [default: the current one]
    #[arg(long, env = "NSMUX_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
}

impl Options {
    /// Without a login or a request.
    pub fn whereabouts(&self) -> anyhow::Result<Whereabouts> {
        Ok(Source::load(self)?.whereabouts())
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
            (None, None) => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
        };
        files.retain(|file| file.exists());
        let kubeconfig = Kubeconfig::read(&files)?;
        let name = options.context.as_deref().filter(|name| !name.is_empty());

        let is_unchosen = options.kubeconfig.is_none() && name.is_none();
        if is_unchosen
            && kubeconfig.is_empty()
            && let Ok(host) = env::var("KUBERNETES_SERVICE_HOST")
        {
            return Self::from_pod(&host).context("cannot use the pod's service account");
        }
        match (files.is_empty(), listed, name) {
            (false, ..) => Self::from_files(files, &kubeconfig, name),
            (_, Some(list), _) => bail!(
                "KUBECONFIG names {}, which does not exist: unset it or pass --kubeconfig",
                list.display()
            ),
            (_, _, Some(name)) => bail!("--context {name} needs a kubeconfig, and none was found"),
            _ => bail!(
                "no kubeconfig was found and this is not a pod: pass --kubeconfig or set KUBECONFIG"
            ),
        }
    }

    fn from_pod(host: &str) -> anyhow::Result<Self> {
        let port = env::var("KUBERNETES_SERVICE_PORT").context("KUBERNETES_SERVICE_PORT")?;
        let server = match host.contains(':') {
            true => format!("https://[{host}]:{port}"),
            false => format!("https://{host}:{port}"),
        };
        let folder = Path::new(SERVICE_ACCOUNT);
        let namespace = fs::read_to_string(folder.join("namespace"))
            .with_context(|| format!("is its token mounted at {SERVICE_ACCOUNT}?"))?;
        let trust = Trust::Only(Pem::File(folder.join("ca.crt")));
        Ok(Self {
            files: Vec::new(),
            origin: "the pod's service account".into(),
            context: None,
            namespace: namespace.trim().into(),
            cluster: Cluster::new(server.trim_end_matches(":443"), trust)
                .context("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT")?,
            user: User {
                token_file: Some(folder.join("token")),
                ..User::default()
            },
            context_namespaces: BTreeSet::new(),
        })
    }

    fn from_files(
        files: Vec<PathBuf>,
        kubeconfig: &Kubeconfig,
        name: Option<&str>,
    ) -> anyhow::Result<Self> {
        let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
        let origin = format!("kubeconfig {}", names.join(":"));
        let Some(name) = name.or(kubeconfig.current_context.as_deref()) else {
            bail!("cannot use {origin}: it has no current context; pass --context");
        };
        let Some(context) = kubeconfig.context(name).transpose()? else {
            let known = kubeconfig.context_names();
            bail!("cannot use {origin}: it has no context {name:?}, only {known:?}");
        };
        let cluster = kubeconfig.cluster(&context)?;
        let given = kubeconfig.user(&context)?;
        let user = presented(&given, &cluster);
        if user != given {
            let server = &cluster.base;
            tracing::warn!("{server} is not https://, so like kubectl nsmux sends no credentials");
        }
        let can_change = files.iter().all(|file| file.is_file());
        Ok(Self {
            files: if can_change { files } else { Vec::new() },
            origin,
            namespace: context.namespace.as_deref().unwrap_or("default").into(),
            context_namespaces: kubeconfig.namespaces_on(&cluster),
            context: Some(context),
            cluster,
            user,
        })
    }

    pub fn whereabouts(&self) -> Whereabouts {
        let (context, user) = (self.context.as_ref(), &self.user);
        let account = || token::subject(fs::read_to_string(user.token_file.as_ref()?).ok()?.trim());
        let name = context.map_or_else(account, |context| context.user.clone());
        let name = name.unwrap_or_else(|| "nobody".into());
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

    /// The user as the files have it now. Credentials that are meant for another cluster or
    /// another identity are an error.
    pub fn reread_user(&self) -> anyhow::Result<User> {
        let Some(first) = self.context.as_ref().filter(|_| !self.files.is_empty()) else {
            return Ok(self.user.clone());
        };
        let (kubeconfig, name) = (Kubeconfig::read(&self.files)?, &first.name);
        let context = kubeconfig.context(name).transpose()?;
        let context = context.with_context(|| format!("context {name:?} is gone"))?;
        let cluster = kubeconfig.cluster(&context)?;
        let user = presented(&kubeconfig.user(&context)?, &cluster);
        ensure!(
            (&cluster.base, &cluster.trust) == (&self.cluster.base, &self.cluster.trust)
                && context.user == first.user
                && user.impersonation == self.user.impersonation,
            "context {name:?} now has another cluster or user; restart nsmux to follow it"
        );
        Ok(user)
    }
}

fn presented(user: &User, cluster: &Cluster) -> User {
    match cluster.is_tls() {
        true => user.clone(),
        false => user.without_credentials(),
    }
}

//! Finds the API server and the credentials: in a kubeconfig, or in the pod.

use std::{
    env,
    io::IsTerminal,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use kube_client::{
    Config,
    config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use secrecy::{ExposeSecret, SecretString};

/// Names the cluster extension that marks a kubeconfig as written by nsmux.
pub const OWN_EXTENSION: &str = "nsmux";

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

pub struct Source {
    pub config: Config,
    /// Where the settings came from, for messages.
    pub origin: String,
    /// The cluster's `proxy-url`. `Config` mixes that up with HTTPS_PROXY and ignores NO_PROXY.
    pub proxy_url: Option<String>,
    pub written_by_nsmux: bool,
}

impl Source {
    pub async fn load(options: &Options) -> anyhow::Result<Self> {
        let files = match &options.kubeconfig {
            Some(file) => vec![file.clone()],
            None => default_files()?,
        };
        if files.is_empty() {
            return match &options.context {
                Some(context) => {
                    bail!("--context {context} needs a kubeconfig, and none was found")
                }
                None => Self::from_pod(),
            };
        }
        let origin = format!("kubeconfig {}", names(&files));
        Self::from_files(&files, options.context.clone(), origin.clone())
            .await
            .with_context(|| format!("cannot use {origin}"))
    }

    fn from_pod() -> anyhow::Result<Self> {
        if env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            bail!(
                "no kubeconfig was found and this is not a pod: pass --kubeconfig or set KUBECONFIG"
            );
        }
        let mut config = Config::incluster().map_err(|error| {
            anyhow!("cannot use the pod's service account: {error}; is its token mounted?")
        })?;
        config.default_namespace = config.default_namespace.trim().to_owned();
        Ok(Self {
            config,
            origin: "the pod's service account".into(),
            proxy_url: None,
            written_by_nsmux: false,
        })
    }

    async fn from_files(
        files: &[PathBuf],
        context: Option<String>,
        origin: String,
    ) -> anyhow::Result<Self> {
        let kubeconfig = files
            .iter()
            .try_fold(Kubeconfig::default(), |merged, file| {
                merged.merge(Kubeconfig::read_from(file)?)
            })
            .map_err(explain)?;
        let name = context
            .filter(|name| !name.is_empty())
            .or_else(|| kubeconfig.current_context.clone())
            .filter(|name| !name.is_empty())
            .context("it has no current context; pass --context")?;
        let found = kubeconfig.contexts.iter().find(|named| named.name == name);
        let Some(context) = found.and_then(|named| named.context.as_ref()) else {
            let known: Vec<_> = kubeconfig.contexts.iter().map(|c| &c.name).collect();
            bail!("it has no context {name:?}, only {known:?}");
        };
        // kube would go on anonymously, and every request would fail with a puzzling 403.
        if let Some(user) = context.user.as_ref().filter(|user| !user.is_empty())
            && !kubeconfig
                .auth_infos
                .iter()
                .any(|named| &named.name == user)
        {
            bail!("context {name:?} names the user {user:?}, which is not defined");
        }
        let cluster = kubeconfig
            .clusters
            .iter()
            .find(|named| named.name == context.cluster)
            .and_then(|named| named.cluster.clone())
            .unwrap_or_default();

        let options = KubeConfigOptions {
            context: Some(name),
            ..Default::default()
        };
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .map_err(explain)?;
        if config.default_namespace.is_empty() {
            config.default_namespace = "default".into();
        }
        if config.root_cert.as_ref().is_some_and(Vec::is_empty) {
            bail!("its certificate authority holds no PEM certificate");
        }
        if cluster.certificate_authority_data.is_none() {
            // Makes kube read the file again when the CA rotates.
            config.root_cert_file = cluster.certificate_authority.map(PathBuf::from);
        }
        config.auth_info.token = tidy_token(config.auth_info.token.take())?;
        // Piped input belongs to the command that nsmux runs, not to a plugin.
        if let Some(exec) = &mut config.auth_info.exec
            && !std::io::stdin().is_terminal()
        {
            exec.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        let mut extensions = cluster.extensions.iter().flatten();
        Ok(Self {
            config,
            origin,
            proxy_url: cluster.proxy_url.filter(|url| !url.is_empty()),
            written_by_nsmux: extensions.any(|extension| extension.name == OWN_EXTENSION),
        })
    }
}

/// The files that kubectl would read. Like kubectl, it skips missing entries of KUBECONFIG.
fn default_files() -> anyhow::Result<Vec<PathBuf>> {
    let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        let file = env::home_dir().map(|home| home.join(".kube/config"));
        return Ok(file.into_iter().filter(|file| file.exists()).collect());
    };
    let files: Vec<_> = env::split_paths(&list).filter(|f| f.exists()).collect();
    if files.is_empty() {
        bail!(
            "KUBECONFIG names {}, which does not exist: unset it or pass --kubeconfig",
            Path::new(&list).display()
        );
    }
    Ok(files)
}

/// kube panics on a token that cannot be a header, as one with a YAML block's last newline.
fn tidy_token(token: Option<SecretString>) -> anyhow::Result<Option<SecretString>> {
    let token = token
        .as_ref()
        .map_or("", |token| token.expose_secret().trim());
    if token.contains(|c: char| c.is_ascii_control()) {
        bail!("its token holds more than one line");
    }
    Ok((!token.is_empty()).then(|| token.into()))
}

fn names(files: &[PathBuf]) -> String {
    let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
    names.join(":")
}

fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::ReadConfig(error, _) => error.into(),
        // The parser quotes the lines around a mistake, and those may hold a token.
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => anyhow!(
                "it is malformed at line {}, column {}",
                at.line(),
                at.column()
            ),
            None => anyhow!("it is malformed"),
        },
        error => anyhow!("{error}"),
    }
}

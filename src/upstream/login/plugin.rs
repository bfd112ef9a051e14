//! Runs a kubeconfig's `exec` plugin, as client-go does.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    time::SystemTime,
};

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use kube_client::config::{ExecAuthCluster, ExecInteractiveMode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command};

use super::credentials::{Credentials, bearer};
use crate::{
    config::text,
    upstream::{
        kubeconfig::{Cluster, Plugin, decode::typed, kuberc, locate},
        source::Source,
        tls::{ClientCertificate, Trust},
    },
};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// What a plugin is told in `KUBERNETES_EXEC_INFO`.
#[derive(Serialize)]
struct Spec {
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<ClusterInfo>,
    interactive: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct ClusterInfo {
    #[serde(flatten)]
    fields: ExecAuthCluster,
    #[serde(skip_serializing_if = "Option::is_none")]
    disable_compression: Option<bool>,
}

/// What a plugin prints. kube-client does not export its type for this.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExecCredential {
    api_version: String,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

pub async fn run(plugin: &Plugin, source: &Source) -> anyhow::Result<Credentials> {
    let outcome = async {
        // For each run, so that a new policy also binds an nsmux that is running.
        kuberc::check(&plugin.command, source.options.kuberc.as_deref())?;
        parse(&output(plugin, &source.cluster).await?, plugin.api_version)
    };
    let name = plugin.command.display();
    (outcome.await).with_context(|| format!("the credential plugin {name}"))
}

async fn output(plugin: &Plugin, cluster: &Cluster) -> anyhow::Result<Vec<u8>> {
    // Piped input belongs to the command that nsmux runs.
    let is_interactive =
        plugin.interactive != ExecInteractiveMode::Never && io::stdin().is_terminal();
    ensure!(
        is_interactive || plugin.interactive != ExecInteractiveMode::Always,
        "its interactiveMode is Always, and standard input is not a terminal"
    );
    let info = json!({
        "kind": "ExecCredential",
        "apiVersion": plugin.api_version,
        "spec": Spec {
            cluster: plugin.wants_cluster.then(|| describe(cluster)).transpose()?,
            interactive: is_interactive,
        },
    });
    let program = locate(&plugin.command).ok_or(io::Error::from(io::ErrorKind::NotFound));
    let spawned = program.and_then(|program| {
        Command::new(program)
            .args(&plugin.args)
            .envs(plugin.env.iter().cloned())
            .env("KUBERNETES_EXEC_INFO", info.to_string())
            .stdin(if is_interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            // Its prompts, such as a device code, must be seen while it waits.
            .stderr(Stdio::inherit())
            .kill_on_drop(true)
            .spawn()
    });
    let mut child = spawned.map_err(|error| match (error.kind(), &plugin.install_hint) {
        (io::ErrorKind::NotFound, Some(hint)) => {
            let hint = hint.replace(|c: char| c.is_control() && !c.is_whitespace(), "");
            anyhow!("it is not installed\n\n{}", hint.trim_end())
        }
        (io::ErrorKind::NotFound, None) => anyhow!("it is not installed"),
        _ => anyhow!("it cannot be started: {error}"),
    })?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        let mut limited = stdout.take(MAX_OUTPUT_BYTES);
        limited.read_to_end(&mut output).await?;
        ensure!(limited.limit() > 0, "it printed more than 1 MiB");
    }
    let status = child.wait().await?;
    ensure!(status.success(), "it failed with {status}");
    Ok(output)
}

fn describe(cluster: &Cluster) -> anyhow::Result<ClusterInfo> {
    Ok(ClusterInfo {
        fields: ExecAuthCluster {
            server: Some(cluster.server.clone()),
            insecure_skip_tls_verify: (cluster.trust == Trust::Anyone).then_some(true),
            certificate_authority_data: match &cluster.trust {
                Trust::Only(pem) => Some(pem.read()?),
                _ => None,
            },
            proxy_url: cluster.proxy_url.clone(),
            tls_server_name: cluster.server_name.clone(),
            config: Some(cluster.plugin_config.clone()),
        },
        disable_compression: cluster.disable_compression.then_some(true),
    })
}

/// No error quotes the output, which may hold a token.
fn parse(output: &[u8], api_version: &str) -> anyhow::Result<Credentials> {
    let document = text::document(output).unwrap_or_default();
    ensure!(
        document.get("kind").and_then(Value::as_str) == Some("ExecCredential"),
        "it did not print an ExecCredential"
    );
    let printed: ExecCredential = typed(&document)?;
    ensure!(
        printed.api_version == api_version,
        "its ExecCredential is not of {api_version}, which exec.apiVersion asks for"
    );
    let status = printed.status;
    let (chain, key) = (status.client_certificate_data, status.client_key_data);
    let token = status.token.as_deref();
    let certificate = match (chain, key, token) {
        (Some(chain), Some(key), _) => {
            Some(ClientCertificate::parse(chain.as_ref(), key.as_ref())?)
        }
        (None, None, Some(_)) => None,
        _ => bail!("its status needs a token, or both a certificate and a key"),
    };
    let stated = (status.expiration_timestamp).map(|text| text.parse::<Timestamp>());
    let stated = stated.transpose().context("status.expirationTimestamp")?;
    let ends = [
        stated.map(SystemTime::from),
        certificate.as_ref().map(|it| it.expires),
    ];
    Ok(Credentials {
        authorization: token.map(bearer).transpose()?,
        expires: ends.into_iter().flatten().min(),
        certificate,
    })
}

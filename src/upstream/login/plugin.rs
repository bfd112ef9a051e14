//! Runs a kubeconfig's `exec` plugin, as client-go does.

use std::{
    env,
    io::{self, IsTerminal},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Stdio,
    time::SystemTime,
};

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::*;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{io::AsyncReadExt, process::Command};

use super::credentials::{Credentials, bearer};
use crate::{
    config::text,
    upstream::{
        kubeconfig::{Cluster, Interactive, Plugin, field::Field},
        tls::{ClientCertificate, Trust},
    },
};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub async fn run(plugin: &Plugin, cluster: &Cluster) -> anyhow::Result<Credentials> {
    let outcome = async { parse(&output(plugin, cluster).await?, plugin.api_version) };
    let name = plugin.command.display();
    (outcome.await).with_context(|| format!("the credential plugin {name}"))
}

async fn output(plugin: &Plugin, cluster: &Cluster) -> anyhow::Result<Vec<u8>> {
    // Piped input belongs to the command that nsmux runs.
    let is_interactive = plugin.interactive != Interactive::Never && io::stdin().is_terminal();
    ensure!(
        is_interactive || plugin.interactive != Interactive::Always,
        "its interactiveMode is Always, and standard input is not a terminal"
    );
    let info = json!({
        "kind": "ExecCredential",
        "apiVersion": plugin.api_version,
        "spec": without_blanks(json!({
            "cluster": plugin.wants_cluster.then(|| describe(cluster)).transpose()?,
            "interactive": is_interactive,
        })),
    });
    let spawned = locate(plugin).and_then(|program| {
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

/// Go searches its own PATH, not one that the plugin's `env` sets.
fn locate(plugin: &Plugin) -> io::Result<PathBuf> {
    if plugin.command.is_absolute() {
        return Ok(plugin.command.clone());
    }
    let is_program = |path: &PathBuf| {
        (path.metadata()).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(&plugin.command))
        .find(is_program)
        .ok_or(io::ErrorKind::NotFound.into())
}

fn describe(cluster: &Cluster) -> anyhow::Result<Value> {
    let authority = match &cluster.trust {
        Trust::Only(pem) => Some(BASE64_STANDARD.encode(pem.read()?)),
        _ => None,
    };
    let mut described = without_blanks(json!({
        "server": cluster.server,
        "tls-server-name": cluster.server_name,
        "insecure-skip-tls-verify": (cluster.trust == Trust::Anyone).then_some(true),
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression.then_some(true),
    }));
    if let Some(fields) = described.as_object_mut() {
        fields.insert("config".into(), cluster.plugin_config.clone());
    }
    Ok(described)
}

fn without_blanks(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// No error quotes the output, which may hold a token.
fn parse(output: &[u8], api_version: &str) -> anyhow::Result<Credentials> {
    let document = text::document(output).unwrap_or_default();
    let root = Field::root(&document);
    ensure!(
        matches!(root.text("kind"), Ok(Some("ExecCredential"))),
        "it did not print an ExecCredential"
    );
    ensure!(
        root.text("apiVersion")? == Some(api_version),
        "its ExecCredential is not of {api_version}, which exec.apiVersion asks for"
    );
    let status = root.get("status")?;
    let token = status.text("token")?;
    let (chain, key) = (
        status.text("clientCertificateData")?,
        status.text("clientKeyData")?,
    );
    let certificate = match (chain, key, token) {
        (Some(chain), Some(key), _) => {
            Some(ClientCertificate::parse(chain.as_ref(), key.as_ref())?)
        }
        (None, None, Some(_)) => None,
        _ => bail!("its status needs a token, or both a certificate and a key"),
    };
    let stated = status
        .text("expirationTimestamp")?
        .map(str::parse::<Timestamp>);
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

//! kuberc's `credentialPluginPolicy`: which `exec` plugins may run.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::{decode::typed, user::locate};
use crate::config::text;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preference {
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Allowed>>,
}

#[derive(Deserialize)]
struct Allowed {
    command: Option<String>,
    /// What kubectl 1.35 calls `command`.
    name: Option<String>,
}

/// Fails unless the kuberc in force lets `command` run. `flag` is `--kuberc`.
///
/// kubectl goes on without a policy if it cannot parse `~/.kube/kuberc`, and takes the first
/// document of a version that it knows. Since nsmux cannot know which kubectl that is, every
/// document must parse, and allow the plugin.
pub fn check(command: &Path, flag: Option<&Path>) -> anyhow::Result<()> {
    let Some(file) = file(flag)? else {
        return Ok(());
    };
    let judge = || {
        let documents = text::documents(&fs::read(&file)?)?;
        (documents.iter()).try_for_each(|document| typed::<Preference>(document)?.check(command))
    };
    judge().with_context(|| format!("it was not run because of kuberc {}", file.display()))
}

fn file(flag: Option<&Path>) -> anyhow::Result<Option<PathBuf>> {
    let variable = env::var_os("KUBERC").filter(|path| !path.is_empty());
    let is_off = variable.as_ref().is_some_and(|value| value == "off")
        || env::var("KUBECTL_KUBERC").is_ok_and(|gate| gate.eq_ignore_ascii_case("false"));
    if is_off {
        ensure!(
            flag.is_none(),
            "--kuberc is given, and KUBERC or KUBECTL_KUBERC turns kuberc off"
        );
        return Ok(None);
    }
    let default = || Some(env::home_dir()?.join(".kube/kuberc")).filter(|file| file.exists());
    let named = flag.map(PathBuf::from).or(variable.map(PathBuf::from));
    Ok(named.or_else(default))
}

impl Preference {
    fn check(self, command: &Path) -> anyhow::Result<()> {
        let policy = self.credential_plugin_policy.as_deref();
        match (
            policy.unwrap_or("AllowAll"),
            self.credential_plugin_allowlist,
        ) {
            ("AllowAll", None) => Ok(()),
            ("DenyAll", _) => bail!("credentialPluginPolicy is DenyAll"),
            ("AllowAll", Some(_)) => {
                bail!("credentialPluginAllowlist needs credentialPluginPolicy: Allowlist")
            }
            ("Allowlist", list) => {
                let entries = list.into_iter().flatten().map(Allowed::path);
                let entries: Vec<_> = entries.collect::<anyhow::Result<_>>()?;
                let program = locate(command);
                let is_listed = (entries.iter())
                    .any(|it| it == command || (program.is_some() && locate(it) == program));
                ensure!(is_listed, "credentialPluginAllowlist does not list it");
                Ok(())
            }
            _ => bail!("credentialPluginPolicy must be AllowAll, DenyAll or Allowlist"),
        }
    }
}

impl Allowed {
    fn path(self) -> anyhow::Result<PathBuf> {
        let path = match (self.command, self.name) {
            (Some(command), Some(name)) if command != name => None,
            (command, name) => command.or(name),
        };
        let path = path.context("each entry of credentialPluginAllowlist needs one command")?;
        let mut parts = path.strip_prefix('/').unwrap_or(&path).split('/');
        ensure!(
            !parts.any(|part| matches!(part, "" | "." | "..")),
            "{path:?} in credentialPluginAllowlist must be a plain name or path, without . or .."
        );
        Ok(path.into())
    }
}

//! Keeps what a command has written to its temporary kubeconfig, or says that it is lost.

use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::process::Command;

use crate::{
    state::edits::Edits,
    upstream::{self, Upstream},
};

/// A new namespace for the context, as kubens sets it, goes into the user's own kubeconfig.
/// Nothing else means the same there.
pub async fn carry_back(
    mut edits: Edits,
    options: &upstream::Options,
    upstream: &Upstream,
) -> anyhow::Result<()> {
    let context = upstream.context().filter(|_| !upstream.is_overridden());
    if let Some(context) = context
        && let Some(namespace) = edits.namespaces.remove(&context.name)
    {
        let saved = set_namespace(options, &context.name, &namespace).await;
        saved.with_context(|| format!("cannot keep {namespace:?} as the context's namespace"))?;
    }
    ensure!(
        edits == Edits::default(),
        "the command changed nsmux's temporary kubeconfig, and that change is lost; run it without nsmux"
    );
    Ok(())
}

/// kubectl knows which file defines the context, and how to lock it.
async fn set_namespace(
    options: &upstream::Options,
    context: &str,
    namespace: &str,
) -> anyhow::Result<()> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["config", "set-context", &format!("--namespace={namespace}")]);
    if let Some(file) = &options.kubeconfig {
        ensure!(file.is_file(), "{} is not a file", file.display());
        kubectl.arg("--kubeconfig").arg(file);
    }
    let status = kubectl
        .args(["--", context])
        .stdout(Stdio::null())
        .status()
        .await;
    ensure!(
        status.context("cannot run kubectl")?.success(),
        "kubectl failed"
    );
    Ok(())
}

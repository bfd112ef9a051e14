//! The subcommands that serve nothing.

mod admin;
mod api;
mod audit;
pub mod bench;
mod check;
mod dry_run;
mod hook;
mod inject;
mod input;
mod krm;
mod namespaces;
mod output;
mod ownership;
mod rbac;
mod remember;
mod status;

use std::process::ExitCode;

use clap::{Command, Subcommand};

use super::run::Exit;

#[derive(Subcommand)]
pub enum Tool {
    /// Show the namespaces where you can work
    Namespaces(namespaces::Namespaces),
    /// Remember a set of namespaces for the current context
    Use(remember::Use),
    /// Add the sidecar to manifests, and turn their ClusterRoles into Roles
    Inject(inject::Inject),
    /// Exit 1 if an administrator's file gives a tenant more than the admin role
    Audit(audit::Audit),
    /// Inject as a KRM function, for kustomize: a ResourceList in and out
    ///
    /// The keys under `data` of the functionConfig, a ConfigMap, are the flags of inject. Its
    /// annotation config.kubernetes.io/function is `exec: {path: nsmux, args: [krm]}`.
    Krm,
    /// Print the Roles and RoleBindings that a set needs
    Rbac(rbac::Rbac),
    /// Show your rights; given --resources or manifests, show what is missing, and exit 1 if any
    Check(check::Check),
    /// Show what a running nsmux serves, and which namespaces are in trouble
    Status(status::Status),
    /// Measure how long events take in your cluster, through nsmux and without it
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// The lifecycle hooks of `inject --ordinary-container`
    #[command(hide = true)]
    Hook(hook::Hook),
}

impl Tool {
    /// `root` is the whole command line, as clap describes it.
    pub async fn run(self, mut root: Command) -> anyhow::Result<Exit> {
        match self {
            Self::Namespaces(namespaces) => namespaces.run().await?,
            Self::Use(remember) => remember.run().await?,
            Self::Inject(inject) => inject.run(root)?,
            Self::Audit(audit) => return audit.run().map(Exit::Code),
            Self::Krm => krm::run(root)?,
            Self::Rbac(rbac) => rbac.run()?,
            Self::Check(check) => return check.run().await.map(Exit::Code),
            Self::Status(status) => status.run().await?,
            Self::Bench(bench) => return bench.run().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut root, "nsmux", &mut script);
                output::print(script)?;
            }
            Self::Hook(hook) => hook.run().await?,
        }
        Ok(Exit::Code(ExitCode::SUCCESS))
    }
}

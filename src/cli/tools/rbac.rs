use anyhow::{Context, ensure};
use clap::{Args, builder::NonEmptyStringValueParser};

use super::{
    input::{self, Granted, Manifests},
    output,
};
use crate::{
    config::{self, Fallback, Settings},
    manifests::{self, Grantee, Notes, Request, Roles},
};

#[derive(Args)]
pub struct Rbac {
    #[command(flatten)]
    manifests: Manifests,

    /// Grant these kinds in place of a ClusterRole's, as in pods,pods/log,deployments.apps
    #[arg(long, value_name = "KINDS", conflicts_with = "files")]
    resources: Vec<String>,

    /// What to allow on them
    #[arg(long, requires = "resources", default_value = "get,list,watch")]
    verbs: Vec<String>,

    /// The name of their Roles and RoleBindings [default: nsmux-ACCOUNT-HASH]
    #[arg(long, requires = "resources", value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,

    /// Who gets the Roles [default: the accounts that the input binds]
    #[arg(long, value_name = "[NAMESPACE:]NAME")]
    service_account: Option<String>,

    /// Give the Roles to a user, in place of the input's accounts
    #[arg(long, value_name = "NAME", conflicts_with = "service_account", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,

    #[command(flatten)]
    granted: Granted,

    #[command(flatten)]
    config: config::Options,
}

impl Rbac {
    pub fn run(self) -> anyhow::Result<()> {
        let grantee = self.grantee()?;
        let home = self.manifests.namespace.as_deref();
        let fallback = Fallback::from_env(home.or(grantee.as_ref().and_then(Grantee::home)));
        let roles = Roles {
            settings: &Settings::load(&self.config, &fallback)?,
            home,
            grantee: grantee.as_ref(),
            grants: &self.granted.names(),
        };
        let mut notes = Notes::new();
        let roles = if self.resources.is_empty() {
            roles.for_manifests(self.manifests.read()?, &mut notes)
        } else {
            let grantee = (roles.grantee)
                .context("say who gets the Roles with --service-account or --user")?;
            let resources = &input::entries("--resources", &self.resources)?;
            let verbs = &input::verbs(&self.verbs)?;
            let default = || {
                role_name(&[
                    "nsmux",
                    grantee.name(),
                    &Request::fingerprint(resources, verbs),
                ])
            };
            let name = &self.name.clone().unwrap_or_else(default);
            roles.for_resources(
                &Request {
                    name,
                    resources,
                    verbs,
                },
                &mut notes,
            )
        };
        // They explain an empty result too.
        output::print_notes(notes);
        output::print(manifests::write(&roles?)?)
    }

    fn grantee(&self) -> anyhow::Result<Option<Grantee>> {
        let Some(account) = &self.service_account else {
            return Ok(self.user.as_deref().map(Grantee::from_user_name));
        };
        let (namespace, name) = account
            .split_once([':', '/'])
            .or_else(|| Some((self.manifests.namespace.as_deref()?, account)))
            .context(
                "--service-account needs a namespace: write NAMESPACE:NAME, or add --namespace",
            )?;
        ensure!(
            input::namespace(namespace).is_ok() && !name.is_empty() && role_name(&[name]) == name,
            "--service-account: expected NAMESPACE:NAME, not {account:?}"
        );
        Ok(Some(Grantee::Account {
            namespace: namespace.into(),
            name: name.into(),
        }))
    }
}

/// The parts as one name that both Kubernetes and a shell take.
pub fn role_name(parts: &[&str]) -> String {
    let name = parts.join("-").to_lowercase().replace('*', "all");
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")
}

//! kubectl's flags that take the place of a kubeconfig's fields. An empty one counts as absent.

use std::{collections::HashMap, path};

use anyhow::Context as _;
use clap::{Arg, ArgAction, Args, builder::BoolishValueParser};
use kube_client::config::{AuthInfo, Cluster};
use secrecy::{ExposeSecret, SecretString};

#[derive(Args, Clone, Debug, Default)]
pub struct Overrides {
    /// The kubeconfig's cluster to use, in place of the context's
    #[arg(long, env = "NSMUX_CLUSTER", value_name = "NAME", like_kubectl())]
    cluster: Option<String>,

    /// The kubeconfig's user to use, in place of the context's
    #[arg(long, env = "NSMUX_USER", value_name = "NAME", like_kubectl())]
    user: Option<String>,

    /// The API server's address
    #[arg(short, long, env = "NSMUX_SERVER", value_name = "URL", secret())]
    server: Option<SecretString>,

    /// A file with the CAs that may sign the API server's certificate
    #[arg(long, env = "NSMUX_CERTIFICATE_AUTHORITY", value_name = "FILE")]
    #[arg(like_kubectl())]
    certificate_authority: Option<String>,

    /// Do not verify the API server's certificate
    #[arg(long, env = "NSMUX_INSECURE_SKIP_TLS_VERIFY", value_name = "BOOL")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true, like_kubectl())]
    insecure_skip_tls_verify: Option<bool>,

    /// The name that the API server's certificate must have
    #[arg(long, env = "NSMUX_TLS_SERVER_NAME", value_name = "NAME")]
    #[arg(like_kubectl())]
    tls_server_name: Option<String>,

    /// The proxy through which to reach the API server
    #[arg(long, env = "NSMUX_PROXY_URL", value_name = "URL", secret())]
    proxy_url: Option<SecretString>,

    /// A bearer token for the API server
    #[arg(long, env = "NSMUX_TOKEN", value_name = "TOKEN", secret())]
    token: Option<SecretString>,

    /// A file with a client certificate for the API server
    #[arg(long, env = "NSMUX_CLIENT_CERTIFICATE", value_name = "FILE")]
    #[arg(like_kubectl())]
    client_certificate: Option<String>,

    /// A file with that certificate's key
    #[arg(long, env = "NSMUX_CLIENT_KEY", value_name = "FILE", like_kubectl())]
    client_key: Option<String>,

    /// A user name for basic authentication
    #[arg(long, env = "NSMUX_USERNAME", value_name = "NAME", like_kubectl())]
    username: Option<String>,

    /// That user's password
    #[arg(long, env = "NSMUX_PASSWORD", value_name = "PASSWORD", secret())]
    password: Option<SecretString>,

    /// The user to impersonate
    #[arg(long = "as", id = "as", env = "NSMUX_AS", value_name = "USER")]
    #[arg(like_kubectl())]
    as_user: Option<String>,

    /// The UID to impersonate
    #[arg(long, env = "NSMUX_AS_UID", value_name = "UID", like_kubectl())]
    as_uid: Option<String>,

    /// A group to impersonate; may be repeated
    #[arg(long, env = "NSMUX_AS_GROUP", value_name = "GROUP", like_kubectl())]
    as_group: Vec<String>,

    /// An extra field of the impersonated user; may be repeated
    #[arg(long, env = "NSMUX_AS_USER_EXTRA", value_name = "KEY=VALUE")]
    #[arg(like_kubectl())]
    as_user_extra: Vec<String>,
}

pub trait KubectlFlag {
    /// Only in the long help. If it takes one value and is given twice, the last one counts.
    fn like_kubectl(self) -> Self;
    /// Neither the help nor an error shows its value.
    fn secret(self) -> Self;
}

impl KubectlFlag for Arg {
    fn like_kubectl(self) -> Self {
        let itself = matches!(self.get_action(), ArgAction::Set).then(|| self.get_id().clone());
        self.hide_short_help(true).overrides_with_all(itself)
    }

    fn secret(self) -> Self {
        (self.like_kubectl().hide_env_values(true)).allow_hyphen_values(true)
    }
}

impl Overrides {
    pub fn cluster(&self) -> Option<String> {
        given(&self.cluster)
    }

    pub fn user(&self) -> Option<String> {
        given(&self.user)
    }

    pub fn has_server(&self) -> bool {
        exposed(&self.server).is_some()
    }

    pub fn has_credentials(&self) -> bool {
        let named = given(&self.client_certificate).or(given(&self.username));
        named.or(exposed(&self.token)).is_some()
    }

    /// Whether requests may go to another server, or run as another user, than the context's.
    pub fn changes_server_or_user(&self) -> bool {
        let others = [&self.tls_server_name, &self.as_user, &self.as_uid];
        let mut texts = others.into_iter().chain([&self.cluster, &self.user]);
        texts.any(|text| given(text).is_some())
            || self.has_server()
            || self.has_credentials()
            || exposed(&self.proxy_url).is_some()
            || !(listed(&self.as_group).is_empty() && listed(&self.as_user_extra).is_empty())
    }

    pub fn apply_to_cluster(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        if self.has_server() {
            cluster.server = exposed(&self.server);
            // It was meant for the other server.
            cluster.tls_server_name = None;
        }
        replace(&mut cluster.tls_server_name, given(&self.tls_server_name));
        replace(&mut cluster.proxy_url, exposed(&self.proxy_url));
        // Either flag takes the place of all that the kubeconfig says about trust.
        let authority = file(&self.certificate_authority)?;
        if authority.is_some() || self.insecure_skip_tls_verify == Some(true) {
            cluster.certificate_authority = authority;
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify;
        }
        Ok(())
    }

    pub fn apply_to_user(&self, user: &mut AuthInfo) -> anyhow::Result<()> {
        if let Some(certificate) = file(&self.client_certificate)? {
            (user.client_certificate, user.client_certificate_data) = (Some(certificate), None);
        }
        if let Some(key) = file(&self.client_key)? {
            (user.client_key, user.client_key_data) = (Some(key), None);
        }
        replace(&mut user.token, exposed(&self.token).map(Into::into));
        replace(&mut user.username, given(&self.username));
        replace(&mut user.password, exposed(&self.password).map(Into::into));
        replace(&mut user.impersonate, given(&self.as_user));
        replace(&mut user.impersonate_uid, given(&self.as_uid));
        let groups = Some(listed(&self.as_group)).filter(|groups| !groups.is_empty());
        replace(&mut user.impersonate_groups, groups);

        let mut extra: HashMap<String, Vec<String>> = HashMap::new();
        for pair in listed(&self.as_user_extra) {
            let (key, value) = (pair.split_once('=')).context("--as-user-extra takes KEY=VALUE")?;
            extra.entry(key.into()).or_default().push(value.into());
        }
        (user.impersonate_user_extra.get_or_insert_default()).extend(extra);
        Ok(())
    }
}

fn replace<T>(field: &mut Option<T>, flag: Option<T>) {
    *field = flag.or(field.take());
}

fn given(flag: &Option<String>) -> Option<String> {
    flag.clone().filter(|text| !text.is_empty())
}

fn listed(flag: &[String]) -> Vec<String> {
    Vec::from_iter(flag.iter().filter(|text| !text.is_empty()).cloned())
}

fn exposed(flag: &Option<SecretString>) -> Option<String> {
    given(&flag.as_ref().map(|secret| secret.expose_secret().into()))
}

/// A flag's path starts at the working folder, not at the kubeconfig's.
fn file(flag: &Option<String>) -> anyhow::Result<Option<String>> {
    let absolute = given(flag).map(path::absolute).transpose()?;
    Ok(absolute.map(|path| path.to_string_lossy().into()))
}

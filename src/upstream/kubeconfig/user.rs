//! A kubeconfig's `user`. None of it is `Debug`, since it holds secrets.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use kube_client::config::{AuthInfo, AuthProviderConfig, ExecConfig, ExecInteractiveMode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::ExposeSecret;

use super::decode::{base64, pem, resolve};
use crate::upstream::tls::{Pem, Trust};

const PLUGIN_V1: &str = "client.authentication.k8s.io/v1";
const PLUGIN_V1BETA1: &str = "client.authentication.k8s.io/v1beta1";
const NOT_IN_HEADER_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Default, PartialEq)]
pub struct User {
    /// Its name, and the file that defines it.
    pub defined: Option<(String, PathBuf)>,
    pub token: Option<String>,
    /// Wins over `token`, since only the file can rotate.
    pub token_file: Option<PathBuf>,
    /// `username:password`
    pub basic: Option<String>,
    /// With its key.
    pub certificate: Option<(Pem, Pem)>,
    /// Only if nothing else identifies the user.
    pub plugin: Option<Plugin>,
    /// Only if there is no token or password.
    pub oidc: Option<Oidc>,
    pub impersonation: HeaderMap,
}

#[derive(Clone, PartialEq)]
pub struct Plugin {
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    pub api_version: &'static str,
    pub interactive: ExecInteractiveMode,
    pub install_hint: Option<String>,
    pub wants_cluster: bool,
}

#[derive(Clone, PartialEq)]
pub struct Oidc {
    pub issuer: String,
    pub trust: Trust,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub id_token: Option<String>,
    pub refresh_token: Option<String>,
}

impl User {
    /// Relative paths start at `folder`.
    pub fn from_fields(fields: AuthInfo, folder: &Path) -> anyhow::Result<Self> {
        // A YAML block ends with a newline, which no header can hold.
        let token = fields.token.as_ref().map(|it| it.expose_secret().trim());
        let mut user = Self {
            token: token.filter(|token| !token.is_empty()).map(Into::into),
            token_file: (fields.token_file.as_ref()).map(|path| resolve(folder, path)),
            impersonation: impersonation(&fields)?,
            ..Self::default()
        };
        ensure!(
            !token.is_some_and(|token| token.contains(|c: char| c.is_ascii_control())),
            "token holds more than one line"
        );
        let has_token = user.token.is_some() || user.token_file.is_some();
        let password = fields.password.as_ref().map(ExposeSecret::expose_secret);
        ensure!(
            !has_token || fields.username.as_deref().or(password).is_none(),
            "it has both a token and a username or password; remove one"
        );
        user.basic = (fields.username).map(|name| format!("{name}:{}", password.unwrap_or("")));
        let (file, data) = (fields.client_certificate, fields.client_certificate_data);
        if let Some(chain) = pem(
            "client-certificate",
            file.as_deref(),
            data.as_deref(),
            folder,
        )? {
            let data = fields.client_key_data.as_ref().map(|it| it.expose_secret());
            let key = pem("client-key", fields.client_key.as_deref(), data, folder)?;
            let key = key.context("it has a client-certificate and no client-key")?;
            user.certificate = Some((chain, key));
        }

        let has_header = has_token || user.basic.is_some();
        match (fields.exec, fields.auth_provider) {
            (Some(_), Some(_)) => bail!("it has both exec and auth-provider; remove one"),
            (Some(exec), None) => {
                let plugin = Plugin::from_fields(exec, folder)?;
                user.plugin = (!has_header && user.certificate.is_none()).then_some(plugin);
            }
            (None, Some(provider)) => {
                user.oidc = Some(Oidc::from_fields(provider)?).filter(|_| !has_header);
            }
            (None, None) => {}
        }
        Ok(user)
    }

    /// Whether a plugin or an OIDC issuer gives its credentials.
    pub fn is_issued(&self) -> bool {
        self.plugin.is_some() || self.oidc.is_some()
    }

    /// Whether the two entries ask for the same user, whatever credentials they hold.
    pub fn asks_for_the_same(&self, other: &Self) -> bool {
        let login = |user: &Self| user.plugin.clone().map(|it| (it.command, it.args, it.env));
        self.impersonation == other.impersonation && login(self) == login(other)
    }

    /// What is left when there is no TLS to protect credentials.
    pub fn without_credentials(&self) -> Self {
        Self {
            defined: self.defined.clone(),
            impersonation: self.impersonation.clone(),
            ..Self::default()
        }
    }
}

fn impersonation(fields: &AuthInfo) -> anyhow::Result<HeaderMap> {
    let mut given: Vec<(String, &[String])> = vec![
        ("user".into(), fields.impersonate.as_slice()),
        ("uid".into(), fields.impersonate_uid.as_slice()),
        (
            "group".into(),
            fields.impersonate_groups.as_deref().unwrap_or(&[]),
        ),
    ];
    for (key, values) in fields.impersonate_user_extra.iter().flatten() {
        let escaped = utf8_percent_encode(key, NOT_IN_HEADER_NAMES);
        given.push((format!("extra-{escaped}"), values));
    }
    let mut headers = HeaderMap::new();
    for (name, values) in given {
        let name = HeaderName::try_from(format!("impersonate-{name}"))?;
        for value in values {
            let value = HeaderValue::from_bytes(value.as_bytes()).ok();
            let value = value.with_context(|| format!("the value for {name} has a line break"))?;
            headers.try_append(&name, value)?;
        }
    }
    ensure!(
        headers.is_empty() || headers.contains_key("impersonate-user"),
        "as-uid, as-groups and as-user-extra need a user in as"
    );
    Ok(headers)
}

impl Plugin {
    fn from_fields(exec: ExecConfig, folder: &Path) -> anyhow::Result<Self> {
        let command = exec.command.context("exec.command is missing")?;
        let api_version = match exec.api_version.as_deref() {
            Some(PLUGIN_V1) => PLUGIN_V1,
            Some(PLUGIN_V1BETA1) => PLUGIN_V1BETA1,
            _ => bail!("exec.apiVersion must be {PLUGIN_V1} or {PLUGIN_V1BETA1}"),
        };
        let env = exec.env.into_iter().flatten().map(|mut item| {
            let name = item
                .remove("name")
                .context("an entry of exec.env has no name")?;
            anyhow::Ok((name, item.remove("value").unwrap_or_default()))
        });
        let default = (api_version == PLUGIN_V1BETA1).then_some(ExecInteractiveMode::IfAvailable);
        Ok(Self {
            command: match command.contains('/') {
                true => resolve(folder, &command),
                false => command.into(),
            },
            args: exec.args.unwrap_or_default(),
            env: env.collect::<anyhow::Result<_>>()?,
            api_version,
            interactive: (exec.interactive_mode.or(default))
                .context("exec.interactiveMode must be Never, IfAvailable or Always")?,
            install_hint: exec.install_hint,
            wants_cluster: exec.provide_cluster_info,
        })
    }
}

/// The program that a command names. Go searches its own PATH, not one that a plugin's `env` sets.
pub fn locate(command: &Path) -> Option<PathBuf> {
    if command.components().nth(1).is_some() {
        return Some(command.into());
    }
    let is_program = |path: &PathBuf| {
        (path.metadata()).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH")?)
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(command))
        .find(is_program)
}

impl Oidc {
    fn from_fields(provider: AuthProviderConfig) -> anyhow::Result<Self> {
        let name = provider.name;
        ensure!(
            name == "oidc",
            "auth-provider {name:?} is gone from kubectl too; use that cloud's exec plugin"
        );
        let given = |key: &str| provider.config.get(key).cloned();
        let required =
            |key| given(key).with_context(|| format!("auth-provider.config.{key} is missing"));
        // Unlike a cluster's, this CA may be given twice, and its path starts at the working folder.
        let authority = match given("idp-certificate-authority-data") {
            Some(text) => Some(Pem::Data(base64("idp-certificate-authority-data", &text)?)),
            None => given("idp-certificate-authority").map(|path| Pem::File(path.into())),
        };
        Ok(Self {
            issuer: required("idp-issuer-url")?,
            trust: authority.map_or(Trust::System, Trust::Only),
            client_id: required("client-id")?,
            client_secret: given("client-secret"),
            id_token: given("id-token"),
            refresh_token: given("refresh-token"),
        })
    }
}

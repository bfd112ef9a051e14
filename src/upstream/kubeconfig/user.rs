//! A kubeconfig's `user`. None of it is `Debug`, since it holds secrets.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::field::{Field, resolve};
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
    pub interactive: Interactive,
    pub install_hint: Option<String>,
    pub wants_cluster: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Interactive {
    Never,
    IfAvailable,
    Always,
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
    pub(super) fn read(field: &Field, folder: &Path) -> anyhow::Result<Self> {
        // A YAML block ends with a newline, which no header can hold.
        let token = field.text("token")?.map(str::trim);
        let mut user = Self {
            token: token.filter(|token| !token.is_empty()).map(Into::into),
            token_file: field.text("tokenFile")?.map(|path| resolve(folder, path)),
            impersonation: impersonation(field)?,
            ..Self::default()
        };
        ensure!(
            !token.is_some_and(|token| token.contains(|c: char| c.is_ascii_control())),
            "token holds more than one line"
        );
        let has_token = user.token.is_some() || user.token_file.is_some();
        let (name, password) = (field.text("username")?, field.text("password")?);
        ensure!(
            !has_token || name.or(password).is_none(),
            "it has both a token and a username or password; remove one"
        );
        user.basic = name.map(|name| format!("{name}:{}", password.unwrap_or_default()));
        if let Some(certificate) = field.pem("client-certificate", folder)? {
            let key = field.pem("client-key", folder)?;
            let key = key.context("it has a client-certificate and no client-key")?;
            user.certificate = Some((certificate, key));
        }

        let has_header = has_token || user.basic.is_some();
        let (exec, provider) = (field.get("exec")?, field.get("auth-provider")?);
        ensure!(
            !(exec.is_given() && provider.is_given()),
            "it has both exec and auth-provider; remove one"
        );
        if exec.is_given() {
            let plugin = Plugin::read(&exec, folder)?;
            user.plugin = (!has_header && user.certificate.is_none()).then_some(plugin);
        }
        if provider.is_given() {
            user.oidc = Some(Oidc::read(&provider)?).filter(|_| !has_header);
        }
        Ok(user)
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

fn impersonation(field: &Field) -> anyhow::Result<HeaderMap> {
    let mut given = vec![
        ("user".into(), Vec::from_iter(field.text("as")?)),
        ("uid".into(), Vec::from_iter(field.text("as-uid")?)),
        ("group".into(), field.texts("as-groups")?),
    ];
    let extra = field.get("as-user-extra")?;
    // Refuses anything but a mapping.
    extra.get("")?;
    for key in extra.value.as_object().iter().flat_map(|map| map.keys()) {
        let escaped = utf8_percent_encode(key, NOT_IN_HEADER_NAMES);
        given.push((format!("extra-{escaped}"), extra.texts(key)?));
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
    fn read(field: &Field, folder: &Path) -> anyhow::Result<Self> {
        let command = field.required("command")?;
        let api_version = match field.text("apiVersion")? {
            Some(PLUGIN_V1) => PLUGIN_V1,
            Some(PLUGIN_V1BETA1) => PLUGIN_V1BETA1,
            _ => bail!("exec.apiVersion must be {PLUGIN_V1} or {PLUGIN_V1BETA1}"),
        };
        let variable = |item: Field| {
            let value = item.text("value")?.unwrap_or_default();
            anyhow::Ok((item.required("name")?.into(), value.into()))
        };
        let env = field.list("env")?.into_iter().map(variable);
        Ok(Self {
            command: match command.contains('/') {
                true => resolve(folder, command),
                false => command.into(),
            },
            args: field.texts("args")?.into_iter().map(Into::into).collect(),
            env: env.collect::<anyhow::Result<_>>()?,
            api_version,
            interactive: match (field.text("interactiveMode")?, api_version) {
                (Some("Never"), _) => Interactive::Never,
                (Some("IfAvailable"), _) | (None, PLUGIN_V1BETA1) => Interactive::IfAvailable,
                (Some("Always"), _) => Interactive::Always,
                _ => bail!("exec.interactiveMode must be Never, IfAvailable or Always"),
            },
            install_hint: field.text("installHint")?.map(Into::into),
            wants_cluster: field.flag("provideClusterInfo")?,
        })
    }
}

impl Oidc {
    fn read(provider: &Field) -> anyhow::Result<Self> {
        let name = provider.required("name")?;
        ensure!(
            name == "oidc",
            "auth-provider {name:?} is gone from kubectl too; use that cloud's exec plugin"
        );
        let config = provider.get("config")?;
        // Unlike a cluster's, this CA may be given twice, and its path starts at the working folder.
        let authority = match config.base64("idp-certificate-authority-data")? {
            Some(data) => Some(Pem::Data(data)),
            None => (config.text("idp-certificate-authority")?).map(|path| Pem::File(path.into())),
        };
        Ok(Self {
            issuer: config.required("idp-issuer-url")?.into(),
            trust: authority.map_or(Trust::System, Trust::Only),
            client_id: config.required("client-id")?.into(),
            client_secret: config.text("client-secret")?.map(Into::into),
            id_token: config.text("id-token")?.map(Into::into),
            refresh_token: config.text("refresh-token")?.map(Into::into),
        })
    }
}

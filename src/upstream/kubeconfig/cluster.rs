//! A kubeconfig's `cluster`.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use http::{Uri, uri::Scheme};
use kube_client::config;
use serde_json::Value;

use super::decode::{pem, resolve};
use crate::upstream::{proxy, tls::Trust};

/// Names the cluster extension that marks a kubeconfig as written by nsmux.
pub const OWN_EXTENSION: &str = "nsmux";
const PLUGIN_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(Clone, PartialEq)]
pub struct Cluster {
    /// As written.
    pub server: String,
    pub url: Uri,
    /// Scheme, host, port and path prefix, without a password or a trailing slash.
    pub base: String,
    pub server_name: Option<String>,
    pub trust: Trust,
    pub proxy_url: Option<String>,
    pub disable_compression: bool,
    /// For a credential plugin.
    pub plugin_config: Value,
    pub written_by_nsmux: bool,
}

impl Cluster {
    pub fn new(server: &str, trust: Trust) -> anyhow::Result<Self> {
        // kubectl takes a bare host:port for plain HTTP, whatever else the cluster has.
        let has_scheme = server.contains("://");
        let scheme = if has_scheme { "" } else { "http://" };
        let url = format!("{scheme}{server}").parse::<Uri>().ok();
        let parts = url.as_ref().and_then(|url| {
            let scheme = url.scheme()?;
            let host = url.authority()?.as_str().rsplit('@').next()?;
            let port = host.strip_prefix(url.host()?)?.trim_start_matches(':');
            let is_sound = (*scheme == Scheme::HTTPS || *scheme == Scheme::HTTP)
                && !url.host()?.is_empty()
                && (port.is_empty() || url.port().is_some())
                && (has_scheme || url.path() == "/");
            is_sound.then_some((url, scheme, host))
        });
        let (url, scheme, host) = parts.context("it must be a URL such as https://HOST:6443")?;
        let prefix = resolve(Path::new("/"), url.path().trim_start_matches('/'));
        let prefix = prefix.to_string_lossy();
        Ok(Self {
            server: server.into(),
            base: format!("{scheme}://{host}{}", prefix.trim_end_matches('/')),
            url: url.clone(),
            server_name: None,
            trust,
            proxy_url: None,
            disable_compression: false,
            plugin_config: Value::Null,
            written_by_nsmux: false,
        })
    }

    /// Relative paths start at `folder`.
    pub fn from_fields(fields: config::Cluster, folder: &Path) -> anyhow::Result<Self> {
        let server = fields.server.context("server is missing")?;
        let mut cluster = Self::new(&server, Trust::System).context("server")?;
        let authority = pem(
            "certificate-authority",
            fields.certificate_authority.as_deref(),
            fields.certificate_authority_data.as_deref(),
            folder,
        )?;
        cluster.trust = match (authority, fields.insecure_skip_tls_verify == Some(true)) {
            _ if !cluster.is_tls() => Trust::Anyone,
            (None, false) => Trust::System,
            (None, true) => Trust::Anyone,
            (Some(pem), false) => Trust::Only(pem),
            (Some(_), true) => bail!(
                "it has both a certificate-authority and insecure-skip-tls-verify; remove one"
            ),
        };
        cluster.server_name = fields.tls_server_name;
        cluster.proxy_url = fields.proxy_url;
        ensure!(
            cluster.proxy_url.as_deref().is_none_or(proxy::is_url),
            "proxy-url must begin with http://, https:// or socks5://"
        );
        cluster.disable_compression = fields.disable_compression == Some(true);
        Ok(cluster)
    }

    /// From the entry as it is written, since a plugin is to get its part unchanged.
    pub(super) fn with_extensions_of(mut self, entry: &Value) -> Self {
        self.written_by_nsmux = extension(entry, OWN_EXTENSION).is_some();
        self.plugin_config = extension(entry, PLUGIN_EXTENSION)
            .cloned()
            .unwrap_or_default();
        self
    }

    /// Behind another proxy or another name, the same address may be another cluster.
    pub fn is_reached_like(&self, other: &Self) -> bool {
        (&self.base, &self.trust) == (&other.base, &other.trust)
            && (&self.server_name, &self.proxy_url) == (&other.server_name, &other.proxy_url)
    }

    pub fn is_tls(&self) -> bool {
        self.url.scheme() == Some(&Scheme::HTTPS)
    }

    /// The `user:password` in the server's URL, which Go sends in place of any token.
    pub fn url_credentials(&self) -> Option<String> {
        let (given, _) = self.url.authority()?.as_str().rsplit_once('@')?;
        let colon = if given.contains(':') { "" } else { ":" };
        let given = percent_encoding::percent_decode_str(given).decode_utf8_lossy();
        Some(format!("{given}{colon}"))
    }
}

/// The content of a cluster's extension.
pub(super) fn extension<'a>(entry: &'a Value, name: &str) -> Option<&'a Value> {
    let mut extensions = entry.get("extensions")?.as_array()?.iter();
    let named = extensions.find(|item| item.get("name").is_some_and(|it| it == name))?;
    Some(named.get("extension").unwrap_or(&Value::Null))
}

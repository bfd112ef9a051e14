//! A kubeconfig's `cluster`.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use http::{Uri, uri::Scheme};
use serde_json::Value;

use super::field::Field;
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
        let prefix = super::field::resolve(Path::new("/"), url.path().trim_start_matches('/'));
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

    pub(super) fn read(field: &Field, folder: &Path) -> anyhow::Result<Self> {
        let server = field.required("server")?;
        let mut cluster = Self::new(server, Trust::System).context("server")?;
        let authority = field.pem("certificate-authority", folder)?;
        cluster.trust = match (authority, field.flag("insecure-skip-tls-verify")?) {
            _ if !cluster.is_tls() => Trust::Anyone,
            (None, false) => Trust::System,
            (None, true) => Trust::Anyone,
            (Some(pem), false) => Trust::Only(pem),
            (Some(_), true) => bail!(
                "it has both a certificate-authority and insecure-skip-tls-verify; remove one"
            ),
        };
        cluster.server_name = field.text("tls-server-name")?.map(Into::into);
        cluster.proxy_url = field.text("proxy-url")?.map(Into::into);
        ensure!(
            cluster.proxy_url.as_deref().is_none_or(proxy::is_url),
            "proxy-url must begin with http://, https:// or socks5://"
        );
        cluster.disable_compression = field.flag("disable-compression")?;
        for extension in field.list("extensions")? {
            match extension.text("name")? {
                Some(OWN_EXTENSION) => cluster.written_by_nsmux = true,
                Some(PLUGIN_EXTENSION) => {
                    cluster.plugin_config = extension.get("extension")?.value.clone();
                }
                _ => {}
            }
        }
        Ok(cluster)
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

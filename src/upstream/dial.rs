//! Opens byte streams to the API server: TCP, perhaps through a proxy, then TLS.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use http::Uri;
use hyper_util::client::{
    legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    proxy::matcher::{Intercept, Matcher},
};
use hyper_util::rt::TokioIo;
use kube_client::{Config, client::ConfigExt};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::{ServiceExt, service_fn};

use super::BoxError;

/// Per attempt. The connector splits it over the addresses of a name.
const TCP_TIMEOUT: Duration = Duration::from_secs(5);
// A peer that vanished is noticed after 20 + 4 × 5 = 40 s.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(20);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 4;
/// Keepalive is off while sent data awaits its acknowledgement; this covers that case.
#[cfg(target_os = "linux")]
const UNACKNOWLEDGED_TIMEOUT: Duration = Duration::from_secs(40);

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// What a connection is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Requests,
    /// Only HTTP/1.1 can switch protocols.
    Upgrade,
}

pub struct Stream {
    pub io: Box<dyn Io>,
    pub http2: bool,
}

/// One TLS identity, with the protocols that it offers for each purpose.
#[derive(Clone)]
pub struct Tls {
    requests: Arc<ClientConfig>,
    upgrade: Arc<ClientConfig>,
}

impl Tls {
    pub fn new(config: ClientConfig) -> Self {
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Arc::new(config)
        };
        Self {
            requests: offering(&[b"h2", b"http/1.1"]),
            upgrade: offering(&[b"http/1.1"]),
        }
    }

    pub fn has_certificate(&self) -> bool {
        self.requests.client_auth_cert_resolver.has_certs()
    }
}

pub struct Dialer {
    server: Uri,
    server_name: ServerName<'static>,
    proxy: Option<Proxy>,
}

enum Proxy {
    Http(Intercept),
    Https(Intercept, TlsConnector),
    Socks(Intercept),
}

impl Dialer {
    pub fn new(config: &Config, proxy_url: Option<&str>) -> anyhow::Result<Self> {
        let server = config.cluster_url.clone();
        if !matches!(server.scheme_str(), Some("http" | "https")) {
            bail!("the server's URL must begin with https:// or http://");
        }
        let name = config.tls_server_name.as_deref();
        let name = name.filter(|name| !name.is_empty());
        Ok(Self {
            server_name: server_name(name.unwrap_or(bare_host(&server)))?,
            proxy: Proxy::choose(&server, proxy_url)?,
            server,
        })
    }

    pub fn uses_proxy(&self) -> bool {
        self.proxy.is_some()
    }

    pub async fn dial(&self, tls: Option<&Tls>, purpose: Purpose) -> anyhow::Result<Stream> {
        let io = self.reach(tcp(purpose)).await?;
        let Some(tls) = tls else {
            return Ok(Stream { io, http2: false });
        };
        let config = match purpose {
            Purpose::Requests => &tls.requests,
            Purpose::Upgrade => &tls.upgrade,
        };
        let stream = TlsConnector::from(config.clone())
            .connect(self.server_name.clone(), io)
            .await
            .context("TLS handshake")?;
        Ok(Stream {
            http2: stream.get_ref().1.alpn_protocol() == Some(b"h2"),
            io: Box::new(stream),
        })
    }

    async fn reach(&self, tcp: HttpConnector) -> anyhow::Result<Box<dyn Io>> {
        let server = self.server.clone();
        Ok(match &self.proxy {
            None => Box::new(tcp.oneshot(server).await?.into_inner()),
            Some(Proxy::Http(proxy)) => {
                let stream = tunnel(proxy, tcp).oneshot(server).await;
                Box::new(stream.context("through the proxy")?.into_inner())
            }
            Some(Proxy::Https(proxy, tls)) => {
                let tls = tls.clone();
                let secure = service_fn(move |uri| secure(tcp.clone(), tls.clone(), uri));
                let stream = tunnel(proxy, secure).oneshot(server).await;
                Box::new(stream.context("through the proxy")?.into_inner())
            }
            Some(Proxy::Socks(proxy)) => {
                let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
                if let Some((user, password)) = proxy.raw_auth() {
                    socks = socks.with_auth(user.into(), password.into());
                }
                let stream = socks.oneshot(server).await;
                Box::new(stream.context("through the proxy")?.into_inner())
            }
        })
    }
}

impl Proxy {
    /// As in client-go: `proxy-url` always applies; the variables spare loopback and NO_PROXY.
    fn choose(server: &Uri, proxy_url: Option<&str>) -> anyhow::Result<Option<Self>> {
        const SCHEMES: &str = "a proxy's URL must begin with http://, https:// or socks5://";
        let proxy = match proxy_url {
            Some(url) => {
                let matcher = Matcher::builder().all(url).build();
                Some(matcher.intercept(server).context(SCHEMES)?)
            }
            None if is_loopback(bare_host(server)) => None,
            None => {
                let variable = |name: &str| {
                    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
                    value.unwrap_or_else(|| std::env::var(name.to_lowercase()).unwrap_or_default())
                };
                let matcher = Matcher::builder()
                    .http(variable("HTTP_PROXY"))
                    .https(variable("HTTPS_PROXY"))
                    .no(variable("NO_PROXY"));
                matcher.build().intercept(server)
            }
        };
        let Some(proxy) = proxy else { return Ok(None) };
        Ok(Some(match proxy.uri().scheme_str() {
            Some("http") => Self::Http(proxy),
            Some("https") => {
                // With no CA given, kube trusts what the system does.
                let trust = Config::new(proxy.uri().clone()).rustls_client_config();
                let trust = trust.map_err(|error| anyhow!("cannot verify the proxy: {error}"))?;
                Self::Https(proxy, Arc::new(trust).into())
            }
            Some("socks5" | "socks5h") => Self::Socks(proxy),
            _ => bail!(SCHEMES),
        }))
    }
}

fn tcp(purpose: Purpose) -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(TCP_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE_IDLE));
    tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    // The timeout also ends a connection whose peer is not reading, which an exec may do at will.
    if purpose == Purpose::Requests {
        #[cfg(target_os = "linux")]
        tcp.set_tcp_user_timeout(Some(UNACKNOWLEDGED_TIMEOUT));
    }
    tcp
}

fn tunnel<C>(proxy: &Intercept, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.uri().clone(), connector);
    match proxy.basic_auth() {
        Some(credentials) => tunnel.with_auth(credentials.clone()),
        None => tunnel,
    }
}

async fn secure(
    tcp: HttpConnector,
    tls: TlsConnector,
    uri: Uri,
) -> Result<TokioIo<impl Io>, BoxError> {
    let name = server_name(bare_host(&uri))?;
    let stream = tcp.oneshot(uri).await?.into_inner();
    Ok(TokioIo::new(tls.connect(name, stream).await?))
}

fn server_name(name: &str) -> anyhow::Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned()).map_err(|_| anyhow!("{name:?} is not a host name"))
}

/// The host, without the brackets of an IPv6 address.
pub fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Whether a host, without port or brackets, can only mean this machine.
pub fn is_loopback(host: &str) -> bool {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}

//! Opens byte streams to the API server: TCP, perhaps through a proxy, then TLS.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use http::Uri;
use hyper_util::client::{
    legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    proxy::matcher::Intercept,
};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tower::{ServiceExt, service_fn};

use super::{
    body::BoxError,
    kubeconfig::Cluster,
    proxy::{self, bare_host},
    tls::{ClientCertificate, Tls, Verifier},
};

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

pub struct Dialer {
    server: Uri,
    server_name: ServerName<'static>,
    /// `None` without TLS.
    pub verifier: Option<Arc<Verifier>>,
    proxy: Option<Proxy>,
}

enum Proxy {
    Http(Intercept),
    Https(Intercept, TlsConnector),
    Socks(Intercept),
}

impl Dialer {
    pub fn new(cluster: &Cluster) -> anyhow::Result<Self> {
        let (url, name) = (&cluster.url, cluster.server_name.as_deref());
        let verifier = cluster.is_tls().then(|| Verifier::new(&cluster.trust));
        let verifier = verifier.transpose().context("certificate-authority")?;
        let proxy = proxy::choose(url, cluster.proxy_url.as_deref())?;
        let port = proxy::port(url).unwrap_or_default();
        let (scheme, host) = (
            url.scheme_str().unwrap_or_default(),
            url.host().unwrap_or_default(),
        );
        Ok(Self {
            // Proxies assume port 443 for any scheme.
            server: format!("{scheme}://{host}:{port}").parse()?,
            server_name: server_name(name.unwrap_or(bare_host(url)))?,
            proxy: proxy.map(|to| Proxy::new(to, cluster)).transpose()?,
            verifier,
        })
    }

    /// `None` if the server has no TLS.
    pub fn tls(&self, certificate: Option<&ClientCertificate>) -> anyhow::Result<Option<Tls>> {
        let tls = |verifier| Tls::new(verifier, certificate);
        self.verifier.clone().map(tls).transpose()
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
            Purpose::Requests => &tls.any_http,
            Purpose::Upgrade => &tls.http1,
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
    fn new(proxy: Intercept, cluster: &Cluster) -> anyhow::Result<Self> {
        Ok(match proxy.uri().scheme_str() {
            Some("http") => Self::Http(proxy),
            Some("https") => {
                let verifier = Verifier::for_proxy(&cluster.trust);
                let verifier = verifier.context("the proxy's certificate authority")?;
                Self::Https(proxy, Tls::new(verifier, None)?.http1.into())
            }
            _ => Self::Socks(proxy),
        })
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

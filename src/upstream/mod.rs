//! The way to the API server: credentials, connections and discovery.

mod body;
mod credentials;
mod dial;
mod discovery;
mod error;
mod liveness;
mod multiplexed;
mod pool;
mod replay;
mod source;

use std::{
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use base64::prelude::*;
use http::{
    HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{ACCEPT, AUTHORIZATION, UPGRADE, USER_AGENT},
    request::Parts,
};
use http_body::Body as _;
use kube_client::Config;
use parking_lot::RwLock;
use secrecy::SecretString;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use self::{
    body::{Body, BoxError, Holding, boxed, empty, full, read},
    dial::is_loopback,
    discovery::Discovery,
    error::SendError,
    source::{OWN_EXTENSION, Options},
};
use self::{
    credentials::Credentials,
    dial::{Dialer, Purpose},
    pool::Pool,
    source::Source,
};
use crate::{
    config::limits::Limits,
    telemetry::{
        Share,
        metrics::{Limit, METRICS},
    },
};

/// How long a request waits for room under --max-upstream-requests.
const PERMIT_WAIT: Duration = Duration::from_secs(1);
/// The least time between two reloads of the credentials, each of which may run a plugin.
const RENEWAL_PAUSE: Duration = Duration::from_secs(2);
const AGENT: &str = concat!("nsmux/", env!("CARGO_PKG_VERSION"));

/// Whom the API server is to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// nsmux, by its token or its client certificate.
    Own,
    /// Whoever the request's own headers say. Nothing of nsmux's identity goes with it.
    Caller,
}

#[derive(Clone)]
pub struct Upstream(Arc<Inner>);

struct Inner {
    config: Arc<Config>,
    origin: String,
    written_by_nsmux: bool,
    /// The server's URL, without a trailing slash.
    base: String,
    dialer: Arc<Dialer>,
    own: RwLock<Arc<Own>>,
    /// When the credentials were last reloaded; held during a reload.
    renewed: tokio::sync::Mutex<Option<Instant>>,
    /// The API server prefers a client certificate to a token, so callers' tokens travel over
    /// connections that present none.
    anonymous: Arc<Pool>,
    permits: Semaphore,
    max_requests: usize,
}

/// Credentials, and the connections that were made with them.
struct Own {
    credentials: Credentials,
    pool: Arc<Pool>,
}

impl Upstream {
    /// Loads the settings and the credentials. The first request makes the first connection.
    pub async fn connect(options: &Options, limits: &Limits) -> anyhow::Result<Self> {
        let source = Source::load(options).await?;
        let unusable = || format!("cannot use {}", source.origin);
        let config = Arc::new(source.config);
        let dialer = Dialer::new(&config, source.proxy_url.as_deref()).with_context(unusable)?;
        let dialer = Arc::new(dialer);
        let credentials = Credentials::load(config.clone()).await;
        let credentials = credentials.with_context(unusable)?;
        let anonymous = credentials::anonymous_tls(&config).with_context(unusable)?;
        let pool = Pool::new(dialer.clone(), credentials.tls.clone());
        Ok(Self(Arc::new(Inner {
            base: base_url(&config.cluster_url),
            config,
            origin: source.origin,
            written_by_nsmux: source.written_by_nsmux,
            own: RwLock::new(Arc::new(Own { credentials, pool })),
            renewed: Default::default(),
            anonymous: Pool::new(dialer.clone(), anonymous),
            dialer,
            permits: Semaphore::new(limits.max_upstream_requests.min(Semaphore::MAX_PERMITS)),
            max_requests: limits.max_upstream_requests,
        })))
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn namespace(&self) -> &str {
        &self.0.config.default_namespace
    }

    pub fn url(&self) -> &str {
        &self.0.base
    }

    /// Where the settings came from: a kubeconfig's path, or the pod.
    pub fn origin(&self) -> &str {
        &self.0.origin
    }

    /// As last negotiated. Before the first connection, TLS is taken to mean HTTP/2.
    pub fn speaks_http2(&self) -> bool {
        let own = self.own();
        own.pool
            .speaks_http2()
            .unwrap_or(own.credentials.tls.is_some())
    }

    /// Whether nsmux's own identity is an impersonated one.
    pub fn impersonates(&self) -> bool {
        !self.own().credentials.impersonation().is_empty()
    }

    /// The file from which nsmux reads its token, if any.
    pub fn token_file(&self) -> Option<&Path> {
        credentials::token_file(&self.0.config.auth_info)
    }

    /// The token written in the kubeconfig, if that is what nsmux presents.
    pub fn inline_token(&self) -> Option<&SecretString> {
        let token = self.0.config.auth_info.token.as_ref();
        token.filter(|_| self.token_file().is_none())
    }

    /// The cluster's CA certificates as PEM; empty if the system's are used.
    pub fn ca_pem(&self) -> String {
        let file = self.0.config.root_cert_file.as_ref();
        if let Some(Ok(pem)) = file.map(std::fs::read_to_string) {
            return pem;
        }
        let certificates = self.0.config.root_cert.iter().flatten();
        certificates.map(|der| certificate_pem(der)).collect()
    }

    /// Whether the settings lead back to an nsmux that listens on `listener`, or to any other.
    pub async fn is_nsmux(&self, listener: SocketAddr) -> bool {
        let url = &self.0.config.cluster_url;
        let default_port = if url.scheme_str() == Some("https") {
            443
        } else {
            80
        };
        let port = url.port_u16().unwrap_or(default_port);
        if self.0.written_by_nsmux || port != listener.port() || self.0.dialer.uses_proxy() {
            return self.0.written_by_nsmux;
        }
        let addresses = tokio::net::lookup_host((dial::bare_host(url), port)).await;
        addresses.into_iter().flatten().any(|address| {
            let (server, own) = (address.ip().to_canonical(), listener.ip());
            server == own
                || (own.is_unspecified() && server.is_loopback())
                || (own.is_loopback() && server.is_unspecified())
        })
    }

    /// A GET as nsmux itself.
    pub async fn get(&self, path: &str, accept: &str) -> Result<Response<Body>, SendError> {
        let request = Request::get(path).header(ACCEPT, accept).body(empty());
        let request = request.map_err(|error| SendError::Malformed(error.to_string().into()))?;
        self.send(Identity::Own, request).await
    }

    /// Sends a request whose URI is a path and query, and returns at the head of the reply.
    ///
    /// A request that the server provably never took is sent again. So is a plain read, once, if
    /// its connection broke or nsmux's credentials had rotated.
    pub async fn send(
        &self,
        identity: Identity,
        request: Request<Body>,
    ) -> Result<Response<Body>, SendError> {
        let _permit = self.permit().await?;
        let _awaited = Share::one_of(&METRICS.upstream_requests);
        let (mut head, body) = request.into_parts();
        head.uri = self.absolute(&head.uri)?;
        head.extensions.clear();
        let agent = HeaderValue::from_static(AGENT);
        head.headers.entry(USER_AGENT).or_insert(agent);

        let is_read = matches!(head.method, Method::GET | Method::HEAD)
            && body.is_end_stream()
            && purpose(&head) == Purpose::Requests;
        let spare = is_read.then(|| head.clone());
        match (self.attempt(identity, head, body).await, spare) {
            (Err(SendError::Lost(_)) | Ok(Reply { renewed: true, .. }), Some(head)) => {
                self.attempt(identity, head, empty()).await
            }
            (reply, _) => reply,
        }
        .map(|reply| reply.response)
    }

    async fn attempt(
        &self,
        identity: Identity,
        mut head: Parts,
        body: Body,
    ) -> Result<Reply, SendError> {
        let purpose = purpose(&head);
        if identity == Identity::Caller {
            let response = self.0.anonymous.send(head, body, purpose).await?;
            return Ok(Reply {
                response,
                renewed: false,
            });
        }
        let own = self.own();
        let authorization = own.credentials.authorization().await;
        let authorization =
            authorization.map_err(|error| SendError::Credentials(format!("{error:#}").into()))?;
        match &authorization {
            Some(value) => head.headers.insert(AUTHORIZATION, value.clone()),
            None => head.headers.remove(AUTHORIZATION),
        };
        head.headers.extend(own.credentials.impersonation().clone());
        let response = own.pool.send(head, body, purpose).await?;
        let renewed = response.status() == StatusCode::UNAUTHORIZED
            && Box::pin(self.renew(&own, authorization)).await;
        Ok(Reply { response, renewed })
    }

    /// Reloads the credentials after a 401, and tells whether they may differ from the refused.
    async fn renew(&self, refused: &Arc<Own>, authorization: Option<HeaderValue>) -> bool {
        let mut renewed = self.0.renewed.lock().await;
        let is_due = renewed.is_none_or(|at| at.elapsed() > RENEWAL_PAUSE);
        if is_due && Arc::ptr_eq(refused, &self.own()) {
            // Set before and after: this request may be cancelled, and a plugin may be slow.
            *renewed = Some(Instant::now());
            let loaded = Credentials::load(self.0.config.clone()).await;
            *renewed = Some(Instant::now());
            match loaded {
                Ok(credentials) => {
                    // A certificate is bound to its connections; a token is not.
                    let pool =
                        if credentials.has_certificate() || refused.credentials.has_certificate() {
                            Pool::new(self.0.dialer.clone(), credentials.tls.clone())
                        } else {
                            refused.pool.clone()
                        };
                    *self.0.own.write() = Arc::new(Own { credentials, pool });
                }
                Err(error) => {
                    tracing::warn!("cannot reload the credentials after a 401: {error:#}")
                }
            }
        }
        drop(renewed);
        let own = self.own();
        !Arc::ptr_eq(&own.pool, &refused.pool)
            || (own.credentials.authorization().await).is_ok_and(|now| now != authorization)
    }

    async fn permit(&self) -> Result<SemaphorePermit<'_>, SendError> {
        match tokio::time::timeout(PERMIT_WAIT, self.0.permits.acquire()).await {
            Ok(Ok(permit)) => Ok(permit),
            _ => {
                Limit::UpstreamRequests.hit();
                Err(SendError::Busy(self.0.max_requests))
            }
        }
    }

    fn own(&self) -> Arc<Own> {
        self.0.own.read().clone()
    }

    fn absolute(&self, uri: &Uri) -> Result<Uri, SendError> {
        // Anything but a path could change the host that the credentials go to.
        let path = uri.path_and_query().map(|path| path.as_str());
        let Some(path) = path.filter(|path| path.starts_with('/')) else {
            return Err(SendError::Malformed("its target is not a path".into()));
        };
        Uri::try_from([&self.0.base, path].concat())
            .map_err(|error| SendError::Malformed(error.to_string().into()))
    }
}

struct Reply {
    response: Response<Body>,
    /// The reply is a 401, and nsmux has other credentials by now.
    renewed: bool,
}

fn purpose(head: &Parts) -> Purpose {
    if head.headers.contains_key(UPGRADE) {
        Purpose::Upgrade
    } else {
        Purpose::Requests
    }
}

/// Scheme, host, port and path prefix. A password in the URL is left out.
fn base_url(url: &Uri) -> String {
    let scheme = url.scheme_str().unwrap_or("https");
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let host = authority.rsplit('@').next().unwrap_or(authority);
    format!("{scheme}://{host}{}", url.path().trim_end_matches('/'))
}

pub fn certificate_pem(der: &[u8]) -> String {
    let lines: String = (der
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n"))
    .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

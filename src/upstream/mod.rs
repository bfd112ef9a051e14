//! The way to the API server: credentials, connections and discovery.

mod body;
mod dial;
mod discovery;
mod error;
mod json;
mod kubeconfig;
mod liveness;
mod login;
mod multiplexed;
mod pace;
mod pool;
mod proxy;
mod replay;
mod source;
mod tls;
pub mod token;

use std::{collections::BTreeSet, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::Context as _;
use http::{
    HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{ACCEPT, AUTHORIZATION, UPGRADE, USER_AGENT},
    request::Parts,
};
use http_body::Body as _;
use rustls::pki_types::CertificateDer;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

pub use self::{
    body::{Body, BoxError, Holding, boxed, empty, full, read},
    discovery::Discovery,
    error::SendError,
    kubeconfig::{Context, Names, OWN_EXTENSION},
    login::finish_saving_login,
    multiplexed::HOP_HEADERS,
    pace::Turn,
    proxy::is_loopback,
    source::{Options, Whereabouts},
    tls::certificate_pem,
    tls::provider as crypto_provider,
};
use self::{
    dial::{Dialer, Purpose},
    login::Login,
    pace::Pacer,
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
    source: Arc<Source>,
    dialer: Arc<Dialer>,
    login: Arc<Login>,
    /// The API server prefers a client certificate to a token, so callers' tokens travel over
    /// connections that present none.
    anonymous: Arc<Pool>,
    permits: Semaphore,
    max_requests: usize,
    pacer: Arc<Pacer>,
}

impl Upstream {
    /// Loads the settings and the credentials. The first request makes the first connection.
    pub async fn connect(options: &Options, limits: &Limits) -> anyhow::Result<Self> {
        let source = Arc::new(Source::load(options)?);
        let dialer = Dialer::new(&source.cluster).with_context(|| match &source.context {
            Some(context) => format!(
                "cannot use {}: cluster {:?}",
                source.origin, context.cluster
            ),
            None => format!("cannot use {}", source.origin),
        })?;
        let dialer = Arc::new(dialer);
        Ok(Self(Arc::new(Inner {
            login: Login::start(source.clone(), dialer.clone()).await?,
            source,
            anonymous: Pool::new(dialer.clone(), dialer.tls(None)?),
            dialer,
            permits: Semaphore::new(limits.max_upstream_requests.min(Semaphore::MAX_PERMITS)),
            max_requests: limits.max_upstream_requests,
            pacer: Pacer::new(limits),
        })))
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn namespace(&self) -> &str {
        &self.0.source.namespace
    }

    /// The kubeconfig's context; `None` in a pod.
    pub fn context(&self) -> Option<&Context> {
        self.0.source.context.as_ref()
    }

    pub fn whereabouts(&self) -> Whereabouts {
        self.0.source.whereabouts()
    }

    /// A digest of the server and the user, as they were at the start. It reveals no secret.
    ///
    /// It differs whenever either may differ, and outlasts a renewal of the same user's
    /// credentials. The cluster's CAs are not part of it, since they rotate.
    pub fn identity(&self) -> &str {
        &self.0.login.fingerprint
    }

    /// Whether flags such as `--user` make the context's name mean another server or user than it
    /// does in the kubeconfig.
    pub fn is_overridden(&self) -> bool {
        self.0.source.options.overrides.changes_server_or_user()
    }

    /// The names in the user's kubeconfigs, now and at the start: in those that were loaded, and in
    /// those that kubectl would load. Files that nsmux wrote do not count. It reads the files.
    pub fn names_in_use(&self) -> Names {
        self.0.source.names_in_use()
    }

    /// Whether the kubeconfig says that its server is an nsmux.
    pub fn is_written_by_nsmux(&self) -> bool {
        self.0.source.cluster.written_by_nsmux
    }

    /// The namespaces of all of the kubeconfig's contexts for this cluster.
    pub fn context_namespaces(&self) -> &BTreeSet<String> {
        &self.0.source.context_namespaces
    }

    /// The server's URL, without a trailing slash.
    pub fn url(&self) -> &str {
        &self.0.source.cluster.base
    }

    /// Where the settings came from: a kubeconfig's path, or the pod.
    pub fn origin(&self) -> &str {
        &self.0.source.origin
    }

    /// As last negotiated. Before the first connection, TLS is taken to mean HTTP/2.
    pub fn speaks_http2(&self) -> bool {
        let negotiated = self.0.login.latest().pool.speaks_http2();
        negotiated.unwrap_or(self.0.source.cluster.is_tls())
    }

    /// Whether nsmux's own identity is an impersonated one.
    pub fn impersonates(&self) -> bool {
        !self.0.source.user.impersonation.is_empty()
    }

    /// The file from which nsmux reads its token, if any.
    pub fn token_file(&self) -> Option<&Path> {
        self.0.source.user.token_file.as_deref()
    }

    /// The token written in the kubeconfig, if that is what nsmux presents now.
    pub fn inline_token(&self) -> Option<String> {
        let session = self.0.login.latest();
        let inline = session.user.token.clone();
        inline.filter(|token| session.bearer_token() == Some(token))
    }

    /// Takes up a new login, which otherwise waits for the next request.
    pub async fn follow_login(&self) {
        self.0.login.follow_files().await;
    }

    /// The cluster's CA certificates; none if the system's are used.
    pub fn authorities(&self) -> Vec<CertificateDer<'static>> {
        let verifier = self.0.dialer.verifier.as_ref();
        verifier.map(|it| it.given()).unwrap_or_default()
    }

    /// Whether the settings lead back to an nsmux that listens on `listener`, or to any other.
    pub async fn is_nsmux(&self, listener: SocketAddr) -> bool {
        let (cluster, port) = (&self.0.source.cluster, listener.port());
        let is_elsewhere = proxy::port(&cluster.url) != Some(port) || self.0.dialer.uses_proxy();
        if cluster.written_by_nsmux || is_elsewhere {
            return cluster.written_by_nsmux;
        }
        let addresses = tokio::net::lookup_host((proxy::bare_host(&cluster.url), port)).await;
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
        self.exchange(identity, request, Some(&self.0.pacer)).await
    }

    /// Waits until the budget for the cache's reads has room. Work that was `asked` for earlier
    /// goes first.
    pub async fn turn(&self, asked: Instant) -> Turn {
        self.0.pacer.turn(asked).await
    }

    /// How many of the cache's reads one query should have under way at once.
    pub fn fan_out(&self) -> usize {
        self.0.pacer.fan_out()
    }

    /// As [`Self::send`], for one of the cache's reads. It takes no room from other requests.
    pub async fn send_in_turn(
        &self,
        turn: &mut Turn,
        request: Request<Body>,
    ) -> Result<Response<Body>, SendError> {
        let response = turn
            .during(self.exchange(Identity::Own, request, None))
            .await?;
        turn.handle_reply(&response);
        Ok(response)
    }

    /// The reads of the pacer that it `outranks` make way for the request.
    async fn exchange(
        &self,
        identity: Identity,
        request: Request<Body>,
        outranks: Option<&Arc<Pacer>>,
    ) -> Result<Response<Body>, SendError> {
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
        let reply = self.attempt(identity, head, body, outranks).await?;
        match spare {
            Some(head) if reply.renewed || matches!(reply.outcome, Err(SendError::Lost(_))) => {
                self.attempt(identity, head, empty(), outranks)
                    .await?
                    .outcome
            }
            _ => reply.outcome,
        }
    }

    async fn attempt(
        &self,
        identity: Identity,
        mut head: Parts,
        body: Body,
        outranks: Option<&Arc<Pacer>>,
    ) -> Result<Reply, SendError> {
        let purpose = purpose(&head);
        if identity == Identity::Caller {
            return Ok(Reply {
                outcome: self.0.anonymous.send(head, body, purpose, outranks).await,
                renewed: false,
            });
        }
        let login = &self.0.login;
        let session = login.current().await?;
        match session.authorization() {
            Some(value) => head.headers.insert(AUTHORIZATION, value.clone()),
            None => head.headers.remove(AUTHORIZATION),
        };
        head.headers.extend(session.user.impersonation.clone());
        let outcome = session.pool.send(head, body, purpose, outranks).await;
        let is_refused = match &outcome {
            Ok(response) => response.status() == StatusCode::UNAUTHORIZED,
            Err(error) => session.has_certificate() && error.is_tls_alert(),
        };
        let renewed = is_refused && login.replace(&session).await;
        Ok(Reply { outcome, renewed })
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

    fn absolute(&self, uri: &Uri) -> Result<Uri, SendError> {
        // Anything but a path could change the host that the credentials go to.
        let path = uri.path_and_query().map(|path| path.as_str());
        let Some(path) = path.filter(|path| path.starts_with('/')) else {
            return Err(SendError::Malformed("its target is not a path".into()));
        };
        Uri::try_from([self.url(), path].concat())
            .map_err(|error| SendError::Malformed(error.to_string().into()))
    }
}

struct Reply {
    outcome: Result<Response<Body>, SendError>,
    /// The server refused the credentials, and nsmux has others by now.
    renewed: bool,
}

fn purpose(head: &Parts) -> Purpose {
    if head.headers.contains_key(UPGRADE) {
        Purpose::Upgrade
    } else {
        Purpose::Requests
    }
}

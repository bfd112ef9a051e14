//! Puts the serving process together, and takes it down again.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{bail, ensure};
use clap::Args;
use futures::future::BoxFuture;
use http::{Request, Response};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{
    admin::{Admin, Readiness, StatusToken},
    connection::{
        drain::Shutdown,
        listen::{self, Handler, Server},
        tls::{self, Certificates},
    },
    guard::{Guard, Secured},
    publish::Publisher,
    reply,
    review::Reviews,
    route::{Parts, Router},
    startup_probe::{self, Unreachable},
    tokens::{POD_TOKEN, Tokens},
};
use crate::{
    cache::{self, Cache, ServedResources},
    config::{self, Mode, limits::Limits},
    sets::{OnLeave, Sets},
    state::{self, Folder, Lifetime, Readers, authority, edits::Edits},
    telemetry::{logging, metrics::METRICS},
    upstream::{self, Body, Discovery, Upstream},
    wire::Status,
};

/// The flags that `serve` and `run` share.
#[derive(Args, Debug)]
#[group(id = "proxy")]
pub struct Options {
    #[command(flatten)]
    pub upstream: upstream::Options,
    #[command(flatten)]
    pub sets: config::Options,
    /// What to do about writes to a namespace that has left the set
    #[arg(
        long,
        env = "NSMUX_ON_LEAVE",
        value_name = "ACTION",
        default_value = "read-only",
        ignore_case = true
    )]
    on_leave: OnLeave,
    /// Which access reviews at cluster scope are answered for the set
    #[arg(
        long,
        env = "NSMUX_REVIEWS",
        value_name = "WHICH",
        default_value = "list-watch",
        ignore_case = true
    )]
    reviews: Reviews,
    #[command(flatten)]
    merging: cache::Options,
    #[command(flatten)]
    tls: tls::Options,
    #[command(flatten)]
    pub limits: Limits,
    #[command(flatten)]
    pub logging: logging::Options,
}

/// What `serve` and `run` settle differently.
pub struct Placement {
    pub listen: SocketAddr,
    pub admin_listen: Option<SocketAddr>,
    /// `None` for the user's own folder.
    pub state_dir: Option<PathBuf>,
    pub lifetime: Lifetime,
    /// For a kubectl command that only prints: a kind that is forbidden in some namespaces is
    /// listed in the others, and [`Proxy::omissions`] tells what was left out.
    pub lists_what_it_can: bool,
}

/// A running nsmux.
pub struct Proxy {
    upstream: Upstream,
    readiness: Readiness,
    router: Arc<Router>,
    unreachable: Unreachable,
    /// Holds the state folder's lock.
    publisher: Arc<Publisher>,
    publishing: JoinHandle<()>,
    serving: JoinHandle<()>,
    shutdown: CancellationToken,
    grace: Duration,
}

impl Proxy {
    /// Returns once the listeners accept requests and the kubeconfig is written.
    pub async fn start(options: &Options, placement: Placement) -> anyhow::Result<Self> {
        let upstream = Self::connect(options, placement.listen).await?;
        Self::start_on(upstream, options, placement).await
    }

    /// The first half of [`Proxy::start`], for a caller that has questions for the API server.
    pub async fn connect(options: &Options, listen: SocketAddr) -> anyhow::Result<Upstream> {
        ensure!(
            options.tls.is_on()? || is_loopback(listen),
            "--listen {listen} would lend nsmux's identity to the whole network: drop --tls=false, or listen on 127.0.0.1",
        );
        let upstream = Upstream::connect(&options.upstream, &options.limits).await?;
        if upstream.is_nsmux(listen).await {
            bail!(startup_probe::is_nsmux(&upstream));
        }
        Ok(upstream)
    }

    pub async fn start_on(
        upstream: Upstream,
        options: &Options,
        placement: Placement,
    ) -> anyhow::Result<Self> {
        let (limits, use_tls) = (&options.limits, options.tls.is_on()?);
        let at = upstream.whereabouts();
        let mut seed = format!("{} {:?} {:?}", at.server, at.context, placement.lifetime);
        if placement.lifetime == Lifetime::OneProcess {
            // No folder remembers the last user of this port, whose clients may still be about.
            seed += upstream.identity();
        }
        let listener = listen::bind(placement.listen, "--listen", &seed)?;
        let address = reachable(listener.local_addr()?);
        let admin = placement
            .admin_listen
            .map(|address| listen::bind(address, "--admin-listen", &seed));
        let admin = admin.transpose()?;
        let admin_address = admin.as_ref().map(|admin| admin.local_addr()).transpose()?;
        let path = match placement.state_dir {
            Some(path) => path,
            None => Folder::default_path(address.port())?,
        };
        let folder = Folder::open(&path, placement.lifetime)?;
        let url = format!("{}://{address}", if use_tls { "https" } else { "http" });
        state::cluster::record(&folder, &upstream, &url)?;
        let tls = use_tls.then(|| secure(&options.tls, address, &upstream, &folder));
        let tls = tls.transpose()?;

        // Following Namespaces may have to wait for the API server, and probes must see why.
        let (readiness, router_slot) = (Readiness::default(), Arc::new(OnceLock::new()));
        readiness.block("start", "the namespace sets are not resolved yet");
        readiness.block(
            startup_probe::BLOCKER,
            "the API server has not answered yet",
        );
        let admin_url = admin_address.map(|address| format!("http://{}", reachable(address)));
        if let Some((listener, url)) = admin.zip(admin_url.as_ref()) {
            folder.publish(state::ADMIN_URL, &format!("{url}\n"), Readers::All)?;
            let admin = Admin {
                status_token: use_tls.then(|| StatusToken::issue(&folder)).transpose()?,
                readiness: readiness.clone(),
                router: router_slot.clone(),
                upstream: at.clone(),
                on_loopback: admin_address.is_some_and(is_loopback),
            };
            tokio::spawn(Server::admin(admin, limits).run(listener, CancellationToken::new()));
        }

        let discovery = Discovery::new(upstream.clone());
        let sets = Sets::start_with(&options.sets, options.on_leave, &upstream, &discovery).await?;
        let shutdown = CancellationToken::new();
        let settings = options.merging.settings(limits);
        let router = Arc::new(Router::new(Parts {
            upstream: upstream.clone(),
            discovery,
            sets: sets.clone(),
            cache: Cache::start(settings, served_resources(&folder), shutdown.clone()),
            max_object_bytes: limits.max_object_bytes,
            reviews: options.reviews,
            lists_what_it_can: placement.lists_what_it_can,
        }));
        let secured = tls.as_ref().map(|(secured, _)| secured.clone());
        let certificates = secured.as_ref().map(|secured| secured.certificates.clone());
        let unreachable = Unreachable::default();
        let api = Api {
            unreachable: (options.sets.mode == Mode::Plugin).then(|| unreachable.clone()),
            guard: Guard {
                tls: secured,
                impersonates: upstream.impersonates(),
            },
            router: router_slot.get_or_init(|| router.clone()).clone(),
            shutdown: shutdown.clone(),
        };
        if !use_tls {
            folder.withdraw(state::CA_BUNDLE);
        }
        let is_in_pod = Path::new(POD_TOKEN).exists();
        let publisher = Arc::new(Publisher {
            // In a pod with a kubeconfig, as on a shared machine, a plain folder is the user's own.
            is_shared_with_pod: is_in_pod && (at.context.is_none() || folder.is_mounted()),
            folder,
            url,
            upstream: upstream.clone(),
            sets,
            tls,
        });
        publisher.recall_members()?;
        let serving =
            tokio::spawn(Server::new(api, certificates, limits).run(listener, shutdown.clone()));
        publisher.publish()?;
        readiness.clear("start");
        let proxy = Self {
            upstream,
            readiness,
            router,
            unreachable,
            publishing: tokio::spawn(publisher.clone().keep_publishing()),
            publisher,
            serving,
            shutdown,
            grace: limits.shutdown_grace,
        };
        tracing::info!(
            url = %proxy.publisher.url,
            admin = admin_url.map(tracing::field::display),
            kubeconfig = %proxy.kubeconfig().display(),
            upstream = %proxy.upstream.url(),
            context = at.context.map(tracing::field::display),
            cluster = %at.cluster,
            user = %at.user,
            version = %env!("CARGO_PKG_VERSION"),
            "serving"
        );
        Ok(proxy)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.publisher.folder.path().join(state::KUBECONFIG)
    }

    /// What programs have changed in that file.
    pub fn edits(&self) -> anyhow::Result<Edits> {
        self.publisher.edits()
    }

    /// See [`Placement::lists_what_it_can`].
    pub fn omissions(&self) -> Vec<String> {
        self.router.omissions()
    }

    /// Why the API server has never answered, if that is known.
    pub fn unreachable(&self) -> Option<String> {
        self.unreachable.lock().clone()
    }

    /// Becomes ready at the API server's first answer. Resolves only if nsmux cannot go on.
    pub async fn failure(&self) -> anyhow::Error {
        match startup_probe::establish(&self.upstream, &self.readiness, &self.unreachable).await {
            Ok(()) => std::future::pending().await,
            Err(error) => error,
        }
    }

    /// Ends watches, and gives other requests the grace period to finish.
    pub async fn stop(self) {
        self.readiness.block("shutdown", "nsmux is shutting down");
        self.publishing.abort();
        self.shutdown.cancel();
        if tokio::time::timeout(self.grace, self.serving)
            .await
            .is_err()
        {
            tracing::warn!("cutting off the requests that outlasted --shutdown-grace");
        }
    }
}

/// The API listener's way in.
struct Api {
    /// Given in the plugin. kubectl asks five times before it gives up, and dials are paced.
    unreachable: Option<Unreachable>,
    guard: Guard,
    router: Arc<Router>,
    shutdown: CancellationToken,
}

impl Handler for Api {
    fn handle(&self, request: Request<Body>) -> BoxFuture<'_, Response<Body>> {
        Box::pin(self.answer(request))
    }
}

impl Api {
    async fn answer(&self, mut request: Request<Body>) -> Response<Body> {
        if let Some(response) = startup_probe::intercept(&request) {
            return response;
        }
        match self.guard.judge(&mut request).await {
            Ok(caller) => {
                if let Some(why) = self.unreachable.as_ref().and_then(|it| it.lock().clone()) {
                    return reply(Status::unavailable(why));
                }
                request
                    .extensions_mut()
                    .insert(Shutdown(self.shutdown.clone()));
                self.router.handle(caller, request).await
            }
            Err(status) => {
                METRICS.requests.with_label_values(&["refused"]).inc();
                reply(status)
            }
        }
    }
}

/// The certificate, the tokens that count as nsmux's identity, and its own among them.
fn secure(
    options: &tls::Options,
    address: SocketAddr,
    upstream: &Upstream,
    folder: &Folder,
) -> anyhow::Result<(Secured, String)> {
    let token = authority::token(folder)?;
    let secured = Secured {
        certificates: Arc::new(Certificates::load(options, address.ip(), folder)?),
        tokens: Arc::new(Tokens::new(&token, upstream, folder)?),
    };
    if Path::new(POD_TOKEN).exists() {
        folder.link_service_account(Path::new(POD_TOKEN))?;
    }
    Ok((secured, token))
}

/// What earlier processes handed out, and the means to tell later ones.
fn served_resources(folder: &Folder) -> ServedResources {
    let file = folder.note(state::SERVED);
    ServedResources::new(
        folder.restarted().then(|| file.read()).as_deref(),
        move |text| file.write(text),
    )
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// Where a client on this machine finds a listener.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

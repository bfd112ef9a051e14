//! The task that publishes a new view when a file or a Namespace changes a set.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{mpsc, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::{error, info, warn};

use super::{
    discover::{Discoverer, point_out_misspellings},
    leave::{OnLeave, WriteGate},
    namespaces::Follower,
    settle::{POLL, Settler},
    view::{Directory, Members, View},
};
use crate::{
    config::{Catalog, Fallback, Mode, Options, Problems, Selection, Settings, names},
    state::remembered::Remembered,
    telemetry::metrics::METRICS,
    upstream::{Discovery, Upstream},
    wire::Status,
};

/// How long the start waits for an API server that does not answer.
const START_PATIENCE: Duration = Duration::from_secs(30);
/// The pause before the cluster is asked again about settings that wait for it.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Settings(#[from] Problems),
    /// Clients at `/` would resume in one set from the resourceVersions of another, unawares.
    #[error(
        "the default set would change from {old} to {new}, which needs a restart; to move clients at / now, change the namespaces of {old}"
    )]
    DefaultSet { old: String, new: String },
    /// May pass with no change to the files.
    #[error("{}", .0.message)]
    Cluster(Status),
}

#[derive(Clone)]
struct Cluster {
    upstream: Upstream,
    discovery: Discovery,
}

/// Settings, with all that they need from the cluster.
#[derive(Clone)]
struct Active {
    settings: Settings,
    catalog: Catalog,
    follower: Option<Follower>,
    discoverer: Option<Discoverer>,
}

pub async fn start(
    options: &Options,
    on_leave: OnLeave,
    upstream: &Upstream,
    discovery: &Discovery,
) -> anyhow::Result<(watch::Receiver<Arc<View>>, Option<WriteGate>)> {
    let (mode, fallback, options) = (options.mode, fallback(options, upstream)?, options.clone());
    let (settler, settings) = spawn_blocking(|| Settler::open(options, fallback)).await??;
    let cluster = Cluster {
        upstream: upstream.clone(),
        discovery: discovery.clone(),
    };
    let active = cluster.activate_at_start(&settings).await?;
    let view = active.view(upstream);
    log_sets(&active.settings, &view);
    if matches!(mode, Mode::Serve | Mode::Run) {
        point_out_misspellings(upstream, &settings);
    }
    METRICS.config_valid.set(1);
    for result in ["success", "failure"] {
        METRICS.config_reloads.with_label_values(&[result]).reset();
    }

    let view = Arc::new(view);
    let gate = (on_leave == OnLeave::ReadOnly).then(|| WriteGate::new(view.clone()));
    let (views, receiver) = watch::channel(view);
    let readings = poll(settler).context("cannot start the thread that polls the files")?;
    tokio::spawn(
        Reloader {
            cluster,
            active,
            views,
            gate: gate.clone(),
            complaint: None,
        }
        .run(readings),
    );
    Ok((receiver, gate))
}

fn fallback(options: &Options, upstream: &Upstream) -> anyhow::Result<Fallback> {
    let mut fallback = Fallback::from_env(Some(upstream.namespace()));
    if upstream.context().is_some() {
        match Remembered::read() {
            Ok(remembered) => fallback.remembered = remembered.set(&upstream.whereabouts()).into(),
            Err(error) if options.chooses_namespaces() => warn!("{error:#}"),
            Err(error) => return Err(error),
        }
    }
    Ok(fallback)
}

/// Polls on a thread of its own, so that a hung mount holds up neither requests nor the exit.
fn poll(mut settler: Settler) -> std::io::Result<mpsc::Receiver<Result<Settings, Problems>>> {
    let (sender, readings) = mpsc::channel(1);
    if settler.has_files() {
        std::thread::Builder::new()
            .name("files".into())
            .spawn(move || {
                while !sender.is_closed() {
                    std::thread::sleep(POLL);
                    if let Some(reading) = settler.poll(Instant::now()) {
                        // A closed channel ends the loop.
                        sender.blocking_send(reading).ok();
                    }
                }
            })?;
    }
    Ok(readings)
}

impl Cluster {
    async fn activate_at_start(&self, settings: &Settings) -> Result<Active, Failure> {
        let began = Instant::now();
        loop {
            match self.activate(settings.clone(), None).await {
                Err(Failure::Cluster(status))
                    if matches!(status.code, 429 | 500..) && began.elapsed() < START_PATIENCE =>
                {
                    warn!("{}; trying again", status.message);
                    sleep(RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Reuses what `previous` has learnt, so that most reloads need no request.
    async fn activate(
        &self,
        settings: Settings,
        previous: Option<Active>,
    ) -> Result<Active, Failure> {
        if let Some(Active { settings: old, .. }) = &previous
            && old.default_set != settings.default_set
        {
            return Err(Failure::DefaultSet {
                old: old.default_set.clone(),
                new: settings.default_set,
            });
        }
        let (mut catalog, follower, discoverer) = previous
            .map(|active| (active.catalog, active.follower, active.discoverer))
            .unwrap_or_default();
        if !settings
            .check_kinds(&catalog)
            .is_ok_and(|unknown| unknown.is_empty())
        {
            catalog = self.catalog().await?;
        }
        let unknown_kinds = settings.check_kinds(&catalog)?;
        let follower = match follower {
            _ if !settings.follows_namespaces() => None,
            Some(follower) => Some(follower),
            None => Some(
                Follower::start(&self.upstream)
                    .await
                    .map_err(Failure::Cluster)?,
            ),
        };
        let discoverer = match discoverer {
            _ if !settings.discovers_namespaces() => None,
            Some(discoverer) => Some(discoverer),
            None => {
                let started = Discoverer::start(&self.upstream, &self.discovery).await;
                Some(started.map_err(Failure::Cluster)?)
            }
        };
        for warning in settings.warnings.iter().chain(&unknown_kinds) {
            warn!("{warning}");
        }
        Ok(Active {
            settings,
            catalog,
            follower,
            discoverer,
        })
    }

    async fn catalog(&self) -> Result<Catalog, Failure> {
        let late = |_| Err(Status::timeout("the API server did not answer in time"));
        let resources = timeout(START_PATIENCE, self.discovery.all())
            .await
            .unwrap_or_else(late);
        resources.map(Catalog::new).map_err(|mut status| {
            status.message = format!(
                "cannot look up the kinds that the settings name: {}",
                status.message
            );
            Failure::Cluster(status)
        })
    }
}

impl Active {
    fn view(&self, upstream: &Upstream) -> View {
        let filled = (self.discoverer.as_ref()).map(|discoverer| {
            self.settings
                .clone()
                .with_discovered(&discoverer.found.borrow())
        });
        let view = |directory: &Directory| {
            View::new(
                filled.as_ref().unwrap_or(&self.settings),
                &self.catalog,
                directory,
                upstream.namespace(),
            )
        };
        match &self.follower {
            Some(follower) => view(&follower.directory.borrow()),
            None => view(&Directory::new()),
        }
    }

    async fn namespaces_changed(&mut self) {
        tokio::select! {
            () = changed(self.follower.as_mut().map(|it| &mut it.directory)) => {}
            () = changed(self.discoverer.as_mut().map(|it| &mut it.found)) => {}
        }
    }
}

async fn changed<T>(receiver: Option<&mut watch::Receiver<T>>) {
    if let Some(receiver) = receiver
        && receiver.changed().await.is_ok()
    {
        return;
    }
    pending().await
}

struct Reloader {
    cluster: Cluster,
    active: Active,
    views: watch::Sender<Arc<View>>,
    gate: Option<WriteGate>,
    /// Why the files on disk are not in use, as last logged.
    complaint: Option<String>,
}

/// New settings on their way in, and what came of asking the cluster about them.
type Attempt = BoxFuture<'static, (Settings, Result<Active, Failure>)>;

impl Reloader {
    async fn run(mut self, mut readings: mpsc::Receiver<Result<Settings, Problems>>) {
        // It runs beside the loop, so that the settings in use keep following Namespaces.
        let mut attempt: Attempt = pending().boxed();
        loop {
            tokio::select! {
                () = self.views.closed() => return,
                () = self.active.namespaces_changed() => self.publish().await,
                Some(reading) = readings.recv() => {
                    self.complaint = None;
                    attempt = match reading {
                        Ok(settings) => self.attempt(settings, Duration::ZERO),
                        Err(problems) => {
                            self.reject(&problems.into());
                            pending().boxed()
                        }
                    };
                }
                (settings, outcome) = &mut attempt => {
                    attempt = match outcome {
                        Err(Failure::Cluster(_)) => self.attempt(settings, RETRY),
                        _ => pending().boxed(),
                    };
                    match outcome {
                        Ok(active) => self.accept(active).await,
                        Err(failure) => self.reject(&failure),
                    }
                }
            }
        }
    }

    fn attempt(&self, settings: Settings, delay: Duration) -> Attempt {
        let (cluster, previous) = (self.cluster.clone(), self.active.clone());
        Box::pin(async move {
            sleep(delay).await;
            let outcome = cluster.activate(settings.clone(), Some(previous)).await;
            (settings, outcome)
        })
    }

    async fn accept(&mut self, active: Active) {
        self.active = active;
        self.publish().await;
        info!("reloaded the settings");
        METRICS.config_valid.set(1);
        METRICS.config_reloads.with_label_values(&["success"]).inc();
    }

    fn reject(&mut self, failure: &Failure) {
        let complaint = failure.to_string();
        if self.complaint.as_ref() != Some(&complaint) {
            error!("cannot reload, so the last good settings stay in use: {complaint}");
            METRICS.config_valid.set(0);
            METRICS.config_reloads.with_label_values(&["failure"]).inc();
            self.complaint = Some(complaint);
        }
    }

    async fn publish(&self) {
        let view = Arc::new(self.active.view(&self.cluster.upstream));
        let old = self.views.borrow().clone();
        if view != old {
            if let Some(gate) = &self.gate {
                gate.move_to(view.clone()).await;
            }
            log_changes(&old, &view);
            self.views.send_replace(view);
        }
    }
}

fn log_sets(settings: &Settings, view: &View) {
    for (name, set) in &settings.sets {
        let origin = &set.origin;
        match (&set.selection, view.members(name)) {
            (selection @ Selection::Matching(_), Some(members)) => {
                info!("set {name} comes from {origin}: {selection}, now {members}");
            }
            (selection, _) => info!("set {name} comes from {origin}: {selection}"),
        }
    }
}

fn log_changes(old: &View, new: &View) {
    for name in old.set_names().filter(|name| new.members(name).is_none()) {
        info!("set {name} is removed");
    }
    for name in new.set_names() {
        match (old.members(name), new.members(name)) {
            (before, after) if before == after => {}
            (Some(Members::Named(before)), Some(Members::Named(after))) => {
                for (verb, from, to) in [("joined", &before, &after), ("left", &after, &before)] {
                    let moved = names::join(to.difference(from));
                    if !moved.is_empty() {
                        info!("{moved} {verb} set {name}");
                    }
                }
            }
            (_, Some(members)) => info!("set {name} is now {members}"),
            (_, None) => {}
        }
    }
}

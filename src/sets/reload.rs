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
    time::sleep,
};
use tracing::{error, info, warn};

use super::{
    active::{Active, Cluster, Failure, RETRY},
    discover::point_out_misspellings,
    leave::{OnLeave, WriteGate},
    settle::{POLL, Settler},
    view::{Members, View},
};
use crate::{
    config::{Fallback, Mode, Options, Problems, Selection, Settings, names},
    state::remembered::Remembered,
    telemetry::metrics::METRICS,
    upstream::{Discovery, Upstream, Whereabouts},
};

pub async fn start(
    options: &Options,
    on_leave: OnLeave,
    upstream: &Upstream,
    discovery: &Discovery,
) -> anyhow::Result<(watch::Receiver<Arc<View>>, Option<WriteGate>)> {
    let (mode, fallback, options) = (options.mode, fallback(options, upstream)?, options.clone());
    let may_be_remembered = upstream.context().is_some() && fallback.yields_to_remembered(mode);
    let (settler, settings) = spawn_blocking(|| Settler::open(options, fallback)).await??;
    let follows_use = may_be_remembered && settings.leaves_default_set_open();
    let cluster = Cluster {
        upstream: upstream.clone(),
        discovery: discovery.clone(),
    };
    let active = cluster.activate_at_start(&settings, mode).await?;
    let view = active.view(upstream);
    log_sets(&active.settings, &view);
    log_ungranted(None, &view);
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
    let readings = poll(settler, follows_use.then(|| upstream.whereabouts()));
    let readings = readings.context("cannot start the thread that polls the files")?;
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

/// Whether nothing gives the default set, so that reads at cluster scope would be refused.
pub fn lacks_a_set(options: &Options, upstream: &Upstream) -> anyhow::Result<bool> {
    // A config file may be a pipe, which can be read only once.
    if options.chooses_namespaces() {
        return Ok(false);
    }
    Ok(Settings::load(options, &fallback(options, upstream)?)?.lacks_default_set)
}

fn fallback(options: &Options, upstream: &Upstream) -> anyhow::Result<Fallback> {
    // Outside a pod, a list of just the context's namespace would pass for all of the user's.
    let has_home = upstream.context().is_none() || options.mode == Mode::Tool;
    let mut fallback = Fallback::from_env(has_home.then(|| upstream.namespace()));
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
/// Given a context, it also follows what `nsmux use` remembers for that.
fn poll(
    mut settler: Settler,
    context: Option<Whereabouts>,
) -> std::io::Result<mpsc::Receiver<Result<Settings, Problems>>> {
    let (sender, readings) = mpsc::channel(1);
    let remembered = context.zip(Remembered::path());
    if !settler.has_files() && remembered.is_none() {
        return Ok(readings);
    }
    let mut is_damaged = false;
    let thread = std::thread::Builder::new().name("files".into());
    thread.spawn(move || {
        while !sender.is_closed() {
            std::thread::sleep(POLL);
            if let Some((context, path)) = &remembered {
                let all = Remembered::read();
                let was_damaged = std::mem::replace(&mut is_damaged, all.is_err());
                match all {
                    Ok(all) => settler.remember(all.set(context), path.clone(), Instant::now()),
                    Err(error) if !was_damaged => warn!("the set stays as it is: {error:#}"),
                    Err(_) => {}
                }
            }
            if let Some(reading) = settler.poll(Instant::now()) {
                // A closed channel ends the loop.
                sender.blocking_send(reading).ok();
            }
        }
    })?;
    Ok(readings)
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
            (_, None) => info!(
                "no namespaces are chosen, so lists of all namespaces get a 403; choose them with `nsmux use a,b` or --namespaces"
            ),
            (selection @ Selection::Matching(_), Some(members)) => {
                info!("set {name} comes from {origin}: {selection}, now {members}");
            }
            (selection, _) => info!("set {name} comes from {origin}: {selection}"),
        }
    }
}

/// Of those that were not left out in the view `before`.
fn log_ungranted(before: Option<&View>, view: &View) {
    let is_known = |name: &&_| {
        before
            .and_then(View::ungranted)
            .is_some_and(|all| all.contains(*name))
    };
    let ungranted = view.ungranted().into_iter().flatten();
    let names = names::join(ungranted.filter(|name| !is_known(name)));
    if !names.is_empty() {
        info!("outside the set until the account is seen to have rights there: {names}");
    }
}

fn log_changes(old: &View, new: &View) {
    log_ungranted(Some(old), new);
    let is_removed = |name: &&str| old.members(name).is_some() && new.members(name).is_none();
    for name in old.set_names().filter(is_removed) {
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

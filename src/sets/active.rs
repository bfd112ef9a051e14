//! Settings together with what they need from the cluster: kinds, labels and rights.

use std::{
    collections::BTreeSet,
    future::pending,
    time::{Duration, Instant},
};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::warn;

use super::{
    discover::{Among, Discoverer},
    namespaces::Follower,
    view::{Directory, View},
};
use crate::{
    config::{Catalog, Mode, Problems, Settings},
    object::Namespace,
    upstream::{Discovery, Upstream},
    wire::Status,
};

/// How long the start waits for an API server that does not answer.
const START_PATIENCE: Duration = Duration::from_secs(30);
/// The pause before the cluster is asked again about settings that wait for it.
pub const RETRY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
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
pub struct Cluster {
    pub upstream: Upstream,
    pub discovery: Discovery,
}

/// Settings, with all that they need from the cluster.
#[derive(Clone)]
pub struct Active {
    pub settings: Settings,
    catalog: Catalog,
    follower: Option<Follower>,
    discoverer: Option<Discoverer>,
    /// For `--granted-only`: the namespaces to ask about, and those where the account has rights.
    granted: Option<(watch::Sender<BTreeSet<Namespace>>, Discoverer)>,
}

impl Cluster {
    /// Only `serve` waits for an API server that fails. Elsewhere a person is waiting.
    pub async fn activate_at_start(
        &self,
        settings: &Settings,
        mode: Mode,
    ) -> Result<Active, Failure> {
        let began = Instant::now();
        let is_patient = || mode == Mode::Serve && began.elapsed() < START_PATIENCE;
        loop {
            match self.activate(settings.clone(), None).await {
                Err(Failure::Cluster(status))
                    if matches!(status.code, 429 | 500..) && is_patient() =>
                {
                    warn!("{}; trying again", status.message);
                    sleep(RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Reuses what `previous` has learnt, so that most reloads need no request.
    pub async fn activate(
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
        let (mut catalog, follower, discoverer, granted) = previous
            .map(|old| (old.catalog, old.follower, old.discoverer, old.granted))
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
            None => Some(self.discover(Among::Candidates).await?),
        };
        for warning in settings.warnings.iter().chain(&unknown_kinds) {
            warn!("{warning}");
        }
        let mut active = Active {
            settings,
            catalog,
            follower,
            discoverer,
            granted,
        };
        if active.settings.granted_only && active.granted.is_none() {
            let selected = active.selected(&self.upstream).named();
            let (wanted, among) = watch::channel(&selected - &active.settings.included);
            active.granted = Some((wanted, self.discover(Among::These(among)).await?));
        }
        Ok(active)
    }

    async fn discover(&self, among: Among) -> Result<Discoverer, Failure> {
        let started = Discoverer::start(&self.upstream, &self.discovery, among).await;
        started.map_err(Failure::Cluster)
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
    /// Under `--granted-only`, this also has the rights in new namespaces looked up.
    pub fn view(&self, upstream: &Upstream) -> View {
        let view = self.selected(upstream);
        let Some((wanted, granted)) = &self.granted else {
            return view;
        };
        let names = &view.named() - &self.settings.included;
        let ungranted = &names - &granted.found.borrow();
        wanted.send_if_modified(|old| std::mem::replace(old, names) != *old);
        view.without(ungranted)
    }

    fn selected(&self, upstream: &Upstream) -> View {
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

    pub async fn namespaces_changed(&mut self) {
        tokio::select! {
            () = changed(self.follower.as_mut().map(|it| &mut it.directory)) => {}
            () = changed(self.discoverer.as_mut().map(|it| &mut it.found)) => {}
            () = changed(self.granted.as_mut().map(|(_, it)| &mut it.found)) => {}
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

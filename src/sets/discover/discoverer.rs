//! Keeps the namespaces where the caller has rights current. Rights cannot be watched, so it asks
//! again and again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::survey::Survey;
use crate::{
    object::Namespace,
    upstream::{Discovery, Upstream},
    wire::Status,
};

/// Keeps a large cluster at ten reviews a second.
const PAUSE_PER_CANDIDATE: Duration = Duration::from_millis(100);

/// Which namespaces are asked about.
pub enum Among {
    /// For `--discover-namespaces`.
    Candidates,
    /// For `--granted-only`. A change is asked about at once.
    These(watch::Receiver<BTreeSet<Namespace>>),
}

#[derive(Clone)]
pub struct Discoverer {
    /// It keeps its last value through an outage.
    pub found: watch::Receiver<BTreeSet<Namespace>>,
    _task: Arc<AbortOnDropHandle<()>>,
}

impl Discoverer {
    pub async fn start(
        upstream: &Upstream,
        discovery: &Discovery,
        among: Among,
    ) -> Result<Self, Status> {
        let mut rounds = Rounds {
            upstream: upstream.clone(),
            discovery: discovery.clone(),
            among,
            last: Survey::default(),
            found: watch::Sender::default(),
            missed_since: BTreeMap::new(),
        };
        rounds.ask().await.map_err(|mut status| {
            status.message = format!("cannot discover your namespaces: {}", status.message);
            status
        })?;
        if matches!(rounds.among, Among::Candidates) {
            remark_on(&rounds.last);
        }
        Ok(Self {
            found: rounds.found.subscribe(),
            _task: Arc::new(AbortOnDropHandle::new(tokio::spawn(rounds.repeat()))),
        })
    }
}

fn remark_on(survey: &Survey) {
    const ADVICE: &str = "see `nsmux namespaces`, or name yours with `nsmux use a,b`";
    match survey.namespaces.as_slice() {
        [] => warn!("found no namespace where you have rights, so lists are empty; {ADVICE}"),
        [only] if !survey.gaps.is_empty() => {
            let name = &only.name;
            warn!("found only the namespace {name}, and there may be more; {ADVICE}");
        }
        _ => (survey.gaps.iter()).for_each(|gap| info!("the set may be incomplete: {gap}")),
    }
}

struct Rounds {
    upstream: Upstream,
    discovery: Discovery,
    among: Among,
    last: Survey,
    found: watch::Sender<BTreeSet<Namespace>>,
    /// When each member that seems to have no rights first got that answer.
    missed_since: BTreeMap<Namespace, Instant>,
}

impl Rounds {
    fn shortest_pause(&self) -> Duration {
        match self.among {
            Among::Candidates => Duration::from_secs(10),
            Among::These(_) => Duration::from_secs(5),
        }
    }

    async fn repeat(mut self) {
        let mut is_failing = false;
        loop {
            let candidates = self.last.candidates.try_into().unwrap_or(u32::MAX);
            let pause = PAUSE_PER_CANDIDATE.saturating_mul(candidates);
            let pause = sleep(pause.max(self.shortest_pause()));
            match &mut self.among {
                Among::Candidates => pause.await,
                Among::These(names) => tokio::select! {
                    () = pause => {}
                    Ok(()) = names.changed() => {}
                },
            }
            let failure = self.ask().await.err();
            let was_failing = std::mem::replace(&mut is_failing, failure.is_some());
            if let Some(Status { message, .. }) = failure.filter(|_| !was_failing) {
                warn!("cannot discover namespaces, so the set stays as it is: {message}");
            }
        }
    }

    async fn ask(&mut self) -> Result<(), Status> {
        let members = self.found.borrow().clone();
        let survey = match &mut self.among {
            Among::Candidates => Survey::of_candidates(&self.upstream, &members).await?,
            Among::These(names) => {
                let names = names.borrow_and_update().clone();
                Survey::of(
                    &self.upstream,
                    Vec::from_iter(names.iter().map(ToString::to_string)),
                )
                .await?
            }
        };
        self.last = survey
            .where_granted(&self.discovery, Some(&self.last))
            .await?;

        // Watchers take a leave for deletion, so it needs a second no, a while after the first: a
        // RoleBinding may just be being replaced.
        let (mut set, now, patience) = (self.last.names(), Instant::now(), self.shortest_pause());
        let missed = members.difference(&set).map(|name| {
            let since = self.missed_since.get(name).copied();
            (name.clone(), since.unwrap_or(now))
        });
        self.missed_since = missed
            .filter(|(_, since)| now - *since < patience)
            .collect();
        set.extend(self.missed_since.keys().cloned());
        self.found
            .send_if_modified(|old| std::mem::replace(old, set) != *old);
        Ok(())
    }
}

//! `--on-leave read-only`: keeps writes out of the namespaces that have left a set.
//!
//! Kinds empty one after another, so a controller may see a parent without its children, and act
//! on that. The gate therefore closes before any watcher can learn of the leave.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use clap::ValueEnum;
use tokio::{sync::watch, time::timeout};

use super::view::{Members, View, is_lease};
use crate::{config::Pick, object::Namespace, wire::Resource};

/// The API server gives up on a request after 60 s.
const WRITE_PATIENCE: Duration = Duration::from_secs(65);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OnLeave {
    /// Pass them on, as RBAC allows
    Allow,
    /// Answer 403 until the namespace rejoins
    ReadOnly,
}

/// Where a write goes.
#[derive(Debug)]
pub struct Destination {
    pub set: String,
    pub namespace: String,
    pub resource: Arc<Resource>,
}

#[derive(Clone)]
pub struct WriteGate(watch::Sender<State>);

struct State {
    view: Arc<View>,
    /// Published once the writes that it forbids have finished.
    next: Option<Arc<View>>,
    history: BTreeMap<String, History>,
    under_way: HashMap<u64, Vec<Destination>>,
    last_id: u64,
}

/// Every namespace that a set has had since the start.
struct History {
    members: Members,
    /// Of the kinds that have had namespaces of their own.
    kinds: Vec<(Pick, Members)>,
}

/// A write under way. A leave that concerns it waits until this is dropped.
pub struct WritePermit {
    gate: WriteGate,
    id: u64,
}

impl WriteGate {
    pub(super) fn new(view: Arc<View>) -> Self {
        let mut state = State {
            view: view.clone(),
            next: None,
            history: BTreeMap::new(),
            under_way: HashMap::new(),
            last_id: 0,
        };
        state.advance(view);
        Self(watch::Sender::new(state))
    }

    /// The namespaces that each set has had by name, for a later process.
    pub fn history(&self) -> BTreeMap<String, BTreeSet<String>> {
        let state = self.0.borrow();
        let names = |history: &History| {
            let names = history.members.names().into_iter().flatten();
            names.map(ToString::to_string).collect()
        };
        let sets = state.history.iter();
        sets.map(|(set, ever)| (set.clone(), names(ever))).collect()
    }

    /// Closes the namespaces that an earlier process had, and that this one lacks.
    pub fn recall(&self, earlier: BTreeMap<String, BTreeSet<String>>) {
        self.0.send_modify(|state| {
            for (set, history) in &mut state.history {
                let names = earlier.get(set).into_iter().flatten();
                let names = Arc::new(names.map(|name| Namespace::new(name)).collect());
                history.members = history.members.union(&Members::Named(names));
            }
        });
    }

    /// A path may be read in several ways. The error is the namespace that has left.
    pub fn admit(&self, destinations: Vec<Destination>) -> Result<WritePermit, String> {
        let mut id = Err(String::new());
        self.0.send_if_modified(|state| {
            id = match destinations.iter().find(|to| state.is_closed(to)) {
                Some(closed) => Err(closed.namespace.clone()),
                None => {
                    state.last_id += 1;
                    state.under_way.insert(state.last_id, destinations);
                    Ok(state.last_id)
                }
            };
            false
        });
        let (id, gate) = (id?, self.clone());
        Ok(WritePermit { gate, id })
    }

    /// Closes the namespaces that `next` lacks, waits for the writes under way in them, and opens
    /// those that rejoin. `next` must be published at once after this.
    pub(super) async fn move_to(&self, next: Arc<View>) {
        self.0.send_modify(|state| state.next = Some(next.clone()));
        let mut states = self.0.subscribe();
        let finished = states.wait_for(|state| {
            let mut destinations = state.under_way.values().flatten();
            !destinations.any(|to| state.has_left(&next, to))
        });
        if timeout(WRITE_PATIENCE, finished).await.is_err() {
            tracing::warn!("a write to a leaving namespace is still unanswered; it leaves now");
        }
        self.0.send_modify(|state| state.advance(next));
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        let finish = |state: &mut State| drop(state.under_way.remove(&self.id));
        self.gate.0.send_modify(finish);
    }
}

impl State {
    fn is_closed(&self, to: &Destination) -> bool {
        let mut views = self.next.iter().chain([&self.view]);
        views.any(|view| self.has_left(view, to))
    }

    /// A namespace that left the set is closed for all kinds, and one that left a kind's own
    /// namespaces for that kind.
    fn has_left(&self, view: &View, to: &Destination) -> bool {
        let (set, namespace, resource) = (&to.set, &to.namespace, &*to.resource);
        let has = |members: Option<&Members>| members.is_some_and(|all| all.contains(namespace));
        // A new pod cannot know which namespaces lost their label, so all outside are closed.
        if view.ungranted().is_some() && namespace != view.own_namespace() {
            return !is_lease(resource) && !has(view.members_for(set, resource));
        }
        let history = self.history.get(set);
        let Some(history) = history.filter(|_| !view.is_own_lease(namespace, resource)) else {
            return false;
        };
        let mut kinds = history.kinds.iter();
        let kind_had_it = kinds.any(|(pick, ever)| pick.is(resource) && ever.contains(namespace))
            || has(self.view.members_for(set, resource));
        (history.members.contains(namespace) && !has(view.members(set).as_ref()))
            || (kind_had_it && !has(view.members_for(set, resource)))
    }

    fn advance(&mut self, view: Arc<View>) {
        let is_start = self.history.is_empty();
        for set in view.set_names() {
            let Some(members) = view.members(set) else {
                continue;
            };
            let history = self.history.entry(set.into()).or_insert_with(|| History {
                members: members.clone(),
                kinds: Vec::new(),
            });
            history.members = history.members.union(&members);
            // Until a kind got namespaces of its own, it had the set's.
            let before = self.view.members(set).filter(|_| !is_start);
            for (pick, own) in view.kinds_with_members(set) {
                let had_own = self
                    .view
                    .kinds_with_members(set)
                    .any(|(had, _)| had == pick);
                let before = before.as_ref().filter(|_| !had_own);
                history.add(
                    pick,
                    before.map_or_else(|| own.clone(), |set| set.union(own)),
                );
            }
        }
        (self.view, self.next) = (view, None);
    }
}

impl History {
    fn add(&mut self, pick: &Pick, members: Members) {
        match self.kinds.iter_mut().find(|(known, _)| known == pick) {
            Some((_, ever)) => *ever = ever.union(&members),
            None => self.kinds.push((pick.clone(), members)),
        }
    }
}

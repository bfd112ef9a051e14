//! One resource in one set: its ledger, its queries and their feeds, under one lock.

use std::{collections::HashMap, sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{
    failure::Failure,
    query::{Lease, Query},
    reader::Reader,
    registry::Context,
    running::Running,
};
use crate::{
    merge::{FeedId, Filter, Gone, LIST_PATIENCE, Ledger, Members, Namespace, Roster},
    sets::{Scope, View},
    telemetry::{Share, metrics::METRICS},
    wire::{
        Codec, Encoding, FieldSelector, Format, LabelSelector, ListOptions, Offer, Resource,
        Status, all_of,
    },
};

pub struct Mux {
    pub context: Arc<Context>,

    pub set: String,
    pub resource: Arc<Resource>,
    pub state: Mutex<State>,
    /// Held during a round of access probes.
    pub probing: Arc<tokio::sync::Mutex<()>>,
}

/// An encoding, and the client's label and field selectors.
type Selection = (Encoding, String, String);

pub struct State {
    pub ledger: Ledger,
    pub running: HashMap<FeedId, Arc<Running>>,

    /// `None` once the set is no longer configured.
    pub scope: Option<Scope>,
    /// Present if forbidden namespaces are skipped.
    pub roster: Option<Roster>,
    pub probed: Option<Instant>,
    pub skipped: Share,
    pub queries: HashMap<Selection, Arc<Query>>,
    view: Option<Arc<View>>,
    unacceptable: HashMap<Encoding, Status>,
    json_first: Option<bool>,
}

impl Mux {
    pub fn new(context: Arc<Context>, set: &str, resource: Arc<Resource>) -> Arc<Self> {
        let state = State {
            ledger: Ledger::new(context.rules, Members::default(), context.parts.restarted),
            running: HashMap::new(),

            scope: None,
            roster: None,
            probed: None,
            skipped: Share::of(&METRICS.skipped_namespaces),
            queries: HashMap::new(),
            view: None,
            unacceptable: HashMap::new(),
            json_first: None,
        };
        Arc::new(Self {
            context,
            set: set.to_owned(),
            resource,
            state: Mutex::new(state),
            probing: Arc::default(),
        })
    }

    pub fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        self.with_state(|state| change(&mut state.ledger))
    }

    /// Makes a change that may concern any feed, and wakes whoever waits for it.
    pub fn with_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let result = change(state);
        let news: Vec<_> = state
            .running
            .values()
            .map(|running| (running.clone(), running.take_stock(&mut state.ledger)))
            .collect();
        state.retire_ended();
        drop(guard);
        news.into_iter()
            .for_each(|(running, news)| running.announce(news));
        result
    }

    /// The query that a request asks for, kept alive while the lease is held.
    pub fn lease(
        self: &Arc<Self>,
        resource: &Arc<Resource>,
        encoding: Encoding,
        options: &ListOptions,
    ) -> Result<Lease, Status> {
        let mut state = self.state.lock();
        if let Some(refusal) = state.unacceptable.get(&encoding) {
            return Err(refusal.clone());
        }
        let selection = (
            encoding,
            options.label_selector.clone(),
            options.field_selector.clone(),
        );
        if let Some(query) = state.queries.get(&selection) {
            return Ok(query.lease());
        }
        let scope = state.scope.as_ref();
        let scope = scope
            .ok_or_else(|| Status::not_found(format!("nsmux has no set named \"{}\"", self.set)))?;
        let reader = self.reader(scope, resource, &selection);
        let id = state.ledger.open_query(filter(&reader));
        let query = Arc::new(Query::new(id, self.clone(), reader));
        state.queries.insert(selection, query.clone());
        Ok(query.lease())
    }

    pub fn reader(
        &self,
        scope: &Scope,
        resource: &Arc<Resource>,
        (encoding, labels, fields): &Selection,
    ) -> Reader {
        let parts = &self.context.parts;
        Reader {
            upstream: parts.upstream.clone(),
            bytes: self.context.bytes.clone(),
            resource: resource.clone(),
            encoding: *encoding,
            label_selector: all_of([scope.label_selector.as_str(), labels]),
            field_selector: all_of([scope.field_selector.as_str(), fields]),
            codec: Codec::new(
                resource,
                *encoding,
                scope.strip_managed_fields,
                parts.limits.max_object_bytes,
            ),
        }
    }

    /// With no namespace to ask, nothing can tell whether the kind has protobuf. It has JSON.
    /// The choice is for good: a client that moved to another encoding would bring along
    /// resourceVersions that only its old feed can explain.
    pub fn in_trial_order(&self, offers: &[Offer]) -> Vec<Offer> {
        let mut offers = offers.to_vec();
        let State {
            scope, json_first, ..
        } = &mut *self.state.lock();
        let is_empty = || {
            scope
                .as_ref()
                .is_some_and(|scope| scope.namespaces.is_empty())
        };
        if *json_first.get_or_insert_with(is_empty) {
            offers.sort_by_key(|offer| offer.encoding.format != Format::Json);
        }
        offers
    }

    pub fn remember_unacceptable(&self, encoding: Encoding, refusal: &Status) {
        self.state
            .lock()
            .unacceptable
            .insert(encoding, refusal.clone());
    }

    pub fn handle_failure(&self, failure: &Failure) {
        if failure.status.code == 404 {
            self.context
                .parts
                .discovery
                .forget(&self.resource.group, &self.resource.version);
            // It may come back under another kind.
            self.with_state(|state| state.close_queries(Gone::ResourceRemoved));
        }
        if let Some(namespace) = &failure.refused
            && let Some(roster) = &mut self.state.lock().roster
        {
            roster.handle_refusal(namespace, Instant::now());
        }
    }

    /// Catches up with the settings.
    pub fn follow_view(&self) {
        let sets = &self.context.parts.sets;
        if self
            .state
            .lock()
            .view
            .as_ref()
            .is_some_and(|view| Arc::ptr_eq(view, &sets.current()))
        {
            return;
        }
        self.with_state(|state| {
            // Read under the lock, so that an older view cannot replace a newer one.
            let view = sets.current();
            let scope = view.scope(&self.set, &self.resource);
            if !differ_in_members_only(state.scope.as_ref(), scope.as_ref()) {
                state.close_queries(Gone::SetChanged);
            }

            state.view = Some(view);
            match scope
                .as_ref()
                .filter(|scope| scope.skip_forbidden && !is_everything(scope))
            {
                Some(scope) => {
                    let grace = self.context.parts.limits.forbidden_grace;
                    let roster = state.roster.get_or_insert_with(|| Roster::new(grace));
                    roster.want(&scope.namespaces, state.ledger.members());
                }
                None => state.roster = None,
            }
            state.scope = scope;
            // One change serves both the namespaces that leave and those that pass their probe.
            if !state.has_untested() {
                state.update_members();
            }
        });
    }

    /// Drops what has gone unused.
    pub fn sweep(&self) {
        let idle_timeout = self.context.parts.limits.idle_timeout;
        self.with_state(|state| {
            let ledger = &mut state.ledger;
            state.queries.retain(|_, query| {
                query.forget_old_read();
                let idle = query.idle_for();
                if let Some(id) = ledger.feed_of(query.id) {
                    if idle >= idle_timeout {
                        ledger.end_epoch(id, Gone::Idle);
                    } else if let Some(feed) = ledger.feed_mut(id) {
                        feed.age_journal(Instant::now());
                    }
                }
                let keep = idle <= idle_timeout.max(LIST_PATIENCE);
                if !keep {
                    ledger.close_query(query.id);
                }
                keep
            });
        });
    }
}

impl State {
    pub fn running_for(&self, query: &Query) -> Option<Arc<Running>> {
        self.running.get(&self.ledger.feed_of(query.id)?).cloned()
    }

    pub fn retire_ended(&mut self) {
        while let Some((id, cause)) = self.ledger.poll_ended() {
            if let Some(running) = self.running.remove(&id) {
                running.retire(cause);
            }
        }
    }

    pub fn has_untested(&self) -> bool {
        self.roster
            .as_ref()
            .is_some_and(|roster| roster.untested().next().is_some())
    }

    /// The set has namespaces, but none may be read. That must never look like an empty list.
    pub fn is_locked_out(&self) -> bool {
        self.ledger.members().is_empty()
            && self
                .scope
                .as_ref()
                .is_some_and(|scope| !scope.namespaces.is_empty())
    }

    pub fn update_members(&mut self) {
        let members = match (&self.roster, &self.scope) {
            (Some(roster), _) => roster.members(),
            (None, scope) => scope
                .as_ref()
                .map(|scope| scope.namespaces.clone())
                .unwrap_or_default(),
        };
        self.skipped.set(
            self.roster
                .as_ref()
                .map_or(0, |roster| roster.skipped().count()),
        );
        if members != *self.ledger.members() {
            self.ledger.set_members(members);
            if self.is_locked_out() {
                self.ledger.end_all(Gone::Forbidden);
            }
        }
    }

    fn close_queries(&mut self, cause: Gone) {
        self.ledger.end_all(cause);
        for (_, query) in self.queries.drain() {
            query.close();
            self.ledger.close_query(query.id);
        }
    }
}

/// Only such a change can be told to open watches as events.
fn differ_in_members_only(old: Option<&Scope>, new: Option<&Scope>) -> bool {
    old.zip(new).is_some_and(|(old, new)| {
        old.label_selector == new.label_selector
            && old.field_selector == new.field_selector
            && old.strip_managed_fields == new.strip_managed_fields
            && is_everything(old) == is_everything(new)
    })
}

fn is_everything(scope: &Scope) -> bool {
    scope.namespaces.first().is_some_and(Namespace::is_all)
}

fn filter(reader: &Reader) -> Filter {
    let labels = LabelSelector::parse(&reader.label_selector).ok();
    let fields = FieldSelector::parse(&reader.field_selector).ok();
    Arc::new(move |key, object_labels| {
        if !labels.as_ref()?.matches(object_labels) {
            return Some(false);
        }
        fields.as_ref()?.matches_key(key.namespace(), key.name())
    })
}

//! A stand-in's objects as they are now, under revisions of nsmux's own. History is the cache's job.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use futures::{FutureExt, StreamExt, channel::mpsc, stream};
use parking_lot::Mutex;

use super::{
    item::{Item, Selector},
    present::Presenter,
};
use crate::{
    cache::{At, Events, QuerySpec, ReadError},
    object::{Event, EventType, Rv},
    wire::{Decoded, List, Status},
};

pub fn is_stand_in(rv: Rv) -> bool {
    Rv::OWN.contains(&rv.0)
}

pub struct Objects {
    /// Those that a field selector may name, if there is any object to apply it to.
    fields: [&'static str; 2],
    state: Mutex<State>,
}

pub struct State {
    /// Each with the revision at which it came to be so.
    items: BTreeMap<String, (Arc<Item>, Rv)>,
    last_change: Rv,
    revision: Rv,
    watches: Vec<mpsc::UnboundedSender<Change>>,
}

/// With neither an object before nor one after, it is a bookmark.
#[derive(Clone)]
struct Change {
    revision: Rv,
    before: Option<Arc<Item>>,
    after: Option<Arc<Item>>,
}

impl Objects {
    /// Counts from the time of day, so that no revision of an earlier process is taken for its own.
    pub fn new(fields: [&'static str; 2]) -> Self {
        let micros = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros();
        let start = Rv(Rv::OWN.start + micros as u64 % Rv::OWN.start);
        let state = State {
            items: BTreeMap::new(),
            last_change: start,
            revision: start,
            watches: Vec::new(),
        };
        Self {
            fields,
            state: Mutex::new(state),
        }
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let before = state.revision;
        let result = edit(state);
        if state.revision > before {
            state.send(None, None);
        }
        result
    }

    pub fn advance_to(&self, rv: Rv) {
        if is_stand_in(rv) {
            self.edit(|state| state.revision = state.revision.max(rv));
        }
    }

    pub fn list(&self, spec: &QuerySpec, at: At<'_>) -> Result<List, ReadError> {
        if let At::NotOlderThan(rv) = at {
            self.advance_to(rv);
        }
        let state = self.state.lock();
        let rv = match at {
            At::Exactly(rv) => state.require_current(rv)?,
            At::Latest | At::NotOlderThan(_) | At::Continue(_) => state.revision,
        };
        let (selector, presenter) = self.understand(spec, &state)?;
        let selected = state
            .items
            .values()
            .filter(|(item, _)| selector.admits(item));
        Ok(List {
            objects: selected
                .map(|(item, rv)| presenter.object(item, *rv))
                .collect::<Result<_, _>>()?,
            continue_token: None,
            remaining: None,
            rv: Some(rv),
            codec: presenter.codec,
        })
    }

    /// `upkeep` keeps the objects current for as long as the watch is open.
    pub fn watch(
        &self,
        spec: &QuerySpec,
        from: Rv,
        timeout: Duration,
        upkeep: impl Future<Output = ReadError> + Send + 'static,
    ) -> Result<Events, ReadError> {
        let state = &mut *self.state.lock();
        state.require_current(from)?;
        let (selector, presenter) = self.understand(spec, state)?;
        let (sender, changes) = mpsc::unbounded();
        state.watches.retain(|watch| !watch.is_closed());
        state.watches.push(sender.clone());
        let end = tokio::time::timeout(timeout, upkeep).map(move |ended| {
            // What was sent before this is still delivered.
            sender.close_channel();
            ended.ok().map(Err)
        });
        let events =
            changes.map(move |change| change.seen_through(&selector, &presenter).transpose());
        Ok(stream::select(events, end.into_stream())
            .filter_map(std::future::ready)
            .boxed())
    }

    /// Refuses a selector that nsmux cannot apply, rather than guess at its meaning.
    fn understand(&self, spec: &QuerySpec, state: &State) -> Result<(Selector, Presenter), Status> {
        let selector = Selector::parse(&spec.label_selector, &spec.field_selector);
        let selector = selector.map_err(|error| Status::bad_request(error.to_string()))?;
        let field = selector.fields().find(|field| !self.fields.contains(field));
        let other = spec
            .other_parameters
            .iter()
            .find(|(name, value)| name.ends_with("Selector") && !value.is_empty());
        match (field, other) {
            _ if state.items.is_empty() => {}
            (Some(field), _) => {
                return Err(Status::bad_request(format!(
                    "field label not supported: {field}"
                )));
            }
            (_, Some((name, _))) => {
                return Err(Status::bad_request(format!(
                    "nsmux cannot apply {name} to the objects that stand in for {}",
                    spec.resource
                )));
            }
            (None, None) => {}
        }
        Ok((
            selector,
            Presenter::new(&spec.resource, spec.codec.encoding())?,
        ))
    }
}

impl State {
    pub fn get(&self, name: &str) -> Option<&Item> {
        self.items.get(name).map(|(item, _)| &**item)
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.items.values().map(|(item, _)| &**item)
    }

    pub fn put(&mut self, item: Item) {
        match self.get(&item.name) {
            Some(old) if *old == item => return,
            Some(old) if item.replaces(old) => self.remove(&item.name),
            _ => {}
        }
        let item = Arc::new(item);
        let before = self
            .items
            .insert(item.name.clone(), (item.clone(), self.revision.next()));
        self.record(before.map(|(item, _)| item), Some(item));
    }

    pub fn remove(&mut self, name: &str) {
        if let Some((before, _)) = self.items.remove(name) {
            self.record(Some(before), None);
        }
    }

    /// Makes these the only objects.
    pub fn replace(&mut self, mut items: Vec<Item>) {
        let staying: HashSet<_> = items.iter().map(|item| &item.name).collect();
        let leaving: Vec<_> = self
            .items
            .keys()
            .filter(|name| !staying.contains(name))
            .cloned()
            .collect();
        leaving.iter().for_each(|name| self.remove(name));
        items.sort_by(|a, b| a.name.cmp(&b.name));
        items.into_iter().for_each(|item| self.put(item));
    }

    /// Each change has a revision of its own, so a watch can resume from any of them.
    fn record(&mut self, before: Option<Arc<Item>>, after: Option<Arc<Item>>) {
        self.revision = self.revision.next();
        self.last_change = self.revision;
        self.send(before, after);
    }

    fn send(&mut self, before: Option<Arc<Item>>, after: Option<Arc<Item>>) {
        let change = Change {
            revision: self.revision,
            before,
            after,
        };
        self.watches
            .retain(|watch| watch.unbounded_send(change.clone()).is_ok());
    }

    fn require_current(&self, rv: Rv) -> Result<Rv, Status> {
        let expired = || Status::expired(format!("too old resource version: {rv}; list again"));
        (self.last_change..=self.revision)
            .contains(&rv)
            .then_some(rv)
            .ok_or_else(expired)
    }
}

impl Change {
    fn seen_through(
        self,
        selector: &Selector,
        presenter: &Presenter,
    ) -> Result<Option<Decoded>, ReadError> {
        if self.before.is_none() && self.after.is_none() {
            return Ok(Some(Decoded::Bookmark(self.revision)));
        }
        let (kind, item) =
            match [self.before, self.after].map(|item| item.filter(|it| selector.admits(it))) {
                [None, None] => return Ok(None),
                [None, Some(after)] => (EventType::Added, after),
                [Some(_), Some(after)] => (EventType::Modified, after),
                [Some(before), None] => (EventType::Deleted, before),
            };
        let object = presenter.object(&item, self.revision)?;
        let frame = presenter.codec.event(kind, &object);
        Ok(Some(Decoded::Event(Event {
            kind,
            object,
            frame,
        })))
    }
}

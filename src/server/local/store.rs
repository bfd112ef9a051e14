//! A stand-in collection and its recent changes, under revisions of nsmux's own.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::Value;

use crate::{
    merge::{EventType, Rv},
    wire::{FieldSelector, LabelSelector, SelectorError},
};

/// Far above any cluster's revision, so the two are never confused, and still exact in JavaScript.
const REVISIONS: Range<u64> = 1 << 52..1 << 53;
const JOURNAL_LENGTH: usize = 4096;

pub fn is_stand_in(rv: Rv) -> bool {
    REVISIONS.contains(&rv.0)
}

#[derive(Debug, PartialEq)]
pub struct Item {
    pub name: String,
    pub content: Value,
    /// Of an object that upstream holds. It is shown as it is, or updates would conflict.
    pub real_rv: Option<Rv>,
    labels: BTreeMap<String, String>,
}

impl Item {
    /// It gets no UID. An owner reference to an invented one would have its holder deleted.
    pub fn made_up(content: Value) -> Self {
        let labels = content.pointer("/metadata/labels").cloned();
        Self {
            name: text(&content, "/metadata/name").into(),
            labels: serde_json::from_value(labels.unwrap_or_default()).unwrap_or_default(),
            real_rv: None,
            content,
        }
    }

    pub fn real(content: Value, rv: Rv) -> Self {
        Self {
            real_rv: Some(rv),
            ..Self::made_up(content)
        }
    }

    /// The string at a JSON pointer, or the empty one.
    pub fn text(&self, pointer: &str) -> &str {
        text(&self.content, pointer)
    }

    /// Whether this is another object of the same name.
    fn replaces(&self, old: &Self) -> bool {
        let uids = [self, old].map(|item| item.text("/metadata/uid"));
        matches!(uids, [new, old] if new != old && !new.is_empty() && !old.is_empty())
    }
}

fn text<'a>(content: &'a Value, pointer: &str) -> &'a str {
    let value = content.pointer(pointer).and_then(Value::as_str);
    value.unwrap_or_default()
}

#[derive(Debug, Default)]
pub struct Selection {
    labels: LabelSelector,
    fields: FieldSelector,
}

impl Selection {
    pub fn parse(labels: &str, fields: &str) -> Result<Self, SelectorError> {
        Ok(Self {
            labels: LabelSelector::parse(labels)?,
            fields: FieldSelector::parse(fields)?,
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.fields.fields()
    }

    /// A field that nsmux cannot judge leaves no object out.
    pub fn admits(&self, item: &Item) -> bool {
        let by_fields = self.fields.matches(|field| match field {
            "metadata.name" => Some(&item.name),
            "metadata.namespace" => Some(""),
            "status.phase" => Some(item.text("/status/phase")),
            _ => None,
        });
        by_fields != Some(false) && self.labels.matches(&item.labels)
    }
}

/// An item, and the revision at which it came to be so.
#[derive(Clone, Debug)]
pub struct Stored {
    pub item: Arc<Item>,
    pub revision: Rv,
}

#[derive(Debug)]
struct Change {
    revision: Rv,
    before: Option<Stored>,
    after: Option<Stored>,
}

/// Each change has a revision of its own, so a watch can resume from any of them.
#[derive(Debug)]
pub struct Store {
    objects: BTreeMap<String, Stored>,
    journal: VecDeque<Change>,
    /// The journal holds every change above this.
    floor: Rv,
    revision: Rv,
}

impl Store {
    /// Counts from the time of day, so that it never explains a revision of an earlier store.
    pub fn new(now: SystemTime) -> Self {
        let micros = now.duration_since(UNIX_EPOCH).unwrap_or_default();
        let start = Rv(REVISIONS.start + micros.as_micros() as u64 % REVISIONS.start);
        Self {
            objects: BTreeMap::new(),
            journal: VecDeque::new(),
            floor: start,
            revision: start,
        }
    }

    pub fn revision(&self) -> Rv {
        self.revision
    }

    pub fn get(&self, name: &str) -> Option<&Item> {
        self.objects.get(name).map(|stored| &*stored.item)
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.objects.values().map(|stored| &*stored.item)
    }

    pub fn put(&mut self, item: Item) {
        match self.get(&item.name) {
            Some(old) if *old == item => return,
            Some(old) if item.replaces(old) => self.remove(&item.name),
            _ => {}
        }
        let after = Stored {
            item: Arc::new(item),
            revision: self.revision.next(),
        };
        let before = self.objects.insert(after.item.name.clone(), after.clone());
        self.record(before, Some(after));
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(before) = self.objects.remove(name) {
            self.record(Some(before), None);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Item) -> bool) {
        let leaving = self.items().filter(|item| !keep(item));
        for name in leaving.map(|item| item.name.clone()).collect::<Vec<_>>() {
            self.remove(&name);
        }
    }

    pub fn replace(&mut self, items: impl IntoIterator<Item = Item>) {
        let named = items.into_iter().map(|item| (item.name.clone(), item));
        let items: BTreeMap<_, _> = named.collect();
        self.retain(|item| items.contains_key(&item.name));
        items.into_values().for_each(|item| self.put(item));
    }

    fn record(&mut self, before: Option<Stored>, after: Option<Stored>) {
        self.revision = self.revision.next();
        self.journal.push_back(Change {
            revision: self.revision,
            before,
            after,
        });
        if self.journal.len() > JOURNAL_LENGTH
            && let Some(evicted) = self.journal.pop_front()
        {
            self.floor = evicted.revision;
        }
    }

    fn changes_after(&self, rv: Rv) -> Option<impl DoubleEndedIterator<Item = &Change>> {
        let seen = self.journal.partition_point(|change| change.revision <= rv);
        let is_known = (self.floor..=self.revision).contains(&rv);
        is_known.then(|| self.journal.range(seen..))
    }

    /// The selected objects as they stood at `rv`, by name. `None` if that is not known.
    pub fn list_at(&self, rv: Rv, selection: &Selection) -> Option<Vec<Stored>> {
        let mut objects: BTreeMap<_, _> = self.objects.iter().collect();
        for change in self.changes_after(rv)?.rev() {
            if let Some(after) = &change.after {
                objects.remove(&after.item.name);
            }
            objects.extend(change.before.iter().map(|old| (&old.item.name, old)));
        }
        let selected = objects
            .into_values()
            .filter(|it| selection.admits(&it.item));
        Some(selected.cloned().collect())
    }

    /// What a watcher of `selection` sees after `rv`. `None` if that is not known.
    pub fn events_after(&self, rv: Rv, selection: &Selection) -> Option<Vec<(EventType, Stored)>> {
        let events = self.changes_after(rv)?.filter_map(|change| {
            let seen = [&change.before, &change.after]
                .map(|state| state.as_ref().filter(|it| selection.admits(&it.item)));
            let (kind, shown) = match seen {
                [None, None] => return None,
                [None, Some(after)] => (EventType::Added, after),
                [Some(_), Some(after)] => (EventType::Modified, after),
                [Some(before), None] => (EventType::Deleted, before),
            };
            let (item, revision) = (shown.item.clone(), change.revision);
            Some((kind, Stored { item, revision }))
        });
        Some(events.collect())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn item(name: &str, uid: &str, tier: usize) -> Item {
        let labels = json!({"tier": tier.to_string()});
        Item::made_up(json!({"metadata": {"name": name, "uid": uid, "labels": labels}}))
    }

    #[test]
    fn a_list_at_any_revision_and_the_events_after_it_give_the_present() {
        let (mut store, mut random) = (Store::new(UNIX_EPOCH), fastrand::Rng::with_seed(1));
        let start = store.revision();
        for _ in 0..200 {
            let name = random.usize(..5).to_string();
            match random.usize(..4) {
                0 => store.remove(&name),
                _ => store.put(item(
                    &name,
                    &random.usize(..2).to_string(),
                    random.usize(..3),
                )),
            }
        }
        let selection = Selection::parse("tier!=0", "").unwrap();
        let state_at = |rv| -> BTreeMap<_, _> {
            let listed = store.list_at(rv, &selection).unwrap().into_iter();
            listed
                .map(|it| (it.item.name.clone(), it.revision))
                .collect()
        };
        for rv in (start.0..=store.revision().0).map(Rv) {
            let mut state = state_at(rv);
            for (kind, Stored { item, revision }) in store.events_after(rv, &selection).unwrap() {
                let known = match kind {
                    EventType::Deleted => state.remove(&item.name),
                    _ => state.insert(item.name.clone(), revision),
                };
                assert_eq!(known.is_none(), kind == EventType::Added);
            }
            assert_eq!(state, state_at(store.revision()));
        }
    }

    #[test]
    fn evicted_foreign_and_future_revisions_are_not_explained() {
        let mut store = Store::new(UNIX_EPOCH);
        let start = store.revision();
        (0..=JOURNAL_LENGTH).for_each(|tier| store.put(item("a", "", tier)));
        let explains = |store: &Store, rv| store.events_after(rv, &Selection::default()).is_some();
        assert!(explains(&store, start.next()));
        for rv in [start, Rv(5), store.revision().next()] {
            assert!(!explains(&store, rv), "{rv}");
        }
        let restarted = Store::new(UNIX_EPOCH + Duration::from_secs(1));
        assert!(!explains(&restarted, store.revision()));
    }
}

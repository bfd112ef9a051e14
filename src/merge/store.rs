//! The objects of a query, as the released events left them.

use std::collections::BTreeMap;

use crate::object::{Key, Object, Source};

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Key, Object>,
    bytes: usize,
}

impl Store {
    pub fn new(objects: Vec<Object>) -> Self {
        let by_key = objects
            .into_iter()
            .map(|object| (object.key.clone(), object));
        let objects: BTreeMap<_, _> = by_key.collect();
        Self {
            bytes: objects.values().map(Object::weight).sum(),
            objects,
        }
    }

    /// Gives the version that it replaces.
    pub fn insert(&mut self, object: Object) -> Option<Object> {
        self.bytes += object.weight();
        let replaced = self.objects.insert(object.key.clone(), object);
        self.bytes -= replaced.as_ref().map_or(0, Object::weight);
        replaced
    }

    pub fn remove(&mut self, key: &Key) {
        self.bytes -= self.objects.remove(key).as_ref().map_or(0, Object::weight);
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key)
    }

    pub fn objects_in<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = &'a Object> {
        let rest = self
            .objects
            .range(source.first_key()..)
            .map(|(_, object)| object);
        rest.take_while(|object| source.holds(&object.key))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

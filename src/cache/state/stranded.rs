//! Remembers the objects that had finalizers when their namespace left the set. Their controller no
//! longer sees them, so deleting them, or their namespace, would hang.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::locked::State;
use crate::{
    cache::source::failure::name_some,
    object::{Key, Source},
};

/// nsmux cannot see when somebody removes the finalizers, so it has to forget by itself.
const REMEMBERED: Duration = Duration::from_secs(24 * 3600);
pub const REMEDY: &str = "add the namespace again until they are deleted, or remove the finalizers";

/// The stranded objects of one namespace.
pub struct Stranded {
    /// Stands for all of them when the set changes again.
    first: Key,
    pub reason: String,
    pub since: Instant,
}

impl State {
    /// Call this before the feeds learn of their new members, while they still hold the objects.
    pub(super) fn note_stranded(&mut self, members: &BTreeSet<Source>) {
        let stays = |key: &Key| members.iter().any(|source| source.holds(key));
        self.stranded.retain(|_, known| !stays(&known.first));

        let mut found: BTreeMap<&str, BTreeSet<&Key>> = BTreeMap::new();
        for (id, running) in &self.running {
            let Some(feed) = self.index.feed(*id) else {
                continue;
            };
            let leaving = feed.members().difference(members);
            for object in leaving.flat_map(|source| feed.objects_in(source)) {
                let key = &object.key;
                if running.handle.codec().has_finalizers(object) && !stays(key) {
                    found.entry(key.namespace()).or_default().insert(key);
                }
            }
        }
        for (namespace, keys) in found {
            let names = name_some(keys.iter().map(|key| key.name())).unwrap_or_default();
            let stranded = keys.first().map(|&first| Stranded {
                first: first.clone(),
                reason: format!("it left the set with finalizers on {names}"),
                since: Instant::now(),
            });
            self.stranded
                .extend(stranded.map(|it| (namespace.to_owned(), it)));
        }
    }

    pub(super) fn sweep_stranded(&mut self) {
        self.stranded
            .retain(|_, known| known.since.elapsed() < REMEMBERED);
    }
}

//! Joins the lists of several namespaces into one at a single revision.

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{
    budget::Charge,
    failure::Failure,
    reader::{At, Reader},
};
use crate::{
    merge::{Namespace, Rv, Snapshot},
    wire::{Codec, List},
};

/// How many namespaces of one query are asked at once.
pub const FAN_OUT: usize = 32;

/// What a snapshot's resourceVersion is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Versioning {
    /// The kind has none.
    None,
    /// The kind cannot be listed at an exact revision. This is the oldest of the parts', so a watch
    /// from it may repeat changes but misses none.
    Oldest,
    Exact,
}

pub struct Listed {
    pub snapshot: Snapshot,
    pub versioning: Versioning,
    pub codec: Codec,
    pub charge: Mutex<Charge>,
}

impl Listed {
    pub fn empty(reader: &Reader, codec: Codec, rv: Option<Rv>) -> Self {
        Self {
            snapshot: Snapshot {
                rv: rv.unwrap_or_default(),
                objects: Vec::new(),
            },
            versioning: rv.map_or(Versioning::None, |_| Versioning::Exact),
            codec,
            charge: reader.bytes.no_charge().into(),
        }
    }

    /// Begins with one namespace's list, whose revision the others are to follow.
    pub fn from_first(reader: &Reader, (list, charge): (List, Charge)) -> Self {
        let mut listed = Self::empty(reader, list.codec.clone(), list.rv);
        listed.add(list, charge);
        listed
    }

    /// A feed shares these objects from now on and is charged for them, which leaves the index.
    pub fn hand_over(&self) {
        let _ = self
            .charge
            .lock()
            .resize(size_of_val(self.snapshot.objects.as_slice()));
    }

    pub fn rv(&self) -> Option<Rv> {
        (self.versioning != Versioning::None).then_some(self.snapshot.rv)
    }

    /// Adds the lists of `namespaces` at this snapshot's revision. One failure fails the whole.
    pub async fn join(
        mut self,
        reader: &Reader,
        namespaces: Vec<Namespace>,
    ) -> Result<Self, Failure> {
        let at = self.rv().map_or(At::Latest, At::Exactly);
        let mut parts = stream::iter(namespaces)
            .map(|namespace| async move {
                match reader.list(&namespace, at).await {
                    // Some aggregated servers refuse resourceVersionMatch.
                    Err(failure)
                        if at != At::Latest && matches!(failure.status.code, 400 | 422) =>
                    {
                        reader.list(&namespace, At::Latest).await
                    }
                    other => other,
                }
            })
            .buffer_unordered(FAN_OUT);
        while let Some((list, charge)) = parts.try_next().await? {
            self.add(list, charge);
        }
        // Each part is a sorted run, which this sort only has to merge.
        self.snapshot.objects.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(self)
    }

    fn add(&mut self, mut list: List, charge: Charge) {
        let versioning = match list.rv {
            None => Versioning::None,
            Some(rv) if rv == self.snapshot.rv => Versioning::Exact,
            Some(_) => Versioning::Oldest,
        };
        self.versioning = self.versioning.min(versioning);
        self.snapshot.rv = self.snapshot.rv.min(list.rv.unwrap_or_default());
        // A Table's columns can depend on its having rows.
        if self.snapshot.objects.is_empty() {
            self.codec = list.codec;
        }
        self.snapshot.objects.append(&mut list.objects);
        self.charge.get_mut().absorb(charge);
    }
}

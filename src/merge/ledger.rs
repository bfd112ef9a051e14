//! The writes made through nsmux that a feed has yet to show.
//!
//! No event may overtake them, because read-your-writes layers in clients take "seen X" to mean
//! "seen everything below X". And no cached read may lack them.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::{
    progress::Progress,
    write::{Effect, Write, WriteId},
};
use crate::object::{Key, Rv, Source};

/// What stands between a store and a read that must show the writes before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadReadiness {
    Ready,
    /// A reply or an event that should be on its way.
    AwaitsEvent,
    /// Only a fresh snapshot can tell.
    NeedsList,
}

pub struct Ledger {
    cap: Duration,
    /// Writes under way, and those whose event may still be overtaken.
    open: BTreeMap<WriteId, OpenWrite>,
    /// For the sources whose cached reads are accounted for.
    written: BTreeMap<Source, Written>,
}

struct OpenWrite {
    write: Write,
    /// Unknown until the reply, and for good if the reply cannot be read.
    rv: Option<Rv>,
    /// Set by the reply. Events that arrive later than this do not wait.
    lapses: Option<Instant>,
}

/// The finished writes to one source.
struct Written {
    /// None of them is higher. [`Rv::MAX`] if a reply did not tell, until a fresh list bounds it.
    rv: Rv,
    last_ended: Instant,
    /// The store looks as these writes left it, though its events have not reached `rv`. It may
    /// only look so by lagging, with an object's creation and its removal both still to come.
    looks_current: bool,
}

impl Ledger {
    pub fn new(cap: Duration) -> Self {
        Self {
            cap,
            open: BTreeMap::new(),
            written: BTreeMap::new(),
        }
    }

    /// Begins the account for cached reads. Nothing is known about the writes before `now`.
    pub fn follow(&mut self, source: Source, now: Instant) {
        let unknown = Written {
            rv: Rv::MAX,
            last_ended: now,
            looks_current: false,
        };
        self.written.insert(source, unknown);
    }

    pub fn forget(&mut self, source: &Source) {
        self.written.remove(source);
    }

    pub fn begin(&mut self, write: &Write) {
        let open = OpenWrite {
            write: write.clone(),
            rv: None,
            lapses: None,
        };
        self.open.insert(write.id, open);
    }

    /// Keeps later events behind the write, if it has an event to wait for.
    pub fn end(&mut self, id: WriteId, key: Option<&Key>, effect: Effect, now: Instant) {
        let Some(mut open) = self.open.remove(&id).filter(|open| open.write.ordered) else {
            return;
        };
        open.rv = match effect {
            Effect::None | Effect::Excluded(_) => return,
            Effect::Event(rv) => Some(rv),
            Effect::Unknown => None,
        };
        (open.write.key, open.lapses) = (key.cloned(), Some(now + self.cap));
        self.open.insert(id, open);
    }

    /// Keeps later cached reads behind the write. The store has the source up to `released`.
    pub fn add_written(&mut self, source: &Source, effect: Effect, released: Rv, now: Instant) {
        let Some(written) = self.written.get_mut(source) else {
            return;
        };
        let (rv, looks_current) = match effect {
            Effect::None => return,
            Effect::Excluded(rv) => (rv, written.looks_current || released >= written.rv),
            Effect::Event(rv) => (rv, false),
            Effect::Unknown => (Rv::MAX, false),
        };
        *written = Written {
            rv: rv.max(written.rv),
            last_ended: now,
            looks_current,
        };
    }

    /// The store has gained an object at `rv`, which a write may have removed since.
    pub fn handle_added(&mut self, source: &Source, rv: Rv) {
        if let Some(written) = self.written.get_mut(source) {
            written.looks_current &= rv > written.rv;
        }
    }

    /// Uses a fresh snapshot at `listed`, whose read began at `read_began`, to settle the writes for
    /// which no event may ever come. `same` tells whether a source is alike in it and the store.
    pub fn compare(&mut self, listed: Rv, read_began: Instant, same: impl Fn(&Source) -> bool) {
        for (source, written) in &mut self.written {
            if written.last_ended < read_began {
                written.rv = written.rv.min(listed);
                written.looks_current = written.looks_current || same(source);
            }
        }
    }

    /// What a read that arrived at `asked` has to wait for.
    pub fn readiness(&self, asked: Instant, released: impl Fn(&Source) -> Rv) -> ReadReadiness {
        let is_unanswered = |open: &OpenWrite| open.lapses.is_none() && open.write.began <= asked;
        let unanswered = self.open.values().any(is_unanswered);
        let each = self
            .written
            .iter()
            .map(|(source, written)| match written.rv {
                rv if written.looks_current || released(source) >= rv => ReadReadiness::Ready,
                Rv::MAX => ReadReadiness::NeedsList,
                _ => ReadReadiness::AwaitsEvent,
            });
        each.chain(unanswered.then_some(ReadReadiness::AwaitsEvent))
            .max()
            .unwrap_or(ReadReadiness::Ready)
    }

    /// Whether the event of a finished write to this object is still to come.
    pub fn awaits(&self, key: &Key) -> bool {
        let mut finished = self.open.values().filter(|open| open.lapses.is_some());
        finished.any(|open| open.write.key.as_ref() == Some(key))
    }

    /// Whether something at `rv`, which came from `source` at `arrived`, could overtake a write.
    pub fn blocks(
        &self,
        source: Option<&Source>,
        rv: Rv,
        arrived: Instant,
        progress: &Progress,
    ) -> bool {
        self.open.values().any(|open| {
            // One upstream watch is in order already, and a later write has a higher revision.
            let concurrent = open.write.ordered
                && source != Some(&open.write.source)
                && open.write.began <= arrived
                && open.lapses.is_none_or(|lapses| arrived < lapses);
            concurrent
                && progress.latest(&open.write.source).is_some_and(|latest| {
                    open.rv
                        .is_none_or(|written| latest < written && written < rv)
                })
        })
    }

    /// Forgets the writes that can block nothing any more.
    pub fn prune(&mut self, progress: &Progress, now: Instant) {
        self.open.retain(|_, open| {
            let arrived = open.rv.is_some() && open.rv <= progress.latest(&open.write.source);
            !arrived && open.lapses.is_none_or(|lapses| now < lapses + self.cap)
        });
    }
}

//! A terse way to write a schedule by hand.
//!
//! What a client reads is spelt as in the docs: `a11` is a change in namespace a at revision 11,
//! `-a11` a deletion and `@11` a bookmark.

use super::{
    checks::judge,
    cluster::{Revision, Selector, Set, Space},
    record::{End, Item, Start},
    requests::Ask,
    world::{Setup, Step, World},
};
use crate::merge::{EventType, Order};

pub const A: Space = Space(0);
pub const B: Space = Space(1);
pub const C: Space = Space(3);
pub const ALL: Selector = Selector::Everything;

/// The clients. Only the last takes no bookmarks.
pub const FIRST: usize = 0;
pub const SECOND: usize = 1;
pub const PLAIN: usize = 2;

pub fn setup() -> Setup {
    Setup {
        order: Order::Arrival,
        set: Set::of(&[A, B]),
        journal_bytes: usize::MAX,
        cached_reads: false,
    }
}

impl World {
    /// A cluster at revision 10, with one object in each of `populated`, from revision 2 up.
    pub fn scripted(setup: Setup, populated: &[Space]) -> Self {
        let mut world = Self::new(setup);
        for bookmarks in [true, true, false] {
            world.add_client(ALL, bookmarks);
        }
        world.put(populated);
        world.cluster.revision = 10;
        world
    }

    /// The same, with the first client watching from a list at 10.
    pub fn followed(setup: Setup, populated: &[Space]) -> Self {
        let mut world = Self::scripted(setup, populated);
        world.follow(FIRST);
        world
    }

    /// The journal is b12, a11, and the first client has read none of it.
    pub fn overtaken() -> Self {
        let mut world = Self::followed(setup(), &[]);
        world.put(&[A, B]);
        world.arrive(&[B, A]);
        world
    }

    pub fn play(&mut self, steps: &[Step]) {
        steps.iter().for_each(|step| _ = self.step(*step));
    }

    pub fn put(&mut self, spaces: &[Space]) {
        spaces
            .iter()
            .for_each(|space| _ = self.step(Step::Put(space.object(0), true)));
    }

    pub fn arrive(&mut self, spaces: &[Space]) {
        for space in spaces {
            assert!(self.step(Step::Deliver(ALL, *space)), "nothing to deliver");
        }
    }

    pub fn exhaust(&mut self, step: Step) {
        while self.step(step) {}
    }

    /// Serves a request as far as it goes without waiting.
    pub fn request(&mut self, client: usize, ask: Ask) {
        self.step(Step::Ask(client, ask));
        self.exhaust(Step::Serve(client));
    }

    /// The list's revision, or `None` if it has to wait.
    pub fn list(&mut self, client: usize) -> Option<Revision> {
        self.request(client, Ask::List);
        let point = self.clients[client].point.filter(|_| self.is_idle(client));
        point.map(|point| point.rv)
    }

    pub fn follow(&mut self, client: usize) {
        self.list(client);
        self.request(client, Ask::Resume);
    }

    pub fn resume(&mut self, client: usize) {
        self.step(Step::Cut(client));
        self.request(client, Ask::Resume);
    }

    /// What the client reads, up to `most` items.
    pub fn take(&mut self, client: usize, most: usize) -> String {
        let mut words = Vec::new();
        while words.len() < most && self.step(Step::Read(client)) {
            words.extend(self.received(client));
        }
        words.join(" ")
    }

    pub fn drain(&mut self, client: usize) -> String {
        self.take(client, usize::MAX)
    }

    pub fn bookmark(&mut self, client: usize) -> String {
        self.step(Step::Remind(client));
        self.received(client).unwrap_or_default()
    }

    /// Whether the latest exchange was a resume that got a 410 at once.
    pub fn was_refused(&self) -> bool {
        self.record.exchanges.last().is_some_and(|exchange| {
            matches!(
                (&exchange.start, exchange.end),
                (Start::Resume(_), Some((_, End::Refused(_))))
            )
        })
    }

    #[track_caller]
    pub fn assert_promises_kept(mut self) {
        self.come_to_rest([]);
        assert_eq!(judge(&self.cluster, &self.record), Ok(()));
    }

    /// What the client got in the latest step.
    fn received(&self, client: usize) -> Option<String> {
        let point = self.clients[client].point?;
        let items = &self.record.exchanges[point.exchange].items;
        let (_, item) = items.last().filter(|(at, _)| *at == self.time)?;
        Some(match item {
            Item::Initial(id, rv) => format!("{}{rv}", id.space().namespace()),
            Item::Change(change) | Item::Moved(change) => {
                let sign = if change.kind == EventType::Deleted {
                    "-"
                } else {
                    ""
                };
                format!("{sign}{}{}", change.id.space().namespace(), change.rv)
            }
            Item::Synced(rv) | Item::Bookmark(rv) => format!("@{rv}"),
        })
    }
}

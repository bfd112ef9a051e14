//! A terse way to write a schedule by hand.
//!
//! What a client reads is spelt as in the docs: `a11` is a change in namespace a at revision 11,
//! `-a11` a deletion and `@11` a bookmark.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use super::{
    api_server::Habits,
    client::Ask,
    cluster::{Revision, SPACES, Selector, Set, Space},
    nsmux::Setup,
    record::{Accept, End, Item, Query, Trouble},
    rest::come_to_rest,
    world::{Step, World},
};
use crate::{
    merge::{Gone, Order},
    object::EventType,
};

pub const A: Space = Space(0);
pub const B: Space = Space(1);
pub const C: Space = Space(3);
pub const ALL: Query = Query {
    selector: Selector::Everything,
    spelling: 0,
    accept: Accept::Json,
};
pub const LABELLED: Query = Query {
    selector: Selector::Label,
    ..ALL
};

/// The clients. Only the last takes no bookmarks.
pub const FIRST: usize = 0;
pub const SECOND: usize = 1;
pub const PLAIN: usize = 2;

/// A cluster that moves only when it is told to.
pub fn setup() -> Setup {
    Setup {
        habits: Habits {
            watch_cache: true,
            ..Habits::default()
        },
        order: Order::Arrival,
        set: Set::of(&[A, B]),
        journal_bytes: usize::MAX,
        cache_bytes: None,
        feeds: None,
        cached_reads: false,
        skip_forbidden: false,
        watch_renewal: Duration::from_secs(300),
    }
}

pub struct Script(pub World);

impl Script {
    /// A cluster at revision 10, with one object in each of `populated`, from revision 2 up.
    /// Events arrive only when they are let through.
    pub async fn new(setup: Setup, populated: &[Space]) -> Self {
        let mut script = Self(World::new(setup));
        for bookmarks in [true, true, false] {
            script.add_client(ALL, bookmarks);
        }
        script.put(populated).await;
        script
            .server
            .change(|server| (server.cluster.revision, server.stalled) = (10, Set(u8::MAX)));
        for space in (0..SPACES).map(Space) {
            script.record.switch(Trouble::Stall, Some(space), true, 0);
        }
        script
    }

    /// The same, with the first client watching from a list at 10.
    pub async fn followed(setup: Setup, populated: &[Space]) -> Self {
        let mut script = Self::new(setup, populated).await;
        script.follow(FIRST).await;
        script
    }

    /// The journal is b12, a11, and the first client has read none of it.
    pub async fn overtaken() -> Self {
        let mut script = Self::followed(setup(), &[]).await;
        script.put(&[A, B]).await;
        script.arrive(&[B, A]).await;
        script
    }

    /// From now on, events arrive at once.
    pub fn flow(&self) {
        self.server.change(|server| server.stalled = Set(0));
    }

    pub async fn play(&mut self, steps: &[Step]) {
        for step in steps {
            self.step(*step).await;
        }
    }

    pub async fn pass(&mut self, seconds: u64) {
        self.step(Step::Pass(Duration::from_secs(seconds))).await;
    }

    pub async fn put(&mut self, spaces: &[Space]) {
        for space in spaces {
            self.step(Step::Put(space.object(0), true)).await;
        }
    }

    pub async fn arrive(&mut self, spaces: &[Space]) {
        for space in spaces {
            self.step(Step::Arrive(*space, true)).await;
        }
    }

    pub async fn ask(&mut self, client: usize, ask: Ask) {
        self.step(Step::Ask(client, ask)).await;
    }

    /// The revision of the client's list, or `None` if that has to wait.
    pub fn listed(&self, client: usize) -> Option<Revision> {
        let client = &self.clients[client];
        client
            .point
            .filter(|_| client.is_idle())
            .map(|point| point.rv)
    }

    pub async fn list(&mut self, client: usize) -> Option<Revision> {
        self.ask(client, Ask::List).await;
        self.listed(client)
    }

    pub async fn follow(&mut self, client: usize) {
        self.list(client).await;
        self.resume(client).await;
    }

    pub async fn resume(&mut self, client: usize) {
        self.ask(client, Ask::Resume).await;
    }

    /// What the client reads, up to `most` items. Bookmarks are left out unless they are `shown`.
    fn words(&mut self, client: usize, most: usize, shown: bool) -> String {
        let mut words = Vec::new();
        let place = |world: &World| {
            world.clients[client]
                .point
                .map(|point| (point.exchange, point.items))
        };
        while words.len() < most
            && let before = place(self)
            && self.read(client)
        {
            let Some((exchange, items)) = place(self).filter(|after| Some(*after) != before) else {
                continue;
            };
            match self.record.exchanges[exchange].items[items - 1].1 {
                Item::Initial(id, rv) => words.push(format!("{}{rv}", id.space().namespace())),
                Item::Change(change) | Item::Moved(change) => {
                    let sign = if change.kind == EventType::Deleted {
                        "-"
                    } else {
                        ""
                    };
                    words.push(format!(
                        "{sign}{}{}",
                        change.id.space().namespace(),
                        change.rv
                    ));
                }
                Item::Synced(rv) | Item::Bookmark(rv) => {
                    words.extend(shown.then(|| format!("@{rv}")))
                }
            }
        }
        words.join(" ")
    }

    pub fn take(&mut self, client: usize, most: usize) -> String {
        self.words(client, most, true)
    }

    pub fn drain(&mut self, client: usize) -> String {
        self.take(client, usize::MAX)
    }

    pub fn events(&mut self, client: usize) -> String {
        self.words(client, usize::MAX, false)
    }

    /// Why the latest watches got a 410, if any did.
    pub fn expired(&self) -> Vec<Gone> {
        let ends = self
            .record
            .exchanges
            .iter()
            .filter_map(|exchange| match exchange.end? {
                (_, End::Gone(cause) | End::Refused(cause)) => Some(cause),
                _ => None,
            });
        ends.collect()
    }

    pub async fn assert_promises_kept(mut self) {
        assert_eq!(come_to_rest(&mut self, Vec::new()).await, Ok(()));
    }
}

impl Deref for Script {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl DerefMut for Script {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.0
    }
}

//! Brings a world to rest: no more faults, and everything under way is finished.

use std::time::Duration;

use super::{
    cluster::{SPACES, Space},
    record::{End, Point},
    requests::Ask,
    world::{Query, Step, World},
};
use crate::merge::Feed;

impl World {
    /// Leaves every client watching and caught up, then tries a resume from each of `points`.
    pub fn come_to_rest(&mut self, points: impl IntoIterator<Item = Point>) {
        let informers = self.clients.len();
        self.settle(informers);
        for point in points {
            let client = self.add_client(self.record.exchanges[point.exchange].selector, false);
            self.clients[client].point = Some(point);
        }
        self.settle(informers);
        for client in 0..self.clients.len() {
            self.hang_up(client, End::AtRest);
        }
    }

    /// Only the first `informers` clients list again after a 410.
    fn settle(&mut self, informers: usize) {
        for _ in 0..100 {
            while !self.writes.is_empty() {
                self.step(Step::AdvanceWrite(0));
            }
            while self.step(Step::ServeBackground) {}
            let mut moved = self.drain_upstream();
            for client in 0..self.clients.len() {
                moved |= self.catch_up(client, client < informers);
            }
            let waits = |query: &Query| {
                self.feed(query.selector)
                    .is_some_and(|feed| feed.is_paused() || feed.holds_events())
            };
            let stuck = !self.requests.is_empty() || self.queries.iter().any(waits);
            match (moved, stuck) {
                (false, false) => return,
                (false, true) => {
                    self.step(Step::Tick);
                    self.step(Step::Pass(Duration::from_millis(300)));
                }
                (true, true) => _ = self.step(Step::Tick),
                (true, false) => {}
            }
        }
        panic!("the world does not come to rest");
    }

    fn catch_up(&mut self, client: usize, relists: bool) -> bool {
        let mut moved = false;
        if self.is_idle(client) && (relists || self.clients[client].point.is_some()) {
            let ask = self.clients[client]
                .point
                .map_or(Ask::List, |_| Ask::Resume);
            self.step(Step::Ask(client, ask));
            moved = true;
        }
        let was_watching = self.clients[client].is_watching();
        while self.step(Step::Serve(client)) {}
        moved |= self.clients[client].is_watching() != was_watching;
        while self.step(Step::Read(client)) {
            moved = true;
        }
        moved || (relists && self.is_idle(client))
    }

    /// Sends no bookmark that the feed did not ask for, so that a feed that fails to ask is stuck.
    fn drain_upstream(&mut self) -> bool {
        let mut moved = false;
        for query in 0..self.queries.len() {
            let selector = self.queries[query].selector;
            for space in (0..SPACES).map(Space) {
                while self.step(Step::Deliver(selector, space)) {
                    moved = true;
                }
            }
            while let Some(name) = self.feed(selector).and_then(|feed| feed.lagging().next()) {
                moved |= self.step(Step::Prod(selector, Space::of(name)));
            }
            let paused = |world: &Self| world.feed(selector).is_some_and(Feed::is_paused);
            if paused(self) {
                while self.step(Step::AdvanceChange(selector)) {}
                moved |= !paused(self);
            }
        }
        moved
    }
}

//! Makes a schedule from a seed.

use std::time::Duration;

use fastrand::Rng;

use super::{
    cluster::{Id, NAMES, SPACES, Selector, Set, Space},
    record::Point,
    requests::Ask,
    world::{Setup, Step, World},
    writes::Operation,
};
use crate::merge::{Gone, Order};

#[derive(Clone, Copy)]
enum Move {
    Write,
    OwnWrite,
    Upstream,
    Client,
    Disconnect,
    Time,
    Expiry,
    Trim,
    SetChange,
    Restart,
}

/// Each move's weight, and one schedule in how many has it at all. A schedule with every fault
/// would be all 410s, behind which a loss could hide.
const MOVES: [(Move, usize, u32); 10] = [
    (Move::Write, 18, 1),
    (Move::OwnWrite, 22, 2),
    (Move::Upstream, 26, 1),
    (Move::Client, 30, 1),
    (Move::Disconnect, 7, 1),
    (Move::Time, 4, 2),
    (Move::Expiry, 2, 3),
    (Move::Trim, 3, 5),
    (Move::SetChange, 3, 2),
    (Move::Restart, 1, 3),
];

pub struct Schedule {
    pub world: World,
    rng: Rng,
    selectors: Vec<Selector>,
    /// How many namespaces, and names in each, are used. With few, objects are often reborn.
    spaces: usize,
    names: usize,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let spaces = rng.usize(2..=SPACES);
        let whole = (1 << spaces) - 1;
        let setup = Setup {
            order: if rng.u8(..4) == 0 {
                Order::Strict
            } else {
                Order::Arrival
            },
            set: Set(if rng.bool() { whole } else { rng.u8(1..=whole) }),
            journal_bytes: if rng.u8(..5) == 0 {
                rng.usize(..600)
            } else {
                usize::MAX
            },
            cached_reads: rng.u8(..3) == 0,
        };
        let all = [
            Selector::Everything,
            Selector::Everything,
            Selector::Label,
            Selector::Label,
            Selector::Field,
        ];
        let queries = if rng.u8(..4) == 0 { 2 } else { 1 };
        let selectors: Vec<_> = (0..queries).map(|_| all[rng.usize(..all.len())]).collect();
        let mut world = World::new(setup);
        for client in 0..rng.usize(2..=3) {
            world.add_client(selectors[client % queries], rng.bool());
        }
        let names = rng.usize(1..=NAMES);
        Self {
            world,
            rng,
            selectors,
            spaces,
            names,
        }
    }

    pub fn run(&mut self) {
        let mut moves = Vec::new();
        for (choice, weight, rarity) in MOVES {
            if self.rng.u32(..rarity) == 0 {
                moves.resize(moves.len() + weight, choice);
            }
        }
        for _ in 0..self.rng.usize(30..130) {
            let choice = self.pick(&moves);
            self.make(choice);
        }
        let points = self.earlier_points();
        self.world.come_to_rest(points);
    }

    fn make(&mut self, choice: Move) {
        let selector = self.selectors[self.rng.usize(..self.selectors.len())];
        let space = Space(self.rng.usize(..self.spaces));
        let id = space.object(self.rng.usize(..self.names));
        let client = self.rng.usize(..self.world.clients.len());
        let labelled = self.rng.u8(..4) != 0;
        let step = match (choice, self.rng.u8(..10)) {
            (Move::Write, 0) => Step::Tick,
            (Move::Write, 1) => Step::DeleteTogether(self.rng.u16(..)),
            (Move::Write, 2) => Step::Delete(id),
            (Move::Write, _) => Step::Put(id, labelled),
            (Move::OwnWrite, roll) if roll < 2 || self.world.writes.is_empty() => {
                return self.begin_write(id, labelled);
            }
            (Move::OwnWrite, _) => Step::AdvanceWrite(self.rng.usize(..6)),
            (Move::Upstream, _) => return self.move_upstream(selector, space),
            (Move::Client, _) => return self.move_client(client),
            (Move::Disconnect, 0..3) => Step::Close(client),
            (Move::Disconnect, _) => Step::Cut(client),
            (Move::Time, _) => Step::Pass(Duration::from_millis(
                self.pick(&[100, 100, 200, 300, 16_000, 40_000, 61_000, 301_000]),
            )),
            (Move::Expiry, 0..4) => Step::EndEpoch(selector, Gone::Upstream),
            (Move::Expiry, _) => Step::Compact(self.rng.u64(..4)),
            (Move::SetChange, 0..7) => Step::SetMembers(Set(self.world.set().0 ^ (1 << space.0))),
            (Move::SetChange, _) => Step::SetMembers(Set(self.rng.u8(..1 << self.spaces))),
            (Move::Trim, _) => Step::Trim(selector, self.rng.usize(..300)),
            (Move::Restart, _) => Step::Restart,
        };
        self.world.step(step);
    }

    fn begin_write(&mut self, id: Id, labelled: bool) {
        let operation = match self.rng.u8(..12) {
            0 => Operation::Refused,
            1 => Operation::PutUnanswered(labelled),
            2 | 3 => Operation::Delete,
            4 => Operation::DeleteAndShow,
            5 => Operation::Terminate,
            _ => Operation::Put(labelled),
        };
        self.world.step(Step::BeginWrite(id, operation));
    }

    fn move_upstream(&mut self, selector: Selector, space: Space) {
        let feed = self.world.feed(selector);
        let paused = feed.is_some_and(|feed| feed.is_paused());
        let lags = feed.is_some_and(|feed| feed.lagging().next().is_some());
        match self.rng.u8(..12) {
            0..6 if paused => self.repeat(Step::AdvanceChange(selector)),
            4..9 if lags => self.repeat(Step::Prod(selector, space)),
            9 => _ = self.world.step(Step::Reconnect(selector, space)),
            10 | 11 => _ = self.world.step(Step::Bookmark(selector, space)),
            _ => self.repeat(Step::Deliver(selector, space)),
        }
    }

    fn move_client(&mut self, client: usize) {
        if self
            .world
            .requests
            .iter()
            .any(|request| request.client.is_none())
        {
            self.repeat(Step::ServeBackground);
        }
        if self.world.is_idle(client) {
            let ask = self.choose_ask(client);
            self.world.step(Step::Ask(client, ask));
        }
        if !self.world.clients[client].is_watching() {
            self.repeat(Step::Serve(client));
        } else if self.rng.u8(..5) == 0 {
            self.world.step(Step::Remind(client));
        } else {
            self.repeat(Step::Read(client));
        }
    }

    fn choose_ask(&mut self, client: usize) -> Ask {
        let cached_reads = self.world.setup.cached_reads;
        // With cached reads, the first client does little but list.
        if cached_reads && client == 0 && self.rng.u8(..8) != 0 {
            return Ask::List;
        }
        if self.world.clients[client].point.is_some() && self.rng.u8(..6) != 0 {
            return Ask::Resume;
        }
        let recent = self
            .world
            .cluster
            .revision
            .saturating_sub(self.rng.u64(..4))
            .max(1);
        match self.rng.u8(..12) {
            0 | 1 => Ask::List,
            2 => Ask::Pages(self.rng.usize(1..3)),
            3 | 4 => Ask::NotOlderThan(0),
            5 => Ask::NotOlderThan(recent),
            6 => Ask::Exact(recent),
            _ => Ask::Snapshot {
                streaming: self.rng.bool(),
                not_older_than: self.pick(&[None, None, Some(0), Some(0), Some(recent)]),
            },
        }
    }

    /// Takes a step once or twice, or for as long as it has an effect.
    fn repeat(&mut self, step: Step) {
        for _ in 0..self.pick(&[1, 1, 2, 20, 20]) {
            if !self.world.step(step) {
                break;
            }
        }
    }

    /// A few of the moments at which a client could have been cut off.
    fn earlier_points(&mut self) -> Vec<Point> {
        let record = &self.world.record;
        let mut points = Vec::new();
        for (index, exchange) in record.exchanges.iter().enumerate() {
            // A resume stood at its first point before, as the last of an earlier exchange.
            let first = usize::from(exchange.listing().is_none());
            points.extend(
                (first..=exchange.items.len()).filter_map(|items| record.point(index, items)),
            );
        }
        self.rng.shuffle(&mut points);
        points.truncate(6);
        points
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}

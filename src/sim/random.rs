//! Makes a schedule from a seed.

use std::time::Duration;

use fastrand::Rng;

use super::{
    api_server::Habits,
    checks::Verdict,
    client::Ask,
    cluster::{Cluster, Id, NAMES, SPACES, Selector, Set, Space},
    faults::Fault,
    nsmux::Setup,
    one_namespace::Opening,
    record::{Accept, Point, Query},
    rest::{come_to_rest, restore},
    world::{Step, World},
    writes::Operation,
};
use crate::merge::Order;

#[derive(Clone, Copy)]
enum Move {
    Write,
    OwnWrite,
    Client,
    InNamespace,
    Disconnect,
    Time,
    SetChange,
    Stall,
    Overtake,
    Cut,
    Forbid,
    Error,
    Outage,
    Lag,
    Encoding,
    Compact,
    Restart,
    Restore,
}

/// Each move's weight, and one schedule in how many has it at all. A schedule with every fault
/// would be all 410s, behind which a loss could hide.
const MOVES: [(Move, usize, u32); 18] = [
    (Move::Write, 24, 1),
    (Move::OwnWrite, 22, 2),
    (Move::Client, 34, 1),
    (Move::InNamespace, 6, 2),
    (Move::Disconnect, 7, 1),
    (Move::Time, 5, 1),
    (Move::SetChange, 3, 3),
    (Move::Stall, 20, 2),
    (Move::Overtake, 4, 3),
    (Move::Cut, 3, 5),
    (Move::Forbid, 3, 7),
    (Move::Error, 3, 9),
    (Move::Outage, 2, 9),
    (Move::Lag, 2, 9),
    (Move::Encoding, 2, 9),
    (Move::Compact, 2, 7),
    (Move::Restart, 1, 6),
    (Move::Restore, 1, 12),
];

pub struct Schedule {
    pub world: World,
    pub restores: u64,
    rng: Rng,
    queries: Vec<Query>,
    /// How many namespaces, and names in each, are used. With few, objects are often reborn.
    spaces: usize,
    names: usize,
    backup: Option<Cluster>,
}

impl Schedule {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        // The cache's jitter and the API server's latencies come from this one.
        fastrand::seed(rng.u64(..));
        let spaces = rng.usize(2..=SPACES);
        let whole = (1 << spaces) - 1;
        let setup = Setup {
            habits: Habits {
                watch_cache: rng.u8(..3) != 0,
                compacts: rng.bool(),
                busy: rng.u8(..8) != 0,
                latency: pick(&mut rng, &[0, 3, 3, 12]),
            },
            order: pick(
                &mut rng,
                &[
                    Order::Strict,
                    Order::Arrival,
                    Order::Arrival,
                    Order::Arrival,
                ],
            ),
            set: Set(if rng.bool() { whole } else { rng.u8(1..=whole) }),
            journal_bytes: if rng.u8(..8) == 0 {
                rng.usize(..1_400)
            } else {
                usize::MAX
            },
            cache_bytes: (rng.u8(..8) == 0).then(|| rng.usize(6_000..20_000)),
            feeds: (rng.u8(..12) == 0).then(|| rng.usize(1..=2)),
            cached_reads: rng.u8(..3) == 0,
            skip_forbidden: rng.u8(..3) == 0,
            watch_renewal: Duration::from_secs(pick(&mut rng, &[30, 300, 300])),
        };
        let query = |rng: &mut Rng| Query {
            selector: pick(
                rng,
                &[
                    Selector::Everything,
                    Selector::Everything,
                    Selector::Label,
                    Selector::Field,
                ],
            ),
            spelling: pick(rng, &[0, 0, 0, 1, 2]),
            accept: pick(
                rng,
                &[
                    Accept::Json,
                    Accept::Json,
                    Accept::MetadataOrJson,
                    Accept::ProtobufOrJson,
                ],
            ),
        };
        let mut queries: Vec<_> = (0..rng.usize(1..=2)).map(|_| query(&mut rng)).collect();
        let mut clients = rng.usize(2..=3);
        // Enough of them for nsmux to open the wide feed.
        if rng.u8(..5) == 0 {
            let accept = queries[0].accept;
            queries.extend((1..=4).map(|spelling| Query {
                spelling,
                accept,
                ..query(&mut rng)
            }));
            clients = queries.len();
        }
        let mut world = World::new(setup);
        for client in 0..clients {
            world.add_client(queries[client % queries.len()], rng.bool());
        }
        let names = rng.usize(1..=NAMES);
        Self {
            world,
            restores: 0,
            rng,
            queries,
            spaces,
            names,
            backup: None,
        }
    }

    pub async fn run(&mut self) -> Verdict {
        let mut moves = Vec::new();
        for (choice, weight, rarity) in MOVES {
            if self.rng.u32(..rarity) == 0 {
                moves.resize(moves.len() + weight, choice);
            }
        }
        for _ in 0..self.rng.usize(30..130) {
            match pick(&mut self.rng, &moves) {
                Move::Client => self.move_client().await,
                Move::Overtake => self.list_while_overtaken().await,
                Move::Restore => self.back_up_or_restore().await?,
                choice => {
                    let step = self.choose_step(choice);
                    self.world.step(step).await;
                }
            }
        }
        let points = self.earlier_points();
        come_to_rest(&mut self.world, points).await
    }

    fn choose_step(&mut self, choice: Move) -> Step {
        let rng = &mut self.rng;
        let space = Space(rng.usize(..self.spaces));
        let id = space.object(rng.usize(..self.names));
        let (labelled, on) = (rng.u8(..4) != 0, rng.bool());
        let fault = match (choice, rng.u8(..10)) {
            (Move::Write, 0) => {
                return if on {
                    Step::Tick
                } else {
                    Step::Bookmark(space)
                };
            }
            (Move::Write, 1) => return Step::DeleteTogether(rng.u16(..)),
            (Move::Write, 2) => return Step::Delete(id),
            (Move::Write, _) => return Step::Put(id, labelled),
            (Move::OwnWrite, roll) if roll < 2 || self.world.writes.is_empty() => {
                return own_write(rng, id, labelled);
            }
            (Move::OwnWrite, _) => return Step::AdvanceWrite(rng.usize(..6)),
            (Move::InNamespace, roll) => {
                let recent = self.world.revision().saturating_sub(rng.u64(..6)).max(1);
                let opening = match roll {
                    0..4 => Opening::List,
                    4..7 => Opening::StreamingList,
                    _ => Opening::From(recent),
                };
                return Step::InNamespace(rng.usize(..self.world.clients.len()), space, opening);
            }
            (Move::Time, 0) => {
                return Step::Pass(Duration::from_secs(pick(rng, &[40, 61, 130, 301])));
            }
            (Move::Time, _) => {
                return Step::Pass(Duration::from_millis(pick(
                    rng,
                    &[100, 200, 300, 1_600, 4_000, 16_000],
                )));
            }
            (Move::SetChange, 0..7) => {
                return Step::SetMembers(Set(self.world.set().0 ^ (1 << space.0)));
            }
            (Move::SetChange, _) => return Step::SetMembers(Set(rng.u8(..1 << self.spaces))),
            (Move::Stall, 0..3) => Fault::Stall(space, labelled),
            (Move::Stall, _) => return Step::Arrive(space, on),
            (Move::Cut, _) => Fault::Cut(
                space,
                pick(rng, &[None, None, Some(0), Some(410), Some(429), Some(500)]),
            ),
            (Move::Forbid, 0..3) => Fault::Cut(space, None),
            (Move::Forbid, _) => Fault::Answer(space, on.then_some(403)),
            (Move::Error, _) => {
                Fault::Answer(space, on.then_some(pick(rng, &[404, 429, 429, 500, 504])))
            }
            (Move::Outage, roll) => Fault::Outage(roll < 4),
            (Move::Lag, _) => Fault::WatchCacheLags(on),
            (Move::Encoding, _) => Fault::RefuseMetadata(on),
            (Move::Compact, _) => Fault::Compact(rng.u64(..4)),
            (Move::Restart, _) => Fault::Restart,
            (Move::Client | Move::Disconnect | Move::Overtake | Move::Restore, _) => {
                return Step::HangUp(rng.usize(..self.world.clients.len()));
            }
        };
        Step::Fault(fault)
    }

    async fn back_up_or_restore(&mut self) -> Verdict {
        let Some(backup) = self.backup.take() else {
            self.backup = Some(self.world.server.state().cluster.clone());
            return Ok(());
        };
        // With no namespace to watch and lists from memory, nothing would read the revision.
        if self.world.set().0 == 0 && self.world.setup.cached_reads {
            return Ok(());
        }
        self.restores += 1;
        restore(&mut self.world, backup).await
    }

    /// Has a client list while a change is overtaken, and go on from there at once.
    async fn list_while_overtaken(&mut self) {
        let [slow, fast] = [(); 2].map(|()| Space(self.rng.usize(..self.spaces)));
        let client = self.rng.usize(..self.world.clients.len());
        for step in [
            Step::Fault(Fault::Stall(slow, true)),
            Step::Put(slow.object(0), true),
            pick(&mut self.rng, &[Step::Tick, Step::Delete(slow.object(0))]),
            pick(
                &mut self.rng,
                &[Step::Tick, Step::Put(slow.object(0), true)],
            ),
            Step::Put(fast.object(0), true),
            Step::Pass(Duration::from_millis(20)),
            Step::Ask(
                client,
                pick(
                    &mut self.rng,
                    &[Ask::NotOlderThan(0), Ask::NotOlderThan(0), Ask::List],
                ),
            ),
            Step::Fault(Fault::Stall(slow, self.rng.bool())),
        ] {
            self.world.step(step).await;
        }
        if self.world.clients[client].is_idle() {
            let step = self.choose_request(client);
            self.world.step(step).await;
        }
    }

    async fn move_client(&mut self) {
        let client = self.rng.usize(..self.world.clients.len());
        if self.world.clients[client].is_idle() {
            let step = self.choose_request(client);
            return self.world.step(step).await;
        }
        for _ in 0..pick(&mut self.rng, &[0, 0, 1, 20, 20]) {
            if !self.world.read(client) {
                break;
            }
        }
        self.world.step(Step::Read(client)).await;
    }

    fn choose_request(&mut self, index: usize) -> Step {
        let (rng, recent) = (&mut self.rng, self.world.revision());
        let client = &mut self.world.clients[index];
        client.timeout = pick(rng, &[None, None, Some(20), Some(2_000)]).map(Duration::from_millis);
        // With cached reads, the first client does little but list.
        if self.world.setup.cached_reads && index == 0 && rng.u8(..8) != 0 {
            return Step::Ask(index, Ask::List);
        }
        if let Some(point) = client.point.filter(|_| rng.u8(..6) != 0) {
            let (other, listed) = (
                pick(rng, &self.queries),
                self.world.record.exchanges[point.exchange].query,
            );
            // A list can stand for a query that selects no more than its own does.
            let covers =
                listed.selector == Selector::Everything || other.selector != Selector::Everything;
            match rng.u8(..4) {
                _ if !self.world.record.is_list_end(point) => {}
                0 => return Step::Forward(index, Space(rng.usize(..self.spaces))),
                1 | 2 if covers => client.query = other,
                _ => client.query = listed,
            }
            return Step::Ask(index, Ask::Resume);
        }
        let recent = recent.saturating_sub(rng.u64(..4)).max(1);
        let ask = match rng.u8(..15) {
            13 | 14 => return Step::Borrow(index, recent),
            0 | 1 => Ask::List,
            2 => Ask::Pages(rng.usize(1..3)),
            3..7 => Ask::NotOlderThan(0),
            7 => Ask::NotOlderThan(recent),
            8 => Ask::Exact(recent),
            _ => Ask::Snapshot {
                streaming: rng.bool(),
                not_older_than: pick(rng, &[None, None, Some(0), Some(0), Some(recent)]),
            },
        };
        Step::Ask(index, ask)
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
}

fn own_write(rng: &mut Rng, id: Id, labelled: bool) -> Step {
    let operation = match rng.u8(..12) {
        0 => Operation::Refused,
        1 => Operation::PutUnanswered(labelled),
        2 | 3 => Operation::Delete,
        4 => Operation::DeleteAndShow,
        5 => Operation::Terminate,
        _ => Operation::Put(labelled),
    };
    Step::BeginWrite(id, operation)
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

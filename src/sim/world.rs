//! A cluster, nsmux and its clients, moved one step at a time.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    api_server::{ApiServer, Server},
    checks::{Verdict, judge},
    client::{Ask, Reply, Request, Stream},
    cluster::{Cluster, Id, OBJECTS, Revision, SPACES, Set, Space},
    faults::{Fault, first_record},
    nsmux::{Nsmux, RESOURCE, Setup},
    one_namespace::{self, NamespaceRead, Opening},
    record::{
        End, Exchange, Forwarded, Item, Listing, OwnWrite, Point, Query, Record, Start, Time,
        Trouble, micros,
    },
    writes::{Operation, PendingWrite},
};
use crate::{object::Rv, wire::Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Put(Id, bool),
    Delete(Id),
    /// Deletes the objects with these bits at one revision.
    DeleteTogether(u16),
    /// A write to another kind.
    Tick,
    BeginWrite(Id, Operation),
    /// Commits a write through nsmux, or answers it.
    AdvanceWrite(usize),
    Ask(usize, Ask),
    /// Gives the client the state at a revision, straight from the API server.
    Borrow(usize, Revision),
    Read(usize),
    HangUp(usize),
    /// Watches one namespace from the resourceVersion of the client's list.
    Forward(usize, Space),
    /// Reads one namespace with the client's query, if memory can answer.
    InNamespace(usize, Space, Opening),
    Bookmark(Space),
    /// Lets one event of a stalled namespace through, on every watch or on some.
    Arrive(Space, bool),
    Pass(Duration),
    SetMembers(Set),
    Fault(Fault),
}

pub struct Client {
    pub query: Query,
    pub bookmarks: bool,
    pub timeout: Option<Duration>,
    /// Where it resumes: at the last thing that it received, not the highest.
    pub point: Option<Point>,
    /// Why its last request failed, if it did.
    pub refusal: Option<String>,
    request: Option<(Time, AbortOnDropHandle<Result<Reply, Status>>)>,
    stream: Option<(usize, Stream)>,
}

/// Under a small cache, so that objects take far more of it than their keys do.
pub const LARGE_OBJECT: usize = 1_500;

type NamespaceTask = AbortOnDropHandle<Option<()>>;

pub struct World {
    pub setup: Setup,
    pub server: ApiServer,
    pub nsmux: Nsmux,
    pub clients: Vec<Client>,
    pub writes: Vec<PendingWrite>,
    pub record: Record,
    pub steps: Vec<(Time, Step)>,
    /// The codes of the requests that failed.
    pub errors: Vec<u16>,
    /// Those that the last verdict took.
    pub excuses: BTreeSet<&'static str>,
    forwarding: Vec<AbortOnDropHandle<Option<Forwarded>>>,
    pub in_namespace: Vec<(Arc<Mutex<NamespaceRead>>, NamespaceTask)>,
    began: Instant,
    time: Time,
}

impl Client {
    pub fn is_watching(&self) -> bool {
        self.stream.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.stream.is_none() && self.request.is_none()
    }
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let server = ApiServer::new(setup.habits);
        server.state().cluster.padding = setup.cache_bytes.map_or(0, |_| LARGE_OBJECT);
        let record = first_record(&setup);
        Self {
            nsmux: Nsmux::start(setup, server.clone()),
            setup,
            server,
            clients: Vec::new(),
            writes: Vec::new(),
            record,
            steps: Vec::new(),
            errors: Vec::new(),
            excuses: BTreeSet::new(),
            forwarding: Vec::new(),
            in_namespace: Vec::new(),
            began: Instant::now(),
            time: 0,
        }
    }

    pub fn add_client(&mut self, query: Query, bookmarks: bool) -> usize {
        self.clients.push(Client {
            query,
            bookmarks,
            timeout: None,
            point: None,
            refusal: None,
            request: None,
            stream: None,
        });
        self.clients.len() - 1
    }

    pub fn set(&self) -> Set {
        self.record.set_at(Time::MAX)
    }

    pub fn revision(&self) -> Revision {
        self.server.state().cluster.revision
    }

    /// Takes the step, and gives nsmux a millisecond to act on it.
    pub async fn step(&mut self, step: Step) {
        self.take(step);
        sleep(if let Step::Pass(time) = step {
            time
        } else {
            Duration::from_millis(1)
        })
        .await;
        self.collect_replies();
    }

    /// Tells whether there was anything to read.
    pub fn read(&mut self, client: usize) -> bool {
        let now = self.tick();
        let Client {
            stream,
            bookmarks,
            point,
            ..
        } = &mut self.clients[client];
        let Some((exchange, next)) = stream
            .as_mut()
            .and_then(|(exchange, stream)| Some((*exchange, stream.read()?)))
        else {
            return false;
        };
        match next {
            Ok(Item::Bookmark(_)) if !*bookmarks => {}
            Ok(item) => {
                let items = &mut self.record.exchanges[exchange].items;
                items.push((now, item));
                *point = Some(Point {
                    exchange,
                    items: items.len(),
                    rv: item.rv(),
                });
            }
            Err(end) => self.hang_up(client, end),
        }
        true
    }

    /// Ends whatever the client has under way.
    pub fn hang_up(&mut self, client: usize, end: End) {
        let (now, client) = (self.tick(), &mut self.clients[client]);
        client.request = None;
        let Some((exchange, stream)) = client.stream.take() else {
            return;
        };
        self.record.exchanges[exchange].end = Some((now, end));
        // A streaming list that is cut short is worth nothing.
        let unsynced = matches!(stream.unread.back(), Some(Ok(Item::Synced(_))));
        if unsynced || matches!(end, End::Gone(_) | End::Refused(_)) {
            client.point = None;
        }
    }

    /// Judges the record so far.
    pub fn verdict(&mut self) -> Verdict {
        let server = self.server.state();
        self.record.hidden = server.proofs.hidden.iter().map(|(_, it)| *it).collect();
        let arrivals = server.arrivals.iter();
        let arrivals =
            arrivals.map(|(selector, rv, at)| (*selector, *rv, micros(*at - self.began)));
        self.record.arrivals = arrivals.collect();
        self.excuses = judge(&server.cluster, &self.record)?;
        let at_rest = self.record.exchanges.iter().any(Exchange::is_at_rest);
        // Such a cluster forgets a quiet namespace's progress before a list renews it.
        let forgets_quickly = server.habits.compacts && !server.habits.watch_cache;
        let may_expire = forgets_quickly || self.record.may_have_lost_a_feed(0, Time::MAX);
        self.in_namespace.iter().try_for_each(|(read, _)| {
            let read = read.lock();
            let verdict = read.judge(&server.cluster, &self.record, may_expire, at_rest);
            verdict.map_err(|complaint| format!("{read:?} {complaint}"))
        })
    }

    /// Forgets the record and what the clients hold, which are of another history now.
    pub fn begin_history(&mut self) {
        for client in 0..self.clients.len() {
            self.hang_up(client, End::Cut);
            self.clients[client].point = None;
        }
        self.forwarding.clear();
        self.in_namespace.clear();
        self.server.state().proofs.hidden.clear();
        self.record = Record {
            skippable: self.record.skippable,
            troubles: std::mem::take(&mut self.record.troubles),
            ..Record::new(self.setup.order, self.set())
        };
        self.record.note(Trouble::Restore, self.time);
    }

    /// Ends every fault that lasts.
    pub fn heal(&mut self) {
        // Or the troubles would go on the record as ending before the last pause.
        self.tick();
        for space in (0..SPACES).map(Space) {
            self.strike(Fault::Stall(space, false));
            self.strike(Fault::Answer(space, None));
        }
        self.strike(Fault::Outage(false));
        self.strike(Fault::WatchCacheLags(false));
    }

    fn tick(&mut self) -> Time {
        self.time = micros(self.began.elapsed()).max(self.time + 1);
        self.time
    }

    fn take(&mut self, step: Step) {
        let now = self.tick();
        self.steps.push((now, step));
        match step {
            Step::Put(id, labelled) => self.write(|cluster| _ = cluster.put(id, labelled)),
            Step::Delete(id) => self.write(|cluster| _ = cluster.delete([id])),
            Step::DeleteTogether(bits) => {
                self.write(|cluster| {
                    _ = cluster.delete((0..OBJECTS).filter(|id| bits >> id & 1 == 1).map(Id))
                });
            }
            Step::Tick => self.server.change(|server| server.cluster.revision += 1),
            Step::BeginWrite(id, operation) => {
                let cluster = &self.server.state().cluster;
                self.writes.push(PendingWrite::begin(
                    &self.nsmux.cache,
                    &RESOURCE,
                    cluster,
                    id,
                    operation,
                ));
            }
            Step::AdvanceWrite(which) => self.advance_write(which),
            Step::Ask(client, ask) => self.ask(client, ask),
            Step::Borrow(client, rv) => self.borrow(client, rv),
            Step::Read(client) => _ = self.read(client),
            Step::HangUp(client) => self.hang_up(client, End::Cut),
            Step::Forward(client, space) => self.forward(client, space),
            Step::InNamespace(client, space, opening) => {
                let reads = self.nsmux.target().in_namespace(space.namespace().clone());
                let read = Arc::new(Mutex::new(NamespaceRead::new(
                    space,
                    self.clients[client].query,
                )));
                let task = tokio::spawn(one_namespace::read(reads, opening, read.clone()));
                self.in_namespace.push((read, AbortOnDropHandle::new(task)));
            }
            Step::Bookmark(space) => self.server.change(|server| server.send_bookmarks(space)),
            Step::Arrive(space, all) => self.server.change(|server| server.let_through(space, all)),
            Step::Pass(_) => {}
            Step::SetMembers(set) => {
                self.record.sets.push((now, set));
                self.nsmux.configure(set);
            }
            Step::Fault(fault) => self.strike(fault),
        }
    }

    fn write(&self, write: impl FnOnce(&mut Cluster)) {
        self.server
            .change(|Server { cluster, .. }| (!cluster.is_full()).then(|| write(cluster)));
    }

    fn advance_write(&mut self, which: usize) {
        let Some(index) = which.checked_rem(self.writes.len()) else {
            return;
        };
        let write = &mut self.writes[index];
        if let Some((outcome, recorded)) = write.done.take() {
            self.writes.remove(index).guard.finish(outcome);
            recorded.inspect(|index| self.record.writes[*index].answered = Some(self.time));
            return;
        }
        let (outcome, rv) = self
            .server
            .change(|server| write.commit(&mut server.cluster));
        let (id, ordered) = (write.id, write.operation.is_ordered());
        write.done = Some((outcome, rv.map(|_| self.record.writes.len())));
        self.record.writes.extend(rv.map(|rv| OwnWrite {
            id,
            rv,
            ordered,
            committed: self.time,
            answered: None,
        }));
    }

    fn ask(&mut self, client: usize, ask: Ask) {
        self.hang_up(client, End::Cut);
        let client = &mut self.clients[client];
        let request = Request {
            target: self.nsmux.target(),
            resource: (**RESOURCE).clone(),
            query: client.query,
            from: client.point.map_or(0, |point| point.rv),
            timeout: client.timeout,
            cached_reads: self.setup.cached_reads,
            ask,
        };
        client.request = Some((
            self.time,
            AbortOnDropHandle::new(tokio::spawn(request.send())),
        ));
    }

    fn borrow(&mut self, client: usize, rv: Revision) {
        self.hang_up(client, End::Cut);
        let selector = self.clients[client].query.selector;
        let state = self.server.state().cluster.state(selector, self.set(), rv);
        let reply = Reply {
            is_metadata: false,
            listing: Some(Listing::from_elsewhere(rv, state)),
            stream: None,
        };
        self.begin_exchange(client, self.time, reply);
    }

    fn forward(&mut self, client: usize, space: Space) {
        let Some(point) = self.clients[client]
            .point
            .filter(|point| self.record.is_list_end(*point))
        else {
            return;
        };
        let target = self.nsmux.target();
        self.forwarding
            .push(AbortOnDropHandle::new(tokio::spawn(async move {
                let start = target
                    .safe_start(space.namespace().clone(), Rv(point.rv))
                    .await;
                Some(Forwarded {
                    list: point.exchange,
                    space,
                    start: start.ok()?.ok()?.from.0,
                })
            })));
    }

    fn strike(&mut self, fault: Fault) {
        fault.note(&mut self.record, &self.setup, self.time);
        self.server.change(|server| fault.strike(server));
        if fault == Fault::Restart {
            (0..self.clients.len()).for_each(|client| self.hang_up(client, End::Cut));
            self.forwarding.clear();
            for (read, task) in &self.in_namespace {
                read.lock().end.get_or_insert(End::Cut);
                task.abort();
            }
            self.writes.clear();
            // A new process knows nothing of them.
            self.record
                .writes
                .iter_mut()
                .for_each(|write| write.ordered = false);
            self.nsmux.restart();
        }
    }

    fn collect_replies(&mut self) {
        for (kind, at) in std::mem::take(&mut self.server.state().expiries) {
            self.record.note(kind, micros(at - self.began));
        }
        let forwarded = self.forwarding.extract_if(.., |task| task.is_finished());
        self.record.forwarded.extend(forwarded.filter_map(finished));
        for client in 0..self.clients.len() {
            if let Some((asked, task)) = self.clients[client]
                .request
                .take_if(|(_, task)| task.is_finished())
            {
                match finished(task) {
                    Ok(reply) => self.begin_exchange(client, asked, reply),
                    Err(status) => {
                        self.errors.push(status.code);
                        self.clients[client].refusal = Some(status.message);
                    }
                }
            }
        }
    }

    fn begin_exchange(&mut self, index: usize, asked: Time, mut reply: Reply) {
        let (now, client) = (self.tick(), &mut self.clients[index]);
        reply
            .listing
            .iter_mut()
            .for_each(|listing| listing.served = now);
        let start = match (reply.listing, &reply.stream) {
            (Some(listing), None) => Start::List(listing),
            (Some(listing), Some(_)) => Start::Snapshot(listing),
            (None, _) => Start::Resume(client.point.expect("a point to resume from")),
        };
        let exchange = self.record.exchanges.len();
        let Reply {
            is_metadata,
            stream,
            ..
        } = reply;
        self.record.exchanges.push(Exchange {
            query: client.query,
            is_metadata,
            asked,
            start,
            items: Vec::new(),
            end: None,
        });
        (client.point, client.refusal) = (self.record.point(exchange, 0), None);
        let was_refused = stream
            .as_ref()
            .is_some_and(|stream| matches!(stream.unread.front(), Some(Err(_))));
        client.stream = stream.map(|stream| (exchange, stream));
        if was_refused {
            self.read(index);
        }
    }
}

fn finished<T>(task: AbortOnDropHandle<T>) -> T {
    let result = tokio::task::unconstrained(task).now_or_never();
    result.expect("a finished task").expect("no panic")
}

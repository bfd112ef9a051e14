//! The cluster, nsmux and its clients, moved one step at a time.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use super::{
    client::Client,
    cluster::{Cluster, Id, OBJECTS, Revision, Selector, Set, Space},
    feeds::Link,
    record::{End, Record, Time, Upset, WRITE_WAIT, micros},
    requests::{Ask, Request},
    writes::{Operation, PendingWrite},
};
use crate::merge::{Filter, Gone, LIST_PATIENCE, Ledger, Order, QueryId, Rules, Rv, Ticket};

/// How long a list waits for the floor, and a feed for its set change.
pub const PATIENCE: Time = micros(Duration::from_secs(15));

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub order: Order,
    pub set: Set,
    pub journal_bytes: usize,
    pub cached_reads: bool,
}

/// Clients are named by their index. A step that does not apply does nothing.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Somebody writes to the cluster directly.
    Put(Id, bool),
    Delete(Id),
    /// Deletes the objects whose bits are set, at one revision.
    DeleteTogether(u16),
    /// Another resource is written.
    Tick,
    /// The API server forgets all but this many revisions.
    Compact(Revision),

    BeginWrite(Id, Operation),
    /// Commits one of the writes under way, or else answers it.
    AdvanceWrite(usize),

    /// The namespace's upstream watch delivers an event.
    Deliver(Selector, Space),
    Bookmark(Selector, Space),
    Reconnect(Selector, Space),
    /// Opens the second watch of a lagging namespace, or else has it deliver.
    Prod(Selector, Space),
    EndEpoch(Selector, Gone),
    /// Memory runs short, and the journal is cut down to this many bytes.
    Trim(Selector, usize),
    SetMembers(Set),
    AdvanceChange(Selector),

    Ask(usize, Ask),
    /// Takes the client's request through one stage.
    Serve(usize),
    /// The same for the start of a feed that no client waits for.
    ServeBackground,
    /// The client receives one item.
    Read(usize),
    /// A periodic bookmark.
    Remind(usize),
    Close(usize),
    Cut(usize),

    Pass(Duration),
    Restart,
}

pub struct Query {
    pub selector: Selector,
    pub id: QueryId,
    pub last_used: Time,
    pub link: Link,
}

/// A consistent read of the cluster's revision.
pub struct Read {
    pub ticket: Ticket,
    pub began: Instant,
    revision: Option<Revision>,
    /// When the ledger was told of the revision.
    pub known: Option<Instant>,
}

pub struct World {
    pub setup: Setup,
    pub time: Time,
    pub cluster: Cluster,
    pub record: Record,
    pub clients: Vec<Client>,
    pub steps: Vec<(Time, Step)>,

    // What a restart wipes.
    pub ledger: Ledger,
    pub queries: Vec<Query>,
    pub requests: Vec<Request>,
    pub writes: Vec<PendingWrite>,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            time: 0,
            cluster: Cluster::new(),
            record: Record::new(setup.order, setup.set),
            clients: Vec::new(),
            steps: Vec::new(),
            ledger: Ledger::new(setup.rules(), setup.set.members(), false),
            queries: Vec::new(),
            requests: Vec::new(),
            writes: Vec::new(),
        }
    }

    pub fn now(&self) -> Instant {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        *ORIGIN + Duration::from_micros(self.time)
    }

    /// Takes a step, and tells whether a request, a stream or a set change moved.
    pub fn step(&mut self, step: Step) -> bool {
        self.time += 1;
        self.steps.push((self.time, step));
        match step {
            Step::Deliver(selector, space) => return self.deliver(selector, space),
            Step::Prod(selector, space) => return self.prod(selector, space),
            Step::AdvanceChange(selector) => return self.advance_change(selector),
            Step::Serve(client) => return self.serve(Some(client)),
            Step::ServeBackground => return self.serve(None),
            Step::Read(client) => return self.read(client),

            Step::Put(..) | Step::Delete(_) | Step::DeleteTogether(_) | Step::BeginWrite(..)
                if self.cluster.is_full() => {}
            Step::Put(id, labelled) => _ = self.cluster.put(id, labelled),
            Step::Delete(id) => _ = self.cluster.delete([id]),
            Step::DeleteTogether(bits) => {
                let ids = (0..OBJECTS).filter(|id| bits & (1 << id) != 0);
                self.cluster.delete(ids.map(Id));
            }
            Step::Tick => self.cluster.revision += 1,
            Step::Compact(kept) => {
                let oldest = self.cluster.revision.saturating_sub(kept);
                self.cluster.compacted = self.cluster.compacted.max(oldest);
            }
            Step::BeginWrite(id, operation) => self.begin_write(id, operation),
            Step::AdvanceWrite(which) => self.advance_write(which),
            Step::Bookmark(selector, space) => self.deliver_bookmark(selector, space),
            Step::Reconnect(selector, space) => self.reconnect(selector, space),
            Step::EndEpoch(selector, cause) => self.end_epoch(selector, cause),
            Step::Trim(selector, bytes) => {
                self.with_feed(selector, |feed, _| feed.trim_journal(bytes))
            }
            Step::SetMembers(set) => self.set_members(set),
            Step::Ask(client, ask) => self.ask(client, ask),
            Step::Remind(client) => self.remind(client),
            Step::Close(client) => self.close(client),
            Step::Cut(client) => self.hang_up(client, End::Cut),
            Step::Pass(duration) => self.pass(duration),
            Step::Restart => self.restart(),
        }
        false
    }

    pub fn set(&self) -> Set {
        self.record.set_at(self.time)
    }

    pub fn query(&self, selector: Selector) -> Option<&Query> {
        self.queries.iter().find(|query| query.selector == selector)
    }

    pub fn use_query(&mut self, selector: Selector) -> QueryId {
        if let Some(query) = self
            .queries
            .iter_mut()
            .find(|query| query.selector == selector)
        {
            query.last_used = self.time;
            return query.id;
        }
        let filter: Filter = Arc::new(move |_, labels| match selector {
            Selector::Everything => Some(true),
            Selector::Label => Some(!labels.is_empty()),
            Selector::Field => None,
        });
        let id = self.ledger.open_query(filter);
        self.queries.push(Query {
            selector,
            id,
            last_used: self.time,
            link: Link::default(),
        });
        id
    }

    pub fn begin_read(&self) -> Read {
        Read {
            ticket: self.ledger.ticket(),
            began: self.now(),
            revision: None,
            known: None,
        }
    }

    /// One call reads the revision, the next reports it, and later ones return it.
    pub fn advance_read(&mut self, read: &mut Read) -> Option<Revision> {
        match (read.revision, read.known) {
            (None, _) => read.revision = Some(self.cluster.revision),
            (Some(revision), None) => {
                self.ledger.handle_revision(&read.ticket, Rv(revision));
                assert_eq!(self.ledger.poll_ended(), None, "etcd was not restored");
                read.known = Some(self.now());
            }
            (revision, Some(_)) => return revision,
        }
        None
    }

    pub fn note_upset(&mut self, selector: Option<Selector>) {
        self.record.upsets.push(Upset {
            at: self.time,
            selector,
            evicted: None,
        });
    }

    fn set_members(&mut self, set: Set) {
        self.ledger.set_members(set.members());
        self.record.sets.push((self.time, set));
        self.note_upset(None);
    }

    fn pass(&mut self, duration: Duration) {
        let until = self.time + micros(duration);
        while let Some((due, selector)) = self.next_timeout().filter(|(due, _)| *due <= until) {
            self.time = due;
            self.with_feed(selector, |feed, now| feed.handle_timeout(now));
            assert_ne!(self.next_timeout(), Some((due, selector)), "a timer spins");
        }
        self.time = until;
        self.close_idle_queries();
    }

    fn next_timeout(&self) -> Option<(Time, Selector)> {
        let timeouts = self.queries.iter().filter_map(|query| {
            let due = self.feed(query.selector)?.poll_timeout()?;
            let wait = due.saturating_duration_since(self.now());
            Some((self.time + micros(wait), query.selector))
        });
        timeouts.min_by_key(|(due, _)| *due)
    }

    fn close_idle_queries(&mut self) {
        for index in (0..self.queries.len()).rev() {
            let Query {
                selector,
                id,
                last_used,
                ..
            } = self.queries[index];
            let watched = |client: &Client| client.selector == selector && client.is_watching();
            let asked = |request: &Request| request.selector == selector;
            if self.clients.iter().any(watched) || self.requests.iter().any(asked) {
                self.queries[index].last_used = self.time;
            } else if self.time > last_used + micros(LIST_PATIENCE) {
                self.ledger.close_query(id);
                self.queries.remove(index);
                if self.ledger.poll_ended().is_some() {
                    self.note_upset(Some(selector));
                }
            }
        }
    }

    fn restart(&mut self) {
        (0..self.clients.len()).for_each(|client| self.hang_up(client, End::Cut));
        self.ledger = Ledger::new(self.setup.rules(), self.set().members(), true);
        self.queries.clear();
        self.requests.clear();
        self.writes.clear();
        self.note_upset(None);
    }
}

impl Setup {
    pub fn rules(self) -> Rules {
        Rules {
            order: self.order,
            write_wait: WRITE_WAIT,
            journal_bytes: self.journal_bytes,
            cached_reads: self.cached_reads,
        }
    }
}

//! Lists and watches, in the stages between which the driver lets go of the ledger.

use super::{
    client::Stream,
    cluster::{Id, Revision, Selector, Set},
    record::{End, Item, Listing, Point, Source, Start, Time, WRITE_WAIT, micros},
    world::{PATIENCE, Read, World},
};
use crate::merge::{
    Cursor, FeedId, Gone, Owed, QueryId, Rv, Snapshot, Stale, Ticket, sort_for_events,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    List,
    /// A list in pages of this size.
    Pages(usize),
    /// Zero stands for `resourceVersion=0`.
    NotOlderThan(Revision),
    Exact(Revision),
    /// A watch from the last resourceVersion that the client received.
    Resume,
    /// A snapshot as events. Only a streaming list ends it with a bookmark.
    Snapshot {
        streaming: bool,
        not_older_than: Option<Revision>,
    },
}

pub struct Request {
    /// `None` for the start of a feed after a list with `resourceVersion=0`.
    pub client: Option<usize>,
    pub selector: Selector,
    ask: Ask,
    asked: Time,
    /// The cluster's revision when the request arrived.
    revision: Revision,
    /// Where its watch begins.
    from: Revision,
    point: Option<Point>,
    /// The pages so far, or the snapshot that is to go out as events.
    listing: Option<(Listing, Set)>,
    stage: Stage,
}

enum Stage {
    Arrived,
    Fresh(Read),
    BeforeExact,
    RevisionForExact(Read),
    Exact(Ticket),
    Attach,
    RevisionForFeed(Read),
    Planned(Rv),
    Starting(Ticket, Rv),
}

/// The next stage, or `None` when the request is over.
type Next = Option<Stage>;

impl Request {
    fn starts_feed(&self) -> bool {
        matches!(
            self.stage,
            Stage::RevisionForFeed(_) | Stage::Planned(_) | Stage::Starting(..)
        )
    }

    fn not_older_than(&self) -> Option<Revision> {
        match self.ask {
            Ask::NotOlderThan(oldest) => Some(oldest),
            Ask::Snapshot { not_older_than, .. } => not_older_than,
            _ => None,
        }
    }
}

impl World {
    pub fn is_idle(&self, client: usize) -> bool {
        !self.clients[client].is_watching()
            && self
                .requests
                .iter()
                .all(|request| request.client != Some(client))
    }

    pub fn ask(&mut self, client: usize, ask: Ask) {
        let point = self.clients[client].point;
        let from = match (ask, point) {
            _ if !self.is_idle(client) => return,
            (Ask::Resume, None) => return,
            (Ask::Resume, Some(point)) => point.rv,
            (Ask::Exact(rv), _) => rv,
            _ => 0,
        };
        self.requests.push(Request {
            client: Some(client),
            selector: self.clients[client].selector,
            ask,
            asked: self.time,
            revision: self.cluster.revision,
            from,
            point,
            listing: None,
            stage: Stage::Arrived,
        });
    }

    pub fn serve(&mut self, client: Option<usize>) -> bool {
        let Some(index) = self
            .requests
            .iter()
            .position(|request| request.client == client)
        else {
            return false;
        };
        let mut request = self.requests.remove(index);
        let query = self.use_query(request.selector);
        let stage = std::mem::replace(&mut request.stage, Stage::Arrived);
        let was = std::mem::discriminant(&stage);
        let next = match stage {
            Stage::Arrived => self.dispatch(&mut request, query),
            Stage::Fresh(mut read) => match self.advance_read(&mut read) {
                Some(revision) => self.finish_fresh(&mut request, query, &read, revision),
                None => Some(Stage::Fresh(read)),
            },
            Stage::BeforeExact if self.ledger.needs_revision(Rv(request.from)) => {
                Some(Stage::RevisionForExact(self.begin_read()))
            }
            Stage::BeforeExact => Some(Stage::Exact(self.ledger.ticket())),
            Stage::RevisionForExact(mut read) => match self.advance_read(&mut read) {
                Some(_) => Some(Stage::Exact(self.ledger.ticket())),
                None => Some(Stage::RevisionForExact(read)),
            },
            Stage::Exact(ticket) => self.finish_exact(&mut request, query, &ticket),
            Stage::Attach => self.attach(&mut request, query),
            Stage::RevisionForFeed(mut read) => match self.advance_read(&mut read) {
                Some(_) => self.plan_feed(&mut request, query),
                None => Some(Stage::RevisionForFeed(read)),
            },
            Stage::Planned(start) => Some(Stage::Starting(self.ledger.ticket(), start)),
            Stage::Starting(ticket, start) => {
                self.start_feed(request.selector, query, &ticket, start)
            }
        };
        let Some(next) = next else { return true };
        let waits = match next {
            Stage::Arrived => true,
            Stage::Attach => was == std::mem::discriminant(&next),
            _ => false,
        };
        request.stage = next;
        self.requests.push(request);
        !waits
    }

    fn dispatch(&mut self, request: &mut Request, query: QueryId) -> Next {
        if self.ledger.is_paused(query) {
            return Some(Stage::Arrived);
        }
        let oldest = request.not_older_than().map(Rv);
        match request.ask {
            Ask::Resume => return Some(Stage::Attach),
            Ask::Exact(_) => return Some(Stage::BeforeExact),
            Ask::Pages(_) if request.listing.is_some() => return Some(Stage::BeforeExact),
            Ask::Snapshot { .. } => {
                if let Some((snapshot, feed, cursor)) =
                    oldest.and_then(|oldest| self.ledger.watch_from_store(query, oldest))
                {
                    request.listing = Some(self.listing(request, Source::Store, &snapshot));
                    return self.begin_stream(request, feed, cursor);
                }
            }
            Ask::NotOlderThan(oldest) => {
                if let Some(snapshot) = self.ledger.list_from_store(query, Rv(oldest)) {
                    return self.serve_list(request, Source::Store, &snapshot);
                }
            }
            Ask::List if self.setup.cached_reads => {
                let waited = self.time - request.asked;
                let asked = self.now() - std::time::Duration::from_micros(waited);
                match self.feed(request.selector).map(|feed| feed.owed(asked)) {
                    Some(Owed::Soon) if waited < micros(WRITE_WAIT) => return Some(Stage::Arrived),
                    Some(Owed::Nothing) => {
                        if let Some(snapshot) = self.ledger.list_from_store(query, Rv(0)) {
                            return self.serve_list(request, Source::Cached, &snapshot);
                        }
                    }
                    _ => {}
                }
            }
            Ask::List | Ask::Pages(_) => {}
        }
        Some(Stage::Fresh(self.begin_read()))
    }

    fn finish_fresh(
        &mut self,
        request: &mut Request,
        query: QueryId,
        read: &Read,
        cut: Revision,
    ) -> Next {
        let set = Set::from_members(&read.ticket.members);
        let Some(snapshot) = self.cluster.list(request.selector, set, cut) else {
            return Some(Stage::Arrived);
        };
        let (now, as_events) = (self.now(), matches!(request.ask, Ask::Snapshot { .. }));
        let source = match self.ledger.offer_cut(query, &read.ticket, Rv(cut), now) {
            Ok(()) => Source::Fresh,
            Err(Stale::BelowFloor) if self.time > request.asked + PATIENCE => {
                if as_events {
                    return None;
                }
                assert_eq!(
                    self.ledger.force_cut(query, &read.ticket, Rv(cut), now),
                    Ok(())
                );
                Source::Forced
            }
            Err(_) => return Some(Stage::Arrived),
        };
        request.from = cut;
        if as_events {
            request.listing = Some(self.listing(request, source, &snapshot));
            return Some(Stage::Attach);
        }
        let cached = request.ask == Ask::List && self.setup.cached_reads;
        if cached {
            self.with_feed(request.selector, |feed, now| {
                feed.compare(&snapshot, read.began, now)
            });
        }
        let next = self.serve_list(request, source, &snapshot);
        if cached || request.ask == Ask::NotOlderThan(0) {
            request.client = None;
            return Some(Stage::Attach);
        }
        next
    }

    fn finish_exact(&mut self, request: &mut Request, query: QueryId, ticket: &Ticket) -> Next {
        let set = Set::from_members(&ticket.members);
        // Either of these is a 410, after which the client lists again.
        let snapshot = self.cluster.list(request.selector, set, request.from)?;
        if request
            .listing
            .as_ref()
            .is_some_and(|(_, first)| *first != set)
        {
            return None;
        }
        match self
            .ledger
            .force_cut(query, ticket, snapshot.rv, self.now())
        {
            Ok(()) => self.serve_list(request, Source::Exact, &snapshot),
            Err(_) => Some(Stage::Arrived),
        }
    }

    /// Serves the next page, which is the only one unless the client asked for pages.
    fn serve_list(&mut self, request: &mut Request, source: Source, snapshot: &Snapshot) -> Next {
        let (mut listing, set) = self.listing(request, source, snapshot);
        if let Ask::Pages(limit) = request.ask {
            let mut rest = std::mem::take(&mut listing.objects);
            listing = request
                .listing
                .take()
                .map_or(listing, |(earlier, _)| earlier);
            let last = listing.objects.last().map(|(id, _)| id.key());
            rest.retain(|(id, _)| Some(id.key()) > last);
            listing.objects.extend(rest.iter().take(limit));
            if rest.len() > limit {
                request.listing = Some((listing, set));
                return Some(Stage::BeforeExact);
            }
        }
        self.begin_exchange(request.client?, request.asked, Start::List(listing));
        None
    }

    fn listing(&self, request: &Request, source: Source, snapshot: &Snapshot) -> (Listing, Set) {
        let oldest = match source {
            Source::Exact | Source::Cached => 0,
            _ => request.not_older_than().unwrap_or(request.revision),
        };
        let objects = snapshot
            .objects
            .iter()
            .map(|object| (Id::of(object), object.rv.0));
        let listing = Listing {
            source,
            served: self.time,
            rv: snapshot.rv.0,
            oldest,
            objects: objects.collect(),
        };
        (listing, self.set())
    }

    fn attach(&mut self, request: &mut Request, query: QueryId) -> Next {
        let from = Rv(request.from);
        let admitted = match request.ask {
            _ if request.client.is_none() && self.ledger.feed_of(query).is_some() => return None,
            Ask::Resume => self.ledger.watch_from(query, from),
            _ => self.ledger.watch_after_cut(query, from),
        };
        let rival = |other: &Request| other.selector == request.selector && other.starts_feed();
        match admitted {
            Some(Ok((feed, cursor))) => self.begin_stream(request, feed, cursor),
            Some(Err(cause)) => self.refuse(request, cause),
            None if self.ledger.is_paused(query) || self.requests.iter().any(rival) => {
                Some(Stage::Attach)
            }
            None if self.ledger.needs_revision(from) => {
                Some(Stage::RevisionForFeed(self.begin_read()))
            }
            None => self.plan_feed(request, query),
        }
    }

    fn plan_feed(&mut self, request: &mut Request, query: QueryId) -> Next {
        match self.ledger.plan_feed(query, Rv(request.from), self.now()) {
            Ok(start) => Some(Stage::Planned(start)),
            Err(cause) => self.refuse(request, cause),
        }
    }

    fn start_feed(
        &mut self,
        selector: Selector,
        query: QueryId,
        ticket: &Ticket,
        start: Rv,
    ) -> Next {
        let set = Set::from_members(&ticket.members);
        match self.cluster.list(selector, set, start.0) {
            Some(snapshot) => {
                if self
                    .ledger
                    .start_feed(query, ticket, snapshot, self.now())
                    .is_ok()
                {
                    self.follow_members(selector);
                }
            }
            None => {
                self.ledger.handle_expired_start(query, start);
                self.note_upset(Some(selector));
            }
        }
        Some(Stage::Attach)
    }

    fn refuse(&mut self, request: &mut Request, cause: Gone) -> Next {
        let client = request.client?;
        if request.ask != Ask::Resume {
            return Some(Stage::Arrived);
        }
        let exchange = self.begin_exchange(client, request.asked, Start::Resume(request.point?));
        self.record.exchanges[exchange].end = Some((self.time, End::Refused(cause)));
        self.clients[client].point = None;
        None
    }

    fn begin_stream(&mut self, request: &mut Request, feed: FeedId, cursor: Cursor) -> Next {
        let mut initial = std::collections::VecDeque::new();
        let start = match request.listing.take() {
            Some((listing, _)) => {
                let mut objects: Vec<_> =
                    listing.objects.iter().map(|(id, rv)| id.at(*rv)).collect();
                sort_for_events(&mut objects);
                initial.extend(
                    objects
                        .iter()
                        .map(|object| Item::Initial(Id::of(object), object.rv.0)),
                );
                if matches!(
                    request.ask,
                    Ask::Snapshot {
                        streaming: true,
                        ..
                    }
                ) {
                    initial.push_back(Item::Synced(listing.rv));
                }
                Start::Snapshot(listing)
            }
            None => Start::Resume(request.point?),
        };
        let client = request.client?;
        let exchange = self.begin_exchange(client, request.asked, start);
        self.open_stream(
            client,
            Stream {
                exchange,
                feed,
                cursor,
                initial,
            },
        );
        None
    }
}

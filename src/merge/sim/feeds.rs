//! The driver's side of a feed: upstream watches, epochs and set changes.

use std::time::Instant;

use super::{
    cluster::{Change, Id, Revision, SPACES, Selector, Set, Space},
    record::{End, Time, Upset},
    world::{PATIENCE, Read, World},
};
use crate::merge::{ChangeBlocked, EventType, Feed, FeedId, Gone, Object, Rv};

/// An upstream watch, as the index of the next change that it looks at.
type Watch = Option<usize>;

#[derive(Default)]
pub struct Link {
    first: [Watch; SPACES],
    second: [Watch; SPACES],
    change: Option<(Time, Read)>,
    journal_floor: Rv,
}

impl World {
    pub fn feed_id(&self, selector: Selector) -> Option<FeedId> {
        self.ledger.feed_of(self.query(selector)?.id)
    }

    pub fn feed(&self, selector: Selector) -> Option<&Feed> {
        self.ledger.feed(self.feed_id(selector)?)
    }

    pub fn with_feed(&mut self, selector: Selector, act: impl FnOnce(&mut Feed, Instant)) {
        let now = self.now();
        let Some(feed) = self
            .feed_id(selector)
            .and_then(|id| self.ledger.feed_mut(id))
        else {
            return;
        };
        act(feed, now);
        let floor = feed.journal().floor();
        if std::mem::replace(&mut self.link(selector).journal_floor, floor) != floor {
            self.record.upsets.push(Upset {
                at: self.time,
                selector: Some(selector),
                evicted: Some(floor.previous().0),
            });
        }
    }

    /// Opens a watch for each member that lacks one, and stops those of the others.
    pub fn follow_members(&mut self, selector: Selector) {
        for space in (0..SPACES).map(Space) {
            let Some(feed) = self.feed(selector) else {
                return;
            };
            let member = feed.progress(space.namespace()).is_some();
            let link = self.link(selector);
            if !member {
                (link.first[space.0], link.second[space.0]) = (None, None);
            } else if link.first[space.0].is_none() {
                self.reconnect(selector, space);
            }
        }
    }

    pub fn reconnect(&mut self, selector: Selector, space: Space) {
        if let Some(watch) = self.open_watch(selector, space) {
            self.link(selector).first[space.0] = Some(watch);
        }
    }

    pub fn deliver(&mut self, selector: Selector, space: Space) -> bool {
        let next = self.first_watch(selector, space);
        let Some(index) = next.and_then(|next| self.pending(selector, space, next)) else {
            return false;
        };
        self.link(selector).first[space.0] = Some(index + 1);
        self.send_event(selector, index);
        true
    }

    pub fn deliver_bookmark(&mut self, selector: Selector, space: Space) {
        if let Some(next) = self.first_watch(selector, space) {
            self.send_bookmark(selector, space, next);
        }
    }

    pub fn prod(&mut self, selector: Selector, space: Space) -> bool {
        let Some(feed) = self.feed(selector) else {
            return false;
        };
        let lags = feed.lagging().any(|name| name == space.namespace());
        match self.link(selector).second[space.0].take() {
            Some(next) => match self.pending(selector, space, next) {
                Some(index) => {
                    self.link(selector).second[space.0] = Some(index + 1);
                    self.send_event(selector, index);
                }
                None => self.send_bookmark(selector, space, next),
            },
            None if lags => {
                if let Some(watch) = self.open_watch(selector, space) {
                    self.link(selector).second[space.0] = Some(watch);
                }
            }
            None => return false,
        }
        true
    }

    pub fn end_epoch(&mut self, selector: Selector, cause: Gone) {
        let Some(id) = self.feed_id(selector) else {
            return;
        };
        self.ledger.end_epoch(id, cause);
        assert_eq!(self.ledger.poll_ended(), Some((id, cause)));
        *self.link(selector) = Link::default();
        self.note_upset(Some(selector));
        for index in 0..self.clients.len() {
            let client = &self.clients[index];
            if client.selector == selector && client.is_watching() {
                self.hang_up(index, End::Gone(cause));
            }
        }
    }

    pub fn advance_change(&mut self, selector: Selector) -> bool {
        let Some(lowest) = self.feed(selector).and_then(Feed::change_floor) else {
            return false;
        };
        let Some((began, mut read)) = self.link(selector).change.take() else {
            self.link(selector).change = Some((self.time, self.begin_read()));
            return true;
        };
        if self.time > began + PATIENCE {
            self.end_epoch(selector, Gone::SetChanged);
            return true;
        }
        let outcome = match self.advance_read(&mut read) {
            None => None,
            Some(revision) if revision < lowest.0 => Some(Err(ChangeBlocked::Stale)),
            Some(revision) => Some(self.change_feed(selector, &read, revision)),
        };
        match outcome {
            Some(Ok(())) => {
                self.note_upset(Some(selector));
                self.follow_members(selector);
            }
            Some(Err(ChangeBlocked::Stale)) => {
                self.link(selector).change = Some((began, self.begin_read()))
            }
            _ => self.link(selector).change = Some((began, read)),
        }
        !matches!(outcome, Some(Err(_)))
    }

    fn change_feed(
        &mut self,
        selector: Selector,
        read: &Read,
        revision: Revision,
    ) -> Result<(), ChangeBlocked> {
        let id = self.feed_id(selector).expect("a paused feed");
        let had = Set::from_members(self.feed(selector).expect("a paused feed").members());
        let joining = Set(Set::from_members(&read.ticket.members).0 & !had.0);
        let joined = self
            .cluster
            .list(selector, joining, revision)
            .ok_or(ChangeBlocked::Stale)?;
        let frame = |kind: EventType, object: &Object| {
            Change {
                kind,
                id: Id::of(object),
                rv: object.rv.0,
            }
            .frame(true)
        };
        let read_at = read.known.expect("a finished read");
        self.ledger
            .change_feed(id, &read.ticket, &joined, read_at, frame, self.now())?;
        self.with_feed(selector, |_, _| {});
        Ok(())
    }

    fn link(&mut self, selector: Selector) -> &mut Link {
        let query = self
            .queries
            .iter_mut()
            .find(|query| query.selector == selector);
        &mut query.expect("an open query").link
    }

    fn first_watch(&self, selector: Selector, space: Space) -> Watch {
        self.query(selector)?.link.first[space.0]
    }

    fn open_watch(&mut self, selector: Selector, space: Space) -> Watch {
        let from = self.feed(selector)?.progress(space.namespace())?.0;
        if from < self.cluster.compacted {
            self.end_epoch(selector, Gone::Upstream);
            return None;
        }
        Some(
            self.cluster
                .changes(selector)
                .partition_point(|change| change.rv <= from),
        )
    }

    fn pending(&self, selector: Selector, space: Space, next: usize) -> Option<usize> {
        let changes = self.cluster.changes(selector);
        (next..changes.len()).find(|index| changes[*index].id.space() == space)
    }

    fn send_event(&mut self, selector: Selector, index: usize) {
        let change = self.cluster.changes(selector)[index];
        let source = change.id.space().namespace();
        if self.feed(selector).and_then(|feed| feed.progress(source)) < Some(Rv(change.rv)) {
            self.record.arrivals.push((selector, change.rv));
        }
        self.with_feed(selector, |feed, now| {
            assert_eq!(feed.handle_event(source, change.event(), now), Ok(()));
        });
    }

    fn send_bookmark(&mut self, selector: Selector, space: Space, next: usize) {
        let rv = match self.pending(selector, space, next) {
            Some(index) => self.cluster.changes(selector)[index].rv - 1,
            None => self.cluster.revision,
        };
        self.with_feed(selector, |feed, now| {
            feed.handle_bookmark(space.namespace(), Rv(rv), now)
        });
    }
}

//! Clients, which record what they receive, and the streams that nsmux serves them.

use std::collections::VecDeque;

use super::{
    cluster::{Change, Selector},
    record::{End, Exchange, Item, Point, Start, Time},
    world::World,
};
use crate::merge::{Cursor, Delivery, FeedId};

pub struct Client {
    pub selector: Selector,
    pub bookmarks: bool,
    /// Where it resumes: at the last thing that it received, not the highest.
    pub point: Option<Point>,
    stream: Option<Stream>,
}

pub struct Stream {
    pub exchange: usize,
    pub feed: FeedId,
    pub cursor: Cursor,
    /// The snapshot, and a streaming list's end bookmark.
    pub initial: VecDeque<Item>,
}

impl Client {
    pub fn is_watching(&self) -> bool {
        self.stream.is_some()
    }
}

impl World {
    pub fn add_client(&mut self, selector: Selector, bookmarks: bool) -> usize {
        self.clients.push(Client {
            selector,
            bookmarks,
            point: None,
            stream: None,
        });
        self.clients.len() - 1
    }

    /// Records the head of a reply.
    pub fn begin_exchange(&mut self, client: usize, asked: Time, start: Start) -> usize {
        let selector = self.clients[client].selector;
        self.record.exchanges.push(Exchange {
            selector,
            asked,
            start,
            items: Vec::new(),
            end: None,
        });
        let exchange = self.record.exchanges.len() - 1;
        self.clients[client].point = self.record.point(exchange, 0);
        exchange
    }

    pub fn open_stream(&mut self, client: usize, stream: Stream) {
        self.clients[client].stream = Some(stream);
    }

    pub fn read(&mut self, client: usize) -> bool {
        let Client {
            stream: Some(stream),
            bookmarks,
            ..
        } = &mut self.clients[client]
        else {
            return false;
        };
        if let Some(item) = stream.initial.pop_front() {
            self.receive(client, item);
            return true;
        }
        let feed = self
            .ledger
            .feed(stream.feed)
            .expect("streams end with their feed");
        match feed.read(&mut stream.cursor) {
            Ok(None) => return false,
            Ok(Some(Delivery::Bookmark(_))) if !*bookmarks => {}
            Ok(Some(Delivery::Bookmark(rv))) => self.receive(client, Item::Bookmark(rv.0)),
            Ok(Some(Delivery::Event { frame, .. })) => match Change::from_frame(&frame) {
                (change, true) => self.receive(client, Item::Moved(change)),
                (change, false) => self.receive(client, Item::Change(change)),
            },
            Err(cause) => self.hang_up(client, End::Gone(cause)),
        }
        true
    }

    pub fn remind(&mut self, client: usize) {
        if let Client {
            stream: Some(stream),
            bookmarks: true,
            ..
        } = &mut self.clients[client]
            && stream.initial.is_empty()
        {
            let feed = self
                .ledger
                .feed(stream.feed)
                .expect("streams end with their feed");
            let rv = feed.bookmark(&mut stream.cursor);
            self.receive(client, Item::Bookmark(rv.0));
        }
    }

    /// Ends a watch as its timeout does.
    pub fn close(&mut self, client: usize) {
        while self.read(client) {}
        if self.clients[client].is_watching() {
            self.remind(client);
            self.hang_up(client, End::Closed);
        }
    }

    /// Ends whatever the client has under way.
    pub fn hang_up(&mut self, client: usize, end: End) {
        self.requests
            .retain(|request| request.client != Some(client));
        let Some(stream) = self.clients[client].stream.take() else {
            return;
        };
        self.record.exchanges[stream.exchange].end = Some((self.time, end));
        self.use_query(self.clients[client].selector);
        // A streaming list that is cut short is worth nothing.
        let unsynced = matches!(stream.initial.back(), Some(Item::Synced(_)));
        if unsynced || matches!(end, End::Gone(_)) {
            self.clients[client].point = None;
        }
    }

    fn receive(&mut self, client: usize, item: Item) {
        let client = &mut self.clients[client];
        let exchange = client.stream.as_ref().expect("an open stream").exchange;
        let items = &mut self.record.exchanges[exchange].items;
        items.push((self.time, item));
        client.point = Some(Point {
            exchange,
            items: items.len(),
            rv: item.rv(),
        });
    }
}

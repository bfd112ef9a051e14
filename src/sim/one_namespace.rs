//! A client that names a namespace, and what it must get: just what the API server would send.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    client::{decode, offers, selecting},
    cluster::{Cluster, Id, OBJECTS, Revision, Set, Space},
    nsmux::RESOURCE,
    record::{End, Item, Query, Record},
};
use crate::{
    cache::OneNamespace,
    object::Rv,
    wire::{Codec, ListOptions, Version},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    List,
    StreamingList,
    From(Revision),
    /// From the first, for a client that may hold changes up to the second.
    Within(Revision, Revision),
}

/// What came from memory. It stays empty if the request would have gone upstream.
#[derive(Clone, Debug)]
pub struct NamespaceRead {
    pub space: Space,
    pub query: Query,
    pub objects: Option<Vec<(Id, Revision)>>,
    pub from: Revision,
    pub is_watched: bool,
    pub items: Vec<Item>,
    pub end: Option<End>,
}

impl NamespaceRead {
    pub fn new(space: Space, query: Query) -> Self {
        Self {
            space,
            query,
            objects: None,
            from: 0,
            is_watched: false,
            items: Vec::new(),
            end: None,
        }
    }

    pub fn judge(
        &self,
        truth: &Cluster,
        record: &Record,
        may_expire: bool,
        at_rest: bool,
    ) -> Result<(), String> {
        let selector = self.query.selector;
        let state = truth.state(selector, Set::of(&[self.space]), self.from);
        let present = (0..OBJECTS)
            .filter(|id| state[*id] != 0)
            .map(|id| (Id(id), state[id]));
        if self
            .objects
            .as_ref()
            .is_some_and(|objects| !objects.iter().copied().eq(present))
        {
            return Err(format!("is no true list: {state:?}"));
        }
        if matches!(self.end, Some(End::Gone(_))) && !may_expire {
            return Err("gets a 410".into());
        }
        let changes = truth.changes(selector).iter();
        let mut due = changes.filter(|it| it.id.space() == self.space && it.rv > self.from);
        let mut highest = self.from;
        for item in &self.items {
            let is_right = match *item {
                Item::Change(change) => {
                    due.find(|next| **next == change || !record.has_lost(next)) == Some(&change)
                }
                Item::Bookmark(rv) => {
                    rv >= highest
                        && due
                            .clone()
                            .all(|next| next.rv > rv || record.has_lost(next))
                }
                _ => false,
            };
            if !is_right {
                return Err(format!("wrongly gets {item:?}"));
            }
            highest = highest.max(item.rv());
        }
        match due.find(|next| !record.has_lost(next)) {
            Some(lost) if at_rest && self.is_watched && self.end.is_none() => {
                Err(format!("never gets {lost:?}"))
            }
            _ => Ok(()),
        }
    }
}

/// Lists and watches, and writes down what comes.
pub async fn read(
    mut reads: OneNamespace,
    opening: Opening,
    record: Arc<Mutex<NamespaceRead>>,
) -> Option<()> {
    let query = record.lock().query;
    let (offers, mut options) = (offers(query), selecting(query));
    options.resource_version = Version::Any;
    let from = match opening {
        Opening::From(rv) => Some(rv),
        Opening::Within(rv, may_hold) => {
            reads.may_hold = Rv(may_hold);
            Some(rv)
        }
        Opening::StreamingList => None,
        Opening::List => {
            let (offer, reply) = reads.list(&offers, &options)?;
            let codec = Codec::new(&RESOURCE, offer.encoding, false, usize::MAX);
            let body: Vec<_> = reply.body.chunks.try_collect().await.ok()?;
            let list = codec.decode_list(&body.concat()).expect("a list");
            let (objects, rv) = (list.objects.iter(), list.rv.expect("a resourceVersion").0);
            let mut record = record.lock();
            (record.objects, record.from) =
                (Some(objects.map(|it| (Id::of(it), it.rv.0)).collect()), rv);
            Some(rv)
        }
    };
    sleep(Duration::from_millis(fastrand::u64(..4))).await;

    let options = ListOptions {
        watch: true,
        allow_bookmarks: true,
        resource_version: from.map_or(Version::Any, |rv| Version::At(Rv(rv))),
        send_initial_events: from.is_none().then_some(true),
        timeout: fastrand::bool().then(|| Duration::from_millis(fastrand::u64(3_000..20_000))),
        ..options
    };
    let (offer, batches) = reads.watch(&offers, &options)?;
    let codec = Codec::new(&RESOURCE, offer.encoding, false, usize::MAX);
    let (mut batches, pause) = (
        pin!(batches),
        fastrand::choice([0, 0, 20]).expect("a pause"),
    );
    let mut initial = from.is_none().then(Vec::new);
    if let Some(from) = from {
        let mut record = record.lock();
        (record.from, record.is_watched) = (from, true);
    }
    while let Some(batch) = batches.next().await {
        for frame in batch {
            let mut record = record.lock();
            match (decode(&codec, &frame), &mut initial) {
                (Ok(Item::Change(it) | Item::Moved(it)), Some(objects)) => {
                    objects.push((it.id, it.rv))
                }
                (Ok(Item::Bookmark(rv)), Some(objects)) => {
                    objects.sort_by_key(|(id, _)| id.0);
                    (record.objects, record.from, record.is_watched) = (initial.take(), rv, true);
                }
                (Ok(item), _) => record.items.push(item),
                (Err(end), _) => record.end = Some(end),
            }
        }
        sleep(Duration::from_millis(pause)).await;
    }
    record.lock().end.get_or_insert(End::Closed);
    Some(())
}

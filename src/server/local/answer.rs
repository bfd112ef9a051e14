//! Serves a list or a watch from a stand-in's store.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture, stream as streams};
use http::{Response, header, request::Parts};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    present::Presenter,
    store::{Selection, Store, Stored},
};
use crate::{
    merge::{EventType, Key, Rv},
    server::stream,
    upstream::Body,
    wire::{
        ContinueToken, Format, ListMeta, ListOptions, Match, Offer, Resource, Status, Version,
        negotiate,
    },
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

/// Resolves when a watch must end: with the Status for the client, or `None` for a clean end.
pub type Ending = BoxFuture<'static, Option<Status>>;

/// A request that has been understood.
pub struct Question {
    head: Parts,
    resource: Arc<Resource>,
    pub options: ListOptions,
    offer: Offer,
    selection: Selection,
    presenter: Presenter,
}

impl Question {
    pub fn new(
        head: Parts,
        resource: &Arc<Resource>,
        options: ListOptions,
    ) -> Result<Self, Status> {
        let accept = head.headers.get(header::ACCEPT);
        let accept = accept.and_then(|accept| accept.to_str().ok());
        let query = head.uri.query().unwrap_or_default();
        let offers = negotiate(accept.unwrap_or_default(), query, options.watch)?;
        // Protobuf will do only while there is nothing to show.
        let offer = offers
            .into_iter()
            .min_by_key(|offer| offer.encoding.format != Format::Json)
            .ok_or_else(|| Status::not_acceptable("accept application/json"))?;
        let selection = Selection::parse(&options.label_selector, &options.field_selector)
            .map_err(|error| Status::bad_request(error.to_string()))?;
        Ok(Self {
            head,
            resource: resource.clone(),
            presenter: Presenter::new(resource, offer.encoding)?,
            options,
            offer,
            selection,
        })
    }

    /// Refuses a field selector that names any other field, rather than guess at its meaning.
    pub fn require_fields(&self, known: [&str; 2]) -> Result<(), Status> {
        match self.selection.fields().find(|field| !known.contains(field)) {
            Some(field) => Err(Status::bad_request(format!(
                "field label not supported: {field}"
            ))),
            None => Ok(()),
        }
    }

    pub fn list(self, store: &Store) -> Result<Response<Body>, Status> {
        let options = &self.options;
        let token = options.continue_token.as_ref();
        let rv = match (token, options.resource_version, options.version_match) {
            (Some(token), ..) => token.rv.unwrap_or(store.revision()),
            (_, Version::At(rv), Some(Match::Exact)) => rv,
            _ => store.revision(),
        };
        let mut page = store.list_at(rv, &self.selection).ok_or_else(|| Status {
            continue_token: token.map(|token| token_after(None, token.after.name()).encode()),
            ..self.unexplained(rv)
        })?;
        page.retain(|it| token.is_none_or(|token| it.item.name.as_str() > token.after.name()));
        // As upstream does, `resourceVersion=0` ignores the limit.
        let is_paged = token.is_some() || options.resource_version != Version::Any;
        let limit = options.limit.filter(|_| is_paged);
        let remaining = limit.map_or(0, |limit| page.len().saturating_sub(limit.get()));
        page.truncate(page.len() - remaining);

        let last = page.last().filter(|_| remaining > 0);
        let selects = !options.label_selector.is_empty() || !options.field_selector.is_empty();
        let meta = ListMeta {
            rv: Some(rv),
            continue_token: last.map(|last| token_after(Some(rv), &last.item.name)),
            remaining: last.filter(|_| !selects).map(|_| remaining),
        };
        let objects = page.iter().map(|stored| self.presenter.object(stored));
        let objects = objects.collect::<Result<Vec<_>, _>>()?;
        Ok(stream::list(
            self.offer,
            self.presenter.codec.list(meta, objects),
        ))
    }

    pub fn watch(
        self,
        store: watch::Receiver<Store>,
        ending: Ending,
    ) -> Result<Response<Body>, Status> {
        let (mut head, encoding) = (self.head.clone(), self.offer.encoding);
        let (cursor, opening) = self.opening(&store.borrow())?;
        let watcher = Watcher {
            question: self,
            store,
            cursor,
            opening,
            next_bookmark: Instant::now() + BOOKMARK_PERIOD,
            has_sent: false,
            ending: Some(ending),
        };
        let batches = streams::unfold(watcher, |mut watcher| async {
            Some((watcher.next_batch().await?, watcher))
        });
        Ok(stream::respond(&mut head, encoding, batches))
    }

    /// A watch that says nothing but how it ends.
    pub fn silence(mut self, ending: Ending) -> Response<Body> {
        let codec = self.presenter.codec;
        let last = ending.map(move |status| Vec::from_iter(status.map(|it| codec.error(&it))));
        stream::respond(&mut self.head, self.offer.encoding, streams::once(last))
    }

    pub fn unexplained(&self, rv: Rv) -> Status {
        Status::expired(format!(
            "too old resource version: nsmux cannot tell how {} changed after {rv}; list again",
            self.resource
        ))
    }

    /// Where a watch starts in the journal, and what it is sent first.
    fn opening(&self, store: &Store) -> Result<(Rv, Vec<Bytes>), Status> {
        let now = store.revision();
        if !self.options.wants_initial_events() {
            return Ok(match self.options.resource_version {
                Version::At(rv) => (rv, Vec::new()),
                Version::Unset | Version::Any => (now, Vec::new()),
            });
        }
        // In this order, a client that is cut off among them resumes with the rest.
        let mut objects = store.list_at(now, &self.selection).unwrap_or_default();
        objects.sort_by_key(|stored| stored.revision);
        let mut frames = self.frames(objects.into_iter().map(|it| (EventType::Added, it)))?;
        if self.options.allow_bookmarks {
            let ends = self.options.wants_end_bookmark();
            frames.push(self.presenter.codec.bookmark(now, ends));
        }
        Ok((now, frames))
    }

    fn frames(
        &self,
        events: impl IntoIterator<Item = (EventType, Stored)>,
    ) -> Result<Vec<Bytes>, Status> {
        let presenter = &self.presenter;
        let frame = |(kind, stored)| Ok(presenter.codec.event(kind, &presenter.object(&stored)?));
        events.into_iter().map(frame).collect()
    }
}

fn token_after(rv: Option<Rv>, name: &str) -> ContinueToken {
    ContinueToken {
        rv,
        after: Key::new("", name),
        members: 0,
    }
}

struct Watcher {
    question: Question,
    store: watch::Receiver<Store>,
    cursor: Rv,
    opening: Vec<Bytes>,
    next_bookmark: Instant,
    has_sent: bool,
    /// `None` once the watch has ended.
    ending: Option<Ending>,
}

impl Watcher {
    async fn next_batch(&mut self) -> Option<Vec<Bytes>> {
        let outcome = self.next_frames().await?;
        let codec = &self.question.presenter.codec;
        let mut batch = outcome.unwrap_or_else(|status| {
            self.ending = None;
            // Only a 410 makes every client start again.
            vec![codec.error(&Status::expired(status.message))]
        });
        if let Some(first) = batch.first_mut().filter(|_| !self.has_sent) {
            *first = codec.first_frame(first.clone());
            self.has_sent = true;
        }
        Some(batch)
    }

    async fn next_frames(&mut self) -> Option<Result<Vec<Bytes>, Status>> {
        if !self.opening.is_empty() {
            return Some(Ok(std::mem::take(&mut self.opening)));
        }
        self.ending.as_ref()?;
        let mut frames = loop {
            match self.catch_up() {
                Ok(frames) if frames.is_empty() => {}
                Ok(frames) => break frames,
                Err(status) => return Some(Err(status)),
            }
            tokio::select! {
                biased;
                status = self.ending.as_mut()? => {
                    self.ending = None;
                    match status {
                        Some(status) => return Some(Err(status)),
                        None => break Vec::new(),
                    }
                }
                Ok(()) = self.store.changed() => {}
                () = sleep_until(self.next_bookmark) => break Vec::new(),
            }
        };
        // A real object's own version explains nothing here, so a bookmark follows every batch.
        if self.question.options.allow_bookmarks {
            frames.push(self.question.presenter.codec.bookmark(self.cursor, false));
        }
        self.next_bookmark = Instant::now() + BOOKMARK_PERIOD;
        Some(Ok(frames))
    }

    fn catch_up(&mut self) -> Result<Vec<Bytes>, Status> {
        let store = self.store.borrow_and_update();
        let events = store.events_after(self.cursor, &self.question.selection);
        let events = events.ok_or_else(|| self.question.unexplained(self.cursor))?;
        self.cursor = store.revision();
        drop(store);
        self.question.frames(events)
    }
}

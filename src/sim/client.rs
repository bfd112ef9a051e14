//! Makes requests of the cache as a client would, and decodes the replies.

use std::{collections::VecDeque, num::NonZeroUsize, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream::BoxStream};

use super::{
    cluster::{Change, Id, Revision, Selector, Set, Space},
    record::{Accept, End, Item, Listing, Promise, Query},
};
use crate::{
    cache::Target,
    merge::Gone,
    object::Rv,
    wire::{
        Codec, ContinueToken, Decoded, Encoding, Format, ListOptions, Match, Offer, Resource,
        Status, Version, all_of,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    List,
    Pages(usize),
    NotOlderThan(Revision),
    Exact(Revision),
    /// A watch that begins with the objects. Only a `streaming` client knows where they end.
    Snapshot {
        streaming: bool,
        not_older_than: Option<Revision>,
    },
    Resume,
}

pub struct Reply {
    pub is_metadata: bool,
    pub listing: Option<Listing>,
    pub stream: Option<Stream>,
}

pub struct Stream {
    codec: Codec,
    batches: BoxStream<'static, Vec<Bytes>>,
    /// Sent by nsmux, and not yet read.
    pub unread: VecDeque<Result<Item, End>>,
}

pub struct Request {
    pub target: Target,
    pub resource: Resource,
    pub query: Query,
    pub ask: Ask,
    pub from: Revision,
    pub timeout: Option<Duration>,
    pub cached_reads: bool,
}

impl Request {
    pub async fn send(self) -> Result<Reply, Status> {
        let version = |rv: Revision| {
            if rv == 0 {
                Version::Any
            } else {
                Version::At(Rv(rv))
            }
        };
        let latest = if self.cached_reads {
            Promise::OwnWrites
        } else {
            Promise::Fresh
        };
        let (resource_version, promise) = match self.ask {
            Ask::List
            | Ask::Pages(_)
            | Ask::Snapshot {
                not_older_than: None,
                ..
            } => (Version::Unset, latest),
            Ask::NotOlderThan(rv)
            | Ask::Snapshot {
                not_older_than: Some(rv),
                ..
            } => (version(rv), Promise::Any),
            Ask::Exact(rv) => (version(rv), Promise::Exact),
            Ask::Resume => (version(self.from), Promise::Any),
        };
        let options = ListOptions {
            resource_version,
            version_match: (promise == Promise::Exact).then_some(Match::Exact),
            allow_bookmarks: true,
            timeout: self.timeout,
            ..selecting(self.query)
        };
        let oldest = if let Version::At(rv) = resource_version {
            rv.0
        } else {
            0
        };
        let listing = Listing {
            promise,
            served: 0,
            rv: 0,
            oldest,
            objects: Vec::new(),
            skipped: Set(0),
        };
        match self.ask {
            Ask::Resume => self.watch(options, None).await,
            Ask::Snapshot { .. } => self.watch(options, Some(listing)).await,
            _ => self.list(options, listing).await,
        }
    }

    async fn list(self, mut options: ListOptions, mut listing: Listing) -> Result<Reply, Status> {
        if let Ask::Pages(size) = self.ask {
            options.limit = NonZeroUsize::new(size);
        }
        loop {
            let (offer, reply) = self.target.list(&offers(self.query), &options).await?;
            let body = reply.body.chunks.try_collect::<Vec<_>>().await?.concat();
            let codec = Codec::new(&self.resource, offer.encoding, false, usize::MAX);
            let page = codec.decode_list(&body).expect("a list");
            let rv = page.rv.expect("a resourceVersion").0;
            assert!(
                listing.rv == 0 || listing.rv == rv,
                "the pages of a list differ in revision"
            );
            listing.rv = rv;
            listing.objects.extend(
                page.objects
                    .iter()
                    .map(|object| (Id::of(object), object.rv.0)),
            );
            listing.skipped.0 |= skipped(&reply.warnings).0;

            let text = String::from_utf8(body).expect("JSON");
            let Some((_, rest)) = text.split_once(r#""continue":""#) else {
                let is_metadata = offer.encoding == Encoding::METADATA;
                return Ok(Reply {
                    is_metadata,
                    listing: Some(listing),
                    stream: None,
                });
            };
            let (token, _) = rest.split_once('"').expect("a string");
            options.continue_token = Some(ContinueToken::decode(token)?);
            // Anything may happen between two pages.
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..4))).await;
        }
    }

    async fn watch(
        self,
        mut options: ListOptions,
        mut listing: Option<Listing>,
    ) -> Result<Reply, Status> {
        (options.watch, options.send_initial_events) = (true, listing.as_ref().map(|_| true));
        let (offer, reply) = self.target.watch(&offers(self.query), &options).await?;
        let was_refused = matches!(reply.batches, futures::future::Either::Right(_));
        let codec = Codec::new(&self.resource, offer.encoding, false, usize::MAX);
        let mut stream = Stream {
            codec,
            batches: reply.batches.boxed(),
            unread: VecDeque::new(),
        };
        if was_refused {
            stream.fill();
        }
        while listing.is_some() && !matches!(stream.unread.back(), Some(Ok(Item::Bookmark(_)))) {
            let batch = stream
                .batches
                .next()
                .await
                .expect("the end of the snapshot");
            stream
                .unread
                .extend(batch.iter().map(|frame| decode(&stream.codec, frame)));
            if let Some(Err(End::Gone(cause @ (Gone::CacheFull | Gone::BrokenOff)))) =
                stream.unread.back()
            {
                return Err(Status::unavailable(cause.to_string()));
            }
        }
        for item in &mut stream.unread {
            *item = match (*item, &mut listing) {
                (Err(End::Gone(cause)), None) => Err(End::Refused(cause)),
                (Ok(Item::Change(change) | Item::Moved(change)), Some(listing)) => {
                    listing.objects.push((change.id, change.rv));
                    Ok(Item::Initial(change.id, change.rv))
                }
                (Ok(Item::Bookmark(rv)), Some(listing)) => {
                    listing.objects.sort_by_key(|(id, _)| id.0);
                    (listing.rv, listing.skipped) = (rv, skipped(&reply.warnings));
                    Ok(Item::Synced(rv))
                }
                other => panic!("a watch opens with {other:?}"),
            };
        }
        if let Ask::Snapshot {
            streaming: false, ..
        } = self.ask
        {
            stream.unread.pop_back();
        }
        Ok(Reply {
            is_metadata: offer.encoding == Encoding::METADATA,
            listing,
            stream: Some(stream),
        })
    }
}

impl Stream {
    /// `None` if nsmux has nothing to say at present.
    pub fn read(&mut self) -> Option<Result<Item, End>> {
        if self.unread.is_empty() {
            self.fill();
        }
        self.unread.pop_front()
    }

    fn fill(&mut self) {
        match tokio::task::unconstrained(self.batches.next()).now_or_never() {
            Some(Some(batch)) => self
                .unread
                .extend(batch.iter().map(|frame| decode(&self.codec, frame))),
            Some(None) => self.unread.push_back(Err(End::Closed)),
            None => {}
        }
    }
}

pub fn offers(query: Query) -> Vec<Offer> {
    let first = match query.accept {
        Accept::Json => None,
        Accept::MetadataOrJson => Some(Encoding::METADATA),
        Accept::ProtobufOrJson => Some(Encoding {
            format: Format::Protobuf,
            ..Encoding::JSON
        }),
    };
    first
        .into_iter()
        .chain([Encoding::JSON])
        .map(Offer::from)
        .collect()
}

pub fn selecting(
    Query {
        selector, spelling, ..
    }: Query,
) -> ListOptions {
    let (labels, fields) = match selector {
        Selector::Everything => ("", ""),
        Selector::Label => ("x=y", ""),
        Selector::Field => ("", "spec.x=y"),
    };
    let (more_labels, more_fields) = match spelling {
        0 => Default::default(),
        odd if odd % 2 == 1 => (format!("!unused{odd}"), String::new()),
        even => (String::new(), format!("metadata.name!=unused{even}")),
    };
    ListOptions {
        label_selector: all_of([labels, &more_labels]),
        field_selector: all_of([fields, &more_fields]),
        ..ListOptions::default()
    }
}

pub fn decode(codec: &Codec, frame: &[u8]) -> Result<Item, End> {
    if let Some(change) = Change::from_frame(frame) {
        return Ok(Item::Change(change));
    }
    match codec.decode_event(frame).expect("an event") {
        Decoded::Event(event) => {
            let change = Change {
                kind: event.kind,
                id: Id::of(&event.object),
                rv: event.object.rv.0,
            };
            Ok(match Change::is_told_by(&event) {
                true => Item::Change(change),
                false => Item::Moved(change),
            })
        }
        Decoded::Bookmark(rv) => Ok(Item::Bookmark(rv.0)),
        // From upstream, to a watch of one namespace.
        Decoded::Error(status) if !status.message.ends_with("list again") => {
            Err(match status.code {
                410 => End::Gone(Gone::Upstream),
                _ => End::Closed,
            })
        }
        Decoded::Error(status) => {
            assert_eq!(
                status.code, 410,
                "only a 410 makes every client start again"
            );
            Err(End::Gone(cause(&status.message)))
        }
    }
}

fn cause(message: &str) -> Gone {
    use Gone::*;
    let all = [
        TooOld,
        Evicted,
        FellBehind,
        Upstream,
        Idle,
        Forbidden,
        Unreachable,
        ResourceRemoved,
        SetChanged,
        Restored,
        CacheFull,
        BadEvent,
        HeldTooLong,
        IncompleteList,
        BrokenOff,
        TaskEnded,
        NotAcceptable,
    ];
    let found = all
        .into_iter()
        .find(|cause| message.starts_with(&cause.to_string()));
    found.unwrap_or_else(|| panic!("an unknown cause: {message}"))
}

fn skipped(warnings: &[String]) -> Set {
    let names = warnings
        .iter()
        .filter_map(|text| text.split_once("forbidden namespaces: "));
    let spaces = names
        .flat_map(|(_, names)| names.split(", "))
        .filter_map(Space::named);
    Set::of(&Vec::from_iter(spaces))
}

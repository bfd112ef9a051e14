//! Answers a read that names a namespace from a running feed, if that can be done exactly. Every
//! function gives `None` otherwise, and the request goes upstream.
//!
//! The client may take these resourceVersions to the API server, so they are the namespace's own.

use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;

use super::{
    initial_events,
    list::{self, ListReply},
    namespace_watcher::NamespaceWatcher,
};
use crate::{
    cache::{
        source::{reader::Reader, snapshot::Listed},
        state::{
            feed_handle::FeedHandle, narrowing::Narrowing, open_queries::Selectors,
            resource::ResourceCache, scope::Scope,
        },
    },
    merge::{Feed, Order},
    object::{Key, Namespace, Rv, Snapshot, Source},
    wire::{Encoding, Format, ListOptions, Offer, Resource, Shape, Version},
};

pub struct OneNamespace {
    pub(in crate::cache) cache: Arc<ResourceCache>,
    pub(in crate::cache) resource: Arc<Resource>,
    pub(in crate::cache) namespace: Namespace,
    /// Of a watch, as [`Target::safe_start`](super::target::Target::safe_start) tells.
    pub may_hold: Rv,
}

/// A feed that holds all that a request selects.
struct Found<'a> {
    offer: Offer,
    /// Asks upstream for the same as the request.
    reader: &'a Reader,
    narrowing: Narrowing,
    handle: &'a Arc<FeedHandle>,
    feed: &'a Feed,
    member: &'a Source,
}

impl OneNamespace {
    /// An object at `resourceVersion=0`. One that is missing may just have been created.
    pub fn get(&self, name: &str, offers: &[Offer]) -> Option<(Offer, Bytes)> {
        let key = Key::new(self.namespace.as_str(), name);
        self.with_feed(offers, &ListOptions::default(), |found| {
            let object = found.narrowing.cut(found.feed.get(&key)?).ok()?;
            Some((found.offer, found.reader.spec.codec.object(&object)))
        })
    }

    pub fn list(&self, offers: &[Offer], options: &ListOptions) -> Option<(Offer, ListReply)> {
        if options.resource_version != Version::Any || options.continue_token.is_some() {
            return None;
        }
        self.with_feed(offers, options, |found| {
            let reply = list::unpaged(&self.cache, self.snapshot(&found)?, Vec::new());
            Some((found.offer, reply))
        })
    }

    /// Each item is whole frames.
    pub fn watch(
        &self,
        offers: &[Offer],
        options: &ListOptions,
    ) -> Option<(Offer, impl Stream<Item = Vec<Bytes>> + use<>)> {
        // One namespace is in order by itself, and would only be held up.
        if self.cache.context.rules.order == Order::Strict {
            return None;
        }
        self.with_feed(offers, options, |found| {
            let (from, listed) = match (options.resource_version, options.wants_initial_events()) {
                (Version::At(from), false) => (from, None),
                (Version::Unset, _) | (Version::Any, false) => return None,
                (oldest, true) => {
                    let listed = self.snapshot(&found)?;
                    let rv = listed.snapshot.rv;
                    (rv >= oldest.or_zero()).then_some((rv, Some(listed)))?
                }
            };
            let end = options.wants_end_bookmark().then_some(true);
            let evictor = &self.cache.context.evictor;
            let watcher = NamespaceWatcher {
                cache: self.cache.clone(),
                namespace: Source::Namespace(self.namespace.clone()),
                members: found.feed.members().clone(),
                member: found.member.clone(),
                initial: listed.map(|listed| initial_events::whole(evictor, listed, end)),
                cursor: found.feed.cursor_above(found.member, from, self.may_hold)?,
                feed: found.handle.clone(),
                narrowing: found.narrowing,
                reader: found.reader.clone(),
                _slot: self.cache.context.watchers.charge(1).ok()?,
            };
            Some((found.offer, watcher.stream(from, options)))
        })
    }

    fn snapshot(&self, found: &Found) -> Option<Arc<Listed>> {
        let rv = found.feed.exact_rv(found.member)?;
        let namespace = Source::Namespace(self.namespace.clone());
        let objects = found.feed.objects_in(&namespace);
        let objects = objects.filter(|object| found.narrowing.selects(object));
        let listed = Listed {
            snapshot: Snapshot::exact(rv, objects.cloned().collect()),
            ..Listed::empty(found.reader, found.handle.codec(), Some(rv))
        };
        found.narrowing.cut_list(listed, None).ok()
    }

    fn with_feed<T>(
        &self,
        offers: &[Offer],
        options: &ListOptions,
        answer: impl Fn(Found) -> Option<T>,
    ) -> Option<T> {
        self.cache.follow_scope();
        let selectors = Selectors::of(&self.resource, options);
        let namespace = Source::Namespace(self.namespace.clone());
        let reader = |offer: &Offer| {
            let whole = Scope::default();
            (
                *offer,
                self.cache
                    .reader(&whole, &self.resource, &selectors, offer.encoding),
            )
        };
        let choices: Vec<_> = offers.iter().take(2).map(reader).collect();
        self.cache
            .find_in_feeds(&namespace, |handle, feed, member| {
                let choice = choices.iter().find(|(offer, _)| !is_refused(offer, handle));
                let (offer, reader) = choice.filter(|(offer, _)| !offer.yaml)?;
                let narrowing = Narrowing::between(&handle.query.reader, reader)?;
                answer(Found {
                    offer: *offer,
                    reader,
                    narrowing,
                    handle,
                    feed,
                    member,
                })
            })
    }
}

/// Whether the API server would pass this offer over for the client's next.
fn is_refused(offer: &Offer, feed: &FeedHandle) -> bool {
    let Encoding { format, shape } = offer.encoding;
    (format, shape) == (Format::Protobuf, Shape::Object) && feed.codec().is_custom_resource()
}

//! What a request can ask of one resource in one set.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::timeout;

use super::{
    list::{self, ListReply},
    one_namespace::OneNamespace,
    watch::{self, WatchReply},
};
use crate::{
    cache::{
        read::revision,
        source::failure::Failure,
        state::{
            open_queries::Selectors,
            query::{Query, QueryGuard},
            resource::ResourceCache,
        },
    },
    merge::{Gone, NamespaceStart},
    object::{Namespace, Rv, Source},
    wire::{Encoding, ListOptions, Offer, Resource, Status},
};

const LONG_WAIT: Duration = Duration::from_secs(5);

pub struct Target {
    pub(in crate::cache) cache: Arc<ResourceCache>,
    pub(in crate::cache) resource: Arc<Resource>,
}

impl Target {
    /// `offers` are the encodings that the client accepts, best first.
    pub async fn list(
        &self,
        offers: &[Offer],
        options: &ListOptions,
    ) -> Result<(Offer, ListReply), Status> {
        let answer =
            |query: QueryGuard| async move { list::list(&self.cache, &query, options).await };
        self.negotiate(offers, options, answer).await
    }

    pub async fn watch(
        &self,
        offers: &[Offer],
        options: &ListOptions,
    ) -> Result<(Offer, WatchReply), Status> {
        self.negotiate(offers, options, |query| {
            watch::watch(&self.cache, query, options)
        })
        .await
    }

    pub fn in_namespace(self, namespace: Namespace) -> OneNamespace {
        OneNamespace {
            cache: self.cache,
            resource: self.resource,
            namespace,
            may_hold: Rv(0),
        }
    }

    /// Where a watch of one namespace has to start if the client says
    /// `from`. That is lower if it is a cached list's resourceVersion, and the list lacked a change.
    pub async fn safe_start(
        &self,
        namespace: Namespace,
        from: Rv,
    ) -> Result<Result<NamespaceStart, Gone>, Status> {
        if self.cache.may_be_earlier_list(from) {
            self.read_revision().await?;
        }
        Ok(watch::safe_start(&self.cache, &Source::Namespace(namespace), from).await)
    }

    /// The first revision that is read tells how far an earlier process can have come. The sooner
    /// that is, the less a list has to wait for the cluster to move on.
    pub async fn read_revision(&self) -> Result<(), Status> {
        let read = |query: QueryGuard| async move {
            let generation = revision::generation(&self.cache, &query).await?;
            revision::read_revision(&self.cache, &query, &generation).await
        };
        self.negotiate(&[Encoding::JSON.into()], &ListOptions::default(), read)
            .await
            .map(drop)
    }

    /// Makes it known if the answer is slow to come, or is one that clients retry in silence.
    async fn observe<T>(
        &self,
        query: &Query,
        options: &ListOptions,
        answer: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let (mut answer, verb) = (
            Box::pin(answer),
            if options.watch { "watch" } else { "list" },
        );
        loop {
            match timeout(LONG_WAIT, &mut answer).await {
                Ok(answer) => {
                    self.cache.note_answer(query, verb, answer.as_ref().err());
                    return answer;
                }
                Err(_) => self.cache.note_wait(query, verb),
            }
        }
    }

    /// Only upstream knows which encodings a kind has, so each is tried until it does not say 406.
    async fn negotiate<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        offers: &[Offer],
        options: &ListOptions,
        answer: impl Fn(QueryGuard) -> F,
    ) -> Result<(Offer, T), Status> {
        self.cache.follow_scope();
        let selectors = Selectors::of(&self.resource, options);
        let mut refused = Vec::new();
        let mut refusal = Status::not_acceptable("none of the accepted media types can be served");
        while let Some((offer, guard)) =
            self.cache
                .query(&self.resource, &selectors, offers, &refused)?
        {
            let query = Arc::clone(&guard);
            query.has_clients.store(true, Ordering::Relaxed);
            let failure = match self.observe(&query, options, answer(guard)).await {
                Ok(reply) => return Ok((offer, reply)),
                Err(failure) => failure,
            };
            if query.closed.get().is_none() {
                self.cache.handle_failure(&query, &failure);
            }
            refusal = self.cache.with_advice(failure);
            if refusal.code != 406 {
                break;
            }
            refused.push(offer.encoding);
        }
        Err(refusal)
    }
}

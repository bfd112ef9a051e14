//! One query's reads of one source at a time.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    budget::{Budget, Charge},
    failure::Failure,
    lister_watcher::{At, Events, ListerWatcher, QuerySpec, ReadError},
};
use crate::{
    backoff::Backoff,
    object::{Object, Rv, Source},
    wire::{Codec, DecodeError, Encoding, List},
};

#[derive(Clone)]
pub struct Reader {
    pub upstream: Arc<dyn ListerWatcher>,
    pub bytes: Arc<Budget>,
    pub spec: QuerySpec,
}

pub struct OpenWatch {
    pub events: Events,
    pub opened: Instant,
    pub timeout: Duration,
    /// The highest resourceVersion that it has brought, or the one that it began from.
    pub last_rv: Rv,
}

impl Reader {
    pub fn in_encoding(&self, encoding: Encoding) -> Self {
        let mut reader = self.clone();
        reader.spec.codec = Codec::new(&self.spec.resource, encoding, false, usize::MAX);
        reader
    }

    pub async fn list(&self, source: &Source, at: At) -> Result<(List, Charge), Failure> {
        let list = self.first_page(source, at, None).await?;
        if list.more {
            let error = DecodeError::Malformed("it is paged, though no limit was given");
            return Err(self.failure("list", source, ReadError::Unreadable(error)));
        }
        let charge = self
            .bytes
            .charge(list.objects.iter().map(Object::weight).sum())?;
        Ok((list, charge))
    }

    /// Sits out brief throttling: a client's retry would repeat every other source's list too.
    pub async fn first_page(
        &self,
        source: &Source,
        at: At,
        limit: Option<usize>,
    ) -> Result<List, Failure> {
        const BRIEF: Duration = Duration::from_secs(2);
        let (mut backoff, mut retries) = (Backoff::default(), 0..2);
        loop {
            let error = match self.upstream.list(&self.spec, source, at, limit).await {
                Ok(list) => return Ok(list),
                Err(error) => error,
            };
            let over_budget = matches!(error, ReadError::OverBudget(_));
            let failure = self.failure("list", source, error);
            let wait = failure.status.retry_after;
            if over_budget
                || failure.status.code != 429
                || wait > Some(BRIEF)
                || retries.next().is_none()
            {
                return Err(failure);
            }
            sleep(backoff.next(wait)).await;
        }
    }

    pub async fn watch(
        &self,
        source: &Source,
        from: Rv,
        timeout: Duration,
    ) -> Result<OpenWatch, Failure> {
        let timeout = timeout.min(self.upstream.longest_watch());
        let timeout = Duration::from_secs(timeout.as_secs().max(1));
        let events = self.upstream.watch(&self.spec, source, from, timeout).await;
        Ok(OpenWatch {
            events: events.map_err(|error| self.failure("watch", source, error))?,
            opened: Instant::now(),
            timeout,
            last_rv: from,
        })
    }

    pub fn failure(&self, verb: &str, source: &Source, error: ReadError) -> Failure {
        Failure::of_read(verb, &self.spec.resource, source, error)
    }
}

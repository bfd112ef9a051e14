//! Operations that plan a request, and take from memory what the plan says, under one lock.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use super::{
    context::now,
    feed_handle::FeedHandle,
    locked::State,
    narrowing::Narrowing,
    plan::{Facts, Need, Plan, plan},
    query::Query,
    resource::ResourceCache,
};
use crate::{
    cache::source::{failure::Failure, snapshot::Listed},
    merge::{Cursor, FeedId, Gone, ReadGeneration},
    object::{Rv, Source},
};

/// Why a request cannot go on at present.
pub enum NotNow {
    Failed(Failure),
    /// The access to some namespace has yet to be probed.
    Untested,
    /// Look again after the next change, or at this time.
    Wait(Option<Instant>),
}

/// A plan that has no more to wait for.
pub enum Step {
    Memory(Box<Place>),
    Fresh(Rv),
    Exact(Rv),
    Expired(Gone),
}

/// Where a request stands in a feed.
pub struct Place {
    pub feed: Arc<FeedHandle>,
    pub narrowing: Narrowing,
    pub cursor: Cursor,
    /// What the query selects of the store, if the request wants the objects.
    pub stored: Option<Listed>,
}

impl ResourceCache {
    /// The members to read, once no set change is under way.
    pub fn settled_generation(&self, query: &Query) -> Result<ReadGeneration, NotNow> {
        self.with(|state| {
            state.require_sources(query)?;
            match state.index.is_paused(query.id) {
                true => Err(NotNow::Wait(None)),
                false => Ok(state.index.generation()),
            }
        })
    }

    /// Chooses how to answer a request that `arrived` then.
    pub fn admit(&self, query: &Query, need: Need, arrived: Instant) -> Result<Step, NotNow> {
        self.with(|state| {
            state.require_sources(query)?;
            let facts = state.facts(query, need, arrived);
            match plan(&state.index, need, &facts) {
                Plan::Wait(until) => Err(NotNow::Wait(until)),
                Plan::Memory(feed) => (state.take_place(query, feed, need, &facts))
                    .map(|place| Step::Memory(Box::new(place)))
                    .ok_or(NotNow::Wait(None)),
                Plan::Fresh(oldest) => Ok(Step::Fresh(oldest)),
                Plan::Exact(rv) => Ok(Step::Exact(rv)),
                Plan::Expired(cause) => Ok(Step::Expired(cause)),
            }
        })
    }
}

impl State {
    fn require_sources(&self, query: &Query) -> Result<(), NotNow> {
        if let Some(failure) = query.closed.get() {
            return Err(NotNow::Failed(failure.clone()));
        } else if self.has_untested() {
            return Err(NotNow::Untested);
        }
        self.require_a_source()
            .map_err(|status| NotNow::Failed(status.into()))
    }

    fn facts(&mut self, query: &Query, need: Need, arrived: Instant) -> Facts {
        Facts {
            query: query.id,
            arrived,
            now: now(),
            is_table: query.is_table(),
            is_cut_off: (self.running_for(query.id)).is_some_and(|feed| !feed.troubles.is_empty()),
            refused: Rv(query.refused.load(Ordering::Relaxed)),
            safe_start: match need {
                Need::Changes(from) => self.safe_start(Some(query.id), from, &Source::all()),
                _ => None,
            },
        }
    }

    fn take_place(
        &mut self,
        query: &Query,
        id: FeedId,
        need: Need,
        facts: &Facts,
    ) -> Option<Place> {
        let feed = self.running.get(&id)?.handle.clone();
        let (narrowing, index) = (feed.narrowing(query)?, &mut self.index);
        let (cursor, stored) = match need {
            Need::State { as_events, .. } => {
                let selected = |object: &_| narrowing.selects(object);
                let (snapshot, cursor) = index.list_from_store(query.id, as_events, selected)?;
                let empty = Listed::empty(&query.reader, feed.codec(), Some(snapshot.rv));
                (cursor, Some(Listed { snapshot, ..empty }))
            }
            Need::Changes(from) => {
                let lowest = facts.safe_start.map_or(from, |start| start.rv);
                (index.watch_from(query.id, from, lowest)?, None)
            }
            Need::ChangesAfterSnapshot { rv, newest } => {
                (index.watch_after_snapshot(query.id, rv, newest)?, None)
            }
            Need::StateAt { .. } => return None,
        };
        Some(Place {
            feed,
            narrowing,
            cursor,
            stored,
        })
    }
}

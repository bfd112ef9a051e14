//! Who waits for a source's progress: held events, a set change, and watches that cannot go on.

use std::time::Instant;

use crate::{
    merge::{
        cached_lists::SafeStart,
        feed::Feed,
        journal::cursor::{Cursor, Delivery, Viewer},
        rules::{Gone, Order},
    },
    object::{Key, Namespace, Rv, Source},
};

impl Feed {
    /// The resourceVersion that something waits for the source to pass.
    pub fn awaited(&self, source: &Source) -> Option<Rv> {
        let held = self
            .sequencer
            .highest()
            .filter(|_| self.rules.order == Order::Strict);
        let requested =
            [source, &Source::all()].map(|it| self.requests(it).next_back().map(|(rv, _)| rv));
        let awaited = requested
            .into_iter()
            .chain([held, self.awaited_to_leave(source)])
            .max()?;
        awaited.filter(|_| {
            self.progress
                .complete(source)
                .is_some_and(|rv| Some(rv) < awaited)
        })
    }

    pub fn has_waiters(&self) -> bool {
        self.held_since().is_some() || !self.requested.is_empty()
    }

    /// Since when events or watches have waited for the source.
    pub fn awaited_since(&self, source: &Source) -> Option<Instant> {
        let requested = self.requests(source).map(|(_, since)| since);
        self.awaited(source)
            .and(requested.chain(self.held_since()).min())
    }

    /// Asks for proof that the source is complete up to `rv`.
    pub fn request(&mut self, source: Source, rv: Rv, now: Instant) {
        self.requested.entry((source, rv)).or_insert(now);
        self.drop_met_requests();
    }

    pub fn is_requested(&self, source: &Source, rv: Rv) -> bool {
        self.requested.contains_key(&(source.clone(), rv))
    }

    fn requests(&self, source: &Source) -> impl DoubleEndedIterator<Item = (Rv, Instant)> {
        let own = self
            .requested
            .range((source.clone(), Rv(0))..=(source.clone(), Rv::MAX));
        own.map(|((_, rv), since)| (*rv, *since))
    }

    pub(super) fn drop_met_requests(&mut self) {
        let mut requested = std::mem::take(&mut self.requested);
        let met = requested.extract_if(.., |(source, rv), _| !self.is_behind(source, *rv));
        self.tally.proofs += met.count() as u64;
        self.requested = requested;
    }

    /// Whether the journal may yet get a change of the source up to `rv`.
    fn is_behind(&self, source: &Source, rv: Rv) -> bool {
        self.low_mark < rv
            && (source.is_all() || self.released_through(source).is_some_and(|it| it < rv))
    }

    /// Whether [`Self::awaited`] may have an answer, without asking every source.
    pub fn may_await(&self) -> bool {
        self.is_paused() || (self.rules.order == Order::Strict && self.held_since().is_some())
    }

    /// For a watch that this feed does not serve, which starts from one of its cached lists.
    pub(in crate::merge) fn safe_start(
        &mut self,
        from: Rv,
        watched: &Source,
        now: Instant,
    ) -> Option<SafeStart> {
        let complete = if watched.is_all() || self.members.first().is_some_and(Source::is_all) {
            self.low_mark
        } else {
            self.released_through(watched).unwrap_or(from)
        };
        let start = self.cached_lists.safe_start(from, watched, complete)?;
        if start.may_rise {
            let asked = self
                .members
                .get(watched)
                .cloned()
                .unwrap_or_else(Source::all);
            self.request(asked, from, now);
        }
        Some(start)
    }

    pub(super) fn released_through(&self, source: &Source) -> Option<Rv> {
        let waiting = self.sequencer.events_from(source).next();
        let below_waiting = waiting.map_or(Rv::MAX, |event| event.object.rv.previous());
        Some(self.progress.complete(source)?.min(below_waiting))
    }

    /// What the watcher gets next, or `None` if it has caught up. After [`Delivery::Held`], pass
    /// that to [`Self::request`].
    pub fn read(
        &self,
        cursor: &mut Cursor,
        viewer: &mut impl Viewer,
        now: Instant,
    ) -> Result<Option<Delivery>, Gone> {
        let lagging = |key: &Key, rv| {
            let holders = [
                Source::all(),
                Source::Namespace(Namespace::new(key.namespace())),
                Source::Name(key.name().into()),
            ];
            holders
                .into_iter()
                .find(|it| self.members.contains(it) && self.is_behind(it, rv))
        };
        let delivery = self.journal.read(cursor, viewer, lagging)?;
        if let Some(Delivery::Held(source, rv)) = &delivery
            && let Some(since) = self.requested.get(&(source.clone(), *rv))
            && *since + self.rules.strict_wait <= now
        {
            return Err(Gone::HeldTooLong);
        }
        Ok(delivery)
    }
}

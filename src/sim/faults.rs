//! What a schedule does to the API server, and how that goes on the record.

use super::{
    api_server::Server,
    cluster::{Set, Space},
    nsmux::Setup,
    record::{Record, Time, Trouble},
};
use crate::{cache::ReadError, wire::Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Stall(Space, bool),
    /// Breaks the namespace's watches, or ends them with this code.
    Cut(Space, Option<u16>),
    Answer(Space, Option<u16>),
    Outage(bool),
    WatchCacheLags(bool),
    RefuseMetadata(bool),
    /// Compacts all but so many revisions, and empties the watch cache of them.
    Compact(u64),
    Restart,
}

impl Fault {
    pub fn strike(self, server: &mut Server) {
        let broken = ReadError::Lost(Status::unavailable("the connection broke"));
        match self {
            Self::Stall(space, on) => server.stalled = server.stalled.with(space, on),
            Self::Cut(space, None) => server.cut(Set::of(&[space]), &broken),
            Self::Cut(space, Some(code)) => server.cut(
                Set::of(&[space]),
                &Status::with_code(code, "no more").into(),
            ),
            Self::Answer(space, code) => server.errors[space.0] = code,
            Self::Outage(on) => {
                server.is_down = on;
                server.cut(Set(if on { u8::MAX } else { 0 }), &broken);
            }
            Self::WatchCacheLags(true) if server.habits.watch_cache => {
                server
                    .cache_stopped_at
                    .get_or_insert(server.cluster.revision);
            }
            Self::WatchCacheLags(_) => server.cache_stopped_at = None,
            Self::RefuseMetadata(on) => server.refuses_metadata = on,
            Self::Compact(kept) => {
                let revision = server.cluster.revision.saturating_sub(kept);
                server.forgotten = server.forgotten.max(revision);
            }
            Self::Restart => {}
        }
    }

    pub fn note(self, record: &mut Record, setup: &Setup, now: Time) {
        match self {
            Self::Stall(space, on) => record.switch(Trouble::Stall, Some(space), on, now),
            Self::Cut(_, Some(0 | 410)) => record.note(Trouble::HistoryLost, now),
            Self::Cut(..) => record.note(Trouble::Cut, now),
            Self::Answer(space, code) => {
                let mut switch = |kind, on| record.switch(kind, Some(space), on, now);
                switch(Trouble::Forbidden, code == Some(403));
                switch(Trouble::NotFound, code == Some(404));
                switch(Trouble::Failing, code > Some(403));
                // That is how a lagging watch cache answers an exact list.
                switch(Trouble::Lag, code == Some(504));
                record.skippable.0 |=
                    u8::from(code == Some(403) && setup.skip_forbidden) << space.0;
            }
            Self::Outage(on) => record.switch(Trouble::Failing, None, on, now),
            Self::WatchCacheLags(on) => {
                record.switch(Trouble::Lag, None, on && setup.habits.watch_cache, now)
            }
            Self::RefuseMetadata(on) => record.switch(Trouble::NoMetadata, None, on, now),
            Self::Compact(_) => record.note(Trouble::Compaction, now),
            Self::Restart => record.note(Trouble::Restart, now),
        }
    }
}

/// With the troubles that the setup has from the start.
pub fn first_record(setup: &Setup) -> Record {
    let mut record = Record::new(setup.order, setup.set);
    for (kind, on) in [
        (Trouble::StillRevision, !setup.habits.busy),
        (Trouble::SmallJournal, setup.journal_bytes < usize::MAX),
        (Trouble::SmallCache, setup.cache_bytes.is_some()),
        (Trouble::FewFeeds, setup.feeds.is_some()),
    ] {
        record.switch(kind, None, on, 0);
    }
    record
}

//! Tells every feed of the writes that pass through nsmux, also those feeds that are yet to start.

use std::time::Instant;

use crate::merge::{
    index::ResumeIndex,
    rules::LIST_PATIENCE,
    write::{Outcome, Write, WriteId},
};

/// How many finished writes are kept for feeds that start from an earlier list.
const RECENT_WRITES: usize = 1024;

impl ResumeIndex {
    pub fn handle_write_began(&mut self, write: Write) {
        for (_, feed) in self.feeds.values_mut() {
            feed.handle_write_began(&write);
        }
        self.pending_writes.insert(write.id, write);
    }

    pub fn handle_write_ended(&mut self, id: WriteId, outcome: &Outcome, now: Instant) {
        let Some(write) = self.pending_writes.remove(&id) else {
            return;
        };
        for (_, feed) in self.feeds.values_mut() {
            feed.handle_write_ended(&write, outcome, now);
        }
        if let Outcome::Wrote { rv, .. } = outcome {
            self.highest_written = self.highest_written.max(*rv);
        }
        // Even with no query open, a watch may resume from before the write within the cap.
        let lifetime = if self.queries.is_empty() {
            self.rules.write_wait
        } else {
            LIST_PATIENCE.max(self.rules.write_wait)
        };
        let recent = &mut self.recent_writes;
        while recent
            .pop_front_if(|(.., ended)| *ended + lifetime < now)
            .is_some()
        {}
        if write.ordered && !matches!(outcome, Outcome::Unchanged) {
            if recent.len() == RECENT_WRITES {
                recent.pop_front();
            }
            recent.push_back((write, outcome.clone(), now));
        }
    }
}

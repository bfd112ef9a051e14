//! Follows the objects that a list hid from a feed, because they had come and gone.

use tokio::time::Instant;

use super::{
    cluster::{Change, Revision, Space},
    record::{Hidden, micros},
};
use crate::{cache::QuerySpec, object::EventType, wire::Encoding};

/// Tells feeds apart: their selectors, and their encoding.
pub type QueryKey = ([String; 2], Encoding);

pub fn query_key(spec: &QuerySpec) -> QueryKey {
    let selectors = [&spec.label_selector, &spec.field_selector];
    (selectors.map(String::clone), spec.codec.encoding())
}

pub struct Proofs {
    began: Instant,
    pub hidden: Vec<(QueryKey, Hidden)>,
}

impl Proofs {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            hidden: Vec::new(),
        }
    }

    /// The namespace was listed at `rv`, while the feed had yet to get the `unsent` changes.
    pub fn note(&mut self, query: &QueryKey, space: Space, unsent: &[Change], rv: Revision) {
        let of_kind = |kind| {
            unsent
                .iter()
                .filter(move |it| it.kind == kind && it.id.space() == space && it.rv <= rv)
        };
        for came in of_kind(EventType::Added) {
            let went =
                of_kind(EventType::Deleted).find(|went| went.id == came.id && went.rv > came.rv);
            let hidden = went.map(|went| Hidden {
                id: came.id,
                came: came.rv,
                went: went.rv,
                at: micros(self.began.elapsed()),
                was_skipped: false,
                has_arrived: false,
                arrived_at: 0,
            });
            self.hidden
                .extend(hidden.map(|hidden| (query.clone(), hidden)));
        }
    }

    pub fn handle_open(&mut self, query: &QueryKey, space: Space, from: Revision) {
        for (_, hidden) in self.hidden.iter_mut().filter(|(feed, _)| feed == query) {
            hidden.was_skipped |= hidden.id.space() == space && hidden.went <= from;
        }
    }

    pub fn handle_arrival(&mut self, query: &QueryKey, change: Change) {
        for (_, hidden) in self.hidden.iter_mut().filter(|(feed, _)| feed == query) {
            if hidden.came == change.rv {
                (hidden.has_arrived, hidden.arrived_at) =
                    (true, micros(self.began.elapsed()) + 1_000);
            }
        }
    }
}

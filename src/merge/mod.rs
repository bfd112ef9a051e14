//! The merge core. It has no I/O and no clock: time is an argument.
//!
//! A [`ResumeIndex`] holds all that is known about one resource in one set. The cache reads
//! upstream, reports what came, and asks it what may be handed to clients.

mod access;

mod cached_lists;
mod feed;
mod index;
mod journal;
mod ledger;
mod overlaps;
mod progress;
mod rules;
mod sequencer;
mod store;
#[cfg(test)]
mod tests;
mod write;

pub use access::{Access, NamespaceAccess};
pub use cached_lists::SafeStart;
pub use feed::{Feed, one_source::Released, set_change::ChangeBlocked, thinning::Thinning};
pub use index::{FeedId, QueryId, ReadGeneration, ResumeIndex, lists::NamespaceStart};
pub use journal::{
    Change,
    cursor::{Cursor, Delivery, Viewer},
};
pub use ledger::ReadReadiness;
#[cfg(test)]
pub use rules::JOURNAL_LIFETIME;
pub use rules::{Gone, LIST_PATIENCE, Order, Rules};
pub use write::{Filter, Outcome, Write, WriteId};

//! The merge core. It has no I/O and no clock: time is an argument.
//!
//! A [`Ledger`] holds all that is known about one resource in one set. Whoever drives it reads
//! upstream, reports what came, and asks it what may be handed to clients.

mod barrier;
mod debts;
mod feed;
mod journal;
mod ledger;
mod object;
mod progress;
mod roster;
mod rules;
mod sequencer;
#[cfg(test)]
mod sim;
mod store;
#[cfg(test)]
mod tests;
mod write;

pub use debts::Owed;
pub use feed::{ChangeBlocked, Feed};
pub use journal::{Cursor, Delivery};
pub use ledger::{FeedId, Ledger, QueryId, Stale, Ticket};
pub use object::{
    Event, EventType, Key, Members, Namespace, Object, Rv, Snapshot, sort_for_events,
};
pub use roster::{Access, Roster};
pub use rules::{Gone, LIST_PATIENCE, Order, Rules};
pub use write::{Filter, Outcome, Write, WriteId};

//! Counts what the cache holds, and makes room.

pub mod budget;
pub mod eviction;
pub mod outgoing;

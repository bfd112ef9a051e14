//! The tasks that drive the merge core against the API server, and the registry of feeds.

mod backoff;
mod bell;
mod budget;
mod change;
mod failure;
mod follow;
mod list;
mod memory;
mod mux;
mod options;
mod pages;
mod query;
mod reader;
mod registry;
mod report;
mod running;
mod skip;
mod snapshot;
mod start;
mod supervise;
mod watch;
mod watcher;

pub use list::ListReply;
pub use options::Options;
pub use registry::{Feeds, Parts, Target, WriteTicket};
pub use report::Report;
pub use watch::WatchReply;

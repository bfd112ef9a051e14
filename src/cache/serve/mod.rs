//! Turns a request into a reply.

pub mod alarm;
pub mod initial_events;
pub mod list;
pub mod list_body;
pub mod namespace_watcher;
pub mod one_namespace;
pub mod target;
pub mod watch;
pub mod watcher;

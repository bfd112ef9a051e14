//! What an upstream must offer, and reads of its sources. Nothing here knows of queries or feeds.

pub mod api_server;
pub mod failure;
pub mod lister_watcher;
pub mod paging;
pub mod portion;
pub mod reader;
pub mod snapshot;

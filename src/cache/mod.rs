//! The cache: lists and watches at cluster scope, merged from the reads of a [`ListerWatcher`].
//!
//! Each folder imports only from those after it: `serve`, `feed`, `read`, `state`, `source`, `memory`.

mod feed;
mod memory;
mod read;
mod registry;
mod report;
mod serve;
mod source;
mod state;

pub use read::probes::may;
pub use registry::{Cache, WriteGuard};
pub use report::{Report, SetReport};
pub use serve::{
    list_body::ListBody, one_namespace::OneNamespace, target::Target, watcher::expired,
};
pub use source::{
    api_server::ApiServer,
    lister_watcher::{
        At, Events, ListerWatcher, Pieces, QuerySpec, ReadError, Reading, in_one_piece, join_pieces,
    },
};
pub use state::{
    resource::Backing,
    scope::Scope,
    served::ServedResources,
    settings::{Options, Settings},
};

//! The cache: lists and watches at cluster scope, merged from the reads of a [`ListerWatcher`].
//!
//! | To learn | Read |
//! |---|---|
//! | when a reply comes from memory | `plan` |
//! | how a list is read at one revision | `reads`, `upstream_list`, `snapshot` |
//! | how one feed serves many queries | `sharing`, `narrowing`, `one_namespace` |
//! | how a page costs only a page | `paging` |
//! | what goes at a limit | `eviction` |
//! | how upstream watches are kept open | `reflector`, `progress` |
//! | what a 403 leads to | `forbidden` |
//! | what a set change does | `membership` |
//! | who may touch the state | `resource` |

mod alarm;
mod api_server;
mod budget;
mod context;
mod eviction;
mod failure;
mod feed_handle;
mod forbidden;
mod initial_events;
mod list;
mod lister_watcher;
mod membership;
mod namespace_watcher;
mod narrowing;
mod notifier;
mod one_namespace;
mod options;
mod outgoing;
mod paging;
mod plan;
mod progress;
mod queries;
mod query;
mod reader;
mod reads;
mod reflector;
mod registry;
mod report;
mod resource;
mod revision;
mod scope;
mod served;
mod sharing;
mod snapshot;
mod start;
mod state;
mod supervisor;
mod target;
mod upstream_list;
mod upstream_watch;
mod watch;
mod watcher;

pub use api_server::ApiServer;
pub use forbidden::may;
pub use list::ListBody;
pub use lister_watcher::{
    At, Events, ListerWatcher, Pieces, QuerySpec, ReadError, Reading, in_one_piece, join_pieces,
};
pub use one_namespace::OneNamespace;
pub use options::{Options, Settings};
pub use registry::{Cache, WriteGuard};
pub use report::{Report, SetReport};
pub use resource::Backing;
pub use scope::Scope;
pub use served::ServedResources;
pub use target::Target;
pub use watcher::expired;

//! All that is kept for one resource in one set. Its lock is taken only in this folder, by the named
//! operations of [`resource::ResourceCache`] and [`feed_source::FeedSource`].

mod access;
pub mod admission;
pub mod context;
pub mod feed_handle;
pub mod feed_source;
mod feeds;
mod locked;
pub mod narrowing;
pub mod notifier;
mod obstacles;
pub mod open_queries;
pub mod plan;
pub mod query;
pub mod resource;
mod revisions;
pub mod scope;
pub mod served;
pub mod settings;
pub mod status;
mod stranded;
pub mod thinning;

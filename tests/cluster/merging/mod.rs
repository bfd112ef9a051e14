//! How namespaces are merged and cached, seen from the client's side and from the API server's.

mod aggregated;
mod cache;
mod cached_lists;
mod changes;
mod failing;
mod odd_servers;
mod order;
mod pages;
mod quiet;
mod reads;
pub mod scene;
mod sharing;
mod strict;
mod writes;

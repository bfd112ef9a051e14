//! How namespaces are merged and cached, seen from the client's side and from the API server's.

mod aggregated;
mod cache;
mod failing;
mod order;
mod reads;
pub mod scene;
mod strict;
mod writes;

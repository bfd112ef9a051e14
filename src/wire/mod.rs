//! What Kubernetes puts on the wire: paths, options, Status, and a codec per encoding. No I/O.

mod accept;
mod codec;
mod encoding;
mod frames;
#[cfg(any(test, feature = "fuzzing"))]
#[allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a panic is how a law reports that it was broken"
)]
pub mod laws;
mod options;
mod path;
pub mod proto;
mod query;
mod resource;
mod scan;
mod selector;
mod status;
#[cfg(test)]
mod tests;
mod token;

pub use accept::{Offer, negotiate};
pub use codec::{Codec, Decoded, List, ListChunks, ListDecoder, ListMeta, ListPart, written};
pub use encoding::{Encoding, Format, Include, MetaVersion, Shape};
pub use frames::{Frames, LENGTH_BYTES};
pub use options::{ListOptions, Match, Version};
pub use path::Path;
pub use resource::Resource;
pub use selector::{FieldSelector, LabelSelector, SelectorError, all_of};
pub use status::{Cause, Details, Status};
pub use token::{ContinueToken, Resume};

/// Bytes that break the rules of their encoding. It never quotes them: they may be a Secret's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it ends before it is complete")]
    Truncated,
    #[error("it is malformed: {0}")]
    Malformed(&'static str),
    #[error("this resource is served only as whole objects, not as a Table or as metadata")]
    NotConverted,
    #[error("it holds an object of more than {limit} bytes; raise --max-object-bytes")]
    TooLarge { limit: usize },
}

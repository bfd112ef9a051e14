//! The release in `target/dist`, installed in each way that users have, doing nsmux's main job.
//!
//! ```sh
//! NSMUX_IMAGE_REPOSITORY=localhost/nsmux release/build
//! cargo test --test release
//! ```

#[path = "../cluster/compat/stage.rs"]
#[allow(dead_code, reason = "it starts the binary that Cargo built")]
mod stage;
#[path = "../support/mod.rs"]
mod support;

mod archives;
mod dist;
mod helm;
mod image;
mod job;
mod krew;
mod packaged_crate;
mod publishing;

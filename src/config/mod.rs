//! Settings, from flags, variables and files.

pub mod limits;

//! nsmux beside the Go code whose decisions it must share. The `install` script builds the two
//! programs in this folder.

mod chains;
mod kuberc;

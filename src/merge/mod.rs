//! The merge core. It has no I/O and no clock: time is an argument.

mod object;

pub use object::{Event, EventType, Key, Namespace, Object, Rv};

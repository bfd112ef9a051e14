//! nsmux under faults, and at its limits.

mod goaway;
mod hop;
mod limits;
mod memory;
mod ordeal;
mod outage;
mod oversized;
mod pace;
mod real;
mod replicated;
mod restart;
mod retries;
mod rights;
mod storage;

//! The flags that choose how events are merged.

use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::{
    config::limits::{self, Limits},
    merge::{self, Rules},
};

#[derive(Args, Clone, Debug)]
#[group(id = "merging")]
#[command(next_help_heading = "Merging")]
pub struct Options {
    /// The order of events from different namespaces
    #[arg(long, env = "NSMUX_ORDER", value_enum, default_value = "arrival")]
    order: Order,

    /// The longest that an event or a cached read waits for a write made through nsmux
    #[arg(long, env = "NSMUX_WRITE_WAIT", value_name = "TIME", default_value = "250ms", value_parser = limits::time)]
    write_wait: Duration,

    /// Where lists without a resourceVersion, and streaming lists, come from
    #[arg(long, env = "NSMUX_READS", value_enum, default_value = "exact")]
    reads: Reads,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Order {
    /// As they arrive, but never ahead of a write made through nsmux
    Arrival,
    /// The API server's own order, at the cost of about a second for each event
    Strict,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Reads {
    /// The API server, at one revision
    Exact,
    /// Memory, once it shows the writes made through nsmux
    Cached,
}

impl Options {
    pub(super) fn rules(&self, limits: &Limits) -> Rules {
        Rules {
            order: match self.order {
                Order::Arrival => merge::Order::Arrival,
                Order::Strict => merge::Order::Strict,
            },
            write_wait: self.write_wait,
            journal_bytes: limits.max_journal_bytes,
            cached_reads: self.reads == Reads::Cached,
        }
    }
}

//! The flags that choose how events are merged.

use std::time::Duration;

use clap::{Args, Command, FromArgMatches, ValueEnum};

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

    /// The longest that an event waits for proof of its order; then the watch gets a 410
    #[arg(long, env = "NSMUX_STRICT_WAIT", value_name = "TIME", default_value = "30s", value_parser = limits::time)]
    strict_wait: Duration,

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

/// What a cache is built with.
#[derive(Clone, Debug)]
pub struct Settings {
    pub rules: Rules,
    pub limits: Limits,
}

impl Options {
    pub fn settings(&self, limits: &Limits) -> Settings {
        let rules = Rules {
            order: match self.order {
                Order::Arrival => merge::Order::Arrival,
                Order::Strict => merge::Order::Strict,
            },
            write_wait: self.write_wait,
            strict_wait: self.strict_wait,
            journal_bytes: limits.max_journal_bytes,
            cached_reads: self.reads == Reads::Cached,
        };
        Settings {
            rules,
            limits: limits.clone(),
        }
    }
}

impl Settings {
    /// The flags' defaults, whatever the environment says.
    pub fn defaults() -> Result<Self, clap::Error> {
        let flags = Limits::augment_args(Options::augment_args(Command::new("nsmux")));
        let matches = flags
            .mut_args(|flag| flag.env(None))
            .try_get_matches_from(["nsmux"])?;
        Ok(Options::from_arg_matches(&matches)?.settings(&Limits::from_arg_matches(&matches)?))
    }
}

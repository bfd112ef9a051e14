//! Logs, on stderr.

use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    filter::{Targets, dynamic_filter_fn},
    fmt,
    prelude::*,
};

static IS_HUSHED: AtomicBool = AtomicBool::new(false);

#[derive(Args, Clone, Debug, Default)]
#[group(id = "logging")]
#[command(next_help_heading = "Logs")]
pub struct Options {
    /// How log lines are written
    #[arg(
        long,
        env = "NSMUX_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: Format,

    /// The least severe lines that are written [default: info for serve, warn for run]
    #[arg(
        long,
        env = "NSMUX_LOG_LEVEL",
        value_name = "LEVEL",
        ignore_case = true
    )]
    log_level: Option<Level>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Level {
    Off,
    Error,
    Warn,
    Info,
    Debug,
}

impl Options {
    pub fn init(&self, default: Level) {
        let level = match self.log_level.unwrap_or(default) {
            Level::Off => LevelFilter::OFF,
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        // Libraries stay silent, because their lines can quote headers and bodies.
        let own_lines = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
        // A closed stderr must not end the process: the report of a failed write would panic.
        let lines = fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry()
            .with(lines)
            .with(dynamic_filter_fn(|_, _| !IS_HUSHED.load(Ordering::Relaxed)))
            .with(own_lines)
            .init();
    }

    /// Writes nothing from now on, unless a level or JSON was asked for.
    pub fn hush(&self) {
        let is_default = self.log_level.is_none() && self.log_format == Format::Text;
        IS_HUSHED.store(is_default, Ordering::Relaxed);
    }

    /// Whether a fatal error should be a log line too, for the sake of whatever parses stderr.
    pub fn is_json(&self) -> bool {
        self.log_format == Format::Json && !matches!(self.log_level, Some(Level::Off))
    }
}

//! Bounds on memory and time. Each default is above real use.

use std::{path::Path, time::Duration};

use bytesize::ByteSize;
use clap::Args;

use super::cgroup;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Recent events kept per feed; a watcher that falls further behind gets a 410
    #[arg(long, env = "NSMUX_MAX_JOURNAL_BYTES", value_name = "SIZE", default_value = "32MiB", value_parser = size)]
    pub max_journal_bytes: usize,

    /// Objects and events held in memory, all feeds and lists together [default: 2GiB, or what fits
    /// into the container's memory limit]
    #[arg(long, env = "NSMUX_MAX_CACHE_BYTES", value_name = "SIZE", value_parser = size)]
    pub max_cache_bytes: Option<usize>,

    /// Distinct queries that are cached at once
    #[arg(long, env = "NSMUX_MAX_FEEDS", value_name = "N", default_value = "1000", value_parser = count)]
    pub max_feeds: usize,

    /// Merged watches that are open at once
    #[arg(long, env = "NSMUX_MAX_WATCHERS", value_name = "N", default_value = "20000", value_parser = count)]
    pub max_watchers: usize,

    /// Upstream requests that await their reply at once
    #[arg(long, env = "NSMUX_MAX_UPSTREAM_REQUESTS", value_name = "N", default_value = "1024", value_parser = count)]
    pub max_upstream_requests: usize,

    /// Watches that nsmux keeps open on the API server: one for each namespace of each feed
    #[arg(long, env = "NSMUX_MAX_UPSTREAM_WATCHES", value_name = "N", default_value = "50000", value_parser = count)]
    pub max_upstream_watches: usize,

    /// The largest object in a merged list or watch
    #[arg(long, env = "NSMUX_MAX_OBJECT_BYTES", value_name = "SIZE", default_value = "16MiB", value_parser = size)]
    pub max_object_bytes: usize,

    /// The largest request head
    #[arg(long, env = "NSMUX_MAX_HEADER_BYTES", value_name = "SIZE", default_value = "1MiB", value_parser = size)]
    pub max_header_bytes: usize,

    /// Threads that serve requests; more than one pays off only with cores to spare
    #[arg(long, env = "NSMUX_THREADS", value_name = "N", default_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    pub threads: u8,

    /// How long a client may take to send a request head
    #[arg(long, env = "NSMUX_HEADER_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = time)]
    pub header_timeout: Duration,

    /// How long requests under way may take to finish after SIGTERM
    #[arg(long, env = "NSMUX_SHUTDOWN_GRACE", value_name = "TIME", default_value = "20s", value_parser = humantime::parse_duration)]
    pub shutdown_grace: Duration,

    /// How long a feed that nobody uses is kept
    #[arg(long, env = "NSMUX_IDLE_TIMEOUT", value_name = "TIME", default_value = "2m", value_parser = time)]
    pub idle_timeout: Duration,

    /// How long watches stay open while a namespace has no upstream watch
    #[arg(long, env = "NSMUX_OUTAGE_GRACE", value_name = "TIME", default_value = "5m", value_parser = time)]
    pub outage_grace: Duration,

    /// How long a namespace that was being served may answer 403 before it is given up
    #[arg(long, env = "NSMUX_FORBIDDEN_GRACE", value_name = "TIME", default_value = "60s", value_parser = time)]
    pub forbidden_grace: Duration,

    /// Upstream watches are renewed after one to two times this, so that revoked rights take effect
    #[arg(long, env = "NSMUX_WATCH_RENEWAL", value_name = "TIME", default_value = "5m", value_parser = time)]
    pub watch_renewal: Duration,
}

impl Limits {
    pub fn max_cache_bytes(&self) -> usize {
        let default = || cache_within(cgroup::memory_limit(Path::new("/")));
        self.max_cache_bytes.unwrap_or_else(default)
    }
}

/// The process takes up to a quarter more than its cache, and 32 MiB.
fn cache_within(memory_limit: Option<u64>) -> usize {
    const DEFAULT: u64 = 2 << 30;
    let fitting = |limit: u64| (limit.saturating_sub(32 << 20) / 5 * 4).max(limit / 4);
    memory_limit.map_or(DEFAULT, fitting).min(DEFAULT) as usize
}

fn size(text: &str) -> Result<usize, String> {
    let size: ByteSize = text.parse().map_err(|_| "expected a size such as 64MiB")?;
    above_zero(usize::try_from(size.as_u64()).unwrap_or(usize::MAX))
}

fn count(text: &str) -> Result<usize, String> {
    let count: u32 = text.parse().map_err(|_| "expected a whole number")?;
    above_zero(count as usize)
}

/// A positive span, short enough that adding it to an instant cannot overflow.
pub fn time(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(time) if time > YEAR => Err("must be at most a year".into()),
        Ok(time) => above_zero(time),
        Err(_) => Err("expected a time such as 250ms, 30s or 5m".into()),
    }
}

fn above_zero<T: Default + PartialEq>(value: T) -> Result<T, String> {
    if value == T::default() {
        return Err("must be above zero".into());
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::cache_within;

    #[test]
    fn the_default_cache_fits_into_the_memory_limit() {
        let limits = [
            None,
            Some(u64::MAX),
            Some(1312 << 20),
            Some(192 << 20),
            Some(32 << 20),
        ];
        assert_eq!(
            limits.map(|limit| cache_within(limit) >> 20),
            [2048, 2048, 1024, 128, 8]
        );
    }
}

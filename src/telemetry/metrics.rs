//! Every metric that nsmux exports. Label values come from fixed lists, never from requests.

use std::sync::LazyLock;

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder,
    core::Collector,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub struct Metrics {
    registry: Registry,
    pub requests: IntCounterVec,
    pub delivery_latency: Histogram,
    pub events: IntCounter,
    pub late_events: IntCounter,
    pub write_waits_expired: IntCounter,
    pub watchers: IntGauge,
    pub feeds: IntGauge,
    pub cache_objects: IntGauge,
    pub cache_bytes: IntGauge,
    pub journal_bytes: IntGauge,
    pub expired: IntCounterVec,
    pub limits_hit: IntCounterVec,
    pub upstream_requests: IntGauge,
    pub upstream_read_budget: IntGauge,
    pub upstream_watches: IntGauge,
    pub upstream_connections: IntGauge,
    pub upstream_errors: IntCounterVec,
    pub lagging_namespaces: IntGauge,
    pub skipped_namespaces: IntGauge,
    pub config_reloads: IntCounterVec,
    pub config_valid: IntGauge,
    pub tasks: IntGauge,
    pub resident_bytes: IntGauge,
    pub open_fds: IntGauge,
}

/// A bound from the `Limits` flags.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    JournalBytes,
    CacheBytes,
    Feeds,
    Watchers,
    UpstreamRequests,
    UpstreamWatches,
    ObjectBytes,
    HeaderBytes,
    HeaderTimeout,
}

impl Limit {
    fn label(self) -> &'static str {
        match self {
            Self::JournalBytes => "journal_bytes",
            Self::CacheBytes => "cache_bytes",
            Self::Feeds => "feeds",
            Self::Watchers => "watchers",
            Self::UpstreamRequests => "upstream_requests",
            Self::UpstreamWatches => "upstream_watches",
            Self::ObjectBytes => "object_bytes",
            Self::HeaderBytes => "header_bytes",
            Self::HeaderTimeout => "header_timeout",
        }
    }

    /// Counts one time that this limit was reached.
    pub fn hit(self) {
        METRICS.limits_hit.with_label_values(&[self.label()]).inc();
    }
}

impl Metrics {
    fn new() -> Self {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help));
        let counter = |name: &str, help: &str| register(&registry, IntCounter::new(name, help));
        let counter_by = |name: &str, label: &str, help: &str| {
            register(
                &registry,
                IntCounterVec::new(Opts::new(name, help), &[label]),
            )
        };
        let latency = HistogramOpts::new(
            "nsmux_delivery_latency_seconds",
            "Time from an event's arrival to its hand-over to a live watcher's connection",
        )
        .buckets(vec![
            0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0,
        ]);
        Self {
            requests: counter_by(
                "nsmux_requests_total",
                "answer",
                "Requests, by how they were answered",
            ),
            delivery_latency: register(&registry, Histogram::with_opts(latency)),
            events: counter(
                "nsmux_events_total",
                "Events released to watchers, once per feed",
            ),
            late_events: counter(
                "nsmux_late_events_total",
                "Events released after one with a higher resourceVersion",
            ),
            write_waits_expired: counter(
                "nsmux_write_waits_expired_total",
                "Events released because their wait for a write ran out",
            ),
            watchers: gauge("nsmux_watchers", "Open merged watches"),
            feeds: gauge("nsmux_feeds", "Cached queries"),
            cache_objects: gauge("nsmux_cache_objects", "Objects in all feeds"),
            cache_bytes: gauge(
                "nsmux_cache_bytes",
                "Bytes that count towards --max-cache-bytes",
            ),
            journal_bytes: gauge("nsmux_journal_bytes", "Bytes of recent events in all feeds"),
            expired: counter_by(
                "nsmux_expired_total",
                "cause",
                "Watches ended with a 410, by cause",
            ),
            limits_hit: counter_by(
                "nsmux_limits_hit_total",
                "limit",
                "Times that a limit was reached",
            ),
            upstream_requests: gauge(
                "nsmux_upstream_requests",
                "Upstream requests that await their reply",
            ),
            upstream_read_budget: gauge(
                "nsmux_upstream_read_budget",
                "Reads for the cache that may be under way at once; 429s lower it",
            ),
            upstream_watches: gauge(
                "nsmux_upstream_watches",
                "Watches that count towards --max-upstream-watches",
            ),
            upstream_connections: gauge("nsmux_upstream_connections", "Open upstream connections"),
            upstream_errors: counter_by(
                "nsmux_upstream_errors_total",
                "kind",
                "Failures of nsmux's own upstream reads",
            ),
            lagging_namespaces: gauge(
                "nsmux_lagging_namespaces",
                "Namespaces without an upstream watch, once per feed",
            ),
            skipped_namespaces: gauge(
                "nsmux_skipped_namespaces",
                "Forbidden namespaces that are left out, once per resource",
            ),
            config_reloads: counter_by(
                "nsmux_config_reloads_total",
                "result",
                "Reloads of changed files",
            ),
            config_valid: gauge(
                "nsmux_config_valid",
                "0 while the files on disk are bad and older settings are in use",
            ),
            tasks: gauge("nsmux_tasks", "Live asynchronous tasks"),
            resident_bytes: gauge("process_resident_memory_bytes", "Resident memory"),
            open_fds: gauge("process_open_fds", "Open file descriptors"),
            registry,
        }
    }

    /// The Prometheus text format.
    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

#[expect(
    clippy::expect_used,
    reason = "names are constants, so a bad one fails every test"
)]
fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    metric
        .and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        .expect("metric names are valid and distinct")
}

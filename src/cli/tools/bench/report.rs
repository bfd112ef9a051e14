//! The figures, as a table or as JSON.

use serde::Serialize;

use super::method::percentile;
use crate::{
    cli::tools::output::{self, Format, table},
    upstream::Upstream,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    server: String,
    namespaces: Vec<String>,
    writes: u16,
    writes_per_second: u8,
    results: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    watchers: usize,
    nsmux: Figures,
    direct: Figures,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Figures {
    /// How many the API server serves.
    watches: usize,
    deliveries: usize,
    p50_ms: f64,
    p99_ms: f64,
}

impl Report {
    pub fn new(upstream: &Upstream, namespaces: &[String], writes: u16, rate: u8) -> Self {
        Self {
            server: upstream.whereabouts().server,
            namespaces: namespaces.to_vec(),
            writes,
            writes_per_second: rate,
            results: Vec::new(),
        }
    }

    pub fn add(&mut self, watchers: usize, [nsmux, direct]: [Vec<f64>; 2]) {
        self.results.push(Row {
            watchers,
            nsmux: Figures::of(nsmux, self.namespaces.len()),
            direct: Figures::of(direct, self.namespaces.len() * watchers),
        });
    }

    pub fn print(&self, format: Format) -> anyhow::Result<()> {
        if format == Format::Json {
            return output::print_json(self);
        }
        let time = |milliseconds: f64| format!("{milliseconds:.1}ms");
        let rows = self.results.iter().map(|row| {
            let (nsmux, direct) = (&row.nsmux, &row.direct);
            vec![
                row.watchers.to_string(),
                time(nsmux.p50_ms),
                time(direct.p50_ms),
                format!("{:.2}", nsmux.p50_ms / direct.p50_ms),
                time(nsmux.p99_ms),
                time(direct.p99_ms),
                format!("{} / {}", nsmux.watches, direct.watches),
            ]
        });
        let heading = [
            "watchers",
            "nsmux p50",
            "direct p50",
            "ratio",
            "nsmux p99",
            "direct p99",
            "upstream watches",
        ];
        output::print(table(&heading, rows))
    }
}

impl Figures {
    fn of(mut latencies: Vec<f64>, watches: usize) -> Self {
        let mut to_the_microsecond = |rank| (percentile(&mut latencies, rank) * 1e3).round() / 1e3;
        Self {
            p50_ms: to_the_microsecond(0.5),
            p99_ms: to_the_microsecond(0.99),
            watches,
            deliveries: latencies.len(),
        }
    }
}

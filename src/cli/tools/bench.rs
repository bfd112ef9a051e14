//! `nsmux bench`: the time from a write to its event, through nsmux and without it.

pub mod method;
mod objects;
mod proxy;
mod report;
mod step;

use std::{process::ExitCode, time::Duration};

use anyhow::{anyhow, bail, ensure};
use clap::{Args, value_parser};
use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::{
    method::WARM_UP,
    objects::Objects,
    proxy::OwnProxy,
    report::Report,
    step::{Pace, Step},
};
use super::{
    api, input,
    output::{self, Format},
};
use crate::{
    cli::{
        run::{Exit, killed_by},
        serve::raise_open_files_limit,
    },
    config::names,
    upstream::{self, Upstream},
};

const USUAL_WATCHERS: [u16; 4] = [1, 10, 100, 1000];
/// Each costs the API server about 70 KiB.
const MAX_DIRECT_WATCHES: usize = 5000;
/// People press Ctrl-C twice, and that should not leave objects behind.
const UNINTERRUPTED_REMOVAL: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Bench {
    /// Where to write and watch, separated by commas
    #[arg(long, env = "NSMUX_NAMESPACES", value_name = "NAMES", required = true)]
    namespaces: Vec<String>,

    /// The numbers of watchers to try, each up to 1000 [default: 1,10,100,1000]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u16).range(1..=1000))]
    watchers: Vec<u16>,

    /// Timed writes for each number of watchers and each path, up to 500
    #[arg(long, value_name = "N", default_value = "50", value_parser = value_parser!(u16).range(1..=500))]
    writes: u16,

    /// Writes a second, up to 20
    #[arg(long, value_name = "N", default_value = "5", value_parser = value_parser!(u8).range(1..=20))]
    rate: u8,

    /// Check the rights, say what would be written, and stop
    #[arg(long)]
    dry_run: bool,

    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    upstream: upstream::Options,
}

impl Bench {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let namespaces = input::entries("--namespaces", &self.namespaces)?;
        for namespace in &namespaces {
            names::check_namespace(namespace).map_err(|why| anyhow!("--namespaces: {why}"))?;
        }
        let counts = watcher_counts(&self.watchers, namespaces.len())?;
        let pace = Pace {
            writes: WARM_UP + usize::from(self.writes),
            period: Duration::from_secs(1) / u32::from(self.rate),
        };
        let upstream = api::connect(&self.upstream).await?;
        let mut objects = Objects::new(upstream.clone(), namespaces);
        objects.check_rights().await?;
        output::print_notes(self.plan(&upstream, &objects, &counts, pace));
        if self.dry_run {
            return Ok(Exit::Code(ExitCode::SUCCESS));
        }

        raise_open_files_limit();
        let mut signals = Signals::catch()?;
        let proxy = tokio::select! {
            proxy = OwnProxy::start(&self.upstream, objects.namespaces()) => proxy?,
            signal = signals.next() => return Ok(killed_by(signal)),
        };
        let stop = CancellationToken::new();
        let mut caught = None;
        let work = async {
            let report = self.measure(&upstream, &proxy, &mut objects, &counts, pace, &stop);
            (report.await, objects.remove().await)
        };
        let interruption = async {
            caught = Some(signals.next().await);
            stop.cancel();
            output::print_notes(["stopping".into()]);
            tokio::time::sleep(UNINTERRUPTED_REMOVAL).await;
            signals.next().await;
        };
        let (report, removal) = tokio::select! {
            outcome = work => outcome,
            () = interruption => (Ok(None), Err(anyhow!("interrupted again"))),
        };

        if let Err(error) = &removal {
            let command = objects.removal_command(&self.upstream);
            output::print_notes([format!("{error:#}. Remove what is left with: {command}")]);
        }
        if let Some(report) = report? {
            report.print(self.output)?;
        }
        Ok(match (caught, removal) {
            (Some(signal), _) => killed_by(signal),
            (None, Ok(())) => Exit::Code(ExitCode::SUCCESS),
            (None, Err(_)) => Exit::Code(ExitCode::FAILURE),
        })
    }

    fn plan(
        &self,
        upstream: &Upstream,
        objects: &Objects,
        counts: &[usize],
        pace: Pace,
    ) -> [String; 4] {
        let (at, namespaces) = (upstream.whereabouts(), objects.namespaces());
        let (created, patches) = (2 * namespaces.len(), 2 * pace.writes * counts.len());
        let seconds = (created + patches).div_ceil(self.rate.into());
        let most = counts.last().copied().unwrap_or_default();
        [
            format!(
                "on cluster {} at {}, as {}:",
                at.cluster, at.server, at.user
            ),
            format!(
                "  create the ConfigMaps {} in each of {}",
                objects.names().join(" and "),
                namespaces.join(", "),
            ),
            format!(
                "  patch them {patches} times, {} a second, while up to {} watches are open",
                self.rate,
                (most + 1) * namespaces.len(),
            ),
            format!("  delete them, after about {seconds} s or at Ctrl-C"),
        ]
    }

    /// `None` if it was stopped.
    async fn measure(
        &self,
        upstream: &Upstream,
        proxy: &OwnProxy,
        objects: &mut Objects,
        counts: &[usize],
        pace: Pace,
        stop: &CancellationToken,
    ) -> anyhow::Result<Option<Report>> {
        objects.create(pace.period, stop).await?;
        let mut report = Report::new(upstream, objects.namespaces(), self.writes, self.rate);
        for (index, &watchers) in counts.iter().enumerate() {
            let step = Step {
                clients: [&proxy.client, upstream],
                objects,
                watchers,
                first_number: index * pace.writes,
                pace,
            };
            match stop.run_until_cancelled(step.run()).await {
                Some(latencies) => report.add(watchers, latencies?),
                None => return Ok(None),
            }
        }
        Ok(Some(report))
    }
}

/// In rising order. Without nsmux, each watcher needs a watch for each namespace.
fn watcher_counts(asked: &[u16], namespaces: usize) -> anyhow::Result<Vec<usize>> {
    let most = MAX_DIRECT_WATCHES / namespaces.max(1);
    ensure!(most > 0, "--namespaces: give at most {MAX_DIRECT_WATCHES}");
    let mut counts = Vec::from_iter(asked.iter().copied().map(usize::from));
    if counts.is_empty() {
        counts.extend(USUAL_WATCHERS.map(|usual| most.min(usual.into())));
    }
    if let Some(count) = counts.iter().find(|count| **count > most) {
        bail!(
            "{count} watchers in {namespaces} namespaces would open more than {MAX_DIRECT_WATCHES} watches on the API server: give --watchers {most} at most, or fewer namespaces"
        );
    }
    counts.sort_unstable();
    counts.dedup();
    Ok(counts)
}

/// Those that would end the process before it has removed its objects.
struct Signals(Vec<(SignalKind, Signal)>);

impl Signals {
    fn catch() -> std::io::Result<Self> {
        let kinds = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
            SignalKind::quit(),
        ];
        let caught = kinds.into_iter().map(|kind| Ok((kind, signal(kind)?)));
        caught.collect::<Result<_, _>>().map(Self)
    }

    async fn next(&mut self) -> i32 {
        let each = self.0.iter_mut().map(|(kind, signal)| {
            Box::pin(async {
                signal.recv().await;
                kind.as_raw_value()
            })
        });
        select_all(each).await.0
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::{
        method::{Arrivals, mark, percentile, schedule},
        *,
    };

    #[test]
    fn the_usual_counts_shrink_to_spare_the_api_server_and_given_ones_are_refused() {
        assert_eq!(watcher_counts(&[], 5).unwrap(), [1, 10, 100, 1000]);
        assert_eq!(watcher_counts(&[], 100).unwrap(), [1, 10, 50]);
        assert_eq!(watcher_counts(&[7, 2, 7], 100).unwrap(), [2, 7]);
        let refusal = watcher_counts(&[1, 51], 100).unwrap_err().to_string();
        assert!(refusal.contains("--watchers 50 at most"), "{refusal}");
        assert!(watcher_counts(&[], 5001).is_err());
    }

    #[test]
    fn each_awaited_write_counts_once_however_the_stream_is_cut() {
        let events = [9, 10, 11, 13, 14, 14].map(|number| format!("{{\"{}\"}}\n", mark(number)));
        let stream = events.concat();
        for size in 1..=stream.len() {
            let (sent, mut arrivals) = ([Instant::now(); 5], Arrivals::awaiting(10..15));
            for piece in stream.as_bytes().chunks(size) {
                arrivals.take(piece);
            }
            assert_eq!(arrivals.count(), 4);
            assert_eq!(arrivals.latencies(&sent).count(), 2);
            assert_eq!(arrivals.stray.as_deref(), Some(events[5].trim()));
        }
    }

    #[test]
    fn every_contender_gets_every_write_in_order() {
        let turns = schedule(3, 27);
        for contender in 0..3 {
            let own = turns.iter().filter(|turn| turn.contender == contender);
            assert!(own.flat_map(|turn| turn.writes.clone()).eq(0..27));
        }
    }

    #[test]
    fn a_percentile_is_the_nearest_sample() {
        let mut samples = [5.0, 1.0, 4.0, 2.0, 3.0];
        let found = [0.0, 0.5, 0.99].map(|rank| percentile(&mut samples, rank));
        assert_eq!(found, [1.0, 3.0, 5.0]);
    }
}

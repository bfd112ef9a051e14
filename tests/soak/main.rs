//! Fifteen minutes and at least 100,000 events of real faults, with nothing lost, and with memory,
//! tasks and sockets flat. Beside it run two API servers, and Events under compaction.
//! `cargo test --test soak -- --nocapture` shows it as it goes.

#[path = "../cluster/faults/ordeal/mod.rs"]
mod ordeal;
#[path = "../support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use ordeal::{Blow, Ordeal, Setting};
use support::{Cluster, EVENTS, Nsmux};

const LENGTH: Duration = Duration::from_secs(15 * 60);
const SHORT_LENGTH: Duration = Duration::from_secs(5 * 60);
const ENOUGH_EVENTS: usize = 100_000;
/// The run ends here if the machine is too slow to write that many events.
const DEADLINE: Duration = Duration::from_secs(45 * 60);
/// nsmux is killed only this early, because only one process's life can show a leak.
const KILLS_UNTIL: Duration = Duration::from_secs(3 * 60);
const KILL_EVERY: Duration = Duration::from_secs(30);
const RESTART_EVERY: Duration = Duration::from_secs(140);
const REPORT_EVERY: Duration = Duration::from_secs(60);

/// A gauge, its unit, and by how many units its median may grow between two quarters of the run.
const GAUGES: [(&str, f64, f64); 4] = [
    ("process_resident_memory_bytes", 1024.0 * 1024.0, 2.0),
    ("nsmux_tasks", 1.0, 3.0),
    ("process_open_fds", 1.0, 3.0),
    // After each restart of the API server, chance decides which queries share a feed.
    ("nsmux_feeds", 1.0, 2.0),
];

type Sample = [f64; GAUGES.len()];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_and_nothing_grows() {
    // A journal fills within a minute, so that memory reaches its plateau early.
    let flags = ["--max-journal-bytes=2MiB", "--watch-renewal=30s"];
    let mut ordeal = Ordeal::start(Setting::Plain, 150, &flags).await;
    let began = Instant::now();
    let (mut kill, mut restart, mut report) = (KILL_EVERY, RESTART_EVERY, REPORT_EVERY);
    let (mut kills, mut restarts, mut others) = (0, 0, 0);
    let mut samples = Vec::new();
    loop {
        let now = began.elapsed();
        if now >= DEADLINE || (now >= LENGTH && ordeal.events() >= ENOUGH_EVENTS) {
            break;
        }
        let blow = if kill <= now.min(KILLS_UNTIL) {
            (kill, kills) = (kill + KILL_EVERY, kills + 1);
            samples.clear();
            Blow::KillNsmux
        } else if restart <= now {
            (restart, restarts) = (restart + RESTART_EVERY, restarts + 1);
            Blow::RestartApiServer
        } else {
            others += 1;
            any_hidden_blow(Setting::Plain)
        };
        ordeal.strike(blow).await;
        // Without this, the next blow falls on top of this one.
        if fastrand::bool() {
            continue;
        }
        ordeal.recover().await;
        let sample = sample(&ordeal.nsmux).await;
        samples.push(sample);
        if report <= now {
            report += REPORT_EVERY;
            let ([memory, tasks, fds, feeds], tally) = (sample, ordeal.tally());
            println!(
                "{now:4.0?}: {memory:.1} MiB, {feeds} feeds, {tasks} other tasks, {fds} descriptors; {tally}"
            );
        }
    }
    let length = began.elapsed();
    let tally = ordeal.judge().await;
    println!("Nothing lost in {length:.0?}: {tally}");
    println!("{kills} kills of nsmux, {restarts} API server restarts, {others} other faults");
    assert_flat(&samples);
    assert!(
        tally.events >= ENOUGH_EVENTS,
        "too few events by the deadline"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_between_two_api_servers() {
    let ordeal = Ordeal::start(Setting::Replicated, 30, &["--watch-renewal=10s"]).await;
    endure(ordeal, Setting::Replicated).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_event_is_lost_through_compaction() {
    let ordeal = Ordeal::start(Setting::Events, 30, &["--watch-renewal=10s"]).await;
    let proofs = endure(ordeal, Setting::Events).await;
    assert!(proofs > 0, "the quiet namespace was never compacted");
}

/// The API server's default is to compact every five minutes, up to where it was five before.
#[tokio::test]
async fn with_default_flags_a_quiet_watch_of_events_outlasts_compaction() {
    let cluster = Cluster::private().await;
    let (account, [a, b]) = cluster.tenant(["a", "b"], &[EVENTS]).await;
    let nsmux = Nsmux::serve(&account, &[&a, &b]).await;
    let mut watch = nsmux
        .client()
        .watch(&format!("{}?watch=1", EVENTS.all()))
        .await;
    let first = cluster.revision().await;
    let mut pace = tokio::time::interval(Duration::from_secs(30));
    for count in 0..40 {
        pace.tick().await;
        let name = format!("x{count}");
        cluster
            .admin()
            .create(EVENTS, &a, support::sample(EVENTS, &a, &name))
            .await;
        assert_eq!(
            watch.next_change().await.summary(),
            format!("ADDED {a}/{name}")
        );
    }
    let at_first = format!(
        "{}?resourceVersion={first}&resourceVersionMatch=Exact",
        EVENTS.all()
    );
    assert_eq!(
        cluster.admin().get(&at_first).await.status,
        410,
        "nothing was compacted"
    );
    assert_eq!(nsmux.metric("nsmux_upstream_errors_total", &[]).await, 0.0);
}

/// Kills nsmux now and then, between hidden faults. Tells how many proofs by list there were.
async fn endure(mut ordeal: Ordeal, setting: Setting) -> usize {
    let (began, mut kills, mut others) = (Instant::now(), 0, 0);
    while began.elapsed() < SHORT_LENGTH {
        if began.elapsed() >= KILL_EVERY * 2 * (kills + 1) {
            kills += 1;
            ordeal.strike(Blow::KillNsmux).await;
        }
        others += 1;
        ordeal.strike(any_hidden_blow(setting)).await;
        ordeal.recover().await;
    }
    let proofs = ordeal.proofs_by_list();
    let tally = ordeal.judge().await;
    println!(
        "{setting:?}: nothing lost through {kills} kills and {others} other faults, with {proofs} proofs by list: {tally}"
    );
    proofs
}

fn any_hidden_blow(setting: Setting) -> Blow {
    *fastrand::choice(setting.hidden_blows()).expect("a blow")
}

async fn sample(nsmux: &Nsmux) -> Sample {
    let mut sample = Sample::default();
    for (value, (name, unit, _)) in sample.iter_mut().zip(GAUGES) {
        *value = nsmux.metric(name, &[]).await / unit;
        assert!(*value > 0.0, "nsmux does not report {name}");
    }
    // A feed has one task, and one for each of its upstream watches.
    let [_, tasks, _, feeds] = &mut sample;
    *tasks -= *feeds + nsmux.metric("nsmux_upstream_watches", &[]).await;
    sample
}

/// The first quarter of the last process's life is its warm-up.
fn assert_flat(samples: &[Sample]) {
    println!("Medians of {} samples, by quarter:", samples.len());
    let mut grown = Vec::new();
    for (index, (name, _, allowed)) in GAUGES.into_iter().enumerate() {
        let quarters = samples.chunks_exact(samples.len() / 4).take(4);
        let medians: Vec<_> = quarters
            .map(|quarter| median(quarter.iter().map(|sample| sample[index])))
            .collect();
        println!("  {name}: {medians:.1?}");
        if medians[3] > medians[1] + allowed {
            grown.push(name);
        }
    }
    assert!(grown.is_empty(), "{grown:?} grew");
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

//! Runs the real cache on a paused clock, against a fake API server.
//!
//! A [`World`](world::World) moves one [`Step`](world::Step) a millisecond, and requests take a few,
//! so any step may come between two stages of one. Clients only record. Afterwards the [`checks`]
//! judge the record against the cluster's true history.
//!
//! ```sh
//! NSMUX_SIM_SCHEDULES=1000000 cargo test --release --lib random_schedules -- --nocapture
//! NSMUX_SIM_SEED=1234 cargo test --lib random_schedules   # one schedule again
//! ```

mod api_server;
mod checks;
mod client;
mod cluster;
mod coverage;
mod excuses;
mod faults;
mod holdings;
mod named;
mod nsmux;
mod one_namespace;
mod proofs;
mod quiet;
mod random;
mod record;
mod rejections;
mod rest;
mod resuming;
mod script;
mod sharing;
mod world;
mod writes;

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use futures::FutureExt;

use self::{coverage::Coverage, random::Schedule, world::World};

#[test]
fn random_schedules_keep_every_promise() {
    if let Some(seed) = setting("NSMUX_SIM_SEED") {
        let verdict = run(seed, |schedule| describe(&schedule.world));
        return verdict.unwrap_or_else(|complaint| panic!("{complaint}"));
    }
    let (schedules, next) = (
        setting("NSMUX_SIM_SCHEDULES").unwrap_or(3_000),
        AtomicU64::new(0),
    );
    let work = || {
        let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < schedules
        {
            let verdict = run(seed, |schedule| coverage.add(schedule));
            failures.extend(
                verdict
                    .err()
                    .map(|complaint| format!("NSMUX_SIM_SEED={seed}: {complaint}")),
            );
        }
        (coverage, failures)
    };
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        for worker in Vec::from_iter((0..threads).map(|_| scope.spawn(work))) {
            let (covered, failed) = worker.join().expect("a worker");
            coverage.absorb(covered);
            failures.extend(failed);
        }
    });
    println!("{schedules} schedules: {coverage:#?}");
    let mut kinds = BTreeMap::<_, usize>::new();
    for failure in &failures {
        let kind = failure
            .split(": ")
            .nth(1)
            .and_then(|it| it.split(" {").next());
        *kinds.entry(kind.unwrap_or_default()).or_default() += 1;
    }
    let first = &failures[..failures.len().min(40)];
    assert!(
        failures.is_empty(),
        "{} fail, {kinds:?}, such as:\n{}",
        failures.len(),
        first.join("\n")
    );
    coverage.assert_sufficient(schedules);
}

#[test]
fn a_seed_gives_the_same_schedule_every_time() {
    let record = |seed| {
        let mut text = String::new();
        run(seed, |schedule| {
            text = format!("{:?}", schedule.world.record)
        })
        .map(|()| text)
    };
    (0..50).for_each(|seed| assert_eq!(record(seed), record(seed), "seed {seed}"));
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(seed: u64, look: impl FnOnce(&Schedule)) -> checks::Verdict {
    let mut schedule = Schedule::new(seed);
    let verdict = AssertUnwindSafe(schedule.run()).catch_unwind().await;
    look(&schedule);
    verdict.unwrap_or_else(|_| Err("a panic".into()))
}

fn describe(world: &World) {
    println!("{:?}", world.setup);
    for (time, step) in &world.steps {
        println!("{time}: {step:?}");
    }
    println!(
        "truth: {:?}",
        world
            .server
            .state()
            .cluster
            .changes(cluster::Selector::Everything)
    );
    for (index, exchange) in world.record.exchanges.iter().enumerate() {
        println!("exchange {index}: {exchange:?}");
    }
    println!("{:?}", world.record.forwarded);
    for (read, _) in &world.in_namespace {
        println!("{:?}", read.lock());
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")),
    )
}

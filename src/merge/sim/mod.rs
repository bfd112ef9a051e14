//! Runs the real merge core in virtual time, against a model of the API server.
//!
//! A [`World`](world::World) moves one [`Step`](world::Step) at a time, and any step may come
//! between two stages of a request. Clients only record. Afterwards the [`checks`] judge the record
//! against the cluster's true history.
//!
//! ```sh
//! NSMUX_SIM_SCHEDULES=1000000 cargo test --release --bin nsmux random_schedules -- --nocapture
//! NSMUX_SIM_SEED=1234 cargo test --bin nsmux random_schedules   # one schedule again
//! ```

mod checks;
mod client;
mod cluster;
mod coverage;
mod feeds;
mod holdings;
mod named;
mod random;
mod record;
mod rejections;
mod requests;
mod rest;
mod script;
mod world;
mod writes;

use std::panic::{AssertUnwindSafe, catch_unwind};

use coverage::Coverage;
use random::Schedule;
use world::World;

#[test]
fn random_schedules_keep_every_promise() {
    if let Some(seed) = setting("NSMUX_SIM_SEED") {
        run(seed);
        return;
    }
    let schedules = setting("NSMUX_SIM_SCHEDULES").unwrap_or(10_000);
    let mut coverage = Coverage::default();
    (0..schedules).for_each(|seed| coverage.add(&run(seed)));
    println!("{schedules} schedules: {coverage:#?}");
    coverage.assert_sufficient(schedules);
}

fn run(seed: u64) -> World {
    let mut schedule = Schedule::new(seed);
    let verdict = match catch_unwind(AssertUnwindSafe(|| schedule.run())) {
        Ok(()) => checks::judge(&schedule.world.cluster, &schedule.world.record),
        Err(_) => Err("a panic".into()),
    };
    if let Err(complaint) = verdict {
        describe(&schedule.world);
        panic!("{complaint}\nRun it again with NSMUX_SIM_SEED={seed}");
    }
    schedule.world
}

fn describe(world: &World) {
    println!("{:?}", world.setup);
    for (time, step) in &world.steps {
        println!("{time}: {step:?}");
    }
    println!(
        "truth: {:?}",
        world.cluster.changes(cluster::Selector::Everything)
    );
    for (index, exchange) in world.record.exchanges.iter().enumerate() {
        println!("exchange {index}: {exchange:?}");
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")),
    )
}

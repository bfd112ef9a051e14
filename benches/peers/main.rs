//! nsmux beside its peers, on a real control plane. `cargo bench -- --help` lists the options.

#[path = "../../tests/support/mod.rs"]
mod support;

mod audience;
mod cold_start;
mod contender;
mod delay;
mod distance;
mod fan_out;
mod http;
mod http2;
mod kinds;
mod kubectl;
mod large_lists;
mod lists;
mod memory;
mod pace;
mod peak_memory;
mod plot;
mod process;
mod raw;
mod relay;
mod results;
mod scale;
mod selectors;
mod stage;

use std::{path::PathBuf, time::Instant};

use clap::{CommandFactory, Parser, ValueEnum, error::ErrorKind};
use nsmux::bench_method as method;

use contender::LANES;
use results::Results;
use stage::Stage;

#[derive(Parser, Clone, serde::Serialize)]
#[command(about = "Measures nsmux beside the API server, kubectl proxy and a bare relay")]
struct Options {
    /// Which parts to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,

    #[arg(long, default_value_t = 100, value_parser = at_least_one)]
    namespaces: usize,

    /// ConfigMaps, spread over the namespaces
    #[arg(long, default_value_t = 10_000, value_parser = at_least_one)]
    objects: usize,

    /// Bytes of data in each ConfigMap
    #[arg(long, default_value_t = 2048)]
    object_size: usize,

    /// The numbers of watchers to measure; the highest is also used for bursts
    #[arg(long, value_delimiter = ',', default_value = "1,10,100,1000", value_parser = at_least_one)]
    watchers: Vec<usize>,

    /// Writes a second [default: 10,000 / watchers, from 1 to 100]
    #[arg(long, value_parser = at_least_one)]
    rate: Option<usize>,

    /// How long each contender is written to in each round [default: for 300 writes, from 1 to 15]
    #[arg(long, value_parser = at_least_one)]
    seconds: Option<usize>,

    /// How often each part is repeated, with new processes
    #[arg(long, default_value_t = 3, value_parser = at_least_one)]
    rounds: usize,

    /// nsmux's --threads
    #[arg(long, default_value_t = 1, value_parser = at_least_one)]
    threads: usize,

    /// Another nsmux to measure, such as an earlier release
    #[arg(long)]
    #[serde(skip)]
    binary: Option<PathBuf>,

    /// Where the table, the JSON and the plot go
    #[arg(long, default_value = "target/peers")]
    #[serde(skip)]
    output: PathBuf,

    /// Cargo passes this.
    #[arg(long, hide = true)]
    #[serde(skip)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, serde::Serialize)]
enum Part {
    FanOut,
    Burst,
    Lists,
    ListsHttp2,
    FirstPage,
    Selectors,
    Get,
    Kubectl,
    Memory,
    ScaleWatchers,
    Distance,
    ColdStart,
    ScaleNamespaces,
    ManyKinds,
    ScaleObjects,
    BesideLists,
    TwoSeats,
    PeakMemory,
}

impl Options {
    fn most_watchers(&self) -> usize {
        self.watchers.iter().copied().max().unwrap_or(1)
    }
}

fn at_least_one(text: &str) -> Result<usize, String> {
    let number = text.parse().ok().filter(|number| *number > 0);
    number.ok_or_else(|| "expected a whole number above zero".to_owned())
}

#[tokio::main]
async fn main() {
    process::raise_open_files_limit();
    if let Ok(settings) = std::env::var(relay::VARIABLE) {
        return relay::serve(&settings).await;
    }
    let options = Options::parse();
    // `cargo test --all-targets` runs this too, without the flag and without optimisation.
    if !options.bench {
        return println!("this is a benchmark: run it with `cargo bench`");
    }

    let fewest = options.namespaces * LANES;
    if options.objects < fewest {
        let reason =
            format!("--objects must be at least {fewest}: one per contender and namespace");
        Options::command()
            .error(ErrorKind::ValueValidation, reason)
            .exit();
    }

    if let Some(binary) = &options.binary {
        support::Nsmux::use_binary(binary.clone());
    }
    let mut stage = Stage::build(options.clone()).await;
    let mut results = Results::new(&stage);
    // Later parts grow the cluster, so the order is fixed.
    for part in Part::value_variants() {
        if !options.only.is_empty() && !options.only.contains(part) {
            continue;
        }
        let began = Instant::now();
        match part {
            Part::FanOut => fan_out::latency(&stage, &mut results).await,
            Part::Burst => fan_out::burst(&stage, &mut results).await,
            Part::Lists => lists::lists(&stage, &mut results).await,
            Part::ListsHttp2 => lists::over_http2(&stage, &mut results).await,
            Part::FirstPage => lists::first_page(&stage, &mut results).await,
            Part::Selectors => selectors::informers(&stage, &mut results).await,
            Part::Get => lists::get(&stage, &mut results).await,
            Part::Kubectl => kubectl::get_pods(&stage, &mut results).await,
            Part::Memory => memory::memory(&stage, &mut results).await,
            Part::ScaleWatchers => scale::watchers(&stage, &mut results).await,
            Part::Distance => distance::distance(&stage, &mut results).await,
            Part::ColdStart => cold_start::cold_start(&mut stage, &mut results).await,
            Part::ScaleNamespaces => scale::namespaces(&mut stage, &mut results).await,
            Part::ManyKinds => kinds::many_kinds(&mut stage, &mut results).await,
            Part::ScaleObjects => scale::objects(&mut stage, &mut results).await,
            Part::BesideLists => large_lists::events_beside(&mut stage, &mut results).await,
            Part::TwoSeats => pace::two_seats(&stage, &mut results).await,
            Part::PeakMemory => peak_memory::peak_memory(&stage, &mut results).await,
        }
        eprintln!("{part:?} took {:.0?}", began.elapsed());
        results.save(&options.output);
    }
    println!("\n{}", results.table());
    println!(
        "The table, JSON and plot are in {}",
        options.output.display()
    );
}

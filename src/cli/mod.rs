//! The command line: one file per subcommand.

mod carry_back;
mod choose;
mod help;
mod kubectl;
mod plugin;
mod run;
mod serve;
mod tools;

use std::{
    ffi::OsString,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

pub use self::tools::bench::method as bench_method;
use self::{plugin::Plan, run::Exit};
use crate::{
    config::Mode,
    telemetry::logging::{self, Level},
};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve as a proxy, and write a kubeconfig that points at it
    Serve(Box<serve::Serve>),
    /// Run a command with KUBECONFIG set to a proxy that lasts as long as it does
    Run(Box<run::Run>),
    #[command(flatten)]
    Tool(Box<tools::Tool>),
}

pub fn main() -> ExitCode {
    let plan = Plan::of(std::env::args_os()).map(Plan::carry_out);
    let (mut command, run_mode) = match plan {
        None => (parse(std::env::args_os()), Mode::Run),
        Some(Ok(args)) => (parse(args), Mode::Plugin),
        Some(Err(code)) => return code,
    };
    match &mut command {
        Command::Serve(serve) => serve.proxy.sets.mode = Mode::Serve,
        Command::Run(run) => run.proxy.sets.mode = run_mode,
        Command::Tool(tool) => {
            // It must check the set that the plugin would serve.
            if let (tools::Tool::Check(check), Mode::Plugin) = (&mut **tool, run_mode) {
                check.config.mode = Mode::Plugin;
            }
        }
    }
    let (logging, level) = match &command {
        Command::Serve(serve) => (serve.proxy.logging.clone(), Level::Info),
        Command::Run(run) => (run.proxy.logging.clone(), Level::Warn),
        Command::Tool(_) => (logging::Options::default(), Level::Warn),
    };
    logging.init(level);
    execute(command).map(Exit::finish).unwrap_or_else(|error| {
        report(&error, &logging);
        ExitCode::FAILURE
    })
}

/// Exits on a mistake, or after printing help.
fn parse(args: impl IntoIterator<Item = OsString>) -> Command {
    let matches = help::shorten(Cli::command()).get_matches_from(args);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.command
}

fn execute(command: Command) -> anyhow::Result<Exit> {
    let threads = match &command {
        Command::Serve(serve) => serve.proxy.limits.threads,
        Command::Run(run) => run.proxy.limits.threads,
        Command::Tool(_) => 1,
    };
    let mut builder = Builder::new_current_thread();
    if threads > 1 {
        builder = Builder::new_multi_thread();
        builder.worker_threads(threads.into());
    }
    let runtime = builder
        .enable_all()
        .build()
        .context("cannot start threads")?;
    let outcome = runtime.block_on(async {
        let outcome = match command {
            Command::Serve(serve) => serve.run().await.map(Exit::Code),
            Command::Run(run) => run.run().await,
            Command::Tool(tool) => tool.run(Cli::command()).await,
        };
        crate::upstream::finish_saving_login().await;
        outcome
    });
    // A name lookup or a credential plugin that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn report(error: &anyhow::Error, logging: &logging::Options) {
    if logging.is_json() {
        tracing::error!("{error:#}");
    } else {
        let _ = writeln!(io::stderr(), "nsmux: {error:#}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `nsmux ARGS` prints instead of running, on a terminal of 100 columns.
    fn printed(args: &[&str]) -> Option<String> {
        let cli = help::shorten(Cli::command()).term_width(100);
        let stop = cli.try_get_matches_from([&["nsmux"], args].concat()).err();
        stop.map(|stop| stop.to_string())
    }

    #[test]
    fn every_short_help_fits_in_35_lines_and_ends_with_an_example_that_parses() {
        let cli = Cli::command();
        let names = cli.get_subcommands().map(|it| vec![it.get_name()]);
        for name in names.chain([vec![]]) {
            let help = printed(&[&name[..], &["-h"]].concat()).unwrap();
            assert!(help.lines().count() <= 35, "too long:\n{help}");
            let is_narrow = help.lines().all(|line| line.chars().count() <= 100);
            assert!(is_narrow, "too wide:\n{help}");

            let (_, example) = (help.split_once("\nExample:\n  nsmux "))
                .unwrap_or_else(|| panic!("{name:?} needs an example in help.rs"));
            let example = example.replace("\\\n", "");
            assert_eq!(example.lines().count(), 1, "{help}");
            let before_redirections = example.split(['<', '>']).next().unwrap();
            let args = Vec::from_iter(before_redirections.split_whitespace());
            assert!(args.starts_with(&name), "{example}");
            assert_eq!(printed(&args), None, "{example}");
        }
    }

    #[test]
    fn long_help_has_every_flag_and_short_help_says_so() {
        for command in Cli::command().get_subcommands() {
            let [short, long] = ["-h", "--help"].map(|flag| printed(&[command.get_name(), flag]));
            let (short, long) = (short.unwrap(), long.unwrap());
            let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
            for flag in flags.filter_map(|flag| Some(format!("  --{}", flag.get_long()?))) {
                let has = |help: &str| help.replace(", --", "  --").contains(&flag);
                assert!(has(&long), "no {flag} in {long}");
                assert!(has(&short) || short.contains("'--help'"), "{short}");
            }
        }
    }

    #[test]
    fn every_flag_of_serve_and_run_has_a_variable_of_its_name() {
        Cli::command().debug_assert();
        let cli = Cli::command();
        for name in ["serve", "run"] {
            let flags = cli.find_subcommand(name).unwrap().get_arguments();
            for (long, flag) in flags.filter_map(|flag| Some((flag.get_long()?, flag))) {
                let variable = format!("NSMUX_{}", long.to_uppercase().replace('-', "_"));
                assert_eq!(flag.get_env(), Some(variable.as_ref()), "--{long}");
            }
        }
    }
}

//! `nsmux run`

use std::{
    ffi::OsString,
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitCode, ExitStatus},
};

use anyhow::Context;
use clap::{Arg, Args};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH},
    iterator::{Handle, SignalsInfo, exfiltrator::WithOrigin},
    low_level::emulate_default_handler,
};
use tokio::{
    process::{Child, Command},
    sync::mpsc,
};

use super::{
    carry_back::carry_back,
    choose, kubectl,
    serve::{address, raise_open_files_limit},
};
use crate::{
    config::Mode,
    server::proxy::{self, Placement, Proxy},
    sets::lacks_a_set,
    state::Lifetime,
    upstream::{self, Upstream},
};

// What a shell gives for a command that it cannot start.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(Args, Debug)]
pub struct Run {
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,

    /// Where /healthz, /readyz, /metrics and /status are served [default: nowhere]
    #[arg(long, env = "NSMUX_ADMIN_LISTEN", value_name = "ADDRESS", value_parser = address)]
    admin_listen: Option<SocketAddr>,

    #[command(flatten)]
    pub proxy: proxy::Options,
}

/// How the process is to end.
pub enum Exit {
    Code(ExitCode),
    /// By SIGINT. A shell takes an exit code for a sign that Ctrl-C was handled, and goes on.
    Interrupted,
}

impl Exit {
    /// Call it last: it may not return.
    pub fn finish(self) -> ExitCode {
        match self {
            Self::Code(code) => code,
            Self::Interrupted => {
                // A container's first process cannot be killed by its own signal.
                if std::process::id() != 1 {
                    let _ = emulate_default_handler(SIGINT);
                }
                ExitCode::from(128 + SIGINT as u8)
            }
        }
    }
}

impl Run {
    pub async fn run(mut self) -> anyhow::Result<Exit> {
        let (handlers, mut signals) = catch_signals()?;
        let scratch = tempfile::Builder::new().prefix("nsmux-").tempdir();
        let scratch = scratch.context("cannot make a temporary folder (see TMPDIR)")?;
        let (proxy, upstream) = tokio::select! {
            // One level down, since nsmux closes a folder that it makes to other users.
            started = self.start(scratch.path().join("state")) => started?,
            Some(caught) = signals.recv() => return Ok(killed_by(caught.signal)),
        };

        let (program, arguments) = self.command.split_first().context("COMMAND is missing")?;
        if self.proxy.sets.mode == Mode::Plugin {
            // The command may draw on the whole screen, and shows what it is told of each failure.
            self.proxy.logging.hush();
        }
        for signal in [SIGUSR1, SIGUSR2, SIGWINCH] {
            handlers.add_signal(signal)?;
        }
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env("KUBECONFIG", proxy.kubeconfig());
        // They describe the API server, and an nsmux command would apply them to this proxy.
        let upstream_flags = upstream::Options::augment_args(clap::Command::new("nsmux"));
        for variable in upstream_flags.get_arguments().filter_map(Arg::get_env) {
            command.env_remove(variable);
        }
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => {
                let _ = writeln!(
                    io::stderr(),
                    "nsmux: cannot run {}: {error}",
                    program.display()
                );
                let is_missing = error.kind() == io::ErrorKind::NotFound;
                let code = if is_missing {
                    NOT_FOUND
                } else {
                    NOT_EXECUTABLE
                };
                return Ok(Exit::Code(code.into()));
            }
        };
        // Only now, so that the command inherits the caller's limit, and nohup's ignoring SIGHUP.
        raise_open_files_limit();
        handlers.add_signal(SIGHUP)?;

        let failure = proxy.failure();
        tokio::pin!(failure);
        loop {
            tokio::select! {
                status = child.wait() => return self.finish(status?, &proxy, &upstream).await,
                Some(caught) = signals.recv() => {
                    if !caught.reached_the_command {
                        send(&child, caught.signal);
                    }
                }
                error = &mut failure => {
                    send(&child, SIGTERM);
                    return Err(error);
                }
            }
        }
    }

    async fn start(&mut self, state_dir: PathBuf) -> anyhow::Result<(Proxy, Upstream)> {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        let upstream = Proxy::connect(&self.proxy, listen).await?;
        let (kubectl, sets) = (
            kubectl::Line::of_program(&self.command),
            &mut self.proxy.sets,
        );
        if kubectl.is_none_or(|line| line.may_need_a_set()) && lacks_a_set(sets, &upstream)? {
            let is_completion = kubectl.is_some_and(|line| line.is_completion());
            choose::a_set(sets, &upstream, is_completion).await?;
        }
        let only_prints = kubectl.is_some_and(|line| line.only_prints());
        let placement = Placement {
            listen,
            admin_listen: self.admin_listen,
            state_dir: Some(state_dir),
            lifetime: Lifetime::OneProcess,
            lists_what_it_can: only_prints
                && sets.mode == Mode::Plugin
                && !sets.chooses_on_forbidden(),
        };
        let proxy = Proxy::start_on(upstream.clone(), &self.proxy, placement).await?;
        Ok((proxy, upstream))
    }

    /// A command that succeeded still fails if its output was incomplete, or its work is lost.
    async fn finish(
        &self,
        status: ExitStatus,
        proxy: &Proxy,
        upstream: &Upstream,
    ) -> anyhow::Result<Exit> {
        let incomplete = |omission| format!("the output is incomplete: it lacks {omission}");
        let mut faults = Vec::from_iter(proxy.omissions().into_iter().map(incomplete));
        let carried = carry_back(proxy.edits()?, &self.proxy.upstream, upstream).await;
        faults.extend(carried.err().map(|error| format!("{error:#}")));
        // The plugin has logged nothing, and kubectl shows a 503 to its discovery without the reason.
        let has_failed_unexplained = !status.success() && self.proxy.sets.mode == Mode::Plugin;
        faults.extend(proxy.unreachable().filter(|_| has_failed_unexplained));
        for fault in &faults {
            let _ = writeln!(
                io::stderr(),
                "nsmux: {}",
                fault.trim_start_matches("nsmux ")
            );
        }
        Ok(match status.success() && !faults.is_empty() {
            true => Exit::Code(ExitCode::FAILURE),
            false => exit_like(status),
        })
    }
}

struct Caught {
    signal: i32,
    /// The command shares nsmux's process group, so the terminal signals both. Many programs take
    /// a second Ctrl-C as an order to quit without cleaning up.
    reached_the_command: bool,
}

/// tokio's signals do not tell who sent them.
fn catch_signals() -> io::Result<(Handle, mpsc::UnboundedReceiver<Caught>)> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGINT, SIGQUIT, SIGTERM])?;
    let handle = signals.handle();
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::Builder::new().spawn(move || {
        signals.forever().try_for_each(|origin| {
            let from_terminal = origin.process.is_none();
            sender.send(Caught {
                signal: origin.signal,
                reached_the_command: from_terminal
                    && matches!(origin.signal, SIGINT | SIGQUIT | SIGWINCH),
            })
        })
    })?;
    Ok((handle, receiver))
}

fn send(child: &Child, signal: i32) {
    // The id is the child's own until it has been waited for.
    if let Some(Ok(pid)) = child.id().map(i32::try_from)
        && let Ok(signal) = Signal::try_from(signal)
    {
        let _ = kill(Pid::from_raw(pid), signal);
    }
}

fn exit_like(status: ExitStatus) -> Exit {
    status
        .signal()
        .map_or_else(|| with_code(status.code().unwrap_or(1)), killed_by)
}

pub fn killed_by(signal: i32) -> Exit {
    match signal {
        SIGINT => Exit::Interrupted,
        // As shells report it.
        _ => with_code(128 + signal),
    }
}

fn with_code(code: i32) -> Exit {
    Exit::Code(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from))
}

//! `nsmux serve`

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Args, builder::BoolishValueParser};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    manifests::DROPPED_VARIABLE,
    server::proxy::{self, Placement, Proxy},
    state::Lifetime,
};

#[derive(Args, Debug)]
pub struct Serve {
    /// Where clients connect
    #[arg(long, env = "NSMUX_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8001", value_parser = address)]
    listen: SocketAddr,

    /// Where /healthz, /readyz, /metrics and /status are served
    #[arg(long, env = "NSMUX_ADMIN_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8002", value_parser = address)]
    admin_listen: SocketAddr,

    /// Take free ports for both, to run beside another nsmux; a context gets the same ones each time
    #[arg(long, env = "NSMUX_FREE_PORTS", value_parser = BoolishValueParser::new())]
    free_ports: bool,

    /// Where nsmux writes its kubeconfig and keeps state across restarts [default: ~/.local/state/nsmux/PORT]
    #[arg(long, env = "NSMUX_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,

    /// The rules that `inject` took from the workload, one to a line; each is logged at start
    #[arg(long, env = DROPPED_VARIABLE, value_name = "TEXT", hide = true)]
    dropped_rules: Option<String>,

    #[command(flatten)]
    pub proxy: proxy::Options,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        // First of all, because a container's PID 1 ignores a signal that has no handler.
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut stop_signal = async || {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        raise_open_files_limit();
        // Helm hides what a post-renderer prints, so this may be the only place where they are seen.
        for rule in self.dropped_rules.iter().flat_map(|rules| rules.lines()) {
            tracing::warn!("inject dropped this pod's right: {rule}");
        }

        let freed = |address: SocketAddr| match self.free_ports {
            true => (address.ip(), 0).into(),
            false => address,
        };
        let placement = Placement {
            listen: freed(self.listen),
            admin_listen: Some(freed(self.admin_listen)),
            state_dir: self.state_dir,
            lifetime: Lifetime::Lasting,
            lists_what_it_can: false,
        };
        let proxy = tokio::select! {
            proxy = Proxy::start(&self.proxy, placement) => proxy?,
            () = stop_signal() => return Ok(ExitCode::SUCCESS),
        };
        tokio::select! {
            error = proxy.failure() => return Err(error),
            () = stop_signal() => tracing::info!("shutting down"),
        }
        tokio::select! {
            () = proxy.stop() => {}
            () = stop_signal() => tracing::warn!("exiting at once on a second signal"),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Each HTTP/1.1 watcher takes a descriptor, and the usual soft limit is 1,024 or 256.
pub fn raise_open_files_limit() {
    /// macOS refuses more, whatever its hard limit says.
    const OPEN_MAX: u64 = 10_240;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_err()
        && let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, soft.max(OPEN_MAX as _), hard)
    {
        tracing::warn!("cannot raise the limit of {soft} open files: {error}");
    }
}

/// Also takes `localhost:PORT`, and `:PORT` for every address.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    match text.trim().rsplit_once(':') {
        Some(("localhost", port)) => port
            .parse()
            .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into())
            .ok(),
        Some(("", port)) => port
            .parse()
            .map(|port: u16| (Ipv6Addr::UNSPECIFIED, port).into())
            .ok(),
        _ => text.trim().parse().ok(),
    }
    .ok_or_else(|| "expected an IP address and a port, such as 127.0.0.1:8001 or [::1]:8001".into())
}

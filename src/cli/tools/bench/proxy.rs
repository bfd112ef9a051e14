//! The nsmux that is measured. It has a thread of its own, so that no child process can be left over.

use std::net::Ipv4Addr;

use anyhow::Context;
use clap::{Args, Command, FromArgMatches};
use tempfile::TempDir;
use tokio::{runtime::Builder, sync::oneshot};

use crate::{
    cli::tools::api,
    config::Mode,
    server::proxy::{Options, Placement, Proxy},
    state::Lifetime,
    upstream::{self, Upstream},
};

/// It serves until the process ends.
pub struct OwnProxy {
    /// Speaks TLS and HTTP/2 to it, as a sidecar's clients do.
    pub client: Upstream,
    _folder: TempDir,
}

impl OwnProxy {
    pub async fn start(
        upstream: &upstream::Options,
        namespaces: &[String],
    ) -> anyhow::Result<Self> {
        // Variables that were meant for `serve` must not change what is measured.
        let flags = Options::augment_args(Command::new("nsmux")).mut_args(|flag| flag.env(None));
        let matches =
            flags.try_get_matches_from(["nsmux", "--namespaces", &namespaces.join(",")])?;
        let mut options = Options::from_arg_matches(&matches)?;
        options.upstream = upstream.clone();
        options.sets.mode = Mode::Run;

        let folder = tempfile::Builder::new().prefix("nsmux-").tempdir();
        let folder = folder.context("cannot make a temporary folder (see TMPDIR)")?;
        let placement = Placement {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            admin_listen: None,
            state_dir: Some(folder.path().join("state")),
            lifetime: Lifetime::OneProcess,
            lists_what_it_can: false,
        };
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (started, kubeconfig) = oneshot::channel();
        let serve = async move {
            match Proxy::start(&options, placement).await {
                Ok(proxy) => {
                    let _ = started.send(Ok(proxy.kubeconfig()));
                    tracing::error!("{:#}", proxy.failure().await);
                }
                Err(error) => _ = started.send(Err(error)),
            }
        };
        std::thread::Builder::new().spawn(move || runtime.block_on(serve))?;
        let own = upstream::Options {
            kubeconfig: Some(kubeconfig.await??),
            ..upstream::Options::default()
        };
        Ok(Self {
            client: api::connect(&own).await?,
            _folder: folder,
        })
    }
}

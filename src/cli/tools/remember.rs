//! `nsmux use`

use std::time::Duration;

use anyhow::anyhow;
use clap::Args;

use super::{api, input, output};
use crate::{config::names, sets::discover::misspellings, state::remembered::Remembered, upstream};

/// The set is saved first, so that this works without a network.
const CHECK_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Use {
    /// The namespaces, separated by commas [default: show the remembered ones]
    #[arg(value_name = "NAMES")]
    namespaces: Vec<String>,

    /// Forget this context's set
    #[arg(long, conflicts_with = "namespaces")]
    forget: bool,

    #[command(flatten)]
    upstream: upstream::Options,
}

impl Use {
    pub async fn run(self) -> anyhow::Result<()> {
        let at = self.upstream.whereabouts()?;
        let mut given = Vec::new();
        if !self.namespaces.is_empty() {
            given = input::entries("the list of namespaces", &self.namespaces)?;
            (given
                .iter()
                .try_for_each(|name| names::check_namespace(name)))
            .map_err(|why| anyhow!(why))?;
        }
        if self.forget || !given.is_empty() {
            Remembered::remember(&at, given.clone())?;
        }
        let context = at.context.as_deref().unwrap_or("of this pod");
        output::print(match Remembered::read()?.set(&at) {
            [] => format!("No set is remembered for the context {context}.\n"),
            set => format!("The context {context} uses {}.\n", names::join(set)),
        })?;

        let check = async {
            let upstream = api::connect(&self.upstream).await?;
            anyhow::Ok(misspellings(&upstream, &given).await?)
        };
        if !given.is_empty()
            && let Ok(Ok(remarks)) = tokio::time::timeout(CHECK_PATIENCE, check).await
        {
            output::print_notes(remarks);
        }
        Ok(())
    }
}

//! Kubernetes orders the start and end of a native sidecar. For an ordinary container these hooks
//! do it, and the image has no shell to write them in.

use std::time::Duration;

use anyhow::Context;
use clap::{Args, ValueEnum};
use tokio::time::{Instant, sleep};

use super::admin::Admin;

const POLL: Duration = Duration::from_millis(200);
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Controllers close their watches first, and release their Lease afterwards.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Hook {
    moment: Moment,

    #[command(flatten)]
    admin: Admin,
}

#[derive(Clone, Copy, ValueEnum)]
enum Moment {
    /// Wait until nsmux is ready
    PostStart,
    /// Wait until the apps are done with nsmux; the pod's grace period cuts this short
    PreStop,
}

impl Hook {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.moment {
            Moment::PostStart => {
                let deadline = Instant::now() + START_TIMEOUT;
                while let Err(error) = self.admin.get("/readyz").await {
                    if Instant::now() > deadline {
                        return Err(error).context("nsmux did not become ready");
                    }
                    sleep(POLL).await;
                }
            }
            Moment::PreStop => {
                while (self.admin.status().await?.report.feeds.iter()).any(|feed| feed.watchers > 0)
                {
                    sleep(POLL).await;
                }
                sleep(LINGER).await;
            }
        }
        Ok(())
    }
}

//! The namespace sets as they are now: the settings, kept up with their files and the cluster.

mod confine;
mod namespaces;
mod reload;
mod settle;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use tokio::sync::watch;

pub use crate::config::WhenForbidden;
use crate::{
    config::Options,
    upstream::{Discovery, Upstream},
};
pub use view::{Members, Scope, View};

#[derive(Clone)]
pub struct Sets(watch::Receiver<Arc<View>>);

impl Sets {
    /// Returns once every set is known in full. They stay current while a clone or a subscriber lives.
    pub async fn start(
        options: &Options,
        upstream: &Upstream,
        discovery: &Discovery,
    ) -> anyhow::Result<Self> {
        reload::start(options, upstream, discovery).await.map(Self)
    }

    /// Wakes only when the view differs from the one before.
    pub fn subscribe(&self) -> watch::Receiver<Arc<View>> {
        let mut views = self.0.clone();
        views.mark_unchanged();
        views
    }

    pub fn current(&self) -> Arc<View> {
        self.0.borrow().clone()
    }
}

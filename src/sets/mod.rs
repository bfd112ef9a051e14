//! The namespace sets as they are now: the settings, kept up with their files and the cluster.

mod active;
mod confine;
pub mod discover;
mod leave;
mod namespaces;
mod reload;
mod settle;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use tokio::sync::watch;

pub use crate::{cache::Scope, config::WhenForbidden};
use crate::{
    config::Options,
    upstream::{Discovery, Upstream},
};
pub use confine::readings;
pub use leave::{Destination, OnLeave, WriteGate, WritePermit};
pub use reload::lacks_a_set;
pub use view::{Members, SKIPPING, View, spelt_resource};

#[derive(Clone)]
pub struct Sets(watch::Receiver<Arc<View>>, Option<WriteGate>);

impl Sets {
    /// Returns once every set is known in full. They stay current while a clone or a subscriber lives.
    pub async fn start(
        options: &Options,
        upstream: &Upstream,
        discovery: &Discovery,
    ) -> anyhow::Result<Self> {
        Self::start_with(options, OnLeave::Allow, upstream, discovery).await
    }

    /// The same for a process that passes writes on.
    pub async fn start_with(
        options: &Options,
        on_leave: OnLeave,
        upstream: &Upstream,
        discovery: &Discovery,
    ) -> anyhow::Result<Self> {
        let (views, gate) = reload::start(options, on_leave, upstream, discovery).await?;
        Ok(Self(views, gate))
    }

    /// Wakes only when the view differs from the one before.
    pub fn subscribe(&self) -> watch::Receiver<Arc<View>> {
        let mut views = self.0.clone();
        views.mark_unchanged();
        views
    }

    /// `None` unless namespaces that leave become read-only.
    pub fn write_gate(&self) -> Option<&WriteGate> {
        self.1.as_ref()
    }

    pub fn current(&self) -> Arc<View> {
        self.0.borrow().clone()
    }
}

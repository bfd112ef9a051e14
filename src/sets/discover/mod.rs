//! Finds the namespaces where the caller can work: candidates first, then the rules in each.

mod candidates;
mod discoverer;
mod rights;
mod survey;

use std::collections::BTreeSet;

use tracing::warn;

pub use self::{
    candidates::{Lead, misspellings},
    discoverer::{Among, Discoverer},
    rights::Rights,
    survey::Survey,
};
use crate::{
    config::{Selection, Settings},
    upstream::Upstream,
};

/// Warns in the background. A pod's set is left alone: nobody has just typed it.
pub(super) fn point_out_misspellings(upstream: &Upstream, settings: &Settings) {
    let mut names = BTreeSet::new();
    for set in settings
        .sets
        .values()
        .filter(|_| upstream.context().is_some())
    {
        if let Selection::Named(named) = &set.selection {
            names.extend(named.iter().map(ToString::to_string));
        }
    }
    let (upstream, names) = (upstream.clone(), Vec::from_iter(names));
    tokio::spawn(async move {
        for remark in misspellings(&upstream, &names).await.unwrap_or_default() {
            warn!("{remark}");
        }
    });
}

//! What the admin port's `/status` tells. It holds no object content.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{mux::Mux, running::Running};
use crate::{
    merge::Feed,
    sets::View,
    wire::{Encoding, Format, Shape},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub sets: Vec<SetReport>,
    pub feeds: Vec<FeedReport>,
    pub troubles: Vec<TroubleReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SetReport {
    pub name: String,
    pub default: bool,
    pub namespaces: String,
}

#[derive(Debug, Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub struct FeedReport {
    pub set: String,
    pub resource: String,
    pub encoding: String,
    pub label_selector: String,
    pub field_selector: String,
    pub namespaces: usize,
    pub objects: usize,
    pub bytes: usize,
    pub watchers: usize,
    pub low_mark: u64,
    pub high_mark: u64,
}

#[derive(Debug, Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct TroubleReport {
    pub set: String,
    pub resource: String,
    pub namespace: String,
    /// `lagging`, `refused` or `skipped`.
    pub state: String,
    pub reason: String,
    /// How long it has lasted; zero for a skipped namespace.
    pub seconds: u64,
}

impl Report {
    pub(super) fn gather(view: &View, muxes: &[Arc<Mux>]) -> Self {
        let sets = view.set_names().map(|name| SetReport {
            name: name.to_owned(),
            default: name == view.default_set(),
            namespaces: view
                .members(name)
                .map(|members| members.to_string())
                .unwrap_or_default(),
        });
        let mut report = Self {
            sets: sets.collect(),
            ..Self::default()
        };
        muxes.iter().for_each(|mux| report.add(mux));
        report.feeds.sort();
        report.troubles.sort();
        // Several feeds of one resource share their troubles.
        report.troubles.dedup_by(|a, b| {
            (&a.set, &a.resource, &a.namespace) == (&b.set, &b.resource, &b.namespace)
        });
        report
    }

    fn add(&mut self, mux: &Mux) {
        let state = mux.state.lock();
        let set = &mux.set;
        let mut trouble = |namespace: String, state: &str, reason: String, seconds: u64| {
            let (set, resource) = (set.clone(), mux.resource.to_string());
            self.troubles.push(TroubleReport {
                set,
                resource,
                namespace,
                state: state.to_owned(),
                reason,
                seconds,
            });
        };

        for namespace in state.roster.iter().flat_map(|roster| roster.skipped()) {
            trouble(
                namespace.to_string(),
                "skipped",
                "list or watch is forbidden".to_owned(),
                0,
            );
        }
        for running in state.running.values() {
            for (namespace, found) in running.troubles() {
                let state = if found.failure.refused.is_some() {
                    "refused"
                } else {
                    "lagging"
                };
                trouble(
                    namespace.to_string(),
                    state,
                    found.failure.status.message,
                    found.since.elapsed().as_secs(),
                );
            }
            self.feeds.extend(
                state
                    .ledger
                    .feed(running.id)
                    .map(|feed| describe(set, running, feed)),
            );
        }
    }
}

fn describe(set: &str, running: &Running, feed: &Feed) -> FeedReport {
    let reader = &running.query.reader;
    FeedReport {
        set: set.to_owned(),
        resource: reader.resource.to_string(),
        encoding: name(reader.encoding).to_owned(),
        label_selector: reader.label_selector.clone(),
        field_selector: reader.field_selector.clone(),
        namespaces: feed.members().len(),
        objects: feed.objects(),
        bytes: feed.bytes(),
        watchers: running.bell.listeners(),
        low_mark: feed.low_mark().0,
        high_mark: feed.high_mark().0,
    }
}

fn name(encoding: Encoding) -> &'static str {
    match (encoding.shape, encoding.format) {
        (Shape::Table { .. }, _) => "table",
        (Shape::Object, Format::Json) => "json",
        (Shape::Object, Format::Protobuf) => "protobuf",
        (_, Format::Json) => "json-metadata",
        (_, Format::Protobuf) => "protobuf-metadata",
    }
}

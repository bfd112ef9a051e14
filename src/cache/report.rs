//! What the admin port's `/status` tells. It holds no object content.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    budget::Budget,
    context::{Context, now},
    feed_handle::RunningFeed,
    resource::ResourceCache,
    state::State,
};
use crate::{
    merge::Feed,
    object::Source,
    wire::{Encoding, Format, Shape},
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub sets: Vec<SetReport>,
    pub feeds: Vec<FeedReport>,
    pub troubles: Vec<TroubleReport>,
    pub limits: Vec<LimitReport>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LimitReport {
    /// The flag, without its dashes.
    pub name: String,
    pub used: usize,
    pub limit: usize,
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
    /// `lagging`, `refused`, `skipped` or `holding`.
    pub state: String,
    pub reason: String,
    /// How long it has lasted; zero for a skipped namespace.
    pub seconds: u64,
}

impl Report {
    /// All but the sets.
    pub(super) fn gather(context: &Context, caches: &[Arc<ResourceCache>]) -> Self {
        let limit = |name: &str, budget: &Budget| LimitReport {
            name: name.into(),
            used: budget.used(),
            limit: budget.most(),
        };
        let mut report = Self {
            limits: vec![
                limit("max-cache-bytes", &context.bytes),
                limit("max-feeds", &context.feeds),
                limit("max-watchers", &context.watchers),
                limit("max-upstream-watches", &context.upstream_watches),
            ],
            ..Self::default()
        };
        for cache in caches {
            cache.with(|state| report.add(&cache.set, state));
        }
        report.feeds.sort();
        report.troubles.sort();
        // Several feeds of one resource share their troubles.
        report.troubles.dedup_by(|a, b| {
            (&a.set, &a.resource, &a.namespace, &a.state)
                == (&b.set, &b.resource, &b.namespace, &b.state)
        });
        report
    }

    fn add(&mut self, set: &str, state: &State) {
        let mut trouble = |source: &Source, kind: &str, reason: String, lasted: Duration| {
            self.troubles.push(TroubleReport {
                set: set.to_owned(),
                resource: state.resource.to_string(),
                namespace: source.to_string(),
                state: kind.to_owned(),
                reason,
                seconds: lasted.as_secs(),
            });
        };
        for source in state.skipped_sources() {
            trouble(
                &source,
                "skipped",
                "list or watch is forbidden".into(),
                Duration::ZERO,
            );
        }
        for (id, running) in &state.running {
            for (source, found) in &running.troubles {
                let kind = found
                    .failure
                    .forbidden
                    .as_ref()
                    .map_or("lagging", |_| "refused");
                trouble(
                    source,
                    kind,
                    found.failure.status.message.clone(),
                    found.since.elapsed(),
                );
            }
            let Some(feed) = state.index.feed(*id) else {
                continue;
            };
            for source in feed.members().iter() {
                if let Some((since, rv)) = feed.held_since().zip(feed.awaited(source)) {
                    let reason = format!(
                        "events wait for proof that it has no change up to resourceVersion {rv}"
                    );
                    trouble(source, "holding", reason, now().duration_since(since));
                }
            }
            self.feeds.push(describe(set, running, feed));
        }
    }
}

fn describe(set: &str, running: &RunningFeed, feed: &Feed) -> FeedReport {
    let spec = &running.handle.query.reader.spec;
    FeedReport {
        set: set.to_owned(),
        resource: spec.resource.to_string(),
        encoding: name(spec.codec.encoding()).to_owned(),
        label_selector: spec.label_selector.clone(),
        field_selector: spec.field_selector.clone(),
        namespaces: feed.members().len(),
        objects: feed.objects(),
        bytes: feed.bytes(),
        watchers: running.handle.watchers.listeners()
            + running.handle.namespace_watchers.listeners(),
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

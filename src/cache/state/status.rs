//! Describes the feeds and troubles of one resource, for `/status`. It tells no object content.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{context::now, feed_handle::RunningFeed, locked::State, resource::ResourceCache};
use crate::{
    merge::Feed,
    object::Source,
    wire::{Encoding, Format, Shape},
};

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
    /// Its objects did not fit, so it keeps only their keys, and serves no list.
    pub keys_only: bool,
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

impl ResourceCache {
    pub fn describe(&self, feeds: &mut Vec<FeedReport>, troubles: &mut Vec<TroubleReport>) {
        self.with(|state| state.describe(&self.set, feeds, troubles));
    }
}

impl State {
    fn describe(&self, set: &str, feeds: &mut Vec<FeedReport>, troubles: &mut Vec<TroubleReport>) {
        let mut trouble = |source: &Source, kind: &str, reason: String, lasted: Duration| {
            troubles.push(TroubleReport {
                set: set.to_owned(),
                resource: self.resource.to_string(),
                namespace: source.to_string(),
                state: kind.to_owned(),
                reason,
                seconds: lasted.as_secs(),
            });
        };
        for source in self.skipped_sources() {
            trouble(
                &source,
                "skipped",
                "list or watch is forbidden".into(),
                Duration::ZERO,
            );
        }
        for (id, running) in &self.running {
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
            let Some(feed) = self.index.feed(*id) else {
                continue;
            };
            for source in feed.members().iter() {
                if let Some((since, rv)) = feed.awaited_since(source).zip(feed.awaited(source)) {
                    let reason = format!(
                        "events wait for proof that it has no change up to resourceVersion {rv}"
                    );
                    trouble(source, "holding", reason, now().duration_since(since));
                }
            }
            feeds.push(describe(set, running, feed));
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
        keys_only: feed.thinning().is_some(),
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

//! Describes the feeds and troubles of one resource, for `/status`. It tells no object content.

use std::{fmt::Display, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    context::now,
    feed_handle::{RunningFeed, Trouble},
    locked::State,
    resource::ResourceCache,
    stranded,
};
use crate::{
    merge::Feed,
    object::Source,
    wire::{Encoding, Format, Shape},
};

const LONG_HOLD: Duration = Duration::from_secs(5);
const HOLD_REMEDY: &str = "check whether the API server's watch cache lags";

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
    /// Empty if the trouble is not with one namespace.
    pub namespace: String,
    /// Of a namespace: `lagging`, `refused`, `skipped`, `holding` or `stranded`.
    /// Of requests: `refusing` or `waiting`.
    pub state: String,
    pub reason: String,
    pub remedy: String,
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
        let mut trouble =
            |namespace: &dyn Display, kind: &str, reason: &str, remedy: &str, lasted: Duration| {
                troubles.push(TroubleReport {
                    set: set.to_owned(),
                    resource: self.resource.to_string(),
                    namespace: namespace.to_string(),
                    state: kind.to_owned(),
                    reason: reason.to_owned(),
                    remedy: remedy.to_owned(),
                    seconds: lasted.as_secs(),
                });
            };
        for source in self.skipped_sources() {
            let (reason, remedy) = ("list or watch is forbidden", "grant both there");
            trouble(&source, "skipped", reason, remedy, Duration::ZERO);
        }
        for (namespace, it) in &self.stranded {
            let lasted = it.since.elapsed();
            trouble(namespace, "stranded", &it.reason, stranded::REMEDY, lasted);
        }
        for it in self.obstacles.iter() {
            trouble(&"", it.state, &it.reason, it.remedy, it.since.elapsed());
        }
        for (id, running) in &self.running {
            for (source, Trouble { since, failure }) in &running.troubles {
                let kind = failure.forbidden.as_ref().map_or("lagging", |_| "refused");
                trouble(
                    source,
                    kind,
                    &failure.status.message,
                    failure.remedy(),
                    since.elapsed(),
                );
            }
            let Some(feed) = self.index.feed(*id) else {
                continue;
            };
            for (source, reason, lasted) in holds(feed) {
                trouble(source, "holding", &reason, HOLD_REMEDY, lasted);
            }
            feeds.push(describe(set, running, feed));
        }
    }

    pub(super) fn log_holds(&mut self, set: &str) {
        let feeds = self.running.keys().filter_map(|id| self.index.feed(*id));
        let mut holds = feeds.filter(|feed| feed.has_waiters()).flat_map(holds);
        if let Some((namespace, reason, _)) = holds.find(|(.., lasted)| *lasted >= LONG_HOLD)
            && self.obstacles.is_news(HOLD_REMEDY)
        {
            tracing::warn!(set, resource = %self.resource, %namespace, "{reason} ({HOLD_REMEDY})");
        }
    }
}

/// The sources that events wait for, why, and how long.
fn holds(feed: &Feed) -> impl Iterator<Item = (&Source, String, Duration)> {
    feed.members().iter().filter_map(|source| {
        let (since, rv) = feed.awaited_since(source).zip(feed.awaited(source))?;
        let reason =
            format!("events wait for proof that it has no change up to resourceVersion {rv}");
        Some((source, reason, now().duration_since(since)))
    })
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
        watchers: running.watchers(),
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

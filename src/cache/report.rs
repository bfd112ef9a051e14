//! What the admin port's `/status` tells. It holds no object content.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    memory::budget::Budget,
    state::{
        context::Context,
        resource::ResourceCache,
        status::{FeedReport, TroubleReport},
    },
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

impl Report {
    /// All but the sets.
    pub(in crate::cache) fn gather(context: &Context, caches: &[Arc<ResourceCache>]) -> Self {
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
            cache.describe(&mut report.feeds, &mut report.troubles);
        }
        report.feeds.sort();
        report.troubles.sort();
        // Several feeds of one resource share their troubles.
        report.troubles.dedup_by(|a, b| {
            (&a.set, &a.resource, &a.namespace, &a.state, &a.remedy)
                == (&b.set, &b.resource, &b.namespace, &b.state, &b.remedy)
        });
        report
    }
}

//! Lists for `kubectl nsmux get`: where a namespace is forbidden, kubectl gets the others, and
//! nsmux keeps what was left out, so that the command can end with an error.

use std::{collections::BTreeSet, sync::Arc};

use http::{Response, StatusCode, header::WARNING, request::Parts};
use parking_lot::Mutex;

use super::{
    merged::{self, Merged},
    reply,
};
use crate::{
    sets::SKIPPING,
    upstream::Body,
    wire::{Path, Resource},
};

#[derive(Default)]
pub struct PartialLists {
    /// The sets and kinds that were refused. Their later pages and watches must skip too.
    refused: Mutex<BTreeSet<(String, String)>>,
    omissions: Mutex<BTreeSet<String>>,
}

impl PartialLists {
    /// Tries the whole set first, because skipping probes each namespace before it lists.
    pub async fn answer(
        &self,
        merged: &Merged,
        set: &str,
        resource: &Arc<Resource>,
        path: &Path,
        head: Parts,
    ) -> Response<Body> {
        let from = async |set: &str, head| {
            let target = merged.target(set, resource);
            merged::answer(&target, resource, path, head)
                .await
                .unwrap_or_else(reply)
        };
        let key = (set.to_owned(), resource.to_string());
        if !self.refused.lock().contains(&key) {
            let whole = from(set, head.clone()).await;
            if whole.status() != StatusCode::FORBIDDEN {
                return whole;
            }
            self.refused.lock().insert(key);
        }
        let response = from(&format!("{set}{SKIPPING}"), head).await;
        let warnings = response.headers().get_all(WARNING).into_iter();
        let left_out = warnings.filter_map(|warning| {
            let (_, rest) = warning.to_str().ok()?.split_once("nsmux left out ")?;
            Some(rest.trim_end_matches('"').to_owned())
        });
        self.omissions.lock().extend(left_out);
        response
    }

    /// Each as in `secrets in forbidden namespaces: b`.
    pub fn omissions(&self) -> Vec<String> {
        Vec::from_iter(self.omissions.lock().iter().cloned())
    }
}

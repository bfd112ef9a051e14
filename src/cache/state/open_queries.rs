//! The open queries of one resource, and which encoding each kind of request is served in.

use std::{collections::BTreeMap, sync::Arc};

use super::query::Query;
use crate::{
    cache::source::failure::Failure,
    merge::{Gone, ResumeIndex},
    wire::{Encoding, Format, ListOptions, Offer, Resource},
};

/// All that a client asks for, but for the encoding.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selectors {
    pub api_version: String,
    pub labels: String,
    pub fields: String,
    pub others: Vec<(String, String)>,
}

impl Selectors {
    pub fn of(resource: &Resource, options: &ListOptions) -> Self {
        Self {
            api_version: resource.version.clone(),
            labels: options.label_selector.clone(),
            fields: options.field_selector.clone(),
            others: options.other_parameters.clone(),
        }
    }

    pub fn none(resource: &Resource) -> Self {
        Self::of(resource, &ListOptions::default())
    }
}

#[derive(Default)]
pub struct Queries {
    open: BTreeMap<(Selectors, Encoding), Arc<Query>>,
    /// For requests that accept several encodings. A choice lasts as long as its query, because a
    /// client that moved would bring along resourceVersions that only its old feed can explain.
    negotiated: BTreeMap<(Selectors, Vec<Encoding>), Encoding>,
}

impl Queries {
    /// The query for the best of `offers` that upstream has not `refused`. With no source to ask,
    /// nothing can tell whether the kind has protobuf, so `prefer_json`.
    pub fn choose(
        &mut self,
        selectors: &Selectors,
        offers: &[Offer],
        refused: &[Encoding],
        prefer_json: bool,
        open: impl FnOnce(Encoding) -> Query,
    ) -> Option<(Offer, &Arc<Query>)> {
        let request = (
            selectors.clone(),
            offers.iter().map(|offer| offer.encoding).collect(),
        );
        let chosen = self.negotiated.get(&request).copied();
        let untried = offers
            .iter()
            .filter(|offer| !refused.contains(&offer.encoding));
        let rank = |offer: &&Offer| {
            (
                Some(offer.encoding) != chosen,
                prefer_json && offer.encoding.format != Format::Json,
            )
        };
        let offer = *untried.min_by_key(rank)?;
        if offers.len() > 1 {
            self.negotiated.insert(request, offer.encoding);
        }
        let query = self.open.entry((selectors.clone(), offer.encoding));
        Some((
            offer,
            query.or_insert_with(|| Arc::new(open(offer.encoding))),
        ))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Query>> {
        self.open.values()
    }

    /// Closes the queries that are `unwanted`. Watches end for `cause`, and requests with `failure`.
    pub fn close(
        &mut self,
        index: &mut ResumeIndex,
        cause: Gone,
        failure: &Failure,
        unwanted: impl Fn(&Query) -> bool,
    ) {
        let closing: Vec<_> = self
            .open
            .extract_if(.., |_, query| unwanted(query))
            .collect();
        for ((selectors, encoding), query) in closing {
            let own = self.negotiated.extract_if(.., |(asked, _), chosen| {
                *asked == selectors && *chosen == encoding
            });
            let alternatives = own.flat_map(|((_, encodings), _)| encodings);
            let successors =
                alternatives.filter_map(|other| self.open.get(&(selectors.clone(), other)));
            index.close_query(
                query.id,
                cause,
                &successors.map(|other| other.id).collect::<Vec<_>>(),
            );
            query.closed.get_or_init(|| failure.clone());
        }
    }
}

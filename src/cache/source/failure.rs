//! Why a merged request cannot be answered, in words for the client.

use std::time::Duration;

use super::lister_watcher::ReadError;
use crate::{
    cache::memory::budget::Full,
    object::Source,
    telemetry::metrics::{Limit, METRICS},
    wire::{DecodeError, Details, Resource, Status},
};

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: Status,
    /// The source that answered 403, if one did.
    pub forbidden: Option<Box<Source>>,
    /// The limit of nsmux that was reached, if one was.
    pub limit: Option<Limit>,
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self {
            status,
            forbidden: None,
            limit: None,
        }
    }
}

impl From<Full> for Failure {
    fn from(Full { limit, status }: Full) -> Self {
        Self {
            limit: Some(limit),
            ..status.into()
        }
    }
}

impl Failure {
    /// Words the failure of one upstream read, and counts it.
    pub fn of_read(verb: &str, resource: &Resource, source: &Source, error: ReadError) -> Self {
        let bad_gateway = Status::bad_gateway;
        let (kind, mut status) = match error {
            ReadError::OverBudget(full) => return full.into(),
            ReadError::Lost(status) => ("connection", status),
            ReadError::Unreadable(error) => {
                if matches!(error, DecodeError::TooLarge { .. }) {
                    Limit::ObjectBytes.hit();
                }
                (
                    "unreadable",
                    bad_gateway(format!("the reply cannot be used: {error}")),
                )
            }
            ReadError::Rejected(status) => match status.code {
                // Negotiation is no fault, and neither is compaction until it ends a feed.
                406 | 410 => {
                    let status = Status {
                        continue_token: None,
                        ..status
                    };
                    return status.into();
                }
                // About the request, not the source: the client must get the API server's own words.
                code @ (400 | 404 | 405 | 422 | 504) => {
                    count_error(match code {
                        404 => "not_found",
                        504 => "server",
                        _ => "rejected",
                    });
                    return status.into();
                }
                // The client's credentials are fine, and a 401 would tell it otherwise.
                401 => (
                    "unauthorized",
                    bad_gateway("the API server rejected nsmux's credentials".into()),
                ),
                403 => (
                    "forbidden",
                    status.with_details(Details {
                        group: resource.group.clone(),
                        kind: resource.plural.clone(),
                        ..Details::default()
                    }),
                ),
                429 => ("throttled", status),
                500.. => ("server", status),
                code => (
                    "rejected",
                    bad_gateway(format!(
                        "the API server answered {code}: {}",
                        status.message
                    )),
                ),
            },
        };
        count_error(kind);
        let place = match source {
            Source::Name(name) => format!(" named \"{name}\""),
            _ if !resource.namespaced => String::new(),
            _ if source.is_all() => " in all namespaces".into(),
            Source::Namespace(namespace) => format!(" in namespace \"{namespace}\""),
        };
        status.message = format!("nsmux cannot {verb} {resource}{place}: {}", status.message);
        Self {
            forbidden: (status.code == 403).then(|| source.clone().into()),
            ..status.into()
        }
    }

    pub fn try_again(reason: &str) -> Self {
        let status = Status::unavailable(format!("nsmux: {reason}; try again"));
        status.with_retry_after(Duration::from_secs(1)).into()
    }

    pub fn settings_changed() -> Self {
        Self::try_again("the settings for this resource changed during the request")
    }

    pub fn unwatchable(resource: &Resource) -> Self {
        let message = format!("nsmux cannot watch {resource}: its lists have no resourceVersion");
        Status::method_not_allowed(message).into()
    }

    /// What the person who runs nsmux can do about it.
    pub fn remedy(&self) -> &'static str {
        match (self.limit, self.status.code) {
            (Some(Limit::CacheBytes), _) => "raise --max-cache-bytes, or narrow the query",
            (Some(Limit::Feeds), _) => "raise --max-feeds",
            (Some(Limit::Watchers), _) => "raise --max-watchers",
            (Some(Limit::UpstreamWatches), _) => {
                "raise --max-upstream-watches, or use fewer namespaces"
            }
            (_, 403) => "grant list and watch there, or take the namespace out of the set",
            (_, 429) => {
                "check the kind's conversion webhook if it has one, and the account's share in Priority and Fairness"
            }
            _ if self.status.message.ends_with("try again") => {
                "it passes once the set is steady and the cluster has had a write"
            }
            _ => "check the API server, nsmux's credentials and the network between them",
        }
    }

    pub fn is_out_of_room(&self) -> bool {
        matches!(self.limit, Some(Limit::CacheBytes))
    }

    pub fn is_expired(&self) -> bool {
        self.status.code == 410
    }
}

pub fn count_error(kind: &str) {
    METRICS.upstream_errors.with_label_values(&[kind]).inc();
}

/// Names as many as a header has room for. `None` if there are none.
pub fn name_some(mut all: impl Iterator<Item = impl ToString>) -> Option<String> {
    const NAMED: usize = 10;
    let names: Vec<_> = all.by_ref().take(NAMED).map(|it| it.to_string()).collect();
    match all.count() {
        _ if names.is_empty() => None,
        0 => Some(names.join(", ")),
        more => Some(format!("{} and {more} more", names.join(", "))),
    }
}

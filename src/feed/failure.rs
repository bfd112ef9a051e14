//! Why a merged request cannot be answered.

use crate::{
    merge::Namespace,
    telemetry::metrics::{Limit, METRICS},
    wire::{DecodeError, Details, Resource, Status},
};

#[derive(Clone, Debug)]
pub struct Failure {
    /// What the client is told.
    pub status: Status,
    /// The namespace that answered 403, if one did.
    pub refused: Option<Namespace>,
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self {
            status,
            refused: None,
        }
    }
}

impl Failure {
    pub fn is_expired(&self) -> bool {
        self.status.code == 410
    }
}

/// One upstream read, as errors name it.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub verb: &'static str,
    pub resource: &'a Resource,
    pub namespace: &'a Namespace,
}

impl Attempt<'_> {
    /// Upstream answered with an error.
    pub fn rejected(self, status: Status) -> Failure {
        count(match status.code {
            401 => "unauthorized",
            403 => "forbidden",
            404 => "not_found",
            // Negotiation, not a fault.
            406 => return status.into(),
            410 => "expired",
            429 => "throttled",
            500.. => "server",
            _ => "rejected",
        });
        match status.code {
            403 => {
                let Resource { group, plural, .. } = self.resource;
                let details = Details {
                    group: group.clone(),
                    kind: plural.clone(),
                    ..Details::default()
                };
                let status = self.explain(status).with_details(details);
                Failure {
                    status,
                    refused: Some(self.namespace.clone()),
                }
            }
            // The client's credentials are fine, and a 401 would tell it otherwise.
            401 => self
                .explain(Status::bad_gateway(
                    "the API server rejected nsmux's credentials",
                ))
                .into(),
            // About the request, not the namespace: the client must get the API server's own words.
            400 | 404 | 405 | 410 | 422 | 504 => status.into(),
            429 | 500.. => self.explain(status).into(),
            code => self
                .explain(Status::bad_gateway(format!(
                    "the API server answered {code}: {}",
                    status.message
                )))
                .into(),
        }
    }

    /// No answer came, or it broke off.
    pub fn lost(self, status: Status) -> Failure {
        count("connection");
        self.explain(status).into()
    }

    pub fn unreadable(self, error: DecodeError) -> Failure {
        count("unreadable");
        if matches!(error, DecodeError::TooLarge { .. }) {
            Limit::ObjectBytes.hit();
        }
        self.explain(Status::bad_gateway(format!(
            "the reply cannot be used: {error}"
        )))
        .into()
    }

    fn explain(self, mut status: Status) -> Status {
        let Self {
            verb,
            resource,
            namespace,
        } = self;
        let place = if namespace.is_all() {
            "all namespaces".to_owned()
        } else {
            format!("namespace \"{namespace}\"")
        };
        status.message = format!(
            "nsmux cannot {verb} {resource} in {place}: {}",
            status.message
        );
        status
    }
}

fn count(kind: &str) {
    METRICS.upstream_errors.with_label_values(&[kind]).inc();
}

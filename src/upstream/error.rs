//! Why a request got no reply.

use std::sync::Arc;

use crate::wire::Status;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SendError {
    /// No connection could be made, or none took the request.
    #[error("nsmux cannot reach the API server: {0}")]
    Unreachable(Arc<str>),

    /// The request may or may not have taken effect.
    #[error("nsmux lost its connection to the API server before the reply: {0}")]
    Lost(Arc<str>),

    #[error("nsmux cannot get its credentials for the API server: {0}")]
    Credentials(Arc<str>),

    #[error(
        "nsmux already awaits {0} replies from the API server; try again, or raise --max-upstream-requests"
    )]
    Busy(usize),

    #[error("nsmux cannot send this request on: {0}")]
    Malformed(Arc<str>),
}

impl SendError {
    pub(super) fn unreachable(cause: &anyhow::Error) -> Self {
        Self::Unreachable(format!("{cause:#}").into())
    }

    /// The message, without its mention of the API server.
    pub(super) fn cause(&self) -> String {
        match self {
            Self::Unreachable(cause) | Self::Lost(cause) => cause.to_string(),
            other => other.to_string(),
        }
    }

    /// Whether the server ended the TLS handshake, as one does that refuses a client certificate.
    pub(super) fn is_tls_alert(&self) -> bool {
        // Under TLS 1.3 the alert comes through h2 or hyper, and h2 keeps only an error's text.
        self.cause().contains("received fatal alert")
    }

    /// Only the 429 has a Retry-After: that header makes client-go repeat a write.
    pub fn status(&self) -> Status {
        let message = self.to_string();
        match self {
            Self::Unreachable(_) | Self::Lost(_) | Self::Credentials(_) => {
                Status::unavailable(message)
            }
            Self::Busy(_) => Status::too_many_requests(message),
            Self::Malformed(_) => Status::bad_request(message),
        }
    }
}

/// How one try on one connection failed.
pub(super) enum Failure {
    /// The server has provably not acted on the request, and will not.
    Untaken(anyhow::Error),
    Lost(anyhow::Error),
}

impl Failure {
    pub fn untaken(cause: impl Into<anyhow::Error>) -> Self {
        Self::Untaken(cause.into())
    }

    pub fn lost(cause: impl Into<anyhow::Error>) -> Self {
        Self::Lost(cause.into())
    }
}

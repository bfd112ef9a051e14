//! The first contact with the API server, until which nsmux is not ready.

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use http::{HeaderName, Request, Response, StatusCode};
use parking_lot::Mutex;

use super::{admin::Readiness, reply};
use crate::{
    backoff::Backoff,
    upstream::{Body, Identity, Upstream, empty},
    wire::Status,
};

pub const BLOCKER: &str = "upstream";
/// Marks the request, so that nsmux knows it if it comes back by way of a Service or a tunnel.
const PROBE: HeaderName = HeaderName::from_static("nsmux-probe");
const TIMEOUT: Duration = Duration::from_secs(15);

/// Why the API server has not answered yet, once a try has failed.
pub type Unreachable = Arc<Mutex<Option<String>>>;

/// Asks until the API server answers. It fails only if what answers is an nsmux.
pub async fn establish(
    upstream: &Upstream,
    readiness: &Readiness,
    unreachable: &Unreachable,
) -> anyhow::Result<()> {
    let mut backoff = Backoff::default();
    let mut logged = None;
    loop {
        let probe = Request::get("/version").header(PROBE, "1").body(empty())?;
        let answer = tokio::time::timeout(TIMEOUT, upstream.send(Identity::Own, probe)).await;
        let failure = answer
            .as_ref()
            .ok()
            .and_then(|answer| answer.as_ref().err());
        *unreachable.lock() = failure.map(ToString::to_string);
        let problem = match answer.map(|answer| answer.map(|response| response.status())) {
            Ok(Ok(StatusCode::LOOP_DETECTED)) => bail!(is_nsmux(upstream)),
            Ok(Ok(code)) if code == StatusCode::UNAUTHORIZED || code.is_server_error() => {
                if logged.replace(code) != Some(code) {
                    tracing::warn!("the API server answers {code} to {}", upstream.origin());
                }
                match code {
                    StatusCode::UNAUTHORIZED => "the API server answers 401 Unauthorized",
                    _ => "the API server answers with an error; see nsmux's log",
                }
            }
            Ok(Ok(_)) => {
                readiness.clear(BLOCKER);
                return Ok(());
            }
            Ok(Err(_)) => "nsmux cannot reach the API server; see its log",
            Err(_) => "the API server did not answer in time",
        };
        readiness.block(BLOCKER, problem);
        tokio::time::sleep(backoff.next(None)).await;
    }
}

/// The answer to a probe that has come to an nsmux instead of an API server.
pub fn intercept(request: &Request<Body>) -> Option<Response<Body>> {
    let code = StatusCode::LOOP_DETECTED.as_u16();
    let is_probe = request.headers().contains_key(PROBE);
    is_probe.then(|| reply(Status::with_code(code, "this is nsmux, not an API server")))
}

pub fn is_nsmux(upstream: &Upstream) -> String {
    format!(
        "{} leads to nsmux itself, at {}: give nsmux the cluster's own kubeconfig with --kubeconfig, or in a pod keep the app's KUBECONFIG and KUBERNETES_SERVICE_HOST out of its container",
        upstream.origin(),
        upstream.url()
    )
}

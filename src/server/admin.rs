//! The admin port: health, readiness, metrics and status.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderName, HeaderValue, Method, Request, Response, header::CONTENT_TYPE};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize};

use super::{
    connection::listen::Handler,
    guard::{bears, check_site},
    refusals::RefusalReport,
    reply,
    route::Router,
};
use crate::{
    cache::Report,
    state::{self, Folder, authority},
    telemetry::metrics::METRICS,
    upstream::{Body, Whereabouts, full, is_loopback},
    wire::Status,
};

const STATUS: &str = "/status";
const TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What stands between nsmux and being ready, by name. Anyone may read it, so the reasons are fixed
/// texts that tell nothing of the cluster.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<&'static str, &'static str>>>);

impl Readiness {
    pub fn block(&self, name: &'static str, reason: &'static str) {
        self.0.lock().insert(name, reason);
    }

    pub fn clear(&self, name: &'static str) {
        self.0.lock().remove(name);
    }

    fn check(&self) -> Result<(), Status> {
        let blockers = self.0.lock();
        if blockers.is_empty() {
            return Ok(());
        }
        let blockers: Vec<_> = blockers
            .iter()
            .map(|(name, why)| format!("{name}: {why}"))
            .collect();
        Err(Status::unavailable(format!(
            "not ready: {}",
            blockers.join("; ")
        )))
    }
}

#[derive(Serialize, Deserialize)]
pub struct StatusPage {
    #[serde(flatten)]
    pub report: Report,
    /// The namespaces that `--granted-only` leaves out.
    pub ungranted: Vec<String>,
    pub refusals: Vec<RefusalReport>,
    pub upstream: Whereabouts,
}

/// On a 401, this header names the state folder that holds the token, in percent-encoding.
pub const STATE_DIR_HEADER: HeaderName = HeaderName::from_static("nsmux-state-dir");

/// The port is plain HTTP, so this token opens nothing else, and ends with the process.
pub struct StatusToken {
    token: String,
    folder: HeaderValue,
}

impl StatusToken {
    pub fn issue(folder: &Folder) -> anyhow::Result<Self> {
        let token = authority::new_token()?;
        folder.write_private(state::STATUS_TOKEN, &token)?;
        let path = percent_encode(
            folder.path().as_os_str().as_encoded_bytes(),
            NON_ALPHANUMERIC,
        );
        let folder = path.to_string().try_into()?;
        Ok(Self { token, folder })
    }

    fn refusal(&self, request: &Request<Body>) -> Option<Response<Body>> {
        if request.uri().path() != STATUS || bears(request.headers(), &self.token) {
            return None;
        }
        let mut refusal = reply(Status::unauthorized(
            "/status needs the bearer token in private/status-token of the state folder; `nsmux status` finds it",
        ));
        refusal
            .headers_mut()
            .insert(STATE_DIR_HEADER, self.folder.clone());
        Some(refusal)
    }
}

pub struct Admin {
    /// Wherever the API needs a token.
    pub status_token: Option<StatusToken>,
    pub readiness: Readiness,
    /// Empty until start-up is over.
    pub router: Arc<OnceLock<Arc<Router>>>,
    pub upstream: Whereabouts,
    /// Beyond loopback, probes and scrapers come under names that nsmux cannot know.
    pub on_loopback: bool,
}

impl Handler for Admin {
    fn handle(&self, request: Request<Body>) -> BoxFuture<'_, Response<Body>> {
        if let Some(refusal) = self
            .status_token
            .as_ref()
            .and_then(|it| it.refusal(&request))
        {
            return Box::pin(std::future::ready(refusal));
        }
        let response = self.page(&request).map_or_else(reply, |(media, page)| {
            let mut response = Response::new(full(page));
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static(media));
            response
        });
        Box::pin(std::future::ready(response))
    }
}

impl Admin {
    fn page(&self, request: &Request<Body>) -> Result<(&'static str, Bytes), Status> {
        if self.on_loopback {
            check_site(request, is_loopback)?;
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Status::method_not_allowed("the admin port is read-only"));
        }
        match request.uri().path() {
            "/healthz" => Ok((TEXT, "ok\n".into())),
            "/readyz" => self.readiness.check().map(|()| (TEXT, "ok\n".into())),
            "/metrics" => {
                measure_process();
                let page = METRICS
                    .render()
                    .map_err(|error| Status::internal(error.to_string()))?;
                Ok((PROMETHEUS, page.into()))
            }
            STATUS => {
                let router = self.router.get();
                let router =
                    router.ok_or_else(|| Status::unavailable("nsmux is still starting"))?;
                let page = serde_json::to_vec(&StatusPage {
                    report: router.report(),
                    ungranted: router.ungranted(),
                    refusals: router.refusals(),
                    upstream: self.upstream.clone(),
                });
                let page = page.map_err(|error| Status::internal(error.to_string()))?;
                Ok(("application/json", page.into()))
            }
            _ => Err(Status::not_found(
                "this is nsmux's admin port, which serves /healthz, /readyz, /metrics and /status",
            )),
        }
    }
}

/// Memory and descriptors stay at zero where there is no /proc.
fn measure_process() {
    let gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    let runtime = tokio::runtime::Handle::current();
    METRICS
        .tasks
        .set(gauge(runtime.metrics().num_alive_tasks()));
    if let Ok(descriptors) = fs::read_dir("/proc/self/fd") {
        METRICS.open_fds.set(gauge(descriptors.count()));
    }
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    if let Some(Ok(kib)) = resident.map(|kib| kib.trim_end_matches("kB").trim().parse::<i64>()) {
        METRICS.resident_bytes.set(kib * 1024);
    }
}

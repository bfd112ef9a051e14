//! A client for the admin port of a running nsmux.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use clap::Args;
use http::{HeaderValue, Request, Response, Uri, header::AUTHORIZATION, request};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use percent_encoding::percent_decode;

use crate::{
    server::{STATE_DIR_HEADER, StatusPage},
    state, upstream,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Args)]
pub struct Admin {
    /// Where nsmux's admin port is
    #[arg(long, env = "NSMUX_ADMIN_URL", value_name = "URL", default_value = "http://127.0.0.1:8002", value_parser = url)]
    admin_url: String,
}

impl Admin {
    pub async fn status(&self) -> anyhow::Result<StatusPage> {
        let body = self.get("/status").await?;
        serde_json::from_slice(&body).with_context(|| {
            format!(
                "{} is not the admin port of this nsmux version",
                self.admin_url
            )
        })
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Bytes> {
        let url = format!("{}{path}", self.admin_url);
        let exchange = async {
            let uri: Uri = url.parse()?;
            let mut reply = self.send(Request::get(&uri)).await?;
            if let Some(folder) = reply.headers().get(STATE_DIR_HEADER) {
                let bearer = format!("Bearer {}", token_in(folder, &uri)?);
                reply = self
                    .send(Request::get(&uri).header(AUTHORIZATION, bearer))
                    .await?;
            }
            let status = reply.status();
            ensure!(
                status.is_success(),
                "{url} answered {status}; is that nsmux's admin port?"
            );
            upstream::read(upstream::boxed(reply.into_body()), MAX_REPLY_BYTES)
                .await
                .map_err(|error| anyhow!("cannot read {url}: {error}"))
        };
        let outcome = tokio::time::timeout(TIMEOUT, exchange).await;
        outcome.map_err(|_| anyhow!("{url} did not answer in {TIMEOUT:?}"))?
    }

    async fn send(&self, request: request::Builder) -> anyhow::Result<Response<Incoming>> {
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        client
            .request(request.body(Empty::new())?)
            .await
            .map_err(|error| {
                anyhow!(
                    "cannot reach {}: {}; is nsmux running, and is --admin-url its --admin-listen?",
                    self.admin_url,
                    anyhow::Error::new(error).root_cause()
                )
            })
    }
}

/// The server names the folder, so the token goes only to the address that the folder was made for.
fn token_in(folder: &HeaderValue, server: &Uri) -> anyhow::Result<String> {
    let folder = PathBuf::from(OsString::from_vec(
        percent_decode(folder.as_bytes()).collect(),
    ));
    state::status_token(&folder, server).with_context(|| {
        format!(
            "cannot read the token for /status in {folder:?}; run this as nsmux's user, and in a pod with `kubectl exec POD -c nsmux -- /nsmux status`"
        )
    })
}

/// Also takes `HOST:PORT`, as `--admin-listen` has it.
fn url(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/');
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = format!("{scheme}{text}");
    match url.parse::<Uri>() {
        Ok(uri) if uri.scheme_str() == Some("http") && uri.query().is_none() => Ok(url),
        _ => Err("expected http://HOST:PORT; the admin port has no TLS".into()),
    }
}

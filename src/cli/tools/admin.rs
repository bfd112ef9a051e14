//! A client for the admin port of a running nsmux.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use clap::Args;
use http::Uri;
use http_body_util::Empty;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};

use crate::{server::StatusPage, upstream};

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
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let exchange = async {
            let reply = client.get(url.parse()?).await.map_err(|error| {
                anyhow!(
                    "cannot reach {}: {}; is nsmux running, and is --admin-url its --admin-listen?",
                    self.admin_url,
                    anyhow::Error::new(error).root_cause()
                )
            })?;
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

//! Single requests to the API server, for the tools that ask it questions.

use std::time::Duration;

use anyhow::Context;
use http::{Method, Request, header};
use serde_json::Value;

use crate::{
    upstream::{self, Identity, Upstream},
    wire::Status,
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Above the largest object that etcd stores, as JSON.
const MAX_REPLY_BYTES: usize = 16 << 20;

pub async fn post(upstream: &Upstream, path: &str, object: Value) -> anyhow::Result<Value> {
    Ok(send(upstream, Method::POST, path, Some(&object)).await??)
}

/// The inner error is the API server's refusal. A PATCH is a server-side apply.
pub async fn send(
    upstream: &Upstream,
    method: Method,
    path: &str,
    object: Option<&Value>,
) -> anyhow::Result<Result<Value, Status>> {
    let content_type = match method {
        Method::PATCH => "application/apply-patch+yaml",
        _ => "application/json",
    };
    let request = (Request::builder().method(method).uri(path))
        .header(header::CONTENT_TYPE, content_type)
        .header(header::ACCEPT, "application/json")
        .body(upstream::full(
            object.map(Value::to_string).unwrap_or_default(),
        ))?;
    let exchange = async {
        let reply = upstream.send(Identity::Own, request).await;
        let (head, body) = reply.map_err(|error| error.status())?.into_parts();
        let body = upstream::read(body, MAX_REPLY_BYTES).await;
        let body = body.map_err(anyhow::Error::from_boxed)?;
        if !head.status.is_success() {
            return Ok(Err(Status::from_reply(head.status, &head.headers, &body)));
        }
        Ok(Ok(serde_json::from_slice(&body)?))
    };
    let outcome = tokio::time::timeout(TIMEOUT, exchange).await;
    outcome.context("the API server did not answer")?
}

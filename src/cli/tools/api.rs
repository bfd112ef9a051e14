//! Single requests to the API server, for the tools that ask it questions.

use http::{Method, Request, header};
use serde_json::Value;

use crate::{
    upstream::{self, Upstream},
    wire::Status,
};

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
        ));
    Ok(upstream.ask(request).await?)
}

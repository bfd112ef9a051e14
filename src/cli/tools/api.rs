//! Single requests to the API server, for the tools that ask it questions.

use clap::{Args, Command, FromArgMatches};
use http::{Method, Request, header};
use serde_json::Value;

use crate::{
    config::limits::Limits,
    upstream::{self, Upstream},
    wire::Status,
};

/// With the default limits, for which a tool has no flags.
pub async fn connect(options: &upstream::Options) -> anyhow::Result<Upstream> {
    let flags = Limits::augment_args(Command::new("nsmux"));
    let limits = Limits::from_arg_matches(&flags.try_get_matches_from(["nsmux"])?)?;
    Upstream::connect(options, &limits).await
}

/// For questions about namespaces and rights, which an nsmux would answer for its own set.
pub async fn connect_directly(options: &upstream::Options) -> anyhow::Result<Upstream> {
    let upstream = connect(options).await?;
    anyhow::ensure!(
        !upstream.is_written_by_nsmux(),
        "{} leads to an nsmux, as inside `nsmux run`: run this command outside it, or pass the cluster's own --kubeconfig",
        upstream.origin()
    );
    Ok(upstream)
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
        ));
    Ok(upstream.ask(request).await?)
}

//! Answers a cluster-scoped list or watch of a namespaced resource.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Request, Response, header};

use super::stream;
use crate::{
    feed::{Feeds, Target},
    upstream::Body,
    wire::{ListOptions, Path, Resource, Status, negotiate},
};

pub async fn answer(
    feeds: &Feeds,
    set: &str,
    resource: &Arc<Resource>,
    path: &Path,
    request: Request<Body>,
) -> Result<Response<Body>, Status> {
    let (mut head, _) = request.into_parts();
    let query = head.uri.query().unwrap_or_default();
    let accept = head
        .headers
        .get(header::ACCEPT)
        .and_then(|accept| accept.to_str().ok());
    let watch = ListOptions::is_watch(query, path.legacy_watch);
    let verb = if watch { "watch" } else { "list" };
    if !resource.supports("list") {
        return Err(no_such_resource());
    }
    let offers = negotiate(accept.unwrap_or_default(), query, watch)?;
    let options = ListOptions::parse(query, path.legacy_watch)?;
    if !resource.supports(verb) {
        return Err(Status::method_not_allowed(format!(
            "{verb} is not supported on resources of kind \"{resource}\""
        )));
    }
    let target = Target {
        set,
        resource,
        offers: &offers,
    };

    let (mut response, warnings) = if watch {
        let (offer, reply) = feeds.watch(target, &options).await?;
        (
            stream::respond(&mut head, offer.encoding, reply.batches),
            reply.warnings,
        )
    } else {
        let list = feeds.list(target, &options);
        let (offer, reply) = match options.timeout.filter(|timeout| !timeout.is_zero()) {
            None => list.await?,
            Some(timeout) => tokio::time::timeout(timeout, list).await.map_err(|_| {
                Status::timeout(format!(
                    "nsmux could not list {resource} within the request's timeout"
                ))
            })??,
        };
        (stream::list(offer, reply.chunks), reply.warnings)
    };
    warnings
        .iter()
        .for_each(|warning| warn(response.headers_mut(), warning));
    Ok(response)
}

/// What an administrator is told about a path that does not exist.
pub fn no_such_resource() -> Status {
    Status::not_found("the server could not find the requested resource")
}

/// Adds a Warning header, which clients show or log.
pub fn warn(headers: &mut HeaderMap, text: &str) {
    if let Ok(value) = HeaderValue::try_from(format!("299 - {text:?}")) {
        headers.append(header::WARNING, value);
    }
}

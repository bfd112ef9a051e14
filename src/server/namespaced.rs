//! Reads that name a namespace. A running feed answers those that it can, and the rest go upstream.

use http::{Method, Request, Response, header, request::Parts};

use super::{
    merged::{Merged, count, offers, silent_watch},
    stream,
};
use crate::{
    cache::{OneNamespace, expired},
    merge::Gone,
    object::{Namespace, Rv},
    upstream::Body,
    wire::{ListOptions, Path, Resource, Shape, Status, Version},
};

/// For nsmux's own identity only. `None` means that the request goes upstream.
pub async fn answer(
    merged: &Merged,
    set: &str,
    path: &Path,
    request: &mut Request<Body>,
) -> Result<Option<Response<Body>>, Status> {
    let is_read = request.method() == Method::GET && path.subresource.is_none();
    let was_served = || {
        merged
            .cache
            .served()
            .contains(set, &path.group, &path.resource)
    };
    let Some(namespace) = path
        .namespace
        .as_deref()
        .filter(|_| is_read && was_served())
    else {
        return Ok(None);
    };
    let query = request.uri().query().unwrap_or_default();
    // A mistake is upstream's to word.
    let Ok(mut options) = ListOptions::parse(query, path.legacy_watch) else {
        return Ok(None);
    };
    let is_watch = path.is_watch(query);
    if !is_watch && options.resource_version != Version::Any {
        return Ok(None);
    }
    let discovery = &merged.api_server.discovery;
    let found = discovery.resource(&path.group, &path.version, &path.resource);
    let Some(resource) = Box::pin(found).await?.filter(|it| it.namespaced) else {
        return Ok(None);
    };
    let (target, namespace) = (merged.target(set, &resource), Namespace::new(namespace));

    let (mut may_hold, mut refusal) = (Rv(0), None);
    // It may be the resourceVersion of a merged list that lacked a change, or showed later ones.
    if let (Version::At(from), false) = (options.resource_version, options.wants_initial_events()) {
        match Box::pin(target.safe_start(namespace.clone(), from)).await? {
            Ok(start) if start.from == start.may_hold => {}
            Ok(start) => {
                (options.resource_version, may_hold) = (Version::At(start.from), start.may_hold);
                refusal = Some(Gone::IncompleteList);
            }
            Err(cause) => return refuse(std::mem::take(request).into_parts().0, &resource, cause),
        }
    }
    let (mut head, body) = std::mem::take(request).into_parts();
    let mut reads = target.in_namespace(namespace);
    reads.may_hold = may_hold;
    let response = from_feed(&reads, path, &options, &mut head);
    if let (None, Some(cause)) = (&response, refusal) {
        return refuse(head, &resource, cause);
    }
    *request = Request::from_parts(head, body);
    Ok(response.inspect(|_| count("merged")))
}

fn refuse(head: Parts, resource: &Resource, cause: Gone) -> Result<Option<Response<Body>>, Status> {
    count("merged");
    let last = async move |codec| Some(expired(&codec, cause));
    silent_watch(head, resource, last).map(Some)
}

fn from_feed(
    reads: &OneNamespace,
    path: &Path,
    options: &ListOptions,
    head: &mut Parts,
) -> Option<Response<Body>> {
    let mut parameters = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    if head.headers.contains_key(header::UPGRADE) || parameters.any(|(name, _)| name == "pretty") {
        return None;
    }
    match &path.name {
        None if options.watch => {
            let (offer, batches) = reads.watch(&offers(head, true).ok()?, options)?;
            Some(stream::respond(head, offer.encoding, batches))
        }
        None => {
            let (offer, reply) = reads.list(&offers(head, false).ok()?, options)?;
            Some(stream::list(offer, reply.body))
        }
        // One object is asked for as in a watch, but only a watch may ask for its list's form.
        Some(name) if !options.watch && !asks_for_metadata_list(head) => {
            let (offer, body) = reads.get(name, &offers(head, true).ok()?)?;
            Some(stream::object(offer, body))
        }
        Some(_) => None,
    }
}

fn asks_for_metadata_list(head: &Parts) -> bool {
    let offers = offers(head, false).unwrap_or_default();
    let first = offers.first().map(|offer| offer.encoding.shape);
    matches!(first, Some(Shape::Metadata(_)))
}

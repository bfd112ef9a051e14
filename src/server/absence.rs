//! Keeps "not in the set" from passing for "does not exist".
//!
//! A list of the set, or a stand-in, is right for a client that asks what it is to work on. It is
//! wrong for one that asks about a particular thing and acts on its absence: `kubectl wait
//! --for=delete` reports a deletion, and `kubectl drain` an empty node.

use http::{HeaderMap, header::USER_AGENT, request::Parts};

use crate::{
    sets::View,
    stand_in::{has_stand_in, is_stand_in, lacks_name},
    wire::{FieldSelector, ListOptions, Path, Resource, Status, Version},
};

/// kubectl names its command in each request, as in `kubectl drain`.
const KUBECTL_COMMAND: &str = "kubectl-command";
/// These only print what they read.
const PRINTING_COMMANDS: [&str; 3] = ["get", "describe", "__complete"];
/// Programs with a `drain`, by the start of their User-Agent.
const DRAINING_PROGRAMS: [&str; 3] = ["kubectl/", "oc/", "k9s/"];

/// Who is to answer a list or watch at cluster scope.
pub enum Answerer {
    Nsmux,
    /// With the request as it came.
    ApiServer,
    /// With the kind's configured selectors, so that the client acts on no more than it is shown.
    ApiServerNarrowed,
}

pub fn answerer(
    view: &View,
    set: &str,
    resource: &Resource,
    path: &Path,
    head: &Parts,
) -> Result<Answerer, Status> {
    // A mistake is reported by whoever answers.
    let options = ListOptions::parse(head.uri.query().unwrap_or_default(), path.legacy_watch);
    let options = options.unwrap_or_default();
    let fields = FieldSelector::parse(&options.field_selector).unwrap_or_default();
    match resource.namespaced {
        true => of_namespaced(view, set, resource, &fields, &head.headers),
        false => of_cluster_scoped(view, set, resource, &options, &fields, &head.headers),
    }
}

/// Whether the client is a kubectl command that may write because of what it reads.
pub fn acts_on_answer(headers: &HeaderMap) -> bool {
    let command = header(headers, KUBECTL_COMMAND).split(' ').nth(1);
    command.is_some_and(|command| !PRINTING_COMMANDS.contains(&command))
}

fn of_namespaced(
    view: &View,
    set: &str,
    resource: &Resource,
    fields: &FieldSelector,
    headers: &HeaderMap,
) -> Result<Answerer, Status> {
    if fields.required("spec.nodeName").is_some() && needs_the_whole_node(headers) {
        return Ok(Answerer::ApiServer);
    }
    let members = view
        .members_for(set, resource)
        .ok_or_else(|| no_set(resource))?;
    match fields.required("metadata.namespace") {
        Some(namespace) if !namespace.is_empty() && !members.contains(namespace) => {
            Err(Status::forbidden(format!(
                "nsmux cannot tell which {resource} are in namespace {namespace:?}, which is outside the set {set:?}; ask in that namespace, or add it to the set"
            )))
        }
        _ => Ok(Answerer::Nsmux),
    }
}

/// An agent on a node selects by the node too, but it wants the pods of the set.
fn needs_the_whole_node(headers: &HeaderMap) -> bool {
    let agent = header(headers, USER_AGENT.as_str());
    match header(headers, KUBECTL_COMMAND) {
        "" => DRAINING_PROGRAMS.iter().any(|name| agent.starts_with(name)),
        command => command.ends_with(" drain") || command.ends_with(" describe"),
    }
}

fn of_cluster_scoped(
    view: &View,
    set: &str,
    resource: &Resource,
    options: &ListOptions,
    fields: &FieldSelector,
    headers: &HeaderMap,
) -> Result<Answerer, Status> {
    let acts = acts_on_answer(headers);
    let is_virtual = view.virtual_namespaces() && resource.is_namespaces();
    let is_configured = has_stand_in(view, resource, "list");
    // The API server would not know the resourceVersion of a watch that began on a stand-in.
    let resumes = matches!(options.resource_version, Version::At(rv) if is_stand_in(rv));
    match fields.required("metadata.name").filter(|_| !resumes) {
        Some(_) if acts => Ok(Answerer::ApiServer),
        Some(name) if lacks_name(view, set, resource, name) => Ok(Answerer::ApiServerNarrowed),
        // The real list could be longer than what `kubectl get` has shown, and get more deleted.
        None if is_virtual && acts => Err(Status::forbidden(
            "nsmux shows only its set as namespaces, and this command would act on that list; name the namespaces, or run it without nsmux",
        )),
        None if is_virtual && view.members(set).is_none() => Err(no_set(resource)),
        None if is_configured && acts => Ok(Answerer::ApiServerNarrowed),
        _ => Ok(Answerer::Nsmux),
    }
}

fn no_set(resource: &Resource) -> Status {
    Status::forbidden(format!(
        "nsmux cannot list {resource} at cluster scope, because no namespaces were chosen; choose them with `nsmux use a,b`, or give nsmux --namespaces"
    ))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.unwrap_or_default()
}

//! Makes a SelfSubjectAccessReview say yes exactly when nsmux would serve the list or watch.
//! With `--reviews all-verbs`, other verbs get a yes if every namespace allows them.
//!
//! Upstream always answers first. Its reply repeats the question, checked and in the encoding that
//! the client wants, so nsmux only reads that reply and, where it knows better, swaps the verdict.

use std::sync::Arc;

use bytes::Bytes;
use clap::ValueEnum;
use futures::{StreamExt, stream};
use http::{Method, Request, Response, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Caller, attributes::Attributes, forward};
use crate::{
    object::Namespace,
    sets::{Members, Scope, View},
    stand_in::{has_stand_in, lacks_name},
    upstream::{self, Body, Discovery, Upstream, full},
    wire::{
        FieldSelector, Path, Resource, Status,
        proto::{self, Envelope},
    },
};

const REVIEWS_AT_ONCE: usize = 32;
/// Above the API server's own limit on a request, which a reply repeats.
const MAX_REVIEW_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Reviews {
    /// Only those of list and watch, which nsmux serves
    ListWatch,
    /// Those of any verb, which is allowed if every namespace allows it
    AllVerbs,
}

/// Among the extensions of a reply that says no.
#[derive(Clone)]
pub struct Refused(pub Attributes);

pub fn is_review(method: &Method, path: &Path) -> bool {
    method == Method::POST
        && path.group == "authorization.k8s.io"
        && path.resource == "selfsubjectaccessreviews"
        && path.is_cluster_collection()
}

/// Answers a review that is made as nsmux's own identity.
pub async fn handle(
    upstream: &Upstream,
    discovery: &Discovery,
    view: &View,
    set: &str,
    reviews: Reviews,
    mut request: Request<Body>,
) -> Result<Response<Body>, Status> {
    request.headers_mut().remove(header::ACCEPT_ENCODING);
    let response = forward(upstream, Caller::Own, request).await;
    if !response.status().is_success() {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let mut body = read(body).await?;
    let Some(mut review) = Review::decode(&body) else {
        return Ok(Response::from_parts(head, full(body)));
    };
    if review.attributes.is_ours(reviews)
        && let Some(resource) = review.attributes.resource(upstream, discovery).await?
        && let Some(verdict) = judge(upstream, view, set, &resource, &review, reviews).await?
        && let Some(changed) = verdict.written_into(&body)
    {
        head.headers.remove(header::CONTENT_LENGTH);
        body = changed.into();
        review.allowed = verdict.allowed;
    }
    if !review.allowed {
        head.extensions.insert(Refused(review.attributes));
    }
    Ok(Response::from_parts(head, full(body)))
}

/// `None` if upstream's verdict stands.
async fn judge(
    upstream: &Upstream,
    view: &View,
    set: &str,
    resource: &Resource,
    review: &Review,
    reviews: Reviews,
) -> Result<Option<Verdict>, Status> {
    let asked = &review.attributes;
    if review.allowed && asked.verb != "watch" {
        return Ok(None);
    }
    if asked.verb == "get" && !resource.namespaced {
        return Ok(judge_stand_in_get(view, set, resource, asked));
    }
    if !asked.is_list_or_watch() {
        let is_covered = resource.namespaced && reviews == Reviews::AllVerbs;
        return match view.scope(set, resource).filter(|_| is_covered) {
            Some(scope) => judge_in_each(upstream, &scope, asked).await,
            None => Ok(None),
        };
    }
    if !resource.supports(&asked.verb) {
        return Ok(None);
    }
    if resource.namespaced {
        let Some(scope) = view.scope(set, resource) else {
            return Ok(None);
        };
        let verdict = judge_merged(upstream, &scope, resource, asked).await?;
        return Ok(Some(verdict));
    }
    if !asked.name.is_empty() && lacks_name(view, set, resource, &asked.name) {
        return Ok(None);
    }
    if view.virtual_namespaces() && resource.is_namespaces() {
        // Only a list can tell which all the namespaces are.
        let allowed = matches!(view.members(set), Some(Members::Named(_)))
            || upstream
                .may(json!(asked.narrowed("list", &Namespace::all())))
                .await?;
        let reason = "nsmux shows the members of its set as namespaces".into();
        return Ok(Some(Verdict { allowed, reason }));
    }
    if let Some(scope) = view
        .scope_by_name(resource)
        .filter(|_| asked.name.is_empty())
    {
        return judge_by_name(upstream, &scope, asked).await.map(Some);
    }
    let stands_in = !review.allowed && has_stand_in(view, resource, &asked.verb);
    Ok(stands_in.then(|| Verdict {
        allowed: true,
        reason: format!("nsmux stands in for {resource}"),
    }))
}

/// Programs ask about get, list and watch together, and turn a feature off at any no. This grants
/// nothing: reading a name that the stand-in lacks still gets the API server's 403.
fn judge_stand_in_get(
    view: &View,
    set: &str,
    resource: &Resource,
    asked: &Attributes,
) -> Option<Verdict> {
    let is_virtual = view.virtual_namespaces() && resource.is_namespaces();
    let stands_in = is_virtual || has_stand_in(view, resource, "list");
    let is_shown = asked.name.is_empty() || !lacks_name(view, set, resource, &asked.name);
    let is_object = asked.plural_and_subresource().1.is_empty();
    (stands_in && is_shown && is_object).then(|| Verdict {
        allowed: true,
        reason: format!("nsmux stands in for {resource}"),
    })
}

async fn judge_merged(
    upstream: &Upstream,
    scope: &Scope,
    resource: &Resource,
    asked: &Attributes,
) -> Result<Verdict, Status> {
    let mut asked = asked.clone();
    // RBAC takes a selector on the name for a request by that name.
    let fields = FieldSelector::parse(&scope.field_selector).unwrap_or_default();
    if let Some(name) = fields.required("metadata.name") {
        asked.name = name.into();
    }
    let asked = &asked;
    let mut answers = stream::iter(scope.namespaces.iter().cloned().collect::<Vec<_>>())
        .map(|namespace| async move { refusal(upstream, asked, &namespace).await })
        .buffered(REVIEWS_AT_ONCE);
    let mut refused = None;
    while let Some(answer) = answers.next().await {
        refused = answer?;
        // One yes settles it if forbidden namespaces are skipped; otherwise one no does.
        if refused.is_none() == scope.skip_forbidden {
            break;
        }
    }
    Ok(Verdict {
        allowed: refused.is_none(),
        reason: match refused {
            None => format!("nsmux merges {resource} from the namespaces of its set"),
            Some(Attributes {
                verb, namespace, ..
            }) if !namespace.is_empty() => {
                format!("nsmux may not {verb} {resource} in namespace {namespace:?}")
            }
            Some(Attributes { verb, .. }) => {
                format!("nsmux may not {verb} {resource} in all namespaces")
            }
        },
    })
}

async fn judge_by_name(
    upstream: &Upstream,
    scope: &Scope,
    asked: &Attributes,
) -> Result<Verdict, Status> {
    let (mut asked, kind) = (asked.clone(), asked.kind());
    for name in &scope.names {
        asked.name = name.to_string();
        if let Some(Attributes { verb, .. }) = refusal(upstream, &asked, &Namespace::all()).await? {
            return Ok(Verdict {
                allowed: false,
                reason: format!("nsmux may not {verb} {kind} named {name:?}"),
            });
        }
    }
    Ok(Verdict {
        allowed: true,
        reason: format!("nsmux merges {kind} from the objects that it is given by name"),
    })
}

/// nsmux merges no such request, but the program will make it in each namespace that it is shown.
/// So one no settles it, also where forbidden namespaces are skipped.
async fn judge_in_each(
    upstream: &Upstream,
    scope: &Scope,
    asked: &Attributes,
) -> Result<Option<Verdict>, Status> {
    if scope.namespaces.is_empty() || scope.namespaces.contains(&Namespace::all()) {
        return Ok(None);
    }
    let questions = scope.namespaces.iter();
    let questions = questions.map(|namespace| asked.narrowed(&asked.verb, namespace));
    let mut answers = stream::iter(questions.collect::<Vec<_>>())
        .map(|needed| async move { (upstream.may(json!(needed)).await, needed.namespace) })
        .buffered(REVIEWS_AT_ONCE);
    let (verb, kind) = (&asked.verb, asked.kind());
    while let Some((allowed, namespace)) = answers.next().await {
        if !allowed? {
            return Ok(Some(Verdict {
                allowed: false,
                reason: format!("nsmux may not {verb} {kind} in namespace {namespace:?}"),
            }));
        }
    }
    Ok(Some(Verdict {
        allowed: true,
        reason: format!("nsmux may {verb} {kind} in each namespace of its set"),
    }))
}

/// The first right that is lacking in a namespace. A merged watch begins with a list.
async fn refusal(
    upstream: &Upstream,
    asked: &Attributes,
    namespace: &Namespace,
) -> Result<Option<Attributes>, Status> {
    let verbs = if asked.verb == "watch" { 2 } else { 1 };
    for verb in ["list", "watch"].into_iter().take(verbs) {
        let needed = asked.narrowed(verb, namespace);
        if !upstream.may(json!(needed)).await? {
            return Ok(Some(needed));
        }
    }
    Ok(None)
}

/// Empty for a group that does not exist, such as `*`.
async fn versions_of(upstream: &Upstream, group: &str) -> Result<Vec<String>, Status> {
    let request = Request::get("/apis").header(header::ACCEPT, "application/json");
    let list: APIGroupList = upstream.ask(request.body(full(""))).await??;
    let groups = list.groups.into_iter().filter(|known| known.name == group);
    let versions = groups.flat_map(|group| group.versions);
    Ok(versions.map(|version| version.version).collect())
}

async fn read(body: Body) -> Result<Bytes, Status> {
    let body = upstream::read(body, MAX_REVIEW_BYTES).await;
    body.map_err(unreadable)
}

fn unreadable(why: impl std::fmt::Display) -> Status {
    Status::bad_gateway(format!(
        "nsmux cannot read the API server's reply during an access review: {why}"
    ))
}

impl Attributes {
    /// Whether nsmux may know better than upstream. A yes to `*` would pass for full power.
    fn is_ours(&self, reviews: Reviews) -> bool {
        let (_, subresource) = self.plural_and_subresource();
        let is_covered = if self.is_list_or_watch() {
            subresource.is_empty() && !self.resource.contains('/')
        } else {
            self.verb == "get" || (reviews == Reviews::AllVerbs && !self.verb.is_empty())
        };
        is_covered && self.namespace.is_empty() && self.verb != "*" && subresource != "*"
    }

    pub async fn resource(
        &self,
        upstream: &Upstream,
        discovery: &Discovery,
    ) -> Result<Option<Arc<Resource>>, Status> {
        let versions = match (self.group.as_str(), self.version.as_str()) {
            ("", _) => vec!["v1".into()],
            (group, "" | "*") => versions_of(upstream, group).await?,
            (_, version) => vec![version.into()],
        };
        let (plural, _) = self.plural_and_subresource();
        for version in versions {
            let found = discovery.resource(&self.group, &version, plural);
            if let Some(resource) = found.await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    fn narrowed(&self, verb: &str, namespace: &Namespace) -> Self {
        Self {
            verb: verb.into(),
            namespace: namespace.to_string(),
            ..self.clone()
        }
    }
}

const SPEC_FIELD: u8 = 2;
const STATUS_FIELD: u8 = 3;
/// Of the spec.
const ATTRIBUTES_FIELD: u8 = 1;
/// Of the status.
const ALLOWED_FIELD: u8 = 1;
const REASON_FIELD: u8 = 2;

/// An answered review.
struct Review {
    attributes: Attributes,
    allowed: bool,
}

impl Review {
    fn decode(body: &[u8]) -> Option<Self> {
        let Ok(Envelope { message, .. }) = Envelope::open(body) else {
            let review: Value = serde_json::from_slice(body).ok()?;
            return Some(Self {
                attributes: Attributes::deserialize(review.pointer("/spec/resourceAttributes")?)
                    .ok()?,
                allowed: review.pointer("/status/allowed")?.as_bool()?,
            });
        };
        let attributes =
            proto::get(proto::get(message, SPEC_FIELD).ok()?, ATTRIBUTES_FIELD).ok()?;
        let text = |number| proto::get_text(attributes, number).ok().map(String::from);
        let mut status = proto::fields(proto::get(message, STATUS_FIELD).ok()?).flatten();
        Some(Self {
            attributes: Attributes {
                namespace: text(1)?,
                verb: text(2)?,
                group: text(3)?,
                version: text(4)?,
                resource: text(5)?,
                subresource: text(6)?,
                name: text(7)?,
            },
            allowed: status.any(|field| field.number == ALLOWED_FIELD && field.varint() == Ok(1)),
        })
    }
}

#[derive(Serialize)]
struct Verdict {
    allowed: bool,
    reason: String,
}

impl Verdict {
    /// The review in `body`, with this for its status.
    fn written_into(&self, body: &[u8]) -> Option<Vec<u8>> {
        let Ok(envelope) = Envelope::open(body) else {
            let mut review: Value = serde_json::from_slice(body).ok()?;
            *review.get_mut("status")? = json!(self);
            return Some(format!("{review}\n").into());
        };
        let (mut message, mut status) = (Vec::new(), Vec::new());
        proto::put_number(&mut status, ALLOWED_FIELD, self.allowed.into());
        proto::put(&mut status, REASON_FIELD, &self.reason);
        proto::put_all_but(&mut message, STATUS_FIELD, envelope.message).ok()?;
        proto::put(&mut message, STATUS_FIELD, status);
        let message = &message;
        Some(
            Envelope {
                message,
                ..envelope
            }
            .seal(),
        )
    }
}

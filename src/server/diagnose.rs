//! Looks at each reply for a refusal, and works out its cause.

use http::{Method, Response, StatusCode, Uri};
use memchr::memmem;

use super::{
    attributes::Attributes,
    refusals::{Cause, Refusals},
    reply,
    review::{Refused, Reviews},
};
use crate::{
    sets::View,
    upstream::{self, Body, Discovery, Upstream, full},
    wire::{Path, Resource, Status},
};

/// Above the API server's own limit on a request, which a refusal may quote.
const MAX_STATUS_BYTES: usize = 8 << 20;

/// How the API server begins a denial by one of the policies that `inject` writes.
const OWN_POLICY: &str = "ValidatingAdmissionPolicy 'nsmux";

pub struct Observer {
    pub upstream: Upstream,
    pub discovery: Discovery,
    pub reviews: Reviews,
    pub refusals: Refusals,
}

/// A request made as nsmux's own identity.
pub struct Asked<'a> {
    pub view: &'a View,
    pub set: &'a str,
    pub method: &'a Method,
    pub uri: &'a Uri,
    pub path: &'a Path,
}

impl Observer {
    pub fn is_refusal(response: &Response<Body>) -> bool {
        // An admission policy denies with either of these.
        [StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY].contains(&response.status())
            || response.extensions().get::<Refused>().is_some()
    }

    /// Records a refusal, and gives it back unchanged. A [`Cause`] among its extensions marks one
    /// of nsmux's own.
    pub async fn observe(&self, asked: Asked<'_>, response: Response<Body>) -> Response<Body> {
        let (mut head, body) = response.into_parts();
        if let Some(Refused(right)) = head.extensions.remove() {
            let cause = self.cause(&asked, &right, Some(self.reviews)).await;
            self.refusals.record(&right, cause, true);
            return Response::from_parts(head, body);
        }
        let status = match upstream::read(body, MAX_STATUS_BYTES).await {
            Ok(status) => status,
            Err(why) => {
                let message = format!("nsmux cannot read the API server's refusal: {why}");
                return reply(Status::bad_gateway(message));
            }
        };
        // The API server's wording is fixed, and stands as it is in every encoding.
        let says = |words: &str| memmem::find(&status, words.as_bytes()).is_some();
        let right = Attributes::of_request(asked.method, asked.uri, asked.path);
        let cause = if let Some(cause) = head.extensions.remove() {
            Some(cause)
        } else if says(OWN_POLICY) {
            let Status { message, .. } = Status::from_reply(head.status, &head.headers, &status);
            let denial = message.split_once("denied request: ").map(|(_, rest)| rest);
            self.refusals
                .record_denial(&right, denial.unwrap_or(&message));
            None
        } else if head.status != StatusCode::FORBIDDEN {
            None
        } else if says("attempting to grant RBAC permissions") {
            Some(Cause::Escalates)
        } else if right.is_list_or_watch() || (says(" cannot ") && says(" in API group ")) {
            Some(self.cause(&asked, &right, None).await)
        } else {
            // Admission answers 403 too, as for a quota. No rule or option mends that.
            None
        };
        if let Some(cause) = cause {
            self.refusals.record(&right, cause, false);
        }
        Response::from_parts(head, full(status))
    }

    async fn cause(
        &self,
        asked: &Asked<'_>,
        right: &Attributes,
        reviews: Option<Reviews>,
    ) -> Cause {
        let resource = right.resource(&self.upstream, &self.discovery).await;
        let resource = resource.ok().flatten();
        cause(asked.view, asked.set, right, resource.as_deref(), reviews)
    }
}

/// Of a right that is lacking. `reviews` is given for a review.
fn cause(
    view: &View,
    set: &str,
    asked: &Attributes,
    resource: Option<&Resource>,
    reviews: Option<Reviews>,
) -> Cause {
    let is_read = asked.verb == "get" || asked.is_list_or_watch();
    let is_namespaces = asked.group.is_empty() && asked.resource == "namespaces";
    let is_namespaced = resource.is_some_and(|resource| resource.namespaced);
    let members = resource.and_then(|resource| view.members_for(set, resource).cloned());
    let members = members.or_else(|| view.members(set));
    let is_member = members.is_some_and(|members| members.contains(&asked.namespace));
    if is_namespaces && is_read && !view.virtual_namespaces() {
        Cause::Namespaces
    } else if asked.namespace == view.own_namespace() {
        Cause::OwnNamespace
    } else if !asked.namespace.is_empty() {
        if is_member {
            Cause::InSet
        } else {
            Cause::OutsideSet
        }
    } else if is_namespaced {
        match reviews {
            _ if asked.is_list_or_watch() => Cause::Merged,
            Some(Reviews::AllVerbs) => Cause::Merged,
            Some(Reviews::ListWatch) => Cause::NotReviewed,
            None => Cause::NeedsNamespace,
        }
    } else if asked.is_list_or_watch() {
        match resource.and_then(|resource| view.scope_by_name(resource)) {
            Some(_) => Cause::ConfiguredNames,
            None => Cause::ClusterList,
        }
    } else if !asked.name.is_empty() {
        Cause::ClusterByName
    } else {
        Cause::ClusterOther
    }
}

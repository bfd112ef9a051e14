//! Single questions to the API server, in JSON.

use std::time::Duration;

use http::{
    Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use k8s_openapi::api::authentication::v1::UserInfo;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Body, Identity, Upstream, full, read};
use crate::wire::Status;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 32 << 20;

impl Upstream {
    /// Creates a review, or another object that is not stored.
    pub async fn review<T: DeserializeOwned>(
        &self,
        path: &str,
        object: Value,
    ) -> Result<T, Status> {
        let request = Request::post(path)
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "application/json");
        self.ask(request.body(full(object.to_string()))).await?
    }

    /// Whether nsmux's own identity has the right that these `resourceAttributes` describe.
    pub async fn may(&self, attributes: Value) -> Result<bool, Status> {
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let question = serde_json::json!({"spec": {"resourceAttributes": attributes}});
        let review: Value = self.review(path, question).await?;
        let status = |field: &str| review.get("status")?.get(field);
        let error = status("evaluationError").and_then(Value::as_str);
        // An authorizer that is down has no opinion, which also reads `allowed: false`.
        let doubt =
            error.filter(|error| !error.is_empty() && status("denied") != Some(&true.into()));
        match (status("allowed").and_then(Value::as_bool), doubt) {
            (Some(false), Some(error)) => Err(Status::unavailable(format!(
                "the API server could not decide an access review: {error}"
            ))),
            (Some(allowed), _) => Ok(allowed),
            (None, _) => Err(Status::bad_gateway(
                "an access review came back without a verdict",
            )),
        }
    }

    /// The outer error means that there was no answer. The inner is the API server's refusal.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        request: http::Result<Request<Body>>,
    ) -> Result<Result<T, Status>, Status> {
        let request = request.map_err(|error| Status::bad_request(error.to_string()))?;
        let exchange = async {
            let response = self.send(Identity::Own, request).await;
            let (head, body) = response.map_err(|error| error.status())?.into_parts();
            let body = read(body, MAX_REPLY_BYTES).await;
            let body = body.map_err(|error| Status::unavailable(error.to_string()))?;
            if !head.status.is_success() {
                return Ok(Err(Status::from_reply(head.status, &head.headers, &body)));
            }
            Ok(serde_json::from_slice(&body)
                .map_err(|error| Status::bad_gateway(error.to_string())))
        };
        let outcome = tokio::time::timeout(TIMEOUT, exchange).await;
        outcome.unwrap_or_else(|_| Err(Status::timeout("the API server did not answer")))
    }

    /// The user whom the API server sees. `None` before Kubernetes 1.28, which cannot say.
    pub async fn user_info(&self) -> Option<UserInfo> {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let review: Value = self.review(path, serde_json::json!({})).await.ok()?;
        UserInfo::deserialize(review.pointer("/status/userInfo")?).ok()
    }

    pub async fn who_am_i(&self) -> Option<String> {
        self.user_info().await?.username
    }
}

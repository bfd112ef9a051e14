//! Errors as the API server reports them.

use std::{fmt, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use serde::{Deserialize, Serialize};

use super::{
    DecodeError,
    proto::{self, Envelope},
};

/// A `metav1.Status` that tells of a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub code: u16,
    pub reason: String,
    pub message: String,
    pub details: Option<Box<Details>>,
    /// Sent in whole seconds, in the details and as `Retry-After`.
    pub retry_after: Option<Duration>,
    /// With a 410 for a page: the token that goes on at the latest revision.
    pub continue_token: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
}

impl Status {
    pub fn new(code: u16, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            code,
            reason: reason.into(),
            message: message.into(),
            details: None,
            retry_after: None,
            continue_token: None,
        }
    }

    /// A failure with the reason that Kubernetes gives to this code.
    pub fn with_code(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            500.. => "InternalError",
            _ => "",
        };
        Self::new(code, reason, message)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::with_code(400, message)
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::with_code(401, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::with_code(403, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::with_code(404, message)
    }

    pub fn method_not_allowed(message: impl Into<String>) -> Self {
        Self::with_code(405, message)
    }

    pub fn not_acceptable(message: impl Into<String>) -> Self {
        Self::with_code(406, message)
    }

    pub fn expired(message: impl Into<String>) -> Self {
        Self::with_code(410, message)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::with_code(422, message)
    }

    /// Asks for a retry after a second: client-go retries a 429 only if it is told when.
    pub fn too_many_requests(message: impl Into<String>) -> Self {
        Self::with_code(429, message).with_retry_after(Duration::from_secs(1))
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::with_code(500, message)
    }

    pub fn bad_gateway(message: impl Into<String>) -> Self {
        Self::with_code(502, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::with_code(503, message)
    }

    pub fn timeout(message: impl Into<String>) -> Self {
        Self::with_code(504, message)
    }

    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    pub fn with_details(mut self, details: Details) -> Self {
        self.details = Some(Box::new(details));
        self
    }

    /// Reads a failed reply, whether its body is JSON, protobuf or a load balancer's page.
    pub fn from_reply(code: impl Into<u16>, headers: &HeaderMap, body: &[u8]) -> Self {
        let code = code.into();
        let decoded = match Envelope::open(body) {
            Ok(envelope) if envelope.kind == "Status" => Self::from_protobuf(envelope.message).ok(),
            _ => Self::from_json(body).ok(),
        };
        let mut status = decoded.unwrap_or_else(|| {
            Self::with_code(code, format!("upstream answered {code} without a Status"))
        });
        status.code = code;
        let asked = headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.trim().parse::<u32>().ok());
        status.retry_after = asked.and_then(seconds).or(status.retry_after);
        status
    }

    pub(super) fn from_json(body: &[u8]) -> Result<Self, DecodeError> {
        let json = serde_json::from_slice::<Json>(body)
            .ok()
            .filter(|json| json.kind == "Status" || json.status == "Failure")
            .ok_or(DecodeError::Malformed("expected a Status"))?;
        let details = json.details.unwrap_or_default();
        Ok(Self {
            details: (details.rest != Details::default()).then(|| Box::new(details.rest)),
            retry_after: details.retry_after_seconds.and_then(seconds),
            continue_token: json.metadata.token,
            ..Self::new(json.code, json.reason, json.message)
        })
    }

    pub(super) fn from_protobuf(message: &[u8]) -> Result<Self, DecodeError> {
        let mut status = Self::new(0, "", "");
        let mut details = Details::default();
        for field in proto::fields(message) {
            let field = field?;
            match field.number {
                3 => status.message = field.text()?.into(),
                4 => status.reason = field.text()?.into(),
                6 => status.code = field.varint()?.try_into().unwrap_or(500),
                _ => {}
            }
        }
        for field in proto::fields(proto::get(message, 5)?) {
            let field = field?;
            match field.number {
                1 => details.name = field.text()?.into(),
                2 => details.group = field.text()?.into(),
                3 => details.kind = field.text()?.into(),
                4 => details.causes.push(Cause {
                    reason: proto::get_text(field.bytes()?, 1)?.into(),
                    message: proto::get_text(field.bytes()?, 2)?.into(),
                    field: proto::get_text(field.bytes()?, 3)?.into(),
                }),
                5 => status.retry_after = field.varint()?.try_into().ok().and_then(seconds),
                _ => {}
            }
        }
        let token = proto::get_text(proto::get(message, 1)?, 3)?;
        status.continue_token = (!token.is_empty()).then(|| token.into());
        status.details = (details != Details::default()).then(|| Box::new(details));
        Ok(status)
    }

    /// One line of JSON, without the newline.
    pub fn to_json(&self) -> Vec<u8> {
        let has_details = self.details.is_some() || self.retry_after.is_some();
        let json = Json {
            kind: "Status".into(),
            api_version: "v1".into(),
            metadata: JsonMeta {
                token: self.continue_token.clone(),
            },
            status: "Failure".into(),
            message: self.message.clone(),
            reason: self.reason.clone(),
            details: has_details.then(|| JsonDetails {
                rest: self.details.as_deref().cloned().unwrap_or_default(),
                retry_after_seconds: self.retry_seconds(),
            }),
            code: self.code,
        };
        // Strings and numbers always serialise.
        serde_json::to_vec(&json).unwrap_or_default()
    }

    /// The bare message, without its envelope.
    pub(super) fn to_protobuf(&self) -> Vec<u8> {
        let (mut out, mut meta, mut details) = (Vec::new(), Vec::new(), Vec::new());
        proto::put(&mut meta, 3, self.continue_token.as_deref().unwrap_or(""));
        if let Some(known) = &self.details {
            proto::put(&mut details, 1, &known.name);
            proto::put(&mut details, 2, &known.group);
            proto::put(&mut details, 3, &known.kind);
            for cause in &known.causes {
                let mut message = Vec::new();
                proto::put(&mut message, 1, &cause.reason);
                proto::put(&mut message, 2, &cause.message);
                proto::put(&mut message, 3, &cause.field);
                proto::put(&mut details, 4, message);
            }
        }
        if let Some(seconds) = self.retry_seconds() {
            proto::put_number(&mut details, 5, seconds.into());
        }
        proto::put(&mut out, 1, meta);
        proto::put(&mut out, 2, "Failure");
        proto::put(&mut out, 3, &self.message);
        proto::put(&mut out, 4, &self.reason);
        if !details.is_empty() {
            proto::put(&mut out, 5, details);
        }
        proto::put_number(&mut out, 6, self.code.into());
        out
    }

    /// Always JSON: clients pick their decoder by the reply's content type.
    pub fn into_response(self) -> Response<Bytes> {
        let mut body = self.to_json();
        body.push(b'\n');
        let mut response = Response::new(body.into());
        *response.status_mut() =
            StatusCode::from_u16(self.code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        if let Some(seconds) = self.retry_seconds() {
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        response
    }

    fn retry_seconds(&self) -> Option<u32> {
        let seconds = self.retry_after?.as_millis().div_ceil(1000);
        Some(seconds.clamp(1, i32::MAX as u128) as u32)
    }
}

fn seconds(count: u32) -> Option<Duration> {
    (count > 0).then(|| Duration::from_secs(count.into()))
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Status {}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Json {
    kind: String,
    api_version: String,
    metadata: JsonMeta,
    status: String,
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<JsonDetails>,
    code: u16,
}

#[derive(Default, Serialize, Deserialize)]
struct JsonMeta {
    #[serde(rename = "continue", skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonDetails {
    #[serde(flatten)]
    rest: Details,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after_seconds: Option<u32>,
}

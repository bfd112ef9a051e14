//! A plain HTTP client, which shows exactly what a server said and never retries.

use std::fmt;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;

use super::objects::Kind;
use super::pki::trusting;
use super::wait::within;
use super::watch::Watch;

/// Its connections belong to the runtime that first used them, so keep a client within one test.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    ca_pem: String,
    headers: HeaderMap,
}

impl Client {
    /// Speaks HTTP/1.1, which has no limit on open watches.
    pub fn new(url: impl Into<String>, ca_pem: Option<&str>) -> Self {
        let ca_pem = ca_pem.unwrap_or_default().to_owned();
        Self {
            http: connect(&ca_pem, false),
            url: url.into(),
            ca_pem,
            headers: HeaderMap::new(),
        }
    }

    /// The same client on one HTTP/2 connection of its own; with prior knowledge if there is no TLS.
    pub fn http2(&self) -> Self {
        Self {
            http: connect(&self.ca_pem, true),
            ..self.clone()
        }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut client = self.clone();
        let name: HeaderName = name.parse().expect("a header name");
        client
            .headers
            .insert(name, value.parse().expect("a header value"));
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    pub fn anonymous(&self) -> Self {
        let mut client = self.clone();
        client.headers.remove("authorization");
        client
    }

    pub fn accept(&self, media_types: &str) -> Self {
        self.with_header("accept", media_types)
    }

    /// The same client with `prefix` before every path.
    pub fn under(&self, prefix: &str) -> Self {
        Self {
            url: format!("{}{prefix}", self.url),
            ..self.clone()
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("{}{path}", self.url);
        self.http.request(method, url).headers(self.headers.clone())
    }

    pub async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Reply {
        let mut request = self.request(method.clone(), path);
        if method == Method::PATCH && !self.headers.contains_key("content-type") {
            request = request.header("content-type", "application/merge-patch+json");
        }
        if let Some(body) = body {
            request = request.json(body);
        }
        Reply::of(request).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, None).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        self.send(Method::POST, path, Some(body)).await
    }

    pub async fn put(&self, path: &str, body: &Value) -> Reply {
        self.send(Method::PUT, path, Some(body)).await
    }

    /// Whether a server is there and answers `path` with success.
    pub async fn answers(&self, path: &str) -> bool {
        let response = self.request(Method::GET, path).send().await;
        response.is_ok_and(|response| response.status().is_success())
    }

    /// A GET that must succeed.
    pub async fn list(&self, path: &str) -> Value {
        self.get(path).await.ok()
    }

    pub async fn create(&self, kind: Kind, namespace: &str, mut object: Value) -> Value {
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.kind.into();
        self.post(&kind.within(namespace), &object).await.ok()
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, kind: Kind, namespace: &str, name: &str, patch: Value) -> Value {
        let path = kind.object(namespace, name);
        self.send(Method::PATCH, &path, Some(&patch)).await.ok()
    }

    pub async fn delete(&self, kind: Kind, namespace: &str, name: &str) -> Value {
        let path = kind.object(namespace, name);
        self.send(Method::DELETE, &path, None).await.ok()
    }

    /// Opens a watch, which must be accepted. `path` includes `watch=1`.
    pub async fn watch(&self, path: &str) -> Watch {
        let watch = self.try_watch(path).await;
        watch.unwrap_or_else(|reply| panic!("the watch was refused: {reply:?}"))
    }

    pub async fn try_watch(&self, path: &str) -> Result<Watch, Reply> {
        let response = head(self.request(Method::GET, path)).await;
        match response.status().as_u16() {
            200 => Ok(Watch::new(response)),
            _ => Err(Reply::read(response).await),
        }
    }
}

fn connect(ca_pem: &str, http2: bool) -> reqwest::Client {
    let mut tls = trusting(ca_pem);
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never());
    let builder = if http2 {
        tls.alpn_protocols = vec![b"h2".to_vec()];
        builder.http2_prior_knowledge()
    } else {
        builder.http1_only()
    };
    builder
        .tls_backend_preconfigured(tls)
        .build()
        .expect("build an HTTP client")
}

async fn head(request: RequestBuilder) -> Response {
    let (http, request) = request.build_split();
    let request = request.expect("a valid request");
    let what = format!("a reply to {} {}", request.method(), request.url());
    let response = within(&what, http.execute(request)).await;
    response.unwrap_or_else(|error| panic!("expected {what}: {error:?}"))
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub version: reqwest::Version,
    pub headers: HeaderMap,
    pub body: Bytes,
    url: String,
}

impl Reply {
    /// Sends `request` and reads the whole reply.
    pub async fn of(request: RequestBuilder) -> Self {
        Self::read(head(request).await).await
    }

    async fn read(response: Response) -> Self {
        let url = response.url().to_string();
        let what = format!("the whole body of {url}");
        Self {
            status: response.status().as_u16(),
            version: response.version(),
            headers: response.headers().clone(),
            body: within(&what, response.bytes())
                .await
                .unwrap_or_else(|error| panic!("expected {what}: {error:?}")),
            url,
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_slice(&self.body) {
            Ok(value) => value,
            Err(error) => panic!("not JSON ({error}): {self:?}"),
        }
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!((200..300).contains(&self.status), "{self:?}");
        self.json()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The reason in a reply that must be a Status.
    #[track_caller]
    pub fn reason(&self) -> String {
        self.status_field("reason")
    }

    /// The message in a reply that must be a Status.
    #[track_caller]
    pub fn message(&self) -> String {
        self.status_field("message")
    }

    #[track_caller]
    fn status_field(&self, name: &str) -> String {
        let status = self.json();
        assert_eq!(status["kind"], "Status", "{self:?}");
        status[name].as_str().unwrap_or_default().to_owned()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} from {}: {:.2000}",
            self.status,
            self.url,
            self.text()
        )
    }
}

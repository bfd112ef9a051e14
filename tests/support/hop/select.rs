//! Requests as the hop saw them, and ways to choose among them.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use http::{HeaderMap, Method, Version, request::Parts};

use super::super::Kind;

pub struct Seen {
    pub method: Method,
    /// The path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub version: Version,
    pub at: Instant,
    pub(super) answered: OnceLock<u16>,
}

impl Seen {
    pub(super) fn new(request: &Parts) -> Self {
        let target = request.uri.path_and_query().expect("a path");
        Self {
            method: request.method.clone(),
            target: target.to_string(),
            headers: request.headers.clone(),
            version: request.version,
            at: Instant::now(),
            answered: OnceLock::new(),
        }
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        let (_, query) = self.target.split_once('?')?;
        let mut pairs = form_urlencoded::parse(query.as_bytes());
        pairs.find_map(|(key, value)| (key == name).then(|| value.into_owned()))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The API server's status code, once it has answered.
    pub fn answered(&self) -> Option<u16> {
        self.answered.get().copied()
    }

    pub fn is_watch(&self) -> bool {
        matches!(self.parameter("watch").as_deref(), Some("1" | "true"))
    }

    /// Whether a list asks for as much as nsmux does when it wants every object. A revision or a
    /// proof takes less.
    pub fn wants_all(&self) -> bool {
        matches!(self.parameter("limit").as_deref(), None | Some("500"))
    }

    pub fn namespace(&self) -> Option<&str> {
        let (_, rest) = self.path().split_once("/namespaces/")?;
        rest.split_once('/').map(|(namespace, _)| namespace)
    }

    fn collection(&self, kind: Kind) -> String {
        kind.within(self.namespace().unwrap_or_default())
    }
}

impl fmt::Debug for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.target)
    }
}

#[derive(Clone)]
pub struct Requests {
    description: String,
    test: Arc<dyn Fn(&Seen) -> bool + Send + Sync>,
}

impl Requests {
    pub fn all() -> Self {
        Self {
            description: "requests".into(),
            test: Arc::new(|_| true),
        }
    }

    /// Lists and watches of `kind`, in a namespace or at cluster scope.
    pub fn reads(kind: Kind) -> Self {
        Self::all().that(&format!("read {kind}"), move |seen| {
            seen.method == Method::GET && seen.path() == seen.collection(kind)
        })
    }

    pub fn lists(kind: Kind) -> Self {
        Self::reads(kind).that("list", |seen| !seen.is_watch())
    }

    pub fn watches(kind: Kind) -> Self {
        Self::reads(kind).that("watch", Seen::is_watch)
    }

    pub fn writes(kind: Kind) -> Self {
        Self::all().that(&format!("write {kind}"), move |seen| {
            seen.method != Method::GET && seen.path().starts_with(&seen.collection(kind))
        })
    }

    pub fn within(self, namespace: &str) -> Self {
        let namespace = namespace.to_owned();
        self.that(&format!("are in {namespace}"), move |seen| {
            seen.namespace() == Some(&namespace)
        })
    }

    /// Narrows the choice. `description` is for failure messages.
    pub fn that(
        self,
        description: &str,
        test: impl Fn(&Seen) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            description: format!("{}, that {description}", self.description),
            test: Arc::new(move |seen| self.has(seen) && test(seen)),
        }
    }

    pub(super) fn has(&self, seen: &Seen) -> bool {
        (self.test)(seen)
    }
}

impl fmt::Debug for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

//! Changes to the URI of a request on its way upstream.

use http::Uri;

use crate::wire::{Status, all_of};

pub fn with_query(path: &str, query: Option<&str>) -> Result<Uri, Status> {
    let target = query.map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    Uri::try_from(target)
        .map_err(|error| Status::bad_request(format!("the request's URL cannot be used: {error}")))
}

/// The API server reads only a parameter's first value, so the rest of the query can stay as it is.
pub fn with_parameter(uri: &Uri, name: &str, value: &str) -> Result<Uri, Status> {
    let first = form_urlencoded::Serializer::new(String::new())
        .append_pair(name, value)
        .finish();
    with_query(
        uri.path(),
        Some(&format!("{first}&{}", uri.query().unwrap_or_default())),
    )
}

/// ANDs `selector` with the client's.
pub fn with_selector(uri: &Uri, name: &str, selector: &str) -> Result<Uri, Status> {
    let query = uri.query().unwrap_or_default();
    let theirs = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
    with_parameter(
        uri,
        name,
        &all_of([selector, theirs.as_ref().map_or("", |(_, value)| value)]),
    )
}

//! Decides who may borrow nsmux's identity.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::*;
use http::{
    HeaderMap, HeaderName, HeaderValue, Request,
    header::{AUTHORIZATION, CONNECTION, HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL},
    uri::Authority,
};

use super::{connection::tls::Certificates, tokens::Tokens};
use crate::{
    upstream::{Identity, is_loopback},
    wire::Status,
};

const IMPERSONATE: &str = "impersonate-";
const IMPERSONATE_USER: HeaderName = HeaderName::from_static("impersonate-user");
/// How browsers, which cannot set headers on a WebSocket, give the API server a token.
const PROTOCOL_TOKEN: &[u8] = b"base64url.bearer.authorization.k8s.io.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Acts as nsmux, and may be answered from the shared cache.
    Own,
    /// Acts as someone else, so only the API server may answer it.
    Foreign,
}

impl Caller {
    /// Whose credentials go upstream with a request that the guard has judged.
    pub fn identity(self, headers: &HeaderMap) -> Identity {
        let impersonates = credentials(headers).next().is_none() && names_a_user(headers);
        if self == Self::Own || impersonates {
            Identity::Own
        } else {
            Identity::Caller
        }
    }
}

pub struct Guard {
    pub tls: Option<Secured>,
    /// Whether nsmux's kubeconfig impersonates someone.
    pub impersonates: bool,
}

#[derive(Clone)]
pub struct Secured {
    pub certificates: Arc<Certificates>,
    pub tokens: Arc<Tokens>,
}

impl Guard {
    /// Takes credentials that stand for nsmux itself out of the request.
    pub async fn judge<B>(&self, request: &mut Request<B>) -> Result<Caller, Status> {
        let covered = |host: &str| {
            let tls = self.tls.as_ref();
            tls.is_some_and(|tls| tls.certificates.current().covers(host))
        };
        let given = Vec::from_iter(credentials(request.headers()));
        let has_credentials = !given.is_empty();
        let mut is_verified = has_credentials;
        for token in given {
            is_verified = match self.tls.as_ref().zip(token).filter(|_| is_verified) {
                Some((tls, token)) => tls.tokens.contains(&token).await?,
                None => false,
            };
        }
        let is_own = |host: &str| is_loopback(host) || covered(host);
        // No web page can know such a token, and dashboards pass on the Origin of their own.
        match is_verified {
            true => check_host(request, is_own).map(drop)?,
            false => check_site(request, is_own)?,
        }

        let headers = request.headers_mut();
        match &self.tls {
            None if has_credentials => return Ok(Caller::Foreign),
            None => {}
            Some(_) if !has_credentials => {
                return Err(Status::unauthorized(
                    "nsmux needs a bearer token: use the kubeconfig in its state folder",
                ));
            }
            Some(_) if !is_verified => return Ok(Caller::Foreign),
            Some(_) => remove_credentials(headers),
        }
        if !headers
            .keys()
            .any(|name| name.as_str().starts_with(IMPERSONATE))
        {
            return Ok(Caller::Own);
        }
        self.check_impersonation(headers)?;
        Ok(Caller::Foreign)
    }

    /// Such a request goes out with nsmux's credentials. Were its headers to be void, overwritten
    /// or dropped on the way, it would run as nsmux.
    fn check_impersonation(&self, headers: &HeaderMap) -> Result<(), Status> {
        if !names_a_user(headers) {
            return Err(Status::bad_request(
                "impersonation needs exactly one Impersonate-User header, which is not empty",
            ));
        }
        let mut dropped = list(headers, CONNECTION).map(<[u8]>::to_ascii_lowercase);
        if dropped.any(|name| name.starts_with(IMPERSONATE.as_bytes())) {
            return Err(Status::bad_request(
                "the Connection header must not name Impersonate-* headers",
            ));
        }
        if self.impersonates {
            return Err(Status::forbidden(
                "nsmux's kubeconfig impersonates a user already: send credentials of your own to impersonate another",
            ));
        }
        Ok(())
    }
}

/// Keeps web pages out: one that points its own name at this machine shows in Host, and one that
/// calls across sites shows in Origin.
pub fn check_site<B>(request: &Request<B>, is_own: impl Fn(&str) -> bool) -> Result<(), Status> {
    let port = check_host(request, &is_own)?;
    for origin in request.headers().get_all(ORIGIN) {
        let (scheme, site) = origin
            .to_str()
            .ok()
            .and_then(|o| o.split_once("://"))
            .unzip();
        let default_port = if matches!(scheme, Some("https" | "wss")) {
            443
        } else {
            80
        };
        // Another port of this machine is another site.
        site.and_then(|site| own_site(site.trim_end_matches('/').as_bytes(), &is_own))
            .filter(|site| site.port_u16().unwrap_or(default_port) == port.unwrap_or(default_port))
            .ok_or_else(|| refuse("Origin", origin.as_bytes()))?;
    }
    Ok(())
}

/// Returns the port that the request names.
fn check_host<B>(
    request: &Request<B>,
    is_own: impl Fn(&str) -> bool,
) -> Result<Option<u16>, Status> {
    let target = request
        .uri()
        .authority()
        .map(|site| site.as_str().as_bytes());
    let hosts = request
        .headers()
        .get_all(HOST)
        .into_iter()
        .map(HeaderValue::as_bytes);
    let mut port = None;
    for host in target.into_iter().chain(hosts) {
        port = own_site(host, &is_own)
            .ok_or_else(|| refuse("Host", host))?
            .port_u16();
    }
    Ok(port)
}

fn own_site(text: &[u8], is_own: impl Fn(&str) -> bool) -> Option<Authority> {
    let site = Authority::try_from(text)
        .ok()
        .filter(|_| !text.contains(&b'@'))?;
    is_own(site.host().trim_matches(['[', ']'])).then_some(site)
}

fn refuse(header: &str, value: &[u8]) -> Status {
    let value = String::from_utf8_lossy(value);
    Status::forbidden(format!(
        "nsmux does not serve the {header} {value:.100}: use 127.0.0.1, localhost or a name in its certificate"
    ))
}

/// The items of a comma-separated header.
pub fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// Whether the request has this bearer token.
pub fn bears(headers: &HeaderMap, token: &str) -> bool {
    let is_it = |given: Vec<u8>| verify_slices_are_equal(&given, token.as_bytes()).is_ok();
    credentials(headers).flatten().any(is_it)
}

/// Every credential in the request: its bearer token, or `None` if it is of another form.
fn credentials(headers: &HeaderMap) -> impl Iterator<Item = Option<Vec<u8>>> {
    let in_header = headers.get_all(AUTHORIZATION).into_iter().map(|value| {
        let (scheme, token) = value.to_str().ok()?.trim().split_once(' ')?;
        scheme
            .eq_ignore_ascii_case("bearer")
            .then(|| token.trim().into())
    });
    let in_protocol = list(headers, SEC_WEBSOCKET_PROTOCOL)
        .filter_map(|protocol| protocol.strip_prefix(PROTOCOL_TOKEN))
        .map(|token| BASE64_URL_SAFE_NO_PAD.decode(token).ok());
    in_header.chain(in_protocol)
}

fn remove_credentials(headers: &mut HeaderMap) {
    headers.remove(AUTHORIZATION);
    let (tokens, protocols): (Vec<_>, Vec<_>) = list(headers, SEC_WEBSOCKET_PROTOCOL)
        .partition(|protocol| protocol.starts_with(PROTOCOL_TOKEN));
    if !tokens.is_empty() {
        match HeaderValue::from_bytes(&protocols.join(&b", "[..])) {
            Ok(rest) if !rest.is_empty() => headers.insert(SEC_WEBSOCKET_PROTOCOL, rest),
            _ => headers.remove(SEC_WEBSOCKET_PROTOCOL),
        };
    }
}

/// The API server reads the first such header, and takes an empty one for none.
fn names_a_user(headers: &HeaderMap) -> bool {
    let mut users = headers.get_all(IMPERSONATE_USER).into_iter();
    let first = users.next();
    first.is_some_and(|user| !user.as_bytes().trim_ascii().is_empty()) && users.next().is_none()
}

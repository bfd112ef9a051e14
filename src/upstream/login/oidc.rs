//! `auth-provider: oidc`: trades the refresh token for a new ID token, and saves both.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, anyhow, bail, ensure};
use form_urlencoded::{Serializer, byte_serialize};
use http::{
    Request, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, LOCATION},
};
use serde_json::Value;
use tokio::{sync::Mutex, time::timeout};

use super::credentials::{Credentials, basic, bearer};
use crate::upstream::{
    body::{self, Body, empty, full},
    dial::{Dialer, Purpose},
    kubeconfig::{Cluster, Oidc, save::Locked},
    pool::Pool,
    source::Source,
    token,
};

/// An ID token is given up this long before its end.
const MARGIN: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 10;

/// Held from before a refresh token is spent until its successor is saved.
static UNSAVED: Mutex<()> = Mutex::const_new(());

/// Call before the process ends, or the user's login may end with it.
pub async fn finish_saving_login() {
    // Never released, so that no further refresh begins.
    std::mem::forget(UNSAVED.lock().await);
}

pub async fn credentials(oidc: &Oidc, source: &Source) -> anyhow::Result<Credentials> {
    match unexpired(oidc)? {
        Some(credentials) => Ok(credentials),
        None => (refresh(source).await).context("cannot refresh the OIDC login"),
    }
}

fn unexpired(oidc: &Oidc) -> anyhow::Result<Option<Credentials>> {
    let credentials = oidc.id_token.as_deref().map(present).transpose()?;
    Ok(credentials.filter(|credentials| !credentials.have_expired()))
}

fn present(id_token: &str) -> anyhow::Result<Credentials> {
    ensure!(
        id_token.split('.').count() == 3,
        "the id-token is not a JWT"
    );
    let end = Duration::from_secs(token::expiry(id_token).unwrap_or(0));
    Ok(Credentials {
        authorization: Some(bearer(id_token)?),
        certificate: None,
        expires: SystemTime::checked_add(&UNIX_EPOCH, end.saturating_sub(MARGIN)),
    })
}

async fn refresh(source: &Source) -> anyhow::Result<Credentials> {
    let defined = source.reread_user()?.defined;
    let (name, file) = defined.context("the user has left the kubeconfig")?;
    let locked = Locked::acquire(&file).await?;
    // Another program may have spent the refresh token by now.
    let oidc = source.reread_user()?.oidc;
    let oidc = oidc.context("the user no longer logs in by OIDC")?;
    if let Some(credentials) = unexpired(&oidc)? {
        return Ok(credentials);
    }
    let refresh_token = oidc.refresh_token.as_deref();
    let refresh_token = refresh_token.context("there is no refresh-token; log in again")?;
    locked.check_writable()?;
    let endpoint = token_endpoint(&oidc).await?;

    let _unsaved = UNSAVED.lock().await;
    let reply = exchange(&oidc, &endpoint, refresh_token).await?;
    let given = |key| reply.get(key)?.as_str().filter(|token| !token.is_empty());
    let tokens = [("refresh-token", "refresh_token"), ("id-token", "id_token")];
    let tokens = tokens.map(|(saved_as, key)| Some((saved_as, given(key)?.to_owned())));
    (locked.save(&name, &Vec::from_iter(tokens.into_iter().flatten())))
        .with_context(|| format!("cannot save the new tokens in {}", file.display()))?;
    present(given("id_token").context("the issuer gave no id_token; log in with the scope openid")?)
}

async fn token_endpoint(oidc: &Oidc) -> anyhow::Result<String> {
    let issuer = oidc.issuer.trim_end_matches('/');
    let mut url = format!("{issuer}/.well-known/openid-configuration");
    for _ in 0..MAX_REDIRECTS {
        let reply = send(oidc, Request::get(&url).body(empty())?).await?;
        match reply.location {
            Some(next) if reply.status.is_redirection() => url = next,
            _ if reply.status != StatusCode::OK => bail!("{url} answered {}", reply.status),
            _ => {
                let endpoint = reply.json.get("token_endpoint").and_then(Value::as_str);
                let missing = || anyhow!("{url} names no token_endpoint");
                return endpoint.map(String::from).ok_or_else(missing);
            }
        }
    }
    bail!("{issuer} redirects too often")
}

/// Like Go's oauth2, this names the client in a header and, if that is refused, in the form.
async fn exchange(oidc: &Oidc, endpoint: &str, refresh_token: &str) -> anyhow::Result<Value> {
    let post = |client: &[(&str, &str)]| {
        let form = Serializer::new(String::new())
            .extend_pairs([
                ("grant_type", "refresh_token"),
                ("refresh_token", refresh_token),
            ])
            .extend_pairs(client.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        let request = Request::post(endpoint);
        (request.header(CONTENT_TYPE, "application/x-www-form-urlencoded")).body(full(form))
    };
    let (id, secret) = (
        &*oidc.client_id,
        oidc.client_secret.as_deref().unwrap_or(""),
    );
    let escaped = [id, secret].map(|text| String::from_iter(byte_serialize(text.as_bytes())));
    let mut request = post(&[])?;
    (request.headers_mut()).insert(AUTHORIZATION, basic(&escaped.join(":"))?);
    let mut reply = send(oidc, request).await?;
    if !reply.is_grant() {
        reply = send(oidc, post(&[("client_id", id), ("client_secret", secret)])?).await?;
    }
    // Only the error's code, since its description may quote the token.
    let code = reply.json.get("error").and_then(Value::as_str);
    ensure!(
        reply.is_grant(),
        "{endpoint} answered {}, {:.40}; log in again",
        reply.status,
        code.unwrap_or("with no reason")
    );
    Ok(reply.json)
}

struct Reply {
    status: StatusCode,
    /// As an absolute URL.
    location: Option<String>,
    json: Value,
}

impl Reply {
    fn is_grant(&self) -> bool {
        self.status.is_success() && self.json.get("error").is_none()
    }
}

async fn send(oidc: &Oidc, request: Request<Body>) -> anyhow::Result<Reply> {
    let (head, body) = request.into_parts();
    let url = head.uri.clone();
    let exchange = async {
        let dialer = Arc::new(Dialer::new(&Cluster::new(
            &url.to_string(),
            oidc.trust.clone(),
        )?)?);
        let pool = Pool::quiet(dialer.clone(), dialer.tls(None)?);
        let response = pool.send(head, body, Purpose::Requests, None).await;
        let (head, body) = response
            .map_err(|error| anyhow!(error.cause()))?
            .into_parts();
        let body = body::read(body, MAX_REPLY_BYTES).await;
        let location = head.headers.get(LOCATION).and_then(|to| to.to_str().ok());
        anyhow::Ok(Reply {
            status: head.status,
            location: location.map(|to| match (url.scheme(), url.authority()) {
                (Some(scheme), Some(host)) if to.starts_with('/') => {
                    format!("{scheme}://{host}{to}")
                }
                _ => to.into(),
            }),
            json: serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?)
                .unwrap_or_default(),
        })
    };
    let outcome = timeout(TIMEOUT, exchange).await;
    (outcome.unwrap_or_else(|_| Err(anyhow!("no answer within {TIMEOUT:?}"))))
        .with_context(|| format!("cannot ask {url}"))
}

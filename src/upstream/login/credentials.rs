//! What nsmux presents to the API server at one moment.

use std::{fs, path::Path, time::SystemTime};

use anyhow::{Context, anyhow, ensure};
use base64::prelude::*;
use http::HeaderValue;

use crate::upstream::{kubeconfig::User, tls::ClientCertificate};

#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<ClientCertificate>,
    /// Only of those that nsmux can renew.
    pub expires: Option<SystemTime>,
}

impl Credentials {
    /// Those in the kubeconfig, and in the files that it names.
    pub fn read(user: &User) -> anyhow::Result<Self> {
        let authorization = match (user.token_file.as_deref().map(token_in), &user.token) {
            (Some(Err(_)) | None, Some(token)) => Some(bearer(token)?),
            (Some(from_file), _) => Some(from_file?),
            (None, None) => user.basic.as_deref().map(basic).transpose()?,
        };
        let certificate = (user.certificate.as_ref())
            .map(|(chain, key)| {
                let chain = chain.read().context("client-certificate")?;
                ClientCertificate::parse(&chain, &key.read().context("client-key")?)
            })
            .transpose()?;
        Ok(Self {
            authorization,
            certificate,
            expires: None,
        })
    }

    pub fn bearer_token(&self) -> Option<&str> {
        let header = self.authorization.as_ref()?.as_bytes();
        str::from_utf8(header).ok()?.strip_prefix("Bearer ")
    }

    pub fn have_expired(&self) -> bool {
        self.expires.is_some_and(|end| end <= SystemTime::now())
    }
}

fn token_in(path: &Path) -> anyhow::Result<HeaderValue> {
    let read = || {
        let token = fs::read_to_string(path)?;
        ensure!(!token.trim().is_empty(), "it is empty");
        bearer(&token)
    };
    read().with_context(|| format!("cannot read the token file {}", path.display()))
}

pub fn bearer(token: &str) -> anyhow::Result<HeaderValue> {
    secret(format!("Bearer {}", token.trim()))
}

pub fn basic(user_and_password: &str) -> anyhow::Result<HeaderValue> {
    secret(format!(
        "Basic {}",
        BASE64_STANDARD.encode(user_and_password)
    ))
}

fn secret(text: String) -> anyhow::Result<HeaderValue> {
    let header = HeaderValue::try_from(text);
    let mut header = header.map_err(|_| anyhow!("the token holds more than one line"))?;
    header.set_sensitive(true);
    Ok(header)
}

//! The CA, certificate and token that nsmux makes for itself and keeps across restarts.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use aws_lc_rs::rand::{SystemRandom, generate};
use base64::prelude::*;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use super::Folder;

const AUTHORITY: &str = "tls.json";
const TOKEN: &str = "token";
pub const TOKEN_DIGESTS: &str = "token-digests.json";

const LIFETIME: Duration = Duration::days(3650);
/// A start this close to the CA's end makes a new one.
const RENEWAL: Duration = Duration::days(365);
/// Room for clients whose clocks are behind.
const BACKDATING: Duration = Duration::days(1);

/// All in PEM. One file holds it, so that a crash cannot part a key from its certificate.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authority {
    pub ca_certificate: String,
    ca_key: String,
    pub certificate: String,
    pub key: String,
    names: BTreeSet<String>,
    /// Of both certificates, in Unix time.
    expires: i64,
}

impl Authority {
    /// Keeps the CA when `names` change, so that clients go on trusting nsmux.
    pub fn load_or_create(folder: &Folder, names: BTreeSet<String>) -> anyhow::Result<Self> {
        let kept = folder.read_private(AUTHORITY)?;
        let kept = kept
            .map(|text| serde_json::from_str::<Self>(&text))
            .transpose();
        let kept = kept.map_err(|_| damaged(folder, AUTHORITY))?;
        let now = OffsetDateTime::now_utc();
        let authority = match kept.filter(|kept| kept.expires > (now + RENEWAL).unix_timestamp()) {
            Some(kept) if kept.names == names => return Ok(kept),
            Some(kept) => {
                let ca_key =
                    KeyPair::from_pem(&kept.ca_key).map_err(|_| damaged(folder, AUTHORITY))?;
                let expires = OffsetDateTime::from_unix_timestamp(kept.expires)?;
                Self::issue(kept.ca_certificate, ca_key, names, expires)?
            }
            None => {
                let ca_key = new_key()?;
                let ca = ca_params(now + LIFETIME).self_signed(&ca_key)?;
                Self::issue(ca.pem(), ca_key, names, now + LIFETIME)?
            }
        };
        folder.write_private(AUTHORITY, &serde_json::to_string_pretty(&authority)?)?;
        Ok(authority)
    }

    fn issue(
        ca_certificate: String,
        ca_key: KeyPair,
        names: BTreeSet<String>,
        expires: OffsetDateTime,
    ) -> anyhow::Result<Self> {
        let mut params = params("nsmux", expires);
        params.subject_alt_names = CertificateParams::new(Vec::from_iter(names.clone()))
            .context("cannot put the names of --tls-san into a certificate")?
            .subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later refuse a certificate without it.
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &Issuer::new(ca_params(expires), &ca_key))?;
        Ok(Self {
            ca_certificate,
            ca_key: ca_key.serialize_pem(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
            names,
            expires: expires.unix_timestamp(),
        })
    }
}

/// The bearer token in nsmux's kubeconfig. It means nothing to the API server.
pub fn token(folder: &Folder) -> anyhow::Result<String> {
    match folder.read_private(TOKEN)? {
        Some(token) if token.trim().is_empty() => Err(damaged(folder, TOKEN)),
        Some(token) => Ok(token.trim().to_owned()),
        None => {
            let token = new_token()?;
            folder.write_private(TOKEN, &token)?;
            Ok(token)
        }
    }
}

pub fn new_token() -> anyhow::Result<String> {
    let random = generate::<[u8; 32]>(&SystemRandom::new());
    let random = random.map_err(|_| anyhow!("the system gives no random numbers"))?;
    Ok(format!(
        "nsmux-{}",
        BASE64_URL_SAFE_NO_PAD.encode(random.expose())
    ))
}

/// Shuts out the clients of earlier processes: the next token and CA are new ones.
pub fn discard(folder: &Folder) -> anyhow::Result<()> {
    [TOKEN, TOKEN_DIGESTS, AUTHORITY]
        .iter()
        .try_for_each(|name| folder.remove_private(name))
}

fn ca_params(expires: OffsetDateTime) -> CertificateParams {
    let mut params = params("nsmux CA", expires);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn params(common_name: &str, expires: OffsetDateTime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - BACKDATING;
    params.not_after = expires;
    params
}

fn damaged(folder: &Folder, name: &str) -> anyhow::Error {
    let path = folder.private_path(name);
    anyhow!(
        "{} is damaged: remove it, and nsmux makes a new one",
        path.display()
    )
}

/// rcgen's default is P-384, with which a TLS handshake takes many times the CPU.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

//! The client's side of TLS. It takes the certificates and keys that Go takes.

mod certificate;
mod chain;
mod verify;

use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use anyhow::{Context, ensure};
use base64::prelude::*;
pub use rustls::crypto::aws_lc_rs::default_provider as provider;
use rustls::{
    ClientConfig,
    client::Resumption,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::x509::AttributeTypeAndValue;

pub use self::verify::{Pem, Trust, Verifier};

/// A client certificate with its key.
#[derive(Clone)]
pub struct ClientCertificate {
    key: Arc<CertifiedKey>,
    pub expires: SystemTime,
    /// Its common name and its organizations, which is how the API server reads them.
    pub user: String,
    pub groups: BTreeSet<String>,
}

impl PartialEq for ClientCertificate {
    fn eq(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert
    }
}

impl ClientCertificate {
    /// rustls would refuse an X.509 v1 certificate, which only the server has to judge.
    pub fn parse(chain: &[u8], key: &[u8]) -> anyhow::Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(chain).flatten().collect();
        let leaf = chain
            .first()
            .and_then(|der| x509_parser::parse_x509_certificate(der).ok());
        let (_, leaf) = leaf.context("the client certificate holds no PEM certificate")?;
        let key = PrivateKeyDer::from_pem_slice(key).ok();
        let key = key.context("the client key holds no unencrypted PEM private key")?;
        let key = (provider().key_provider.load_private_key(key).ok())
            .context("the client key must be RSA of 2048 to 8192 bits, ECDSA or Ed25519")?;
        ensure!(
            key.public_key()
                .is_none_or(|key| *key == *leaf.public_key().raw),
            "the client key does not belong to the client certificate"
        );
        let text = |it: &AttributeTypeAndValue| String::from_utf8_lossy(it.as_slice()).into_owned();
        Ok(Self {
            expires: leaf.validity().not_after.to_datetime().into(),
            user: (leaf.subject().iter_common_name().last()).map_or_else(String::new, text),
            groups: leaf.subject().iter_organization().map(text).collect(),
            key: Arc::new(CertifiedKey::new(chain.clone(), key)),
        })
    }
}

/// One TLS identity, with the protocols that it offers.
#[derive(Clone)]
pub struct Tls {
    pub any_http: Arc<ClientConfig>,
    pub http1: Arc<ClientConfig>,
}

impl Tls {
    pub fn new(
        verifier: Arc<Verifier>,
        certificate: Option<&ClientCertificate>,
    ) -> anyhow::Result<Self> {
        let builder = ClientConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match certificate {
            Some(certificate) => {
                let only = SingleCertAndKey::from(certificate.key.clone());
                builder.with_client_cert_resolver(Arc::new(only))
            }
            None => builder.with_no_client_auth(),
        };
        // A resumed session would outlive the certificates that began it.
        config.resumption = Resumption::disabled();
        let offering = |protocols: &[&[u8]]| {
            let mut config = config.clone();
            config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
            Arc::new(config)
        };
        Ok(Self {
            any_http: offering(&[b"h2", b"http/1.1"]),
            http1: offering(&[b"http/1.1"]),
        })
    }
}

pub fn certificate_pem(der: &[u8]) -> String {
    let lines: String = (der
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n"))
    .collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

//! A cluster's certificate authority.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

const SERVING_NAMES: [&str; 4] = ["localhost", "127.0.0.1", "::1", "kubernetes.default.svc"];

/// One CA, which signs the API server's certificate and those of its clients.
pub struct Pki {
    pub ca_pem: String,
    pub ca_file: PathBuf,
    /// The serving certificate.
    pub cert_pem: String,
    pub key_pem: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Pki {
    pub fn new(folder: &Path) -> Self {
        let mut ca = subject("nsmux test CA", &[]);
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(ca, new_key()).expect("make a CA");
        let ca_file = folder.join("ca.crt");
        fs::write(&ca_file, issuer.pem()).expect("write the CA");

        let serving = subject("kube-apiserver", &SERVING_NAMES);
        let (cert_pem, key_pem) = issue(&issuer, serving, ExtendedKeyUsagePurpose::ServerAuth);
        Self {
            ca_pem: issuer.pem(),
            ca_file,
            cert_pem,
            key_pem,
            issuer,
        }
    }

    /// A certificate and its key, with which the API server takes a client for `user`.
    pub fn client_certificate(&self, user: &str, groups: &[&str]) -> (String, String) {
        assert!(groups.len() <= 1, "rcgen writes one organization at most");
        let mut params = subject(user, &[]);
        if let Some(group) = groups.first() {
            params
                .distinguished_name
                .push(DnType::OrganizationName, *group);
        }
        issue(&self.issuer, params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// For a server that stands in for the API server.
    pub fn server_config(&self) -> ServerConfig {
        serving(&self.cert_pem, &self.key_pem)
    }

    pub fn client_config(&self) -> ClientConfig {
        trusting(&self.ca_pem)
    }
}

pub fn serving(cert_pem: &str, key_pem: &str) -> ServerConfig {
    let certificate = CertificateDer::from_pem_slice(cert_pem.as_bytes());
    let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes());
    ServerConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs has the default TLS versions")
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate.expect("our own PEM")],
            key.expect("our own PEM"),
        )
        .expect("the key fits the certificate")
}

/// A TLS client that trusts the CAs in `ca_pem` and no other.
pub(super) fn trusting(ca_pem: &str) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    for ca in CertificateDer::pem_slice_iter(ca_pem.as_bytes()) {
        roots.add(ca.expect("a CA in PEM")).expect("a valid CA");
    }
    ClientConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()
        .expect("aws-lc-rs has the default TLS versions")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

pub fn crypto() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

pub(super) fn new_key() -> KeyPair {
    KeyPair::generate().expect("make a key")
}

fn subject(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).expect("valid host names");
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}

fn issue(
    issuer: &CertifiedIssuer<'static, KeyPair>,
    mut params: CertificateParams,
    purpose: ExtendedKeyUsagePurpose,
) -> (String, String) {
    params.extended_key_usages = vec![purpose];
    // Python refuses a chain without it from 3.13 on.
    params.use_authority_key_identifier_extension = true;
    let key = new_key();
    let certificate = params.signed_by(&key, issuer).expect("sign a certificate");
    (certificate.pem(), key.serialize_pem())
}

//! Whom a connection trusts, and the checks of a TLS handshake.

use std::{
    fmt, fs,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustls::{
    DigitallySignedStruct, Error, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};

use super::{certificate::Certificate, chain, provider};

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| provider().signature_verification_algorithms);

#[derive(Clone, PartialEq)]
pub enum Pem {
    Data(Vec<u8>),
    File(PathBuf),
}

impl Pem {
    pub fn read(&self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::Data(data) => Ok(data.clone()),
            Self::File(path) => {
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))
            }
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum Trust {
    System,
    Only(Pem),
    /// `insecure-skip-tls-verify`
    Anyone,
}

type Roots = Arc<[CertificateDer<'static>]>;

pub struct Verifier {
    trust: Trust,
    roots: Mutex<Roots>,
}

impl Verifier {
    pub fn new(trust: &Trust) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            roots: Mutex::new(load(trust)?),
            trust: trust.clone(),
        }))
    }

    /// Go judges a proxy as it does the server. The system's roots count here too, since a proxy
    /// sees only the encrypted stream.
    pub fn for_proxy(cluster: &Trust) -> anyhow::Result<Arc<Self>> {
        let Trust::Only(_) = cluster else {
            return Self::new(cluster);
        };
        let (own, system) = (load(cluster)?, load(&Trust::System).unwrap_or_default());
        Ok(Arc::new(Self {
            roots: Mutex::new(own.iter().chain(&*system).cloned().collect()),
            trust: Trust::System,
        }))
    }

    /// The certificates that were given to trust; none if the system's are used.
    pub fn given(&self) -> Vec<CertificateDer<'static>> {
        match self.trust {
            Trust::Only(_) => self.roots().to_vec(),
            _ => Vec::new(),
        }
    }

    /// A file is read anew, since a CA rotates. It may be missing for a moment while it does.
    fn roots(&self) -> Roots {
        if let Trust::Only(Pem::File(_)) = self.trust
            && let Ok(fresh) = load(&self.trust)
        {
            *self.roots.lock() = fresh;
        }
        self.roots.lock().clone()
    }
}

fn load(trust: &Trust) -> anyhow::Result<Roots> {
    let mut roots = match trust {
        Trust::Anyone => return Ok(Roots::default()),
        Trust::System => rustls_native_certs::load_native_certs().certs,
        Trust::Only(pem) => (CertificateDer::pem_slice_iter(&pem.read()?).flatten()).collect(),
    };
    roots.retain(|der| Certificate::parse(der).is_ok());
    match trust {
        Trust::System => ensure!(!roots.is_empty(), "none is given, and the system has none"),
        _ => ensure!(
            !roots.is_empty(),
            "it holds no PEM certificate that is well-formed"
        ),
    }
    Ok(roots.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.trust != Trust::Anyone {
            chain::verify(leaf, intermediates, &self.roots(), ALGORITHMS.all, now)?;
            verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Trust::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(message, leaf, signature, &ALGORITHMS),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trust {
            Trust::Anyone => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(message, leaf, signature, &ALGORITHMS),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}

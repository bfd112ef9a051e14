//! Judges a server's certificate. webpki checks the chain; this adds where Go differs from it.
//!
//! Go is stricter about a root: it checks its dates, and that it may sign. It is laxer about the
//! server's own certificate, which may be trusted directly, and may say that it is a CA.

use std::{
    fmt, fs,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, ensure};
use memchr::memmem;
use parking_lot::Mutex;
use rustls::{
    DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{
        AlgorithmIdentifier, CertificateDer, InvalidSignature, ServerName,
        SignatureVerificationAlgorithm, UnixTime, pem::PemObject,
    },
    server::ParsedCertificate,
};

use super::{certificate::Certificate, provider};

static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| provider().signature_verification_algorithms);

const MAX_INTERMEDIATES: usize = 8;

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

type Roots = Arc<[(CertificateDer<'static>, Certificate)]>;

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
            Trust::Only(_) => self.roots().iter().map(|(der, _)| der.clone()).collect(),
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

    fn verify_chain(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<(), Error> {
        let time = UNIX_EPOCH + Duration::from_secs(now.as_secs());
        let refuse = |whose, flaw| Err(Error::General(format!("{whose} certificate {flaw}")));
        let roots = self.roots();
        if let Some((_, trusted)) = roots.iter().find(|(der, _)| der == leaf) {
            return (trusted.flaw(time)).map_or(Ok(()), |flaw| refuse("the server's", flaw));
        }
        let flaw = |ca: &Certificate| (ca.flaw(time)).or((!ca.may_sign).then_some("may not sign"));
        if let [(_, only)] = &*roots
            && let Some(flaw) = flaw(only)
        {
            return refuse("the CA's", flaw);
        }
        let intermediates: Vec<_> = (intermediates.iter().take(MAX_INTERMEDIATES))
            .filter(|der| Certificate::parse(der).is_some_and(|ca| ca.may_sign))
            .cloned()
            .collect();

        let disguise = Disguise::of(leaf);
        let leaf = disguise.as_ref().map_or(leaf, |disguise| &disguise.shown);
        let leaf = ParsedCertificate::try_from(leaf)?;
        let algorithms = ALGORITHMS.all.iter().map(|&algorithm| Undisguised {
            algorithm,
            disguise: disguise.as_ref(),
        });
        let algorithms: Vec<_> = algorithms.collect();
        let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
            algorithms.iter().map(|algorithm| algorithm as _).collect();
        // webpki ignores a root's limit on the path's length, so each length has its own roots.
        let verify = |length: usize| {
            let allowed = (roots.iter())
                .filter(|(_, root)| flaw(root).is_none() && root.max_path >= length as u64);
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(allowed.map(|(der, _)| der.clone()));
            let path = intermediates.get(..length).unwrap_or_default();
            verify_server_cert_signed_by_trust_anchor(&leaf, &store, path, now, &algorithms)
        };
        verify(intermediates.len()).or_else(|error| {
            let is_shorter_path_good = (0..intermediates.len()).any(|n| verify(n).is_ok());
            is_shorter_path_good.then_some(()).ok_or(error)
        })
    }
}

fn load(trust: &Trust) -> anyhow::Result<Roots> {
    let certificates = match trust {
        Trust::Anyone => return Ok(Roots::default()),
        Trust::System => rustls_native_certs::load_native_certs().certs,
        Trust::Only(pem) => (CertificateDer::pem_slice_iter(&pem.read()?).flatten()).collect(),
    };
    let parsed = (certificates.into_iter())
        .filter_map(|der| Certificate::parse(&der).map(|certificate| (der, certificate)));
    let roots: Roots = parsed.collect();
    match trust {
        Trust::System => ensure!(!roots.is_empty(), "none is given, and the system has none"),
        _ => ensure!(!roots.is_empty(), "it holds no PEM certificate"),
    }
    Ok(roots)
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
            self.verify_chain(leaf, intermediates, now)?;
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

/// webpki refuses a server whose certificate says CA:TRUE, as `openssl req -x509` writes by
/// default. So it is shown a copy that says CA:FALSE, and makes every other check on that. The
/// issuer's signature is checked against the real bytes.
#[derive(Debug)]
struct Disguise {
    shown: CertificateDer<'static>,
    shown_signed: Vec<u8>,
    real_signed: Vec<u8>,
}

impl Disguise {
    fn of(leaf: &CertificateDer) -> Option<Self> {
        const TRUE: [u8; 3] = [0x01, 0x01, 0xff];
        let real = Certificate::parse(leaf)?;
        let extension = real.ca_extension?;
        // An earlier TRUE in the extension marks it as critical.
        let flag = memmem::find(leaf, &extension)? + memmem::rfind(&extension, &TRUE)?;
        let mut shown = leaf.to_vec();
        *shown.get_mut(flag + 2)? = 0;
        Some(Self {
            shown_signed: Certificate::parse(&shown)?.signed,
            shown: shown.into(),
            real_signed: real.signed,
        })
    }
}

#[derive(Debug)]
struct Undisguised<'a> {
    algorithm: &'static dyn SignatureVerificationAlgorithm,
    disguise: Option<&'a Disguise>,
}

impl SignatureVerificationAlgorithm for Undisguised<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let disguise = self.disguise.filter(|it| it.shown_signed == message);
        let message = disguise.map_or(message, |it| &it.real_signed);
        self.algorithm.verify_signature(key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}

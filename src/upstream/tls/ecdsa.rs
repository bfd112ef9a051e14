//! The ECDSA that Go has and ring lacks: SHA-512 on any curve, and the curve P-521.

use std::sync::{Arc, LazyLock};

use p521::{
    SecretKey,
    ecdsa::signature::{Signer as _, hazmat::PrehashVerifier},
    pkcs8::DecodePrivateKey,
};
use ring::digest::{self, SHA256, SHA384, SHA512};
use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
        SubjectPublicKeyInfoDer,
        alg_id::{ECDSA_P256, ECDSA_P384, ECDSA_P521, ECDSA_SHA256, ECDSA_SHA384, ECDSA_SHA512},
    },
    sign::{Signer, SigningKey, public_key_to_spki},
};

const P521_SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

#[expect(deprecated, reason = "ring is small, and links statically")]
pub fn provider() -> CryptoProvider {
    use rustls::crypto::ring::{default_provider, kx_group};
    CryptoProvider {
        // By default P-384 comes first, which takes several times the CPU. Go offers X25519.
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..default_provider()
    }
}

/// ring's, and these.
pub static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    // In TLS 1.3, rustls uses only the first algorithm of a scheme.
    static MORE: [&dyn SignatureVerificationAlgorithm; 5] = [
        &Ecdsa(Curve::P521, &SHA512, ECDSA_SHA512),
        &Ecdsa(Curve::P384, &SHA512, ECDSA_SHA512),
        &Ecdsa(Curve::P256, &SHA512, ECDSA_SHA512),
        &Ecdsa(Curve::P521, &SHA384, ECDSA_SHA384),
        &Ecdsa(Curve::P521, &SHA256, ECDSA_SHA256),
    ];
    let ring = provider().signature_verification_algorithms;
    let with_sha512 = MORE.split_at(3).0;
    WebPkiSupportedAlgorithms {
        all: [ring.all, &MORE].concat().leak(),
        mapping: [ring.mapping, &[(P521_SCHEME, with_sha512)]]
            .concat()
            .leak(),
    }
});

#[derive(Debug)]
enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Debug)]
struct Ecdsa(Curve, &'static digest::Algorithm, AlgorithmIdentifier);

impl SignatureVerificationAlgorithm for Ecdsa {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let mut hash = digest::digest(self.1, message).as_ref().to_vec();
        macro_rules! verify_with {
            ($curve:ident) => {
                $curve::ecdsa::VerifyingKey::from_sec1_bytes(key).and_then(|key| {
                    key.verify_prehash(&hash, &$curve::ecdsa::Signature::from_der(signature)?)
                })
            };
        }
        match self.0 {
            Curve::P256 => verify_with!(p256),
            Curve::P384 => verify_with!(p384),
            Curve::P521 => {
                // The crate refuses a hash as short as SHA-256's. Leading zeros keep its value.
                hash.splice(..0, vec![0; SHA512.output_len() - hash.len()]);
                verify_with!(p521)
            }
        }
        .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        match self.0 {
            Curve::P256 => ECDSA_P256,
            Curve::P384 => ECDSA_P384,
            Curve::P521 => ECDSA_P521,
        }
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.2
    }
}

/// `None` for a key of another kind.
pub fn p521_key(der: &PrivateKeyDer) -> Option<Arc<dyn SigningKey>> {
    let key = match der {
        PrivateKeyDer::Sec1(der) => SecretKey::from_sec1_der(der.secret_sec1_der()).ok()?,
        PrivateKeyDer::Pkcs8(der) => SecretKey::from_pkcs8_der(der.secret_pkcs8_der()).ok()?,
        _ => return None,
    };
    Some(Arc::new(P521Key(key.into())))
}

#[derive(Clone, Debug)]
struct P521Key(p521::ecdsa::SigningKey);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        (offered.contains(&P521_SCHEME)).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let point = self.0.verifying_key().to_sec1_point(false);
        Some(public_key_to_spki(&ECDSA_P521, point))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signature: Result<p521::ecdsa::Signature, _> = self.0.try_sign(message);
        let signature = signature.map_err(|error| rustls::Error::General(error.to_string()))?;
        Ok(signature.to_der().as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        P521_SCHEME
    }
}

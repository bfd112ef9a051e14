//! Judges a server's chain. webpki finds the paths to a root and checks their signatures and name
//! constraints. Each path must then pass Go's further rules.
//!
//! nsmux never takes a chain that Go refuses. `tests/clients/oracles` holds it to that, and lists
//! the few chains that only Go takes.

use std::{cell::Cell, iter::once, ptr};

use rustls::{
    CertificateError, Error,
    pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime},
};
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, VerifiedPath};

use super::certificate::{Certificate, Flaw, check_policies};

pub fn verify(
    leaf: &CertificateDer,
    intermediates: &[CertificateDer],
    roots: &[CertificateDer],
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    now: UnixTime,
) -> Result<(), Error> {
    let own = Certificate::parse(leaf).and_then(|it| it.check(now.as_secs()));
    own.map_err(of_the_server)?;
    // Go parses all that the server sends, needed or not.
    for sent in intermediates {
        Certificate::parse(sent).map_err(of_a_ca)?;
    }
    if roots.contains(leaf) {
        return Ok(());
    }

    let anchored = (roots.iter())
        .filter_map(|root| Some((root, webpki::anchor_from_trusted_cert(root).ok()?)));
    let (roots, anchors): (Vec<_>, Vec<_>) = anchored.unzip();
    let refusal = Cell::new(None);
    let judge = |path: &VerifiedPath| {
        let mut pairs = roots.iter().zip(&anchors);
        let (root, _) = (pairs.find(|(_, anchor)| ptr::eq(*anchor, path.anchor())))
            .ok_or(webpki::Error::UnknownIssuer)?;
        let between = Vec::from_iter(path.intermediate_certificates().map(webpki::Cert::der));
        check_path(leaf, &between, root, now).map_err(|error| {
            refusal.set(Some(error));
            // webpki goes on to the other paths.
            webpki::Error::UnknownIssuer
        })
    };
    let outcome = EndEntityCert::try_from(leaf).and_then(|leaf| {
        let (usage, judge) = (CheckedWithThePath, Some(&judge as _));
        let path =
            leaf.verify_for_usage(algorithms, &anchors, intermediates, now, usage, None, judge);
        path.map(drop)
    });
    outcome.map_err(|error| refusal.take().unwrap_or_else(|| explain(error)))
}

fn check_path(
    leaf: &CertificateDer,
    between: &[CertificateDer],
    root: &CertificateDer,
    now: UnixTime,
) -> Result<(), Error> {
    let path = once(leaf).chain(between).chain([root]);
    let path: Result<Vec<_>, _> = path.map(|der| Certificate::parse(der)).collect();
    let mut path = path.map_err(of_a_ca)?;
    for (below, ca) in path.iter().skip(1).enumerate() {
        (ca.check(now.as_secs()).and(ca.check_issuer(below))).map_err(of_a_ca)?;
    }
    path.pop();
    check_policies(&path).map_err(of_the_server)
}

/// webpki's own check of extended key usages refuses `anyExtendedKeyUsage`, and skips the root.
struct CheckedWithThePath;

impl ExtendedKeyUsageValidator for CheckedWithThePath {
    fn validate(&self, _: KeyPurposeIdIter) -> Result<(), webpki::Error> {
        Ok(())
    }
}

fn explain(error: webpki::Error) -> Error {
    use webpki::Error::*;
    match error {
        UnknownIssuer => CertificateError::UnknownIssuer.into(),
        InvalidSignatureForPublicKey => CertificateError::BadSignature.into(),
        CertExpired { .. } => of_a_ca("has expired"),
        CertNotValidYet { .. } => of_a_ca("is not valid yet"),
        CaUsedAsEndEntity => of_the_server(
            "says CA:TRUE, so it must be trusted directly: add it to the certificate-authority",
        ),
        UnsupportedSignatureAlgorithmContext(_)
        | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            of_the_server("has a signature in its chain whose algorithm is weak or unknown")
        }
        other => Error::General(format!("the server's chain is refused: {other}")),
    }
}

fn of_the_server(flaw: Flaw) -> Error {
    Error::General(format!("the server's certificate {flaw}"))
}

fn of_a_ca(flaw: Flaw) -> Error {
    Error::General(format!("the CA's certificate {flaw}"))
}

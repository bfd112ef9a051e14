//! What Go's `crypto/x509` asks of a certificate, and webpki does not.
//!
//! webpki takes only the name, key and name constraints of a root, ignores key usages and
//! policies, and parses no more than it needs.

use std::net::IpAddr;

use x509_parser::{
    der_parser::{asn1_rs::Tag, oid},
    oid_registry::*,
    prelude::*,
};

const ANY_POLICY: Oid = oid!(2.5.29.32.0);
const KEY_TYPES: [Oid; 3] = [
    OID_PKCS1_RSAENCRYPTION,
    OID_KEY_TYPE_EC_PUBLIC_KEY,
    OID_SIG_ED25519,
];
/// The extensions that Go acts on, so that they may be critical.
const UNDERSTOOD: [Oid; 10] = [
    OID_X509_EXT_BASIC_CONSTRAINTS,
    OID_X509_EXT_CERTIFICATE_POLICIES,
    OID_X509_EXT_CRL_DISTRIBUTION_POINTS,
    OID_X509_EXT_EXTENDED_KEY_USAGE,
    OID_X509_EXT_INHIBIT_ANY_POLICY,
    OID_X509_EXT_KEY_USAGE,
    OID_X509_EXT_NAME_CONSTRAINTS,
    OID_X509_EXT_POLICY_CONSTRAINTS,
    OID_X509_EXT_POLICY_MAPPINGS,
    OID_X509_EXT_SUBJECT_ALT_NAME,
];
/// Go refuses to parse a certificate in which one of these is critical.
const NEVER_CRITICAL: [Oid; 3] = [
    OID_PKIX_AUTHORITY_INFO_ACCESS,
    OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER,
    OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
];

/// A certificate that Go can parse.
pub struct Certificate<'a>(X509Certificate<'a>);

/// Why a certificate cannot be used, as the end of a sentence about it.
pub type Flaw = &'static str;

impl<'a> Certificate<'a> {
    pub fn parse(der: &'a [u8]) -> Result<Self, Flaw> {
        let Ok(([], parsed)) = X509Certificate::from_der(der) else {
            return Err("cannot be parsed");
        };
        let is_negative = parsed.raw_serial().first().is_none_or(|it| it & 0x80 != 0);
        let has_sound_extensions =
            parsed.extensions_map().is_ok() && parsed.iter_extensions().all(is_well_formed);
        let has_sound_names = (parsed.subject().iter_attributes())
            .chain(parsed.issuer().iter_attributes())
            .all(fits_its_string_type);
        first_flaw([
            (is_negative, "has a negative serial number"),
            (
                !has_sound_extensions,
                "has a malformed or repeated extension",
            ),
            (!has_sound_names, "has a malformed subject or issuer"),
        ])?;
        Ok(Self(parsed))
    }

    /// For any place in a server's chain. `now` is in Unix time.
    pub fn check(&self, now: u64) -> Result<(), Flaw> {
        let (validity, now) = (self.0.validity(), now as i64);
        let purposes = self.0.extended_key_usage().ok().flatten();
        let is_for_servers = purposes.is_none_or(|it| it.value.any || it.value.server_auth);
        let is_understood = (self.0.iter_extensions()).all(|it| !it.critical || is_understood(it));
        let has_known_key = KEY_TYPES.contains(&self.0.public_key().algorithm.algorithm);
        first_flaw([
            (now > validity.not_after.timestamp(), "has expired"),
            (now < validity.not_before.timestamp(), "is not valid yet"),
            (!is_for_servers, "is not meant for servers"),
            (!is_understood, "has an unknown critical extension"),
            (
                !has_known_key,
                "has a key that is not RSA, ECDSA or Ed25519",
            ),
        ])
    }

    /// For a CA with that many intermediates between it and the server's certificate.
    pub fn check_issuer(&self, intermediates: usize) -> Result<(), Flaw> {
        let (constraints, usage) = (self.0.basic_constraints(), self.0.key_usage());
        let (constraints, usage) = (constraints.ok().flatten(), usage.ok().flatten());
        // Version 1 has no extensions, so it cannot say that it is a CA.
        let may_sign = (self.0.is_ca() || self.0.version() == X509Version::V1)
            && usage.is_none_or(|it| it.value.flags == 0 || it.value.key_cert_sign());
        let limit = constraints.and_then(|it| it.value.path_len_constraint);
        let is_too_deep = limit.is_some_and(|limit| intermediates > limit as usize);
        first_flaw([
            (!may_sign, "may not sign"),
            (is_too_deep, "allows fewer intermediates"),
        ])
    }

    fn extensions(&self) -> impl Iterator<Item = &ParsedExtension<'a>> {
        self.0.iter_extensions().map(|it| it.parsed_extension())
    }

    fn policies(&self) -> impl Iterator<Item = &Oid<'a>> {
        let lists = self.extensions().filter_map(|extension| match extension {
            ParsedExtension::CertificatePolicies(policies) => Some(policies),
            _ => None,
        });
        lists.flatten().map(|policy| &policy.policy_id)
    }
}

/// For a chain without its root, with the server's certificate first.
///
/// This is stricter than RFC 5280's policy graph: where a CA requires a policy, every certificate
/// must name the same one, and none may map it to another.
pub fn check_policies(chain: &[Certificate]) -> Result<(), Flaw> {
    let (mut is_required, mut mapped) = (false, Vec::new());
    for extension in chain.iter().flat_map(Certificate::extensions) {
        match extension {
            ParsedExtension::PolicyConstraints(it) => {
                is_required |= it.require_explicit_policy.is_some();
            }
            ParsedExtension::PolicyMappings(it) => mapped.extend(
                (it.mappings.iter())
                    .flat_map(|it| [&it.issuer_domain_policy, &it.subject_domain_policy]),
            ),
            _ => {}
        }
    }
    let is_shared = |policy: &Oid| {
        *policy != ANY_POLICY
            && !mapped.contains(&policy)
            && chain.iter().all(|it| it.policies().any(|it| it == policy))
    };
    let is_met = !is_required || (chain.first()).is_some_and(|it| it.policies().any(is_shared));
    first_flaw([
        (
            mapped.contains(&&ANY_POLICY),
            "has a CA that maps anyPolicy",
        ),
        (!is_met, "does not share the policy that its chain requires"),
    ])
}

fn first_flaw<const N: usize>(flaws: [(bool, Flaw); N]) -> Result<(), Flaw> {
    let found = flaws.into_iter().find(|(applies, _)| *applies);
    found.map_or(Ok(()), |(_, flaw)| Err(flaw))
}

fn is_well_formed(extension: &X509Extension) -> bool {
    let is_never_critical = NEVER_CRITICAL.contains(&extension.oid);
    match extension.parsed_extension() {
        _ if extension.critical && is_never_critical => false,
        ParsedExtension::ParseError { .. } => {
            !is_never_critical && !UNDERSTOOD.contains(&extension.oid)
        }
        ParsedExtension::SubjectAlternativeName(names) => names.general_names.iter().all(is_name),
        ParsedExtension::NameConstraints(constraints) => {
            subtrees(constraints).next().is_some() && subtrees(constraints).all(is_constraint)
        }
        _ => true,
    }
}

fn is_understood(extension: &X509Extension) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};
    let is_known =
        |name: &GeneralName| matches!(name, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_));
    match extension.parsed_extension() {
        ParsedExtension::SubjectAlternativeName(names) => names.general_names.iter().any(is_known),
        ParsedExtension::NameConstraints(constraints) => subtrees(constraints).all(is_known),
        _ => UNDERSTOOD.contains(&extension.oid),
    }
}

fn subtrees<'a>(constraints: &'a NameConstraints) -> impl Iterator<Item = &'a GeneralName<'a>> {
    let lists = [
        &constraints.permitted_subtrees,
        &constraints.excluded_subtrees,
    ];
    lists.into_iter().flatten().flatten().map(|it| &it.base)
}

fn is_name(name: &GeneralName) -> bool {
    match name {
        GeneralName::URI(text) if text.contains("://") => {
            let url = text.parse::<http::Uri>();
            text.is_ascii() && url.is_ok_and(|url| url.host().is_some_and(is_domain))
        }
        GeneralName::DNSName(text) | GeneralName::RFC822Name(text) | GeneralName::URI(text) => {
            text.is_ascii()
        }
        GeneralName::IPAddress(address) => matches!(address.len(), 4 | 16),
        other => !matches!(other, GeneralName::Invalid(..)),
    }
}

fn is_constraint(name: &GeneralName) -> bool {
    let is_suffix =
        |text: &str| text.is_empty() || is_domain(text.strip_prefix('.').unwrap_or(text));
    match name {
        GeneralName::DNSName(text) => is_suffix(text),
        GeneralName::URI(text) => is_suffix(text) && text.parse::<IpAddr>().is_err(),
        GeneralName::RFC822Name(text) => match text.split_once('@') {
            Some((mailbox, domain)) => is_domain(mailbox) && is_domain(domain),
            None => is_suffix(text),
        },
        // An address, and then a mask that is ones followed by zeros.
        GeneralName::IPAddress(bytes) => {
            let mask = bytes.iter().skip(bytes.len() / 2);
            let bits = mask.flat_map(|byte| (0..8).map(move |at| (byte << at) & 0x80));
            matches!(bytes.len(), 8 | 32) && bits.is_sorted_by(|earlier, later| earlier >= later)
        }
        other => !matches!(other, GeneralName::Invalid(..)),
    }
}

fn is_domain(text: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|it| it.is_ascii_graphic());
    text.split('.').all(is_label)
}

fn fits_its_string_type(attribute: &AttributeTypeAndValue) -> bool {
    let (tag, mut bytes) = (attribute.attr_value().tag(), attribute.as_slice().iter());
    match tag {
        Tag::PrintableString => {
            bytes.all(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?*&".contains(byte))
        }
        Tag::NumericString => bytes.all(|byte| byte.is_ascii_digit() || *byte == b' '),
        Tag::Ia5String => bytes.all(u8::is_ascii),
        Tag::Utf8String => attribute.as_str().is_ok(),
        Tag::BmpString => bytes.len() % 2 == 0,
        other => other == Tag::T61String,
    }
}

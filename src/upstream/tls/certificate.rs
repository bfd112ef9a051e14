//! The few fields of an X.509 certificate that Go checks and webpki does not show.

use std::time::SystemTime;

use yasna::{ASN1Result, BERReader, Tag, parse_der, tags::TAG_UTCTIME};

const KEY_USAGE: &[u64] = &[2, 5, 29, 15];
const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
const ANY_PURPOSE: &[u64] = &[2, 5, 29, 37, 0];
const SERVER_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
const KEY_CERT_SIGN: u8 = 0x04;

#[derive(Clone)]
pub struct Certificate {
    pub not_before: SystemTime,
    pub not_after: SystemTime,
    /// The SubjectPublicKeyInfo.
    pub public_key: Vec<u8>,
    pub may_sign: bool,
    /// How many intermediates may lie below it.
    pub max_path: u64,
    pub is_for_servers: bool,
    /// The part that its issuer signed.
    pub signed: Vec<u8>,
    /// The basicConstraints extension, whole, if it says CA:TRUE.
    pub ca_extension: Option<Vec<u8>>,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        let parts = parse_der(der, |all| all.collect_sequence_of(|part| part.read_der())).ok()?;
        let signed = parts.into_iter().next()?;
        let fields = parse_der(&signed, |all| all.collect_sequence_of(|f| f.read_der())).ok()?;
        // Version 1 has no version field and no extensions, and may sign.
        let has_version = fields.first()?.first() == Some(&0xa0);
        let [
            _serial,
            _algorithm,
            _issuer,
            validity,
            _subject,
            public_key,
            rest @ ..,
        ] = fields.get(usize::from(has_version)..)?
        else {
            return None;
        };
        let dates = parse_der(validity, |both| both.collect_sequence_of(time)).ok()?;
        let [not_before, not_after] = dates.try_into().ok()?;
        let mut certificate = Self {
            not_before,
            not_after,
            public_key: public_key.clone(),
            may_sign: true,
            max_path: u64::MAX,
            is_for_servers: true,
            signed,
            ca_extension: None,
        };
        if let Some(extensions) = rest.iter().find(|field| field.first() == Some(&0xa3)) {
            let each = |list: BERReader| list.collect_sequence_of(|one| one.read_der());
            let list = parse_der(extensions, |field| field.read_tagged(Tag::context(3), each));
            for extension in list.ok()? {
                certificate.add(extension).ok()?;
            }
        }
        certificate.may_sign &= !has_version || certificate.ca_extension.is_some();
        Some(certificate)
    }

    fn add(&mut self, extension: Vec<u8>) -> ASN1Result<()> {
        let (id, value) = parse_der(&extension, |extension| {
            extension.read_sequence(|fields| {
                let id = fields.next().read_oid()?;
                fields.read_optional(|critical| critical.read_bool())?;
                Ok((id, fields.next().read_bytes()?))
            })
        })?;
        match id.components().as_slice() {
            BASIC_CONSTRAINTS => {
                let (is_ca, max_path) = parse_der(&value, |value| {
                    value.read_sequence(|fields| {
                        let is_ca = fields.read_optional(|is_ca| is_ca.read_bool())?;
                        Ok((is_ca, fields.read_optional(|length| length.read_u64())?))
                    })
                })?;
                self.ca_extension = (is_ca == Some(true)).then_some(extension);
                self.max_path = max_path.unwrap_or(u64::MAX);
            }
            KEY_USAGE => {
                let (bits, _) = yasna::parse_ber(&value, |value| value.read_bitvec_bytes())?;
                self.may_sign = bits.first().is_none_or(|bits| bits & KEY_CERT_SIGN != 0);
            }
            EXTENDED_KEY_USAGE => {
                let purposes = parse_der(&value, |all| all.collect_sequence_of(|p| p.read_oid()))?;
                let mut purposes = purposes.iter().map(|id| id.components().as_slice());
                self.is_for_servers = purposes.any(|id| matches!(id, SERVER_AUTH | ANY_PURPOSE));
            }
            _ => {}
        }
        Ok(())
    }

    /// Why it cannot be part of a server's chain at this time.
    pub fn flaw(&self, now: SystemTime) -> Option<&'static str> {
        let flaws = [
            (now > self.not_after, "has expired"),
            (now < self.not_before, "is not valid yet"),
            (!self.is_for_servers, "is not meant for servers"),
        ];
        (flaws.into_iter()).find_map(|(applies, flaw)| applies.then_some(flaw))
    }
}

fn time(reader: BERReader) -> ASN1Result<SystemTime> {
    Ok(match reader.lookahead_tag()? {
        TAG_UTCTIME => (*reader.read_utctime()?.datetime()).into(),
        _ => (*reader.read_generalized_time()?.datetime()).into(),
    })
}

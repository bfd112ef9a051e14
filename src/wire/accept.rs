//! Content negotiation, in the API server's order of preference.

use super::{Encoding, Format, Include, MetaVersion, Shape, Status, query::Query};

/// Far more than any client sends. It bounds the quadratic sort.
const MAX_CLAUSES: usize = 64;

/// What a wildcard stands for, in order: subtype, format, and whether it is shown as YAML.
const SUBTYPES: [(&str, Format, bool); 3] = [
    ("json", Format::Json, false),
    ("yaml", Format::Json, true),
    ("vnd.kubernetes.protobuf", Format::Protobuf, false),
];

/// One way to answer that the client accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    pub encoding: Encoding,
    /// The list is merged as JSON and converted on its way out. Never set for a watch.
    pub yaml: bool,
}

impl From<Encoding> for Offer {
    fn from(encoding: Encoding) -> Self {
        Self {
            encoding,
            yaml: false,
        }
    }
}

/// The offers that `accept` admits, best first and never none.
///
/// Only upstream knows which a kind has, so try each until it does not answer 406.
pub fn negotiate(accept: &str, query: &str, watch: bool) -> Result<Vec<Offer>, Status> {
    let mut offers = Vec::new();
    let refusal = collect_offers(accept, Query(query), watch, &mut offers).err();
    if offers.is_empty() {
        return Err(refusal.unwrap_or_else(|| {
            Status::not_acceptable(
                "only the following media types are accepted: application/json, \
                 application/yaml, application/vnd.kubernetes.protobuf",
            )
        }));
    }
    Ok(offers)
}

/// Stops at a clause that the API server would choose and then fail on: it never looks further.
fn collect_offers(
    accept: &str,
    query: Query,
    watch: bool,
    offers: &mut Vec<Offer>,
) -> Result<(), Status> {
    for clause in clauses(if accept.is_empty() { "*/*" } else { accept }) {
        for (subtype, format, yaml) in SUBTYPES {
            if !clause.admits(subtype) || (yaml && clause.subtype == "*") {
                continue;
            }
            let Some(shape) = clause.shape(format, query, watch)? else {
                continue;
            };
            if yaml && watch {
                return Err(Status::not_acceptable(
                    "a watch cannot be YAML; accept application/json instead",
                ));
            }
            let encoding = Encoding { format, shape };
            if offers.iter().all(|offer| offer.encoding != encoding) {
                offers.push(Offer { encoding, yaml });
            }
        }
    }
    Ok(())
}

struct Clause<'a> {
    main_type: &'a str,
    subtype: &'a str,
    parameters: &'a str,
    quality: f32,
}

/// The API server's comparison is no total order: a concrete type may pass a wildcard of higher
/// quality. Only its own algorithm, insertion, gives its result.
fn clauses(accept: &str) -> Vec<Clause<'_>> {
    let mut sorted: Vec<Clause> = Vec::new();
    for clause in accept
        .split(',')
        .take(MAX_CLAUSES)
        .filter_map(Clause::parse)
    {
        let place = sorted.iter().rposition(|other| !clause.outranks(other));
        sorted.insert(place.map_or(0, |index| index + 1), clause);
    }
    sorted
}

impl<'a> Clause<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (range, parameters) = text.split_once(';').unwrap_or((text, ""));
        let (main_type, subtype) = match range.trim() {
            "*" => ("*", "*"),
            range => range.split_once('/')?,
        };
        let mut clause = Self {
            main_type: main_type.trim(),
            subtype: subtype.trim(),
            parameters,
            quality: 1.0,
        };
        if let Some(quality) = clause.parameter("q") {
            clause.quality = quality.parse().unwrap_or(0.0);
        }
        Some(clause)
    }

    fn parameter(&self, name: &str) -> Option<&'a str> {
        self.parameters
            .rsplit(';')
            .filter_map(|parameter| parameter.split_once('='))
            .find(|(key, value)| key.trim() == name && !value.is_empty())
            .map(|(_, value)| value.trim())
    }

    fn outranks(&self, other: &Self) -> bool {
        self.quality > other.quality
            || (self.main_type != "*" && other.main_type == "*")
            || (self.subtype != "*" && other.subtype == "*")
    }

    fn admits(&self, subtype: &str) -> bool {
        let in_range = match self.main_type {
            "*" => self.subtype == "*",
            "application" => self.subtype == "*" || self.subtype == subtype,
            _ => false,
        };
        let can_stream = |stream| stream == "watch" && subtype != "yaml";
        in_range
            && self.parameter("stream").is_none_or(can_stream)
            && self.parameter("sv").is_none_or(|version| version == "v1")
    }

    /// `None` if the clause asks for a conversion that this format lacks.
    fn shape(&self, format: Format, query: Query, watch: bool) -> Result<Option<Shape>, Status> {
        let (kind, version) = match ["as", "g", "v"].map(|name| self.parameter(name)) {
            [None, None, None] => return Ok(Some(Shape::Object)),
            [Some(kind), Some("meta.k8s.io"), Some("v1")] => (kind, MetaVersion::V1),
            [Some(kind), Some("meta.k8s.io"), Some("v1beta1")] => (kind, MetaVersion::V1Beta1),
            _ => return Ok(None),
        };
        match kind {
            "Table" if format == Format::Json => Ok(Some(Shape::Table(version, include(query)?))),
            "PartialObjectMetadata" if !watch => Err(Status::not_acceptable(
                "you requested PartialObjectMetadata, but the requested object is a list; \
                 ask for PartialObjectMetadataList",
            )),
            "PartialObjectMetadata" | "PartialObjectMetadataList" => {
                Ok(Some(Shape::Metadata(version)))
            }
            _ => Ok(None),
        }
    }
}

fn include(query: Query) -> Result<Include, Status> {
    match &*query.text("includeObject") {
        "" | "Metadata" => Ok(Include::Metadata),
        "Object" => Ok(Include::Object),
        "None" => Ok(Include::None),
        other => Err(Status::bad_request(format!(
            "includeObject must be Metadata, Object, None or empty, not {other:?}"
        ))),
    }
}

//! The forms in which objects travel, and the media types that name them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Encoding {
    pub format: Format,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Format {
    Json,
    Protobuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shape {
    Object,
    /// PartialObjectMetadata.
    Metadata(MetaVersion),
    /// Exists in JSON only.
    Table(MetaVersion, Include),
}

/// A version of the group `meta.k8s.io`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MetaVersion {
    V1,
    V1Beta1,
}

/// How much of its object a Table's row carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Include {
    None,
    Metadata,
    Object,
}

impl MetaVersion {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::V1 => "meta.k8s.io/v1",
            Self::V1Beta1 => "meta.k8s.io/v1beta1",
        }
    }
}

impl Encoding {
    /// Whole objects as JSON.
    pub const JSON: Self = Self {
        format: Format::Json,
        shape: Shape::Object,
    };

    /// Their metadata alone, as JSON.
    pub const METADATA: Self = Self {
        format: Format::Json,
        shape: Shape::Metadata(MetaVersion::V1),
    };

    /// Admits nothing else, so that upstream answers in this encoding or with a 406.
    pub fn upstream_accept(self, watch: bool) -> &'static str {
        macro_rules! converted {
            ($version:expr, $kind:literal) => {
                match (self.format, $version) {
                    (Format::Json, MetaVersion::V1) => converted!("json", $kind, "v1"),
                    (Format::Json, MetaVersion::V1Beta1) => converted!("json", $kind, "v1beta1"),
                    (Format::Protobuf, MetaVersion::V1) => {
                        converted!("vnd.kubernetes.protobuf", $kind, "v1")
                    }
                    (Format::Protobuf, MetaVersion::V1Beta1) => {
                        converted!("vnd.kubernetes.protobuf", $kind, "v1beta1")
                    }
                }
            };
            ($subtype:literal, $kind:literal, $v:literal) => {
                concat!(
                    "application/",
                    $subtype,
                    ";as=",
                    $kind,
                    ";g=meta.k8s.io;v=",
                    $v
                )
            };
        }
        match self.shape {
            Shape::Object => self.content_type(false),
            Shape::Metadata(version) if watch => converted!(version, "PartialObjectMetadata"),
            Shape::Metadata(version) => converted!(version, "PartialObjectMetadataList"),
            Shape::Table(version, _) => converted!(version, "Table"),
        }
    }

    /// Rows must name their objects, so [`Include::None`] asks for the default, which is metadata.
    pub fn upstream_query(self) -> Option<(&'static str, &'static str)> {
        matches!(self.shape, Shape::Table(_, Include::Object))
            .then_some(("includeObject", "Object"))
    }

    pub fn content_type(self, watch: bool) -> &'static str {
        match self.format {
            Format::Json => "application/json",
            Format::Protobuf if watch => "application/vnd.kubernetes.protobuf;stream=watch",
            Format::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }
}

//! Objects, their keys and their resourceVersions: what the codecs and the merge both speak of.

use std::{
    collections::BTreeSet,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    num::ParseIntError,
    ops::Range,
    str::FromStr,
    sync::Arc,
};

use bytes::Bytes;

/// A resourceVersion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rv(pub u64);

impl Rv {
    pub const MAX: Self = Self(u64::MAX);
    /// Those of stand-ins: far above any cluster's, so never confused with them, and still exact in
    /// JavaScript.
    pub const OWN: Range<u64> = 1 << 52..1 << 53;

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl FromStr for Rv {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Rv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A namespace's name. As in Kubernetes, the empty name stands for all namespaces.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(Arc<str>);

impl Namespace {
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub fn all() -> Self {
        Self::new("")
    }

    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `namespace/name`. Keys sort by their bytes, which is the API server's list order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub fn namespace(&self) -> &str {
        self.0
            .split_once('/')
            .map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

/// One version of one object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub key: Key,
    /// Zero for kinds that have no resourceVersions.
    pub rv: Rv,
    /// Only the codec that made these bytes can read them.
    pub body: Bytes,
    /// Where the labels lie in `body`.
    pub labels_at: Range<u32>,
    pub label_bits: LabelBits,
}

/// A Bloom filter of labels. It lets a selector reject most objects without reading their bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LabelBits(u64);

impl LabelBits {
    /// For labels that are not known.
    pub const ALL: Self = Self(u64::MAX);

    pub fn with(self, key: &[u8], value: &str) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((key, value));
        Self(self.0 | 1 << (hash % 64) | 1 << (hash / 64 % 64))
    }

    pub fn may_include(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EventType {
    Added,
    Modified,
    Deleted,
}

/// A change to an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub kind: EventType,
    pub object: Object,
    /// The event as every watcher receives it. The object's body is a slice of it where it can be.
    pub frame: Bytes,
}

/// What one upstream list or watch covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// One namespace, or the whole cluster for [`Namespace::all`].
    Namespace(Namespace),
    /// One cluster-scoped object.
    Name(Arc<str>),
}

/// The sources that are merged.
pub type Members = Arc<BTreeSet<Source>>;

/// The objects of a query at one resourceVersion, in key order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub rv: Rv,
    /// Above `rv` if a source could not be read at exactly that, and so may show changes up to this.
    pub newest: Rv,
    pub objects: Vec<Object>,
}

impl Object {
    /// As the codec wrote them. Equal bytes are equal labels.
    pub fn labels(&self) -> &[u8] {
        let Range { start, end } = self.labels_at;
        let labels = self.body.get(start as usize..end as usize);
        labels.unwrap_or_default()
    }

    /// Only its key and resourceVersion were kept.
    pub fn is_stub(&self) -> bool {
        self.body.is_empty()
    }

    /// The memory that holding this object takes, bookkeeping included.
    pub fn weight(&self) -> usize {
        const BOOKKEEPING: usize = 160;
        self.body.len() + self.key.0.len() + BOOKKEEPING
    }
}

impl Source {
    pub fn all() -> Self {
        Self::Namespace(Namespace::all())
    }

    pub fn is_all(&self) -> bool {
        matches!(self, Self::Namespace(namespace) if namespace.is_all())
    }

    pub fn holds(&self, key: &Key) -> bool {
        match self {
            Self::Namespace(namespace) => namespace.is_all() || key.namespace() == &*namespace.0,
            Self::Name(name) => key.name() == &**name,
        }
    }

    /// No key that this source holds is lower, and its keys stand together.
    pub fn first_key(&self) -> Key {
        match self {
            Self::Namespace(namespace) if namespace.is_all() => Key("".into()),
            Self::Namespace(namespace) => Key::new(&namespace.0, ""),
            Self::Name(name) => Key::new("", name),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Namespace(Namespace(name)) | Self::Name(name)) = self;
        f.write_str(name)
    }
}

impl Snapshot {
    pub fn exact(rv: Rv, objects: Vec<Object>) -> Self {
        Self {
            rv,
            newest: rv,
            objects,
        }
    }

    pub fn objects_in<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = &'a Object> {
        let first = source.first_key();
        let start = self.objects.partition_point(|object| object.key < first);
        let rest = self.objects.get(start..).unwrap_or_default();
        rest.iter().take_while(|object| source.holds(&object.key))
    }
}

/// The order in which a snapshot is sent as events. A client that is cut off part of the way
/// through resumes from an object's resourceVersion, and must then hold all that is older.
pub fn sort_for_events(objects: &mut [Object]) {
    objects.sort_by_key(|object| object.rv);
}

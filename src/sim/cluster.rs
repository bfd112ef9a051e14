//! The true history of one resource.

use std::sync::LazyLock;

use bytes::Bytes;

use crate::object::{Event, EventType, Key, LabelBits, Namespace, Object, Rv, Source};

pub type Revision = u64;

/// In list order, which differs from the order of the names alone.
const NAMESPACES: [&str; 4] = ["a", "b", "c-d", "c"];
pub const SPACES: usize = NAMESPACES.len();
pub const NAMES: usize = 3;
pub const OBJECTS: usize = SPACES * NAMES;

/// The checks keep sets of changes as the bits of a `u128`.
const MOST_CHANGES: usize = 128;

/// A namespace, as an index into [`NAMESPACES`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space(pub usize);

/// An object's name and namespace. Ids rise in list order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(pub usize);

/// A set of namespaces, one bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Set(pub u8);

/// Each object's revision, or zero if it is absent.
pub type State = [Revision; OBJECTS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    Everything,
    Label,
    /// Selects what `Label` does, but nsmux cannot tell so from a write's reply.
    Field,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub kind: EventType,
    pub id: Id,
    pub rv: Revision,
}

#[derive(Clone)]
pub struct Cluster {
    pub revision: Revision,
    /// Bytes that each object and each frame has besides what it needs.
    pub padding: usize,
    /// Each object's revision, and whether it has the label.
    objects: [Option<(Revision, bool)>; OBJECTS],
    all: Vec<Change>,
    labelled: Vec<Change>,
}

impl Space {
    pub fn named(name: &str) -> Option<Self> {
        NAMESPACES.iter().position(|known| *known == name).map(Self)
    }

    /// `None` for all namespaces.
    pub fn of(source: &Source) -> Option<Self> {
        match source {
            Source::Namespace(namespace) => Self::named(namespace.as_str()),
            Source::Name(_) => None,
        }
    }

    pub fn namespace(self) -> &'static Namespace {
        static ALL: LazyLock<[Namespace; SPACES]> =
            LazyLock::new(|| NAMESPACES.map(Namespace::new));
        &ALL[self.0]
    }

    pub const fn object(self, name: usize) -> Id {
        Id(self.0 * NAMES + name)
    }
}

impl Id {
    pub fn of(object: &Object) -> Self {
        let space = Space::named(object.key.namespace()).expect("a namespace of the model");
        space.object(object.key.name().parse().expect("a name of the model"))
    }

    pub fn space(self) -> Space {
        Space(self.0 / NAMES)
    }

    pub fn key(self) -> Key {
        static ALL: LazyLock<[Key; OBJECTS]> = LazyLock::new(|| {
            std::array::from_fn(|id| Key::new(NAMESPACES[id / NAMES], &(id % NAMES).to_string()))
        });
        ALL[self.0].clone()
    }
}

impl Set {
    pub fn of(spaces: &[Space]) -> Self {
        Self(spaces.iter().map(|space| 1 << space.0).sum())
    }

    pub fn with(self, space: Space, present: bool) -> Self {
        Self(self.0 & !(1 << space.0) | u8::from(present) << space.0)
    }

    pub fn has(self, space: Space) -> bool {
        self.0 & (1 << space.0) != 0
    }

    pub fn holds(self, id: Id) -> bool {
        self.has(id.space())
    }

    pub fn spaces(self) -> impl Iterator<Item = Space> {
        (0..SPACES).map(Space).filter(move |space| self.has(*space))
    }
}

impl Change {
    const KINDS: [EventType; 3] = [EventType::Added, EventType::Modified, EventType::Deleted];

    /// Whether an event that nsmux framed is a change, and not an object that moved with its namespace.
    pub fn is_told_by(event: &Event) -> bool {
        let body = str::from_utf8(&event.object.body).expect("JSON");
        match event.kind {
            EventType::Deleted => !body.contains(&format!(" of {}\"", event.object.rv)),
            _ => body.contains("watch of"),
        }
    }

    pub fn from_frame(frame: &[u8]) -> Option<Self> {
        let [kind, id, rv @ ..] = *frame
            .first_chunk::<6>()
            .filter(|_| frame[6..].iter().all(|it| *it == 0))?;
        Some(Self {
            kind: Self::KINDS[usize::from(kind)],
            id: Id(id.into()),
            rv: u32::from_be_bytes(rv).into(),
        })
    }

    /// The object's revision after this change, or zero if it is gone.
    pub fn result(self) -> Revision {
        match self.kind {
            EventType::Deleted => 0,
            _ => self.rv,
        }
    }
}

impl Cluster {
    pub fn new() -> Self {
        Self {
            revision: 1,
            padding: 0,
            objects: [None; OBJECTS],
            all: Vec::new(),
            labelled: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.all.len() + OBJECTS > MOST_CHANGES
    }

    pub fn get(&self, id: Id) -> Option<(Revision, bool)> {
        self.objects[id.0]
    }

    pub fn put(&mut self, id: Id, labelled: bool) -> Revision {
        self.revision += 1;
        self.store(id, Some((self.revision, labelled)));
        self.revision
    }

    /// Deletes these objects at one revision, as the expiry of an etcd lease does.
    pub fn delete(&mut self, ids: impl IntoIterator<Item = Id>) -> Revision {
        self.revision += 1;
        ids.into_iter().for_each(|id| self.store(id, None));
        self.revision
    }

    /// What an administrator's watch with this selector delivers, from the beginning.
    pub fn changes(&self, selector: Selector) -> &[Change] {
        match selector {
            Selector::Everything => &self.all,
            Selector::Label | Selector::Field => &self.labelled,
        }
    }

    pub fn state(&self, selector: Selector, set: Set, rv: Revision) -> State {
        let mut state = [0; OBJECTS];
        for change in self.changes(selector) {
            if change.rv <= rv && set.holds(change.id) {
                state[change.id.0] = change.result();
            }
        }
        state
    }

    pub fn list(&self, selector: Selector, space: Space, rv: Revision) -> Vec<Object> {
        let state = self.state(selector, Set::of(&[space]), rv);
        let present = (0..OBJECTS).filter(|id| state[*id] != 0);
        present
            .map(|id| self.object(Id(id), state[id], state[id], "list"))
            .collect()
    }

    /// A frame that the cache passes on unread is not JSON, which is quicker to make and to read.
    pub fn event(&self, Change { kind, id, rv }: Change) -> Event {
        let written = match kind {
            EventType::Deleted => {
                self.all
                    .iter()
                    .rfind(|it| it.id == id && it.rv < rv)
                    .expect("an object")
                    .rv
            }
            _ => rv,
        };
        let [a, b, c, d] = u32::try_from(rv).expect("a short history").to_be_bytes();
        Event {
            kind,
            object: self.object(id, written, rv, "watch"),
            frame: Bytes::from(
                [
                    &[kind as u8, id.0 as u8, a, b, c, d],
                    &vec![0; self.padding][..],
                ]
                .concat(),
            ),
        }
    }

    /// The version that was `written` at one revision, shown with `rv`. Its `uid` tells a client
    /// whether it goes back to an event, whatever nsmux has made of it.
    fn object(&self, id: Id, written: Revision, rv: Revision, verb: &str) -> Object {
        let key = id.key();
        let (namespace, name) = (key.namespace(), key.name());
        let is_labelled = self
            .labelled
            .iter()
            .any(|it| it.id == id && it.result() == written);
        let labels = if is_labelled { r#"{"x":"y"}"# } else { "{}" };
        let head = format!(
            r#""metadata":{{"namespace":"{namespace}","name":"{name}","uid":"{verb} of {written}","resourceVersion":"{rv}","labels":"#
        );
        Object {
            key,
            rv: Rv(rv),
            labels_at: head.len() as u32..(head.len() + labels.len()) as u32,
            label_bits: match is_labelled {
                true => LabelBits::default().with(b"x", "y"),
                false => LabelBits::default(),
            },
            body: [
                &head,
                labels,
                r#"},"data":""#,
                &"x".repeat(self.padding),
                "\"}",
            ]
            .concat()
            .into(),
        }
    }

    fn store(&mut self, id: Id, new: Option<(Revision, bool)>) {
        let old = std::mem::replace(&mut self.objects[id.0], new);
        let rv = self.revision;
        let change = |before, after| {
            let kind = match (before, after) {
                (false, false) => return None,
                (false, true) => EventType::Added,
                (true, true) => EventType::Modified,
                (true, false) => EventType::Deleted,
            };
            Some(Change { kind, id, rv })
        };
        let labelled = |object| matches!(object, Some((_, true)));
        self.all.extend(change(old.is_some(), new.is_some()));
        self.labelled.extend(change(labelled(old), labelled(new)));
    }
}

//! A model of the API server: the true history of one resource.

use std::{collections::BTreeSet, sync::LazyLock};

use bytes::Bytes;

use crate::merge::{Event, EventType, Key, Members, Namespace, Object, Rv, Snapshot};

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

pub struct Cluster {
    pub revision: Revision,
    /// Nothing below this can be listed or watched from.
    pub compacted: Revision,
    /// Each object's revision, and whether it has the label.
    objects: [Option<(Revision, bool)>; OBJECTS],
    all: Vec<Change>,
    labelled: Vec<Change>,
}

impl Space {
    pub fn of(namespace: &Namespace) -> Self {
        let index = NAMESPACES
            .iter()
            .position(|name| *name == namespace.as_str());
        Self(index.expect("a namespace of the model"))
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
        Self(object.body[0].into())
    }

    pub fn space(self) -> Space {
        Space(self.0 / NAMES)
    }

    pub fn key(self) -> Key {
        self.at(0).key
    }

    pub fn at(self, rv: Revision) -> Object {
        static ALL: LazyLock<[Object; OBJECTS]> = LazyLock::new(|| {
            std::array::from_fn(|id| Object {
                key: Key::new(NAMESPACES[id / NAMES], &(id % NAMES).to_string()),
                rv: Rv(0),
                body: Bytes::from(vec![id as u8]),
            })
        });
        Object {
            rv: Rv(rv),
            ..ALL[self.0].clone()
        }
    }
}

impl Set {
    pub fn of(spaces: &[Space]) -> Self {
        Self(spaces.iter().map(|space| 1 << space.0).sum())
    }

    pub fn from_members(members: &Members) -> Self {
        Self(members.iter().map(|name| 1 << Space::of(name).0).sum())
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

    pub fn members(self) -> Members {
        let names = self.spaces().map(|space| space.namespace().clone());
        Members::new(names.collect::<BTreeSet<_>>())
    }
}

impl Change {
    const KINDS: [EventType; 3] = [EventType::Added, EventType::Modified, EventType::Deleted];

    /// `moved` marks an object that came or went with its namespace.
    pub fn frame(self, moved: bool) -> Bytes {
        let [high, low] = u16::try_from(self.rv)
            .expect("a short history")
            .to_be_bytes();
        Bytes::copy_from_slice(&[self.kind as u8, self.id.0 as u8, high, low, moved.into()])
    }

    pub fn from_frame(frame: &[u8]) -> (Self, bool) {
        let change = Self {
            kind: Self::KINDS[usize::from(frame[0])],
            id: Id(frame[1].into()),
            rv: u16::from_be_bytes([frame[2], frame[3]]).into(),
        };
        (change, frame[4] != 0)
    }

    pub fn event(self) -> Event {
        Event {
            kind: self.kind,
            object: self.id.at(self.rv),
            frame: self.frame(false),
        }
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
            compacted: 0,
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

    /// A list at exactly `rv`, unless that has expired.
    pub fn list(&self, selector: Selector, set: Set, rv: Revision) -> Option<Snapshot> {
        let state = self.state(selector, set, rv);
        let present = (0..OBJECTS).filter(|id| state[*id] != 0);
        let objects = present.map(|id| Id(id).at(state[id])).collect();
        (rv >= self.compacted).then_some(Snapshot {
            rv: Rv(rv),
            objects,
        })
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

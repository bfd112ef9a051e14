//! Holds a client's record against what the administrator saw.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::follower::{List, Step};
use super::reader::{Change, Type};

/// The promise that a record breaks, and how.
type Verdict = Result<(), String>;

pub struct Truth(BTreeMap<String, History>);

struct History {
    changes: Vec<Change>,
    /// The fingerprint of the namespace's objects after 0, 1, 2... changes.
    states: Vec<u64>,
}

/// For each namespace, a number of its changes.
type Counts<'a> = HashMap<&'a str, usize>;

type Name<'a> = (&'a str, &'a str);

#[derive(Default)]
struct Held<'a> {
    /// The changes that the client has got or passed.
    counts: Counts<'a>,
    newest: HashMap<Name<'a>, u64>,
    /// For an object of which a change was left out, the one after that.
    owed: HashMap<Name<'a>, &'a Change>,
}

/// A stream may send only each object's last change up to one resourceVersion, and all after it.
#[derive(Default)]
struct Stream<'a> {
    next: Counts<'a>,
    collapses_through: u64,
    /// The lowest change that follows one of the same object which this stream has brought.
    first_successor: Option<u64>,
}

impl Truth {
    pub fn new(changes: &[Change]) -> Self {
        let mut histories = BTreeMap::new();
        let mut present = HashMap::new();
        for change in changes {
            let history = histories
                .entry(change.namespace.clone())
                .or_insert_with(|| History {
                    changes: Vec::new(),
                    states: vec![0],
                });
            let now = match change.kind {
                Type::Deleted => 0,
                _ => fingerprint(change),
            };
            let before = present.insert((&change.namespace, &change.name), now);
            let state = history.states[history.changes.len()] ^ before.unwrap_or(0) ^ now;
            history.states.push(state);
            history.changes.push(change.clone());
        }
        Self(histories)
    }

    pub fn ends_in(&self, objects: &[Change]) -> bool {
        let ends = self.0.values().map(|it| it.states[it.changes.len()]);
        ends.fold(0, |all, one| all ^ one) == state(objects.iter())
    }

    /// `record` is of a client that was given time to catch up.
    pub fn judge<'a>(&'a self, record: &'a [Step]) -> Verdict {
        let (mut held, mut stream) = (Held::default(), Stream::default());
        let mut high = 0;
        for (at, step) in record.iter().enumerate() {
            let verdict = match step {
                Step::Listed(list) => self
                    .place(list)
                    .map(|counts| held = self.held(list, counts)),
                Step::Opened => {
                    (stream, high) = Default::default();
                    Ok(())
                }
                Step::Change(change) => {
                    high = high.max(change.rv);
                    self.take(change, &mut held, &mut stream)
                }
                Step::Bookmark(rv) if *rv < high => {
                    Err(format!("monotonic bookmarks: {rv} came after {high}"))
                }
                Step::Bookmark(rv) => {
                    high = *rv;
                    Ok(())
                }
                Step::Expired => Ok(()),
            };
            let recent = &record[at.saturating_sub(20)..=at];
            verdict.map_err(|breach| format!("{breach}, at the end of {recent:?}"))?;
        }
        for (namespace, history) in &self.0 {
            let count = held.counts.get(namespace.as_str()).copied().unwrap_or(0);
            if let Some(lost) = history.changes.get(count) {
                return Err(format!("no silent loss: {lost:?} never came"));
            }
        }
        match held.owed.values().next() {
            Some(lost) => Err(format!("no silent loss: {lost:?} never came")),
            None => Ok(()),
        }
    }

    /// How much of each namespace's history a list holds. One from memory may lag in some
    /// namespaces; the watch that follows it then has to make that up.
    fn place(&self, list: &List) -> Result<Counts<'_>, String> {
        if list.oldest > Some(list.rv) {
            return Err("true lists: it is older than was asked".into());
        }
        let known = |object: &Change| self.0.contains_key(&object.namespace);
        if !list.objects.iter().all(known) {
            return Err("true lists: it reaches outside the set".into());
        }
        let mut counts = Counts::new();
        for (namespace, history) in &self.0 {
            let through = |rv| history.changes.partition_point(|change| change.rv <= rv);
            let newest = if list.is_inexact { u64::MAX } else { list.rv };
            let mut possible = through(list.oldest.unwrap_or(list.rv))..=through(newest);
            let listed = state(list.objects.iter().filter(|it| it.namespace == *namespace));
            let count = possible.rfind(|&count| history.states[count] == listed);
            let never = || format!("true lists: {namespace} was never as at {}", list.rv);
            counts.insert(namespace, count.ok_or_else(never)?);
        }
        Ok(counts)
    }

    /// A list from memory may lack an object because it has yet to see it come.
    fn held<'a>(&'a self, list: &'a List, counts: Counts<'a>) -> Held<'a> {
        let is_exact = list.oldest.is_none() && !list.is_inexact;
        let past = counts
            .iter()
            .filter(|_| is_exact)
            .flat_map(|(namespace, count)| &self.0[*namespace].changes[..*count]);
        let newest = past
            .chain(&list.objects)
            .map(|it| (name(it), it.rv))
            .collect();
        Held {
            counts,
            newest,
            owed: HashMap::new(),
        }
    }

    fn take<'a>(
        &'a self,
        change: &'a Change,
        held: &mut Held<'a>,
        stream: &mut Stream<'a>,
    ) -> Verdict {
        let namespace = change.namespace.as_str();
        let changes = self.0.get(namespace).map_or(&[][..], |it| &it.changes);
        let index = changes.partition_point(|known| known.rv < change.rv);
        if changes.get(index) != Some(change) {
            return Err(format!("true events: {change:?} never happened"));
        } else if stream.next.insert(namespace, index + 1) > Some(index) {
            return Err(format!("no repeats, in order: {change:?}"));
        } else if held.newest.insert(name(change), change.rv) > Some(change.rv) {
            return Err(format!("never backwards: {change:?}"));
        }
        let successor = |of: usize| {
            changes[of + 1..]
                .iter()
                .find(|it| it.name == changes[of].name)
        };
        let count = held.counts.entry(namespace).or_default();
        for (place, skipped) in changes.iter().enumerate().take(index).skip(*count) {
            let later = successor(place)
                .ok_or_else(|| format!("no silent loss: {skipped:?} was skipped"))?;
            stream.collapses_through = stream.collapses_through.max(later.rv);
            held.owed.insert(name(later), later);
        }
        *count = (*count).max(index + 1);
        held.owed
            .retain(|owed, later| *owed != name(change) || later.rv > change.rv);
        stream.first_successor = stream
            .first_successor
            .into_iter()
            .chain(successor(index).map(|it| it.rv))
            .min();
        match stream.first_successor {
            Some(rv) if rv <= stream.collapses_through => Err(format!(
                "no silent loss: a change before {change:?} was skipped, and not collapsed"
            )),
            _ => Ok(()),
        }
    }
}

fn name(change: &Change) -> Name<'_> {
    (&change.namespace, &change.name)
}

/// Whether there is one order of all changes that every stream of every client keeps to.
pub fn one_order(records: &[Vec<Step>]) -> Verdict {
    let mut followers: HashMap<u64, Vec<u64>> = HashMap::new();
    let mut waits_for: HashMap<u64, usize> = HashMap::new();
    let mut previous = None;
    for step in records.iter().flatten() {
        match step {
            Step::Opened => previous = None,
            Step::Change(change) => {
                let waits = waits_for.entry(change.rv).or_default();
                if let Some(previous) = previous.replace(change.rv) {
                    followers.entry(previous).or_default().push(change.rv);
                    *waits += 1;
                }
            }
            _ => {}
        }
    }
    let first = waits_for.extract_if(|_, waits| *waits == 0);
    let mut free: Vec<_> = first.map(|(rv, _)| rv).collect();
    while let Some(rv) = free.pop() {
        for next in followers.remove(&rv).unwrap_or_default() {
            waits_for.entry(next).and_modify(|waits| *waits -= 1);
            if waits_for[&next] == 0 {
                waits_for.remove(&next);
                free.push(next);
            }
        }
    }
    match waits_for.keys().min() {
        Some(rv) => Err(format!("one order: streams disagree near {rv}")),
        None => Ok(()),
    }
}

fn state<'a>(objects: impl Iterator<Item = &'a Change>) -> u64 {
    objects.fold(0, |state, object| state ^ fingerprint(object))
}

fn fingerprint(object: &Change) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&object.namespace, &object.name, object.rv).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a11` creates an object in namespace a at 11.
    fn change(word: &str) -> Change {
        Change {
            kind: Type::Added,
            namespace: word[..1].into(),
            name: word.into(),
            rv: word[1..].parse().unwrap(),
        }
    }

    /// `12=a11,b12` is a fresh list, `|` opens a stream, and a number is a bookmark.
    fn record(text: &str) -> Vec<Step> {
        let step = |word: &str| match (word.split_once('='), word.parse()) {
            (Some((rv, objects)), _) => Step::Listed(List {
                rv: rv.parse().unwrap(),
                oldest: None,
                is_inexact: false,
                objects: objects.split_terminator(',').map(change).collect(),
            }),
            (None, Ok(rv)) => Step::Bookmark(rv),
            _ if word == "|" => Step::Opened,
            _ => Step::Change(change(word)),
        };
        text.split(' ').map(step).collect()
    }

    #[test]
    fn a_stream_may_collapse_its_first_changes_but_never_go_backwards() {
        let of_one_object = |mut change: Change| {
            change.name = "x".into();
            change
        };
        let truth = Truth::new(&["a11", "a12", "a13"].map(change).map(of_one_object));
        let judge = |text| {
            let rename = |step| match step {
                Step::Change(change) => Step::Change(of_one_object(change)),
                other => other,
            };
            truth.judge(&Vec::from_iter(record(text).into_iter().map(rename)))
        };
        assert_eq!(judge("10= | a12 a13 | a13"), Ok(()));
        assert!(judge("10= | a11 a13").is_err_and(|it| it.starts_with("no silent loss")));
        assert!(judge("10= | a11 a12 | a11").is_err_and(|it| it.starts_with("never backwards")));
    }

    #[test]
    fn the_judge_names_each_broken_promise() {
        let truth = Truth::new(&["a11", "b12", "a13"].map(change));
        assert_eq!(truth.judge(&record("10= | b12 a11 | b12 a13 13")), Ok(()));
        assert_eq!(truth.judge(&record("12=a11,b12 | a13")), Ok(()));
        for (text, promise) in [
            ("12=b12 | a11 a13", "true lists"),
            ("10= | b12 | a13", "no silent loss"),
            ("10= | a11 a13", "no silent loss"),
            ("10= | a11 b12 a11 a13", "no repeats"),
            ("10= | b12 a11 11 a13", "monotonic bookmarks"),
            ("10= | a11 b12 a13 b14", "true events"),
        ] {
            let breach = truth.judge(&record(text)).unwrap_err();
            assert!(breach.starts_with(promise), "{text}: {breach}");
        }
        assert!(one_order(&["| a11 b12 a13", "| b12 a13"].map(record)).is_ok());
        assert!(one_order(&["| a11 b12 a13", "| b12 a11"].map(record)).is_err());
    }
}

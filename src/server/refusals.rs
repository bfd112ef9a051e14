//! What the client was refused, and what would mend it. Programs often keep quiet about that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::attributes::Attributes;
use crate::config::names::join;

/// Clients choose the names that are kept, so their number and length are bounded.
const MAX_ENTRIES: usize = 1000;
const MAX_WORDS: usize = 10;
const MAX_WORD_CHARS: usize = 253;

/// Why something was refused, which decides what mends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Confined,
    Left,
    /// nsmux has no set, or its answer for the set would mislead.
    Unanswerable,
    /// The admission policy that `inject` wrote denied it.
    OwnPolicy,
    /// It writes a Role or a binding with rights that the account does not hold.
    Escalates,
    OwnNamespace,
    InSet,
    OutsideSet,
    /// A namespaced kind at cluster scope.
    Merged,
    /// The same in a review of another verb, without `--reviews all-verbs`.
    NotReviewed,
    /// The same in a request with another verb.
    NeedsNamespace,
    Namespaces,
    ClusterList,
    /// The same for a kind that has `names`.
    ConfiguredNames,
    ClusterByName,
    ClusterOther,
}

/// One line of `nsmux status`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefusalReport {
    /// `request` or `review`.
    pub of: String,
    pub resource: String,
    pub verbs: BTreeSet<String>,
    /// Empty at cluster scope.
    pub namespaces: BTreeSet<String>,
    pub count: u64,
    pub seconds_ago: u64,
    pub remedy: String,
}

#[derive(Default)]
pub struct Refusals(Mutex<BTreeMap<Key, Entry>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    kind: String,
    cause: Cause,
    is_review: bool,
}

struct Entry {
    verbs: BTreeSet<String>,
    namespaces: BTreeSet<String>,
    names: BTreeSet<String>,
    /// What an admission policy last said.
    denial: String,
    count: u64,
    last: Instant,
}

impl Refusals {
    /// Logs the first of each kind and cause.
    pub fn record(&self, asked: &Attributes, cause: Cause, is_review: bool) {
        self.record_with(asked, cause, is_review, "");
    }

    pub fn record_denial(&self, asked: &Attributes, message: &str) {
        self.record_with(asked, Cause::OwnPolicy, false, message);
    }

    fn record_with(&self, asked: &Attributes, cause: Cause, is_review: bool, denial: &str) {
        let key = Key {
            kind: clip(&asked.kind()),
            cause,
            is_review,
        };
        let mut entries = self.0.lock();
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(&key) {
            return;
        }
        let kind = key.kind.clone();
        let entry = entries.entry(key).or_insert_with(|| Entry {
            verbs: BTreeSet::new(),
            namespaces: BTreeSet::new(),
            names: BTreeSet::new(),
            denial: String::new(),
            count: 0,
            last: Instant::now(),
        });
        for (words, word) in [
            (&mut entry.verbs, &asked.verb),
            (&mut entry.namespaces, &asked.namespace),
            (&mut entry.names, &asked.name),
        ] {
            if !word.is_empty() && words.len() < MAX_WORDS {
                words.insert(clip(word));
            }
        }
        entry.denial = clip(denial);
        (entry.count, entry.last) = (entry.count + 1, Instant::now());
        // Whoever looks for a stand-in has warned of these already.
        let is_logged = !is_review
            && asked.is_list_or_watch()
            && matches!(cause, Cause::ClusterList | Cause::Namespaces);
        if entry.count == 1 && !is_logged {
            let what = if is_review { "a review of " } else { "" };
            let place = match entry.namespaces.first() {
                Some(namespace) => format!("in namespace {namespace}"),
                None => "at cluster scope".into(),
            };
            let (verb, remedy) = (join(&entry.verbs), entry.remedy(cause, &kind));
            drop(entries);
            tracing::info!("{what}{verb} on {kind} {place} was refused; {remedy}");
        }
    }

    pub fn report(&self) -> Vec<RefusalReport> {
        let report = |(key, entry): (&Key, &Entry)| RefusalReport {
            of: if key.is_review { "review" } else { "request" }.into(),
            resource: key.kind.clone(),
            verbs: entry.verbs.clone(),
            namespaces: entry.namespaces.clone(),
            count: entry.count,
            seconds_ago: entry.last.elapsed().as_secs(),
            remedy: entry.remedy(key.cause, &key.kind),
        };
        self.0.lock().iter().map(report).collect()
    }
}

impl Entry {
    fn remedy(&self, cause: Cause, kind: &str) -> String {
        let (namespaces, names) = (join(&self.namespaces), join(&self.names));
        let rule = format!("{} on {kind}", join(&self.verbs));
        match cause {
            Cause::Confined => format!("add {namespaces} to the set, or drop --confine"),
            Cause::Left => {
                format!("{namespaces} has left the set or not joined it, and is read-only until it does")
            }
            Cause::Unanswerable => {
                "name what it is to work on, or add that to the set with `nsmux use` or --namespaces".into()
            }
            Cause::OwnPolicy => format!(
                "the admission policy of `nsmux inject` denies it: {}",
                self.denial
            ),
            Cause::Escalates => "give the account itself every right that it hands out".into(),
            Cause::OwnNamespace => {
                format!("grant {rule} with a Role in {namespaces}, nsmux's own namespace")
            }
            Cause::InSet => format!("grant {rule} with a Role in {namespaces}"),
            Cause::OutsideSet => {
                format!(
                    "{namespaces} is outside the set; if it is meant, grant {rule} with a Role there"
                )
            }
            Cause::Merged => format!("grant {rule} with a Role in each namespace of the set"),
            Cause::NotReviewed => {
                format!("use --reviews all-verbs, and grant {rule} in each namespace of the set")
            }
            Cause::NeedsNamespace => "the request must name a namespace".into(),
            Cause::Namespaces => "use --virtual-namespaces, which shows those of the set".into(),
            Cause::ClusterList => {
                format!(
                    "use --empty {kind}, --static FILE or --names {kind}/NAME, or grant {rule} with a ClusterRole"
                )
            }
            Cause::ConfiguredNames => format!(
                "grant {rule} with a ClusterRole that has each of the kind's names in resourceNames"
            ),
            Cause::ClusterByName => {
                format!("grant {rule} with a ClusterRole that has resourceNames: [{names}]")
            }
            Cause::ClusterOther => format!("grant {rule} with a ClusterRole"),
        }
    }
}

/// Fit for a line of a log or a table.
fn clip(text: &str) -> String {
    let chars = text.chars().take(MAX_WORD_CHARS);
    chars.flat_map(char::escape_debug).collect()
}

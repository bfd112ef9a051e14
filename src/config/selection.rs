//! Which namespaces a set holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
    sync::Arc,
};

use wildmatch::WildMatch;

use super::{
    files::Loader,
    names::{self, Entry},
    problems::{Place, Placed, Problems, quote},
    text::trim,
};
use crate::{object::Namespace, wire::LabelSelector};

#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    /// Empty only if discovered, or not chosen. Exclusions are already applied.
    Named(Arc<BTreeSet<Namespace>>),
    All {
        except: Arc<BTreeSet<Namespace>>,
    },
    /// Known only from the cluster.
    Matching(Matcher),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matcher {
    /// It picks among the namespaces where the caller has rights, not among Namespace objects.
    pub is_discovered: bool,
    /// With the text that it was parsed from.
    selector: Option<(String, LabelSelector)>,
    /// A name must match one of them, if there are any.
    patterns: Vec<WildMatch>,
    exclude: Vec<WildMatch>,
}

impl Matcher {
    pub fn matches(&self, name: &str, labels: &BTreeMap<String, String>) -> bool {
        let any = |globs: &[WildMatch]| globs.iter().any(|glob| glob.matches(name));
        self.selector
            .iter()
            .all(|(_, selector)| selector.matches(labels))
            && (self.patterns.is_empty() || any(&self.patterns))
            && !any(&self.exclude)
    }
}

impl Selection {
    /// Puts in the namespaces that were discovered, if it asks for them.
    pub(super) fn fill(&mut self, discovered: &BTreeSet<Namespace>) {
        if let Self::Matching(matcher) = self
            && matcher.is_discovered
        {
            let is_wanted = |name: &&Namespace| matcher.matches(name.as_str(), &BTreeMap::new());
            *self = Self::Named(Arc::new(
                discovered.iter().filter(is_wanted).cloned().collect(),
            ));
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(names) => f.write_str(&names::join(names.iter())),
            Self::All { except } if except.is_empty() => f.write_str("all namespaces"),
            Self::All { except } => {
                write!(f, "all namespaces except {}", names::join(except.iter()))
            }
            Self::Matching(matcher) => {
                f.write_str("namespaces")?;
                if matcher.is_discovered {
                    f.write_str(" with rights")?;
                }
                if !matcher.patterns.is_empty() {
                    write!(f, " named {}", names::join(&matcher.patterns))?;
                }
                if let Some((text, _)) = &matcher.selector {
                    write!(f, " labelled {text}")?;
                }
                if !matcher.exclude.is_empty() {
                    write!(f, " except {}", names::join(&matcher.exclude))?;
                }
                Ok(())
            }
        }
    }
}

/// One way to give namespaces. Each has a flag and a key in the config file.
#[derive(Clone, Debug)]
pub(super) enum Source {
    Names(Vec<Entry>),
    File(PathBuf),
    Selector(String),
    Patterns(Vec<Entry>),
    Discovered,
    All,
}

/// The namespaces of a set or a kind, as they were written.
#[derive(Clone, Debug, Default)]
pub(super) struct Choice {
    pub sources: Vec<Placed<Source>>,
    pub exclude: Vec<Entry>,
}

impl Choice {
    /// `None` if there is no source, or a mistake in it.
    pub fn resolve(&self, loader: &mut Loader) -> Option<Selection> {
        let exclude = globs(&self.exclude, &mut loader.problems);
        let mut matcher = Matcher {
            exclude,
            ..Matcher::default()
        };
        let mut fixed = None;
        let mut follows = 0;
        for Placed { place, value } in &self.sources {
            match value {
                Source::Names(entries) => fixed = self.named(entries, place, &mut loader.problems),
                Source::File(path) => {
                    let file = Place::file(path);
                    fixed = loader.read(&place.holds(path.clone())).and_then(|text| {
                        let entries = names::split_file(&text, &file);
                        self.named(&entries, &file, &mut loader.problems)
                    });
                }
                Source::Discovered => {
                    fixed = Some(Selection::Matching(Matcher {
                        is_discovered: true,
                        ..matcher.clone()
                    }));
                }
                Source::All => fixed = Some(self.all(&mut loader.problems)),
                Source::Selector(text) => {
                    matcher.selector = loader.problems.check(place, selector(trim(text)));
                    follows += 1;
                }
                Source::Patterns(entries) => {
                    if entries.is_empty() {
                        loader.problems.add(
                            place,
                            "the pattern is empty; use '*' to follow every namespace",
                        );
                    }
                    matcher.patterns = globs(entries, &mut loader.problems);
                    follows += 1;
                }
            }
        }
        match self.sources.as_slice() {
            [] => None,
            sources if sources.len() == follows => Some(Selection::Matching(matcher)),
            [_] => fixed,
            [first, .., last] => {
                let message = format!(
                    "the namespaces are already given by {}; only a selector and a pattern go together",
                    first.place
                );
                loader.problems.add(&last.place, message);
                None
            }
        }
    }

    /// Those of `entries` that no exclusion matches.
    pub fn unexcluded(&self, entries: &[Entry], problems: &mut Problems) -> BTreeSet<Namespace> {
        // `resolve` reports the mistakes in the exclusions.
        let exclude = globs(&self.exclude, &mut Problems::default());
        let mut members = BTreeSet::new();
        for Placed { place, value: name } in entries {
            problems.check(place, names::check_namespace(name));
            if !exclude.iter().any(|glob| glob.matches(name)) {
                members.insert(Namespace::new(name));
            }
        }
        members
    }

    fn named(
        &self,
        entries: &[Entry],
        place: &Place,
        problems: &mut Problems,
    ) -> Option<Selection> {
        let members = self.unexcluded(entries, problems);
        match self.exclude.first() {
            _ if !members.is_empty() => return Some(Selection::Named(Arc::new(members))),
            Some(exclusion) if !entries.is_empty() => {
                problems.add(place, format!("every namespace here is excluded by {}", exclusion.place));
            }
            _ => problems.add(
                place,
                "the list of namespaces is empty; name at least one, or ask for all with --all-namespaces",
            ),
        }
        None
    }

    /// Exclusions from all namespaces go upstream as a field selector, which knows no globs.
    fn all(&self, problems: &mut Problems) -> Selection {
        for Placed { place, value } in &self.exclude {
            if names::is_glob(value) {
                let message = format!(
                    "the glob {} cannot be excluded from all namespaces; list the names, or use the namespace pattern '*'",
                    quote(value)
                );
                problems.add(place, message);
            }
        }
        let except = self
            .exclude
            .iter()
            .map(|entry| Namespace::new(&entry.value));
        Selection::All {
            except: Arc::new(except.collect()),
        }
    }
}

fn globs(entries: &[Entry], problems: &mut Problems) -> Vec<WildMatch> {
    entries
        .iter()
        .filter_map(|entry| problems.check(&entry.place, names::glob(&entry.value)))
        .collect()
}

fn selector(text: &str) -> Result<(String, LabelSelector), String> {
    if text.is_empty() {
        return Err(
            "the selector is empty; use the namespace pattern '*' to follow every namespace".into(),
        );
    }
    Ok((text.to_owned(), label_selector(text)?))
}

pub(super) fn label_selector(text: &str) -> Result<LabelSelector, String> {
    LabelSelector::parse(text)
        .map_err(|why| format!("{} is not a label selector: {why}", quote(text)))
}

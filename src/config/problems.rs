//! Mistakes in the settings, collected so that one run reports them all.

use std::{collections::BTreeSet, fmt, path::Path, sync::Arc};

/// Where a setting was given: a flag, a variable, a file or a line of one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    source: Arc<str>,
    line: Option<usize>,
}

impl Place {
    pub fn file(path: &Path) -> Self {
        Self::from(&*path.to_string_lossy())
    }

    pub fn at(&self, line: usize) -> Self {
        Self {
            source: self.source.clone(),
            line: Some(line),
        }
    }

    pub fn holds<T>(&self, value: T) -> Placed<T> {
        Placed {
            place: self.clone(),
            value,
        }
    }
}

impl From<&str> for Place {
    fn from(source: &str) -> Self {
        Self {
            source: source.into(),
            line: None,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}", self.source),
            None => f.write_str(&self.source),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Placed<T> {
    pub place: Place,
    pub value: T,
}

/// Every mistake found, in the order of files and lines.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(BTreeSet<(Place, String)>);

impl Problems {
    /// A file of quite another sort has a mistake on every line.
    const MAX_SHOWN: usize = 50;

    pub fn add(&mut self, place: &Place, message: impl Into<String>) {
        self.0.insert((place.clone(), message.into()));
    }

    /// Gives the value, or records why there is none.
    pub fn check<T>(&mut self, place: &Place, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_err(|why| self.add(place, why.to_string())).ok()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() {
            Ok(value)
        } else {
            Err(self)
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        if self.count() > 1 {
            write!(f, "{} mistakes in the settings:", self.count())?;
            separator = "\n  ";
        }
        for (place, message) in self.0.iter().take(Self::MAX_SHOWN) {
            write!(f, "{separator}{place}: {message}")?;
        }
        match self.count().saturating_sub(Self::MAX_SHOWN) {
            0 => Ok(()),
            more => write!(f, "{separator}and {more} more"),
        }
    }
}

impl std::error::Error for Problems {}

/// Quotes input for a message, cut short, with invisible characters spelt out.
pub fn quote(text: &str) -> String {
    const MAX_CHARS: usize = 64;
    let mut chars = text.chars();
    let shown: String = chars.by_ref().take(MAX_CHARS).collect();
    let cut = if chars.next().is_some() { "..." } else { "" };
    format!("{shown:?}{cut}")
}

/// The candidate that `word` most likely is a slip for. The first wins a tie.
pub fn near_miss<T: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let fold = |text: &str| text.to_lowercase().replace(['-', '_', ' '], "");
    let word = fold(word);
    let tolerance = (word.len() / 3).clamp(1, 3);
    let distance = |candidate: &T| {
        let candidate = fold(candidate.as_ref());
        let shorter = word.len().min(candidate.len());
        if word.len().abs_diff(candidate.len()) <= tolerance {
            let edits = strsim::damerau_levenshtein(&word, &candidate);
            if edits <= tolerance {
                return Some(edits);
            }
        }
        let overlaps = word.starts_with(&candidate) || candidate.contains(&word);
        (overlaps && shorter >= 5).then_some(tolerance + 1)
    };
    candidates
        .into_iter()
        .filter_map(|candidate| Some((distance(&candidate)?, candidate)))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The end of a message about a word that is not among `known`.
pub fn suggest(word: &str, known: &[&str]) -> String {
    match near_miss(word, known) {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("expected one of: {}", known.join(", ")),
    }
}

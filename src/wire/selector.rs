//! Label and field selectors, for the objects that nsmux selects by itself.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
    iter::Peekable,
    vec,
};

use crate::object::{Key, LabelBits};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(String);

/// ANDs label selectors, or field selectors.
pub fn all_of(selectors: impl IntoIterator<Item = impl Borrow<str>>) -> String {
    let given = selectors
        .into_iter()
        .filter(|selector| !selector.borrow().trim().is_empty());
    given.collect::<Vec<_>>().join(",")
}

fn beyond<T: Clone + PartialEq>(terms: &[T], wider: &[T]) -> Option<Vec<T>> {
    // The search is quadratic, and a URL has room for thousands.
    const MOST: usize = 32;
    let is_narrower = wider.len() <= MOST && wider.iter().all(|term| terms.contains(term));
    let others = terms.iter().filter(|term| !wider.contains(term));
    is_narrower.then(|| others.cloned().collect())
}

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        let mut tokens = Tokens::new(text);
        let mut requirements = Vec::new();
        while tokens.peek().is_some() {
            if !requirements.is_empty() {
                tokens.require(",")?;
            }
            requirements.push(tokens.requirement()?);
        }
        Ok(Self(requirements))
    }

    /// What this demands beyond `wider`. `None` unless it makes each of that one's demands too.
    pub fn beyond(&self, wider: &Self) -> Option<Self> {
        beyond(&self.0, &wider.0).map(Self)
    }

    /// The labels that every match has.
    pub fn required(&self) -> LabelBits {
        let add = |bits: LabelBits, (key, test): &(String, Test)| match test {
            Test::In(values) if let [value] = values.as_slice() => bits.with(key.as_bytes(), value),
            _ => bits,
        };
        self.0.iter().fold(LabelBits::default(), add)
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_with(|key| Some(labels.get(key)?.into()))
    }

    pub fn matches_with<'a>(&self, lookup: impl Fn(&str) -> Option<Cow<'a, str>>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = lookup(key);
            let value = value.as_deref();
            let is_in = |values: &[String]| values.iter().any(|it| Some(it.as_str()) == value);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => is_in(values),
                Test::NotIn(values) => !is_in(values),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];
const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];

struct Tokens<'a>(Peekable<vec::IntoIter<&'a str>>);

impl<'a> Tokens<'a> {
    fn new(text: &'a str) -> Self {
        let mut tokens = Vec::new();
        for mut rest in text.split(SPACES) {
            while !rest.is_empty() {
                let length = match rest.find(SYMBOLS) {
                    Some(0) if rest.starts_with("==") || rest.starts_with("!=") => 2,
                    Some(0) => 1,
                    end => end.unwrap_or(rest.len()),
                };
                let (token, tail) = rest.split_at(length);
                tokens.push(token);
                rest = tail;
            }
        }
        Self(tokens.into_iter().peekable())
    }

    fn peek(&mut self) -> Option<&'a str> {
        self.0.peek().copied()
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.0.next_if_eq(&symbol).is_some()
    }

    fn require(&mut self, symbol: &str) -> Result<(), SelectorError> {
        if self.eat(symbol) {
            return Ok(());
        }
        Err(self.unexpected(&format!("'{symbol}'")))
    }

    fn unexpected(&mut self, wanted: &str) -> SelectorError {
        SelectorError(match self.peek() {
            Some(found) => format!("found '{found}', expected {wanted}"),
            None => format!("found the end, expected {wanted}"),
        })
    }

    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !token.starts_with(SYMBOLS))
    }

    fn requirement(&mut self) -> Result<(String, Test), SelectorError> {
        let negated = self.eat("!");
        let key = self.word().ok_or_else(|| self.unexpected("a label key"))?;
        if !is_label_key(key) {
            return Err(SelectorError(format!(
                "{key:?} is not a label key: an optional DNS name and '/', then {NAME_RULE}"
            )));
        }
        let test = if negated {
            Test::Absent
        } else if matches!(self.peek(), None | Some(",")) {
            Test::Exists
        } else if self.eat("=") || self.eat("==") {
            Test::In(vec![self.value()?])
        } else if self.eat("!=") {
            Test::NotIn(vec![self.value()?])
        } else if self.eat("in") {
            Test::In(self.values()?)
        } else if self.eat("notin") {
            Test::NotIn(self.values()?)
        } else if self.eat(">") {
            Test::Above(self.integer()?)
        } else if self.eat("<") {
            Test::Below(self.integer()?)
        } else {
            return Err(self.unexpected("one of in, notin, =, ==, !=, > and <"));
        };
        Ok((key.into(), test))
    }

    /// A value that is left out is the empty one.
    fn value(&mut self) -> Result<String, SelectorError> {
        match self.word() {
            Some(value) if !is_name(value) => Err(SelectorError(format!(
                "{value:?} is not a label value: {NAME_RULE}"
            ))),
            value => Ok(value.unwrap_or_default().into()),
        }
    }

    fn values(&mut self) -> Result<Vec<String>, SelectorError> {
        self.require("(")?;
        let mut values = vec![self.value()?];
        while self.eat(",") {
            values.push(self.value()?);
        }
        self.require(")")?;
        Ok(values)
    }

    fn integer(&mut self) -> Result<i64, SelectorError> {
        self.value()?
            .parse()
            .map_err(|_| SelectorError("the value after > or < must be an integer".into()))
    }
}

const NAME_RULE: &str =
    "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

fn is_name(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || "-_.".contains(c))
}

fn is_label_key(text: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_dns_label = |part: &str| {
        part.starts_with(is_edge)
            && part.ends_with(is_edge)
            && part.chars().all(|c| is_edge(c) || c == '-')
    };
    match text.split_once('/') {
        Some((prefix, name)) => {
            prefix.len() <= 253 && prefix.split('.').all(is_dns_label) && is_name(name)
        }
        None => is_name(text),
    }
}

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    field: String,
    equal: bool,
    value: String,
}

impl FieldSelector {
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        let mut escaped = false;
        let ends_term = move |c: char| {
            let ends = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            ends
        };
        let terms = text.split(ends_term).filter(|term| !term.is_empty());
        terms.map(Term::parse).collect::<Result<_, _>>().map(Self)
    }

    /// As [`LabelSelector::beyond`].
    pub fn beyond(&self, wider: &Self) -> Option<Self> {
        beyond(&self.0, &wider.0).map(Self)
    }

    /// The fields that it names.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.field.as_str())
    }

    /// The value that it demands of a field.
    pub fn required(&self, field: &str) -> Option<&str> {
        let term = self.0.iter().find(|term| term.equal && term.field == field);
        term.map(|term| term.value.as_str())
    }

    /// Judges by the fields that `lookup` knows. `None` if the answer hangs on another.
    pub fn matches<'a>(&self, lookup: impl Fn(&str) -> Option<&'a str>) -> Option<bool> {
        let mut verdict = Some(true);
        for term in &self.0 {
            match lookup(&term.field) {
                Some(value) if (value == term.value) != term.equal => return Some(false),
                Some(_) => {}
                None => verdict = None,
            }
        }
        verdict
    }

    /// Judges by namespace and name. `None` if the answer hangs on another field.
    pub fn matches_key(&self, key: &Key) -> Option<bool> {
        self.matches(|field| match field {
            "metadata.namespace" => Some(key.namespace()),
            "metadata.name" => Some(key.name()),
            _ => None,
        })
    }

    /// Whether [`Self::matches_key`] always has an answer.
    pub fn names_only_keys(&self) -> bool {
        self.fields()
            .all(|field| matches!(field, "metadata.namespace" | "metadata.name"))
    }
}

impl Term {
    fn parse(term: &str) -> Result<Self, SelectorError> {
        let invalid = |why: &str| SelectorError(format!("invalid selector {term:?}: {why}"));
        let (left, right) = term
            .split_once('=')
            .ok_or_else(|| invalid("expected field=value or field!=value"))?;
        let (field, equal, raw) = match left.strip_suffix('!') {
            Some(field) => (field, false, right),
            None => (left, true, right.strip_prefix('=').unwrap_or(right)),
        };
        let mut value = String::new();
        let mut chars = raw.chars();
        while let Some(c) = chars.next() {
            value.push(match c {
                '\\' => chars
                    .next()
                    .filter(|next| "\\,=".contains(*next))
                    .ok_or_else(|| invalid("only '\\', ',' and '=' may follow a backslash"))?,
                '=' => return Err(invalid("'=' in a value needs a backslash before it")),
                c => c,
            });
        }
        Ok(Self {
            field: field.into(),
            equal,
            value,
        })
    }
}

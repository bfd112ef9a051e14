//! Query strings and their values, read as Go reads them.

use std::{borrow::Cow, time::Duration};

use super::Status;
use crate::object::Rv;

#[derive(Clone, Copy)]
pub struct Query<'a>(pub &'a str);

impl<'a> Query<'a> {
    /// Go drops a pair that has a semicolon or a broken escape.
    pub fn pairs(self) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> {
        self.0
            .split('&')
            .filter(|pair| !pair.contains(';') && pair.split('%').skip(1).all(starts_with_hex))
            .flat_map(|pair| form_urlencoded::parse(pair.as_bytes()))
    }

    /// The first value of a key.
    pub fn get(self, key: &str) -> Option<Cow<'a, str>> {
        self.pairs()
            .find_map(|(name, value)| (name == key).then_some(value))
    }

    pub fn text(self, key: &str) -> Cow<'a, str> {
        self.get(key).unwrap_or_default()
    }

    /// Any value but `0` and `false` is true, the empty one too.
    pub fn flag(self, key: &str) -> Option<bool> {
        let value = self.get(key)?;
        Some(value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn integer(self, key: &str) -> Result<Option<i64>, Status> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        let invalid = |_| Status::bad_request(format!("{key} must be an integer, not {value:?}"));
        value.parse().map(Some).map_err(invalid)
    }
}

fn starts_with_hex(text: &str) -> bool {
    matches!(text.as_bytes(), [high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
}

/// `None` unless it is all digits.
pub fn parse_rv(text: &str) -> Option<Rv> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// A span such as `1m30s` or `0.5s`. A negative one counts as zero.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let mut nanos = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanos += number.parse::<f64>().ok()? * scale;
        rest = tail;
        if rest.is_empty() {
            let kept = if text.starts_with('-') { 0.0 } else { nanos };
            return (nanos <= i64::MAX as f64).then(|| Duration::from_nanos(kept as u64));
        }
    }
}

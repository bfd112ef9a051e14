//! Finds its way through JSON without building it.
//!
//! What it enters, it checks. What it skips need only have closed strings and brackets, which is
//! enough to tell a whole document from a truncated one.

use std::{borrow::Cow, ops::Range};

use memchr::{memchr, memchr2};

use super::DecodeError::{self, Malformed, Truncated};

pub struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    /// Runs `read` on a document that must hold one value and nothing more.
    pub fn document<T>(
        bytes: &'a [u8],
        read: impl FnOnce(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<T, DecodeError> {
        let mut scanner = Self { bytes, at: 0 };
        let value = read(&mut scanner)?;
        match scanner.peek() {
            Ok(_) => Err(Malformed("more follows the end of the JSON")),
            Err(_) => Ok(value),
        }
    }

    /// Stands at the value of one member of an object, which may lack its opening brace.
    pub fn at_member(bytes: &'a [u8], key: &str) -> Result<Self, DecodeError> {
        let mut scanner = Self { bytes, at: 0 };
        scanner.enter(key).map(|()| scanner)
    }

    /// Moves into the next object, up to the value of `key`. What follows is left unread.
    pub fn enter(&mut self, key: &str) -> Result<(), DecodeError> {
        self.eat(b'{')?;
        loop {
            let found = *self.unquoted()? == *key.as_bytes();
            self.require(b':')?;
            if found {
                return Ok(());
            }
            self.skip()?;
            self.require(b',')?;
        }
    }

    /// Runs `read` on the next value, and gives that value's place too.
    pub fn spanned<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<(T, Range<usize>), DecodeError> {
        self.peek()?;
        let start = self.at;
        let value = read(self)?;
        Ok((value, start..self.at))
    }

    pub fn slice(&self, range: Range<usize>) -> &'a [u8] {
        self.bytes.get(range).unwrap_or_default()
    }

    /// Calls `visit` with each key of an object, and where that key starts. It must consume the
    /// value. As in Go, null passes for an empty object.
    pub fn members(
        &mut self,
        mut visit: impl FnMut(&mut Self, &[u8], usize) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        self.sequence(b'{', b'}', |scanner| {
            let (key, span) = scanner.spanned(Self::unquoted)?;
            scanner.require(b':')?;
            visit(scanner, &key, span.start)
        })
    }

    /// Calls `visit` at each element of an array, or never for null. It must consume the element.
    pub fn elements(
        &mut self,
        visit: impl FnMut(&mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        self.sequence(b'[', b']', visit)
    }

    /// A string. Null passes for the empty one.
    pub fn text(&mut self) -> Result<Cow<'a, str>, DecodeError> {
        if self.null()? {
            return Ok(Cow::default());
        }
        let text = match self.unquoted()? {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        };
        text.ok_or(Malformed("a string is not UTF-8"))
    }

    /// The next value, unread.
    pub fn raw(&mut self) -> Result<&'a [u8], DecodeError> {
        let ((), span) = self.spanned(Self::skip)?;
        Ok(self.slice(span))
    }

    pub fn skip(&mut self) -> Result<(), DecodeError> {
        let length = match self.peek()? {
            b'"' | b'{' | b'[' => Nesting::default().find_end(self.rest()),
            b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => self
                .rest()
                .iter()
                .position(|byte| b",]}".contains(byte) || byte.is_ascii_whitespace()),
            _ => return Err(Malformed("expected a JSON value")),
        };
        self.at += length.ok_or(Truncated)?;
        Ok(())
    }

    /// What to cut to be rid of the member that began at `start` and has just been consumed.
    pub fn member_with_comma(&mut self, start: usize) -> Result<Range<usize>, DecodeError> {
        Ok(match self.slice(0..start).trim_ascii_end() {
            [before @ .., b','] => before.len()..self.at,
            _ => {
                let comma_follows = self.peek()? == b',';
                start..self.at + usize::from(comma_follows)
            }
        })
    }

    fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut visit: impl FnMut(&mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        if self.null()? {
            return Ok(());
        }
        self.require(open)?;
        if self.eat(close)? {
            return Ok(());
        }
        loop {
            visit(self)?;
            if !self.eat(b',')? {
                return self.require(close);
            }
        }
    }

    fn unquoted(&mut self) -> Result<Cow<'a, [u8]>, DecodeError> {
        let ((), opening) = self.spanned(|scanner| scanner.require(b'"'))?;
        let rest = self.rest();
        let (plain, tail) = rest.split_at(quote_or_backslash(rest).ok_or(Truncated)?);
        if tail.starts_with(b"\"") {
            self.at += plain.len() + 1;
            return Ok(Cow::Borrowed(plain));
        }
        self.at = opening.start;
        serde_json::from_slice::<String>(self.raw()?)
            .map(|text| Cow::Owned(text.into_bytes()))
            .map_err(|_| Malformed("a string has a bad escape"))
    }

    fn null(&mut self) -> Result<bool, DecodeError> {
        let found = self.peek()? == b'n' && self.rest().starts_with(b"null");
        self.at += if found { b"null".len() } else { 0 };
        Ok(found)
    }

    fn require(&mut self, byte: u8) -> Result<(), DecodeError> {
        if self.eat(byte)? {
            return Ok(());
        }
        Err(Malformed("the JSON has an unexpected character"))
    }

    fn eat(&mut self, byte: u8) -> Result<bool, DecodeError> {
        let found = self.peek()? == byte;
        self.at += usize::from(found);
        Ok(found)
    }

    /// Moves past white space.
    fn peek(&mut self) -> Result<u8, DecodeError> {
        loop {
            match self.bytes.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(byte) => return Ok(*byte),
                None => return Err(Truncated),
            }
        }
    }

    fn rest(&self) -> &'a [u8] {
        self.bytes.get(self.at..).unwrap_or_default()
    }
}

/// Follows one string, object or array to its end, across any number of chunks.
#[derive(Debug, Default)]
pub struct Nesting {
    depth: usize,
    in_string: bool,
    /// The last chunk ended with the backslash of an escape.
    in_escape: bool,
}

impl Nesting {
    /// How much of `chunk` belongs to the value, if it ends there. No byte is looked at twice.
    pub fn find_end(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut rest = chunk;
        if self.in_escape {
            rest.split_off_first()?;
            self.in_escape = false;
        }
        loop {
            if self.in_string {
                rest = self.after_string(rest)?;
                self.in_string = false;
            } else {
                match rest.split_off_first()? {
                    b'"' => {
                        self.in_string = true;
                        continue;
                    }
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                    _ => continue,
                }
            }
            if self.depth == 0 {
                return Some(chunk.len() - rest.len());
            }
        }
    }

    fn after_string<'a>(&mut self, mut rest: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            match rest.get(quote_or_backslash(rest)?..)? {
                [b'"', tail @ ..] => return Some(tail),
                [_, _escaped, tail @ ..] => rest = tail,
                _ => {
                    self.in_escape = true;
                    return None;
                }
            }
        }
    }
}

/// Most strings are too short to repay a call to `memchr2`, so their start is read a word at a time.
#[inline]
fn quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, _) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().take(4).enumerate() {
        // Sets the top bit of the first byte that is `wanted`, and of none before it.
        let marks = |wanted: u8| {
            let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(wanted));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        let marks = marks(b'"') | marks(b'\\');
        if marks != 0 {
            return Some(index * 8 + marks.trailing_zeros() as usize / 8);
        }
    }
    memchr2(b'"', b'\\', bytes)
}

/// The same JSON on one line, since many clients split a watch at newlines.
pub fn one_line(json: &[u8]) -> Result<Cow<'_, [u8]>, DecodeError> {
    let mut rest = json.trim_ascii();
    if memchr(b'\n', rest).is_none() {
        return Ok(Cow::Borrowed(rest));
    }
    let mut line = Vec::with_capacity(rest.len());
    while let Some(first) = rest.first() {
        let length = match first {
            b'"' => Nesting::default().find_end(rest).ok_or(Truncated)?,
            _ => 1,
        };
        let (token, tail) = rest.split_at(length);
        if length > 1 && memchr(b'\n', token).is_some() {
            return Err(Malformed("a string runs over a line's end"));
        }
        line.extend_from_slice(token);
        rest = tail.trim_ascii_start();
    }
    Ok(Cow::Owned(line))
}

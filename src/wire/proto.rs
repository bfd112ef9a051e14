//! Protocol buffers without schemas, and the envelope that Kubernetes wraps them in.

use std::ops::Range;

use super::DecodeError;

/// Opens every protobuf body.
pub const MAGIC: &[u8] = b"k8s\0";

const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// One field of a message.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// 255 stands for all higher numbers too: nsmux reads no such field.
    pub number: u8,
    /// The whole field, with its tag.
    pub raw: &'a [u8],
    value: Value<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Value<'a> {
    Varint(u64),
    Delimited(&'a [u8]),
    Fixed,
}

impl<'a> Field<'a> {
    pub fn bytes(&self) -> Result<&'a [u8], DecodeError> {
        match self.value {
            Value::Delimited(bytes) => Ok(bytes),
            _ => Err(DecodeError::Malformed("expected a string or a message")),
        }
    }

    pub fn text(&self) -> Result<&'a str, DecodeError> {
        str::from_utf8(self.bytes()?).map_err(|_| DecodeError::Malformed("a string is not UTF-8"))
    }

    /// Where the field lies in `bytes`, which it was read from.
    pub fn place_in(&self, bytes: &[u8]) -> Range<usize> {
        let start = self
            .raw
            .as_ptr()
            .addr()
            .saturating_sub(bytes.as_ptr().addr());
        start..start + self.raw.len()
    }

    pub fn varint(&self) -> Result<u64, DecodeError> {
        match self.value {
            Value::Varint(number) => Ok(number),
            _ => Err(DecodeError::Malformed("expected a number")),
        }
    }
}

/// The fields of a message, in order. Ends after the first error.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<Field<'_>, DecodeError>> {
    std::iter::from_fn(move || {
        (!message.is_empty()).then(|| take_field(&mut message).inspect_err(|_| message = &[]))
    })
}

/// A string or message field. As in Go, one that is absent is empty.
pub fn get(message: &[u8], number: u8) -> Result<&[u8], DecodeError> {
    let mut found: &[u8] = &[];
    for field in fields(message) {
        let field = field?;
        if field.number == number {
            found = field.bytes()?;
        }
    }
    Ok(found)
}

pub fn get_text(message: &[u8], number: u8) -> Result<&str, DecodeError> {
    str::from_utf8(get(message, number)?)
        .map_err(|_| DecodeError::Malformed("a string is not UTF-8"))
}

pub fn take_field<'a>(rest: &mut &'a [u8]) -> Result<Field<'a>, DecodeError> {
    let mut start = *rest;
    let tag = take_varint(rest)?;
    let value = match tag & 7 {
        VARINT => Value::Varint(take_varint(rest)?),
        DELIMITED => {
            let length = usize::try_from(take_varint(rest)?).unwrap_or(usize::MAX);
            Value::Delimited(take(rest, length)?)
        }
        FIXED_64 => take(rest, 8).map(|_| Value::Fixed)?,
        FIXED_32 => take(rest, 4).map(|_| Value::Fixed)?,
        _ => return Err(DecodeError::Malformed("a field has an unknown wire type")),
    };
    let length = start.len() - rest.len();
    Ok(Field {
        number: u8::try_from(tag >> 3).unwrap_or(u8::MAX),
        raw: take(&mut start, length)?,
        value,
    })
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> Result<&'a [u8], DecodeError> {
    rest.split_off(..length).ok_or(DecodeError::Truncated)
}

pub fn take_varint(rest: &mut &[u8]) -> Result<u64, DecodeError> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = rest.split_off_first().ok_or(DecodeError::Truncated)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Err(DecodeError::Malformed("a number is over 64 bits long"))
}

fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn put_number(out: &mut Vec<u8>, field: u8, number: u64) {
    put_varint(out, u64::from(field) << 3 | VARINT);
    put_varint(out, number);
}

/// Writes a field's tag and length. The caller writes the content.
pub fn put_head(out: &mut Vec<u8>, field: u8, length: usize) {
    put_varint(out, u64::from(field) << 3 | DELIMITED);
    put_varint(out, length as u64);
}

pub fn put(out: &mut Vec<u8>, field: u8, content: impl AsRef<[u8]>) {
    put_head(out, field, content.as_ref().len());
    out.extend_from_slice(content.as_ref());
}

/// Copies the fields of `message`, leaving out those with this number.
pub fn put_all_but(out: &mut Vec<u8>, number: u8, message: &[u8]) -> Result<(), DecodeError> {
    for field in fields(message) {
        let field = field?;
        if field.number != number {
            out.extend_from_slice(field.raw);
        }
    }
    Ok(())
}

/// A copy of `message` in which the field with this number has other content.
pub fn replace(
    message: &[u8],
    number: u8,
    content: impl AsRef<[u8]>,
) -> Result<Vec<u8>, DecodeError> {
    let (mut out, mut content) = (Vec::with_capacity(message.len()), Some(content));
    for field in fields(message) {
        let field = field?;
        if field.number != number {
            out.extend_from_slice(field.raw);
        } else if let Some(content) = content.take() {
            put(&mut out, number, content);
        }
    }
    Ok(out)
}

/// The size of a field numbered below 16 whose content has this length.
pub fn field_len(length: usize) -> usize {
    1 + (length | 1).ilog2() as usize / 7 + 1 + length
}

/// `runtime.Unknown`: a message and the name of its type.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub message: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// The API server ends an envelope with an empty content encoding and content type.
    pub const TAIL: &'static [u8] = b"\x1a\x00\x22\x00";

    pub fn open(body: &'a [u8]) -> Result<Self, DecodeError> {
        let body = body
            .strip_prefix(MAGIC)
            .ok_or(DecodeError::Malformed("expected Kubernetes protobuf"))?;
        let (mut type_meta, mut message): (&[u8], _) = (&[], None);
        for field in fields(body) {
            let field = field?;
            match field.number {
                1 => type_meta = field.bytes()?,
                2 => message = Some(field.bytes()?),
                _ => {}
            }
        }
        Ok(Self {
            api_version: get_text(type_meta, 1)?,
            kind: get_text(type_meta, 2)?,
            message: message.ok_or(DecodeError::Truncated)?,
        })
    }

    /// All that stands before a message of this length.
    pub fn head(api_version: &str, kind: &str, length: usize) -> Vec<u8> {
        let type_meta = field_len(api_version.len()) + field_len(kind.len());
        let mut out = Vec::with_capacity(type_meta + 16);
        out.extend_from_slice(MAGIC);
        put_head(&mut out, 1, type_meta);
        put(&mut out, 1, api_version);
        put(&mut out, 2, kind);
        put_head(&mut out, 2, length);
        out
    }

    pub fn seal(&self) -> Vec<u8> {
        let head = Self::head(self.api_version, self.kind, self.message.len());
        [&head, self.message, Self::TAIL].concat()
    }
}

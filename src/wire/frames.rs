//! Cuts a watch's body into frames, wherever the network cut it into chunks.

use std::{collections::VecDeque, mem};

use bytes::{Buf, Bytes};

use super::{DecodeError, Format, scan::Nesting};

/// Room in a frame for what surrounds its object. A Table's columns are most of it.
const ENVELOPE_BYTES: usize = 64 * 1024;

/// A protobuf frame opens with its length, as a big-endian `u32`.
pub const LENGTH_BYTES: usize = 4;

#[derive(Debug)]
pub struct Frames {
    format: Format,
    max_object_bytes: usize,
    unread: VecDeque<Bytes>,
    /// The start of a frame that spans chunks.
    partial: Vec<u8>,
    nesting: Nesting,
}

impl Frames {
    pub fn new(format: Format, max_object_bytes: usize) -> Self {
        Self {
            format,
            max_object_bytes,
            unread: VecDeque::new(),
            partial: Vec::new(),
            nesting: Nesting::default(),
        }
    }

    pub fn push(&mut self, chunk: Bytes) {
        self.unread.push_back(chunk);
    }

    /// The next whole frame, or `None` until more is pushed. After an error, drop the stream.
    ///
    /// The frame may share its chunk's memory, so decode it and let it go.
    pub fn next(&mut self) -> Result<Option<Bytes>, DecodeError> {
        while let Some(mut chunk) = self.unread.pop_front() {
            let end = match self.format {
                Format::Json => self.find_json_end(&mut chunk)?,
                Format::Protobuf => self.find_protobuf_end(&chunk)?,
            };
            let piece = chunk.split_to(end.unwrap_or(chunk.len()));
            check_size(self.partial.len() + piece.len(), self.max_object_bytes)?;
            if !chunk.is_empty() {
                self.unread.push_front(chunk);
            }
            if end.is_some() && self.partial.is_empty() {
                return Ok(Some(piece));
            }
            self.partial.extend_from_slice(&piece);
            if end.is_some() {
                return Ok(Some(mem::take(&mut self.partial).into()));
            }
        }
        Ok(None)
    }

    /// Call this when the body has ended and [`Self::next`] has no more: it fails inside a frame.
    pub fn finish(&self) -> Result<(), DecodeError> {
        if self.partial.is_empty() {
            return Ok(());
        }
        Err(DecodeError::Truncated)
    }

    fn find_json_end(&mut self, chunk: &mut Bytes) -> Result<Option<usize>, DecodeError> {
        if self.partial.is_empty() {
            chunk.advance(chunk.len() - chunk.trim_ascii_start().len());
            if chunk.first().is_some_and(|byte| *byte != b'{') {
                return Err(DecodeError::Malformed("expected a watch event in JSON"));
            }
        }
        Ok(self.nesting.find_end(chunk))
    }

    fn find_protobuf_end(&self, chunk: &[u8]) -> Result<Option<usize>, DecodeError> {
        let Ok(length) = Buf::chain(self.partial.as_slice(), chunk).try_get_u32() else {
            return Ok(None);
        };
        let size = LENGTH_BYTES.saturating_add(length as usize);
        check_size(size, self.max_object_bytes)?;
        Ok(Some(size - self.partial.len()).filter(|missing| *missing <= chunk.len()))
    }
}

/// For the bytes of one object, with what surrounds it.
pub(super) fn check_size(size: usize, limit: usize) -> Result<(), DecodeError> {
    if size > limit.saturating_add(ENVELOPE_BYTES) {
        return Err(DecodeError::TooLarge { limit });
    }
    Ok(())
}

//! Limits on a whole input, with its aliases expanded: a few lines of them can stand for billions.

use std::ops::Sub;

const MAX_VALUES: usize = 1_000_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 200;
/// Keeps the time linear, though each edit of `lenient` costs a parse of its document.
const MAX_REPARSED_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    /// Scalars, lists and mappings. Keys count too.
    pub values: usize,
    pub text_bytes: usize,
}

impl Size {
    pub fn of_one(text: &str) -> Self {
        Self {
            values: 1,
            text_bytes: text.len(),
        }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            values: self.values - earlier.values,
            text_bytes: self.text_bytes - earlier.text_bytes,
        }
    }
}

/// What the files of one input have used so far.
#[derive(Debug, Default)]
pub struct Budget {
    spent: Size,
    reparsed_bytes: usize,
}

impl Budget {
    pub(super) fn spent(&self) -> Size {
        self.spent
    }

    /// Whether a document may be parsed again. If so, its first parse no longer counts.
    pub(super) fn start_over(&mut self, spent_before: Size, bytes: usize) -> bool {
        self.spent = spent_before;
        self.reparsed_bytes += bytes;
        self.reparsed_bytes <= MAX_REPARSED_BYTES
    }

    /// Admits values, the deepest of which lies `depth` levels below the root.
    pub(super) fn spend(&mut self, size: Size, depth: usize) -> Result<(), String> {
        self.spent.values += size.values;
        self.spent.text_bytes += size.text_bytes;
        if depth > MAX_DEPTH {
            Err(too_deep())
        } else if self.spent.values > MAX_VALUES {
            Err(too_large(&format!("{MAX_VALUES} keys and values")))
        } else if self.spent.text_bytes > MAX_TEXT_BYTES {
            Err(too_large(&format!("{} MiB of text", MAX_TEXT_BYTES >> 20)))
        } else {
            Ok(())
        }
    }
}

pub(super) fn too_deep() -> String {
    too_large(&format!("{MAX_DEPTH} levels of nesting"))
}

fn too_large(limit: &str) -> String {
    format!("the input is too large: with any aliases expanded, it has more than {limit}")
}

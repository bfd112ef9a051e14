//! How the time from a write to its event is measured.
//!
//! `cargo bench` measures in the same way.

use std::{ops::Range, sync::LazyLock, time::Instant};

use memchr::memmem::Finder;

/// Writes whose events are checked but not timed, while buffers and caches warm up.
pub const WARM_UP: usize = 3;
/// Writes in a row to one contender. A machine's speed drifts, so turns must be short.
const TURN: usize = 10;
const MARK: &str = "write-number-";

/// What a write puts into its object. The salt keeps it from ever being a no-op.
pub fn mark(number: usize) -> String {
    format!("{MARK}{number:08}-{:08x}", fastrand::u32(..))
}

fn write_number(event: &[u8]) -> Option<usize> {
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARK));
    let digits = event.get(FINDER.find(event)? + MARK.len()..)?.get(..8)?;
    str::from_utf8(digits).ok()?.parse().ok()
}

/// When the events of one JSON watch came.
pub struct Arrivals {
    numbers: Range<usize>,
    times: Vec<Option<Instant>>,
    count: usize,
    /// The start of an event whose end has yet to come.
    partial: Vec<u8>,
    /// The last event that was a repeat, or of no awaited write.
    pub stray: Option<String>,
}

impl Arrivals {
    pub fn awaiting(numbers: Range<usize>) -> Self {
        Self {
            times: vec![None; numbers.len()],
            numbers,
            count: 0,
            partial: Vec::new(),
            stray: None,
        }
    }

    /// Takes the next piece of the watch's body, cut anywhere.
    pub fn take(&mut self, mut piece: &[u8]) {
        let now = Instant::now();
        while let Some(end) = memchr::memchr(b'\n', piece) {
            let (last_part, rest) = piece.split_at(end + 1);
            if self.partial.is_empty() {
                self.note(last_part, now);
            } else {
                let mut event = std::mem::take(&mut self.partial);
                event.extend_from_slice(last_part);
                self.note(&event, now);
            }
            piece = rest;
        }
        self.partial.extend_from_slice(piece);
    }

    fn note(&mut self, event: &[u8], now: Instant) {
        let index = write_number(event).and_then(|number| number.checked_sub(self.numbers.start));
        match index.and_then(|index| self.times.get_mut(index)) {
            Some(time @ None) => (*time, self.count) = (Some(now), self.count + 1),
            _ => self.stray = Some(String::from_utf8_lossy(event).trim().into()),
        }
    }

    /// How many of the writes have been heard of.
    pub fn count(&self) -> usize {
        self.count
    }

    /// In milliseconds, without the warm-up. `sent` has a time for each awaited write.
    pub fn latencies(&self, sent: &[Instant]) -> impl Iterator<Item = f64> {
        let timed = self.times.iter().zip(sent).skip(WARM_UP);
        timed.filter_map(|(arrived, sent)| Some(((*arrived)? - *sent).as_secs_f64() * 1e3))
    }
}

/// Writes in a row to one contender.
pub struct Turn {
    pub contender: usize,
    pub writes: Range<usize>,
}

/// All turns in their order. A contender's first is its warm-up, which is part of `writes`.
pub fn schedule(contenders: usize, writes: usize) -> Vec<Turn> {
    let timed = (WARM_UP..writes).step_by(TURN);
    let timed = timed.map(|first| first..writes.min(first + TURN));
    let round = |writes: Range<usize>| {
        let order = shuffled(0..contenders).into_iter();
        order.map(move |contender| Turn {
            contender,
            writes: writes.clone(),
        })
    };
    let rounds = std::iter::once(0..WARM_UP).chain(timed);
    rounds.flat_map(round).collect()
}

/// A turn pays for some of the one before it, so none may always follow the same.
pub fn shuffled<T>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    fastrand::shuffle(&mut items);
    items
}

/// `rank` is from 0 to 1. Not a number if there are no samples.
pub fn percentile(samples: &mut [f64], rank: f64) -> f64 {
    let Some(last) = samples.len().checked_sub(1) else {
        return f64::NAN;
    };
    let index = last.min((last as f64 * rank).round() as usize);
    *samples.select_nth_unstable_by(index, f64::total_cmp).1
}

//! Ranges of resourceVersions in which a client may hold more than the one that it names.

use crate::object::Rv;

const MOST: usize = 256;

/// Disjoint, and in order. A list at 10 that shows changes up to 14 makes one from 10 to 14: its
/// client names 10 at first, and then any event that it gets, while it holds 14 all along.
#[derive(Default)]
pub struct Overlaps(Vec<(Rv, Rv)>);

impl Overlaps {
    pub fn note(&mut self, mut low: Rv, mut high: Rv) {
        if low >= high {
            return;
        }
        let first = self.0.partition_point(|(_, top)| *top < low);
        let end = self.0.partition_point(|(bottom, _)| *bottom <= high);
        for (bottom, top) in self.0.drain(first..end) {
            (low, high) = (low.min(bottom), high.max(top));
        }
        self.0.insert(first, (low, high));
        // A range that is too wide only collapses more.
        if self.0.len() > MOST
            && let [(oldest, _), (next, _), ..] = self.0[..]
        {
            self.note(oldest, next);
        }
    }

    /// The most that a client which names `rv` may hold for one of these reasons.
    pub fn top(&self, rv: Rv) -> Rv {
        let found = self.0.get(self.0.partition_point(|(_, top)| *top < rv));
        found
            .filter(|(bottom, _)| *bottom <= rv)
            .map_or(rv, |(_, top)| *top)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_touch_become_one_and_none_is_forgotten() {
        let mut overlaps = Overlaps::default();
        for (low, high) in [(20, 24), (10, 14), (30, 31), (14, 20)] {
            overlaps.note(Rv(low), Rv(high));
        }
        let tops = [9, 10, 24, 25, 30].map(|rv| overlaps.top(Rv(rv)).0);
        assert_eq!(tops, [9, 24, 24, 25, 31]);
        (10..1000).for_each(|n| overlaps.note(Rv(n * 10), Rv(n * 10 + 1)));
        assert!(overlaps.0.len() == MOST && overlaps.top(Rv(10)) >= Rv(24));
    }
}

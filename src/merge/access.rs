//! Which namespaces of a set are merged for one resource, when forbidden ones are to be skipped.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::object::{Members, Source};

/// What a probe found that a namespace allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Nothing,
    List,
    ListAndWatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// Neither merged nor known to be forbidden, so no list can be served yet.
    Untested,
    Served(Access),
    /// Still merged: a client takes a leave for deletion, so a passing 403 must not cause one.
    Refused {
        since: Instant,
        had: Access,
    },
    Skipped,
}

pub struct NamespaceAccess {
    grace: Duration,
    standings: BTreeMap<Source, Standing>,
}

impl NamespaceAccess {
    pub fn new(grace: Duration) -> Self {
        Self {
            grace,
            standings: BTreeMap::new(),
        }
    }

    /// Follows the configured set. Namespaces in `served` need no test.
    pub fn want(&mut self, wanted: &Members, served: &Members) {
        self.standings
            .retain(|namespace, _| wanted.contains(namespace));
        for namespace in wanted.iter() {
            let standing = if served.contains(namespace) {
                Standing::Served(Access::List)
            } else {
                Standing::Untested
            };
            self.standings.entry(namespace.clone()).or_insert(standing);
        }
    }

    pub fn handle_refusal(&mut self, namespace: &Source, now: Instant) {
        if let Some(standing) = self.standings.get_mut(namespace)
            && let Standing::Served(had) = *standing
        {
            *standing = Standing::Refused { since: now, had };
        }
    }

    /// A probe got no verdict. Only an unbroken run of 403s may make a namespace leave.
    pub fn handle_failed_probe(&mut self, namespace: &Source, now: Instant) {
        if let Some(Standing::Refused { since, .. }) = self.standings.get_mut(namespace) {
            *since = now;
        }
    }

    pub fn handle_probes(&mut self, found: &[(Source, Access)], now: Instant) {
        // An account that may watch nowhere still gets its lists.
        let members = self
            .standings
            .values()
            .filter_map(|standing| match standing {
                Standing::Served(had) | Standing::Refused { had, .. } => Some(had),
                Standing::Untested | Standing::Skipped => None,
            });
        let mut all = found.iter().map(|(_, access)| access).chain(members);
        let watches = all.any(|access| *access == Access::ListAndWatch);
        for (namespace, access) in found {
            let Some(standing) = self.standings.get_mut(namespace) else {
                continue;
            };
            let enough = *access == Access::ListAndWatch || (*access == Access::List && !watches);
            *standing = match *standing {
                _ if enough => Standing::Served(*access),
                Standing::Served(had) => Standing::Refused { since: now, had },
                refused @ Standing::Refused { since, .. } if now < since + self.grace => refused,
                _ => Standing::Skipped,
            };
        }
    }

    pub fn members(&self) -> Members {
        Members::new(
            self.having(|standing| {
                matches!(standing, Standing::Served(_) | Standing::Refused { .. })
            })
            .collect(),
        )
    }

    pub fn skipped(&self) -> impl Iterator<Item = Source> {
        self.having(|standing| standing == Standing::Skipped)
    }

    pub fn untested(&self) -> impl Iterator<Item = Source> {
        self.having(|standing| standing == Standing::Untested)
    }

    /// The namespaces whose access has to be probed.
    pub fn in_doubt(&self) -> impl Iterator<Item = Source> {
        self.having(|standing| !matches!(standing, Standing::Served(_)))
    }

    fn having(&self, test: impl Fn(Standing) -> bool) -> impl Iterator<Item = Source> {
        let chosen = self
            .standings
            .iter()
            .filter(move |(_, standing)| test(**standing));
        chosen.map(|(namespace, _)| namespace.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(60);

    fn source(name: &str) -> Source {
        Source::Namespace(crate::object::Namespace::new(name))
    }

    fn members(names: &[&str]) -> Members {
        Members::new(names.iter().map(|name| source(name)).collect())
    }

    fn probe(known: &mut NamespaceAccess, found: &[(&str, Access)], now: Instant) {
        let found: Vec<_> = found
            .iter()
            .map(|(name, access)| (source(name), *access))
            .collect();
        known.handle_probes(&found, now);
    }

    fn probed(a: Access, b: Access, now: Instant) -> NamespaceAccess {
        let mut known = NamespaceAccess::new(GRACE);
        known.want(&members(&["a", "b"]), &members(&[]));
        assert_eq!(known.untested().count(), 2);
        probe(&mut known, &[("a", a), ("b", b)], now);
        known
    }

    #[test]
    fn a_forbidden_namespace_is_skipped_until_it_is_granted() {
        let now = Instant::now();
        let mut known = probed(Access::ListAndWatch, Access::Nothing, now);
        assert_eq!(known.members(), members(&["a"]));
        assert!(known.skipped().eq([source("b")]));
        assert!(known.in_doubt().eq([source("b")]));

        probe(&mut known, &[("b", Access::ListAndWatch)], now);
        assert_eq!(known.members(), members(&["a", "b"]));
    }

    #[test]
    fn a_served_namespace_leaves_only_after_the_grace_period() {
        let start = Instant::now();
        let mut known = probed(Access::ListAndWatch, Access::ListAndWatch, start);
        for (elapsed, expected) in [(Duration::ZERO, 2), (GRACE / 2, 2), (GRACE, 1)] {
            known.handle_refusal(&source("b"), start + elapsed);
            probe(&mut known, &[("b", Access::Nothing)], start + elapsed);
            assert_eq!(known.members().len(), expected, "after {elapsed:?}");
        }
    }

    #[test]
    fn a_success_begins_the_grace_period_anew() {
        let start = Instant::now();
        let mut known = probed(Access::ListAndWatch, Access::ListAndWatch, start);
        probe(&mut known, &[("b", Access::Nothing)], start);
        probe(
            &mut known,
            &[("b", Access::ListAndWatch)],
            start + GRACE / 2,
        );
        probe(&mut known, &[("b", Access::Nothing)], start + GRACE);
        assert_eq!(known.members(), members(&["a", "b"]));
    }

    #[test]
    fn two_refusals_with_an_outage_between_are_no_grace_period() {
        let start = Instant::now();
        let mut known = probed(Access::ListAndWatch, Access::ListAndWatch, start);
        probe(&mut known, &[("b", Access::Nothing)], start);
        known.handle_failed_probe(&source("b"), start + GRACE);
        probe(&mut known, &[("b", Access::Nothing)], start + GRACE);
        assert_eq!(known.members(), members(&["a", "b"]));
    }

    #[test]
    fn a_passing_refusal_does_not_admit_a_namespace_that_cannot_be_watched() {
        let now = Instant::now();
        let mut known = probed(Access::ListAndWatch, Access::List, now);
        known.handle_refusal(&source("a"), now);
        probe(
            &mut known,
            &[("a", Access::Nothing), ("b", Access::List)],
            now,
        );
        assert_eq!(known.members(), members(&["a"]));
    }

    #[test]
    fn list_alone_is_enough_only_if_no_namespace_allows_watch() {
        let now = Instant::now();
        assert_eq!(
            probed(Access::List, Access::List, now).members(),
            members(&["a", "b"])
        );
        assert_eq!(
            probed(Access::ListAndWatch, Access::List, now).members(),
            members(&["a"])
        );
    }

    #[test]
    fn a_new_set_keeps_what_is_known_and_tests_the_rest() {
        let mut known = probed(Access::ListAndWatch, Access::Nothing, Instant::now());
        known.want(&members(&["b", "c", "d"]), &members(&["d"]));
        assert_eq!(known.members(), members(&["d"]));
        assert!(known.skipped().eq([source("b")]));
        assert!(known.untested().eq([source("c")]));
    }
}
